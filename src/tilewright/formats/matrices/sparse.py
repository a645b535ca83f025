"""From a sparse file's entries in any order to a stream of all its elements."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scratch import Spool, read_at, restored, storable, write_at
from tilewright.formats.matrices.source import MatrixStream, Pieces, Shape, checked_shape
from tilewright.formats.words import to_integers, to_words

ENTRIES_AT_ONCE = 1 << 15
_BAND_ELEMENTS = 1 << 16
_MAX_BANDS = 1 << 18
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
    size, admission, step = prod(shape), reading.admission, reading.piece_elements
    bands = _Bands(reading, shape, entries)
    zero_admitted = False
    for first, positions, values in bands:
        end = min(first + bands.length, size)
        if len(positions) < end - first and not zero_admitted:
            admission.admit(np.zeros(1, np.int8), lambda _: name)
            zero_admitted = True
        for start in range(first, end, step):
            piece = np.zeros(min(step, end - start), admission.dtype)
            inside = slice(*np.searchsorted(positions, [start, start + len(piece)]))
            if len(places := positions[inside]):
                piece[places - start] = admission.admit(
                    values[inside],
                    lambda index, places=places: reading.place(name, shape, places[index]),  # type: ignore[misc]
                )
            yield piece


class _Bands:
    """Entries sorted into bands of consecutive elements, in two passes however many there are."""

    def __init__(self, reading: Reading, shape: Shape, entries: Iterable[Entries]) -> None:
        size = prod(shape)
        self.length = max(min(_BAND_ELEMENTS, reading.piece_elements), -(-size // _MAX_BANDS))
        counts = np.zeros(-(-size // self.length), np.int64)
        all_positions, all_values = Spool(reading.scratch()), Spool(reading.scratch())
        types = set()
        for coordinates, values in entries:
            if len(values):
                ordered = coordinates[:-2] + coordinates[-2:][:: -1 if reading.source.transpose else 1]
                positions = np.ravel_multi_index(ordered, reading.oriented(shape))
                np.add.at(counts, positions // self.length, 1)
                all_positions.put(positions)
                all_values.put(values := storable(values))
                types.add(values.dtype)
        widest = max(types, key=lambda dtype: (dtype.kind == "V", dtype.itemsize), default=np.dtype(np.int8))
        self._record = np.dtype([("position", np.int64), ("value", widest)])
        self._file: BinaryIO = reading.scratch()
        self._ends = np.cumsum(counts) - counts
        for positions, values in zip(all_positions, all_values, strict=True):
            self._distribute(
                positions, to_words(to_integers(values), widest) if widest.kind == "V" else values
            )

    def _distribute(self, positions: NDArray[Any], values: NDArray[Any]) -> None:
        order = np.argsort(positions, kind="stable")
        records = np.empty(len(order), self._record)
        records["position"], records["value"] = positions[order], values[order]
        bands, starts = np.unique(records["position"] // self.length, return_index=True)
        for band, share in zip(bands, np.split(records, starts[1:]), strict=True):
            write_at(self._file, int(self._ends[band]), share)
            self._ends[band] += len(share)

    def __iter__(self) -> Iterator[tuple[int, NDArray[Any], NDArray[Any]]]:
        """Each band's first position, and its distinct positions in order with their values."""
        start = 0
        for band, end in enumerate(map(int, self._ends)):
            positions, values = np.empty(0, np.int64), restored(np.empty(0, self._record["value"]))
            for done in range(start, end, ENTRIES_AT_ONCE):
                records = read_at(self._file, done, min(ENTRIES_AT_ONCE, end - done), self._record)
                positions, values = _summed(
                    np.concatenate([positions, records["position"]]),
                    np.concatenate([values, restored(records["value"])]),
                )
            yield band * self.length, positions, values
            start = end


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
