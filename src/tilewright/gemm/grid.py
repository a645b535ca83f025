"""Chooses the blocks of the grid schedule: the cheapest that fit, and that a kill can afford to lose.

The costs are fixed estimates in picoseconds, never measurements, so that a plan is the same on every host.
"""

from collections.abc import Iterator
from itertools import count
from math import inf, prod

from tilewright.gemm.blocks import KEY_BYTES, Tiling, ceil_div, frame_rows
from tilewright.store.manifest import ELEMENT_BYTES, TensorManifest

_MULTIPLY_ADD = 22
_BYTE_READ = 500
_ELEMENT_PACKED = 700
_ELEMENT_UPDATED = 700
_ELEMENT_CHECKPOINTED = 12_000
_PANEL = 60_000_000
_FRAME = 40_000_000
_BLOCK = 3_000_000_000
_LONGEST_BLOCK = 4_000_000_000_000

# Eight bands keep the edit of a row local. Bands of fewer rows than this would mostly wait for reading.
_BANDS = 8
_EFFICIENT_ROWS = 512
_ALIGNMENT = 64
# Rows a whole number of pages apart would compete for the same few cache sets.
_PAGE_ELEMENTS = 1024
_ROW_PADDING = 48
# A right panel this deep gains nothing from growing out of the cache, unless it is then the only one.
_DEEP_PANEL = 2048
_CACHED_PANEL_ELEMENTS = 1 << 20


def choose_tiling(left: TensorManifest, right: TensorManifest, memory: int) -> Tiling | None:
    """The best tiling whose `memory_bytes` are `memory` at most."""
    rows, _, columns = shape = (*left.shape, right.shape[1])
    tallest = min(rows, max(_EFFICIENT_ROWS, _aligned(ceil_div(rows, _BANDS))))
    best_cost, best = inf, None
    for block_columns in _sizes(columns, columns):
        for block_rows in _sizes(rows, tallest):
            if best_cost <= _least_cost(shape, block_rows, block_columns):
                break
            for cost, tiling in _priced_tilings(left, right, block_rows, block_columns, memory):
                if cost < best_cost:
                    best_cost, best = cost, tiling
    return best


def _priced_tilings(
    left: TensorManifest, right: TensorManifest, block_rows: int, block_columns: int, memory: int
) -> Iterator[tuple[int, Tiling]]:
    """Blocks span the whole depth unless that makes them too long. Overlong ones cost more in proportion."""
    rows, depth, columns = shape = (*left.shape, right.shape[1])
    # Each slice of depth stores a whole set of sums: allow them twice the inputs' size on disk.
    most_slices = min(depth, max(1, 2 * depth * (rows + columns) // (rows * columns)))
    for slices in _doubling(most_slices):
        shortest = 0
        for tiling in _panel_choices(shape, (block_rows, ceil_div(depth, slices), block_columns), memory):
            cost = _cost(tiling, left, right)
            block_cost = cost // tiling.block_count
            shortest = min(shortest or block_cost, block_cost)
            yield cost * max(block_cost, _LONGEST_BLOCK) // _LONGEST_BLOCK, tiling
        if shortest <= _LONGEST_BLOCK:
            return


def _panel_choices(shape: tuple[int, int, int], block: tuple[int, int, int], memory: int) -> Iterator[Tiling]:
    """For each depth of right panel, the deepest left panel that fits beside it."""
    rows, depth, columns = block
    padding = _ROW_PADDING if columns % _PAGE_ELEMENTS == 0 else 0
    room = (memory - KEY_BYTES * prod(map(ceil_div, shape, block))) // ELEMENT_BYTES
    room -= rows * (columns + padding)
    for right_depth in _doubling(depth):
        if right_depth * (rows + columns) > room:
            return
        if _DEEP_PANEL < right_depth < depth and right_depth * columns > _CACHED_PANEL_ELEMENTS:
            continue
        fitting = (room - right_depth * columns) // rows
        left_depth = depth if fitting >= depth else fitting // right_depth * right_depth
        even_depth = ceil_div(ceil_div(depth, ceil_div(depth, left_depth)), right_depth) * right_depth
        yield Tiling(shape, *block, min(depth, even_depth), right_depth, columns, padding)


def _cost(tiling: Tiling, left: TensorManifest, right: TensorManifest) -> int:
    rows, _, columns = tiling.shape
    bands, slices, strips = tiling.counts
    panels = slices * ceil_div(tiling.block_depth, tiling.right_panel_depth)
    return (
        _least_cost(tiling.shape, tiling.block_rows, tiling.block_columns)
        + _BYTE_READ * tiling.read_bound(left, right)
        + _ELEMENT_UPDATED * rows * columns * panels
        + _ELEMENT_CHECKPOINTED * rows * columns * (slices - 1)
        + _PANEL * bands * strips * panels
        + _BLOCK * bands * strips * (slices - 1)
        + _BYTE_READ * tiling.memory_bytes  # Memory costs time when it is first touched.
    )


def _least_cost(shape: tuple[int, int, int], block_rows: int, block_columns: int) -> int:
    """What blocks of this size cost whatever their panels. It only grows as they shrink."""
    rows, depth, columns = shape
    bands, strips = ceil_div(rows, block_rows), ceil_div(columns, block_columns)
    return (
        _MULTIPLY_ADD * rows * depth * columns
        + _ELEMENT_PACKED * depth * (rows * strips + columns * bands)
        + _ELEMENT_CHECKPOINTED * rows * columns
        + _FRAME * strips * ceil_div(rows, frame_rows(columns))
        + _BLOCK * bands * strips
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
