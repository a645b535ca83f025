from pathlib import Path

import dask.array
import numpy as np
import pytest
import xarray
import zarr
from support.stages import read, run_all, run_job
from support.tiles import run_sharded, shrink, steps_of

from tilewright import multiply
from tilewright.errors import TilewrightError
from tilewright.files import write_bytes
from tilewright.kinds.product import zarr_result
from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit

JOB = {"left": "a.npy", "right": "b.npy", "until": "replay", "result": "zarr"}
RESULT = Path("results/job/product.zarr")
LEFT, RIGHT = (
    np.random.default_rng(seed).integers(-9, 9, shape) for seed, shape in enumerate([(70, 20), (20, 45)])
)
LEFT[:32] = 0


@pytest.fixture(autouse=True)
def operands(here, monkeypatch):
    shrink(monkeypatch)
    np.save("a.npy", LEFT)
    np.save("b.npy", RIGHT)


def opened(path=RESULT):
    return zarr.open_array(path, mode="r")[...]


def problems():
    return audit(Path("results"), KINDS).problems


def test_zarr_dask_and_xarray_open_it_and_only_once_it_is_checked():
    for _, run in steps_of(JOB | {"shards": 3}):
        assert not RESULT.exists()
        run()
    assert not RESULT.with_suffix(".npy").exists()
    assert not list(RESULT.parent.glob("logs/*.zarr"))
    assert np.array_equal(opened(), LEFT @ RIGHT)
    lazy = dask.array.from_zarr(RESULT)
    assert lazy.npartitions > 1
    labelled = xarray.DataArray(lazy, dims=zarr.open_array(RESULT).metadata.dimension_names)
    assert np.array_equal(labelled.sum("row"), (LEFT @ RIGHT).sum(axis=0))


@pytest.mark.parametrize(
    "shapes", [((20,), (20,)), ((20,), (20, 45)), ((3, 2, 7, 5), (5, 9)), ((3, 4), (4, 2))]
)
def test_vectors_stacks_and_small_matrices(shapes, monkeypatch):
    monkeypatch.setattr(zarr_result, "_RUN_BYTES", 8 * 20)
    left, right = (np.arange(np.prod(shape)).reshape(shape) - 7 for shape in shapes)
    multiply(left, right, "c.zarr", arithmetic="exact")
    assert opened("c.zarr").dtype == np.int64
    assert np.array_equal(opened("c.zarr"), left @ right)


def test_it_serves_chains_layers_and_the_chip():
    rows = run_all(
        job=JOB | {"until": "execute"},
        layer=JOB | {"requantize": {"scale": 1.0, "dtype": "int16"}},
        by_name={"left": {"job": "layer", "transpose": True}, "right": "a.npy", "until": "replay"},
        by_path={"left": "b.npy", "right": {"path": str(RESULT), "transpose": True}, "until": "replay"},
    )
    assert {row["status"] for row in rows.values()} == {"ok"}
    assert rows["job"]["result"].endswith("product.zarr")
    assert read("job/execution.json")["status"] == "matched"
    assert np.array_equal(np.load("results/by_name/product.npy"), (LEFT @ RIGHT).T @ LEFT)
    assert np.array_equal(np.load("results/by_path/product.npy"), RIGHT @ (LEFT @ RIGHT).T)
    assert not problems()

    zarr.open_array(RESULT, mode="r+")[0, 0] = 1
    assert [problem.split(": ")[0] for problem in problems()] == [
        "results/by_path",
        f"{RESULT}/c/0/0",
        str(RESULT),
    ]


def test_a_rerun_replaces_it_and_spares_the_users_files():
    run_sharded(JOB | {"shards": 2})
    (RESULT / "notes.txt").write_text("mine")
    np.save("a.npy", LEFT[:40])
    run_job(JOB)
    assert np.array_equal(opened(), LEFT[:40] @ RIGHT)
    run_job(JOB | {"result": "npy"})
    assert [path.name for path in RESULT.iterdir()] == ["notes.txt"]

    zarr.save_array(RESULT / "c", np.arange(3))
    with pytest.raises(TilewrightError, match="would be replaced"):
        run_job(JOB)
    assert np.array_equal(opened(RESULT / "c"), np.arange(3))


def test_a_chunk_that_changed_before_publishing_is_written_again():
    for (stage, shard, _), run in steps_of(JOB | {"shards": 2}):
        if (stage, shard) == ("replay", None):
            first, *_, last = sorted(RESULT.parent.glob("logs/*.zarr/*/c/*/*"))
            first.unlink()
            last.write_bytes(b"x" * last.stat().st_size)
        run()
    assert np.array_equal(opened(), LEFT @ RIGHT)


def test_an_output_replaces_only_an_array():
    zarr.create_array("c.zarr", data=np.ones((100, 100)), chunks=(10, 10))
    multiply("a.npy", "b.npy", "c.zarr")
    assert np.array_equal(opened("c.zarr"), LEFT @ RIGHT)
    assert sorted(path.name for path in Path().glob("*c.zarr*")) == ["c.zarr"]

    zarr.save_group("group.zarr", c=np.arange(3))
    with pytest.raises(TilewrightError, match="is not a Zarr v3 array"):
        multiply("a.npy", "b.npy", "group.zarr")
    with pytest.raises(TilewrightError, match="an input"):
        multiply("c.zarr", {"path": "b.npy", "transpose": True}, "c.zarr")
    with pytest.raises(TilewrightError, match="wider than 64 bits"):
        multiply([[2**70]], [[1]], "wide.zarr", arithmetic="exact")


@pytest.mark.parametrize("replaces", [False, True])
def test_an_output_that_was_stopped_while_it_moved_into_place_resumes(replaces, monkeypatch):
    def killed(path, data):
        if path.name == "zarr.json":
            raise KeyboardInterrupt
        write_bytes(path, data)

    if replaces:
        zarr.create_array("c.zarr", data=np.ones((100, 100)), chunks=(10, 10))
    with monkeypatch.context() as patch:
        patch.setattr(zarr_result, "write_bytes", killed)
        with pytest.raises(KeyboardInterrupt):
            multiply("a.npy", "b.npy", "c.zarr")
    multiply("a.npy", "b.npy", "c.zarr")
    assert np.array_equal(opened("c.zarr"), LEFT @ RIGHT)
    assert sorted(path.name for path in Path("c.zarr").iterdir()) == ["c", "zarr.json"]


def test_an_array_that_was_moved_and_linked_outlives_a_rerun():
    run_job(JOB)
    archived = RESULT.rename(Path("archived.zarr").absolute())
    assert problems() == [f"{RESULT}: is missing."]
    RESULT.symlink_to(archived)
    assert not problems()
    np.save("a.npy", -LEFT)
    run_job(JOB)
    assert np.array_equal(opened(), -LEFT @ RIGHT)
    assert np.array_equal(opened(archived), LEFT @ RIGHT)


def test_folders_that_were_left_empty_are_not_taken_for_the_users():
    run_job(JOB)
    for chunk in RESULT.glob("c/1/*"):  # As after --delete-all-output, or a kill while they were removed.
        chunk.unlink()
    run_job(JOB)
    assert np.array_equal(opened(), LEFT @ RIGHT)
