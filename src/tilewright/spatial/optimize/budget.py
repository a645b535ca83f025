"""The time limit of the search, in counted work, so that a program gives the same result on every machine."""

import math
from numbers import Real

from tilewright.errors import TilewrightError
from tilewright.progress import Progress, no_progress
from tilewright.spatial.optimize.draft import Draft
from tilewright.spatial.program.nodes import measure


class OutOfTimeError(Exception):
    pass


class Budget:
    """Work is counted in the microseconds that it takes on a typical core."""

    def __init__(self, time_limit: object, progress: Progress = no_progress) -> None:
        if (
            isinstance(time_limit, bool)
            or not isinstance(time_limit, Real)
            or not 0 <= float(time_limit) < math.inf
        ):
            raise TilewrightError(f"time_limit: {time_limit!r} is not a duration. Give seconds, from 0 up.")
        self.spent = 0
        self.timed_out = False
        self._limit = int(min(float(time_limit), 1e9) * 1e6)
        self._progress = progress

    def start(self, body: Draft, microseconds_per_node: int) -> None:
        """Counts a step that walks this text, or refuses it if it would pass the limit."""
        work = measure(body).nodes * microseconds_per_node
        if self.spent + work > self._limit:
            self.timed_out = True
            raise OutOfTimeError
        self.spend(work)

    def allows_more(self) -> bool:
        """For a search that can stop at any point. What it has found is still built and priced."""
        self.timed_out |= self.spent >= self._limit
        return not self.timed_out

    def spend(self, microseconds: int) -> None:
        self._progress(self.spent, self._limit)
        self.spent += microseconds
