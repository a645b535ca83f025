"""What the Snakefile asks: which jobs there are, what each stage waits for, and whether it is current.

Planning changes nothing that a live run in the same folder relies on.
"""

import json
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from blake3 import blake3

from tilewright.files import write_bytes
from tilewright.pipeline.batches import choose_batches
from tilewright.pipeline.clearing import clear_job, own_files
from tilewright.pipeline.config.links import absence_of
from tilewright.pipeline.graph import Graph, Survey
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.kind import Kinds
from tilewright.pipeline.layout import LOGS, RESULTS, Workspace, receipt_name
from tilewright.pipeline.locks import claim_folder, share_store
from tilewright.pipeline.reporting import report_is_current, run_report
from tilewright.pipeline.tasks import tasks_bytes
from tilewright.report.summary import Row

_STATE = Path(".snakemake/tilewright")
_STEP_MODULE = "tilewright.commands.step"


def workspace_for(results: Path, kinds: Kinds) -> Workspace:
    """Each results folder has its own state, so that a workflow can import this one twice."""
    name = "" if results == RESULTS else blake3(bytes(results)).hexdigest(8)
    return Workspace(results, _STATE / name, kinds)


class Planner:
    """Files are named by their paths from the results folder."""

    def __init__(self, jobs: list[Job[Any]], workspace: Workspace) -> None:
        self.workspace = workspace
        self.graph = Graph(jobs)
        self.jobs = self.graph.jobs
        self.survey = Survey(self.graph, workspace)
        self.batches = choose_batches(self.graph)
        self.batch_of = {name: number for number, names in enumerate(self.batches) for name in names}
        self._task_files: dict[tuple[str, ...], Path] = {}
        self._locks: list[IO[bytes]] = []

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

    def existing_results(self) -> list[str]:
        results, kinds = self.workspace.results, self.workspace.kinds
        return [f"{job}/{name}" for job in self.jobs for name in sorted(own_files(results / job, kinds))]

    def command(self, step: str, jobs: Iterable[str], *options: str) -> str:
        """The shell command for a stage, a batch or the report. Its task file tells it what to do."""
        task_file = self._task_file(tuple(jobs))
        words = [sys.executable, "-P", "-m", _STEP_MODULE, step, self.workspace.results, task_file, *options]
        return shlex.join(map(str, words))

    def start(self) -> None:
        """Claim the folder for this run, and keep `tilewright gc` out of the store until it ends."""
        self._locks = [claim_folder(self.workspace.state), share_store(self.workspace.results)]
        needed, self._task_files = self._task_files, {}
        for unused in set(self.workspace.state.glob("tasks/*")) - set(map(self._task_file, needed)):
            unused.unlink(missing_ok=True)

    def finish(self, failed: bool) -> list[Row]:
        """The rows of the summary, which is first written if a failure kept the report from running."""
        for name, job in self.jobs.items():
            # The rule that should have made an input has failed.
            if failed and not all(path.exists() for path in job.paths.values()):
                clear_job(self.workspace.results / name, self.workspace.kinds, (), ())
        survey = Survey(self.graph, self.workspace)
        return self.current_rows(survey) or run_report(survey)

    def current_rows(self, survey: Survey) -> list[Row] | None:
        if not report_is_current(survey):
            return None
        rows: list[Row] = json.loads((self.workspace.results / "summary.json").read_bytes())["jobs"]
        return rows

    def _task_file(self, jobs: tuple[str, ...]) -> Path:
        if jobs not in self._task_files:
            data = tasks_bytes([self.graph.task(job) for job in jobs])
            path = self.workspace.state / "tasks" / f"{blake3(data).hexdigest(12)}.json"
            if not path.is_file() or path.read_bytes() != data:
                write_bytes(path, data)
            self._task_files[jobs] = path
        return self._task_files[jobs]
