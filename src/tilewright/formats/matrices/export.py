"""Writing a result piece by piece, in the formats that other tools take."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.formats.matrices.source import Shape, stored_shape
from tilewright.formats.npy import npy_pieces, raw_pieces
from tilewright.formats.words import to_integers

EXPORTS = ("npy", "csv", "hex", "raw")
EXPORT_SUFFIXES = {**{f".{name}": name for name in EXPORTS}, ".mem": "hex", ".bin": "raw"}

# Text takes many times the room of its values.
_TEXT_RUN_BYTES = 1 << 16

Arrays = Iterable[NDArray[Any]]


def _csv(shape: Shape, dtype: np.dtype[Any], pieces: Arrays) -> Iterator[bytes]:
    columns, done = stored_shape(shape)[1], 0
    for run in _short_runs(dtype, pieces):
        endings = [","] * len(run)
        row_ends = range((-done - 1) % columns, len(run), columns)
        endings[row_ends.start :: columns] = ["\n"] * len(row_ends)
        yield ("%d".join(["", *endings]) % tuple(to_integers(run))).encode()
        done += len(run)


def _hex(dtype: np.dtype[Any], pieces: Arrays, words_per_line: int, bits: int) -> Iterator[bytes]:
    """The first word of a line has its lowest bits. Zeros fill the last line."""
    rest = np.empty(0, dtype)
    for run in _short_runs(dtype, pieces):
        run = np.concatenate([rest, run])
        whole, rest = np.split(run, [len(run) - len(run) % words_per_line])
        if len(whole):
            yield _hex_lines(whole, words_per_line, bits)
    if len(rest):
        yield _hex_lines(np.append(rest, np.zeros(words_per_line - len(rest), dtype)), words_per_line, bits)


def _hex_lines(words: NDArray[Any], words_per_line: int, bits: int) -> bytes:
    lines, count = words.view(np.uint8).reshape(len(words), -1), len(words) // words_per_line
    if bits != 8 * words.itemsize:
        each_bit = np.unpackbits(lines, axis=1, count=bits, bitorder="little")
        lines = np.packbits(each_bit.reshape(count, -1), axis=1, bitorder="little")
    digits = np.frombuffer(lines.reshape(count, -1)[:, ::-1].tobytes().hex().encode(), np.uint8)
    digits = digits.reshape(count, -1)[:, -bits * words_per_line // 4 :]
    return np.pad(digits, [(0, 0), (0, 1)], constant_values=ord("\n")).tobytes()


def _short_runs(dtype: np.dtype[Any], pieces: Arrays) -> Iterator[NDArray[Any]]:
    step = _TEXT_RUN_BYTES // max(4, dtype.itemsize)
    for piece in pieces:
        elements = np.ascontiguousarray(piece, dtype).reshape(-1)
        yield from (elements[start : start + step] for start in range(0, len(elements), step))


def export_named_by(path: Path) -> str | None:
    return EXPORT_SUFFIXES.get(path.suffix.lower())


def export_pieces(
    name: str, shape: Shape, dtype: DTypeLike, pieces: Arrays, words_per_line: int = 1, bits: int = 0
) -> Iterator[bytes | memoryview]:
    """The bytes of a file in one of the `EXPORTS`. The row-major `pieces` are written as words of `dtype`.

    Hex alone has `words_per_line`, and may have fewer `bits` in a word than the dtype.
    """
    dtype = np.dtype(dtype).newbyteorder("<")
    if name == "hex":
        return _hex(dtype, pieces, words_per_line, bits or 8 * dtype.itemsize)
    if name == "raw":
        return raw_pieces(dtype, pieces)
    return _csv(shape, dtype, pieces) if name == "csv" else npy_pieces(shape, dtype, pieces)
