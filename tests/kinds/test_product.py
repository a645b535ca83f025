import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.projects import artifacts_under, random_matrix
from support.stages import prepare, read, run_all, run_job

from tilewright.errors import TilewrightError, VerificationError
from tilewright.gemm.kernel.multiply import Multiplier
from tilewright.kinds.product import lower
from tilewright.pipeline.runner import run_stage

JOB = {"left": "a.npy", "right": "b.npy", "until": "replay"}
LEFT, RIGHT = random_matrix(1, 30, 20), random_matrix(2, 20, 10)


@pytest.fixture(autouse=True)
def operands(here):
    np.save("a.npy", LEFT)
    np.save("b.npy", RIGHT)


def published():
    return np.load("results/job/product.npy")


def damage_chunks(store="results/store"):
    for chunk in Path(store).glob("chunks/*/*.bin"):
        chunk.write_bytes(b"x" + chunk.read_bytes()[1:])


def test_the_same_values_have_the_same_digest_in_any_file():
    np.save("fortran.npy", np.asfortranarray(LEFT, ">i8"))
    np.savez("two.npz", turned=LEFT.T.astype("u4"), other=RIGHT)
    np.savetxt("text.csv.gz", LEFT, delimiter=";", header="made by NumPy")
    sources = [
        "a.npy",
        "fortran.npy",
        {"path": "two.npz", "array": "turned", "transpose": True},
        "text.csv.gz",
    ]
    rows = run_all(**{f"j{number}": JOB | {"left": source} for number, source in enumerate(sources)})
    assert len({read(f"{job}/manifest.json")["inputs"]["left"]["digest"] for job in rows}) == 1
    assert "left: uint32 values were taken modulo 2^32" in rows["j2"]["warnings"]
    assert "comment line(s)" in rows["j3"]["warnings"][0]
    assert Path("results/report.html").read_text().count("two.npz, transposed") == 1


def test_a_claimed_product():
    claimed = LEFT @ RIGHT
    np.save("c.npy", claimed)
    run_job(JOB | {"claimed": "c.npy", "until": "execute"})
    assert read("job/execution.json")["status"] == "matched"
    assert not Path("results/job/gemm.json").exists()

    expected = claimed[4, 7]
    claimed[4, 7] = claimed[29, 9] = 5
    np.save("c.npy", claimed)
    with pytest.raises(
        VerificationError, match=f"(?s)c.npy .* 2 of 300 .* row 4, column 7: expected {expected}, found 5"
    ):
        run_job(JOB | {"claimed": "c.npy"})
    assert not Path("results/job/product.npy").exists()
    with pytest.raises(TilewrightError, match=r"b\.npy is 20×10, but .* product is 30×10"):
        run_job(JOB | {"claimed": "b.npy"})


def test_replay_catches_a_wrong_kernel_and_the_next_run_mends_it(monkeypatch):
    add_product = Multiplier.add_product

    def off_by_one(self, left, right, sums):
        add_product(self, left, right, sums)
        sums[3, 2] ^= 1

    with monkeypatch.context() as patch:
        patch.setattr(Multiplier, "add_product", off_by_one)
        row = run_all(job=JOB)["job"]
    assert (row["status"], row["stage"]) == ("failed", "replay")
    assert "row 3, column 2" in row["reason"]
    assert not list(Path("results").glob("job/product.npy")) + list(Path("results").glob("job/gemm.*"))
    run_job(JOB, ["gemm", "replay"])
    assert np.array_equal(published(), LEFT @ RIGHT)


@pytest.mark.parametrize("stage", ["gemm", "replay", "execute"])
def test_damaged_chunks_are_restored(stage):
    job = JOB | {"until": "execute"}
    run_job(job)
    original = artifacts_under(Path("results"))
    damage_chunks()
    stages = list(prepare(job=job)[1][0].job.stages)
    run_job(job, stages[stages.index(stage) :])
    assert artifacts_under(Path("results")) == original


def test_a_foreign_image_runs_and_its_damage_is_named():
    run_job(JOB | {"schedule": "striped", "lanes": 3})
    Path("results").rename("theirs")
    job = {"image": "theirs/job/image.json", "store": "theirs/store"}
    run_job(job)
    assert np.array_equal(published(), LEFT @ RIGHT)
    assert Path("results/job/image.json").read_bytes() == Path("theirs/job/image.json").read_bytes()

    damage_chunks()
    run_job(job, ["replay"])
    damage_chunks()
    shutil.rmtree("theirs/store/chunks")
    with pytest.raises(
        TilewrightError, match=r"results/store/chunks/.*\.bin: is damaged and cannot be restored"
    ):
        run_job(job, ["replay"])


def test_a_shard_that_checked_something_else_is_not_believed():
    np.save("c.npy", LEFT @ RIGHT)
    job = JOB | {"claimed": "c.npy", "shards": 2}
    workspace, [task] = prepare(job=job)
    for stage, shard in (("manifest", None), ("replay", 0), ("replay", 1)):
        run_stage(workspace, task, stage, 1, shard)
    notes = {path: path.read_bytes() for path in Path("results/job/logs").glob("*.done")}
    np.save("c.npy", LEFT @ RIGHT + 1)
    run_job(job, ["manifest"])
    for path, note in notes.items():
        path.write_bytes(note)
    with pytest.raises(VerificationError, match="300 of 300"):
        run_job(job, ["replay"])


def test_a_budget_that_is_too_small_names_the_least():
    row = run_all(job=JOB | {"memory": "100KiB"})["job"]
    assert (row["status"], row["stage"]) == ("failed", "gemm")
    assert "MiB" in row["reason"]


def test_a_large_product_is_priced_but_not_executed():
    square = {"fill": "identity", "shape": [646, 646]}
    row = run_all(job={"left": square, "right": square})["job"]
    assert (row["status"], row["execution"], list(row["skipped"])) == ("ok", "skipped", ["execute"])
    assert row["energy_bound_fj"] < row["placed_energy_fj"] < row["naive_energy_fj"]
    program = gzip.decompress(Path("results/job/program.json.gz").read_bytes())
    assert b'"arithmetic": "i32-wrap"' in program


def test_a_product_too_large_for_the_chip_ends_after_replay(monkeypatch):
    # The real refusal, for a shape that would take minutes to multiply.
    lower_product = lower.lower_product
    monkeypatch.setattr(lower, "lower_product", lambda *shape: lower_product(30_000, 30_000, 30_000))
    row = run_all(job=JOB | {"until": "execute"})["job"]
    assert (row["status"], row["verified"], row["energy_fj"]) == ("ok", True, None)
    assert list(row["skipped"]) == ["lower", "score", "allocate", "execute"]
    assert read("job/execution.json")["reason"] == row["skipped"]["lower"]
    assert "chip" in row["skipped"]["lower"]
