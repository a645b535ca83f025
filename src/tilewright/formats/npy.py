"""Reading the header of a `.npy` file, and writing one piece by piece."""

import io
import warnings
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError

_MAX_HEADER_BYTES = 10_000


def read_npy_header(
    stream: IO[bytes] | io.BufferedIOBase, name: str
) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the order is column-major, and the type, which is one of numbers."""
    magic = stream.read(8)
    if not magic.startswith(np.lib.format.MAGIC_PREFIX):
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
    if dtype.kind not in "biuf":
        held = "pickled objects, which are never loaded" if dtype.hasobject else f"values of type {dtype}"
        raise TilewrightError(f"{name}: holds {held}. Save an array of numbers.")
    return tuple(map(int, shape)), column_major, dtype


def npy_pieces(
    shape: tuple[int, ...], dtype: str, pieces: Iterable[NDArray[Any]]
) -> Iterator[bytes | memoryview]:
    """The bytes of the file whose row-major elements are `pieces`."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    yield header.getvalue()
    for piece in pieces:
        yield np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8).data
