"""The work of one rule's process: a stage of a job, a batch of small jobs, or the report."""

import argparse
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tilewright.errors import RequestError, TilewrightError
from tilewright.files import write_bytes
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
from tilewright.urls.url import Url, as_path


def work(options: argparse.Namespace) -> bool:
    """Whether the step has succeeded."""
    try:
        return _work(options)
    except RequestError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return False


def _work(options: argparse.Namespace) -> bool:
    workspace = Workspace(as_path(options.results), options.task_file.parents[1], KINDS)
    tasks = read_tasks(options.task_file, KINDS)
    if options.step == "batch":
        log = workspace.results / LOGS / f"{step_name('batch', options.batch)}.log"
        if options.quiet:
            _send_errors_to(log)
        _run_batch(workspace, tasks, log, options)
        write_bytes(log.with_suffix(".done"), b"")
        return True
    watch_for_later_runs(workspace.claims)
    if options.step == REPORT_STAGE:
        return _run_report(workspace, tasks)
    if options.quiet:
        name = step_name(options.step, options.shard, options.later)
        _send_errors_to(workspace.results / tasks[0].job.name / LOGS / f"{name}.log")
    return _run_stage(workspace, tasks[0], options.step, options.threads, options)


def _send_errors_to(log: Path) -> None:
    if not isinstance(log, Url):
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
        # A bucket that cannot be reached has no log of it either.
        if not options.quiet or isinstance(error, RequestError):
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


def _run_batch(workspace: Workspace, tasks: list[Task], log: Path, options: argparse.Namespace) -> None:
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
        line = f"{done:,} of {total:,} jobs"
        if workspace.bucket:
            write_bytes(log, f"{line}\n".encode())
            return
        with suppress(OSError), log.open("a") as file:
            print(line, file=file)

    work_through(tasks, run_job, options.threads, partial(watch_for_later_runs, workspace.claims), note)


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
