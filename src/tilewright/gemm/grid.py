"""Chooses the blocks of the grid schedule: the cheapest that fit, and that a kill can afford to lose.

The costs are fixed estimates in picoseconds, never measurements, so that a plan is the same on every host.
"""

from collections.abc import Iterator
from itertools import count

from tilewright.gemm.blocks import Tiling, ceil_div
from tilewright.tensors.manifest import ELEMENT_BYTES, Manifest

_MULTIPLY_ADD = 22
_BYTE_READ = 500
_ELEMENT_PACKED = 700
_ELEMENT_UPDATED = 700
_ELEMENT_CHECKPOINTED = 12_000
_PANEL = 60_000_000
_BLOCK = 3_000_000_000
_LONGEST_BLOCK = 4_000_000_000_000

# Eight bands keep the edit of a row local. Bands of fewer rows than this would mostly wait for reading.
_BANDS = 8
_EFFICIENT_ROWS = 512
_ALIGNMENT = 64


def choose_tiling(left: Manifest, right: Manifest, buffer_bytes: int) -> Tiling:
    """The best tiling whose buffers take `buffer_bytes` at most."""
    (rows, depth), columns = left.shape, right.shape[1]
    room = buffer_bytes // ELEMENT_BYTES
    tallest = min(rows, max(_EFFICIENT_ROWS, _aligned(ceil_div(rows, _BANDS))))
    # Each slice of depth stores a whole set of sums: allow twice the inputs' size on disk.
    most_slices = min(depth, max(1, 2 * depth * (rows + columns) // (rows * columns)))
    best: tuple[tuple[int, int], Tiling] | None = None
    for block_columns in _sizes(columns, columns):
        for block_rows in _sizes(rows, tallest):
            if best and best[0] < (
                _LONGEST_BLOCK,
                _least_cost((rows, depth, columns), block_rows, block_columns),
            ):
                break
            for slices in _doubling(most_slices):
                block = block_rows, ceil_div(depth, slices), block_columns
                tilings = list(_panel_choices((rows, depth, columns), block, room))
                if not tilings:
                    break
                ranked = min(
                    ((_rank(tiling, left, right), tiling) for tiling in tilings), key=lambda pair: pair[0]
                )
                best = ranked if best is None or ranked[0] < best[0] else best
                if ranked[0][0] == _LONGEST_BLOCK:
                    break
    assert best, "a 1×1 block fits any budget"
    return best[1]


def _panel_choices(shape: tuple[int, int, int], block: tuple[int, int, int], room: int) -> Iterator[Tiling]:
    """For each depth of right panel, the deepest left panel that fits beside it."""
    rows, depth, columns = block
    room -= rows * columns
    for right_depth in _doubling(depth):
        if right_depth * (rows + columns) > room:
            return
        fitting = (room - right_depth * columns) // rows
        left_depth = depth if fitting >= depth else fitting // right_depth * right_depth
        even_depth = ceil_div(ceil_div(depth, ceil_div(depth, left_depth)), right_depth) * right_depth
        yield Tiling(shape, *block, min(depth, even_depth), right_depth, columns)


def _rank(tiling: Tiling, left: Manifest, right: Manifest) -> tuple[int, int]:
    """First by how far a block is too long, then by the cost of the whole product."""
    rows, _, columns = tiling.shape
    bands, slices, strips = tiling.counts
    panels = slices * ceil_div(tiling.block_depth, tiling.right_panel_depth)
    cost = (
        _least_cost(tiling.shape, tiling.block_rows, tiling.block_columns)
        + _BYTE_READ * tiling.read_bound(left, right)
        + _ELEMENT_UPDATED * rows * columns * panels
        + _ELEMENT_CHECKPOINTED * rows * columns * (slices - 1)
        + _PANEL * bands * strips * panels
        + _BLOCK * bands * strips * (slices - 1)
        + _BYTE_READ * tiling.buffer_bytes  # Memory costs time when it is first touched.
    )
    return max(cost // tiling.block_count, _LONGEST_BLOCK), cost


def _least_cost(shape: tuple[int, int, int], block_rows: int, block_columns: int) -> int:
    """What blocks of this size cost whatever their panels. It only grows as they shrink."""
    rows, depth, columns = shape
    bands, strips = ceil_div(rows, block_rows), ceil_div(columns, block_columns)
    return (
        _MULTIPLY_ADD * rows * depth * columns
        + _ELEMENT_PACKED * depth * (rows * strips + columns * bands)
        + _ELEMENT_CHECKPOINTED * rows * columns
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
