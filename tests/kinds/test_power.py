"""Powers, against Python's own integers."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse.linalg
from support.projects import Project, wait_until
from support.stages import prepare, read, run_all, run_job
from support.tiles import run_sharded

import tilewright
from tilewright.errors import TilewrightError, VerificationError
from tilewright.gemm.engine import _BlockWorker
from tilewright.gemm.sparse.kernel import Kernel
from tilewright.kinds.power.growth import Growth, TooWideError
from tilewright.kinds.power.products import Dense, Sparse
from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit
from tilewright.pipeline.gc import collect_garbage
from tilewright.pipeline.planner import Planner
from tilewright.pipeline.runner import run_stage
from tilewright.replay.shares import check_share
from tilewright.replay.sparse.check import SparseCheck
from tilewright.store.tensors import Store

pytestmark = pytest.mark.usefixtures("here")

PRIME = 2**61 - 1
STEP = [[1, 1], [1, 0]]


def true_power(matrix, power, modulus=None):
    """From the lowest bit up, which is not the job's way."""
    square = np.array(matrix).astype(object)
    result = np.broadcast_to(np.eye(square.shape[-1], dtype=int), square.shape).astype(object)
    while power:
        result = result @ square if power % 2 else result
        square = square @ square if (power := power // 2) else square
        if modulus:
            result, square = result % modulus, square % modulus
    return result


def saved(side=5, name="a.npy"):
    np.save(name, matrix := np.random.default_rng(side).integers(-(2**31), 2**31, (side, side)))
    return matrix


def published(job="job"):
    path = Path("results", job, "product.npy")
    return np.load(path) if path.exists() else scipy.sparse.load_npz(path.with_suffix(".npz")).toarray()


@pytest.fixture
def checks(monkeypatch):
    """The digest of each product that is checked in this process."""
    roots = []

    def noting(check):
        return lambda product, progress: roots.append(product.stored) or check(product, progress)

    for kind in (Dense, Sparse):
        monkeypatch.setattr(kind, "check", noting(kind.check))
    return roots


def test_fibonacci_numbers():
    numbers = [0, 1]
    while len(numbers) < 1002:
        numbers.append(numbers[-1] + numbers[-2])
    result = tilewright.power(STEP, 1000, arithmetic="exact")
    assert result.product.tolist() == [[numbers[1001], numbers[1000]], [numbers[1000], numbers[999]]]
    assert (result.power, len(result.products), result.products[-1]["bits"]) == (1000, 14, 694)


@pytest.mark.parametrize("power", [0, 1, 2, 3, 22])
@pytest.mark.parametrize(
    ("system", "modulus", "shape"),
    [
        ({}, 2**32, (7, 7)),
        ({"arithmetic": "int64"}, 2**64, (1, 1)),
        ({"arithmetic": "exact"}, None, (2, 3, 3)),
        ({"arithmetic": "exact"}, None, (3, 3)),
        ({"modulus": 251, "check": "probabilistic"}, 251, (90, 90)),
        ({"modulus": "2^255-19"}, 2**255 - 19, (3, 3)),
        ({"modulus": "2^64-59"}, 2**64 - 59, (2, 1, 4, 4)),
    ],
)
def test_every_number_system(system, modulus, shape, power):
    matrix = np.random.default_rng(power).integers(-(2**31), 2**31, shape)
    found = tilewright.power(matrix, power, **system).product.astype(object)
    wraps = modulus and "modulus" not in system
    if len(shape) == 2:
        tilewright.power(matrix, power, "out.csv", sparse=True, **system)
        assert [
            list(map(int, line.split(","))) for line in Path("out.csv").read_text().split()
        ] == found.tolist()
    assert (found % modulus if wraps else found).tolist() == true_power(matrix, power, modulus).tolist()


def test_wrapping_is_that_of_the_first_product_to_wrap():
    assert tilewright.power(STEP, 45).wrapped is False
    result = tilewright.power(STEP, 92)
    wrap = {"power": 46, "row": 0, "column": 0, "true_value": 2971215073, "value": 2971215073 - 2**32}
    assert (result.wrapped, result.first_wrapped) == (True, wrap)
    assert "first in the power 46: at row 0, column 0 the true sum is 2971215073" in result.warnings[0]
    assert tilewright.power(np.array([[2**32 - 1]], np.uint32), 2).wrapped


def test_the_greatest_power_of_a_matrix_that_grows_slowly():
    assert tilewright.power([[1, 1], [0, 1]], 2**64, arithmetic="exact").product.tolist() == [
        [1, 2**64],
        [0, 1],
    ]


@pytest.mark.parametrize(
    ("matrix", "power", "products", "message"),
    [
        ([[2]], 1025, 0, "at least 1,025 bits, as the diagonal of the matrix shows"),
        (STEP, "2^64", 1, "as the diagonal of the power 2 shows"),
        ([[1, 1], [-1, 1]], 10**6, 1, "as the diagonal of the power 3 shows"),
        (
            np.eye(3, k=1, dtype=object) * 2**600,
            8,
            1,
            "The power 2, on the way to 8, has values of 1,201 bits",
        ),
    ],
)
@pytest.mark.parametrize("output", ["out.csv", "out.mtx"])
def test_a_result_that_is_too_wide_is_refused_early(checks, matrix, power, products, message, output):
    with pytest.raises(TilewrightError, match=message):
        tilewright.power(matrix, power, output, arithmetic="exact")
    assert products <= len(checks) <= 2 * products
    assert not list(Path().iterdir())


def test_the_bound_is_never_above_the_true_width():
    random, store, refused = np.random.default_rng(0), Store(Path("store")), 0
    for _ in range(60):
        side, known = map(int, random.integers(1, 5, 2))
        matrix = random.integers(random.choice([-3, 0]), 4, (random.integers(1, 3), side, side))
        values = true_power(matrix, known).astype(np.int32)
        growth = Growth.of(store.put((len(values) * side, side), [values.ravel()], chunk_bytes=28))
        assert growth.magnitude == abs(values).max()
        for wanted in range(300, 1200, 60):
            try:
                growth.check(known, wanted, side)
            except TooWideError as error:
                refused += 1
                bits = int(re.search(r"least ([\d,]+)", str(error))[1].replace(",", ""))
                assert abs(true_power(matrix, wanted)).max().bit_length() >= bits
                break
    assert refused > 30


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"power": -1}, "key power: is -1. Give a whole number from 0 to 2"),
        ({"power": 2**64 + 1}, "key power: is 18446744073709551617"),
        ({"power": 1.5}, "key power: 1.5 is not valid"),
        ({"power": True}, "key power: True is not valid"),
        ({"modulus": 1}, "key modulus: is 1"),
        ({"claimed": "a.npy"}, "key claimed: only a product checks a claim"),
        ({"result": "sparse", "export": "hex"}, "key export: writes every element"),
        ({"bias": 1}, "key bias: belongs to a layer"),
        ({"schedule": "striped"}, "key schedule: a power always has the grid"),
        ({"optimize": True}, "key optimize: the chip does not run powers"),
        ({"matrix": {"path": "a.npy", "zero_point": 1}}, "zero_point: unknown key"),
        ({"matrix": {"path": "a.npy", "job": "b"}}, "needs one of `path`, `job` and `fill`"),
        ({"matrix": {"fill": "sequence", "shape": [2, 3]}}, "the sequence fill is 2×3, and has no powers"),
        ({"matrix": {"fill": "sequence", "shape": [2]}}, "has no powers"),
        ({"matrix": "a.csv"}, r"a.csv is 1×2 \(.*\), and has no powers"),
    ],
)
def test_mistakes(settings, message):
    saved()
    Path("a.csv").write_text("x,y\n1,2\n")
    with pytest.raises(TilewrightError, match=message) as raised:
        run_job({"matrix": "a.npy", "power": 2} | settings)
    assert str(raised.value).count("\n") <= 1


@pytest.mark.parametrize("settings", [{}, {"check": "probabilistic"}, {"shards": 2}])
def test_a_fault_in_any_product_is_found_and_only_that_is_done_again(monkeypatch, checks, settings):
    matrix, compute, calls = saved(90), _BlockWorker.compute, []

    def faulty(*arguments):
        calls.append(sums := compute(*arguments))
        sums[3, 4] ^= len(calls) == 2
        return sums

    monkeypatch.setattr(_BlockWorker, "compute", faulty)
    job = {"matrix": "a.npy", "power": 12, "modulus": 251} | settings
    with pytest.raises(VerificationError, match=r"gives the power 3: .* 1 of 8,100 elements is wrong"):
        run_job(job)
    assert not list(Path("results/job").glob("product.*"))
    run_job(job)
    assert (len(calls), len(checks)) == (5, 5)
    assert np.load("results/job/product.npy").tolist() == true_power(matrix, 12, 251).tolist()


def test_shards_leave_the_last_step_nothing_to_compute(monkeypatch):
    matrix = saved(40)
    workspace, [task] = prepare(job={"matrix": "a.npy", "power": 5, "modulus": PRIME, "shards": 2})
    run_stage(workspace, task, "manifest", 1)
    monkeypatch.setattr("tilewright.replay.check.check_share", counted := CallCounter())
    for later in task.job.needs("power").passes:
        for shard in range(2):
            counted.calls = 0
            run_stage(workspace, task, "power", 1, shard, later=later)
            assert counted.calls == later.startswith("check")
    counted.calls = 0
    assert (run_stage(workspace, task, "power", 1).metrics["blocks_computed"], counted.calls) == (0, 0)
    assert np.load("results/job/product.npy").tolist() == true_power(matrix, 5, PRIME).tolist()


class CallCounter:
    calls = 0

    def __call__(self, *arguments):
        self.calls += 1
        return check_share(*arguments)


@pytest.mark.parametrize("kind", [Dense, Sparse])
def test_gc_keeps_what_an_interrupted_power_needs_and_damage_is_repaired(monkeypatch, checks, kind):
    matrix, job = saved(), {"matrix": "a.npy", "power": 64, "modulus": PRIME}
    job["result"] = "sparse" if kind is Sparse else "npy"
    with monkeypatch.context() as patch:
        check = kind.check
        patch.setattr(kind, "check", lambda *arguments: check(*arguments) if len(checks) < 4 else 1 / 0)
        with pytest.raises(TilewrightError):
            run_job(job)
    assert collect_garbage(Path("results"), KINDS, dry_run=False).files
    run_job(job)
    assert (len(checks), read("job/logs/power.metrics.json")["blocks_computed"]) == (6, 1)
    collect_garbage(Path("results"), KINDS, dry_run=False)
    run_job(job | {"power": 128})
    assert len(checks) == 7

    for file in Path("results/store", "segments" if kind is Sparse else "chunks").glob("*/*"):
        file.write_bytes(b"damaged")
    run_job(job | {"power": 128}, ["power"])
    assert published().tolist() == true_power(matrix, 128, PRIME).tolist()


def test_a_killed_command_resumes(checks):
    matrix = saved(8)
    command = [
        sys.executable,
        "-m",
        "tilewright",
        "power",
        "a.npy",
        "2^64",
        "--modulus",
        "251",
        "-o",
        "out.npy",
    ]
    kept, seen = Path(".out.npy.tilewright/product/logs/power.checkpoints"), set()
    with subprocess.Popen(command) as process:
        wait_until(
            lambda: kept.exists() and len(seen.add(kept.read_text()) or seen) > 11
        )  # Two for each product.
        process.kill()
    assert len(list(Path(".out.npy.tilewright/store/manifests").glob("*/*.json"))) <= 3
    tilewright.power("a.npy", 2**64, "out.npy", modulus=251, memory="32MiB")
    assert len(checks) <= 64 - 5
    assert np.load("out.npy").tolist() == true_power(matrix, 2**64, 251).tolist()
    assert not Path(".out.npy.tilewright").exists()


@pytest.mark.slow
def test_the_budget_holds_from_one_product_to_the_next(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", "empty")  # Each width has kernels of its own to compile.

    def peak(side):
        workspace, [task] = prepare(
            job={
                "matrix": {"fill": "sequence", "shape": [side, side]},
                "power": 15,
                "arithmetic": "exact",
                "memory": "64MiB",
            }
        )
        planner = Planner([task.job], workspace)
        for stage in task.job.stages:
            subprocess.run(shlex.split(planner.command(stage, ["job"], "--threads=4")), check=True)
        return read("job/logs/power.metrics.json")["peak_rss_bytes"]

    assert peak(900) <= peak(1) + 64 * 2**20


def test_walks_in_a_large_graph(monkeypatch):
    random, side = np.random.default_rng(0), 200_000
    graph = scipy.sparse.coo_array(
        (np.ones(side, int), random.integers(0, side, (2, side))), (side, side)
    ).tocsr()
    scipy.sparse.save_npz("a.npz", graph, compressed=False)
    expected = scipy.sparse.linalg.matrix_power(graph, 5)
    result = tilewright.power(graph, 5, sparse=True, check="probabilistic")
    assert ((result.product != expected).nnz, result.entries) == (0, expected.nnz)
    with pytest.raises(TilewrightError, match="Set `result: sparse`"):
        tilewright.power("a.npz", 5, "out.npy")

    job = {"matrix": "a.npz", "power": 5, "result": "sparse"}
    verdict, blocks = SparseCheck._verdict, []
    monkeypatch.setattr(SparseCheck, "_verdict", lambda *given: blocks.append(given) or verdict(*given))
    run_sharded(job | {"shards": 2})
    assert len(blocks) == 3
    rows = run_all(job=job, none=job | {"matrix": {"job": "job"}, "power": 0})
    assert rows["job"]["verdict"].endswith(f"3 products verified, {expected.nnz:,} entries")
    assert (scipy.sparse.load_npz("results/job/product.npz") != expected).nnz == 0
    assert (scipy.sparse.load_npz("results/none/product.npz") != scipy.sparse.eye_array(side)).nnz == 0
    assert not audit(Path("results"), KINDS).problems


def test_a_fault_in_a_sparse_product_is_found(monkeypatch):
    matrix, entries = saved(), Kernel.entries
    job = {"matrix": "a.npy", "power": 4, "modulus": 251, "result": "sparse"}
    with monkeypatch.context() as patch:
        patch.setattr(Kernel, "entries", lambda *given: ((at[1:], each[1:]) for at, each in entries(*given)))
        with pytest.raises(VerificationError, match=r"gives the power 2: .* 3 of 25 elements are wrong"):
            run_job(job)
    run_job(job)
    assert published().tolist() == true_power(matrix, 4, 251).tolist()


def test_the_command():
    Path("a.csv").write_text("1,1\n1,0\n")
    command = [sys.executable, "-m", "tilewright", "power", "a.csv", "10", "--export", "hex", "-o", "out"]
    done = subprocess.run([*command, "--json"], capture_output=True, check=True)
    assert [each["power"] for each in json.loads(done.stdout)["products"]] == [2, 4, 5, 10]
    assert [int(word, 16) for word in Path("out/product.hex").read_text().split()] == [89, 55, 55, 34]


def test_chains_the_report_and_the_audit():
    matrix = saved()
    rows = run_all(
        wide={"matrix": "a.npy", "power": 3, "arithmetic": "exact", "until": "replay"},
        next={"matrix": {"job": "wide", "transpose": True}, "power": 5, "modulus": PRIME, "result": "zarr"},
        last={"left": {"job": "next"}, "right": {"job": "wide"}, "modulus": PRIME, "until": "replay"},
    )
    cube = true_power(matrix, 3)
    assert np.load("results/last/product.npy").tolist() == (true_power(cube.T, 5) @ cube % PRIME).tolist()
    assert rows["wide"]["verdict"].startswith("5×5 to the power 3 in true integers, 2 products verified")
    assert (rows["wide"]["result"], rows["next"]["result"]) == ("wide/product.csv", "next/product.zarr")
    assert "2, squared" in Path("results/report.html").read_text()
    assert not audit(Path("results"), KINDS).problems
    Path("results/wide/product.csv").write_text("1,2,3,4,5\n" * 5)
    assert any("does not hold the values" in each for each in audit(Path("results"), KINDS).problems)


@pytest.mark.slow
def test_a_sharded_power_in_the_workflow(here):
    matrix, project = saved(), Project(here)
    project.configure(job={"matrix": "a.npy", "power": 2, "modulus": PRIME, "shards": 2})
    assert {"job/power-blocksaa.1", "job/power-checkaa.0", "job/power"} <= project.run(
        "results/job/product.npy"
    )
    assert project.product("job").tolist() == true_power(matrix, 2, PRIME).tolist()
