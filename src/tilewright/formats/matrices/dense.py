"""From a file's elements in its own order to a stream of validated ones in row-major order."""

from math import prod
from typing import Any

import numpy as np

from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scratch import restored, transpose
from tilewright.formats.matrices.source import MatrixStream, Pieces, Shape, checked_shape
from tilewright.formats.npy import ArrayHeader


def dense_stream(
    reading: Reading, name: str, header: ArrayHeader, pieces: Pieces, notes: tuple[str, ...] = ()
) -> MatrixStream:
    shape = checked_shape(header.shape, name)
    pieces = in_row_major_order(reading, header, pieces, transposed=reading.source.transpose)
    pieces = validated(reading, name, shape, pieces)
    return MatrixStream(reading.oriented(shape), pieces, notes, word=word_name(header.dtype))


def word_name(dtype: np.dtype[Any]) -> str | None:
    return dtype.name if dtype.kind in "iu" else None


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
