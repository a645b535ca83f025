"""The jobs of a run as one graph: what each must do, which read which, and how far each is current."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from tilewright.errors import suppress_bad_input
from tilewright.pipeline.code import code_digest
from tilewright.pipeline.digests import digest_value
from tilewright.pipeline.inputs import Inputs, hash_inputs
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.layout import FIRST_STAGE, receipt_name
from tilewright.pipeline.outcome import read_metrics
from tilewright.pipeline.receipts import Receipt, current_receipts
from tilewright.pipeline.tasks import Task
from tilewright.pipeline.workspace import Workspace
from tilewright.urls.url import Url


class Graph:
    """Tasks are made on demand, as each job on a cluster reads the config again and needs only its own."""

    def __init__(self, jobs: Iterable[Job[Any]], tasks: Iterable[Task] = ()) -> None:
        self.jobs = {job.name: job for job in jobs}
        self._tasks = {task.job.name: task for task in tasks}
        self._readers: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for job in self.jobs.values():
            for edge in job.edges.values():
                self._readers[edge.job].append((job.name, edge.stage))

    @staticmethod
    def of_tasks(tasks: list[Task]) -> "Graph":
        return Graph((task.job for task in tasks), tasks)

    def task(self, name: str) -> Task:
        if name not in self._tasks:
            job = self.jobs[name]
            recipes = {stage: _recipe(job, stage) for stage in job.stages}
            readers = {stage: self._readers_from(job, stage) for stage in job.stages}
            self._tasks[name] = Task(job, recipes, readers)
        return self._tasks[name]

    def in_order(self) -> Iterable[str]:
        """Each job's name after those of the jobs that it reads."""
        reads = {name: [edge.job for edge in job.edges.values()] for name, job in self.jobs.items()}
        return TopologicalSorter(reads).static_order()

    def is_linked(self, name: str) -> bool:
        return bool(self.jobs[name].edges or self._readers.get(name))

    def _readers_from(self, job: Job[Any], stage: str) -> list[str]:
        earlier = job.stages_before(stage)
        pending = [reader for reader, read in self._readers.get(job.name, ()) if read not in earlier]
        found: set[str] = set()
        while pending:
            if (reader := pending.pop()) not in found:
                found.add(reader)
                pending += [name for name, _ in self._readers.get(reader, ())]
        return sorted(found)


def _recipe(job: Job[Any], name: str) -> str:
    stage = job.stages[name]
    code = code_digest((stage.step,), tuple(filter(None, stage.artifacts.values())))
    return digest_value(
        {"kind": job.settings.name, "settings": job.settings.settings_for(name), "code": code}
    )


class Survey:
    """What is current in a results folder, judged by content, once for each job.

    If it `spares_host`, a job counts as outdated where finding out is work for the job's shards.
    """

    def __init__(self, graph: Graph, workspace: Workspace) -> None:
        self.graph = graph
        self.workspace = workspace
        self.spares_host: Callable[[], bool] = lambda: False
        self._receipts: dict[str, dict[str, Receipt]] = {}
        self._inputs: dict[str, Inputs | None] = {}

    def receipts(self, name: str) -> dict[str, Receipt]:
        """Those of the job's current stages. No stage is current unless all that the job reads is."""
        pending = [name]  # A chain may be too long for recursion.
        while name not in self._receipts:
            edges = self.graph.jobs[pending[-1]].edges.values()
            if unknown := next((edge.job for edge in edges if edge.job not in self._receipts), None):
                pending.append(unknown)
                continue
            folder = self.workspace.results / (known := pending.pop())
            keys = self.keys(known) if (folder / receipt_name(FIRST_STAGE)).exists() else {}
            self._receipts[known] = current_receipts(folder, keys, self.workspace.digests)
        return self._receipts[name]

    def keys(self, name: str) -> dict[str, str]:
        """The keys that the job's stages should have; none while an input is missing or outdated."""
        return self.graph.task(name).keys(inputs) if (inputs := self.inputs(name)) else {}

    def inputs(self, name: str) -> Inputs | None:
        if name not in self._inputs:
            job, self._inputs[name] = self.graph.jobs[name], None
            is_ready = all(edge.stage in self.receipts(edge.job) for edge in job.edges.values())
            if is_ready and not self.left_to_shards(name):
                with suppress_bad_input():
                    self._inputs[name] = hash_inputs(job, self.workspace)
        return self._inputs[name]

    def left_to_shards(self, name: str) -> list[Path]:
        """The job's inputs that are not to be hashed here."""
        job = self.graph.jobs[name]
        paths = {*job.paths.values()} if self.spares_host() else ()
        slow = sorted(
            path for path in paths if not isinstance(path, Url) and self.workspace.digests.is_slow(path)
        )
        return slow if slow and job.needs(FIRST_STAGE).passes else []

    def outdated_shards(self, name: str, stage: str) -> Iterator[Path]:
        """The markers that a stopped run left for other inputs or settings, or another number of shards."""
        for log in self.workspace.own_files(name).logs([stage]):
            if log.suffix == ".done":
                metrics = read_metrics(log.with_suffix(".metrics.json")) or {}
                wanted = self.keys(name).get(stage), self.graph.jobs[name].needs(stage).shards
                if (metrics.get("key", ""), metrics.get("shards")) != wanted:
                    yield log

    def is_finished(self, name: str) -> bool:
        return self.graph.jobs[name].last_stage in self.receipts(name)
