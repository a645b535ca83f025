"""What Snakemake's views of a run should say. It knows only receipts, and users know inputs and results."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from tilewright.formats.text import printable
from tilewright.pipeline.causes import Cause, cause_of
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.layout import REPORT_STAGE, receipt_name
from tilewright.pipeline.planner import Planner
from tilewright.pipeline.receipts import load_receipt, whole
from tilewright.urls.url import files_under

_MOST_NAMED = 8


class Views:
    """A `file` is a rule's output. `stages_of` gives the jobs and stages for whose sake that rule runs."""

    def __init__(self, planner: Planner, stages_of: Callable[[str], list[tuple[str, str]]]) -> None:
        self._planner, self._stages_of = planner, stages_of
        self._survey, self._results = planner.survey, planner.workspace.results
        self._cause_of = cache(lambda name: cause_of(self._survey, name))

    def reason(self, file: str) -> str | None:
        """None where Snakemake has a reason of its own, or none."""
        causes = self._causes(file)
        if len({name for name, _ in self._stages_of(file)}) > 1:
            return "; ".join(_some(f"job {name}: {cause.text}" for name, cause in causes.items())) or None
        return next((cause.text for cause in causes.values()), None)

    def has_changed(self, file: str, change: str) -> bool:
        return any(cause.change == change for cause in self._causes(file).values())

    def files(self, outputs: Iterable[str]) -> tuple[list[str], list[str]]:
        """What to draw as the inputs and the results of the rule that has these outputs."""
        inputs: list[str] = []
        results: list[str] = []
        for job, stage in (each for file in outputs for each in self._work_of(file)):
            earlier = job.stages_before(stage)
            inputs += map(str, self._artifacts(job, earlier[-1])) if earlier else self._inputs(job)
            results += map(str, self._artifacts(job, stage))
        own = set(results)
        return _some(name for name in inputs if name not in own), _some(results)

    def summary(self, row: dict[str, str]) -> Iterator[dict[str, str]]:
        """A row of `--detailed-summary` with what content says, and after it a row for each result."""
        if not (stages := self._work_of(row["output_file"])):
            yield row
            return
        reason = self.reason(row["output_file"])
        inputs = _some(name for job, _ in stages for name in self._inputs(job))
        yield row | _cells(inputs, "missing" if row["date"] == "-" else reason or "ok")
        for job, stage in stages:
            is_current = stage in self._survey.receipts(job.name)
            status = "ok" if is_current else self._cause_of(job.name).text
            # A batch may run for another job's sake.
            plan = "no update" if is_current and reason else row["plan"]
            for path in self._artifacts(job, stage):
                date = _date_of(path)
                cells = _cells(self._inputs(job), "missing" if date == "-" else status)
                yield row | cells | {"output_file": str(path), "date": date, "plan": plan}

    def _causes(self, file: str) -> dict[str, Cause]:
        outdated = (name for name, stage in self._stages_of(file) if stage not in self._survey.receipts(name))
        return {name: self._cause_of(name) for name in outdated}

    def _work_of(self, file: str) -> list[tuple[Job[Any], str]]:
        """The stages that a rule itself completes. The report and the shards complete none."""
        is_shard = file.endswith(".done") and not Path(file).name.startswith("batch.")
        if is_shard or Path(file).name == receipt_name(REPORT_STAGE):
            return []
        return [(self._planner.jobs[name], stage) for name, stage in self._stages_of(file)]

    def _inputs(self, job: Job[Any]) -> list[str]:
        paths = list(job.paths.values())
        for edge in job.edges.values():
            written = self._artifacts(self._planner.jobs[edge.job], edge.stage)
            choices = [self._results / edge.job / file for file in edge.files]
            paths.append(next((path for path in choices if path in written), choices[0]))
        return list(dict.fromkeys(map(str, paths)))

    def _artifacts(self, job: Job[Any], stage: str) -> list[Path]:
        """Those that a stage last wrote, or else those that it may be expected to write."""
        folder = self._results / job.name
        if receipt := load_receipt(folder, stage):
            return [folder / name for name in whole(receipt.wrote)]
        planned = (name for name in job.planned_files() if job.writer_of(name) == stage)
        return [folder / name for name in whole(planned)]


def _date_of(path: Path) -> str:
    """A folder in a bucket has no date, so it takes that of one of its files."""
    files = files_under(path)[-1:] if path.is_dir() else [path] * path.exists()
    return time.ctime(files[0].stat().st_mtime) if files else "-"


def _cells(inputs: list[str], status: str) -> dict[str, str]:
    return {"input-file(s)": printable(",".join(inputs)) or "-", "status": printable(status)}


def _some(names: Iterable[str]) -> list[str]:
    unique = list(dict.fromkeys(names))
    more = len(unique) - _MOST_NAMED
    return [*unique[:_MOST_NAMED], f"and {more:,} more"] if more > 1 else unique
