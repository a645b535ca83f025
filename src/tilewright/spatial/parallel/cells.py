"""Which cells the regions get, and what touching them costs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.spatial.machine import CELL_FJ, TILE_CELLS, Integers
from tilewright.spatial.parallel.nodes import TILES, DistributedRegion, member_tiles, show_tile
from tilewright.spatial.parallel.sites import RuleError, TaskUse
from tilewright.spatial.parallel.sums import BATCH, WorkBudget, count_listed, list_sums
from tilewright.spatial.program.trace import Shape


def assign_cells(regions: Sequence[DistributedRegion], held: Integers | None = None) -> Iterator[Integers]:
    """Each region's first cell on each of its tiles. The words of each tile are added to `held`."""
    held = np.zeros(TILES, np.int64) if held is None else held
    for index, region in enumerate(regions):
        (block, count), (turns, rest) = region.dealing, divmod(region.words, region.period)
        members = np.arange(count)
        tiles = member_tiles(members, *region.tiles.numbering)
        firsts = held[tiles]
        held[tiles] += turns * block + np.clip(rest - members * block, 0, block)
        if held[fullest := tiles[held[tiles].argmax()]] > TILE_CELLS:
            raise RuleError(
                f"regions[{index}]: with {region.name!r}, tile {show_tile(fullest)} holds {held[fullest]:,} "
                f"words, and a tile has {TILE_CELLS:,}. Spread the regions over more tiles."
            )
        yield firsts


def words_held(regions: Sequence[DistributedRegion]) -> Integers:
    """The number of words on each tile. Regions that overfill a tile are refused."""
    held = np.zeros(TILES, np.int64)
    for _ in assign_cells(regions, held):
        pass
    return held


def price_cells(
    regions: Sequence[DistributedRegion], uses: Sequence[TaskUse], dtype: Any, effort: WorkBudget
) -> NDArray[Any]:
    """The energy of the cells that each use touches."""
    groups: dict[str, dict[Shape, list[tuple[int, int, int]]]] = defaultdict(lambda: defaultdict(list))
    for use in uses:
        shift, _, shape, repeats = use.motion.whole
        groups[use.region.name][shape].append((use.number, use.first + shift, repeats))
    energy = np.zeros(len(uses), dtype)
    for region, firsts in zip(regions, assign_cells(regions), strict=True):
        block, members = region.dealing
        for shape, rows in groups[region.name].items():
            numbers, starts, repeats = np.array(rows, np.int64).T
            starts, which = np.unique(starts, return_inverse=True)
            effort.spend(len(starts) * count_listed(shape))
            totals = np.zeros(len(starts), dtype)
            for sums, weights in list_sums(shape):
                for first in range(0, len(starts), batch := BATCH // len(sums)):
                    blocks, within = np.divmod(starts[first : first + batch, None] + sums, block)
                    turn, member = np.divmod(blocks, members)
                    prices = CELL_FJ[firsts[member] + turn * block + within]
                    totals[first : first + batch] += prices @ weights.astype(dtype)
            energy[numbers] = totals[which] * repeats
    return energy
