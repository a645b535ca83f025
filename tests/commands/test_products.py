"""`multiply` and `verify`, as commands and in Python."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from support.layers import true_requantized, true_sums
from typer.testing import CliRunner

from tilewright import TilewrightError, multiply, verify
from tilewright.commands.app import make_app

GENERATOR = np.random.default_rng(5)
LEFT, RIGHT = GENERATOR.integers(0, 256, (6, 9), np.uint8), GENERATOR.integers(-128, 128, (9, 4), np.int8)
PRODUCT = true_sums(LEFT, RIGHT).astype(np.int32)


@pytest.fixture(autouse=True)
def files(here):
    np.save("a.npy", LEFT)
    np.save("b.npy", RIGHT)
    Path("wide.csv").write_text(f"{2**70},-1\n3,4\n")


def call(command, *more, code=0):
    result = CliRunner().invoke(make_app(), [*command.split(), *more], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in command else result.output


@pytest.mark.parametrize("suffix", ["npy", "csv", "hex", "raw"])
@pytest.mark.parametrize("options", ["", "--modulus 2^64-59", "--arithmetic exact"])
def test_what_multiply_writes_verify_reads(options, suffix):
    operands = "wide.csv wide.csv" if "exact" in options and suffix != "npy" else "a.npy b.npy"
    made = call(f"multiply {operands} {options} -o p.{suffix} --json")
    checked = call(f"verify {operands} p.{suffix} {options} --json")
    assert (checked["verified"], checked["output_root"]) == (True, made["output_root"])


def test_wide_values_go_to_csv_and_replace_no_file_that_was_not_named():
    command = "multiply wide.csv wide.csv --arithmetic exact"
    Path("product.npy").write_text("older")
    assert "product.npy is not this run's result" in call(command)
    assert Path("product.csv").read_text().startswith(f"{2**140 - 3},")
    Path("product.csv").write_text("mine")
    assert "--output product.csv" in call(command, code=2)
    assert Path("product.csv").read_text() == "mine"
    call(f"{command} --output product.csv")
    assert not list(Path().glob(".*"))


def test_a_layer_on_the_command_line():
    np.savetxt("bias.txt", bias := [5, -7, 900, 0], "%d")
    scaling = "{scale: 4e-3, dtype: uint8, zero_point: 9, rounding: tflite, clamp: [9, 200]}"
    call("multiply --bias bias.txt", "{path: a.npy, zero_point: 128}", "b.npy", "--requantize", scaling)
    expected = true_requantized(true_sums(LEFT, RIGHT, 128, 0, bias), 4e-3, 9, (9, 200), "tflite")
    assert np.load("requantized.npy").tolist() == expected.tolist()


def test_the_probabilistic_check_is_never_called_a_replay():
    np.save("c.npy", PRODUCT + (np.arange(24).reshape(6, 4) == 9))
    passed = call("multiply a.npy b.npy --check probabilistic")
    failed = call("verify a.npy b.npy c.npy --check probabilistic", code=1)
    assert "2^-64" in passed
    assert "row 2, column 1" in failed
    assert "replay" not in (passed + failed).lower()


def test_verify_diagnoses_and_writes_the_difference():
    claimed = PRODUCT.clip(-(2**15), 2**15 - 1)
    np.save("c.npy", claimed)
    result = call("verify a.npy b.npy c.npy --diff d.csv --json", code=1)
    assert (result["verified"], result["diagnosis"]["cause"], result["diff"]) == (False, "saturated", "d.csv")
    assert np.loadtxt("d.csv", delimiter=",").tolist() == (claimed - PRODUCT).tolist()
    assert result["diagnosis"]["lines"][0] in call("verify a.npy b.npy c.npy", code=1)
    assert "is also an input" in call("verify a.npy b.npy c.npy --diff c.npy", code=2)


@pytest.mark.parametrize(
    ("left", "right"), [((7,), (7,)), ((7,), (2, 7, 3)), ((2, 3, 7), (7,)), ((2, 1, 3, 7), (4, 7, 5))]
)
def test_python_follows_numpys_matmul(left, right):
    left, right = GENERATOR.integers(-99, 99, left), GENERATOR.integers(-99, 99, right)
    result = multiply(left, right)
    assert (result.product.shape, result.product.tolist()) == ((left @ right).shape, (left @ right).tolist())
    assert verify(left, right, np.asarray(left @ right)).output_root == result.output_root


def test_python_takes_paths_lists_sparse_matrices_and_layers():
    before = set(Path().iterdir())
    assert multiply([[-1, -1]], [[-1], [-1]], modulus=2**64 - 59).product.tolist() == [[2]]
    assert multiply([[[2**80, 1]]], [2**63, -1], arithmetic="exact").product.tolist() == [[2**143 - 1]]
    assert multiply(scipy.sparse.dok_array(LEFT), Path("b.npy")).product.tolist() == PRODUCT.tolist()
    scale, zeros = np.array([0.01, 0.02, 0.03, 0.04], np.float32), np.arange(6)
    layer = multiply(
        {"values": LEFT, "zero_point": zeros},
        {"path": Path("b.npy"), "zero_point": np.int8(2)},
        requantize={"scale": scale, "dtype": np.int16, "clamp": (np.int16(-500), 500)},
    )
    sums = true_sums(LEFT, RIGHT, zeros[:, None], 2)
    assert layer.product.tolist() == sums.tolist()
    assert layer.requantized.tolist() == true_requantized(sums, scale, 0, (-500, 500), "onnx").tolist()
    written = multiply("a.npy", RIGHT, output=Path("out.npy"), threads=1, memory=2**24)
    assert (written.output, written.wrapped, np.load("out.npy").tolist()) == (
        "out.npy",
        False,
        PRODUCT.tolist(),
    )
    assert set(Path().iterdir()) - before == {Path("out.npy")}


def test_python_answers_for_a_wrong_claim_and_raises_for_bad_input():
    result = pickle.loads(pickle.dumps(verify(LEFT, RIGHT, PRODUCT.T)))
    assert not result
    assert result.diagnosis["cause"] == "transposed"
    assert result.message.startswith("claimed ")
    assert verify(LEFT[:1], RIGHT, PRODUCT[0]).diagnosis is None
    with pytest.raises(TilewrightError, match="Give the product to check"):
        verify(LEFT, RIGHT, None)
    with pytest.raises(TilewrightError, match="modulus"):
        multiply(LEFT, RIGHT, modulus=2.0**61 - 1)
    with pytest.raises(TilewrightError, match="threads is 0"):
        multiply(LEFT, RIGHT, threads=0)
    for left, message in [
        (np.ma.masked_equal(LEFT, LEFT[0, 0]), "^left: has masked values"),
        (LEFT + 0.5, "^left, row 0, column 0"),
        ([[1, None]], "^left, row 0, column 1"),
        (LEFT.T, "^left is 9×6 and right is 9×4"),
    ]:
        with pytest.raises(TilewrightError, match=message):
            multiply(left, RIGHT)
