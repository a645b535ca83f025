"""Sparse matrices as groups of arrays in HDF5 or zarr: those of AnnData, 10x Genomics and MATLAB 7.3."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.cf import text_of
from tilewright.formats.matrices.chunked import check_chunks, library_errors
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scipy_sparse import SparseFile
from tilewright.formats.matrices.source import MatrixStream, Pieces
from tilewright.formats.matrices.sparse import ENTRIES_AT_ONCE, sparse_stream
from tilewright.formats.npy import NUMBER_KINDS, ArrayHeader, check_dtype

# The names in a group of what SciPy calls data, indices and indptr.
_PARTS = ("data", "indices", "indptr")
_MATLAB_PARTS = ("data", "ir", "jc")
MEMBERS = (*_PARTS, *_MATLAB_PARTS[1:], "shape")
# AnnData's attributes for the layout and the shape, today and before its version 0.7.
_ANNDATA_MARKS = {"encoding-type": "shape", "h5sparse_format": "h5sparse_shape"}
_ANNDATA_LAYOUTS = ("csr_matrix", "csc_matrix", "csr", "csc")
_NO_LAYOUT = "it does not say whether it is CSR or CSC, and was read as CSC; if it is CSR, change `transpose`"


def is_sparse_group(item: Any) -> bool:
    if item is None or hasattr(item, "shape"):
        return False
    return (
        "MATLAB_sparse" in item.attrs
        or any(text_of(item.attrs.get(mark)) in _ANNDATA_LAYOUTS for mark in _ANNDATA_MARKS)
        or all(part in item for part in (*_PARTS, "shape"))
    )


def choose_matrix(reading: Reading, root: Any, items: Mapping[str, Any]) -> str:
    """Among a file's arrays and sparse groups. The parts of those, and a matrix's labels, are not offered."""
    groups = [name for name, item in items.items() if is_sparse_group(item)]
    inside = tuple(f"{group}/".lstrip("/") for group in groups)
    offered = [name for name in items if name in groups or not name.startswith(inside)]
    if reading.source.array is None and (groups or text_of(root.attrs.get("encoding-type")) == "anndata"):
        offered = [name for name in offered if name in groups or getattr(items[name], "ndim", 2) > 1]
    return reading.choose_array(offered)


def part_notes(chosen: str, parent: Any) -> list[str]:
    group, _, part = chosen.strip("/").rpartition("/")
    is_part = part in _PARTS and is_sparse_group(parent)
    return [
        f"{chosen!r} is only a part of a sparse matrix; for the whole, set `array: {group or '/'}`"
    ] * is_part


def read_sparse_group(
    reading: Reading, name: str, kind: str, group: Any, notes: Sequence[str] = ()
) -> MatrixStream:
    """`kind` is the format of the file, for messages."""
    is_matlab = "MATLAB_sparse" in group.attrs
    names = zip(_PARTS, _MATLAB_PARTS if is_matlab else _PARTS, strict=True)
    arrays = {part: group[own] for part, own in names if own in group}
    pointers = arrays["indptr"].shape[0] if "indptr" in arrays else 0
    if is_matlab:
        layout, shape = "csc", [int(np.ravel(group.attrs["MATLAB_sparse"])[0]), pointers - 1]
        if arrays.keys() == {"indptr"}:  # A matrix of zeros has no more.
            arrays |= dict.fromkeys(("data", "indices"), np.empty(0, np.int8))
    elif mark := next((mark for mark in _ANNDATA_MARKS if mark in group.attrs), None):
        layout, shape = text_of(group.attrs[mark])[:3], group.attrs.get(_ANNDATA_MARKS[mark], ())
    else:
        # 10x writes CSC, and others have copied its names for either layout.
        rows, columns = shape = group["shape"][:3]
        is_10x = "barcodes" in group
        layout = "csr" if pointers - 1 == rows != columns and not is_10x else "csc"
        notes = [*notes, _NO_LAYOUT] if rows == columns and not is_10x else notes
    file = SparseFile(reading, name, SparseArrays.of(reading, name, kind, layout, shape, arrays))
    return sparse_stream(reading, name, file.shape, file.entries(), notes)


@dataclass(frozen=True)
class SparseArrays:
    """Arrays that can be sliced, under the names that they would have in SciPy's `.npz`."""

    reading: Reading
    name: str
    kind: str
    arrays: Mapping[str, Any]

    @classmethod
    def of(
        cls, reading: Reading, name: str, kind: str, layout: str, shape: Any, arrays: Mapping[str, Any]
    ) -> "SparseArrays":
        return cls(reading, name, kind, {"format": np.array([layout]), "shape": np.array(shape), **arrays})

    def name_of(self, array: str) -> str:
        return f"{self.name}, its {array}"

    def read(self, array: str, kinds: str = NUMBER_KINDS) -> tuple[ArrayHeader, Pieces]:
        values, name = self.arrays[array], self.name_of(array)
        if len(getattr(values, "shape", None) or ()) != 1:
            raise TilewrightError(f"{name}: is not a vector. Save the matrix again.")
        check_dtype(dtype := np.dtype(values.dtype), name, kinds)
        # A chunk of each of the other two arrays is held meanwhile.
        check_chunks(self.reading, name, chunks := getattr(values, "chunks", None) or (1,), dtype, held=2)
        step = ENTRIES_AT_ONCE + -ENTRIES_AT_ONCE % chunks[0]

        def pieces() -> Pieces:
            for start in range(0, values.shape[0], step):
                with library_errors(name, self.kind):
                    piece = values[start : start + step]
                yield piece

        return ArrayHeader(values.shape, False, dtype), pieces()
