"""Holding and reordering arrays that may be larger than memory, through scratch files."""

from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.matrices.source import Pieces
from tilewright.formats.npy import gather, raw_pieces
from tilewright.formats.units import MIB
from tilewright.formats.words import to_integers, to_words, words_for


def write_at(file: BinaryIO, start: int, elements: NDArray[Any]) -> None:
    file.seek(start * elements.itemsize)
    file.writelines(raw_pieces(elements.dtype, [elements]))


def read_at(file: BinaryIO, start: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    file.seek(start * dtype.itemsize)
    return np.frombuffer(file.read(count * dtype.itemsize), dtype)


def read_run(file: BinaryIO, start: int, count: int, dtype: np.dtype[Any]) -> Pieces:
    step = MIB // max(4, dtype.itemsize)
    for done in range(0, count, step):
        yield read_at(file, start + done, min(step, count - done), dtype)


def storable(values: NDArray[Any]) -> NDArray[Any]:
    """Python's own integers as words, which a file can hold."""
    if values.dtype != object:
        return values
    integers = values.tolist()
    return to_words(integers, words_for(integers))


def restored(values: NDArray[Any]) -> NDArray[Any]:
    return np.array(to_integers(values), object) if values.dtype.kind == "V" else values


class Spool:
    """Flat arrays of any types, put away and then taken in the same order."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._arrays: list[tuple[int, np.dtype[Any]]] = []

    def put(self, values: NDArray[Any]) -> None:
        values = storable(values)
        self._file.writelines(raw_pieces(values.dtype, [values]))
        self._arrays.append((len(values), values.dtype))

    def __iter__(self) -> Iterator[NDArray[Any]]:
        self._file.seek(0)
        for count, dtype in self._arrays:
            yield restored(np.frombuffer(self._file.read(count * dtype.itemsize), dtype))


class Cursor:
    """Takes runs of any length from pieces."""

    def __init__(self, pieces: Pieces, dtype: np.dtype[Any]) -> None:
        self._pieces, self._dtype = pieces, dtype
        self._rest: NDArray[Any] = np.empty(0, dtype)

    def run(self, count: int) -> Pieces:
        while count:
            if not len(self._rest):
                self._rest = next(self._pieces)
            piece, self._rest = self._rest[:count], self._rest[count:]
            count -= len(piece)
            yield piece

    def take(self, count: int) -> NDArray[Any]:
        return gather((count,), self.run(count), self._dtype)

    def finish(self) -> None:
        """Let the source reach its end, where it checks that the file is sound."""
        for _ in self._pieces:
            pass


def transpose(
    pieces: Pieces,
    shape: tuple[int, int, int],
    dtype: np.dtype[Any],
    scratch: Callable[[], BinaryIO],
    room_bytes: int,
) -> Pieces:
    """Each of a stack of row-major matrices in column-major order, in arrays of at most `room_bytes`."""
    count, rows, columns = shape
    room = max(1, room_bytes // dtype.itemsize)
    cursor = Cursor(pieces, dtype)
    if at_once := room // (rows * columns):
        for done in range(0, count, at_once):
            matrices = cursor.take(min(at_once, count - done) * rows * columns)
            yield matrices.reshape(-1, rows, columns).swapaxes(1, 2).ravel()
    else:
        file = scratch()
        for _ in range(count):
            yield from _transpose_through(file, cursor, rows, columns, dtype, room)
    cursor.finish()


def _transpose_through(
    file: BinaryIO, cursor: Cursor, rows: int, columns: int, dtype: np.dtype[Any], room: int
) -> Pieces:
    """Bands of rows are stored transposed, so that each band's share of a run of columns is one read."""
    height = max(1, room // columns)

    def bands() -> Iterator[tuple[int, int]]:
        return ((top, min(height, rows - top)) for top in range(0, rows, height))

    file.seek(0)
    if height == 1:
        file.writelines(raw_pieces(dtype, cursor.run(rows * columns)))
    else:
        for top, tall in bands():
            write_at(file, top * columns, cursor.take(tall * columns).reshape(tall, columns).T)

    width = max(1, room // rows)
    for left in range(0, columns, width):
        count = min(width, columns - left)
        if count == 1:
            for top, tall in bands():
                yield from read_run(file, top * columns + left * tall, tall, dtype)
        else:
            strip = np.empty((count, rows), dtype)
            for top, tall in bands():
                share = read_at(file, top * columns + left * tall, count * tall, dtype)
                strip[:, top : top + tall] = share.reshape(count, tall)
            yield strip.reshape(-1)
