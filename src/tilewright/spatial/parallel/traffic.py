"""What a program's journeys add up to. None of it depends on timing or on the order of the regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.spatial.machine import COLUMNS, ROWS
from tilewright.spatial.parallel.journeys import Journeys, follow
from tilewright.spatial.parallel.nodes import TILES
from tilewright.spatial.parallel.sites import RECEIVE, SEND, WRITE, TaskUse
from tilewright.spatial.parallel.sums import WorkBudget

DIRECTIONS = ("east", "west", "north", "south")
_DEAREST_ACCESS_FJ = 1 << 17


@dataclass(frozen=True)
class Traffic:
    """Totals by use, by the tile of the issuing core, and by link. They are Python integers where need be.

    `link_words[direction, row + 1, column]` counts what leaves a tile that way. Ports lie in row −1.
    """

    accesses: NDArray[Any]
    travel_fj: NDArray[Any]
    busy_cycles: NDArray[Any]
    leaves_tile: NDArray[np.bool_]
    core_busy_cycles: NDArray[Any]
    link_words: NDArray[Any]

    def is_local(self, use: TaskUse) -> bool:
        """Whether the operand never needs a link."""
        return use.kind < RECEIVE and not self.leaves_tile[use.number]


def total_traffic(uses: Sequence[TaskUse], effort: WorkBudget) -> Traffic:
    counts = [use.motion.whole.size * use.motion.whole.repeats for use in uses]
    dtype = np.int64 if sum(counts) * _DEAREST_ACCESS_FJ < 1 << 63 else object
    travel, busy, core_busy = (np.zeros(size, dtype) for size in (len(uses), len(uses), TILES))
    leaves_tile = np.zeros(len(uses), bool)
    changes = np.zeros((len(DIRECTIONS), ROWS + 2, COLUMNS + 1), dtype)
    for journeys in follow(uses, effort):
        accesses, (energy, cycles) = journeys.accesses.astype(dtype), journeys.prices()
        np.add.at(travel, journeys.use, accesses * energy)
        np.add.at(busy, journeys.use, accesses * cycles)
        np.add.at(core_busy, journeys.core, accesses * cycles)
        leaves_tile[journeys.use[journeys.core != journeys.owner]] = True
        _mark_routes(changes, Journeys(*(part[energy > 0] for part in journeys)))
    links = np.concatenate([changes[:2].cumsum(axis=2), changes[2:].cumsum(axis=1)])
    return Traffic(np.array(counts, dtype), travel, busy, leaves_tile, core_busy, links)


def _mark_routes(changes: NDArray[Any], journeys: Journeys) -> None:
    """Note where each route's words join a line of links and where they leave it."""
    kind, accesses = journeys.kind, journeys.accesses.astype(changes.dtype)
    row, column = divmod(journeys.core + COLUMNS, COLUMNS)
    far_row, far_column = divmod(journeys.owner + COLUMNS, COLUMNS)
    far_row[kind >= RECEIVE] = 0
    outward = accesses * ((kind != RECEIVE).astype(np.int64) + (kind == WRITE))
    back = accesses * ((kind != WRITE) & (kind != SEND))
    _mark_legs(changes[:2], row, column, far_column, outward, back)
    _mark_legs(changes[2:].swapaxes(1, 2), far_column, row, far_row, outward, back)


def _mark_legs(changes: NDArray[Any], line: Any, start: Any, end: Any, outward: Any, back: Any) -> None:
    low, high, rising = np.minimum(start, end), np.maximum(start, end), start < end
    # Links are named by the tile that they leave, which is one further for those that run backwards.
    for backwards, words in enumerate((np.where(rising, outward, back), np.where(rising, back, outward))):
        np.add.at(changes[backwards], (line, low + backwards), words)
        np.subtract.at(changes[backwards], (line, high + backwards), words)
