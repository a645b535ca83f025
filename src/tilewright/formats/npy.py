"""`.npy` files and `.npz` archives of them, read and written piece by piece. Pickles are never loaded."""

import io
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from lzma import LZMAError
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.compression import open_plain
from tilewright.formats.units import MIB

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
NUMBER_KINDS = "biuf"

_MAX_HEADER_BYTES = 10_000


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype[Any]


def read_npy_header(stream: io.BufferedIOBase, name: str, kinds: str = NUMBER_KINDS) -> ArrayHeader:
    magic = stream.read(8)
    if not magic.startswith(NPY_MAGIC):
        raise TilewrightError(f"{name}: is not a .npy file. Save the array with numpy.save.")
    first_version = magic[6:7] == b"\1"
    length = stream.read(2 if first_version else 4)
    header = io.BytesIO(length + stream.read(min(int.from_bytes(length, "little"), _MAX_HEADER_BYTES)))
    parse = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, column_major, dtype = parse(header)
    except Exception:  # The header is a Python literal, which can be wrong in many ways.
        raise TilewrightError(f"{name}: the .npy header is damaged. Save the array again.") from None
    if len(shape) > 32 or min(shape, default=0) < 0:
        raise TilewrightError(f"{name}: its header gives an impossible shape. Save the array again.")
    check_dtype(dtype, name, kinds)
    return ArrayHeader(tuple(map(int, shape)), column_major, dtype)


def check_dtype(dtype: np.dtype[Any], name: str, kinds: str = NUMBER_KINDS) -> None:
    if dtype.kind not in kinds or not 0 < dtype.itemsize <= MIB:
        held = "text or pickled objects (never loaded)" if dtype.hasobject else f"values of type {dtype}"
        raise TilewrightError(f"{name}: holds {held}. Save an array of numbers.")


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "1"


def read_elements(
    stream: io.BufferedIOBase, name: str, header: ArrayHeader, *, ends_file: bool = True
) -> Iterator[NDArray[Any]]:
    """The elements that follow a header, in the file's order. Each piece is valid until the next is taken."""
    count, step = prod(header.shape), MIB // max(4, header.dtype.itemsize)
    expected = f"{shape_text(header.shape)} values of type {header.dtype.name}"
    buffer = np.empty(min(count, step), header.dtype)
    for start in range(0, count, step):
        piece = buffer[: count - start]
        if stream.readinto(piece.view(np.uint8).data) < piece.nbytes:
            raise TilewrightError(f"{name}: is too short for {expected}. Check that the file is whole.")
        yield piece
    if ends_file and stream.read(1):
        raise TilewrightError(f"{name}: goes on after its {expected}. Check its type and shape.")


def gather(shape: Sequence[int], pieces: Iterable[NDArray[Any]], dtype: DTypeLike = np.int32) -> NDArray[Any]:
    """The array whose row-major elements are `pieces`."""
    elements = np.empty(prod(shape), dtype)
    filled = 0
    for piece in pieces:
        elements[filled : filled + len(piece)] = piece
        filled += len(piece)
    return elements.reshape(shape)


class Archive:
    """An open `.npz` file."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self.members = file.namelist()
        self.arrays = [member.removesuffix(".npy") for member in self.members if member.endswith(".npy")]

    def name_of(self, array: str) -> str:
        return f"{self._file.filename}, array {array!r}"

    def read(self, array: str, kinds: str = NUMBER_KINDS) -> tuple[ArrayHeader, Iterator[NDArray[Any]]]:
        path, name = str(self._file.filename), self.name_of(array)
        with _zip_errors(path):
            stream = cast(io.BufferedIOBase, self._file.open(f"{array}.npy"))
            header = read_npy_header(stream, name, kinds)

        def pieces() -> Iterator[NDArray[Any]]:
            with _zip_errors(path), stream:
                yield from read_elements(stream, name, header)

        return header, pieces()


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    with open_plain(path) as stream:
        with _zip_errors(str(path)):
            file = zipfile.ZipFile(stream)
        file.filename = str(path)
        with file:
            yield Archive(file)


@contextmanager
def _zip_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, RuntimeError, OSError, ValueError):
        raise TilewrightError(
            f"{name}: is not a whole, plain .npz archive. Decompress it, or save it again."
        ) from None


def raw_pieces(dtype: DTypeLike, pieces: Iterable[NDArray[Any]]) -> Iterator[memoryview]:
    for piece in pieces:
        yield np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8).data


def npy_pieces(
    shape: tuple[int, ...], dtype: DTypeLike, pieces: Iterable[NDArray[Any]]
) -> Iterator[bytes | memoryview]:
    """The bytes of the file whose row-major elements are `pieces`."""
    header = io.BytesIO()
    fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": tuple(shape)}
    np.lib.format.write_array_header_1_0(header, fields)
    yield header.getvalue()
    yield from raw_pieces(dtype, pieces)
