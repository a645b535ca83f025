import json
from pathlib import Path

import numpy as np
import pytest
import zstandard
from support.projects import EXAMPLES
from support.stages import read, run_all

from tilewright.spatial.run.tape import mnist_draw

pytestmark = pytest.mark.usefixtures("here")

PROGRAM = EXAMPLES / "sum-of-squares.json"


def test_labels_give_accuracy_beside_energy(shared):
    reference = shared / "spatial/reference"
    draw = json.loads((reference / "mnist-executions.json").read_bytes())["seed-adam-w32-e100-k8"][0]
    tape, labels = mnist_draw(reference / "mnist-train-3x3.npz", None, seed=draw["dataset_seed"])
    np.save("tape.npy", tape)
    np.save("labels.npy", labels)
    program = str(reference / "programs/seed-adam-w32-e100-k8.program.json.gz")
    row = run_all(job={"program": program, "tape": "tape.npy", "labels": "labels.npy"})["job"]
    assert (row["execution"], row["correct"], row["total"]) == ("matched", draw["correct"], 1000)
    assert row["placed_energy_fj"] <= 102.3e9
    assert np.count_nonzero(np.load("results/job/output.npy") == labels) == draw["correct"]


def test_failures_name_the_users_own_file():
    document = json.loads(PROGRAM.read_bytes())
    del document["body"][0]
    Path("uninitialized.json").write_text(json.dumps(document))
    np.save("short.npy", np.ones(3, "f4"))
    rows = run_all(a={"program": "uninitialized.json"}, b={"program": str(PROGRAM), "tape": "short.npy"})
    assert (rows["a"]["stage"], rows["b"]["stage"]) == ("score", "execute")
    assert rows["a"]["reason"].startswith("uninitialized.json")
    assert rows["b"]["reason"].startswith("short.npy")


def test_without_a_tape_execution_is_skipped_and_leaves_no_old_output():
    run_all(job={"program": str(PROGRAM), "tape": str(EXAMPLES / "tape.npy")})
    assert Path("results/job/output.npy").exists()
    run_all(job={"program": str(PROGRAM)})
    assert read("job/execution.json")["status"] == "skipped"
    assert not Path("results/job/output.npy").exists()


def test_a_file_that_expands_past_the_limit_is_refused_before_it_is_parsed():
    Path("bomb.json.zst").write_bytes(zstandard.compress(b" " * (1 << 20)) * 100_000)
    row = run_all(job={"program": "bomb.json.zst"})["job"]
    assert (row["stage"], row["reason"].partition(". ")[0]) == (
        "manifest",
        "bomb.json.zst: expands to over 512 MiB",
    )
