"""The workflow's steps without Snakemake, for tests of what they do rather than of when they run."""

import json
from contextlib import suppress
from pathlib import Path

from tilewright.errors import TilewrightError
from tilewright.pipeline.config.load import parse_jobs
from tilewright.pipeline.runner import run_report, run_stage
from tilewright.pipeline.step import Workspace
from tilewright.pipeline.tasks import make_task


def prepare(**jobs):
    workspace = Workspace(Path("results"), Path("state"))
    return workspace, [make_task(job, workspace.digests) for job in parse_jobs({"jobs": jobs})]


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
    run_report(workspace, tasks)
    return {row["job"]: row for row in read("summary.json")["jobs"]}


def read(name):
    return json.loads(Path("results", name).read_bytes())
