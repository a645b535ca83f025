"""Whole arrays from `.npy`, `.npz` and IDX files, within a limit and without pickles."""

import zipfile
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.compression import open_input
from tilewright.formats.npy import read_npy_header
from tilewright.formats.units import GIB, MIB, format_bytes

MAX_ARRAY_BYTES = 4 * GIB
_IDX_BYTES_MAGIC = b"\0\0\x08"


def is_archive(path: Path) -> bool:
    with open_input(path) as stream:
        return stream.read(2) == b"PK"


def read_array(path: Path) -> NDArray[Any]:
    """A `.npy` file or an IDX file of bytes, compressed or not."""
    with open_input(path) as stream:
        if stream.peek(3).startswith(_IDX_BYTES_MAGIC):
            return _read_idx(stream, str(path))
        return _read_npy(stream, str(path))


def read_member(path: Path, names: Sequence[str]) -> NDArray[Any]:
    """The first of the named arrays that a `.npz` file has."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member.removesuffix(".npy") for member in archive.namelist()]
            for name in names:
                if name in members:
                    with archive.open(f"{name}.npy") as stream:
                        return _read_npy(stream, f"{path}, array {name!r}")
    except TilewrightError:
        raise
    except Exception:  # Each of zipfile's decompressors has errors of its own.
        raise TilewrightError(
            f"{path}: is not a whole, plain .npz archive. Decompress it, or save it again."
        ) from None
    raise TilewrightError(
        f"{path}: has none of the arrays {', '.join(names)}, only {', '.join(members[:20]) or 'nothing'}. "
        "Save it under one of those names."
    )


def _read_idx(stream: IO[bytes], name: str) -> NDArray[Any]:
    rank = int.from_bytes(stream.read(4)[3:])
    sizes = stream.read(4 * rank)
    if not 1 <= rank <= 4 or len(sizes) < 4 * rank:
        raise TilewrightError(f"{name}: the IDX header is damaged. Fetch the file again.")
    return _read_values(stream, name, np.frombuffer(sizes, ">u4").tolist(), np.dtype(np.uint8))


def _read_npy(stream: IO[bytes], name: str) -> NDArray[Any]:
    shape, column_major, dtype = read_npy_header(stream, name)
    return (
        _read_values(stream, name, shape[::-1], dtype).T
        if column_major
        else _read_values(stream, name, shape, dtype)
    )


def _read_values(stream: IO[bytes], name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    described = f"{'×'.join(map(str, shape)) or 1} values of type {dtype.name}"
    if len(shape) > 32 or min(shape, default=0) < 0:
        raise TilewrightError(f"{name}: its header gives an impossible shape. Save the array again.")
    if prod(max(size, 1) for size in shape) * dtype.itemsize > MAX_ARRAY_BYTES:
        raise TilewrightError(
            f"{name}: its {described} pass the limit of {format_bytes(MAX_ARRAY_BYTES)}. "
            "Check that it is the right file."
        )
    data = np.empty(prod(shape) * dtype.itemsize, np.uint8)
    for start in range(0, len(data), MIB):
        piece = data[start : start + MIB]
        if len(read := stream.read(len(piece))) < len(piece):
            raise TilewrightError(f"{name}: is too short for its {described}. Check that the file is whole.")
        piece[:] = np.frombuffer(read, np.uint8)
    if stream.read(1):
        raise TilewrightError(f"{name}: goes on after its {described}. Check that it is the right file.")
    return data.view(dtype).reshape([int(size) for size in shape])
