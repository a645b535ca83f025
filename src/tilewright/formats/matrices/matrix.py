"""Choosing a reader by a file's content, and putting its values in row-major order."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.compression import open_input
from tilewright.formats.matrices.binary import open_npz, read_npy, read_raw, read_safetensors
from tilewright.formats.matrices.fills import generate
from tilewright.formats.matrices.matrix_market import BANNER, read_matrix_market
from tilewright.formats.matrices.scratch import transpose
from tilewright.formats.matrices.source import Matrix, MatrixSource, Pieces
from tilewright.formats.matrices.table import as_text, read_table
from tilewright.formats.text import detect_encoding
from tilewright.formats.units import MIB

_MAX_ROOM_BYTES = 64 * MIB


@contextmanager
def open_matrix(source: MatrixSource, scratch_folder: Path | None, memory: int) -> Iterator[Matrix]:
    """The matrix in row-major order, read within `memory` bytes. None is the system's scratch folder."""
    # Reordering holds up to four arrays of `room` elements at once, and leaves half the budget free.
    room = min(memory // 8, _MAX_ROOM_BYTES) // 4
    with ExitStack() as stack:

        def scratch() -> BinaryIO:
            return stack.enter_context(tempfile.TemporaryFile(dir=scratch_folder))

        if source.path is None:
            matrix = generate(source)
        else:
            path = Path(source.path)
            # Raw values may happen to begin like a gzip file, so only their name can say that they are one.
            plain = source.dtype is not None and path.suffix not in (".gz", ".zst", ".zstd")
            stream = stack.enter_context(path.open("rb") if plain else open_input(path))
            match _detect_format(stream, source):
                case "raw":
                    matrix = read_raw(stream, source)
                case "npy":
                    matrix = read_npy(stream, source.name)
                case "npz":
                    matrix = stack.enter_context(open_npz(source))
                case "safetensors":
                    matrix = read_safetensors(stream, source)
                case "matrix market":
                    matrix = read_matrix_market(as_text(stream), source.name, scratch(), room)
                case _:
                    matrix = read_table(lambda: open_input(path), source, scratch())

        rows, columns = matrix.shape[::-1] if source.transpose else matrix.shape
        pieces = matrix.pieces
        if matrix.column_major != source.transpose and min(rows, columns) > 1:
            pieces = transpose(pieces, columns, rows, scratch(), room)
        yield replace(matrix, shape=(rows, columns), pieces=pieces, column_major=False)


def load_matrix(path: Path) -> NDArray[np.int32]:
    with open_matrix(MatrixSource(str(path)), None, _MAX_ROOM_BYTES) as matrix:
        return gather(matrix.shape, matrix.pieces)


def gather(shape: tuple[int, int], pieces: Pieces) -> NDArray[np.int32]:
    elements = np.empty(shape[0] * shape[1], np.int32)
    filled = 0
    for piece in pieces:
        elements[filled : filled + len(piece)] = piece
        filled += len(piece)
    return elements.reshape(shape)


def _detect_format(stream: io.BufferedReader, source: MatrixSource) -> str:
    start = stream.peek(64)[:64]
    if source.dtype is not None:
        found = "raw"
    elif start.startswith(b"\x93NUMPY"):
        found = "npy"
    elif start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        found = "npz"
    elif start[4:9] == b"\0\0\0\0{":
        found = "safetensors"
    elif start.decode(detect_encoding(start), errors="replace").lower().startswith(BANNER):
        found = "matrix market"
    else:
        found = "text"
    if source.array is not None and found not in ("npz", "safetensors"):
        raise TilewrightError(f"{source.name}: only .npz and .safetensors files name arrays. Remove `array`.")
    return found
