"""What the Snakefile asks: which jobs there are, what each stage waits for, and whether it is current.

Planning changes nothing that a live run in the same folder relies on.
"""

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from blake3 import blake3

from tilewright.files import write_bytes
from tilewright.pipeline.clearing import clear_job, own_files
from tilewright.pipeline.config.links import absence_of
from tilewright.pipeline.graph import Graph, Survey
from tilewright.pipeline.inputs import job_changed_meanwhile, not_written
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.kind import Kinds
from tilewright.pipeline.layout import FIRST_STAGE, LOGS, RESULTS, Workspace, receipt_name
from tilewright.pipeline.locks import claim_folder, share_store, variable_for
from tilewright.pipeline.reporting import report_is_current, run_report, summary_rows
from tilewright.pipeline.tasks import tasks_bytes
from tilewright.report.summary import Row

_STATE = Path(".snakemake/tilewright")
_STEP_MODULE = "tilewright.commands.step"
_STARTED: set["Planner"] = set()


def workspace_for(results: Path, kinds: Kinds) -> Workspace:
    """Each results folder has its own state, so that a workflow can import this one twice."""
    name = "" if results == RESULTS else blake3(bytes(results)).hexdigest(8)
    return Workspace(results, _STATE / name, kinds)


def _has_its_inputs(job: Job[Any]) -> bool:
    return all(path.exists() for path in job.paths.values())


@dataclass(frozen=True)
class Batching:
    """The jobs of each batch, and the stages that a batch runs even if they are current."""

    batches: list[list[str]]
    forced: list[str]


class Planner:
    """Files are named by their paths from the results folder.

    `choose_batching` is called as late as can be, when all rules and options are known. A planner that
    `leads` is the run's own, and not that of a job on a cluster.
    """

    def __init__(
        self,
        jobs: list[Job[Any]],
        workspace: Workspace,
        choose_batching: Callable[[], Batching] = lambda: Batching([], []),
        leads: bool = True,
    ) -> None:
        self.workspace = workspace
        self.graph = Graph(jobs)
        self.jobs = self.graph.jobs
        self.survey = Survey(self.graph, workspace)
        # The job, stage and file of each result that a target or a host's rule names.
        self.requests: set[tuple[str, str, str]] = set()
        self._choose_batching = choose_batching
        self._leads = leads
        self._handed_over: dict[Path, bytes] = {}
        self._task_files: dict[tuple[str, ...], Path] = {}
        self._locks: list[IO[bytes]] = []

    @cached_property
    def batching(self) -> Batching:
        """A job on a cluster plans again, with other options and files, so it follows the run's choice."""
        variable = variable_for("BATCHES", self.workspace.state)
        if not self._leads and variable in os.environ:
            return Batching(**json.loads(Path(os.environ[variable]).read_bytes()))
        batching = self._choose_batching()
        os.environ[variable] = str(self._hand_over(json.dumps(asdict(batching)).encode()))
        return batching

    @cached_property
    def batch_of(self) -> dict[str, int]:
        return {name: number for number, names in enumerate(self.batching.batches) for name in names}

    def proof_of(self, job: str, stage: str) -> str:
        """The file whose rule runs a stage."""
        if job in self.batch_of:
            return f"{LOGS}/batch.{self.batch_of[job]}.done"
        return f"{job}/{receipt_name(stage)}"

    def awaited_by(self, job: str, stage: str) -> list[str]:
        if earlier := self.jobs[job].stages_before(stage):
            return [self.proof_of(job, earlier[-1])]
        return [self.proof_of(edge.job, edge.stage) for edge in self.jobs[job].edges.values()]

    def last_proofs(self) -> list[str]:
        return list(dict.fromkeys(self.proof_of(name, job.last_stage) for name, job in self.jobs.items()))

    def absence_of(self, job: str, key: str) -> str | None:
        absence = absence_of(self.jobs[job].paths[key])
        return absence and f"job {job}, key {key}: {absence}"

    def own_files(self, job: str) -> set[str]:
        return own_files(self.workspace.results / job, self.workspace.kinds)

    def command(self, step: str, jobs: Iterable[str], *options: str) -> str:
        """The shell command for a stage, a batch or the report. Its task file tells it what to do."""
        if (names := tuple(jobs)) not in self._task_files:
            self._task_files[names] = self._hand_over(tasks_bytes(list(map(self.graph.task, names))))
        words = [sys.executable, "-P", "-m", _STEP_MODULE, step, self.workspace.results]
        return shlex.join(map(str, [*words, self._task_files[names], *options]))

    def start(self) -> None:
        """Claim the folder for this run, and keep `tilewright gc` out of the store until it ends."""
        self._locks = [claim_folder(self.workspace.state), share_store(self.workspace.results)]
        _STARTED.add(self)
        for unused in set(self.workspace.state.glob("tasks/*.json")) - self._handed_over.keys():
            unused.unlink(missing_ok=True)
        # Another run may have started, and removed them, since they were written.
        for data in list(self._handed_over.values()):
            self._hand_over(data)

    def finish(self, failed: bool) -> list[Row]:
        """The rows of the summary, which is first written if the report did not run."""
        # One import may read another, so clearing a job can take away the input of one more.
        while failed and any(planner._clear_jobs_without_input() for planner in _STARTED | {self}):
            pass
        self.survey = Survey(self.graph, self.workspace)
        return self._written_rows() or run_report(self.survey)

    def rows(self) -> list[Row]:
        """How the jobs stand. It writes nothing."""
        return self._written_rows() or summary_rows(self.survey)

    def unmet_requests(self, failed: bool) -> Iterator[str]:
        """After `finish`, what is wrong with the named results that no job's failure explains."""
        for job, stage, file in sorted(self.requests):
            path, receipt = self.workspace.results / job / file, self.survey.receipts(job).get(stage)
            if receipt and not path.exists():
                yield str(not_written(path, receipt))
            elif not (receipt or failed) and _has_its_inputs(self.jobs[job]):
                yield job_changed_meanwhile(job)

    def _clear_jobs_without_input(self) -> bool:
        """Such a job's input was to come from a rule that has failed. Returns whether any had results."""
        starved = [job for job in self.jobs.values() if not _has_its_inputs(job) and self.own_files(job.name)]
        for job in starved:
            for name in (job.name, *self.graph.task(job.name).readers[FIRST_STAGE]):
                clear_job(self.workspace.results / name, self.workspace.kinds, (), ())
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
