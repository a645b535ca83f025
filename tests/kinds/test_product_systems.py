"""Number systems, layers and stacks in jobs: their files, chains, keys, audits and repairs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.layers import true_requantized, true_sums
from support.projects import artifacts_under
from support.stages import prepare, read, run_all, run_job

from tilewright import multiply, verify
from tilewright.errors import TilewrightError
from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit
from tilewright.pipeline.gc import collect_garbage
from tilewright.pipeline.graph import Graph, Survey
from tilewright.pipeline.inputs import hash_inputs
from tilewright.pipeline.runner import run_stage
from tilewright.schemas import load_schema

RESULTS = Path("results")
JOB = {"left": "a.npy", "right": "b.npy", "until": "replay"}
GENERATOR = np.random.default_rng(12)
X, W = GENERATOR.integers(0, 256, (2, 5, 16), np.uint8), GENERATOR.integers(-128, 128, (16, 6), np.int8)
W_ZERO, BIAS = GENERATOR.integers(-5, 5, 6), GENERATOR.integers(-999, 999, 6)
LAYER = {
    "left": {"path": "x.npy", "zero_point": 128},
    "right": {"path": "w.npy", "zero_point": "w-zero.npy"},
    "bias": {"path": "layer.npz", "array": "bias"},
    "requantize": {"scale": 0.0042, "zero_point": -3, "dtype": "int8"},
    "until": "replay",
}
SUMS = true_sums(X, W, 128, W_ZERO, BIAS)
REQUANTIZED = true_requantized(SUMS, 0.0042, -3, (-128, 127), "onnx").astype(np.int8)


@pytest.fixture(autouse=True)
def files(here):
    for name, values in {"a": X[0], "b": W, "x": X, "w": W, "w-zero": W_ZERO}.items():
        np.save(name, values)
    np.savez("layer", bias=BIAS, scale=np.full(6, 0.01))
    Path("fibonacci.csv").write_text("20365011074,12586269025\n12586269025,7778742049\n")


def table(name):
    return [list(map(int, line.split(","))) for line in (RESULTS / name).read_text().splitlines()]


def fibonacci(index):
    previous, current = 1, 0
    for _ in range(index):
        previous, current = current, previous + current
    return current


def assert_sound():
    assert audit(RESULTS, KINDS).problems == []


@pytest.mark.parametrize(
    ("settings", "modulus", "dtype"),
    [
        ({"arithmetic": "int64"}, 2**64, "int64"),
        ({"modulus": 251}, 251, "int32"),
        ({"modulus": "2^64-59", "check": "probabilistic"}, 2**64 - 59, "uint64"),
    ],
)
def test_a_chain_with_a_claim_in_each_ring(settings, modulus, dtype):
    values = np.random.default_rng(1).integers(-(2**63), 2**63, (4, 3))
    np.save("a.npy", values)
    gram = true_sums(values.T, values)
    np.savetxt("claim.txt", gram % modulus, "%d")
    operands = {"left": {"path": "a.npy", "transpose": True}, "right": "a.npy", **settings}
    rows = run_all(
        gram=operands,
        claim=operands | {"claimed": "claim.txt"},
        square={"left": {"job": "gram", "zero_point": 7}, "right": {"job": "claim"}, **settings},
    )
    product = np.load("results/square/product.npy")
    assert product.dtype == dtype
    assert (product.astype(object) % modulus).tolist() == (true_sums(gram, gram, 7) % modulus).tolist()
    assert rows["gram"]["output_root"] == rows["claim"]["output_root"]
    assert "The chip computes in int32" in rows["square"]["skipped"]["lower"]
    assert_sound()


def test_true_integers_go_to_csv_when_they_outgrow_int64_and_keep_their_shape_in_a_chain():
    np.save("start.npy", [1, 0])
    exact = {"arithmetic": "exact", "until": "replay"}
    rows = run_all(
        small=exact | {"left": "fibonacci.csv", "right": "start.npy"},
        square=exact | {"left": "fibonacci.csv", "right": "fibonacci.csv"},
        vector=exact | {"left": {"job": "square", "transpose": True}, "right": {"job": "small"}},
        last=exact | {"left": {"job": "square"}, "right": {"job": "vector"}},
        narrow={"left": {"job": "square"}, "right": "start.npy"},
    )
    assert np.load("results/small/product.npy").dtype == np.int64
    assert table("square/product.csv") == [[fibonacci(101), fibonacci(100)], [fibonacci(100), fibonacci(99)]]
    assert table("last/product.csv") == [[fibonacci(251), fibonacci(250)]]
    assert not (RESULTS / "square/product.npy").exists()
    assert "`arithmetic: exact` or a `modulus`" in rows["narrow"]["reason"]
    assert_sound()

    run_all(square=exact | {"left": "start.npy", "right": "start.npy"})
    assert not (RESULTS / "square/product.csv").exists()


def test_restoring_an_input_from_another_jobs_csv_leaves_the_receipt_as_it_was():
    np.save("wide.npy", np.full((2, 2), 2**62))
    np.save("zero.npy", np.zeros((2, 2), int))
    exact = {"arithmetic": "exact", "until": "replay"}
    jobs = {"a": {"left": "wide.npy", "right": "wide.npy"} | exact}
    jobs["b"] = {"left": {"job": "a"}, "right": "zero.npy"} | exact
    run_all(**jobs)
    before = Path("results/b/replay.receipt.json").read_bytes()
    shutil.rmtree("results/store")
    workspace, [_, task] = prepare(**jobs)
    run_stage(workspace, task, "replay", threads=1)
    assert Path("results/b/replay.receipt.json").read_bytes() == before


def test_a_chain_is_outdated_when_only_the_shape_behind_a_csv_file_changes():
    np.save("start.npy", [2**60, 1])
    exact = {"right": "fibonacci.csv", "arithmetic": "exact", "until": "replay"}
    jobs = {"first": exact | {"left": "start.npy"}, "second": exact | {"left": {"job": "first"}}}
    run_all(**jobs)
    before = table("first/product.csv")
    np.save("start.npy", [[2**60, 1]])
    run_all(first=jobs["first"])
    workspace, tasks = prepare(**jobs)
    survey = Survey(Graph.of_tasks(tasks), workspace)
    assert table("first/product.csv") == before
    assert (survey.is_finished("first"), survey.is_finished("second")) == (True, False)


def test_only_a_product_that_wrapped_gets_a_warning():
    np.save("big.npy", [[2**30, 2**30]])
    np.save("cancels.npy", [[4], [-4]])
    np.save("adds.npy", [[1], [1]])
    np.save("unsigned.npy", np.array([[4_000_000_000]], np.uint32))
    np.save("two.npy", [[2]])
    rows = run_all(
        fine=JOB | {"left": "big.npy", "right": "cancels.npy"},
        wraps=JOB | {"left": "big.npy", "right": "adds.npy"},
        reduced=JOB | {"left": "unsigned.npy", "right": "two.npy"},
    )
    assert (rows["fine"]["overflow"], rows["fine"]["wrapped"], rows["fine"]["warnings"]) == (
        "possible",
        False,
        [],
    )
    assert rows["wraps"]["wrapped"] is True
    assert "arithmetic: exact" in rows["wraps"]["warnings"][0]
    assert (rows["reduced"]["overflow"], rows["reduced"]["wrapped"]) == ("possible", True)


def test_layers_export_chain_and_check_claims():
    Path("device.txt").write_text("\n".join(map(str, REQUANTIZED.view(np.uint8).ravel())))
    rows = run_all(
        layer=LAYER | {"export": ["hex", "raw"], "until": "execute"},
        next={"left": {"job": "layer", "zero_point": -3}, "right": {"path": "w.npy", "transpose": True}},
        hex=LAYER | {"claimed": "results/layer/requantized.hex"},
        text=LAYER | {"claimed": "device.txt", "check": "probabilistic"},
    )
    for job in ("layer", "hex", "text"):
        assert np.load(RESULTS / job / "product.npy").tolist() == SUMS.tolist()
        found = np.load(RESULTS / job / "requantized.npy")
        assert (found.dtype, found.tolist()) == (np.int8, REQUANTIZED.tolist())
    assert np.load("results/next/product.npy").tolist() == true_sums(REQUANTIZED, W.T, -3).tolist()
    assert (RESULTS / "layer/product.raw").read_bytes() == SUMS.astype("<i4").tobytes()
    assert bytes.fromhex((RESULTS / "layer/requantized.hex").read_text()) == REQUANTIZED.tobytes()
    assert rows["layer"]["verdict"].startswith("2 products of 5×16×6 verified")
    assert "passed a probabilistic check" in rows["text"]["verdict"]
    assert "zero points" in rows["layer"]["skipped"]["lower"]
    assert_sound()


@pytest.mark.parametrize("shape", [(2, 2, 1), (2, 1, 1), (1, 2, 1), (2, 2)])
def test_zero_points_of_a_stack_broadcast_as_in_numpy(shape):
    x, zero = X[:, :2].astype(int), np.arange(1, np.prod(shape) + 1).reshape(shape)
    expected = (x - (zero if zero.ndim == 3 else zero[..., None])) @ W
    assert np.array_equal(multiply({"values": x, "zero_point": zero}, W).product, expected)


@pytest.mark.parametrize("check", ["replay", "probabilistic"])
@pytest.mark.parametrize("excess", [3329, -3329])
def test_a_residue_that_is_not_reduced_makes_a_wrong_claim(check, excess):
    a = np.arange(128 * 128).reshape(128, 128) % 3329
    claim = a @ a % 3329
    claim[100, 5] += excess
    answer = verify(a, a, claim, modulus=3329, check=check)
    assert (answer.verified, answer.diagnosis["box"]) == (False, [100, 5, 101, 6])
    assert "not reduced" in answer.message


def test_a_wrong_claim_publishes_its_diagnosis_and_no_product():
    left, right = X[0].astype(int), W.astype(int)
    claimed = left @ right - left[:, 4:8] @ right[4:8]
    np.save("c.npy", claimed)
    row = run_all(job=JOB | {"claimed": "c.npy", "diff": True})["job"]
    diagnosis = read("job/replay.json")["diagnosis"]
    assert (row["status"], diagnosis["cause"], diagnosis["terms"]) == ("failed", "missing-terms", [4, 8])
    assert np.load("results/job/diff.npy").tolist() == (claimed - left @ right).tolist()
    assert not (RESULTS / "job/product.npy").exists()
    assert "Where the claim is wrong" in (RESULTS / "report.html").read_text()
    assert_sound()


@pytest.mark.parametrize(
    "job", [LAYER, JOB | {"left": "fibonacci.csv", "right": "fibonacci.csv", "arithmetic": "exact"}]
)
def test_shards_gc_and_a_lost_store_change_no_byte(job):
    run_job(job)
    original = artifacts_under(RESULTS)
    collect_garbage(RESULTS, KINDS, dry_run=False)
    run_job(job, ["gemm", "replay"])
    assert read("job/logs/gemm.metrics.json")["blocks_computed"] == 0
    assert "restoring" not in (RESULTS / "job/logs/gemm.log").read_text()
    shutil.rmtree(RESULTS / "store")
    workspace, [task] = prepare(job=job | {"shards": 2})
    for shard in (0, 1, None):
        run_stage(workspace, task, "replay", 1, shard)
    assert artifacts_under(RESULTS) == original


def test_every_setting_that_shapes_a_result_is_in_its_stages_key():
    def keys(job):
        workspace, [task] = prepare(job=job)
        return task.keys(hash_inputs(task.job, workspace))

    def scaled(**changes):
        return {"requantize": LAYER["requantize"] | changes}

    changes = [
        (JOB, {"arithmetic": "exact"}, "manifest"),
        (JOB | {"modulus": 7}, {"modulus": 11}, "manifest"),
        (JOB, {"schedule": "striped"}, "manifest"),
        (LAYER, {"left": {"path": "x.npy", "zero_point": 127}}, "manifest"),
        (LAYER, {"bias": {"path": "layer.npz", "array": "scale"}}, "manifest"),
        (LAYER, scaled(scale=0.0043), "manifest"),
        (LAYER, scaled(dtype="int16"), "manifest"),
        (LAYER, scaled(zero_point=0), "manifest"),
        (LAYER, scaled(rounding="tflite"), "gemm"),
        (LAYER, scaled(clamp=[0, 9]), "gemm"),
        (JOB, {"check": "probabilistic"}, "replay"),
        (JOB, {"export": "hex"}, "replay"),
        (JOB, {"words_per_line": 2}, "replay"),
        (LAYER | {"right": {"fill": "corners", "shape": [16, 6]}}, scaled(clamp=[0, 9]), "manifest"),
        (JOB | {"claimed": "a.npy"}, {"diff": True}, "replay"),
        (JOB | {"until": "execute"}, {"chip_cores": 2}, "lower"),
        (JOB | {"until": "execute"}, {"optimize": True}, "allocate"),
    ]
    for job, change, stage in changes:
        before, after = keys(job), keys(job | change)
        assert next(name for name in before if before[name] != after[name]) == stage, change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"modulus": 1}, "key modulus: is 1. Give a whole number from 2"),
        ({"modulus": 7, "arithmetic": "exact"}, "only one of them"),
        ({"arithmetic": "int64", "schedule": "striped"}, "only int32 products"),
        (LAYER | {"modulus": 7}, "scales int32 sums"),
        ({"requantize": {"scale": 0, "dtype": "int8"}}, "Give a positive number"),
        ({"requantize": {"scale": 1, "dtype": "uint8", "zero_point": -3}}, "uint8 cannot hold -3"),
        ({"requantize": {"scale": 1, "dtype": "int8", "clamp": [5, 4]}}, "no range of int8"),
        ({"requantize": {"scale": "w-zero.npy", "dtype": "int8"}}, "w-zero.npy, element .* is not a scale"),
        ({"left": {"path": "a.npy", "zero_point": "w-zero.npy"}}, r"w-zero.npy has 6 values.* row .*\(5\)"),
        ({"bias": {"path": "layer.npz", "array": "scale"}}, "0.01 is not a whole number"),
        ({"bias": 2**31}, "`bias`: 2147483648 is not"),
        ({"diff": True}, "Add `claimed`"),
        ({"left": "x.npy", "right": {"fill": "sequence", "shape": [3, 16, 2]}}, "stacks pair up only"),
        ({"left": "x.npy", "claimed": {"fill": "sequence", "shape": [5, 2, 6]}}, "product is 2×5×6"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(TilewrightError, match=message):
        run_job(JOB | change)


def test_mismatched_headers_are_refused_before_anything_is_stored():
    with pytest.raises(TilewrightError, match=r"a\.npy is 5×16 and a\.npy is 5×16"):
        run_job(JOB | {"right": "a.npy"})
    assert not (RESULTS / "store/chunks").exists()


def test_an_operand_takes_every_option_of_a_matrix():
    options = load_schema("jobs/matrix")["properties"].keys()
    assert load_schema("jobs/operand")["properties"].keys() == {*options, "zero_point"}


def test_a_gram_matrix_reuses_its_blocks_after_rows_are_appended():
    tall = np.random.default_rng(2).integers(-9, 9, (101_000, 128), np.int8)
    job = JOB | {"left": {"path": "a.npy", "transpose": True}, "right": "a.npy"}
    for rows in (100_000, 101_000):
        np.save("a.npy", tall[:rows])
        run_job(job, ["manifest", "gemm"])
    metrics = read("job/logs/gemm.metrics.json")
    assert metrics["blocks_reused"] >= 3 * metrics["blocks_computed"] > 0
