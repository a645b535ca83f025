"""The report stage: gather what is current of each job, and ask its kind what to say of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tilewright.pipeline.code import code_digest
from tilewright.pipeline.digests import digest_value
from tilewright.pipeline.graph import Survey
from tilewright.pipeline.kind import load_function
from tilewright.pipeline.layout import FIRST_STAGE, REPORT_STAGE, receipt_name
from tilewright.pipeline.outcome import Outcome, read_metrics
from tilewright.pipeline.receipts import current_receipts, files_of
from tilewright.pipeline.runner import run_step
from tilewright.pipeline.step import Step
from tilewright.report.entry import Detail, Entry, Part, Standing
from tilewright.report.summary import Row, summary_csv, summary_row

_SCHEMAS = {"summary.json": "summary", "summary.csv": None, "report.html": None}


@dataclass(frozen=True)
class _Failure:
    stage: str
    reason: str
    evidence: tuple[str, ...] = ()


def report_is_current(survey: Survey) -> bool:
    if not all(map(survey.is_finished, survey.graph.jobs)):
        return False
    workspace = survey.workspace
    return bool(current_receipts(workspace.results, {REPORT_STAGE: _key(survey)}, workspace.digests))


def run_report(survey: Survey) -> list[Row]:
    """Write the summary and the page, and return the summary's rows."""
    workspace = survey.workspace
    step = Step(
        workspace=workspace, folder=workspace.results, stage=REPORT_STAGE, schemas=_SCHEMAS, key=_key(survey)
    )
    rows: list[Row] = []

    def write() -> None:
        from tilewright.report.page import render_page

        entries = _entries(survey)
        for name, job in survey.graph.jobs.items():
            if _obstacle(survey, name, entries):
                workspace.own_files(name).clear()
            elif "until" in job.config and survey.is_finished(name):
                # Nothing keeps the files of the stages after `until` up to date.
                workspace.own_files(name).clear(files_of(survey.receipts(name)), job.stages)
            for stage, receipt in survey.receipts(name).items():
                step.read[f"{name}/{receipt_name(stage)}"] = receipt.digest()
        rows.extend(map(summary_row, entries.values()))
        step.write("summary.csv", summary_csv(rows).encode(errors="replace"))
        step.write("report.html", render_page([*entries.values()], rows).encode(errors="replace"))
        step.write_json("summary.json", {"format": "tilewright.summary/1", "jobs": rows})

    run_step(step, write)
    return rows


def summary_rows(survey: Survey) -> list[Row]:
    return list(map(summary_row, _entries(survey).values()))


def _key(survey: Survey) -> str:
    jobs = survey.graph.jobs.values()
    functions = {name for job in jobs for name in (job.settings.summarize, job.settings.illustrate) if name}
    described = [
        [job.name, job.sweep, job.swept, [receipt.key for receipt in survey.receipts(job.name).values()]]
        for job in jobs
    ]
    return digest_value(
        {"jobs": described, "code": code_digest((__name__, *sorted(functions)), ("summary",))}
    )


def _entries(survey: Survey) -> dict[str, Entry]:
    known: dict[str, Entry] = {}
    for name in survey.graph.in_order():
        known[name] = _entry(survey, name, known)
    return {name: known[name] for name in survey.graph.jobs}


def _entry(survey: Survey, name: str, known: dict[str, Entry]) -> Entry:
    job = survey.graph.jobs[name]
    outcome = Outcome(job, survey.workspace, survey.receipts(name))
    unfinished = list(job.stages)[len(outcome.receipts) :]
    if not unfinished:
        standing = Standing("ok", job.last_stage)
    elif obstacle := _obstacle(survey, name, known):
        standing = Standing("pending", FIRST_STAGE, obstacle)
    elif missing := next((path for path in job.paths.values() if not path.exists()), None):
        standing = Standing("pending", FIRST_STAGE, f"It needs {missing}, which does not exist.")
    elif failure := _failure(survey, name, unfinished):
        outcome = replace(outcome, evidence=failure.evidence)
        standing = Standing("failed", failure.stage, failure.reason)
    else:
        standing = Standing("pending", unfinished[0])
    return Entry(
        name=name,
        kind=job.settings.name,
        standing=standing,
        skipped=outcome.skipped,
        sweep=job.sweep,
        swept=job.swept,
        verdict=load_function(job.settings.summarize)(outcome),
        illustrate=partial(_illustrate, outcome),
    )


def _illustrate(outcome: Outcome[Any], detail: Detail) -> Iterable[Part]:
    function = outcome.settings.illustrate
    return load_function(function)(outcome, detail) if function else ()


def _obstacle(survey: Survey, name: str, known: dict[str, Entry]) -> str | None:
    """Why a job could not be run, if a job that it reads has failed."""
    for edge in survey.graph.jobs[name].edges.values():
        if edge.stage not in survey.receipts(edge.job):
            other = known[edge.job].standing
            if other.status == "failed":
                return f"It needs job {edge.job}, which failed at {other.stage}."
            if other.reason:
                return other.reason
    return None


def _failure(survey: Survey, name: str, stages: list[str]) -> _Failure | None:
    """A step that ends leaves metrics, with any error. One that is killed leaves only its log."""
    folder, keys = survey.workspace.results / name, survey.keys(name)
    for stage in stages:
        for log in (path for path in survey.workspace.own_files(name).logs([stage]) if path.suffix == ".log"):
            metrics = read_metrics(log.with_suffix(".metrics.json"))
            if metrics is None:
                if stage in keys and keys[stage] in log.read_text(errors="replace"):
                    return _Failure(stage, f"It was stopped before its end, or the disk is full. See {log}.")
            # A step has no key if it fails before it knows its inputs.
            elif metrics.get("error") and metrics.get("key") in (keys.get(stage), ""):
                return _Failure(stage, metrics["error"], _intact(survey, folder, metrics.get("evidence", {})))
    return None


def _intact(survey: Survey, folder: Path, digests: dict[str, Any]) -> tuple[str, ...]:
    found = survey.workspace.digests.of_artifact
    return tuple(name for name, digest in digests.items() if found(folder / name) == digest)
