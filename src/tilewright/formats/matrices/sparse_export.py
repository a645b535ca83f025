"""Writing a sparse result piece by piece: SciPy's uncompressed `.npz` in CSR, or Matrix Market."""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.matrices.source import Run, Shape, stored_shape
from tilewright.formats.npy import npy_pieces
from tilewright.formats.words import to_integers

SPARSE_EXPORTS = ("npz", "mtx")

_POINTERS_AT_ONCE = 1 << 15
_LINE_BYTES_AT_ONCE = 1 << 15


def row_pointers(shape: tuple[int, int], runs: Iterable[Run]) -> Iterator[NDArray[Any]]:
    """How many entries come before each row, and at last how many there are."""
    (rows, columns), row, done = shape, 0, 0

    def up_to(stop: int, positions: NDArray[Any]) -> Iterator[NDArray[Any]]:
        for start in range(row, stop, _POINTERS_AT_ONCE):
            yield done + positions.searchsorted(
                np.arange(start, min(stop, start + _POINTERS_AT_ONCE)) * columns
            )

    for positions, _ in runs:
        yield from up_to(stop := int(positions[-1]) // columns + 1, positions)
        row, done = stop, done + len(positions)
    yield from up_to(rows + 1, np.empty(0, np.int64))


def column_indices(columns: int, runs: Iterable[Run]) -> Iterator[NDArray[Any]]:
    # NumPy divides by a constant far quicker than it takes a remainder.
    return (positions - positions // columns * columns for positions, _ in runs)


def index_type(shape: Shape, count: int) -> np.dtype[Any]:
    """As SciPy chooses it."""
    return np.dtype("<i4" if max([count, *shape]) < 1 << 31 else "<i8")


def npz_pieces(
    shape: Shape, dtype: np.dtype[Any], count: int, runs: Callable[[], Iterable[Run]]
) -> Iterator[bytes | memoryview]:
    """Of a matrix or a vector. Each call of `runs` gives all its entries in order."""
    (rows, columns), index = stored_shape(shape), index_type(shape, count)
    arrays = {
        "indices": npy_pieces((count,), index, column_indices(columns, runs())),
        "indptr": npy_pieces((rows + 1,), index, row_pointers((rows, columns), runs())),
        "format": npy_pieces((), "S3", [np.array(b"csr")]),
        "shape": npy_pieces((len(shape),), "<i8", [np.array(shape)]),
        "data": npy_pieces((count,), dtype, (values for _, values in runs())),
        "_is_array": npy_pieces((), bool, [np.array(True)]),
    }
    with _Pipe() as pipe:
        with zipfile.ZipFile(pipe, "w") as archive:
            for name, pieces in arrays.items():
                # A member made in this way has a fixed date.
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    for piece in pieces:
                        member.write(piece)
                        yield from pipe.drain()
        yield from pipe.drain()


def mtx_pieces(
    shape: tuple[int, int], dtype: np.dtype[Any], count: int, runs: Iterable[Run]
) -> Iterator[bytes]:
    # SciPy reads an `integer` as int64.
    field = "unsigned-integer" if dtype.kind == "u" else "integer"
    yield f"%%MatrixMarket matrix coordinate {field} general\n{shape[0]} {shape[1]} {count}\n".encode()
    step = _LINE_BYTES_AT_ONCE // max(8, dtype.itemsize)
    for positions, values in runs:
        for start in range(0, len(positions), step):
            rows, columns = np.divmod(positions[start : start + step], shape[1])
            fields = [0] * (3 * len(rows))
            fields[0::3], fields[1::3] = (rows + 1).tolist(), (columns + 1).tolist()
            fields[2::3] = to_integers(values[start : start + step])
            yield b"%d %d %d\n" * len(rows) % tuple(fields)


class _Pipe(io.RawIOBase):
    """Keeps what is written until it is drained."""

    def __init__(self) -> None:
        self._pieces: list[bytes | memoryview] = []

    def write(self, piece: Any) -> int:
        self._pieces.append(piece)
        return len(piece)

    def drain(self) -> list[bytes | memoryview]:
        pieces, self._pieces = self._pieces, []
        return pieces
