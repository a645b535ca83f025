"""The workflow's steps without Snakemake, for tests of what they do rather than of when they run."""

import json
from contextlib import suppress
from pathlib import Path

from tilewright.errors import TilewrightError
from tilewright.kinds.table import KINDS
from tilewright.pipeline.config.load import parse_jobs
from tilewright.pipeline.graph import Graph, Survey
from tilewright.pipeline.reporting import run_report
from tilewright.pipeline.runner import run_stage
from tilewright.pipeline.workspace import Workspace


def prepare(**jobs):
    """The workspace, and the jobs' tasks in the order given, so list a job after those that it reads."""
    graph = Graph(parse_jobs({"jobs": jobs}, KINDS))
    in_order = sorted(graph.jobs.values(), key=lambda job: list(jobs).index(job.sweep or job.name))
    return Workspace(Path("results"), Path("state"), KINDS), [graph.task(job.name) for job in in_order]


def run_job(settings, stages=None):
    """Run some or all stages of one job, called `job`."""
    workspace, [task] = prepare(job=settings)
    for stage in stages or task.job.stages:
        run_stage(workspace, task, stage, threads=2)


def run_all(**jobs):
    """Run each job as far as it goes, then the report. Returns the summary's rows by job."""
    workspace, tasks = prepare(**jobs)
    for task in tasks:
        with suppress(TilewrightError):
            for stage in task.job.stages:
                run_stage(workspace, task, stage, threads=2)
    run_report(Survey(Graph.of_tasks(tasks), workspace))
    return {row["job"]: row for row in read("summary.json")["jobs"]}


def read(name):
    return json.loads(Path("results", name).read_bytes())
