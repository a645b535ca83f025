"""How often each core reaches each tile through each operand, without expanding any loop.

Operands of one shape are followed together, so a long text of small phases costs little more than a short
one.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.spatial.machine import COLUMNS, HOP_FJ, Integers
from tilewright.spatial.parallel.nodes import DistributedRegion, member_tiles
from tilewright.spatial.parallel.sites import READ, RECEIVE, TaskUse
from tilewright.spatial.parallel.sums import BATCH, WorkBudget, count_listed, list_sums, merge
from tilewright.spatial.program.trace import Shape

_PORT_LINK_FJ = 64


class Journeys(NamedTuple):
    """Parallel arrays: a use's number and kind, a core's tile, the owner's tile, and how many accesses."""

    use: Integers
    kind: Integers
    core: Integers
    owner: Integers
    accesses: Integers

    def prices(self) -> tuple[Integers, Integers]:
        """The energy of one such access, less its cell's, and its cycles when nothing competes."""
        (row, column), (owner_row, owner_column) = divmod(self.core, COLUMNS), divmod(self.owner, COLUMNS)
        links = abs(column - owner_column) + abs(row - owner_row)
        tape = self.kind >= RECEIVE
        cycles = np.where((self.kind == READ) | (links == 0), 2 * links + 1, links + 2)
        energy = np.where(tape, HOP_FJ // 2 * row + _PORT_LINK_FJ, HOP_FJ * links)
        return energy, np.where(tape, row + 2, cycles)


def follow(
    uses: Iterable[TaskUse], effort: WorkBudget, counters: Sequence[int] | None = None
) -> Iterator[Journeys]:
    """The journeys of all rounds, or only of the round with these counters."""
    groups: dict[tuple[DistributedRegion, Shape], list[tuple[int, ...]]] = defaultdict(list)
    for number, kind, region, first, motion, _, _ in uses:
        shift, _, shape, repeats = motion.of_core if counters is None else motion.of_core_in_round
        start, cores = first + shift + motion.moved(counters or ()), motion.site.task.cores
        groups[region, shape].append(
            (cores.size, number, kind, start, repeats, motion.per_column, motion.per_row, *cores.numbering)
        )
    for (region, shape), rows in groups.items():
        effort.spend(count_listed(shape))
        table = np.array(rows, np.int64).T
        for sums, weights in list_sums(shape):
            yield from _follow_sums(region, table, *merge(sums % region.period, weights), effort)


def _follow_sums(
    region: DistributedRegion, table: Integers, sums: Integers, weights: Integers, effort: WorkBudget
) -> Iterator[Journeys]:
    """Visits each core's words one by one, or a block at a time if that takes fewer steps."""
    block, _ = region.dealing
    edges = np.arange(sums[0] // block, sums[-1] // block + 3) * block
    below = np.append(0, np.cumsum(weights))
    steps, ends = min(len(sums), len(edges)), np.cumsum(table[0])
    effort.spend(int(ends[-1]) * steps)
    for first in range(0, ends[-1], batch := max(1, BATCH // steps)):
        index = np.arange(first, min(first + batch, ends[-1]))
        which = np.searchsorted(ends, index, side="right")
        size, number, kind, start, repeats, per_column, per_row, *numbering = table[:, which]
        member = index - ends[which] + size
        r, p = np.divmod(member, numbering[1])
        start = (start + p * per_column + r * per_row)[:, None]
        if len(sums) <= len(edges):
            words, counts = start + sums, np.broadcast_to(weights, (len(index), len(sums)))
        else:
            bounds = edges - start % block
            words, counts = start + bounds[:, :-1], np.diff(below[np.searchsorted(sums, bounds)], axis=1)
        row, step = np.nonzero(counts)
        core = member_tiles(member, *numbering)[row]
        owner = region.owners(words[row, step])
        yield Journeys(number[row], kind[row], core, owner, counts[row, step] * repeats[row])
