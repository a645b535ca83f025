"""Limits on a solver: counted work, which gives the same answer on every machine, and a time limit."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.progress import Progress, no_progress

# A unit of work is meant to take about a nanosecond of one core.
SECOND = 1_000_000_000
MILLISECOND = SECOND // 1000


class Clock:
    """The time limit, less a `reserve`. `timed_out` is set only once it has stopped some work."""

    def __init__(self, seconds: float, progress: Progress = no_progress, reserve: float = 0.0) -> None:
        self.seconds = seconds
        self.timed_out = False
        self._deadline = time.monotonic() + seconds - reserve
        self._progress = progress

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    def expired(self) -> bool:
        left = self.seconds_left()
        if left < math.inf:
            self._progress(int(self.seconds - left), math.ceil(self.seconds))
        self.timed_out |= left == 0
        return self.timed_out

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock for loading and compiling, which the time limit does not cover."""
        left = self._deadline - time.monotonic()
        yield
        self._deadline = time.monotonic() + left


class WorkLimit:
    """An amount of work that may be done. What a `part` spends is also taken from the whole."""

    def __init__(self, clock: Clock, work: float = math.inf, whole: "WorkLimit | None" = None) -> None:
        self.clock = clock
        self.left = work
        self._whole = whole

    def part(self, work: float) -> "WorkLimit":
        return WorkLimit(self.clock, min(work, self.left), self)

    def spend(self, work: float) -> None:
        self.left -= work
        if self._whole:
            self._whole.spend(work)

    def exhausted(self) -> bool:
        # With a time limit of zero, ask the clock, so that the answer says that it timed out.
        return (self.left <= 0 and self.clock.seconds > 0) or self.clock.expired()
