"""What the Snakefile asks: which jobs there are, what each stage waits for, and whether it is current.

Planning changes nothing that a live run in the same folder relies on.
"""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, Any, Self, cast

from blake3 import blake3

from tilewright.errors import TilewrightError
from tilewright.files import write_bytes
from tilewright.pipeline.config.links import absence_of
from tilewright.pipeline.copies import with_copied_inputs
from tilewright.pipeline.graph import Graph, Survey
from tilewright.pipeline.inputs import job_not_current, not_written
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.kind import Kinds
from tilewright.pipeline.layout import FIRST_STAGE, REPORT_FILES, REPORT_STAGE, RESULTS, SENT, receipt_name
from tilewright.pipeline.lease import Lease
from tilewright.pipeline.locks import claim_bucket, claim_folder, share_store, variable_for
from tilewright.pipeline.ownership import refuse_if_any
from tilewright.pipeline.reporting import report_is_current, run_report, summary_rows
from tilewright.pipeline.tasks import Task, read_tasks, tasks_bytes
from tilewright.pipeline.workspace import Workspace
from tilewright.report.summary import Row
from tilewright.urls.url import Url, as_path

_STATE = Path(".snakemake/tilewright")
_STEP_MODULE = "tilewright.commands.step"
_STARTED: set["Planner"] = set()


def workspace_for(results: Path, kinds: Kinds) -> Workspace:
    """Each results folder has its own state, so that a workflow can import this one twice."""
    name = "" if results == RESULTS else blake3(os.fsencode(str(results))).hexdigest(8)
    return Workspace(results, _STATE / name, kinds)


def _has_its_inputs(job: Job[Any]) -> bool:
    return all(path.exists() for path in job.paths.values())


@dataclass(frozen=True)
class Batching:
    """The jobs of each batch, and the stages that a batch runs even if they are current."""

    batches: list[list[str]]
    forced: list[str]


class Planner:
    def __init__(self, jobs: list[Job[Any]], workspace: Workspace, tasks: Iterable[Task] = ()) -> None:
        self.workspace = workspace
        self.graph = Graph(jobs, tasks)
        self.jobs = self.graph.jobs
        self.survey = Survey(self.graph, workspace)
        # What the run is to bring up to date: each file, with its job and stage, and perhaps the report.
        self.requests: set[tuple[str, str, str]] = set()
        self.wants_report = False
        self._protected: set[str] = set()
        self._handed_over: dict[Path, bytes] = {}
        self._task_files: dict[tuple[str, ...], Path] = {}
        self._locks: list[IO[bytes]] = []
        self._is_finished = False

    def bequeath(self, batching: Batching) -> Batching:
        """Make the run's choice known to its jobs."""
        path = self._hand_over(json.dumps(asdict(batching)).encode())
        os.environ[variable_for("BATCHES", self.workspace.state)] = str(path)
        return batching

    def inherited_batching(self) -> Batching | None:
        path = os.environ.get(variable_for("BATCHES", self.workspace.state))
        return Batching(**json.loads(as_path(path).read_bytes())) if path else None

    def send(self, names: Iterable[str], batching: Batching) -> None:
        """Put these jobs and their inputs in the bucket, as workers see neither config nor files."""
        workspace, bucket = self.workspace, cast(Url, self.workspace.bucket)
        tasks = [self.graph.task(name) for name in names]
        tasks = [replace(task, job=with_copied_inputs(task.job, workspace, bucket)) for task in tasks]
        parts = {"tasks.json": tasks_bytes(tasks), "batches.json": json.dumps(asdict(batching)).encode()}
        folder = bucket / SENT / blake3(b"".join(parts.values())).hexdigest()
        for name, data in parts.items():
            write_bytes(folder / name, data)
        os.environ[variable_for("PLAN", workspace.claims)] = folder.name

    @classmethod
    def receive(cls, workspace: Workspace) -> Self:
        folder = workspace.results / SENT / os.environ[variable_for("PLAN", workspace.claims)]
        os.environ[variable_for("BATCHES", workspace.state)] = str(folder / "batches.json")
        tasks = read_tasks(folder / "tasks.json", workspace.kinds)
        return cls([task.job for task in tasks], workspace, tasks)

    def require_same_code(self, jobs: Iterable[str]) -> None:
        """A worker's results would otherwise carry the keys of code that did not make them."""
        for name in jobs:
            if Graph([self.jobs[name]]).task(name).recipes != self.graph.task(name).recipes:
                raise TilewrightError(
                    "This worker and the submitting host have different versions of Tilewright. Install one."
                )

    def awaited_by(self, job: str, stage: str) -> list[tuple[str, str]]:
        """The jobs and stages that come directly before this one."""
        if earlier := self.jobs[job].stages_before(stage):
            return [(job, earlier[-1])]
        return [(edge.job, edge.stage) for edge in self.jobs[job].edges.values()]

    def require_input(self, job: str, key: str) -> None:
        if absence := absence_of(self.jobs[job].paths[key], key in self.jobs[job].settings.folder_keys):
            raise TilewrightError(f"job {job}, key {key}: {absence}")

    def protect(self, names: Iterable[str], with_report: bool, will_run: bool) -> None:
        """Refuse to plan over a user's files. Then note which are ours, before Snakemake removes receipts."""
        jobs = [self.jobs[name] for name in names if name not in self._protected]
        folders = [(self.workspace.own_files(job.name), job.planned_files(), [*job.stages]) for job in jobs]
        self._protected.update(job.name for job in jobs)
        if with_report and REPORT_FILES[0] not in self._protected:
            self._protected.add(REPORT_FILES[0])  # No job may have this name.
            files = [receipt_name(REPORT_STAGE), *REPORT_FILES]
            folders.insert(0, (self.workspace.report_files, files, [REPORT_STAGE, "batch"]))
        refuse_if_any([path for own, files, stages in folders for path in own.in_the_way(files, stages)])
        for own, _, _ in folders if will_run else ():
            own.record()

    def command(self, step: str, jobs: Iterable[str], *options: str) -> str:
        """The shell command for a stage, a batch or the report. Its task file tells it what to do."""
        if (names := tuple(jobs)) not in self._task_files:
            self._task_files[names] = self._hand_over(tasks_bytes(list(map(self.graph.task, names))))
        words = [sys.executable, "-P", "-m", _STEP_MODULE, step, self.workspace.results]
        return shlex.join(map(str, [*words, self._task_files[names], *options]))

    def start(self) -> None:
        """Claim the folder for this run, and keep `tilewright gc` out of the store until it ends."""
        if self in _STARTED:
            return
        self._locks = [claim_folder(self.workspace.state), share_store(self.workspace.results)]
        _STARTED.add(self)
        for unused in set(self.workspace.state.glob("tasks/*.json")) - self._handed_over.keys():
            unused.unlink(missing_ok=True)
        # Another run may have started, and removed them, since they were written.
        for data in list(self._handed_over.values()):
            self._hand_over(data)

    def claim_bucket(self) -> Lease:
        self.start()
        return claim_bucket(cast(Url, self.workspace.bucket))

    def finish(self, failed: bool) -> list[Row]:
        """The rows of the summary, which is first written if the report did not run."""
        # One import may read another, so clearing a job can take away the input of one more.
        while failed and any(planner._clear_jobs_without_input() for planner in _STARTED | {self}):
            pass
        self.survey, self._is_finished = Survey(self.graph, self.workspace), True
        return self._written_rows() or run_report(self.survey)

    def rows(self) -> list[Row]:
        """How the jobs stand. It writes nothing."""
        return self._written_rows() or summary_rows(self.survey)

    def unmet_requests(self, failed: bool) -> Iterator[str]:
        """At the end of a run, what is wrong with its results that no job's failure explains."""
        survey = self.survey if self._is_finished else Survey(self.graph, self.workspace)
        for job, stage, file in sorted(self.requests):
            path, receipt = self.workspace.results / job / file, survey.receipts(job).get(stage)
            if receipt and not path.exists():
                yield str(not_written(self.workspace.results / job, file, receipt))
            elif not (receipt or failed) and _has_its_inputs(self.jobs[job]):
                yield job_not_current(job)
        if self.wants_report and not failed and not report_is_current(survey):
            if outdated := [job for job in self.jobs if not survey.is_finished(job)]:
                yield from (job_not_current(job) for job in outdated if _has_its_inputs(self.jobs[job]))
            else:
                yield "The report is not current. Run the same command again with --forceall."

    def _clear_jobs_without_input(self) -> bool:
        """Such a job's input was to come from a rule that has failed. Returns whether any had results."""
        own_files = self.workspace.own_files
        starved = [
            job for job in self.jobs.values() if not _has_its_inputs(job) and own_files(job.name).names()
        ]
        for job in starved:
            for name in (job.name, *self.graph.task(job.name).readers[FIRST_STAGE]):
                own_files(name).clear()
        return bool(starved)

    def _written_rows(self) -> list[Row]:
        if not report_is_current(self.survey):
            return []
        rows: list[Row] = json.loads((self.workspace.results / "summary.json").read_bytes())["jobs"]
        return rows

    def _hand_over(self, data: bytes) -> Path:
        path = self.workspace.state / "tasks" / f"{blake3(data).hexdigest(12)}.json"
        if not path.is_file() or path.read_bytes() != data:
            write_bytes(path, data)
        self._handed_over[path] = data
        return path
