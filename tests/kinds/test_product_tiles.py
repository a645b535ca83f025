import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from support.projects import artifacts_under
from support.stages import read, run_job
from support.tiles import SYSTEMS, count_reads, reduced, run_sharded, save, shrink, steps_of

from tilewright import multiply
from tilewright import plan as plan_cost
from tilewright.errors import TilewrightError, VerificationError
from tilewright.gemm import costs
from tilewright.gemm.kernel.multiply import Multiplier
from tilewright.kinds.product import sizes
from tilewright.kinds.table import KINDS
from tilewright.pipeline import digests
from tilewright.pipeline.audit import audit
from tilewright.pipeline.gc import collect_garbage
from tilewright.store import tiled

JOB = {"left": "a.npy", "right": "b.npy", "until": "replay"}
GRAM = JOB | {"right": {"path": "a.npy", "transpose": True}}


@pytest.fixture(autouse=True)
def small_tiles(here, monkeypatch):
    shrink(monkeypatch)


@pytest.fixture
def tiles_read(monkeypatch):
    return count_reads(monkeypatch)


def published():
    if Path("results/job/product.npy").exists():
        return np.load("results/job/product.npy").astype(object)
    return np.array(
        [list(map(int, line.split(","))) for line in Path("results/job/product.csv").read_text().split()],
        object,
    )


def blocks_computed():
    return read("job/logs/gemm.metrics.json")["blocks_computed"]


def in_chunks(job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sizes, "LARGE_ELEMENTS", 10**9)
        patch.setattr("tilewright.kinds.product.tiling.LARGE_ELEMENTS", 10**9)
        run_job(job)
    assert "tiles" not in read("job/manifest.json")["inputs"]["left"]


@pytest.mark.parametrize("seed", range(30))
def test_any_product_has_the_values_the_roots_and_the_verdict_that_it_has_in_chunks(seed, monkeypatch):
    chance = random.Random(seed)
    rows, depth, columns = (chance.choice([1, 3, 16, 37, 64, 90]) for _ in range(3))
    rows, system = max(rows, 101 // depth + 1), SYSTEMS[seed % len(SYSTEMS)]
    types = [np.int8, np.uint8, np.int16, np.int32, np.uint32] + [np.int64, np.uint64] * bool(system)
    left = save("a", (rows, depth), chance.choice(types), seed, chance.choice("CF"))
    right = save("b", (depth, columns), chance.choice(types), seed, chance.choice("CF"))
    job = JOB | system | {"check": chance.choice(["replay", "probabilistic"])}
    if seed % 3 == 0:
        job, right = job | GRAM, left.T
    in_chunks(job, monkeypatch)
    inputs, verdict = read("job/manifest.json")["inputs"], read("job/replay.json")
    shutil.rmtree("results")

    if seed % 2:
        monkeypatch.setattr(costs, "LONGEST_BLOCK", 1)  # So the depth is cut.
    run_sharded(job | {"shards": chance.choice([1, 2, 5])})
    assert (published() == reduced(left @ right, system)).all()
    assert read("job/replay.json") == verdict
    for key, entry in read("job/manifest.json")["inputs"].items():
        assert entry.pop("tiles")
        assert entry == inputs[key]
    assert not audit(Path("results"), KINDS).problems


def test_roots_hash_chunks_that_cross_tiles_and_sections(monkeypatch):
    save("a", (1300, 3)), save("b", (3, 701))
    monkeypatch.setattr("tilewright.store.roots._LEAST_SECTION_BYTES", 700_000)
    monkeypatch.setattr("tilewright.store.grid._LEAST_SIDE", 128)
    run_sharded(JOB | {"shards": 3})
    root = read("job/replay.json")["output_root"]
    shutil.rmtree("results")
    in_chunks(JOB, monkeypatch)
    assert read("job/replay.json")["output_root"] == root


@pytest.mark.parametrize("check", ["replay", "probabilistic"])
def test_shards_leave_the_other_steps_no_tile_to_read_and_change_no_artifact(check, tiles_read):
    # Sums of these could wrap, by their ranges and their norms, so the search is shared out too.
    left, right = (save(name, (200, 200), np.int8) * 70 for name in "ab")
    np.save("a.npy", left.astype(np.int16)), np.save("b.npy", right.astype(np.int16))
    job = JOB | {"check": check, "result": "zarr"}
    run_job(job)
    alone = artifacts_under(Path("results/job"))
    shutil.rmtree("results")
    for (stage, shard, _), run in steps_of(job | {"shards": 4}):
        tiles_read.clear()
        run()
        if shard is None:
            assert not tiles_read, stage
    assert artifacts_under(Path("results/job")) == alone
    assert (read("job/replay.json")["overflow"], read("job/replay.json")["wrapped"]) == ("possible", False)


def test_no_shard_of_the_probabilistic_check_reads_the_whole_right_operand(tiles_read):
    save("a", (256, 256)), save("b", (256, 256))
    for (stage, _, _), run in steps_of(JOB | {"check": "probabilistic", "shards": 4}, threads=1):
        run()
        if stage != "replay":
            tiles_read.clear()
    operands = [
        tiled.open_tiled(tiled.Store(Path("results/store")), each["tiles"], "", 1)
        for each in read("job/manifest.json")["inputs"].values()
    ]
    assert {tiles_read[digest] for each in operands for digest in each.digests} == {1}


@pytest.mark.parametrize("shards", [1, 3])
def test_the_first_wrapped_sum_is_found_wherever_it_is(shards):
    left, right = np.ones((150, 120), np.int32), np.ones((120, 300), np.int32)
    left[[97, 140], 5], right[5, [270, 299]] = 2**16, 2**15
    np.save("a.npy", left), np.save("b.npy", right)
    run_sharded(JOB | {"check": "probabilistic", "shards": shards})
    true_value = 2**31 + 119
    assert read("job/replay.json")["first_wrapped"] == {
        "row": 97,
        "column": 270,
        "true_value": true_value,
        "value": true_value - 2**32,
    }


def test_a_matrix_and_its_transpose_are_stored_once_and_one_triangle_is_computed():
    x = save("a", (128, 48))
    run_job(GRAM, ["manifest"])
    assert len(list(Path("results/store/tiles").glob("*/*"))) == 8 * 3
    run_job(GRAM)
    plan = read("job/plan.json")
    side = 128 // plan["block_rows"]
    assert side > 1
    assert plan["block_count"] == side * (side + 1) // 2
    assert (published() == x @ x.T).all()


def test_an_edit_recomputes_only_the_blocks_that_it_touches():
    left, right = save("a", (128, 40)), save("b", (40, 50))
    run_job(JOB)
    plan = read("job/plan.json")
    left[77, 3] ^= 1
    np.save("a.npy", left.astype(np.int8))
    run_job(JOB)
    assert blocks_computed() == plan["block_count"] * plan["block_rows"] // 128 < plan["block_count"]
    assert (published() == left @ right).all()


def test_rows_appended_to_x_leave_the_earlier_blocks_of_its_gram_matrix():
    x = save("a", (700, 20))
    job = JOB | {"left": {"path": "a.npy", "transpose": True}, "right": "a.npy"}
    np.save("a.npy", x[:640].astype(np.int8))
    run_job(job)
    np.save("a.npy", x.astype(np.int8))
    run_job(job)
    assert blocks_computed() == 1 < read("job/plan.json")["block_count"]
    assert (published() == x.T @ x).all()


def test_checkpoints_of_a_product_in_chunks_still_serve(monkeypatch):
    left, right = save("a", (70, 40)), save("b", (40, 50))
    in_chunks(JOB, monkeypatch)
    run_job(JOB)
    assert "output_tiles" in read("job/gemm.json")
    assert blocks_computed() == 0
    assert (published() == left @ right).all()


def test_other_formats_are_tiled_or_follow_an_operand_that_is():
    left, right = save("a", (70, 9)), save("b", (9, 5))
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=left.astype(np.int8), chunks=(10, 4), compression="gzip")
    zarr.create_array("a.zarr", data=left.astype(np.float32), chunks=(20, 9))
    left.astype("<i2").tofile("a.raw")
    np.savetxt("b.csv", right, "%d", ",")
    for source in ("a.h5", "a.zarr", {"path": "a.raw", "dtype": "int16", "shape": [70, 9]}):
        run_job(JOB | {"left": source, "right": "b.csv"})
        assert "output_tiles" in read("job/gemm.json")
        assert (published() == left @ right).all()


def test_a_bad_value_is_named_by_its_place():
    values = np.zeros((40, 50), order="F")
    values[33, 20] = 0.5
    np.save("a.npy", values), save("b", (50, 3))
    with pytest.raises(TilewrightError, match=r"a\.npy, row 33, column 20"):
        run_job(JOB)


@pytest.mark.parametrize("folder", ["tiles", "indexes", "notes", "checkpoints"])
@pytest.mark.parametrize("stages", [["manifest", "gemm", "replay"], ["gemm", "replay"], ["replay"]])
def test_damage_is_mended(folder, stages):
    left, right = save("a", (70, 40)), save("b", (40, 50))
    run_job(JOB)
    for number, path in enumerate(sorted(Path("results/store", folder).glob("*/*"))):
        path.write_bytes(path.read_bytes()[:-1] + b"\x99\x99") if number % 2 else path.unlink()
    run_job(JOB, stages)
    assert (published() == left @ right).all()


@pytest.mark.parametrize("job", [JOB | {"check": "probabilistic"}, GRAM | {"result": "zarr"}])
@pytest.mark.parametrize("at", range(0, 15, 2))
def test_shards_mend_the_tiles_that_a_power_cut_tore(job, at):
    left, right = save("a", (70, 40)), save("b", (40, 50))
    for number, (_, run) in enumerate(steps_of(job | {"shards": 2})):
        for path in sorted(Path("results/store/tiles").glob("*/*"))[::2] if number == at else ():
            path.write_bytes(b"")
        run()
    if "result" in job:
        assert (zarr.open_array("results/job/product.zarr")[...] == left @ left.T).all()
    else:
        assert (published() == left @ right).all()


def test_a_product_that_equals_its_operand_is_mended_too():
    left = save("a", (70, 40))
    np.save("b.npy", np.eye(40, dtype=np.int8))
    run_job(JOB, ["manifest", "gemm"])
    shutil.rmtree("results/store/tiles")
    run_job(JOB, ["replay"])
    assert (published() == left).all()


@pytest.mark.parametrize("job", [JOB, GRAM | {"check": "probabilistic", "result": "zarr", "shards": 2}])
def test_a_wrong_block_is_never_published_and_is_computed_again(job, monkeypatch):
    save("a", (256, 256)), save("b", (256, 256))
    calls, multiply_blocks = iter(range(10**6)), Multiplier.multiply

    def faulty(self, a, b, sums, **options):
        multiply_blocks(self, a, b, sums, **options)
        sums[0, -1] += next(calls) == 1

    with monkeypatch.context() as patch:
        patch.setattr(Multiplier, "multiply", faulty)
        with pytest.raises(VerificationError, match="disagrees with gemm"):
            run_sharded(job)
    assert not list(Path("results/job").glob("product*"))
    assert not list(Path("results/job").rglob("*.zarr"))
    run_job(job)
    assert 0 < blocks_computed() < read("job/plan.json")["block_count"]
    assert read("job/replay.json")["verified"]


@pytest.mark.parametrize("system", [{}, {"arithmetic": "int64"}])
@pytest.mark.parametrize("top_bit", [False, True])
def test_four_vectors_find_a_wrong_sum_where_none_can_wrap(system, top_bit, monkeypatch):
    save("a", (256, 256)), save("b", (256, 256))
    job, multiply_blocks = {"check": "probabilistic"} | system, Multiplier.multiply
    assert plan_cost("a.npy", "b.npy", **job).check_multiply_adds == 4 * 3 * 256**2

    def faulty(self, a, b, sums, **options):
        multiply_blocks(self, a, b, sums, **options)
        sums[0, -1] ^= np.iinfo(sums.dtype).min if top_bit else 1

    monkeypatch.setattr(Multiplier, "multiply", faulty)
    with pytest.raises(VerificationError, match="disagrees with gemm"):
        multiply("a.npy", "b.npy", "c.npy", **job)
    assert not list(Path().rglob("[cu]*.npy"))


def test_gc_keeps_what_the_results_need_and_frees_the_rest():
    save("a", (70, 40), seed=1), save("b", (40, 50), seed=1)
    run_job(JOB)
    earlier = set(Path("results/store/tiles").glob("*/*"))
    save("a", (70, 40)), save("b", (40, 50))
    run_job(JOB)
    current = set(Path("results/store/tiles").glob("*/*")) - earlier
    collect_garbage(Path("results"), KINDS, dry_run=False)
    assert set(Path("results/store/tiles").glob("*/*")) == current
    run_job(JOB, ["gemm"])
    assert blocks_computed() == 0


def test_a_header_past_the_limit_is_refused_before_the_file_is_hashed(monkeypatch):
    with Path("a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|i1", "fortran_order": False, "shape": (2**22, 2**21)}
        )
    save("b", (3, 3))
    monkeypatch.setattr(digests, "digest_file", lambda *_, **__: pytest.fail("it was hashed"))
    with pytest.raises(TilewrightError, match=r"over the limit of 2\^42"):
        multiply("a.npy", "b.npy")


def test_a_product_past_the_limit_is_refused_before_it_is_begun():
    column = {"fill": "sequence", "shape": [2**22, 1]}
    for command in (plan_cost, multiply):
        with pytest.raises(TilewrightError, match=r"The product: .* over the limit of 2\^42"):
            command(column, column | {"transpose": True}, "c.zarr")
