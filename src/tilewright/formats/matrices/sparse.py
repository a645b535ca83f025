"""From a sparse file's entries in any order to a stream of all its elements."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scratch import Spool, read_at, restored, storable, write_at
from tilewright.formats.matrices.source import MatrixStream, Pieces, Shape, checked_shape
from tilewright.formats.words import to_integers, to_words

ENTRIES_AT_ONCE = 1 << 15
_RECORD_BYTES_AT_ONCE = 1 << 19
_MAX_CELLS = 1 << 17
_EXACT_FLOATS = 1 << 53

# An array of coordinates for each axis, all inside the shape, and the values there.
Entries = tuple[tuple[NDArray[Any], ...], NDArray[Any]]


def sparse_stream(
    reading: Reading, name: str, shape: Shape, entries: Iterable[Entries], notes: Sequence[str] = ()
) -> MatrixStream:
    """Repeated entries add up."""
    shape = checked_shape(shape, name)
    return MatrixStream(reading.oriented(shape), _elements(reading, name, shape, entries), notes)


def _elements(reading: Reading, name: str, shape: Shape, entries: Iterable[Entries]) -> Pieces:
    validator, step = reading.validator, reading.piece_elements

    def place(positions: NDArray[Any], index: int) -> str:
        return reading.place(name, shape, positions[index])

    has_zeros = False
    for band, positions, values in _Bands(reading, shape, entries):
        has_zeros |= len(positions) < len(band)
        for start in band[::step]:
            piece = np.zeros(min(step, band.stop - start), validator.dtype)
            inside = slice(*np.searchsorted(positions, [start, start + len(piece)]))
            if len(here := positions[inside]):
                piece[here - start] = validator.validate(values[inside], partial(place, here))
            yield piece
    if has_zeros:
        validator.validate(np.zeros(1, np.int8), lambda _: name)


class _Bands:
    """Entries sorted into bands of consecutive elements, in two passes however many there are.

    The first pass counts the entries in each cell of a fine grid, so that bands can have about equal shares.
    """

    def __init__(self, reading: Reading, shape: Shape, entries: Iterable[Entries]) -> None:
        size = prod(shape)
        cell = max(min(ENTRIES_AT_ONCE, reading.piece_elements), -(-size // _MAX_CELLS))
        counts = np.zeros(-(-size // cell), np.int64)
        all_positions, all_values = Spool(reading.scratch()), Spool(reading.scratch())
        types = set()
        for coordinates, values in entries:
            if len(values):
                ordered = tuple(coordinates[axis] for axis in reading.oriented(tuple(range(len(shape)))))
                positions = np.ravel_multi_index(ordered, reading.oriented(shape))
                np.add.at(counts, positions // cell, 1)
                all_positions.put(positions)
                all_values.put(values := storable(values))
                types.add(values.dtype)
        widest = max(types, key=lambda dtype: (dtype.kind == "V", dtype.itemsize), default=np.dtype(np.int8))
        self._record = np.dtype([("position", np.int64), ("value", widest)])
        self._file = reading.scratch()

        self._at_once = min(ENTRIES_AT_ONCE, _RECORD_BYTES_AT_ONCE // self._record.itemsize)
        before = np.cumsum(counts) - counts
        first_cells = np.flatnonzero(np.diff(before // self._at_once, prepend=-1))
        self._edges = np.append(first_cells * cell, size)
        # Where each band's records end so far.
        self._ends: list[int] = before[first_cells].tolist()
        for positions, values in zip(all_positions, all_values, strict=True):
            self._distribute(
                positions, to_words(to_integers(values), widest) if widest.kind == "V" else values
            )

    def _distribute(self, positions: NDArray[Any], values: NDArray[Any]) -> None:
        order = np.argsort(positions, kind="stable")
        records = np.empty(len(order), self._record)
        records["position"], records["value"] = positions[order], values[order]
        cuts = np.searchsorted(records["position"], self._edges)
        for band in np.flatnonzero(np.diff(cuts)).tolist():
            write_at(self._file, self._ends[band], share := records[cuts[band] : cuts[band + 1]])
            self._ends[band] += len(share)

    def __iter__(self) -> Iterator[tuple[range, NDArray[Any], NDArray[Any]]]:
        """Each band, and its distinct positions in order with their values."""
        for band, (start, end) in zip(pairwise(self._edges), pairwise([0, *self._ends]), strict=True):
            positions, values = np.empty(0, np.int64), restored(np.empty(0, self._record["value"]))
            for done in range(start, end, self._at_once):
                records = read_at(self._file, done, min(self._at_once, end - done), self._record)
                positions, values = _summed(
                    np.concatenate([positions, records["position"]]),
                    np.concatenate([values, restored(records["value"])]),
                )
            yield range(*band), positions, values


def _summed(positions: NDArray[Any], values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    order = np.argsort(positions, kind="stable")
    positions, values = positions[order], values[order]
    starts = np.flatnonzero(np.diff(positions, prepend=-1))
    if len(starts) == len(values):
        return positions, values
    if values.dtype == bool:
        return positions[starts], np.logical_or.reduceat(values, starts)
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(_widened(values), starts)
    # A number system may take an unsigned word that it would refuse in a wider type.
    if values.dtype.kind == "u" and sums.max() <= np.iinfo(values.dtype).max:
        sums = sums.astype(values.dtype)
    return positions[starts], sums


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
