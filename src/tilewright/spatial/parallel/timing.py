"""How long each phase lasts. Only cores that can contend are simulated, once for each distinct round."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.spatial.machine import COLUMNS, ROWS, Integers
from tilewright.spatial.parallel.journeys import follow
from tilewright.spatial.parallel.model import REJECT, ParallelProgram
from tilewright.spatial.parallel.nodes import TILES
from tilewright.spatial.parallel.sites import RECEIVE, PhaseSite, RuleError, TaskUse
from tilewright.spatial.parallel.sums import (
    BATCH,
    RoundGroups,
    WorkBudget,
    WorkLimitError,
    count_listed,
    counters_of,
    distinct_rounds,
    list_sums,
)
from tilewright.spatial.program.trace import Shape

if TYPE_CHECKING:
    from tilewright.spatial.parallel.simulation import RoundTime, Simulation

MAX_TIMING_EFFORT = 1 << 34
# Simulating a shorter round is quicker than proving that its cores never contend.
LONG_ROUND_ACCESSES = 1 << 18
# No access that needs links takes the simulator less effort.
_LEAST_ACCESS_EFFORT = 32
_JOURNEY_EFFORT = 64
_ROUND_EFFORT = 1 << 18


class PhaseTime(NamedTuple):
    """The totals over all of a phase's rounds. Both are None if the limit on work was reached."""

    cycles: int | None
    stall_cycles: int | None


@dataclass(frozen=True)
class Timing:
    phases: list[PhaseTime]
    core_stall_cycles: NDArray[Any]


def time_program(program: ParallelProgram) -> Timing:
    """Raises for a conflict if the program's contention is `reject`."""
    timer = _Timer(program)
    times = []
    for phase in program.phases:
        try:
            times.append(timer.time(phase))
        except WorkLimitError:
            times.append(PhaseTime(None, None))
        except RuleError as error:
            raise TilewrightError(f"{program.name}, {error}") from None
    return Timing(times, timer.stalls)


def why_unknown(program: ParallelProgram, timing: Timing) -> str | None:
    for phase, time in zip(program.phases, timing.phases, strict=True):
        if time.cycles is None:
            unchecked = " So is whether it has a conflict." if program.contention == REJECT else ""
            return (
                f"Simulating {phase.path} would pass the limit on work, so its time is unknown.{unchecked} "
                "Put loops that repeat the same journeys around phases, not inside tasks."
            )
    return None


class _Timer:
    def __init__(self, program: ParallelProgram) -> None:
        self._program, self._traffic = program, program.traffic
        self._effort = WorkBudget(MAX_TIMING_EFFORT)
        self._known: dict[object, RoundTime] = {}
        self.stalls = np.zeros(TILES, program.traffic.busy_cycles.dtype)

    @cached_property
    def _simulation(self) -> "Simulation":
        from tilewright.spatial.parallel.simulation import Simulation

        return Simulation(self._program.contention == REJECT, self._effort)

    def time(self, phase: PhaseSite) -> PhaseTime:
        if phase.cores == 1:
            return PhaseTime(sum(int(self._traffic.busy_cycles[use.number]) for use in phase.uses), 0)
        remote = [use for use in phase.uses if not self._traffic.is_local(use)]
        if not remote:
            return PhaseTime(phase.rounds * max(site.steps.accesses for site in phase.tasks), 0)
        rounds = _distinct_rounds(phase, remote, self._effort)
        accesses = sum(int(self._traffic.accesses[use.number]) for use in remote) // phase.rounds
        if accesses >= LONG_ROUND_ACCESSES and self._never_meet(remote, phase):
            return PhaseTime(sum(count * self._slowest(phase, counters) for counters, count, _ in rounds), 0)
        if accesses * _LEAST_ACCESS_EFFORT > MAX_TIMING_EFFORT:
            raise WorkLimitError
        return self._simulate(phase, remote, rounds)

    def _simulate(
        self, phase: PhaseSite, remote: Sequence[TaskUse], rounds: Iterator[tuple[list[int], int, Integers]]
    ) -> PhaseTime:
        from tilewright.spatial.parallel.simulation import Script

        script = Script(phase, {use.number: use for use in remote})
        timed = []
        for counters, count, starts in rounds:
            if (key := script.set_round(starts)) not in self._known:
                self._known[key] = self._simulation.time(script, counters)
            timed.append((count, self._known[key]))
        for count, (_, cores, stalls) in timed:
            self.stalls[cores] += stalls.astype(self.stalls.dtype) * count
        return PhaseTime(
            sum(count * each.cycles for count, each in timed),
            sum(count * sum(each.stalls.tolist()) for count, each in timed),
        )

    def _never_meet(self, remote: Sequence[TaskUse], phase: PhaseSite) -> bool:
        """Whether the rectangles that hold each core's routes are disjoint."""
        cores = np.concatenate([site.task.cores.tiles() for site in phase.tasks])
        low = np.stack(np.divmod(np.arange(TILES), COLUMNS))
        high = low.copy()
        for journeys in follow(remote, self._journey_effort()):
            row, column = np.divmod(journeys.owner, COLUMNS)
            for axis, reached in enumerate((np.where(journeys.kind >= RECEIVE, 0, row), column)):
                np.minimum.at(low[axis], journeys.core, reached)
                np.maximum.at(high[axis], journeys.core, reached)
        (bottom, left), (top, right) = low[:, cores], high[:, cores] + 1
        corners = np.zeros((ROWS + 1, COLUMNS + 1), np.int64)
        for row, column, sign in ((bottom, left, 1), (bottom, right, -1), (top, left, -1), (top, right, 1)):
            np.add.at(corners, (row, column), sign)
        return bool(corners.cumsum(axis=0).cumsum(axis=1).max() == 1)

    def _slowest(self, phase: PhaseSite, counters: Sequence[int]) -> int:
        self._effort.spend(_ROUND_EFFORT)
        busy = np.zeros(TILES, self.stalls.dtype)
        for journeys in follow(phase.uses, self._journey_effort(), counters):
            np.add.at(busy, journeys.core, journeys.accesses.astype(busy.dtype) * journeys.prices()[1])
        return int(busy.max())

    def _journey_effort(self) -> WorkBudget:
        return WorkBudget(self._effort.left // _JOURNEY_EFFORT)


def _distinct_rounds(
    phase: PhaseSite, remote: Sequence[TaskUse], effort: WorkBudget
) -> Iterator[tuple[list[int], int, Integers]]:
    """For each distinct sequence of tiles: its first round's counters, its round count, and the starts."""
    lengths = [loop.length for loop in phase.loops]
    movers = [(use.motion.outer, use.region.period) if _changes_tile(use) else None for use in remote]
    moving = list(dict.fromkeys(filter(None, movers)))
    rounds = distinct_rounds(
        lengths, [outer for outer, _ in moving], [period for _, period in moving], effort
    )
    effort.spend(_JOURNEY_EFFORT * len(rounds.counts) * len(remote))
    shifts = dict(zip(moving, rounds.sums.T, strict=True))
    still = np.zeros(len(rounds.counts), np.int64)
    starts = [
        _least_start(use, shifts[mover] if mover else still)
        for use, mover in zip(remote, movers, strict=True)
    ]
    rounds = RoundGroups(np.stack(starts, axis=1), rounds.counts, rounds.firsts).merged()
    for sums, count, first in zip(rounds.sums, rounds.counts.tolist(), rounds.firsts.tolist(), strict=True):
        yield counters_of(first, lengths), count, sums


def _changes_tile(use: TaskUse) -> bool:
    """Whether the loops around the phase move the operand, and it leaves its block for some core."""
    motion, (block, members) = use.motion, use.region.dealing
    if members == 1 or not any(motion.outer):
        return False
    r, p = np.divmod(np.arange(motion.site.task.cores.size), motion.site.task.cores.shape[0])
    lowest = use.first + motion.of_core.shift + p * motion.per_column + r * motion.per_row
    return int((lowest % block).max()) + motion.of_core.span > block


def _least_start(use: TaskUse, shifts: Integers) -> Integers:
    """For each shift, the lowest start that keeps every word on its tile. Equal rounds then compare equal."""
    (block, _), (shift, _, shape, _) = use.region.dealing, use.motion.of_round
    lowest = (use.first + shift + shifts) % use.region.period
    marks, within = _block_crossings(shape, block), lowest % block
    if marks is not None:
        lowest += marks[np.searchsorted(marks, within, side="right") - 1] - within
    return lowest - shift


@lru_cache(maxsize=16)
def _block_crossings(shape: Shape, block: int) -> Integers | None:
    """The offsets of the lowest word within its block at which some word enters the next block."""
    if block == 1 or count_listed(shape) > BATCH:
        return None
    return np.unique(np.concatenate([-sums % block for sums, _ in list_sums(shape)]))
