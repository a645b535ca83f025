"""Inputs that are, or look like, other jobs' results."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from support.projects import EXAMPLES
from support.stages import prepare, run_all

from tilewright.errors import TilewrightError
from tilewright.kinds.table import KINDS
from tilewright.pipeline.config.load import ConfigError, parse_jobs
from tilewright.pipeline.jobs import Edge
from tilewright.pipeline.runner import run_stage

A = "a: {left: a.npy, right: a.npy}"


@pytest.fixture(autouse=True)
def files(here):
    np.save("a.npy", np.eye(2, dtype=int))
    for name in ("model/placed.csv", "model/mine.csv", "model/logs/allocate.log", "store/x.csv"):
        Path("results", name).parent.mkdir(parents=True, exist_ok=True)
        Path("results", name).write_bytes((EXAMPLES / "buffers.csv").read_bytes())
    Path("link.csv").symlink_to("results/model/placed.csv")
    Path("out").symlink_to("results")


def parse(text):
    return {job.name: job for job in parse_jobs({"jobs": yaml.safe_load(f"{{{text}}}")}, KINDS)}


@pytest.mark.parametrize(
    "path", ["results/a/product.npy", "./results/model/../a/product.npy", "out/a/product.npy"]
)
def test_any_path_into_a_jobs_folder_is_an_edge(path):
    job = parse(f"{A}, b: {{left: {path}, right: a.npy}}")["b"]
    assert (job.edges, list(job.paths)) == ({"left": Edge("a", "replay", ("product.npy",))}, ["right"])


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ("model: {buffers: results/model/placed.csv}", "this job's own result"),
        ("model: {buffers: link.csv}", "this job's own result"),
        ("model: {buffers: results/model/logs/allocate.log}", "that a run replaces"),
        ("m: {buffers: results/summary.csv}", "that a run replaces"),
        ("m: {buffers: results/store/x.csv}", "that a run replaces"),
        ("model: {mlp: {}}, m: {buffers: results/model/placed.csv}", "job model does not write"),
        ("a: {left: {job: a}, right: a.npy}", "own result"),
        (f"{A}, b: {{left: {{job: aa}}, right: a.npy}}", "no job aa. Did you mean `a`"),
        ("a: {left: a.npy, right: a.npy, until: gemm}, b: {left: {job: a}, right: a.npy}", "stops at gemm"),
        ("m: {buffers: link.csv}, b: {left: {job: m}, right: a.npy}", "gives no matrix"),
        ("m: {buffers: results}", "is a folder"),
        (
            "x: {left: {job: y}, right: a.npy}, y: {left: results/z/product.npy, right: a.npy}, "
            "z: {left: a.npy, right: {job: x}}",
            "cycle: x reads y, which reads z, which reads x",
        ),
    ],
)
def test_what_would_lose_a_file_or_never_end_is_a_config_error(jobs, message):
    Path("results/summary.csv").touch()
    with pytest.raises(ConfigError, match=message) as caught:
        parse(jobs)
    assert len(caught.value.mistakes) == 1


def test_a_users_own_file_in_a_jobs_folder_is_read_and_kept():
    for in_the_way in ("placed.csv", "logs/allocate.log"):
        Path("results/model", in_the_way).unlink()
    assert run_all(model={"buffers": "results/model/mine.csv"})["model"]["status"] == "ok"
    assert Path("results/model/mine.csv").exists()


def test_a_pattern_does_not_take_in_results():
    assert list(parse("all: {buffers: 'results/**/mine.csv'}")) == ["all-mine"]
    Path("out").unlink()
    Path("link.csv").unlink()
    Path("own.csv").touch()
    assert list(parse("all: {buffers: '**/*.csv'}")) == ["all-own"]


def test_a_result_that_was_not_written_fails_its_reader():
    rows = run_all(
        full={"buffers": "results/model/mine.csv", "capacity": 1}, next={"buffers": "results/full/placed.csv"}
    )
    assert rows["next"]["status"] == "failed"
    assert "job full did not write this file" in rows["next"]["reason"]


def test_an_input_that_changes_under_a_job_is_refused():
    workspace, [task] = prepare(job={"buffers": "results/model/mine.csv"})
    run_stage(workspace, task, "manifest", 1)
    Path("results/model/mine.csv").write_text("id,lower,upper,size\na,0,1,1\n")
    with pytest.raises(TilewrightError, match=r"mine\.csv: changed while the run was under way"):
        run_stage(workspace, task, "allocate", 1)


def test_what_was_read_while_an_input_briefly_changed_is_not_used():
    workspace, [task] = prepare(job={"buffers": "results/model/mine.csv"})
    step = run_stage(workspace, task, "manifest", 1)
    original = step.input_path("buffers").read_bytes()
    others = [b"other"]

    def read(path):
        if not others:
            return path.read_bytes()
        path.unlink()
        path.write_bytes(original)
        return others.pop()

    assert step.read_input("buffers", read) == original
