"""Generated matrices."""

import numpy as np

from tilewright.formats.matrices.source import PIECE_ELEMENTS, Matrix, MatrixSource, Pieces, matrix_shape

_PERIOD = 251


def generate(source: MatrixSource) -> Matrix:
    shape = matrix_shape(source.shape or (), source.name)
    return Matrix(shape, _sequence(*shape) if source.fill == "sequence" else _identity(*shape))


def _sequence(rows: int, columns: int) -> Pieces:
    pattern = np.arange(PIECE_ELEMENTS + _PERIOD, dtype=np.int32) % _PERIOD - _PERIOD // 2
    for start in range(0, rows * columns, PIECE_ELEMENTS):
        yield pattern[start % _PERIOD :][: min(PIECE_ELEMENTS, rows * columns - start)]


def _identity(rows: int, columns: int) -> Pieces:
    step = columns + 1
    diagonal_end = min(rows, columns) * step
    for start in range(0, rows * columns, PIECE_ELEMENTS):
        piece = np.zeros(min(PIECE_ELEMENTS, rows * columns - start), np.int32)
        piece[-start % step : max(0, diagonal_end - start) : step] = 1
        yield piece
