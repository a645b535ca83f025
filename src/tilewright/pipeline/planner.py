"""What the Snakefile asks: which jobs there are, what each stage depends on, and whether it is current.

Planning deletes nothing, and writes only under the state folder.
"""

import json
import math
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

from blake3 import blake3

from tilewright.errors import TilewrightError
from tilewright.files import write_bytes
from tilewright.formats.text import read_json
from tilewright.formats.units import MIB
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.layout import receipt_name
from tilewright.pipeline.locks import claim_folder, share_store
from tilewright.pipeline.receipts import current_receipts
from tilewright.pipeline.step import Workspace
from tilewright.pipeline.tasks import Task, make_task, report_key

MAX_THREADS = 64

# A step's base, and the Snakemake processes that wrap it on a cluster.
_OVERHEAD_MB = 512


class Planner:
    def __init__(self, jobs: list[Job], workspace: Workspace) -> None:
        self.jobs = {job.name: job for job in jobs}
        self.workspace = workspace
        self._marker = workspace.state / "outdated"
        self._marker.mkdir(parents=True, exist_ok=True)
        self._tasks: dict[str, Task] = {}
        self._task_files: dict[str | None, Path] = {}
        self._current: dict[str, set[str]] = {}
        self._locks: list[IO[bytes]] = []

    def task(self, job: str) -> Task:
        # Lazily, as each job on a cluster reads the Snakefile again and needs only its own.
        if job not in self._tasks:
            self._tasks[job] = make_task(self.jobs[job], self.workspace.digests)
        return self._tasks[job]

    def tasks(self) -> list[Task]:
        return [self.task(job) for job in self.jobs]

    def key(self, stage: str, job: str | None) -> str:
        return report_key(self.tasks()) if job is None else self.task(job).keys[stage]

    def task_file(self, job: str | None) -> Path:
        """The file that tells a job's steps, or with None the report, what to do. Its content names it."""
        if job not in self._task_files:
            tasks = self.tasks() if job is None else [self.task(job)]
            data = json.dumps([asdict(task) for task in tasks]).encode()
            path = self._task_files[job] = (
                self.workspace.state / "tasks" / f"{blake3(data).hexdigest(12)}.json"
            )
            if not path.is_file() or path.read_bytes() != data:
                write_bytes(path, data)
        return self._task_files[job]

    def is_current(self, stage: str, job: str | None) -> bool:
        digests = self.workspace.digests
        if job is None:
            jobs_are_current = [self.is_current(job.stages[-1], name) for name, job in self.jobs.items()]
            report = current_receipts(self.workspace.results, {stage: self.key(stage, None)}, digests)
            digests.save()
            return all(jobs_are_current) and bool(report)
        if job not in self._current:
            self._current[job] = set(
                current_receipts(self.workspace.results / job, self.task(job).keys, digests)
            )
        return stage in self._current[job]

    def outdate(self, stage: str, job: str | None) -> None:
        """Make the marker folder newer than a stage's receipt, so that Snakemake runs the stage again."""
        with suppress(FileNotFoundError):
            written = (self.workspace.results / (job or "") / receipt_name(stage)).stat().st_mtime + 2
            if self._marker.stat().st_mtime < written:
                os.utime(self._marker, (written, written))

    def threads(self, job: str) -> int:
        settings = self.jobs[job]
        return settings.lanes if settings.schedule == "striped" else MAX_THREADS

    def memory_mb(self, job: str) -> int:
        settings = self.jobs[job]
        budget = settings.memory
        if settings.kind == "image":
            # A faulty image is for the manifest stage to refuse.
            with suppress(TilewrightError, LookupError, TypeError, ValueError):
                image = read_json(Path(settings.inputs["image"]["path"]))
                budget = int(image["resource_certificate"]["max_managed_bytes"])
        return math.ceil(budget / MIB) + _OVERHEAD_MB

    def start(self) -> None:
        """Claim the folder for this run, and keep `tilewright gc` out of the store until it ends."""
        self._locks = [claim_folder(self.workspace.state), share_store(self.workspace.results)]
        # Snakemake would take an input from the future for a sign of clock skew.
        os.utime(self._marker, (0, 0))
        for unused in set(self.workspace.state.glob("tasks/*")) - set(
            map(self.task_file, [None, *self.jobs])
        ):
            unused.unlink(missing_ok=True)
        self.workspace.digests.save()

    def finish(self) -> None:
        """Print how each job ended, first writing the summary if a failure kept the report from running."""
        from tilewright.pipeline.runner import run_report
        from tilewright.report.terminal import print_summary

        self._current.clear()
        if not self.is_current("report", None):
            run_report(self.workspace, self.tasks())
        print_summary(read_json(self.workspace.results / "summary.json")["jobs"], self.workspace.results)
