"""Jobs that read each other, through the real Snakemake."""

import os
import random
import shutil

import numpy as np
import pytest
from support.projects import Project, random_matrix, wait_until

from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit
from tilewright.pipeline.config.links import MAX_CHAIN_JOBS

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
    project.configure(**CHAIN)
    project.run()
    assert np.array_equal(project.product("c"), end_of_chain(project))

    np.save(project / "a.npy", random_matrix(3, 40, 40))
    assert project.run("results/a/product.npy") == {"a/manifest", "a/gemm", "a/replay"}
    [problem] = audit(project / "results", KINDS).problems[:1]
    assert "is older than job a" in problem
    assert {step.partition("/")[0] for step in project.run()} == {"b", "c"}
    assert np.array_equal(project.product("c"), end_of_chain(project))

    np.save(project / "a.npy", np.ones((3, 5), int))
    project.configure(**CHAIN, हिंदी={"buffers": "buffers.csv"})
    project.run(ok=False)
    rows = project.summary()
    assert "a.npy is 3×5 and b.npy is 40×40" in rows["a"]["reason"]
    assert (rows["a"]["status"], rows["हिंदी"]["status"]) == ("failed", "ok")
    assert project.output.count(rows["a"]["reason"]) == 1
    for job in "bc":
        assert (rows[job]["verdict"], rows[job]["output_root"]) == ("not run", None)
        assert rows[job]["reason"] == "It needs job a, which failed at manifest."
    assert not list(project.folder.glob("results/[abc]/*.*"))


@pytest.mark.slow
def test_the_longest_chain_can_be_planned_from_its_end(project):
    links = {f"j{n}": {"left": {"job": f"j{n + 1}"}, "right": "a.npy"} for n in range(MAX_CHAIN_JOBS)}
    links = {name: job | UP_TO_REPLAY for name, job in links.items()}
    project.configure(**links, **{f"j{MAX_CHAIN_JOBS}": CHAIN["a"]})
    project.run("--dry-run", ok=False)
    assert "job j0: ends a chain of over 500 jobs" in project.output
    project.configure(**links | {f"j{MAX_CHAIN_JOBS - 1}": CHAIN["a"]})
    project.run("results/j0/product.npy", "--dry-run")
    assert project.output.count("rule gemm:") == MAX_CHAIN_JOBS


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


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "rounds"), [(1, 1), (2, 2)])
def test_after_any_meddling_a_run_equals_a_clean_run(project, tmp_path, seed, rounds):
    meddler = Meddler(project, seed)
    project.run()
    for attempt in range(rounds):
        changes = [meddler.edit_the_config] * 2 + [meddler.damage_a_file] * 4 + [meddler.forget_the_state]
        changes += [meddler.kill_a_run, meddler.edit_an_input] if attempt % 2 == 0 else []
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
