"""Generated matrices."""

from math import prod

import numpy as np

from tilewright.formats.matrices.dense import dense_stream
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixStream, Pieces, checked_shape
from tilewright.formats.npy import ArrayHeader

_PERIOD = 251
_STEP = 1 << 18


def generate(reading: Reading) -> MatrixStream:
    shape = checked_shape(reading.source.shape or (), reading.name)
    if reading.source.fill == "sequence":
        pieces = _sequence(prod(shape))
    else:
        *stack, rows, columns = (1, 1, *shape)
        pieces = _identity(prod(stack), rows, columns)
    return dense_stream(reading, reading.name, ArrayHeader(shape, False, np.dtype(np.int8)), pieces)


def _sequence(size: int) -> Pieces:
    pattern = np.resize((np.arange(_PERIOD) - _PERIOD // 2).astype(np.int8), min(size, _STEP) + _PERIOD)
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
