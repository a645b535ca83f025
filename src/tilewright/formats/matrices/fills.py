"""Generated matrices."""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.matrices.dense import dense_stream, with_areas
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixStream, Pieces, checked_shape
from tilewright.formats.matrices.sparse import ENTRIES_AT_ONCE, Entries, sparse_stream
from tilewright.formats.npy import ArrayHeader

_PERIOD = 251
_STEP = 1 << 18


def generate(reading: Reading) -> MatrixStream:
    shape = tuple(reading.source.shape or ())
    if reading.source.stays_sparse and reading.source.fill == "identity" and len(shape) == 2:
        return sparse_stream(reading, reading.name, shape, _diagonal(min(shape)))
    shape = checked_shape(shape, reading.name)
    if reading.source.fill == "sequence":
        pieces, fetch = _sequence(prod(shape)), partial(_sequence_area, prod(shape[1:]))
    else:
        *stack, rows, columns = (1, 1, *shape)
        pieces, fetch = _identity(prod(stack), rows, columns), partial(_identity_area)
    header = ArrayHeader(shape, False, np.dtype(np.int8))
    return with_areas(
        dense_stream(reading, reading.name, header, pieces), reading, reading.name, header, fetch
    )


def _diagonal(length: int) -> Iterator[Entries]:
    for start in range(0, length, ENTRIES_AT_ONCE):
        places = np.arange(start, min(length, start + ENTRIES_AT_ONCE))
        yield (places, places), np.ones(len(places), np.int8)


def _pattern(length: int) -> NDArray[np.int8]:
    return np.resize((np.arange(_PERIOD) - _PERIOD // 2).astype(np.int8), length + _PERIOD)


def _sequence_area(width: int, rows: range, columns: range) -> NDArray[np.int8]:
    starts = (np.arange(rows.start, rows.stop) * width + columns.start) % _PERIOD
    return np.lib.stride_tricks.sliding_window_view(_pattern(len(columns)), len(columns))[starts]


def _identity_area(rows: range, columns: range) -> NDArray[np.int8]:
    return np.eye(len(rows), len(columns), rows.start - columns.start, np.int8)


def _sequence(size: int) -> Pieces:
    pattern = _pattern(min(size, _STEP))
    for start in range(0, size, _STEP):
        yield pattern[start % _PERIOD :][: min(_STEP, size - start)]


def _identity(count: int, rows: int, columns: int) -> Pieces:
    size, step = rows * columns, columns + 1
    diagonal_end = min(rows, columns) * step
    at_once = max(1, _STEP // size)
    for done in range(0, count, at_once):
        for start in range(0, size, _STEP):
            piece = np.zeros((min(at_once, count - done), min(_STEP, size - start)), np.int8)
            piece[:, -start % step : max(0, diagonal_end - start) : step] = 1
            yield piece.ravel()
