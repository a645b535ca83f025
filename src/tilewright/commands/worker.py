"""The work of one rule's process: a stage of a job, a batch of small jobs, or the report."""

import argparse
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.text import printable
from tilewright.kinds.table import KINDS
from tilewright.pipeline.inputs import job_not_current
from tilewright.pipeline.kind import load_function
from tilewright.pipeline.layout import LOGS, REPORT_STAGE, step_name
from tilewright.pipeline.locks import watch_for_later_runs
from tilewright.pipeline.outcome import Outcome
from tilewright.pipeline.receipts import Receipt, load_receipt
from tilewright.pipeline.runner import run_stage
from tilewright.pipeline.step import JobStep
from tilewright.pipeline.tasks import Task, read_tasks
from tilewright.pipeline.workspace import Workspace


def work(options: argparse.Namespace) -> bool:
    """Whether the step has succeeded."""
    workspace = Workspace(options.results, options.task_file.parents[1], KINDS)
    tasks = read_tasks(options.task_file, KINDS)
    if options.step == "batch":
        if options.quiet:
            _send_errors_to(options.log)
        _run_batch(workspace, tasks, options)
        return True
    watch_for_later_runs(workspace.state)
    if options.step == REPORT_STAGE:
        return _run_report(workspace, tasks)
    if options.quiet:
        name = step_name(options.step, options.shard, options.later)
        _send_errors_to(workspace.results / tasks[0].job.name / LOGS / f"{name}.log")
    return _run_stage(workspace, tasks[0], options.step, options.threads, options)


def _send_errors_to(log: Path) -> None:
    with suppress(OSError), log.open("ab") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())


def _run_stage(
    workspace: Workspace, task: Task, stage: str, threads: int, options: argparse.Namespace
) -> bool:
    try:
        step = run_stage(
            workspace, task, stage, threads, options.shard, quiet=options.quiet, later=options.later
        )
    except TilewrightError as error:
        if not options.quiet:
            print(f"Error in job {task.job.name}, stage {stage}: {printable(str(error))}", file=sys.stderr)
        return False
    if options.warn:
        _print_new_warnings(step)
    return True


def _print_new_warnings(step: JobStep[Any]) -> None:
    def warnings(receipts: dict[str, Receipt]) -> list[str]:
        verdict = load_function(step.settings.summarize)(Outcome(step.job, step.workspace, receipts))
        return [*verdict.warnings, "; ".join(verdict.findings)] if verdict.attention else verdict.warnings

    if receipt := load_receipt(step.folder, step.stage):
        known = warnings(step.earlier)
        for warning in warnings(step.earlier | {step.stage: receipt}):
            if warning not in known:
                print(printable(f"Warning for {step.job.name}: {warning}"), file=sys.stderr)


def _run_batch(workspace: Workspace, tasks: list[Task], options: argparse.Namespace) -> None:
    """A job's failure does not fail its batch, which would hold back the others' results."""
    from tilewright.pipeline.batches import work_through
    from tilewright.pipeline.graph import Graph, Survey

    survey = Survey(Graph.of_tasks(tasks), workspace)

    def run_job(task: Task) -> None:
        current = survey.receipts(task.job.name)
        outdated = False
        for stage in task.job.stages:
            outdated = outdated or stage not in current or stage in options.force
            if outdated:
                (workspace.results / task.job.name / LOGS / f"{stage}.log").unlink(missing_ok=True)
                if not _run_stage(workspace, task, stage, 1, options):
                    return

    def note(done: int, total: int) -> None:
        with suppress(OSError), options.log.open("a") as log:
            print(f"{done:,} of {total:,} jobs", file=log)

    work_through(tasks, run_job, options.threads, partial(watch_for_later_runs, workspace.state), note)


def _run_report(workspace: Workspace, tasks: list[Task]) -> bool:
    """Fails unless every job is current, so that a run never succeeds with an old or missing result."""
    from tilewright.pipeline.graph import Graph, Survey
    from tilewright.pipeline.reporting import run_report

    try:
        rows = run_report(Survey(Graph.of_tasks(tasks), workspace))
    except TilewrightError as error:
        print(f"Error in the report: {printable(str(error))}", file=sys.stderr)
        return False
    for row in rows:
        if row["status"] == "pending" and not row["reason"]:
            print(f"Error: {job_not_current(row['job'])}", file=sys.stderr)
    return all(row["status"] == "ok" for row in rows)
