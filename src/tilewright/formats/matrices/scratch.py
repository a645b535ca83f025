"""Reordering a matrix that may be larger than memory, through a scratch file."""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.matrices.source import PIECE_ELEMENTS, Pieces


def read_at(file: BinaryIO, start: int, count: int, dtype: Any = np.int32) -> NDArray[Any]:
    size = np.dtype(dtype).itemsize
    file.seek(start * size)
    return np.frombuffer(file.read(count * size), dtype)


def read_run(file: BinaryIO, start: int, count: int) -> Pieces:
    for done in range(0, count, PIECE_ELEMENTS):
        yield read_at(file, start + done, min(PIECE_ELEMENTS, count - done))


def transpose(pieces: Pieces, rows: int, columns: int, scratch: BinaryIO, room: int) -> Pieces:
    """The elements of a row-major matrix in column-major order, in arrays of at most `room` elements.

    Bands of rows are stored transposed, so that each band's share of a run of columns is one read.
    """
    height = max(1, room // columns)
    if height == 1:
        scratch.writelines(np.ascontiguousarray(piece).data for piece in pieces)
    else:
        for band in _regroup(pieces, min(height, rows) * columns):
            scratch.write(np.ascontiguousarray(band.reshape(-1, columns).T).data)

    width = max(1, room // rows)
    for left in range(0, columns, width):
        count = min(width, columns - left)
        bands = ((top, min(height, rows - top)) for top in range(0, rows, height))
        if count == 1:
            for top, tall in bands:
                yield from read_run(scratch, top * columns + left * tall, tall)
        else:
            strip = np.empty((count, rows), np.int32)
            for top, tall in bands:
                share = read_at(scratch, top * columns + left * tall, count * tall)
                strip[:, top : top + tall] = share.reshape(count, tall)
            yield strip.reshape(-1)


def _regroup(pieces: Pieces, size: int) -> Pieces:
    group = np.empty(size, np.int32)
    filled = 0
    for piece in pieces:
        while len(piece):
            taken = min(len(piece), size - filled)
            group[filled : filled + taken] = piece[:taken]
            piece, filled = piece[taken:], (filled + taken) % size
            if filled == 0:
                yield group
    if filled:
        yield group[:filled]
