"""The blocks of a product of tiled matrices, and the memory and reading that they need.

Blocks depend on shapes, element types and `memory` alone, so an edit moves no cut. Panels also depend on
how narrow the values are.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain
from math import gcd, prod
from typing import Any

from tilewright.arithmetic.elements import ElementType, narrowest_type
from tilewright.arithmetic.systems import INT32, NumberSystem
from tilewright.formats.units import MIB
from tilewright.gemm import costs
from tilewright.gemm.blocks import Block, ceil_div, cut
from tilewright.gemm.grid import row_padding
from tilewright.gemm.kernel.workspace import LEAST_WORKSPACE_BYTES, useful_workspace_bytes
from tilewright.gemm.operands import effort_of
from tilewright.gemm.plan import MAX_LANES, within_budget
from tilewright.store.grid import Grid, power_of_two_below, tile_side
from tilewright.store.tiled import TileLayout

_BANDS = 8  # So many keep the edit of a row local.
_EFFICIENT_ROWS = 1024  # A lower block gains less from Strassen's method.
_LEAST_SIDE = 64
_LEAST_STEPS = 16  # Along the diagonal of a large block.
# A result's tiles are wide, so that its rows can be hashed and published from few of them at a time.
_WIDEST_TILE = 4096
_USEFUL_DEPTH = 2048
_USEFUL_PANEL_ELEMENTS = 1 << 22
_LEAST_SLICES = 8
_RESERVE = MIB
_BYTES_PER_TILE = 256  # Its digest, in every form that a step holds at once.
_LANES_SHARE = 6  # The lanes take this part of the budget. The rest makes blocks larger.


@dataclass(frozen=True)
class TiledPlan:
    """A block's sums stay in memory while panels pass by. A panel of the whole depth serves several blocks.

    If `is_symmetric`, left is the transpose of right, and the blocks below the diagonal are left out.
    """

    left: TileLayout
    right: TileLayout
    system: NumberSystem
    memory: int
    is_symmetric: bool = False
    block_rows: int = 1
    block_columns: int = 1
    left_depth: int = 1
    right_depth: int = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return *self.left.shape, self.right.shape[1]

    @cached_property
    def sums(self) -> ElementType:
        bound = self.shape[1] * self.left.extent.magnitude * self.right.extent.magnitude
        return self.system.dtype or narrowest_type(0, bound)

    @property
    def effort(self) -> int:
        return effort_of(self.left.dtype, self.right.dtype, self.sums, self.system.explicit_modulus)

    @cached_property
    def output_grid(self) -> Grid:
        """Its tiles divide the blocks."""
        shape = rows, columns = self.shape[::2]
        area = tile_side(shape, self.sums.itemsize) ** 2

        def dividing(block: int, whole: int, most: int) -> int:
            return min(whole, most) if block == whole else gcd(block, most)

        width = dividing(self.block_columns, columns, max(_WIDEST_TILE, power_of_two_below(area // rows)))
        return Grid(shape, (dividing(self.block_rows, rows, power_of_two_below(area // width)), width))

    @property
    def is_tall(self) -> bool:
        """Whether this is XᵀX for an X to which rows are likely to be appended."""
        return self.is_symmetric and self.shape[1] >= _LEAST_SLICES * self._first_depth

    @property
    def _first_depth(self) -> int:
        return max(power_of_two_below(2 * self.shape[0] - 1), self.right.grid.tile[0])

    @property
    def layer_cost(self) -> int:
        """That of one value of k in a block."""
        return costs.MULTIPLY_ADD * self.effort * self.block_rows * self.block_columns

    @property
    def longest_block(self) -> int:
        """A kill may lose seconds, or a small part of a long job."""
        total = costs.MULTIPLY_ADD * self.effort * prod(self.shape) // (1 + self.is_symmetric)
        return min(max(costs.LONGEST_BLOCK, total // costs.LEAST_LONG_BLOCKS), costs.LONGEST_BLOCK_OF_ALL)

    @cached_property
    def slices(self) -> list[range]:
        """Cuts of the depth. Those of a tall X double now and then, and never move when rows are appended."""
        rest = range(self.shape[1])
        if not self.is_tall:
            is_whole = self.layer_cost * len(rest) <= self.longest_block
            depth = max(power_of_two_below(self.longest_block // self.layer_cost), self.right.grid.tile[0])
            return [rest] if is_whole else list(cut(rest, depth))
        slices, size = [], self._first_depth
        while rest:
            doubled = 2 * size * (self.layer_cost + costs.BYTE_READ * self.block_columns)
            before = _LEAST_SLICES if doubled <= costs.LONGEST_BLOCK else 2 * costs.LEAST_LONG_BLOCKS
            if rest.start >= before * size and doubled <= costs.LONGEST_BLOCK_OF_ALL:
                size *= 2
            slices.append(rest[:size])
            rest = rest[size:]
        return slices

    @cached_property
    def places(self) -> list[tuple[range, range]]:
        """The rows and columns of the blocks, in the order that keeps a whole panel in use the longest."""
        rows, depth, columns = self.shape
        bands, strips = cut(range(rows), self.block_rows), list(cut(range(columns), self.block_columns))
        places = [(band, strip) for band in bands for strip in strips]
        if self.is_symmetric:
            places = [(band, strip) for band, strip in places if band.start <= strip.start]
        keeps_right = self.right_depth == depth and (
            self.left_depth < depth or self.block_columns > self.block_rows
        )
        return sorted(places, key=lambda place: place[1].start) if keeps_right else places

    @property
    def block_count(self) -> int:
        return len(self.places) * len(self.slices)

    def blocks(self) -> Iterator[Block]:
        return (Block(rows, depth, columns) for rows, columns in self.places for depth in self.slices)

    def shares_of_blocks(self, count: int) -> list[list[int]]:
        """For each of so many equal parts of the work, the indices of the blocks whose middles lie in it."""
        volumes = list(map(self.volume, self.blocks()))
        shares: list[list[int]] = [[] for _ in range(count)]
        total = sum(volumes)
        for index, (end, volume) in enumerate(zip(accumulate(volumes), volumes, strict=True)):
            shares[(2 * end - volume) * count // (2 * total)].append(index)
        return shares

    def parts(self, rows: range, columns: range) -> Iterator[tuple[slice, slice]]:
        """What is computed of a block. On the diagonal that is the squares which cover the upper half."""
        if self.is_symmetric and rows == columns:
            step = max(_EFFICIENT_ROWS // 4, power_of_two_below(len(rows) // _LEAST_STEPS))
            return _upper_half(0, len(rows), step)
        return iter([(slice(0, len(rows)), slice(0, len(columns)))])

    def volume(self, block: Block) -> int:
        parts = self.parts(block.rows, block.columns)
        return len(block.depth) * sum(len(block.rows[a]) * len(block.columns[b]) for a, b in parts)

    @property
    def sum_elements(self) -> int:
        return self.block_rows * (self.block_columns + row_padding(self.sums, self.block_columns))

    @property
    def panel_bytes(self) -> tuple[int, int]:
        left, right = (each.extent.narrow_type.itemsize for each in (self.left, self.right))
        return left * self.block_rows * self.left_depth, right * self.right_depth * self.block_columns

    @cached_property
    def _tile_bytes(self) -> int:
        """What a lane needs for reading a tile, or for storing one."""
        result = tile_side(self.shape[::2], self.sums.itemsize) ** 2 * self.sums.itemsize
        return max(self.left.tile_bytes, self.right.tile_bytes, 4 * result)

    @property
    def lane_workspace_bytes(self) -> int:
        useful = useful_workspace_bytes(self.sums, self.system.explicit_modulus)
        return max(LEAST_WORKSPACE_BYTES, min(useful, self.memory // (2 * _LANES_SHARE)))

    @property
    def max_lanes(self) -> int:
        lane = 2 * LEAST_WORKSPACE_BYTES + self._tile_bytes
        return max(2, min(MAX_LANES, self.memory // (_LANES_SHARE * lane)))

    @property
    def workspace_bytes(self) -> int:
        """It is shared out among the lanes that run."""
        share = min(self.max_lanes * self.lane_workspace_bytes, self.memory // _LANES_SHARE)
        return max(share, self.max_lanes * LEAST_WORKSPACE_BYTES)

    @property
    def fixed_bytes(self) -> int:
        tiles = self.left.grid.tile_count + self.right.grid.tile_count + self.output_grid.tile_count
        return _RESERVE + _BYTES_PER_TILE * tiles + self.workspace_bytes + self.max_lanes * self._tile_bytes

    @property
    def certified_peak_bytes(self) -> int:
        return self.fixed_bytes + self.sums.itemsize * self.sum_elements + sum(self.panel_bytes)

    def elements_read(self, blocks: Iterator[Block]) -> tuple[int, int]:
        """Those of the left and of the right tiles that one process reads for these blocks."""
        counts, held = [0, 0], [(range(0), range(0))] * 2
        for block in blocks:
            sides = (
                (self.left.grid, block.rows, self.left_depth),
                (self.right.grid.transposed(), block.columns, self.right_depth),
            )
            for side, (grid, span, step) in enumerate(sides):
                if held[side] != (span, block.depth) or len(block.depth) > step:
                    depth = sum(_covered(grid, 1, panel) for panel in cut(block.depth, step))
                    counts[side] += _covered(grid, 0, span) * depth
                held[side] = span, block.depth
        return counts[0], counts[1]

    def document(self) -> dict[str, Any]:
        """plan.json."""
        left, right = self.elements_read(self.blocks())
        return {
            "format": "tilewright.plan/1",
            "schedule": "grid",
            "shape": list(self.shape),
            **(self.system.settings if self.system != INT32 else {}),
            "memory": self.memory,
            "certified_peak_bytes": self.certified_peak_bytes,
            "bytes_read_bound": left * self.left.dtype.itemsize + right * self.right.dtype.itemsize,
            "max_lanes": self.max_lanes,
            "block_rows": self.block_rows,
            "block_depth": max(map(len, self.slices)),
            "block_columns": self.block_columns,
            "block_count": self.block_count,
            "left_panel": [self.block_rows, self.left_depth],
            "right_panel": [self.right_depth, self.block_columns],
            **({"first_block_depth": len(self.slices[0])} if self.is_tall else {}),
            "symmetric": self.is_symmetric,
        }


def make_tiled_plan(
    left: TileLayout, right: TileLayout, system: NumberSystem, memory: int, is_symmetric: bool
) -> TiledPlan:
    return within_budget(memory, lambda budget: _best(TiledPlan(left, right, system, budget, is_symmetric)))


def _best(base: TiledPlan) -> TiledPlan | None:
    rows, _, columns = base.shape
    if base.is_symmetric:
        sizes = [
            (side, side) for side in _sizes(rows, rows if base.is_tall else max(_EFFICIENT_ROWS, rows // 2))
        ]
    else:
        heights = _sizes(rows, max(_EFFICIENT_ROWS, ceil_div(rows, _BANDS)))
        sizes = [(height, width) for height in heights for width in _sizes(columns, columns)]
    plans = (replace(base, block_rows=height, block_columns=width) for height, width in sizes)
    best = min((plan for plan in plans if _fits(plan)), key=_cost, default=None)
    return best and _with_panels(
        best, best.left.extent.narrow_type.itemsize, best.right.extent.narrow_type.itemsize
    )


def _sizes(whole: int, most: int) -> list[int]:
    """Powers of two and then multiples of the widest tile, or the whole."""
    small = (_LEAST_SIDE << power for power in range((_WIDEST_TILE // _LEAST_SIDE).bit_length()))
    large = (_WIDEST_TILE * odd << power for power in range(whole.bit_length()) for odd in (1, 3, 5, 7))
    sizes = {size for size in chain(small, large) if size < whole} | {whole}
    return sorted((size for size in sizes if size <= most), reverse=True)


def _room(plan: TiledPlan) -> int:
    """For the panels. The index of a tall X grows with it, so it gets a share that does not."""
    fixed = max(plan.fixed_bytes, plan.memory // 2) if plan.is_tall else plan.fixed_bytes
    return plan.memory - fixed - plan.sums.itemsize * plan.sum_elements


def _least_depth(plan: TiledPlan) -> int:
    return min(plan.shape[1], plan.left.grid.tile[1], plan.right.grid.tile[0])


def _fits(plan: TiledPlan) -> bool:
    layer = plan.block_rows * plan.left.dtype.itemsize + plan.block_columns * plan.right.dtype.itemsize
    return layer * _least_depth(plan) <= _room(plan)


def _with_panels(plan: TiledPlan, left_width: int, right_width: int) -> TiledPlan:
    """The panel that saves the more reading spans the whole depth, if it can. The other is a useful depth."""
    (rows, depth, columns), room, least = plan.shape, _room(plan), _least_depth(plan)
    left, right = left_width * plan.block_rows, right_width * plan.block_columns
    useful = max(_USEFUL_DEPTH, least, power_of_two_below(_USEFUL_PANEL_ELEMENTS // plan.block_columns))
    bands, strips = ceil_div(rows, plan.block_rows), ceil_div(columns, plan.block_columns)

    def deepest(room: int, layer: int) -> int:
        fitting = min(useful, room // layer)
        return depth if fitting >= depth else fitting // least * least

    choices = [(0, (deepest(room, left + right),) * 2)]
    if len(plan.slices) == 1 and (bands, strips) != (1, 1):
        choices.append((left_width * rows * (strips - 1), (depth, deepest(room - left * depth, right))))
        choices.append((right_width * columns * (bands - 1), (deepest(room - right * depth, left), depth)))
    _, (left_depth, right_depth) = max(
        (each for each in choices if min(each[1]) > 0), key=lambda each: each[0]
    )
    return replace(plan, left_depth=left_depth, right_depth=right_depth)


def _cost(plan: TiledPlan) -> int:
    """Of all but the arithmetic, for values of one byte. That of a tall X must not depend on its length."""
    rows, depth, columns = plan.shape
    bands, strips = ceil_div(rows, plan.block_rows), ceil_div(columns, plan.block_columns)
    if plan.is_tall:
        return bands + plan.layer_cost * len(plan.slices[0]) // costs.LONGEST_BLOCK * rows
    panels = _with_panels(plan, 1, 1)
    left = _covered(plan.left.grid, 0, range(plan.block_rows)) * bands
    right = _covered(plan.right.grid, 1, range(plan.block_columns)) * strips
    by_bands = left * (1 if panels.left_depth == depth else strips) + right * bands
    by_strips = left * strips + right * (1 if panels.right_depth == depth else bands)
    packed = plan.effort * (rows * strips + columns * bands)
    stored = costs.ELEMENT_CHECKPOINTED * plan.sums.itemsize // 4 * rows * columns * (len(plan.slices) - 1)
    return (
        depth * (costs.BYTE_READ * min(by_bands, by_strips) + costs.ELEMENT_PACKED // 2 * packed)
        + costs.BLOCK * bands * strips * len(plan.slices)
        + costs.BYTE_READ * plan.sums.itemsize * plan.sum_elements  # Memory costs time when first touched.
        + stored * len(plan.slices) ** 2
    )


def _upper_half(start: int, stop: int, step: int) -> Iterator[tuple[slice, slice]]:
    """Halves it again and again, as large squares gain the most from Strassen's method."""
    if stop - start <= step:
        yield slice(start, stop), slice(start, stop)
        return
    middle = start + ceil_div(stop - start, step) // 2 * step
    yield slice(start, middle), slice(middle, stop)
    yield from chain(_upper_half(start, middle, step), _upper_half(middle, stop, step))


def _covered(grid: Grid, axis: int, span: range) -> int:
    """The rows or columns of the tiles under a span."""
    tiles = grid.under(axis, span)
    return grid.span(axis, tiles[-1]).stop - grid.span(axis, tiles[0]).start
