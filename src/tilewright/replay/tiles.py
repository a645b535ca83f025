"""How replay divides a product: into a share for each shard and thread, and those into tiles that fit."""

from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.formats.units import MIB
from tilewright.replay.kernel import SLAB_BYTES
from tilewright.replay.norms import BYTES_PER_LINE
from tilewright.replay.verdict import Rectangle
from tilewright.store.tensors import Tensor

_RESERVE = MIB
_LANE_RESERVE = SLAB_BYTES + MIB // 4
_BYTES_PER_CHUNK = 40
_LEAST_LANE_ROOM = 4 * MIB
_LEAST_LANE_VOLUME = 1 << 22
_LARGEST_BUFFERS = 256 * MIB  # For one lane; more is no faster.
_USEFUL_DEPTH = 256
_USEFUL_PANEL_ELEMENTS = MIB // 4


@dataclass(frozen=True)
class TileSize:
    """A tile of the product, and the depths of the left and right panels that are subtracted from it."""

    rows: int
    columns: int
    left_depth: int
    right_depth: int

    def cover(self, share: Rectangle) -> Iterator[Rectangle]:
        top, bottom, start, stop = share
        for row in range(top, bottom, self.rows):
            for column in range(start, stop, self.columns):
                yield Rectangle(row, min(row + self.rows, bottom), column, min(column + self.columns, stop))


def extent(area: Rectangle) -> tuple[int, int]:
    return area.row_stop - area.row_start, area.column_stop - area.column_start


def divide(area: Rectangle, parts: int, right: Tensor) -> list[Rectangle]:
    """Bands of rows, unless strips of columns would each have chunks of their own. Some may be empty."""
    top, bottom, start, stop = area
    rows, columns = extent(area)
    if columns > rows and 4 * columns >= parts * right.chunk_bytes:
        edges = [start + columns * part // parts for part in range(parts + 1)]
        return [Rectangle(top, bottom, edges[part], edges[part + 1]) for part in range(parts)]
    edges = [top + rows * part // parts for part in range(parts + 1)]
    return [Rectangle(edges[part], edges[part + 1], start, stop) for part in range(parts)]


def lanes_and_room(tensors: tuple[Tensor, ...], volume: int, memory: int, threads: int) -> tuple[int, int]:
    """How many threads the budget and the work allow, and the bytes that each has for its tile and panels."""
    memory -= _RESERVE + _BYTES_PER_CHUNK * sum(len(tensor.chunk_digests) for tensor in tensors)
    cursors = _LANE_RESERVE + sum(min(tensor.chunk_bytes, tensor.byte_length) for tensor in tensors)
    lanes = max(1, min(threads, memory // (cursors + _LEAST_LANE_ROOM), volume // _LEAST_LANE_VOLUME))
    return lanes, min(memory // lanes - cursors, _LARGEST_BUFFERS)


def choose_tile(left: Tensor, right: Tensor, share: Rectangle, room: int) -> TileSize | None:
    """The size that moves the fewest bytes, of those that fit `room`."""
    height, width = extent(share)
    depth = left.shape[1]
    choices = (
        size
        for columns in _fractions(width)
        for rows in _fractions(height)
        for size in _fitting(rows, depth, columns, room)
    )

    def bytes_moved(size: TileSize) -> int:
        left_panels, right_panels = -(-depth // size.left_depth), -(-depth // size.right_depth)
        reading = left_panels * _fetched(left, size.rows, size.left_depth) + _fetched(
            right, depth, size.columns
        )
        updating = right_panels * (2 * size.rows * size.columns + 32768)
        first_touch = (4 * (size.rows + size.right_depth) + BYTES_PER_LINE) * size.columns
        return -(-height // size.rows) * -(-width // size.columns) * (reading + updating) + first_touch

    return min(choices, key=bytes_moved, default=None)


def _fitting(rows: int, depth: int, columns: int, room: int) -> Iterator[TileSize]:
    elements = (room - BYTES_PER_LINE * (rows + columns)) // 4 - rows * columns
    deepest = min(depth, max(_USEFUL_DEPTH, _USEFUL_PANEL_ELEMENTS // columns), elements // (rows + columns))
    if deepest >= 1:
        for right_depth in {deepest, max(1, deepest // 4)}:
            yield TileSize(rows, columns, min(depth, (elements - right_depth * columns) // rows), right_depth)


def _fetched(tensor: Tensor, rows: int, columns: int) -> int:
    """About how many bytes are hashed to get a rectangle, with an allowance for each separate row."""
    row_bytes = 4 * tensor.shape[1]
    if columns == tensor.shape[1]:
        return rows * row_bytes
    return rows * (min(row_bytes, 4 * columns + tensor.chunk_bytes) + 2048)


def _fractions(length: int) -> Iterator[int]:
    """The lengths of 1, 2, 3, 4, 6, 9 ... equal parts."""
    parts = 1
    while parts < length:
        yield -(-length // parts)
        parts += max(1, parts // 2)
    yield 1
