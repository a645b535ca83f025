"""A few threads that take one step together. Native code, hashing and file reads all release the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Self, TypeVar

Task = TypeVar("Task")


def available_cores() -> int:
    """Within both the CPU affinity and a container's CPU quota."""
    return _cores_for(frozenset(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None)


@cache
def _cores_for(affinity: frozenset[int] | None) -> int:
    """Cached for each affinity, since reading the quota takes longer than a small product."""
    import loky

    return int(loky.cpu_count())


class _StoppedError(Exception):
    """Ends a lane's task because another lane has failed."""


class Team:
    """`size` lanes, of which lane 0 is the calling thread."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool = ThreadPoolExecutor(size - 1) if size > 1 else None
        self._errors: list[BaseException] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._pool:
            self._pool.shutdown()

    def run(self, work: Callable[[int, Task], None], tasks: Sequence[Task]) -> None:
        """Call `work(lane, task)` for every task, and wait. The first error stops all and is raised here."""
        remaining = iter(range(len(tasks)))

        def drain(lane: int) -> None:
            try:
                for index in remaining:
                    self.stop_if_failed()
                    work(lane, tasks[index])
            except BaseException as error:
                self._errors.append(error)

        lanes = range(1, min(self.size, len(tasks)))
        others = [self._pool.submit(drain, lane) for lane in lanes] if self._pool else []
        drain(0)
        try:
            for other in others:
                other.result()
        except KeyboardInterrupt as error:
            self._errors.append(error)
            wait(others)
        if self._errors:
            try:
                raise self._errors[0]
            finally:
                self._errors.clear()  # Or a cycle would keep the failed work's buffers alive during a retry.

    def stop_if_failed(self) -> None:
        """For a long task to call now and then."""
        if self._errors:
            raise _StoppedError
