"""Writing a result piece by piece, in the formats that other tools take."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.formats.matrices.source import Shape, stored_shape
from tilewright.formats.npy import npy_pieces, raw_pieces
from tilewright.formats.words import to_integers

# Text takes many times the room of its values.
_TEXT_RUN_BYTES = 1 << 16

Arrays = Iterable[NDArray[Any]]
Writer = Callable[[Shape, np.dtype[Any], Arrays], Iterator[bytes | memoryview]]


def _csv(shape: Shape, dtype: np.dtype[Any], pieces: Arrays) -> Iterator[bytes]:
    columns, done = stored_shape(shape)[1], 0
    for run in _short_runs(dtype, pieces):
        endings = [","] * len(run)
        row_ends = range((-done - 1) % columns, len(run), columns)
        endings[row_ends.start :: columns] = ["\n"] * len(row_ends)
        yield ("%d".join(["", *endings]) % tuple(to_integers(run))).encode()
        done += len(run)


def _hex(shape: Shape, dtype: np.dtype[Any], pieces: Arrays) -> Iterator[bytes]:
    for run in _short_runs(dtype, pieces):
        big_endian = run.view(np.uint8).reshape(len(run), -1)[:, ::-1].tobytes()
        yield big_endian.hex("\n", dtype.itemsize).encode() + b"\n"


def _raw(shape: Shape, dtype: np.dtype[Any], pieces: Arrays) -> Iterator[memoryview]:
    return raw_pieces(dtype, pieces)


def _short_runs(dtype: np.dtype[Any], pieces: Arrays) -> Iterator[NDArray[Any]]:
    step = _TEXT_RUN_BYTES // max(4, dtype.itemsize)
    for piece in pieces:
        elements = np.ascontiguousarray(piece, dtype).reshape(-1)
        yield from (elements[start : start + step] for start in range(0, len(elements), step))


_WRITERS: dict[str, Writer] = {"npy": npy_pieces, "csv": _csv, "hex": _hex, "raw": _raw}

EXPORTS = tuple(_WRITERS)
EXPORT_SUFFIXES = {**{f".{name}": name for name in EXPORTS}, ".mem": "hex", ".bin": "raw"}


def export_named_by(path: Path) -> str | None:
    return EXPORT_SUFFIXES.get(path.suffix.lower())


def export_pieces(name: str, shape: Shape, dtype: DTypeLike, pieces: Arrays) -> Iterator[bytes | memoryview]:
    """The bytes of a file in one of the `EXPORTS`. The row-major `pieces` are written as words of `dtype`."""
    return _WRITERS[name](shape, np.dtype(dtype).newbyteorder("<"), pieces)
