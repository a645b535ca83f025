"""The proof that within a phase no core writes a word that another touches.

Operands that stay on their own tiles cannot meet. The others are compared word by word, once for each way in
which the loops around the phase move them against each other.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np

from tilewright.spatial.machine import Integers
from tilewright.spatial.parallel.nodes import member_tiles
from tilewright.spatial.parallel.sites import WRITING, PhaseSite, RuleError, TaskUse
from tilewright.spatial.parallel.sums import (
    BATCH,
    Footprint,
    WorkBudget,
    count_listed,
    counters_of,
    distinct_rounds,
    list_sums,
    solve,
)
from tilewright.spatial.parallel.traffic import Traffic

_USE_EFFORT = 1 << 13
# As a period, it keeps apart any two distances within the chip's memory.
_NO_PERIOD = 1 << 32


class _Reach(NamedTuple):
    """The words that a task's first core touches through a use: `footprint`, counted from `start`."""

    use: TaskUse
    start: int
    footprint: Footprint

    def bounds(self) -> tuple[int, int]:
        """The range of words that all of the task's cores touch together."""
        motion = self.use.motion
        moves = [stride * (length - 1) for stride, length in motion.axes[motion.depth : motion.depth + 2]]
        low = self.start + self.footprint.shift
        high = low + self.footprint.span
        return low + sum(min(0, move) for move in moves), high + sum(max(0, move) for move in moves)


class _Race(NamedTuple):
    word: int
    writer: int
    other: int
    reach: _Reach


def check_races(phase: PhaseSite, traffic: Traffic, effort: WorkBudget) -> None:
    if phase.cores == 1:
        return
    regions: dict[str, dict[object, TaskUse]] = defaultdict(dict)
    for use in phase.uses:
        regions[use.region.name].setdefault((use.kind in WRITING, use.first, use.motion), use)
    for distinct in regions.values():
        uses = sorted(distinct.values(), key=lambda use: use.kind not in WRITING)
        if uses[0].kind in WRITING and any(traffic.leaves_tile[use.number] for use in uses):
            for counters in _representative_rounds(phase, uses, effort):
                reaches = [
                    _Reach(use, use.first + use.motion.moved(counters), use.motion.of_core_in_round)
                    for use in uses
                ]
                if race := _find_race(reaches, effort):
                    raise _race_error(race, reaches, counters)


def _representative_rounds(
    phase: PhaseSite, uses: Sequence[TaskUse], effort: WorkBudget
) -> Iterator[list[int]]:
    """The counters of the rounds to check. If any round has a race, one of these has."""
    lengths = [loop.length for loop in phase.loops]
    yield [0] * len(lengths)
    together: dict[tuple[int, ...], list[_Reach]] = defaultdict(list)
    for use in uses:
        together[use.motion.outer].append(_Reach(use, use.first, use.motion.of_core_in_round))
    if len(together) == 1 or not _find_race(
        [_Reach(use, use.first, use.motion.of_core) for use in uses], effort
    ):
        return
    base = uses[0].motion.outer
    relative = [[stride - own for stride, own in zip(outer, base, strict=True)] for outer in together]
    rounds = distinct_rounds(lengths, relative, [_NO_PERIOD] * len(relative), effort)
    shifts = (rounds.sums + _NO_PERIOD // 2) % _NO_PERIOD - _NO_PERIOD // 2
    bounds = [np.array([reach.bounds() for reach in reaches]) for reaches in together.values()]
    lows, highs = shifts + [each.min() for each in bounds], shifts + [each.max() for each in bounds]
    meet = (np.sort(lows, axis=1)[:, 1:] < np.sort(highs, axis=1)[:, :-1]).sum(axis=1) > 0
    for index in rounds.firsts[1:][meet[1:]].tolist():
        effort.spend(_USE_EFFORT * len(uses))
        yield counters_of(index, lengths)


def _find_race(reaches: Sequence[_Reach], effort: WorkBudget) -> _Race | None:
    """The writes must come first in `reaches`."""
    bounds = np.array([reach.bounds() for reach in reaches])
    written = bounds[[reach.use.kind in WRITING for reach in reaches]]
    near = (bounds[:, 0] < written.max()) & (written.min() < bounds[:, 1])
    low = bounds[near].min()
    # Each word's writer, as its tile plus one. Untouched pages of the array take no memory.
    writers = np.zeros(bounds[near].max() - low, np.uint16)
    # A table of literals is a long run of uses that differ only in their starts.
    for (writes, _), run in groupby(
        compress(reaches, near), lambda reach: (reach.use.kind in WRITING, reach.use.motion)
    ):
        alike = list(run)
        for which, cores, words in _touches(alike, effort):
            found = writers[words - low]
            if writes:
                writers[words - low] = cores + 1
                found = np.where((found == 0) | (found == cores + 1), writers[words - low], found)
            if (wrong := (found != 0) & (found != cores + 1)).any():
                row, step = np.argwhere(wrong)[0]
                return _Race(
                    int(words[row, step]), int(found[row, step]) - 1, int(cores[row, 0]), alike[which[row, 0]]
                )
    return None


def _touches(alike: Sequence[_Reach], effort: WorkBudget) -> Iterator[tuple[Integers, Integers, Integers]]:
    """Batches of rows: an index into reaches of one motion, a core's tile, and the words that it touches."""
    motion, (shift, _, shape, _) = alike[0].use.motion, alike[0].footprint
    cores, starts = motion.site.task.cores, np.array([reach.start + shift for reach in alike])
    rows = len(alike) * cores.size
    effort.spend(rows * count_listed(shape))
    for sums, _ in list_sums(shape):
        for first in range(0, rows, batch := BATCH // len(sums)):
            which, members = np.divmod(np.arange(first, min(first + batch, rows))[:, None], cores.size)
            r, p = np.divmod(members, cores.shape[0])
            words = starts[which] + p * motion.per_column + r * motion.per_row + sums
            yield which, member_tiles(members, *cores.numbering), words


def _race_error(race: _Race, reaches: Sequence[_Reach], counters: list[int]) -> RuleError:
    def arrival(reach: _Reach, core: int) -> list[int] | None:
        motion = reach.use.motion
        cores = motion.site.task.cores
        for member in np.flatnonzero(cores.tiles() == core).tolist():
            outer = [*counters, *divmod(member, cores.shape[0])]
            inner = solve(motion.axes[len(outer) :], race.word - reach.use.first - motion.moved(outer))
            return None if inner is None else outer + inner
        return None

    write, wrote = next((reach.use, found) for reach in reaches if (found := arrival(reach, race.writer)))
    other, touched = race.reach.use, arrival(race.reach, race.other) or []
    return RuleError(
        f"{write.path}: a race. In one phase, {write.describe(wrote)} writes {write.describe_word(wrote)}, "
        f"and {other.describe(touched)} {'writes' if other.kind in WRITING else 'reads'} it in {other.path}. "
        "Put the two accesses in different phases, or give each core its own word."
    )
