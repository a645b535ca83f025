"""Runs whose results lie on a real S3 server, with workers that share nothing else."""

import io
import os
import re
import shutil
import signal
import sys

import numpy as np
import pytest
import zarr
from support.matrix_files import npy
from support.projects import CHECKOUT, Project, artifacts_under, random_matrix, small_lists, wait_until
from support.servers import KEY, SECRET

from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit
from tilewright.pipeline.gc import collect_garbage
from tilewright.urls.url import as_path

pytestmark = pytest.mark.bucket

SMALL = {"left": "a.npy", "right": "b.npy", "until": "replay"}


@pytest.fixture
def cloud(project, s3, tmp_path):
    """Its `workers` folder has a record of each job, and `on_workers` the options that send jobs there."""
    cloud = Project(tmp_path / "submitter", [sys.executable, "-m", "tilewright", "run"])
    shutil.copytree(project.folder, cloud.folder, dirs_exist_ok=True)
    cloud.command += ["--default-storage-provider", "s3", "--default-storage-prefix", s3.url]
    cloud.env = {
        "SNAKEMAKE_STORAGE_S3_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"],
        "SNAKEMAKE_STORAGE_S3_ACCESS_KEY": KEY,
        "SNAKEMAKE_STORAGE_S3_SECRET_KEY": SECRET,
    }
    (workers := tmp_path / "workers").mkdir()
    worker = CHECKOUT / "tests/support/cloud-worker"
    cloud.workers, cloud.results = workers, as_path(f"{s3.url}/results")
    cloud.on_workers = [
        *("--shared-fs-usage", "none", "--executor", "cluster-generic", "--jobs", "2"),
        *("--cluster-generic-submit-cmd", f"{worker} submit {workers}"),
        *("--cluster-generic-status-cmd", f"{worker} status {workers}"),
        *("--seconds-between-status-checks", "1"),
    ]
    return cloud


def statuses(cloud):
    return [file.read_text().strip() for file in cloud.workers.glob("*/status")]


def is_true(product, left, right):
    return np.array_equal(np.load(io.BytesIO(product)), np.load(left) @ np.load(right))


def test_workers_give_the_bytes_of_a_local_run_though_one_is_killed(project, cloud, s3, tmp_path):
    x = np.random.default_rng(1).integers(0, 3, (2100, 8192), np.int8)
    url = s3.put("data/x.npy", npy(x))
    gram = {"left": url, "right": {"path": url, "transpose": True}, "memory": "16MiB", "result": "zarr"}
    gram |= {"check": "probabilistic", "until": "replay"}
    for place in (project, cloud):
        small_lists(place / "lists", 8)
        place.configure(gram=gram, list={"buffers": "lists/*.csv"})

    with cloud.started(*cloud.on_workers, "--retries", "1") as run:
        wait_until(lambda: s3.tags("results/store/checkpoints") or run.poll() is not None)
        [job] = (job for job in cloud.workers.iterdir() if '"rule": "gemm"' in (job / "script").read_text())
        os.kill(int((job / "power").read_text()), signal.SIGKILL)
        said = run.communicate()[0]
    assert run.returncode == 0, said
    assert statuses(cloud).count("failed") == 1
    assert not (cloud / "results").exists()

    project.run()
    copy = s3.download("results", tmp_path / "copy")
    assert artifacts_under(copy) == project.artifacts()
    assert np.array_equal(zarr.open_array(copy / "gram/product.zarr")[...], x.astype(np.float32) @ x.T)
    assert re.search(r'"blocks_reused": [1-9]', (copy / "gram/logs/gemm.metrics.json").read_text())
    assert "done" in (copy / "gram/logs/replay.log").read_text()
    assert not audit(cloud.results, KINDS).problems
    for file in (*copy.rglob("*"), *(cloud / ".snakemake").rglob("*"), *cloud.workers.glob("*/log")):
        assert not (file.is_file() and re.search(f"{KEY}|{SECRET}".encode(), file.read_bytes())), file
    assert SECRET not in said

    # Another machine finds everything current, and notices new content of the same size.
    shutil.rmtree(cloud / ".snakemake")
    cloud.run(*cloud.on_workers)
    assert "Nothing to be done" in cloud.output
    s3.put("data/x.npy", npy(x[::-1]))
    cloud.run("--summary")
    assert re.search(rf"gram/replay\.json\t.*the content of {url} changed", cloud.output)


def test_a_queued_job_of_a_killed_run_changes_nothing(cloud, s3, tmp_path):
    cloud.configure(p=SMALL)
    other = Project(tmp_path / "other machine", cloud.command)
    shutil.copytree(cloud.folder, other.folder, dirs_exist_ok=True)
    other.env = cloud.env
    (cloud.workers / "hold").touch()
    with cloud.started(*cloud.on_workers) as run:
        wait_until(lambda: statuses(cloud) or run.poll() is not None)
        assert collect_garbage(cloud.results, KINDS, dry_run=False).busy
        other.run(ok=False)
        assert "Another run, or `tilewright gc`, is at work" in other.output

    # The killed run's own folder need not wait for its lease. This run has no workers.
    np.save(cloud / "a.npy", random_matrix(3, 40, 40))
    cloud.run()
    assert is_true(s3.get("results/p/product.npy"), cloud / "a.npy", cloud / "b.npy")
    before = s3.tags()
    (cloud.workers / "hold").unlink()
    wait_until(lambda: statuses(cloud) != ["running"])
    [log] = cloud.workers.glob("*/log")
    assert "a later one has taken over" in log.read_text()
    assert s3.tags() == before


HOST_WORKFLOW = r"""
import tilewright

rule all:
    input: "offsets.csv"

rule export:
    output: "model.csv"
    shell: r"printf 'id,lower,upper,size\na,0,2,8\nb,1,3,8\n' > {output}"

module tiles:
    snakefile: tilewright.snakefile()
    config: {"jobs": {"model": {"buffers": "model.csv"}}}
    prefix: "tiles"

use rule * from tiles as tiles_*

rule offsets:
    input: "tiles/results/model/placed.csv"
    output: "offsets.csv"
    shell: "cut -d, -f1,5 {input} > {output}"

onstart:
    tiles.onstart()

onerror:
    tiles.onerror()
"""


def test_a_host_workflow_makes_an_input_and_reads_a_result(cloud, s3):
    (cloud / "Snakefile").write_text(HOST_WORKFLOW)
    cloud.command[2:4] = ["snakemake"]
    cloud.run()
    assert sorted(line[2:] for line in s3.get("offsets.csv").split()[1:]) == [b"0", b"8"]
