"""The `.npz` files of `scipy.sparse.save_npz`, in all five layouts, without SciPy and in bounded memory."""

from collections.abc import Collection, Iterator
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.dense import in_row_major_order
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scratch import Cursor, read_at
from tilewright.formats.matrices.source import MatrixStream, Pieces, Shape, stored_shape
from tilewright.formats.matrices.sparse import ENTRIES_AT_ONCE, Entries, sparse_stream
from tilewright.formats.npy import NUMBER_KINDS, Archive, ArrayHeader, raw_pieces

_INDEX_KINDS = "iu"


def is_sparse(archive: Archive) -> bool:
    return {"format", "shape", "data"}.issubset(archive.arrays)


def read_sparse(reading: Reading, archive: Archive) -> MatrixStream:
    file = SparseFile(reading, reading.name, archive)
    return sparse_stream(reading, reading.name, file.shape, file.entries())


class NamedArrays(Protocol):
    """An `Archive`, or another file's arrays under the same names."""

    @property
    def arrays(self) -> Collection[str]: ...

    def name_of(self, array: str) -> str: ...

    def read(self, array: str, kinds: str) -> tuple[ArrayHeader, Pieces]: ...


class SparseFile:
    def __init__(self, reading: Reading, name: str, archive: NamedArrays) -> None:
        self._reading, self._name, self._archive = reading, name, archive
        self._cursors: list[Cursor] = []
        sizes, layout = self._open("format", "SU")
        self._require(prod(sizes) == 1, "format")
        word = layout.take(1).item()
        self._layout = word.decode(errors="replace") if isinstance(word, bytes) else word
        sizes, shape = self._open("shape", _INDEX_KINDS)
        self._require(len(sizes) == 1 and 1 <= sizes[0] <= 32, "shape")
        self.shape: Shape = tuple(shape.take(sizes[0]).tolist())
        self._require(self._layout in ("coo", "csr", "csc", "bsr", "dia"), "format")
        self._require(len(self.shape) == 2 or self._layout == "coo" or self._is_row, "shape")

    @property
    def _is_row(self) -> bool:
        return len(self.shape) == 1 and self._layout == "csr"

    def entries(self) -> Iterator[Entries]:
        layouts = {"coo": self._listed, "dia": self._diagonals}
        for coordinates, values in layouts.get(self._layout, self._compressed)(
            *self._open("data", NUMBER_KINDS)
        ):
            yield coordinates[-len(self.shape) :], values
        for cursor in self._cursors:
            cursor.finish()

    def _listed(self, sizes: Shape, data: Cursor) -> Iterator[Entries]:
        self._require(len(sizes) == 1, "data")
        [count] = sizes
        if "coords" in self._archive.arrays:
            # One axis follows another here, so they go to a file that can be read in several places.
            coordinates = self._indices("coords", (len(self.shape), count))
            file = self._reading.scratch()
            file.writelines(raw_pieces(np.int64, coordinates.run(len(self.shape) * count)))

            def take(axis: int, start: int, length: int) -> NDArray[Any]:
                return read_at(file, axis * count + start, length, np.dtype(np.int64))
        else:
            self._require(len(self.shape) == 2, "shape")
            axes = [self._indices(name, sizes) for name in ("row", "col")]

            def take(axis: int, start: int, length: int) -> NDArray[Any]:
                return axes[axis].take(length)

        for start, length in _runs(0, count):
            found = (self._inside(take(axis, start, length), side) for axis, side in enumerate(self.shape))
            yield tuple(found), data.take(length)

    def _compressed(self, sizes: Shape, data: Cursor) -> Iterator[Entries]:
        """CSR is BSR with blocks of one element, and CSC is CSR with the axes swapped."""
        self._require(len(sizes) == (3 if self._layout == "bsr" else 1), "data")
        count, height, width = (*sizes, 1, 1)[:3]
        order = -1 if self._layout == "csc" else 1
        rows, columns = stored_shape(self.shape)[::order]
        self._require(height * width > 0 and rows % height == 0 and columns % width == 0, "data")
        indices = self._indices("indices", (count,))
        for tops in self._owners(rows // height, count):
            lefts = self._inside(indices.take(len(tops)), columns // width)
            for block, offset in _cells(len(tops), height * width):
                found = (tops[block] * height + offset // width, lefts[block] * width + offset % width)
                yield found[::order], data.take(len(block))

    def _owners(self, rows: int, count: int) -> Iterator[NDArray[Any]]:
        """The row of each entry, from the pointers to where each row starts."""
        pointers = self._indices("indptr", (rows + 1,))
        starts = pointers.take(1)
        self._require(starts[0] == 0, "indptr")
        for top, length in _runs(0, rows):
            starts = np.concatenate([starts[-1:], pointers.take(length)])
            self._require(bool((starts[:-1] <= starts[1:]).all() and starts[-1] <= count), "indptr")
            for first, taken in _runs(int(starts[0]), int(starts[-1])):
                yield top + np.searchsorted(starts, np.arange(first, first + taken), "right") - 1

    def _diagonals(self, sizes: Shape, data: Cursor) -> Iterator[Entries]:
        self._require(len(sizes) == 2, "data")
        offsets = self._indices("offsets", sizes[:1])
        for _, length in _runs(0, sizes[0]):
            shifts = offsets.take(length).astype(np.int64)
            for diagonal, columns in _cells(length, sizes[1]):
                rows = columns - shifts[diagonal]
                inside = (rows >= 0) & (rows < self.shape[0]) & (columns < self.shape[1])
                yield (rows[inside], columns[inside]), data.take(len(rows))[inside]

    def _open(self, array: str, kinds: str) -> tuple[Shape, Cursor]:
        self._require(array in self._archive.arrays, array)
        header, pieces = self._archive.read(array, kinds)
        pieces = in_row_major_order(self._reading, header, pieces, transposed=False)
        self._cursors.append(Cursor(pieces, header.dtype))
        return header.shape, self._cursors[-1]

    def _indices(self, array: str, shape: Shape) -> Cursor:
        sizes, cursor = self._open(array, _INDEX_KINDS)
        self._require(sizes == shape, array)
        return cursor

    def _inside(self, indices: NDArray[Any], side: int) -> NDArray[np.int64]:
        if indices.min() < 0 or indices.max() >= side:
            raise TilewrightError(f"{self._name}: an entry lies outside the sparse matrix. Save it again.")
        return indices.astype(np.int64)

    def _require(self, holds: bool, array: str) -> None:
        if not holds:
            raise TilewrightError(
                f"{self._archive.name_of(array)}: is missing or does not suit a sparse matrix. "
                "Save the matrix again, or set `array` to read one array of the file."
            )


def _runs(start: int, end: int) -> Iterator[tuple[int, int]]:
    return ((first, min(ENTRIES_AT_ONCE, end - first)) for first in range(start, end, ENTRIES_AT_ONCE))


def _cells(rows: int, columns: int) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """The row and column of every cell of a grid, a run at a time."""
    return (
        np.divmod(np.arange(first, first + length), columns) for first, length in _runs(0, rows * columns)
    )
