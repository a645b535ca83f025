"""Chooses the grid schedule's blocks: the cheapest that fit, and are short enough to redo after a kill."""

from collections.abc import Iterator
from itertools import count
from math import inf, prod

from tilewright.arithmetic.elements import ElementType
from tilewright.gemm import costs
from tilewright.gemm.blocks import KEY_BYTES, Tiling, ceil_div, frame_shape
from tilewright.gemm.operands import Operands

# Eight bands keep the edit of a row local. Bands of fewer rows than this would mostly wait for reading.
_BANDS = 8
_EFFICIENT_ROWS = 512
_ALIGNMENT = 64
_PAGE_BYTES = 4096
_PADDING_BYTES = 192
# A right panel this deep gains nothing from growing out of the cache, unless it is then the only one.
_DEEP_PANEL = 2048
_CACHED_PANEL_ELEMENTS = 1 << 20


def choose_tiling(operands: Operands, memory: int) -> Tiling | None:
    """The best tiling whose `memory_bytes` are `memory` at most."""
    rows, _, columns = operands.shape
    tallest = min(rows, max(_EFFICIENT_ROWS, _aligned(ceil_div(rows, _BANDS))))
    best_cost, best = inf, None
    for block_columns in _sizes(columns, columns):
        for block_rows in _sizes(rows, tallest):
            if best_cost <= _least_cost(operands, block_rows, block_columns):
                break
            for cost, tiling in _priced_tilings(operands, block_rows, block_columns, memory):
                if cost < best_cost:
                    best_cost, best = cost, tiling
    return best


def row_padding(sums: ElementType, columns: int) -> int:
    """Rows a whole number of pages apart would compete for the same few cache sets."""
    return ceil_div(_PADDING_BYTES, sums.itemsize) if columns * sums.itemsize % _PAGE_BYTES == 0 else 0


def deepest_useful_panel(columns: int) -> int:
    return max(_DEEP_PANEL, _CACHED_PANEL_ELEMENTS // columns)


def _priced_tilings(
    operands: Operands, block_rows: int, block_columns: int, memory: int
) -> Iterator[tuple[int, Tiling]]:
    """Blocks span the whole depth unless that makes them too long. Overlong ones cost more in proportion."""
    rows, depth, columns = operands.shape
    # Each slice of depth stores a whole set of sums: allow them twice the inputs' size on disk.
    most_slices = min(depth, max(1, 2 * depth * (rows + columns) // (rows * columns)))
    for slices in _doubling(most_slices):
        shortest = 0
        for tiling in _panel_choices(operands, (block_rows, ceil_div(depth, slices), block_columns), memory):
            cost = _cost(tiling)
            block_cost = cost // tiling.block_count
            shortest = min(shortest or block_cost, block_cost)
            yield cost * max(block_cost, costs.LONGEST_BLOCK) // costs.LONGEST_BLOCK, tiling
        if shortest <= costs.LONGEST_BLOCK:
            return


def _panel_choices(operands: Operands, block: tuple[int, int, int], memory: int) -> Iterator[Tiling]:
    """For each depth of right panel, the deepest left panel that fits beside it."""
    rows, depth, columns = block
    left, right, sums = operands.element_bytes
    padding = row_padding(operands.sums, columns)
    room = memory - KEY_BYTES * operands.stacking.count * prod(map(ceil_div, operands.shape, block))
    room -= sums * rows * (columns + padding)
    for right_depth in _doubling(depth):
        if right_depth * (left * rows + right * columns) > room:
            return
        if deepest_useful_panel(columns) < right_depth < depth:
            continue
        fitting = (room - right * right_depth * columns) // (left * rows)
        left_depth = depth if fitting >= depth else fitting // right_depth * right_depth
        even_depth = ceil_div(ceil_div(depth, ceil_div(depth, left_depth)), right_depth) * right_depth
        yield Tiling(operands, *block, min(depth, even_depth), right_depth, columns, padding)


def _cost(tiling: Tiling) -> int:
    operands = tiling.operands
    area = prod(operands.stored_shape)
    bands, slices, strips = tiling.counts
    panels = slices * ceil_div(tiling.block_depth, tiling.right_panel_depth)
    # Outside int32, each panel ends with the reconstruction of every sum.
    updated = costs.ELEMENT_UPDATED * (1 if operands.effort == 1 else 3 * operands.effort)
    return (
        _least_cost(operands, tiling.block_rows, tiling.block_columns)
        + costs.BYTE_READ * tiling.read_bound
        + updated * area * panels
        + costs.ELEMENT_CHECKPOINTED * operands.output_bytes // 4 * (slices - 1)
        + costs.PANEL * bands * strips * panels
        + costs.BLOCK * bands * strips * (slices - 1)
        + costs.BYTE_READ * tiling.memory_bytes  # Memory costs time when it is first touched.
    )


def _least_cost(operands: Operands, block_rows: int, block_columns: int) -> int:
    """A lower bound on the cost with blocks of this size, for any panels. It grows as blocks shrink."""
    rows, depth, columns = operands.shape
    bands, strips = ceil_div(rows, block_rows), ceil_div(columns, block_columns)
    return operands.stacking.count * (
        costs.MULTIPLY_ADD * operands.effort * rows * depth * columns
        + costs.ELEMENT_PACKED * operands.effort * depth * (rows * strips + columns * bands)
        + costs.ELEMENT_CHECKPOINTED * operands.sums.itemsize // 4 * rows * columns
        + costs.FRAME * strips * ceil_div(rows, frame_shape(columns, operands.sums)[0])
        + costs.BLOCK * bands * strips
    )


def _sizes(whole: int, largest: int) -> list[int]:
    """Falling lengths to try: even shares of `whole`, and powers of two, which line up with chunks."""
    shares = {_aligned(ceil_div(whole, parts * odd)) for parts in _doubling(whole) for odd in (1, 3, 5)}
    return sorted((size for size in {largest, *shares, *_doubling(whole)} if size <= largest), reverse=True)


def _aligned(size: int) -> int:
    return ceil_div(size, _ALIGNMENT) * _ALIGNMENT if size > 4 * _ALIGNMENT else size


def _doubling(limit: int) -> Iterator[int]:
    """1, 2, 4 and so on, ending with `limit` itself."""
    for exponent in count():
        yield min(1 << exponent, limit)
        if 1 << exponent >= limit:
            return
