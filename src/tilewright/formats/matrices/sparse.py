"""From a sparse file's entries in any order to a stream of them in order, or of all its elements."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scratch import restored
from tilewright.formats.matrices.sorting import Sorter
from tilewright.formats.matrices.source import MAX_ELEMENTS, MatrixStream, Pieces, Run, Shape, checked_shape
from tilewright.formats.npy import shape_text
from tilewright.formats.units import MIB

ENTRIES_AT_ONCE = 1 << 15
_EXACT_FLOATS = 1 << 53

# An array of coordinates for each axis, all inside the shape, and the values there.
Entries = tuple[tuple[NDArray[Any], ...], NDArray[Any]]


def sparse_stream(
    reading: Reading, name: str, shape: Shape, entries: Iterable[Entries], notes: Sequence[str] = ()
) -> MatrixStream:
    """Repeated entries add up."""
    shape = checked_shape(shape, name, sparse=True)
    if prod(shape) > MAX_ELEMENTS and not reading.source.stays_sparse:
        raise TilewrightError(
            f"{name}: is {shape_text(shape)}, over the limit of 2^42 elements for a dense matrix. "
            "Set `result: sparse` (--sparse)."
        )
    runs = _validated(reading, name, shape, entries)
    pieces = dense_pieces(runs, prod(shape), reading.validator.dtype)
    return MatrixStream(reading.oriented(shape), pieces, notes, entries=runs)


def entries_of(stream: MatrixStream) -> Iterator[Run]:
    """Of any matrix. Some may be zeros."""
    if stream.entries is not None:
        yield from stream.entries
        return
    done = 0
    for piece in stream.pieces:
        for start in range(0, len(piece), ENTRIES_AT_ONCE):
            places = np.flatnonzero(values := piece[start : start + ENTRIES_AT_ONCE])
            yield places + (done + start), values[places]
        done += len(piece)


def dense_pieces(runs: Iterator[Run], size: int, dtype: np.dtype[Any]) -> Pieces:
    """All the elements of a matrix, from its entries in order."""
    step, run = MIB // max(4, dtype.itemsize), next(runs, None)
    for start in range(0, size, step):
        piece = np.zeros(min(step, size - start), dtype)
        while run:
            positions, values = run
            cut = positions.searchsorted(start + step)
            piece[positions[:cut] - start] = values[:cut]
            if cut < len(positions):
                run = positions[cut:], values[cut:]
                break
            run = next(runs, None)
        yield piece


def _validated(reading: Reading, name: str, shape: Shape, entries: Iterable[Entries]) -> Iterator[Run]:
    axes, step = reading.oriented(tuple(range(len(shape)))), min(ENTRIES_AT_ONCE, reading.piece_elements)

    def place(positions: NDArray[Any], index: int) -> str:
        return reading.place(name, shape, positions[index])

    runs = (
        (
            np.ravel_multi_index([coordinates[axis] for axis in axes], reading.oriented(shape)),
            restored(values.copy()),
        )
        for coordinates, values in entries
        if len(values)
    )
    count = 0
    for positions, values in Sorter(_sums, reading.room, reading.scratch_folder).in_order(runs):
        count += len(positions)
        for start in range(0, len(positions), step):
            here = positions[start : start + step]
            yield here, reading.validator.validate(values[start : start + step], partial(place, here))
    if count < prod(shape):
        reading.validator.validate(np.zeros(1, np.int8), lambda _: name)


def _sums(values: NDArray[Any], starts: NDArray[Any]) -> NDArray[Any]:
    if values.dtype == bool:
        return np.logical_or.reduceat(values, starts)
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(_widened(values), starts)
    # A number system may take an unsigned word that it would refuse in a wider type.
    if values.dtype.kind == "u" and sums.max() <= np.iinfo(values.dtype).max:
        return sums.astype(values.dtype)
    return sums


def _widened(values: NDArray[Any]) -> NDArray[Any]:
    """In a type in which no sum of them wraps, and none of whole numbers is rounded."""
    if values.dtype == object or values.dtype == np.uint64:
        return values.astype(object)
    floats = values.astype(np.float64)
    if np.abs(floats).sum() < _EXACT_FLOATS:
        return floats if values.dtype.kind == "f" else values.astype(np.int64)
    if values.dtype.kind != "f":
        return values.astype(object)
    exact = [
        int(each) if each.is_integer() and abs(each) <= _EXACT_FLOATS else each for each in floats.tolist()
    ]
    return np.array(exact, object)
