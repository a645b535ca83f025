"""Gather what is current of each job into the summary and the report."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.problem import Problem
from tilewright.errors import TilewrightError
from tilewright.pipeline.layout import LOGS, receipt_name
from tilewright.pipeline.receipts import current_receipts
from tilewright.pipeline.step import Step
from tilewright.pipeline.tasks import Task
from tilewright.report.page import render_page
from tilewright.report.results import JobResult
from tilewright.report.summary import summary_csv, summary_row

_NOT_SHOWN = ("image.json", "placed.json", "gemm.json")


def run(step: Step, tasks: list[Task]) -> None:
    results = [_gather(step, task) for task in tasks]
    rows = [summary_row(result) for result in results]
    step.write_json("summary.json", {"format": "tilewright.summary/1", "jobs": rows}, "summary")
    step.write("summary.csv", summary_csv(rows).encode(errors="replace"))
    step.write("report.html", render_page(results, rows).encode(errors="replace"))


def _gather(step: Step, task: Task) -> JobResult:
    job = task.job
    folder = step.folder / job.name
    receipts = current_receipts(folder, task.keys, step.workspace.digests)
    for stage, receipt in receipts.items():
        step.read[f"{job.name}/{receipt_name(stage)}"] = receipt.digest()
    names = [name for receipt in receipts.values() for name in receipt.wrote]
    unfinished = job.stages[len(receipts) :]
    failure = _first_failure(folder, {stage: task.keys[stage] for stage in unfinished})
    return JobResult(
        name=job.name,
        kind=job.kind,
        status="failed" if failure else "pending" if unfinished else "ok",
        stage=failure[0] if failure else unfinished[0] if unfinished else job.stages[-1],
        reason=failure and failure[1],
        skipped={stage: receipt.skipped for stage, receipt in receipts.items() if receipt.skipped},
        sweep=job.sweep,
        swept=job.swept,
        artifacts={
            name: json.loads((folder / name).read_bytes())
            for name in names
            if name.endswith(".json") and name not in _NOT_SHOWN
        },
        problem=_problem(step, task) if job.kind == "buffers" and "allocate" in receipts else None,
    )


def _first_failure(folder: Path, keys: dict[str, str]) -> tuple[str, str] | None:
    """A step that ends leaves metrics, with any error. One that is killed leaves only its log."""
    for stage, key in keys.items():
        for log in sorted((folder / LOGS).glob(f"{stage}.*log")):
            try:
                metrics: dict[str, Any] = json.loads(log.with_suffix(".metrics.json").read_bytes())
            except (OSError, ValueError):
                if key in log.read_text(errors="replace"):
                    return stage, f"It was stopped before its end, or the disk is full. See {log}."
            else:
                if metrics.get("key") == key and metrics.get("error"):
                    return stage, metrics["error"]
    return None


def _problem(step: Step, task: Task) -> Problem | None:
    """The buffers to draw, unless their file has changed since they were placed."""
    path = Path(task.job.inputs["buffers"]["path"])
    with suppress(TilewrightError):
        problem = read_buffers(path, task.job.capacity).problem
        if step.workspace.digests.of_input(path) == task.input_digests["buffers"]:
            return problem
    return None
