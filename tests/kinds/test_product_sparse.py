"""Sparse products against sums in Python's integers and against SciPy, in parts small enough to have many."""

import gc
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
from scipy import sparse
from support.products import flip_bit
from support.stages import read, run_all, run_job
from support.tiles import run_sharded, steps_of

from tilewright import TilewrightError, matmul, multiply, plan, verify
from tilewright.arithmetic.systems import number_system
from tilewright.gemm.sparse.kernel import Arithmetic, Kernel
from tilewright.kinds.product import sparse_sizes
from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit
from tilewright.pipeline.gc import collect_garbage
from tilewright.replay.sparse import check, probabilistic
from tilewright.store.sparse import factors, lookup, tensor

JOB = {"left": "a.npz", "right": "b.npz", "result": "sparse", "until": "replay"}
STORE = Path("results/store")
# Settings, and the bits of the operands' values.
SYSTEMS = [
    ({}, 4),
    ({}, 31),
    ({"arithmetic": "int64"}, 63),
    ({"modulus": 2}, 3),
    ({"modulus": 65521}, 20),
    ({"modulus": 2**32 - 5}, 40),
    ({"modulus": 2**61 - 1}, 64),
    ({"modulus": 2**64}, 70),
    ({"modulus": 2**255 - 19}, 300),
    ({"arithmetic": "exact"}, 1),
    ({"arithmetic": "exact"}, 26),
    ({"arithmetic": "exact"}, 200),
]


@pytest.fixture(autouse=True)
def small_parts(here, monkeypatch):
    monkeypatch.setattr(tensor, "SEGMENT_BYTES", 8 * 40)
    monkeypatch.setattr(factors, "BLOCK_TERMS", 300)
    monkeypatch.setattr(factors, "_CACHED_TERMS", 70)
    monkeypatch.setattr(lookup, "_WINDOW_BYTES", 256)


@pytest.fixture
def no_room(monkeypatch):
    """Tables go to scratch files, which also keeps SciPy out, and sorting spills."""
    monkeypatch.setattr(factors, "_HELD_SHARE_OF_BUDGET", 1 << 40)
    monkeypatch.setattr(factors, "_SORTING_SHARE_OF_LANE", 1 << 17)


@pytest.fixture
def always_tested(monkeypatch):
    monkeypatch.setattr(check, "is_worth_testing", lambda *_: True)


@pytest.fixture
def product():
    left, right = random_array(0, (50, 40)), random_array(1, (40, 60))
    sparse.save_npz("a.npz", left)
    sparse.save_npz("b.npz", right.tocsc())
    return (left @ right).toarray()


def random_array(seed, shape, density=0.2):
    random = np.random.default_rng(seed)
    return sparse.csr_array(random.integers(-9, 10, shape) * (random.random(shape) < density))


def random_entries(random, shape, bits):
    """With one full row and one full column."""
    places = {(random.randrange(shape[0]), random.randrange(shape[1])) for _ in range(2 * sum(shape))}
    places |= {(3, column) for column in range(shape[1])} | {(row, 2) for row in range(shape[0])}
    return {place: random.randrange(-(1 << bits), 1 << bits) for place in sorted(places)}


def true_sums(left, right):
    sums = Counter()
    for (row, inner), first in left.items():
        for (other, column), second in right.items():
            if inner == other:
                sums[row, column] += first * second
    return dict(sorted(sums.items()))


def write_mtx(name, shape, entries):
    lines = [f"{row + 1} {column + 1} {value}\n" for (row, column), value in entries.items()]
    Random(0).shuffle(lines)
    banner = "%%MatrixMarket matrix coordinate integer general"
    Path(name).write_text(f"{banner}\n{shape[0]} {shape[1]} {len(lines)}\n{''.join(lines)}")


def listed(name):
    rows = [tuple(map(int, line.split())) for line in Path(name).read_text().splitlines()[2:]]
    return [((row - 1, column - 1), value) for row, column, value in rows]


def published(job="job"):
    found = sparse.load_npz(f"results/{job}/product.npz")
    assert found.format == "csr"
    assert found.has_canonical_format
    assert found.data.all()
    return found.toarray()


@pytest.mark.parametrize(("settings", "bits"), SYSTEMS)
@pytest.mark.parametrize("method", ["replay", "probabilistic"])
def test_every_number_system_matches_brute_force(settings, bits, method, always_tested, request):
    if method == "replay":
        request.getfixturevalue("no_room")
    random, system = Random(bits), number_system(**settings)
    left, right = random_entries(random, (17, 45), bits), random_entries(random, (45, 23), bits)
    write_mtx("a.mtx", (17, 45), left)
    write_mtx("b.mtx", (45, 23), right)
    sums = true_sums(left, right)
    expected = {place: value for place in sums if (value := system.reduce(sums[place]))}

    answer = multiply("a.mtx", "b.mtx", "c.mtx", check=method, threads=2, **settings)
    assert listed("c.mtx") == list(expected.items())
    assert answer.entries == len(expected)
    wrapped = [(*place, value) for place, value in sums.items() if system.reduce(value) != value]
    if system.wraps:
        assert answer.wrapped == bool(wrapped) == (answer.overflow == "possible")
        assert not wrapped or tuple(answer.first_wrapped.values())[:3] == wrapped[0]

    # The hardest error for a test by vectors is half the modulus.
    place, error = list(expected)[-5], (system.modulus or 1 << 49) // 2
    write_mtx("wrong.mtx", (17, 23), expected | {place: (found := system.reduce(expected[place] + error))})
    wrong = verify("a.mtx", "b.mtx", "wrong.mtx", check=method, diff="diff.mtx", **settings)
    assert [tuple(each.values()) for each in wrong.first_mismatches] == [(*place, expected[place], found)]
    assert listed("diff.mtx") == [(place, system.reduce(error))]
    assert wrong.first_wrapped == answer.first_wrapped


@pytest.mark.parametrize(("settings", "bits"), SYSTEMS)
def test_matmul_matches_brute_force(settings, bits):
    random, system = Random(bits), number_system(**settings)
    left, right = random_entries(random, (9, 14), min(bits, 63)), random_entries(random, (14, 11), bits)
    dense = [[right.get((row, column), 0) for column in range(11)] for row in range(14)]
    rows, columns = np.array(list(left)[::-1]).T
    given = sparse.coo_array((list(left.values())[::-1], (rows, columns)), (9, 14))
    expected = {place: system.reduce(value) for place, value in true_sums(left, right).items()}
    if system.gives_any_width and bits > 63:
        with pytest.raises(TilewrightError, match=r"wider than 64 bits.*\.mtx"):
            matmul(given, dense, sparse=True, **settings)
        return
    found = matmul(given, dense, sparse=True, **settings)
    assert dict(found.todok().items()) == {place: value for place, value in expected.items() if value}
    assert found.dtype == matmul(given, dense, **settings).dtype
    assert found.has_canonical_format


def test_the_probabilistic_check_replays_nothing_where_many_terms_meet(monkeypatch):
    monkeypatch.setattr(tensor, "SEGMENT_BYTES", 8000)
    monkeypatch.setattr(factors, "BLOCK_TERMS", 50_000)
    monkeypatch.setattr(factors, "_CACHED_TERMS", 5000)
    monkeypatch.delattr(check.Replay, "entries")
    left, right = random_array(0, (60, 70), 0.9), random_array(1, (70, 50), 0.9)
    for settings in ({}, {"modulus": 7}, {"modulus": 2**61 - 1}):
        answer = multiply(left, right, sparse=True, check="probabilistic", **settings)
        assert np.array_equal(answer.product.toarray(), matmul(left.toarray(), right.toarray(), **settings))


def test_vectors_are_drawn_anew_for_each_claim(always_tested, monkeypatch):
    seeds, original = [], probabilistic.key_of
    monkeypatch.setattr(probabilistic, "key_of", lambda *facts: seeds.append(facts) or original(*facts))
    for claim in (6, 7):
        assert bool(verify([[2]], [[3]], [[claim]], sparse=True, check="probabilistic")) == (claim == 6)
    assert len(set(seeds)) == 2


@pytest.mark.parametrize("shapes", [((30,), (30, 7)), ((7, 30), (30,)), ((30,), (30,))])
def test_vectors_and_dense_operands(shapes):
    left, right = (np.arange(np.prod(shape)).reshape(shape) % 5 - 1 for shape in shapes)
    expected = left @ right if (left @ right).ndim else [[left @ right]]
    np.save("left.npy", left)
    np.save("right.npy", right)
    run_job(JOB | {"left": "left.npy", "right": "right.npy"})
    assert np.array_equal(published(), expected)
    assert not audit(Path("results"), KINDS).problems
    assert np.array_equal(matmul(left, right, sparse=True).toarray(), expected)
    multiply(left, right, "c.mtx")
    assert np.array_equal(scipy.io.mmread("c.mtx").toarray().ravel(), np.ravel(expected))
    assert verify(left, right, "c.mtx", sparse=True)
    multiply(left, right, "c.npy", sparse=True)
    assert np.array_equal(np.load("c.npy"), left @ right)


@pytest.mark.filterwarnings("error")
def test_products_without_entries():
    write_mtx("a.mtx", (2, 2), {})
    assert multiply("a.mtx", "a.mtx", sparse=True).entries == 0
    gc.collect()  # A file that was left open would warn.
    for left in ([[0, 0]], [[1, -1]]):
        assert multiply(left, [[5], [5]], "c.npz", arithmetic="exact").entries == 0
        assert sparse.load_npz("c.npz").nnz == matmul(left, [[5], [5]], sparse=True).nnz == 0
    assert multiply([[0]], [[2**200]], sparse=True, arithmetic="exact").product.nnz == 0
    assert multiply([[2**200]], [[0]], sparse=True, arithmetic="exact").product.nnz == 0
    assert matmul(np.ones((0, 3), int), np.ones((3, 2), int), sparse=True).shape == (0, 2)


def test_unsigned_words_count_with_their_own_values():
    answer = multiply(np.array([[2**32 - 1]], np.uint32), [[2]], sparse=True)
    assert answer.product.toarray() == [[-2]]
    assert answer.first_wrapped["true_value"] == 2**33 - 2


@pytest.mark.parametrize("spills", [False, True])
def test_nothing_grows_with_the_dense_size(spills, request):
    if spills:
        request.getfixturevalue("no_room")
    random, side = Random(0), 2**31 - 1
    lines = [0, side - 1, *random.sample(range(side), 10)]
    entries = {(random.choice(lines), random.choice(lines)): random.randint(1, 9) for _ in range(90)}
    write_mtx("a.mtx", (side, side), entries)
    multiply("a.mtx", "a.mtx", "c.mtx", check="probabilistic")
    assert listed("c.mtx") == list(true_sums(entries, entries).items())
    assert verify("a.mtx", "a.mtx", "c.mtx", sparse=True)
    assert verify("a.mtx", "a.mtx", "a.mtx", sparse=True).diagnosis["box"] == [0, 0, side, side]


def test_a_sparse_file_alone_changes_no_result(product, monkeypatch, capsys):
    """However large it is, as programs that were written before sparse results rely on its dense root."""
    monkeypatch.setattr(sparse_sizes, "SLOW_ELEMENTS", 1000)
    dense = [sparse.load_npz(name).toarray() for name in ("a.npz", "b.npz")]
    expected = multiply(*dense).document
    assert not capsys.readouterr().err
    answer = multiply("a.npz", "b.npz")
    assert (answer.document, answer.product.tolist()) == (expected, product.tolist())
    assert re.search(r"all its 50×60 elements.*`result: sparse`", capsys.readouterr().err)

    # A claim's check writes no product, so it needs no room for one.
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=20_000))
    assert verify("a.npz", "b.npz", product).document == expected
    with pytest.raises(TilewrightError, match="`result: sparse`"):
        multiply("a.npz", "b.npz")


def test_a_dense_result_beyond_the_disk_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100 << 30))
    monkeypatch.setattr(tensor, "SEGMENT_BYTES", 1 << 18)
    for name in ("BLOCK_TERMS", "_CACHED_TERMS"):
        monkeypatch.setattr(factors, name, 1 << 18)
    graph = sparse.coo_array(([2, 3], ([0, 7], [7, 199_999])), (200_000, 200_000))
    sparse.save_npz("a.npz", graph)
    for work in (lambda: multiply(graph, graph), lambda: run_job({"left": "a.npz", "right": "a.npz"})):
        with pytest.raises(TilewrightError, match=r"(?s)Set `result: sparse`.* 298 GiB"):
            work()
    with pytest.raises(TilewrightError, match="would hold all"):
        multiply(graph, graph, "c.npy", sparse=True)
    write_mtx("b.mtx", (10**8, 200_000), {})
    with pytest.raises(TilewrightError, match=r"limit of 2\^42.*`result: sparse`"):
        run_job({"left": "b.mtx", "right": {"fill": "sequence", "shape": [200_000]}})
    vector = np.zeros(200_000, int)
    vector[7] = 5
    assert np.array_equal(multiply(graph, vector, sparse=True).product.toarray(), graph @ vector)
    identity = {"fill": "identity", "shape": [200_000, 200_000]}
    assert (multiply(identity, graph, sparse=True).product != graph).nnz == 0


def test_shards_threads_and_the_budget_change_no_byte(product, request):
    run_job(JOB)
    names = ["product.npz", "gemm.json", "replay.json"]
    first = [Path("results/job", name).read_bytes() for name in names]
    assert np.array_equal(published(), product)
    terms = (sparse.load_npz("a.npz") != 0).astype(int) @ (sparse.load_npz("b.npz") != 0).astype(int)
    assert read("job/plan.json")["terms"] == terms.sum()

    Path("results").rename("first")
    request.getfixturevalue("no_room")
    for (stage, shard, _), run in steps_of(JOB | {"shards": 3, "memory": "16MiB"}, threads=1):
        assert not Path("results/job/product.npz").exists()
        if (stage, shard) == ("replay", None):
            request.getfixturevalue("monkeypatch").delattr(check.SparseCheck, "_verdict")
        run()
    assert read("job/logs/gemm.metrics.json")["blocks_computed"] == 0
    assert [Path("results/job", name).read_bytes() for name in names] == first


def test_a_stopped_command_resumes(product, monkeypatch):
    calls, entries = [], Kernel.entries

    def stopping(*arguments):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return entries(*arguments)

    monkeypatch.setattr(Kernel, "entries", stopping)
    with pytest.raises(KeyboardInterrupt):
        multiply("a.npz", "b.npz", "c.npz", threads=1)
    assert not Path("c.npz").exists()
    multiply("a.npz", "b.npz", "c.npz", threads=1)
    resumed = len(calls)
    run_job(JOB)
    assert resumed == read("job/plan.json")["block_count"] + 1
    assert np.array_equal(sparse.load_npz("c.npz").toarray(), product)


@pytest.mark.parametrize("method", ["replay", "probabilistic"])
def test_a_faulty_kernel_is_caught_and_only_its_block_is_redone(product, method, always_tested, monkeypatch):
    faults, reduced = [1], Arithmetic.reduced
    monkeypatch.setattr(Arithmetic, "reduced", lambda *each: reduced(*each) + (faults.pop() if faults else 0))
    with pytest.raises(TilewrightError, match="disagrees with gemm"):
        run_job(JOB | {"check": method})
    assert not Path("results/job/product.npz").exists()
    run_job(JOB | {"check": method})
    assert read("job/logs/gemm.metrics.json")["blocks_computed"] == 1
    assert np.array_equal(published(), product)


def test_an_edit_is_never_missed_and_spares_other_blocks(product):
    run_job(JOB)
    for name in ("a.npz", "b.npz"):
        edited = sparse.load_npz(name)
        edited.data[0] += 100
        sparse.save_npz(name, edited)
        run_job(JOB)
        assert np.array_equal(published(), (sparse.load_npz("a.npz") @ sparse.load_npz("b.npz")).toarray())
        assert (read("job/logs/gemm.metrics.json")["blocks_reused"] > 0) == (name == "a.npz")


@pytest.mark.parametrize("stage", ["gemm", "replay"])
@pytest.mark.parametrize("folder", ["segments", "indexes", "checkpoints"])
def test_a_damaged_store_is_mended(product, stage, folder):
    run_job(JOB, ["manifest", "gemm"])
    for number, path in enumerate(sorted(STORE.glob(f"{folder}/*/*"))):
        flip_bit(path, 20) if number % 2 else path.unlink()
    run_job(JOB, dict.fromkeys([stage, "replay"]))
    assert np.array_equal(published(), product)


def test_chains_the_report_the_audit_and_gc(product):
    back = {"left": {"job": "job"}, "right": {"job": "job", "transpose": True}, "until": "replay"}
    write_mtx("wide.mtx", (60, 2), {(row, 1): 2**100 for row in range(60)})
    jobs = {
        "job": JOB | {"until": "execute"},
        "dense": back,
        "again": back | {"result": "sparse"},
        "wide": JOB | {"left": {"job": "job"}, "right": "wide.mtx", "arithmetic": "exact"},
        "narrow": JOB | {"left": {"job": "wide", "transpose": True}, "right": "a.npz", "modulus": 97},
        "claim": JOB | {"claimed": {"job": "job"}},
    }
    rows = run_all(**jobs)
    assert {row["status"] for row in rows.values()} == {"ok"}
    assert [Path(rows[name]["result"]).name for name in ("job", "wide")] == ["product.npz", "product.mtx"]
    assert rows["claim"]["output_root"] == rows["job"]["output_root"]
    assert np.array_equal(np.load("results/dense/product.npy"), product @ product.T)
    assert np.array_equal(published("again"), product @ product.T)
    expected = product.sum(axis=1) * pow(2, 100, 97) @ sparse.load_npz("a.npz") % 97
    assert np.array_equal(published("narrow")[1], expected)
    assert f"{np.count_nonzero(product):,} entries" in Path("results/report.html").read_text()

    assert not audit(Path("results"), KINDS).problems
    before = set(STORE.glob("segments/*/*"))
    multiply("a.npz", "b.npz", "other.npz", modulus=5)
    run_job(JOB | {"modulus": 5})
    added = set(STORE.glob("segments/*/*")) - before
    run_all(**jobs)
    collect_garbage(Path("results"), KINDS, dry_run=False)
    assert added
    assert set(STORE.glob("segments/*/*")) == before
    Path("other.npz").replace("results/job/product.npz")
    assert any("does not hold the values" in line for line in audit(Path("results"), KINDS).problems)


def test_a_wrong_claim_is_located(product):
    claim = product.copy()
    claim[10:13] = 0
    claim[40, 5:8] += 64
    wrong = np.argwhere(claim != product)
    sparse.save_npz("claim.npz", sparse.coo_array(claim))
    with pytest.raises(TilewrightError, match=f"{len(wrong)} of 3,000 elements are wrong"):
        run_sharded(JOB | {"claimed": "claim.npz", "diff": True, "shards": 2})
    found = read("job/replay.json")
    assert [[each["row"], each["column"]] for each in found["first_mismatches"]] == wrong[:10].tolist()
    diagnosis = found["diagnosis"]
    assert diagnosis["box"] == [*wrong.min(axis=0), *wrong.max(axis=0) + 1]
    assert diagnosis["rows"]["ranges"] == [[10, 13], [40, 41]]
    assert diagnosis["columns"]["count"] == len({*wrong[:, 1]})
    assert np.sum(diagnosis["map"]["counts"]) == len(wrong)
    assert np.array_equal(sparse.load_npz("results/job/diff.npz").toarray(), claim - product)
    assert not Path("results/job/product.npz").exists()


def test_a_claim_must_be_reduced(always_tested):
    answer = verify([[3, 0]], [[4, 0], [0, 0]], [[12, 7]], sparse=True, modulus=7, check="probabilistic")
    assert answer.mismatch_count == 2
    assert "not reduced" in answer.message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bias": 1}, "bias: applies to the zeros too"),
        ({"left": {"values": [[1]], "zero_point": 1}}, "zero_point: applies to the zeros too"),
        ({"export": "hex", "sparse": True, "output": "folder"}, "writes every element"),
        ({"left": [[[1]], [[2]]]}, "is a stack"),
        ({"memory": "1MiB"}, "16 ?MiB"),
        ({"sparse": True, "output": "c.zarr"}, r"cannot be written.*\.npz, \.mtx"),
        ({"left": [[2**70]], "arithmetic": "exact"}, "--output c.mtx"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(TilewrightError, match=message):
        multiply(**{"left": [[1]], "right": [[1]], "output": "c.npz"} | options)
    assert not Path("c.npz").exists()


def test_without_scipy_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    with pytest.raises(TilewrightError, match=r"tilewright\[sparse\]"):
        multiply([[1]], [[1]], "c.npz")


def test_the_command(product):
    def run(*arguments):
        command = [sys.executable, "-m", "tilewright", *arguments, "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert run("multiply", "a.npz", "b.npz", "--sparse")["entries"] == np.count_nonzero(product)
    assert np.array_equal(sparse.load_npz("product.npz").toarray(), product)
    assert run("verify", "a.npz", "b.npz", "product.npz", "--sparse")["verified"]
    with pytest.raises(TilewrightError, match="cannot be planned"):
        plan("a.npz", "b.npz", "c.npz")
