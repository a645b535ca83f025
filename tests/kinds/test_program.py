import json
from pathlib import Path

import numpy as np
import pytest
import zstandard
from support.projects import EXAMPLES
from support.stages import prepare, read, run_all, run_job

from tilewright.errors import TilewrightError
from tilewright.spatial.build import parallel_mlp
from tilewright.spatial.optimize.equivalence import proof
from tilewright.spatial.parallel import timing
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


LEARNER = {"features": 3, "width": 5, "epochs": 1, "batch": 2, "train": 4, "test": 3, "sqrt_steps": 1}


def learner_on_a_tape(**settings):
    pixels = np.random.default_rng(0).random(21, np.float32).view(np.uint32)
    np.save("tape.npy", np.insert(pixels, 12, [3, 1, 4, 1]))
    return {"mlp": LEARNER, "tape": "tape.npy", **settings}


def test_a_sweep_over_cores_gives_the_serial_bits_sooner():
    rows = run_all(job=learner_on_a_tape(sweep={"chip_cores": [1, 3]}))
    (one, serial), (three, parallel) = rows.items()
    assert [(row["cores"], row["execution"]) for row in rows.values()] == [(1, "matched"), (3, "matched")]
    assert parallel["cycles"] < serial["cycles"]
    assert read(f"{three}/execution.json")["compared_with"] == "serial learner"
    assert (
        Path("results", one, "output.npy").read_bytes() == Path("results", three, "output.npy").read_bytes()
    )
    page = Path("results/report.html").read_text()
    for title in (
        "energy once placed against cycles",
        "Energy by phase",
        "Cycles by phase",
        "each core is busy",
        "hottest links",
    ):
        assert title in page


def test_a_learner_whose_weights_differ_from_the_serial_ones_fails(monkeypatch):
    def without_the_last_nest(*given, nests=parallel_mlp.nests.gradient_nests):
        found = nests(*given)
        return found._replace(of_units=found.of_units[:-1]) if given[0].width < LEARNER["width"] else found

    monkeypatch.setattr(parallel_mlp.nests, "gradient_nests", without_the_last_nest)
    row = run_all(job=learner_on_a_tape(chip_cores=3))["job"]
    assert (row["status"], row["stage"]) == ("failed", "execute")
    assert "differs from that of the serial learner" in row["reason"]


def test_a_many_core_file_is_scored_and_executed_but_not_optimized(shared):
    np.save("tape.npy", np.array([3, 4], "f4"))
    job = {"program": str(shared / "spatial/reference/parallel/2-squares.json"), "tape": "tape.npy"}
    rows = run_all(plain=job, optimized=job | {"optimize": True})
    assert [rows["plain"][name] for name in ("energy_fj", "cycles", "cores")] == [896, 7, 2]
    assert np.load("results/plain/output.npy").view("f4").tolist() == [9, 16]
    assert rows["optimized"]["reason"].startswith(f"{job['program']}: is a many-core program")
    assert "Remove `optimize`" in rows["optimized"]["reason"]


def test_allocation_does_not_time_a_many_core_program_again(shared, monkeypatch):
    job = {"program": str(shared / "spatial/reference/parallel/3-contention.json")}
    run_job(job, ["manifest", "score"])
    monkeypatch.delattr(timing, "_Timer")
    run_job(job, ["allocate"])
    assert read("job/placed-score.json")["stall_cycles"] == 1
    assert read("job/placed-profile.json") == read("job/profile.json")


def test_an_optimized_program_is_written_run_and_reported_until_the_key_goes():
    job = {"program": str(PROGRAM), "tape": str(EXAMPLES / "tape.npy")}
    row = run_all(job=job | {"optimize": True})["job"]
    assert row["execution"] == "matched"
    assert row["optimized_energy_fj"] == read("job/optimization.json")["energy_after_fj"] <= row["energy_fj"]
    page = Path("results/report.html").read_text()
    assert ("once optimized" in page, "Proved by expansion" in page, row["warnings"]) == (True, True, [])
    assert run_all(job=job)["job"]["optimized_energy_fj"] is None
    assert not list(Path("results/job").glob("optimiz*"))


def test_a_job_reruns_when_its_time_limit_changes():
    job = {"program": str(PROGRAM), "optimize": True}
    [warning] = run_all(job=job | {"time_limit": 0})["job"]["warnings"]
    assert ("time limit" in warning, read("job/optimization.json")["timed_out"]) == (True, True)
    assert run_all(job=job)["job"]["warnings"] == []


def test_a_job_warns_of_an_optimized_program_without_a_proof(monkeypatch):
    monkeypatch.setattr(proof, "_MOST_STEPS", 1)
    row = run_all(job={"program": str(PROGRAM), "optimize": True})["job"]
    [warning] = row["warnings"]
    assert (row["status"], read("job/optimization.json")["proof"]["proved"]) == ("ok", False)
    assert "not proved" in warning
    assert "more than 1 steps" in warning


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"mlp": {}, "chip_cores": 2, "optimize": True}, "serial programs only"),
        ({"mlp": {}, "chip_cores": 0}, "chip_cores.*from 1"),
        ({"mlp": {"width": 100_000}}, "literals"),
        ({"mlp": {"optimizer": "sgd", "features": 1000, "train": 200_000}, "chip_cores": 8}, "no room"),
    ],
)
def test_a_learner_that_cannot_be_written_is_refused_before_any_work(job, message):
    with pytest.raises(TilewrightError, match=message):
        prepare(job=job)
