import os
import shutil

import numpy as np
import pytest
from support.projects import Project, random_matrix

from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit

PRODUCT = {"left": "a.npy", "right": "b.npy", "until": "replay"}
BUFFERS = {"buffers": "buffers.csv"}
WHOLE_PRODUCT = {"p/manifest", "p/gemm", "p/replay"}


def overwrite_keeping_times(path, array):
    before = path.stat()
    np.save(path, array)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def blocks_computed(project, job):
    return project.read(f"{job}/logs/gemm.metrics.json")["blocks_computed"]


def test_a_change_reruns_its_own_job_and_old_content_costs_no_block(project):
    first, second, right = np.load(project / "a.npy"), random_matrix(5, 40, 40), np.load(project / "b.npy")
    project.configure(p=PRODUCT, m=BUFFERS)
    project.run()
    original = project.artifacts()

    overwrite_keeping_times(project / "a.npy", second)
    assert project.run() == WHOLE_PRODUCT
    assert np.array_equal(project.product("p"), second @ right)
    assert blocks_computed(project, "p") == 1

    overwrite_keeping_times(project / "a.npy", first)
    assert project.run() == WHOLE_PRODUCT
    assert blocks_computed(project, "p") == 0
    assert project.artifacts() == original

    project.configure(renamed=PRODUCT, m=BUFFERS | {"capacity": 100})
    assert project.run() == {"m/allocate", "renamed/manifest", "renamed/gemm", "renamed/replay"}
    assert blocks_computed(project, "renamed") == 0
    assert not (project / "results/m/placed.csv").exists()

    project.configure(renamed=PRODUCT | {"until": "gemm"})
    assert project.run() == set()
    assert not (project / "results/renamed/product.npy").exists()
    assert audit(project / "results", KINDS).problems == []
    assert list(project.summary()) == ["renamed"]


@pytest.mark.slow
def test_a_run_fails_if_snakemake_leaves_a_job_outdated(project, tmp_path):
    project.configure(m=BUFFERS)
    project.run()
    internals = project.use_a_copy_of_the_checkout(tmp_path / "copy") / "pipeline/adapter/internals.py"
    with internals.open("a") as source:
        source.write("Snakemake.force = lambda self, file: None\n")
    project.run()
    assert "Nothing to be done" in project.output
    (project / "buffers.csv").write_text("id,lower,upper,size\na,0,2,8\n")
    for options in ([], ["--quiet", "all", "--no-hooks"], ["results/m/placed.csv"]):
        project.run(*options, ok=False)
        assert "Job m is not current" in project.output


def test_a_users_file_in_the_way_stops_the_run_before_any_work(project):
    names = ["summary.csv", "m/placed.csv", "m/logs/allocate.log", "m/logs/gemm.log", "p/product.csv"]
    bystanders = [
        "p/placed.csv",
        "p/product.hex",
        "p/logs/gemm.notes.txt",
        "p/.draft.partial",
        "logs/mine.log",
    ]
    for name in (*names, *bystanders):
        (project / "results" / name).parent.mkdir(parents=True, exist_ok=True)
        (project / "results" / name).write_text("mine")
    project.configure(p=PRODUCT | {"export": "csv"}, m=BUFFERS)
    for options in ([], ["--delete-all-output"]):
        assert project.run(*options, ok=False) == set()
        assert all(f"results/{name}" in project.output for name in names)
    for name in names:
        assert (project / "results" / name).read_text() == "mine"
        (project / "results" / name).unlink()
    project.run()
    assert {(project / "results" / name).read_text() for name in bystanders} == {"mine"}


@pytest.mark.slow
def test_exchanged_inputs_and_values_rerun_even_without_snakemakes_memory(project):
    def learner(width, epochs):
        return {"mlp": {"optimizer": "sgd", "width": width, "epochs": epochs}, "until": "score"}

    project.configure(p=PRODUCT, net=learner(4, 8))
    project.run()
    project.configure(p=PRODUCT | {"left": "b.npy", "right": "a.npy"}, net=learner(8, 4))
    shutil.rmtree(project / ".snakemake")
    for receipt in project.folder.glob("results/**/*.receipt.json"):
        os.utime(receipt, (4e9, 4e9))
    assert project.run() == WHOLE_PRODUCT | {"net/manifest", "net/score"}
    assert np.array_equal(project.product("p"), np.load(project / "b.npy") @ np.load(project / "a.npy"))
    assert project.read("net/score.json")["configuration"]["width"] == 8


def test_what_changes_no_content_reruns_nothing(project):
    np.save(project / "b.npy", random_matrix(6, 40, 10_000))  # Past the size up to which Snakemake hashes.
    project.configure(p=PRODUCT | {"shards": 2}, m=BUFFERS)
    project.run(env={"PYTHONHASHSEED": "1"})

    for path in (project / "b.npy", project / "buffers.csv", project / "results/p/product.npy"):
        path.touch()
    (project / "a.npy").rename(project / "renamed.npy")
    reordered = dict(reversed((PRODUCT | {"left": "renamed.npy", "shards": 2, "memory": "0.5GiB"}).items()))
    project.configure(m=BUFFERS, p=reordered)
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    project.run(env={"PYTHONHASHSEED": "2"})
    assert "Nothing to be done" in project.output
    shutil.rmtree(project / ".snakemake")
    project.run()
    assert "Nothing to be done" in project.output


@pytest.mark.slow
def test_changed_code_reruns_the_stages_that_use_it(project, tmp_path):
    project.configure(p=PRODUCT, m=BUFFERS)
    project.run()
    package = project.use_a_copy_of_the_checkout(tmp_path / "copy")
    with (package / "replay/__init__.py").open("a") as source:
        source.write("EDITED = True\n")
    assert project.run() == {"p/replay"}


@pytest.mark.slow
def test_deleted_and_edited_artifacts_are_restored(project):
    project.configure(p=PRODUCT, m=BUFFERS, n=BUFFERS)
    project.run()
    original = project.artifacts()

    overwrite_keeping_times(project / "results/p/product.npy", random_matrix(7, 40, 40))
    (project / "results/m/placed.csv").unlink()
    with (project / "results/n/manifest.receipt.json").open("a") as receipt:
        receipt.write(" ")
    shutil.rmtree(project / "results/store")
    assert project.run() == {"p/replay", "m/allocate", "n/manifest", "n/allocate"}
    assert project.artifacts() == original

    (project / "results/summary.csv").write_text("edited")
    assert project.run() == set()
    assert project.artifacts() == original


@pytest.mark.slow
def test_sweeps_and_globs(project):
    (project / "tiles").mkdir()
    for name in ("one.csv", "it's two.csv"):
        shutil.copy(project / "buffers.csv", project / "tiles" / name)
    learner = {"mlp": {"optimizer": "sgd", "epochs": 1}, "until": "score", "sweep": {"mlp.width": [2, 3]}}
    project.configure(chip={"buffers": "tiles/*.csv"}, net=learner)
    project.run()
    assert list(project.summary()) == ["chip-it_s two", "chip-one", "net-mlp.width=2", "net-mlp.width=3"]
    lines = (project / "results/summary.csv").read_text().splitlines()
    assert lines[0].startswith("job,mlp.width,kind,")
    assert lines[4].startswith("net-mlp.width=3,3,mlp,ok,")


@pytest.mark.slow
def test_artifacts_do_not_depend_on_folder_cores_or_shards(project, tmp_path):
    job = {
        "left": {"fill": "sequence", "shape": [1500, 700]},
        "right": {"fill": "sequence", "shape": [700, 1500]},
    }
    job |= {"memory": "16MiB", "until": "replay"}
    project.configure(p=job)
    project.run()
    other = Project(tmp_path / "other")
    other.configure(p=job | {"shards": 3})
    assert other.run("--cores", "1") > {"p/gemm.0", "p/gemm.2", "p/replay.0", "p/replay.2"}
    assert other.artifacts() == project.artifacts()
    computed = [other.read(f"p/logs/gemm.{shard}.metrics.json")["blocks_computed"] for shard in range(3)]
    assert sum(computed) == blocks_computed(project, "p") > 1
    assert blocks_computed(other, "p") == 0
