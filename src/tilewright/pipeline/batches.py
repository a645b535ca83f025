"""Running many small jobs in a few processes, as starting processes would take most of their time."""

import multiprocessing
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from tilewright.pipeline.graph import Graph
from tilewright.progress import Progress

LEAST_BATCHED_JOBS = 8
MAX_BATCH_SIZE = 500

_LOOK_SECONDS = 1

Item = TypeVar("Item")


def choose_batches(graph: Graph, group_of: Callable[[str], Hashable]) -> list[list[str]]:
    """The names of the jobs in each batch, all of one group. A job in a chain keeps its own rules."""
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for name, job in graph.jobs.items():
        if not graph.is_linked(name) and job.settings.is_small(job.paths):
            groups[group_of(name)].append(name)
    batches = []
    for names in groups.values():
        count = -(-len(names) // MAX_BATCH_SIZE) if len(names) >= LEAST_BATCHED_JOBS else 0
        batches += [names[first::count] for first in range(count)]
    return batches


def work_through(
    items: Sequence[Item],
    work: Callable[[Item], object],
    processes: int,
    on_start: Callable[[], object],
    progress: Progress,
) -> None:
    """Share the items among forked processes. One that dies takes only the item in hand with it."""
    context = multiprocessing.get_context("fork")
    taken = context.Value("q", 0)

    def drain() -> None:
        on_start()
        try:
            while True:
                with taken.get_lock():
                    index = taken.value
                    taken.value += 1
                if index >= len(items):
                    return
                work(items[index])
        except KeyboardInterrupt:
            return

    while (before := taken.value) < len(items):
        workers = [context.Process(target=drain) for _ in range(min(processes, len(items) - before))]
        for worker in workers:
            worker.start()
        for worker in workers:
            while worker.is_alive():
                worker.join(_LOOK_SECONDS)
                progress(max(0, min(taken.value, len(items)) - len(workers)), len(items))
        if taken.value == before:
            raise ChildProcessError("a batch's processes died before they could take a job")
