"""Many small jobs, through the real Snakemake."""

import os
import signal

import pytest
from support.projects import small_lists, wait_until

from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit

pytestmark = pytest.mark.slow


def test_small_jobs_share_a_process_but_fail_and_rerun_alone(project):
    small_lists(project / "lists", 40)
    good = (project / "lists/7.csv").read_text()
    (project / "lists/7.csv").write_text("broken")
    project.configure(t={"buffers": "lists/*.csv"})
    project.run(ok=False)
    rows = project.summary()
    assert [name for name, row in rows.items() if row["status"] != "ok"] == ["t-7"]
    assert rows["t-39"]["height"] == 48
    assert len(project.output.splitlines()) <= 40

    (project / "lists/7.csv").write_text(good)
    with project.started() as run:
        # Neither a dry run nor a refused one disturbs a live run.
        wait_until(lambda: not (project / "results/summary.json").exists())
        os.killpg(run.pid, signal.SIGSTOP)
        project.run("--dry-run")
        project.run(ok=False)
        assert "Another run is at work" in project.output
        os.killpg(run.pid, signal.SIGCONT)
        assert run.wait() == 0

    (project / "results/t-9/placed.csv").write_text("edited")
    (project / "lists/3.csv").write_text(good)
    targets = ["results/t-9/allocate.receipt.json", "results/t-3/placed.csv", "all"]
    assert project.run(*targets) == {"t-3/manifest", "t-3/allocate", "t-9/allocate"}
    assert audit(project / "results", KINDS).problems == []

    (project / "results/t-1/notes.txt").write_text("mine")
    project.run("--delete-all-output")
    assert list(project.artifacts()) == ["t-1/notes.txt"]
    assert audit(project / "results", KINDS).problems == []


def test_snakemakes_options_reach_into_batches(project):
    small_lists(project / "lists", 8)
    project.configure(t={"buffers": "lists/*.csv", "capacity": 15})
    jobs = [f"t-{number}" for number in range(8)]
    assert project.run("--until", "manifest") == {f"{job}/manifest" for job in jobs}
    project.run("--touch")
    assert project.run() == {f"{job}/allocate" for job in jobs}
    assert project.run("--forcerun", "allocate") == {f"{job}/allocate" for job in jobs}
    assert project.run("--force", "results/t-3/placed.csv") == {"t-3/allocate"}


def test_naming_a_result_that_was_not_written_fails_and_says_why(project):
    small_lists(project / "lists", 8)
    project.configure(t={"buffers": "lists/*.csv", "capacity": 15})
    for _ in range(2):  # The second time, the job is current and its batch runs for another.
        project.run("--latency-wait", "0", "results/t-7/placed.csv", ok=False)
        assert "job t-7 did not write this file" in project.output
        (project / "results/t-1/placed.csv").unlink(missing_ok=True)
