"""Jobs that read each other, and batches, through the real Snakemake."""

import os
import random
import shutil
import signal
import sys

import numpy as np
import pytest
from support.projects import Project, random_matrix, wait_until

from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit

UP_TO_REPLAY = {"until": "replay"}
CHAIN = {
    "c": {"left": "results/b/product.npy", "right": "b.npy"} | UP_TO_REPLAY,
    "b": {"left": {"job": "a", "transpose": True}, "right": {"job": "a"}} | UP_TO_REPLAY,
    "a": {"left": "a.npy", "right": "b.npy"} | UP_TO_REPLAY,
}


def end_of_chain(project):
    right = np.load(project / "b.npy")
    first = np.load(project / "a.npy") @ right
    return first.T @ first @ right


def test_a_chain_is_never_stale(project):
    project.configure(**CHAIN, m={"buffers": "buffers.csv"}, again={"buffers": "./results/m/placed.csv"})
    project.run()
    assert np.array_equal(project.product("c"), end_of_chain(project))
    assert project.summary()["again"]["height"] == project.summary()["m"]["height"]

    np.save(project / "a.npy", random_matrix(3, 40, 40))
    assert project.run("results/a/product.npy") == {"a/manifest", "a/gemm", "a/replay"}
    [problem] = audit(project / "results", KINDS).problems[:1]
    assert "is older than job a" in problem
    assert {step.partition("/")[0] for step in project.run()} == {"b", "c"}
    assert np.array_equal(project.product("c"), end_of_chain(project))

    (project / "a.npy").write_text("broken")
    project.run(ok=False)
    rows = project.summary()
    assert project.output.count(rows["a"]["reason"]) == 1
    for job in "bc":
        assert (rows[job]["verdict"], rows[job]["output_root"]) == ("not run", None)
        assert rows[job]["reason"] == "It needs job a, which failed at manifest."
        assert not list(project.folder.glob(f"results/{job}/*.*"))


def test_small_jobs_share_a_process_but_fail_and_rerun_alone(project):
    (project / "lists").mkdir()
    for number in range(40):
        (project / f"lists/{number}.csv").write_text(f"id,lower,upper,size\na,0,2,{number + 1}\nb,1,3,8\n")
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
    assert project.run() == {"t-3/manifest", "t-3/allocate", "t-9/allocate"}
    assert project.run("results/t-9/allocate.receipt.json", "results/t-3/placed.csv") == set()
    assert audit(project / "results", KINDS).problems == []

    (project / "results/t-1/notes.txt").write_text("mine")
    project.run("--delete-all-output")
    assert list(project.artifacts()) == ["t-1/notes.txt"]
    assert audit(project / "results", KINDS).problems == []


def test_a_host_workflow_feeds_two_imports_and_reads_their_results(project):
    (project / "host.yaml").write_text("tiles: {jobs: {m: {buffers: made/list.csv, capacity: 0100000}}}")
    (project / "Snakefile").write_text("""
import tilewright

configfile: "host.yaml"

rule all:
    input: "copy.npy", "tiles/results/m/placed.csv"

module products:
    snakefile: tilewright.snakefile()
    config: {"jobs": {"p": {"left": "made/left.npy", "right": "b.npy", "until": "replay"}}}
    replace_prefix: {"results/": "out/"}

use rule * from products as products_*

module tiles:
    snakefile: tilewright.snakefile()
    config: config["tiles"]
    prefix: "tiles"

use rule * from tiles as tiles_*

rule make:
    input: "a.npy", "buffers.csv"
    output: "made/left.npy", "made/list.csv"
    shell: "cp {input[0]} {output[0]}; cp {input[1]} {output[1]}"

rule use:
    input: "out/p/product.npy"
    output: "copy.npy"
    shell: "cp {input} {output}"

onstart:
    products.onstart()
    tiles.onstart()
""")
    project.command = [sys.executable, "-m", "snakemake"]
    for seed in (4, 5):
        np.save(project / "a.npy", random_matrix(seed, 40, 40))
        project.run()
        assert np.array_equal(
            np.load(project / "copy.npy"), np.load(project / "a.npy") @ np.load(project / "b.npy")
        )
        assert project.output.count("Warning for p:") == 1
    assert project.read(project / "tiles/results/m/allocation.json")["capacity"] == 100_000
    project.run()
    assert "Nothing to be done" in project.output
    assert not (project / "results").exists()


class Meddler:
    """Makes one random change to a project."""

    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        self.jobs = {**CHAIN, "m": {"buffers": "buffers.csv"}, "n": {"buffers": "results/m/placed.csv"}}
        project.configure(**self.jobs)

    def edit_an_input(self):
        path = self.project / self.random.choice(["a.npy", "b.npy"])
        before = path.stat()
        np.save(path, random_matrix(self.random.randrange(3), 40, 40))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def edit_the_config(self):
        job, key, values = self.random.choice(
            [
                ("a", "left", ["a.npy", "b.npy", {"path": "a.npy", "transpose": True}]),
                ("b", "right", [{"job": "a"}, "a.npy", "results/a/product.npy"]),
                ("b", "shards", [1, 2]),
                ("c", "left", [{"job": "a"}, {"job": "b"}]),
                ("c", "until", ["gemm", "replay", "lower"]),
                ("m", "capacity", [20_000, 30_000]),
            ]
        )
        self.jobs[job] = self.jobs[job] | {key: self.random.choice(values)}
        self.project.configure(**self.jobs)

    def damage_a_file(self):
        results = self.project / "results"
        files = sorted(path for path in results.rglob("*") if path.is_file() and path.parent.name != "logs")
        path = self.random.choice(files)
        if self.random.random() < 0.5:
            path.unlink()
        else:
            path.write_bytes(path.read_bytes()[::-1])

    def forget_the_state(self):
        shutil.rmtree(self.project / ".snakemake", ignore_errors=True)

    def kill_a_run(self):
        self.edit_an_input()
        steps, before = self.random.randint(1, 7), self.project.steps_logged()
        with self.project.started() as run:
            wait_until(lambda: run.poll() is not None or len(self.project.steps_logged() - before) >= steps)


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_after_any_meddling_a_run_equals_a_clean_run(project, tmp_path, seed):
    meddler = Meddler(project, seed)
    project.run()
    for attempt in range(2):
        changes = [meddler.edit_the_config] * 2 + [meddler.damage_a_file] * 4 + [meddler.forget_the_state]
        changes += [meddler.kill_a_run, meddler.edit_an_input] if attempt else []
        meddler.random.shuffle(changes)
        for change in changes:
            change()
        project.run()
        clean = Project(tmp_path / f"clean {attempt}")
        ours = shutil.ignore_patterns("results", ".snakemake")
        shutil.copytree(project.folder, clean.folder, ignore=ours, dirs_exist_ok=True)
        clean.run()
        assert project.artifacts() == clean.artifacts()
        assert audit(project / "results", KINDS).problems == []
