"""From a file's elements in its own order to a stream of validated ones in row-major order."""

import io
from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.compression import is_decompressed
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scratch import restored, transpose
from tilewright.formats.matrices.source import (
    Areas,
    MatrixStream,
    Pieces,
    Shape,
    checked_shape,
    element_place,
)
from tilewright.formats.npy import ArrayHeader
from tilewright.urls.streams import RangeReader

# Gives the values in some rows and columns of a matrix, as it lies in its file.
Fetch = Callable[[range, range], NDArray[Any]]


def dense_stream(
    reading: Reading, name: str, header: ArrayHeader, pieces: Pieces, notes: tuple[str, ...] = ()
) -> MatrixStream:
    shape = checked_shape(header.shape, name)
    pieces = in_row_major_order(reading, header, pieces, transposed=reading.source.transpose)
    pieces = validated(reading, name, shape, pieces)
    return MatrixStream(reading.oriented(shape), pieces, notes, word=word_name(header.dtype))


def word_name(dtype: np.dtype[Any]) -> str | None:
    return dtype.name if dtype.kind in "iu" else None


def with_areas(
    stream: MatrixStream,
    reading: Reading,
    name: str,
    header: ArrayHeader,
    fetch: Fetch,
    chunks: Shape = (1, 1),
) -> MatrixStream:
    """Lets a matrix be read by rectangles too. Vectors and stacks stay as they are."""
    if len(header.shape) != 2:
        return stream
    order = -1 if header.column_major else 1

    def read(rows: range, columns: range) -> NDArray[Any]:
        def place(index: int) -> str:
            position = rows[index // len(columns)], columns[index % len(columns)]
            return f"{name}, {element_place(*position[::order])}"

        values = reading.validator.validate(fetch(rows, columns).reshape(-1), place)
        return values.reshape(len(rows), len(columns))

    (rows, columns), (height, width) = header.shape[::order], chunks
    is_transposed = header.column_major != reading.source.transpose
    return replace(stream, areas=Areas((rows, columns), is_transposed, header.dtype, read, (height, width)))


def with_file_areas(
    stream: MatrixStream,
    reading: Reading,
    name: str,
    header: ArrayHeader,
    file: io.BufferedReader,
    ahead: int = 0,
    ends_file: bool = True,
) -> MatrixStream:
    """For values that lie end to end from `ahead` bytes on. A file of another length is only streamed."""
    if is_decompressed(file) or header.dtype.kind == "V":
        return stream
    size, position = header.dtype.itemsize, file.tell()
    start = position + ahead
    spare = file.seek(0, io.SEEK_END) - start - size * prod(header.shape)
    file.seek(position)

    def fetch(rows: range, columns: range) -> NDArray[Any]:
        width = header.shape[0 if header.column_major else 1]
        values = np.empty((len(rows), len(columns)), header.dtype)
        runs = [
            run.view(np.uint8).data for run in (values.reshape(1, -1) if len(columns) == width else values)
        ]
        starts = [start + size * (row * width + columns.start) for row in rows[: len(runs)]]
        if isinstance(file.raw, RangeReader):
            file.raw.read_runs(starts, runs)
            return values
        for first, run in zip(starts, runs, strict=True):
            file.seek(first)
            if file.readinto(run) < len(run):
                raise TilewrightError(f"{name}: changed while it was read. Run the same command again.")
        return values

    if spare < 0 or (spare and ends_file):
        return stream
    if not isinstance(file.raw, RangeReader):
        return with_areas(stream, reading, name, header, fetch)
    stream = with_areas(stream, reading, name, header, held := _Held(fetch))
    return replace(stream, areas=stream.areas and replace(stream.areas, hold=held.hold))


class _Held:
    """A `Fetch` that answers from the rectangle that it was last told to hold, where it can."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._held: tuple[range, range, NDArray[Any]] | None = None

    def hold(self, rows: range, columns: range) -> None:
        self._held = None  # The budget has room for one.
        self._held = rows, columns, self._fetch(rows, columns)

    def __call__(self, rows: range, columns: range) -> NDArray[Any]:
        match self._held:
            case (held, span, values) if held == rows and columns[0] in span and columns[-1] in span:
                return values[:, columns.start - span.start : columns.stop - span.start]
        return self._fetch(rows, columns)


def in_row_major_order(reading: Reading, header: ArrayHeader, pieces: Pieces, *, transposed: bool) -> Pieces:
    shape = header.shape
    # Column-major order has the axes reversed. Each step brings one more of them to its place in front.
    steps = [(prod(shape[:axis]), prod(shape[axis + 1 :]), shape[axis]) for axis in range(len(shape) - 1)]
    if not header.column_major:
        steps = [(prod(shape[:-2]), shape[-2], shape[-1])] if transposed and steps else []
    elif transposed:
        steps = steps[:-1]
    steps = [step for step in steps if min(step[1:]) > 1]
    for step in steps:
        pieces = transpose(pieces, step, header.dtype, reading.scratch, reading.room // len(steps))
    return pieces


def validated(reading: Reading, name: str, shape: Shape, pieces: Pieces) -> Pieces:
    """`shape` is that in the file, and `pieces` are in their final order."""
    done = 0

    def place(index: int) -> str:
        return reading.place(name, shape, done + index)

    for piece in pieces:
        for start in range(0, len(piece), reading.piece_elements):
            values = piece[start : start + reading.piece_elements]
            yield reading.validator.validate(restored(values), place)
            done += len(values)
