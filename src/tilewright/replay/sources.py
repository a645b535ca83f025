"""Matrices that any number of threads read a rectangle at a time."""

import os
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import Elements, ElementType, convert
from tilewright.replay.areas import Rectangle, Tile
from tilewright.store.tensors import Tensor
from tilewright.store.tiled import AnyTensor, TiledTensor
from tilewright.store.tiles import copy_values

_ROW_COST = 2048


class Source(ABC):
    shape: tuple[int, int]
    dtype: ElementType
    tile: Tile | None = None

    @abstractmethod
    def load(self, target: Elements, area: Rectangle) -> None:
        """Fill a contiguous array of the area's shape."""

    def read(self, area: Rectangle) -> Elements:
        values = np.empty(area.shape, self.dtype)
        self.load(values, area)
        return values

    def pieces(self, area: Rectangle) -> Iterator[tuple[Rectangle, Elements]]:
        return ((piece, self.read(piece)) for piece in area.pieces(self.dtype, self.tile))

    def side(self, axis: int) -> int:
        """Cuts at multiples of this read nothing twice."""
        return self.tile[axis] if self.tile else 1

    def cost(self, rows: int, columns: int) -> int:
        """The time to read a rectangle, estimated as the bytes that could be hashed in that time."""
        return rows * (self.dtype.itemsize * columns + (_ROW_COST if columns < self.shape[1] else 0))

    def mapped(
        self, change: Callable[[Elements, Rectangle], Elements], dtype: ElementType | None = None
    ) -> "Source":
        """A source that applies `change` to each piece as it is read."""
        return Derived(self.shape, dtype or self.dtype, lambda area: change(self.read(area), area), self)

    def _runs(self, values: Elements, area: Rectangle) -> tuple[NDArray[np.uint8], int, int]:
        """The bytes of `values` as runs that are consecutive in the matrix, their offset and their pitch."""
        size, columns = self.dtype.itemsize, self.shape[1]
        runs = values.reshape(1 if len(area.columns) == columns else len(area.rows), -1).view(np.uint8)
        return runs, size * (area.row_start * columns + area.column_start), size * columns


class _ChunkCursor(threading.local):
    """The chunk that this thread read last."""

    buffer: memoryview | None = None
    chunk = memoryview(b"")
    start = 0


class Stored(Source):
    """A stored tensor. Each chunk is checked against its digest whenever it is read."""

    def __init__(self, tensor: Tensor, shape: tuple[int, int] | None = None) -> None:
        self.shape, self.dtype = shape or tensor.shape, tensor.dtype
        self._tensor = tensor
        self._cursor = _ChunkCursor()

    def load(self, target: Elements, area: Rectangle) -> None:
        runs, position, pitch = self._runs(target, area)
        length = runs.shape[1]
        while len(runs):
            chunk = self._from(position)
            count = min(len(runs), (len(chunk) - length) // pitch + 1)
            if count > 0:
                runs[:count] = np.ndarray((count, length), np.uint8, chunk, 0, (pitch, 1))
            else:
                count, filled = 1, 0
                while filled < length:
                    part = self._from(position + filled)[: length - filled]
                    runs[0, filled : filled + len(part)] = part
                    filled += len(part)
            runs, position = runs[count:], position + count * pitch

    def cost(self, rows: int, columns: int) -> int:
        row_bytes, wanted = self.dtype.itemsize * self.shape[1], self.dtype.itemsize * columns
        return rows * min(row_bytes, wanted + self._tensor.chunk_bytes)

    def _from(self, position: int) -> memoryview:
        """The bytes from here to the end of their chunk."""
        cursor, tensor = self._cursor, self._tensor
        if not 0 <= position - cursor.start < len(cursor.chunk):
            cursor.buffer = cursor.buffer or np.empty(tensor.chunk_length(0), np.uint8).data
            index = position // tensor.chunk_bytes
            cursor.chunk, cursor.start = tensor.read_chunk(index, cursor.buffer), index * tensor.chunk_bytes
        return cursor.chunk[position - cursor.start :]


class StoredWithRange(Stored):
    """Also tracks the least and greatest of zero and the values that were read."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor)
        self.range = 0, 0
        self._lock = threading.Lock()

    def load(self, target: Elements, area: Rectangle) -> None:
        super().load(target, area)
        least, greatest = int(target.min()), int(target.max())
        with self._lock:
            self.range = min(self.range[0], least), max(self.range[1], greatest)


class _TileCursor(threading.local):
    """The tile that this thread read last."""

    place: tuple[int, int] | None = None
    values: Elements | None = None


class Tiled(Source):
    """Each tile is checked against its digest whenever it is read."""

    tile: Tile

    def __init__(self, tensor: TiledTensor) -> None:
        self.shape, self.dtype, self.tile = tensor.shape, tensor.dtype, tensor.grid.tile
        self.range: tuple[int, int] = tensor.extent
        self.tensor, self._cursor = tensor, _TileCursor()

    def load(self, target: Elements, area: Rectangle) -> None:
        cursor, (height, width) = self._cursor, self.tile
        for part in area.split(height, width):
            band, strip = place = part.row_start // height, part.column_start // width
            if cursor.values is None or cursor.place != place:
                cursor.values = None  # Two tiles need not be held at once.
                cursor.place, cursor.values = place, self.tensor.read_tile(band, strip)
            corner = Rectangle(band * height, 0, strip * width, 0)
            copy_values(target[part.within(area)], cursor.values[part.within(corner)])

    def cost(self, rows: int, columns: int) -> int:
        sides = zip((rows, columns), self.tile, self.shape, strict=True)
        covered = prod(min(whole, -(-length // side) * side) for length, side, whole in sides)
        return covered * self.tensor.extent.narrow_type.itemsize


def stored(tensor: AnyTensor, shape: tuple[int, int] | None = None) -> Source:
    return Tiled(tensor) if isinstance(tensor, TiledTensor) else Stored(tensor, shape)


class Derived(Source):
    """Computed a piece at a time whenever it is read, perhaps from an `origin` of the same shape."""

    def __init__(
        self,
        shape: tuple[int, int],
        dtype: ElementType,
        compute: Callable[[Rectangle], Elements],
        origin: Source | None = None,
    ) -> None:
        self.shape, self.dtype, self.tile = shape, dtype, origin.tile if origin else None
        self._compute, self._origin = compute, origin

    def load(self, target: Elements, area: Rectangle) -> None:
        for piece in area.pieces(self.dtype, self.tile):
            target[piece.within(area)] = convert(self._compute(piece), self.dtype)

    def cost(self, rows: int, columns: int) -> int:
        reading = self._origin.cost(rows, columns) if self._origin else 0
        return reading + rows * columns * self.dtype.itemsize


class ScratchMatrix(Source):
    """A matrix in a scratch file. It starts as zeros."""

    def __init__(self, descriptor: int, shape: tuple[int, int], dtype: ElementType) -> None:
        self.shape, self.dtype = shape, dtype
        self._descriptor = descriptor
        os.ftruncate(descriptor, shape[0] * shape[1] * dtype.itemsize)

    def load(self, target: Elements, area: Rectangle) -> None:
        self._transfer(os.preadv, target, area)

    def save(self, values: Elements, area: Rectangle) -> None:
        self._transfer(os.pwritev, np.ascontiguousarray(convert(values, self.dtype)), area)

    def _transfer(self, call: Callable[..., int], values: Elements, area: Rectangle) -> None:
        runs, position, pitch = self._runs(values, area)
        for row, run in enumerate(runs):
            done = 0
            while done < len(run):
                done += call(self._descriptor, [run[done:]], position + row * pitch + done)


@contextmanager
def scratch_matrix(folder: Path, shape: tuple[int, int], dtype: ElementType) -> Iterator[ScratchMatrix]:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        yield ScratchMatrix(file.fileno(), shape, dtype)
