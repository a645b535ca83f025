"""How replay divides its memory budget among lanes, and in each lane among a tile of sums and two panels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tilewright.errors import TilewrightError
from tilewright.formats.units import KIB, MIB, format_bytes
from tilewright.replay.areas import PIECE_BYTES, Rectangle, aligned, spans
from tilewright.replay.kernel import SLAB_BYTES, SLAB_DEPTH
from tilewright.replay.product import Product
from tilewright.replay.sources import Source
from tilewright.replay.subject import Resources, Subject
from tilewright.store.tiled import AnyTensor, TiledTensor

_RESERVE = MIB
_LANE_RESERVE = SLAB_BYTES + MIB // 4
_PIECE_ROOM = 12 * PIECE_BYTES
_BYTES_PER_CHUNK = 40
_BYTES_PER_TILE = 160
_LEAST_ROOM = 128 * KIB
_USEFUL_LANE_ROOM = 4 * MIB
_LARGEST_ROOM = 256 * MIB  # More is no faster.
_USEFUL_DEPTH = 2 * SLAB_DEPTH  # A slab of pairs.
_USEFUL_PANEL_ELEMENTS = MIB // 4
_USEFUL_BATCH_BYTES = 2 * MIB
_BYTES_PER_MATRIX = 128  # For the indices of a batch.


@dataclass(frozen=True)
class Budget:
    """Of `memory`, each lane first needs `lane_bytes`, mostly for a chunk or tile of each tensor."""

    memory: int
    lane_bytes: int
    threads: int
    scratch: Path

    @classmethod
    def of(cls, subject: Subject, resources: Resources) -> Self:
        listings, units = zip(*map(_overheads, subject.tensors), strict=True)
        reserve, lane_bytes = _RESERVE + sum(listings), _LANE_RESERVE + sum(units)
        if resources.memory < reserve + lane_bytes:
            raise TilewrightError(
                f"`memory` is {format_bytes(resources.memory)}, too little to check the product. Give more."
            )
        return cls(resources.memory - reserve, lane_bytes + _PIECE_ROOM, resources.threads, resources.scratch)

    @property
    def most_lanes(self) -> int:
        return max(1, min(self.threads, self.memory // (self.lane_bytes + _USEFUL_LANE_ROOM)))

    def room(self, lanes: int = 1) -> int:
        """The bytes that each lane has for its buffers."""
        return max(_LEAST_ROOM, min(self.memory // lanes - self.lane_bytes, _LARGEST_ROOM))


def _overheads(tensor: AnyTensor) -> tuple[int, int]:
    """The bytes of its digests, and of reading one of its files."""
    if isinstance(tensor, TiledTensor):
        return _BYTES_PER_TILE * tensor.grid.tile_count, tensor.tile_bytes
    return _BYTES_PER_CHUNK * len(tensor.chunk_digests), tensor.chunk_length(0)


@dataclass(frozen=True)
class TileSize:
    """A tile of one matrix, and the depths of its panels. With more `matrices`, it has all their rows."""

    rows: int
    columns: int
    left_depth: int
    right_depth: int
    matrices: int = 1

    def cover(self, area: Rectangle, matrix_rows: int) -> Iterator[Rectangle]:
        top = area.row_start
        while top < area.row_stop:
            whole = min(self.matrices, (area.row_stop - top) // matrix_rows) if top % matrix_rows == 0 else 0
            height = whole * matrix_rows if whole > 1 else min(self.rows, matrix_rows - top % matrix_rows)
            bottom = min(top + height, area.row_stop)
            for columns in spans(area.column_start, area.column_stop, self.columns):
                yield Rectangle(top, bottom, *columns)
            top = bottom


def divide(product: Product, area: Rectangle, parts: int) -> list[Rectangle]:
    """Cuts into bands of rows, or into strips of columns if those share no chunks. Some may be empty."""
    rows, columns = area.shape
    left, right = product.left, product.right
    is_wide = columns > rows and (right.tile or right.dtype.itemsize * columns >= parts * MIB)
    return area.strips(parts, right.side(1)) if is_wide else area.bands(parts, left.side(0))


def choose_tile(product: Product, area: Rectangle, room: int, claim: Source | None = None) -> TileSize:
    """The size that moves the fewest bytes, of those that fit `room`. The sums may go to a `claim`."""
    left, right, stacking = product.left_factor, product.right_factor, product.paired
    height, depth, width = min(len(area.rows), stacking.rows), stacking.depth, len(area.columns)
    sum_bytes, row_bytes = product.layout.sum_bytes, product.dtype.itemsize * stacking.columns
    left_scratch, right_scratch = (
        product.layout.scratch_bytes(each.dtype.itemsize) for each in (left, right)
    )
    left_bytes, right_bytes = left.dtype.itemsize + left_scratch, right.dtype.itemsize + right_scratch
    bias_bytes = 0 if product.layer.bias.is_zero else 16 + 2 * product.layer.bias.values.itemsize

    # A batch's matrices are read once, and then copied to each place that takes them.
    matrix_bytes = height * width * sum_bytes + 2 * depth * (height * left_bytes + width * right_bytes)
    matrix_bytes += _BYTES_PER_MATRIX + bias_bytes * (height + width)
    if (matrices := min(min(room, _USEFUL_BATCH_BYTES) // matrix_bytes, len(area.rows) // height)) > 1:
        return TileSize(height, width, depth, depth, matrices)

    def fitting(rows: int, columns: int) -> Iterator[TileSize]:
        free = room - rows * columns * sum_bytes - bias_bytes * (rows + columns)
        useful = max(_USEFUL_DEPTH, _USEFUL_PANEL_ELEMENTS // columns)
        deepest = min(depth, useful, free // (rows * left_bytes + columns * right_bytes))
        depths = {deepest, min(deepest, SLAB_DEPTH), max(1, deepest // 4)} if deepest >= 1 else ()
        for right_depth in map(whole_tiles, sorted(depths, reverse=True)):
            left_depth = (free - right_depth * (columns * right_bytes + rows * left_scratch)) // (
                rows * left.dtype.itemsize
            )
            yield TileSize(rows, columns, whole_tiles(left_depth), right_depth)
            if left.tile:  # Tiles can be read a few at a time, into a panel that stays in cache.
                yield TileSize(rows, columns, right_depth, right_depth)

    def whole_tiles(length: int) -> int:
        return depth if length >= depth else aligned(length, max(left.side(1), right.side(0)))

    def bytes_moved(size: TileSize) -> int:
        left_panels, right_panels = -(-depth // size.left_depth), -(-depth // size.right_depth)
        reading = left_panels * left.cost(size.rows, size.left_depth)
        if right.tile:
            reading += right_panels * right.cost(size.right_depth, size.columns)
        else:
            reading += right.cost(depth, size.columns)
        if claim and claim.tile:
            comparing = claim.cost(size.rows, size.columns)
        else:
            comparing = size.rows * min(row_bytes, product.dtype.itemsize * size.columns + MIB)
        updating = right_panels * (sum_bytes * size.rows * size.columns // 2 + 32768)
        first_touch = (sum_bytes * size.rows + right_bytes * size.right_depth) * size.columns
        first_touch += left.dtype.itemsize * size.rows * size.left_depth
        tiles = -(-height // size.rows) * -(-width // size.columns)
        return tiles * (reading + comparing + updating) + first_touch

    sizes = (
        size
        for columns in _fractions(width, right.side(1))
        for rows in _fractions(height, left.side(0))
        for size in fitting(rows, columns)
    )
    return min(sizes, key=bytes_moved)


def _fractions(length: int, step: int) -> Iterable[int]:
    """The lengths of 1, 2, 3, 4, 6, 9 ... nearly equal parts."""
    lengths, parts = [length], 2
    while parts < length:
        lengths.append(aligned(-(-length // parts), step))
        parts += parts // 2
    return dict.fromkeys([*lengths, 1])
