import os
import signal

import numpy as np
import psutil
import pytest
from support.projects import Project, random_matrix, wait_until

from tilewright.kinds.table import KINDS
from tilewright.pipeline.gc import collect_garbage

JOB = {"left": "a.npy", "right": "b.npy", "memory": "16MiB", "result": "zarr", "until": "replay"}


def long_product(folder):
    project = Project(folder)
    np.save(project / "a.npy", random_matrix(1, 3000, 2000))
    np.save(project / "b.npy", random_matrix(2, 2000, 3000))
    project.configure(p=JOB)
    return project


def checkpoints(project):
    return list(project.folder.glob("results/store/checkpoints/*/*.note"))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    project = long_product(tmp_path_factory.mktemp("undisturbed"))
    project.run()
    return project.artifacts()


@pytest.mark.parametrize(
    ("stop", "shards"), [(signal.SIGKILL, 2), pytest.param(signal.SIGINT, 1, marks=pytest.mark.slow)]
)
def test_a_stopped_run_resumes(tmp_path, undisturbed, stop, shards):
    project = long_product(tmp_path)
    with project.started() as run:
        wait_until(lambda: checkpoints(project))
        assert collect_garbage(project / "results", KINDS, dry_run=False).busy
        os.killpg(run.pid, stop)
        output = run.communicate()[0]
    assert "Traceback" not in output
    assert ("Interrupted." in output) == (stop == signal.SIGINT)
    assert not (project / "results/p/product.zarr").exists()
    finished = len(checkpoints(project))
    collect_garbage(project / "results", KINDS, dry_run=False)

    project.configure(p=JOB | {"shards": shards})
    project.run()
    assert project.artifacts() == undisturbed
    logs = ["gemm"] if shards == 1 else [f"gemm.{shard}" for shard in range(shards)]
    assert sum(project.read(f"p/logs/{log}.metrics.json")["blocks_reused"] for log in logs) >= finished


@pytest.mark.slow
def test_an_orphan_cannot_damage_the_next_run(tmp_path):
    project = long_product(tmp_path)
    with project.started() as run:
        wait_until(lambda: checkpoints(project))
        orphans = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGSTOP)
        run.kill()
        run.wait()

        project.configure(p=JOB | {"left": {"fill": "identity", "shape": [2, 2000]}, "result": "npy"})
        project.run()
        after_next_run = project.artifacts()
        assert any(orphan.is_running() and orphan.status() == psutil.STATUS_STOPPED for orphan in orphans)
        os.killpg(run.pid, signal.SIGCONT)
        run.stdout.read()  # Ends when the last orphan does.
    assert project.artifacts() == after_next_run
    assert np.array_equal(project.product("p"), np.load(project / "b.npy")[:2])
