import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.projects import CHECKOUT, EXAMPLES, random_matrix
from support.stages import read, run_all
from typer.testing import CliRunner

import tilewright
from tilewright.commands.app import make_app

LEFT, RIGHT = random_matrix(1, 6, 5), random_matrix(2, 5, 4)


@pytest.fixture(autouse=True)
def files(here):
    shutil.copytree(EXAMPLES, here, dirs_exist_ok=True)
    np.save("a.npy", LEFT)
    np.save("b.npy", RIGHT)


def call(*arguments, code=0):
    result = CliRunner().invoke(make_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def test_help_and_version():
    assert call("--version").startswith("tilewright 0.")
    assert "Exit codes" in call("--help")
    for command in make_app().registered_commands:
        assert "Usage: " in call(command.callback.__name__, "--help")


def test_multiply_gives_the_workflows_bytes():
    before = set(Path().iterdir())
    result = call("multiply", "a.npy", "b.npy", "--json")
    assert set(Path().iterdir()) - before == {Path("product.npy")}
    assert np.array_equal(np.load("product.npy"), LEFT @ RIGHT)
    row = run_all(job={"left": "a.npy", "right": "b.npy", "until": "replay"})["job"]
    assert (result["output_root"], result["warnings"]) == (row["output_root"], row["warnings"])
    assert Path("product.npy").read_bytes() == Path("results/job/product.npy").read_bytes()


def test_multiply_takes_reading_options_and_writes_csv():
    call("multiply", "left.csv", "{path: left.csv, transpose: true}", "-o", "gram.csv")
    assert Path("gram.csv").read_text() == "14,32\n32,77\n"


def test_verify():
    claimed = LEFT @ RIGHT
    np.save("c.npy", claimed)
    assert "every element verified" in call("verify", "a.npy", "b.npy", "c.npy")
    expected, claimed[2, 3] = claimed[2, 3], 0
    np.save("c.npy", claimed)
    result = call("verify", "a.npy", "b.npy", "c.npy", "--json", code=1)
    assert result["first_mismatches"] == [{"row": 2, "column": 3, "expected": expected, "found": 0}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("multiply a.npy gone.npy", "there is no file gone.npy"),
        ("multiply a.npy a.npy", "a.npy is 6×5 and a.npy is 6×5"),
        ("multiply a.npy b.npy -o a.npy", "a.npy: is also an input"),
        ("multiply a.npy b.npy --memory lots", "'lots' is not valid"),
        ("multiply a.npy b.npy --memory 1KiB", "MiB"),
        ("score buffers.csv", "buffers.csv, line 1"),
        ("execute sum-of-squares.json", "reads 4 words"),
        ("allocate gone.csv", "gone.csv: cannot be read"),
        ("allocate buffers.csv --capacity big", "'big' is not a size"),
        ("allocate buffers.csv -o left.csv/placed.csv", "left.csv"),
        ("tape a.npy --program sum-of-squares.json", "two matrices"),
        ("audit .", "holds no results"),
        ("gc", "has no store"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(arguments, message):
    before = set(Path().iterdir())
    assert message in call(*arguments.split(), code=2)
    assert set(Path().iterdir()) == before


def test_score_and_execute_agree_with_the_workflow_and_python():
    run_all(job={"program": "sum-of-squares.json", "tape": "tape.npy"})
    score = call("score", "sum-of-squares.json", "--json")
    assert score == read("job/score.json") == tilewright.score("sum-of-squares.json").document()
    assert call("score", "sum-of-squares.json", "--json", "--profile") == read("job/profile.json")
    assert f"{score['energy_fj']:,} fJ" in call("score", "sum-of-squares.json")
    thirty = np.array([30], "f4").view("u4")
    assert call("execute", "sum-of-squares.json", "tape.npy", "--json")["output"] == thirty.tolist()


def test_a_lowered_product_runs_on_the_tape_of_its_operands():
    run_all(job={"left": "left.csv", "right": "right.csv", "until": "lower"})
    call("tape", "left.csv", "right.csv", "--program", "results/job/program.json.gz", "-o", "words.npy")
    call("execute", "results/job/program.json.gz", "words.npy", "-o", "sent.npy")
    assert sorted(np.load("sent.npy").view("i4")) == [-8, 7, 48, 90]


def test_a_draw_of_mnist_gives_the_recorded_accuracy(shared):
    reference = shared / "spatial/reference"
    draw = json.loads((reference / "mnist-executions.json").read_bytes())["qda-small"][1]
    call("tape", reference / "mnist-train-3x3.npz", "--seed", draw["dataset_seed"])
    program = reference / "programs/qda-small.program.json.gz"
    assert (
        call("execute", program, "tape.npy", "--labels", "labels.npy", "--json")["correct"] == draw["correct"]
    )


def test_allocate_and_check():
    assert (
        call("allocate", "buffers.csv", "-o", "placed.csv", "--json")
        == tilewright.allocate("buffers.csv").document()
    )
    assert "valid" in call("check", "placed.csv")
    assert not call("check", "placed.csv", "--capacity", "8KiB", "--json", code=1)["valid"]
    Path("stacked.json").write_text(json.dumps([0] * 6))
    assert "overlap" in call("check", "buffers.csv", "stacked.json", code=1)


def test_an_infeasible_tile_comes_with_a_repair_that_checks():
    tile = CHECKOUT / "config/tile-92.json"
    assert "8,272 bytes short" in call("allocate", tile)
    answer = call("allocate", tile, "--json")
    assert answer == tilewright.allocate(tile).document()
    Path("repair.json").write_text(json.dumps(answer["repairs"]["addresses"]))
    call("check", tile, "repair.json", "--capacity", answer["repairs"]["least_capacity"])
    call("check", tile, "repair.json", code=1)


def test_audit_and_gc():
    run_all(job={"left": "a.npy", "right": "b.npy", "until": "replay"})
    assert call("audit", "--json")["sound"]
    assert "Would free 0 bytes" in call("gc", "--dry-run")
    Path("results/job/product.npy").unlink()
    assert "product.npy: is missing" in call("audit", "results/", code=1)


def test_init_overwrites_nothing():
    call("init")
    Path("config/config.yaml").write_text("mine")
    assert "exists already" in call("init", code=2)
    assert Path("config/config.yaml").read_text() == "mine"


def test_allocate_orders_a_programs_regions():
    run_all(job={"program": "sum-of-squares.json"})
    result = call("allocate", "sum-of-squares.json", "-o", "placed.json.gz", "--json")
    assert result == read("job/allocation.json")
    assert Path("placed.json.gz").read_bytes() == Path("results/job/placed.json.gz").read_bytes()
    placement = tilewright.allocate(json.loads(Path("sum-of-squares.json").read_bytes()))
    assert (placement.status, placement.addresses) == ("placed", result["addresses"])
    assert "whole chip" in call("allocate", "sum-of-squares.json", "--capacity", 5, code=2)
