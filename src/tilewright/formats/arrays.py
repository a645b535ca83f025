"""Whole arrays in their own type, from `.npy`, `.npz` and IDX files, within a limit."""

import io
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.compression import open_input
from tilewright.formats.npy import (
    ZIP_MAGICS,
    ArrayHeader,
    gather,
    open_archive,
    read_elements,
    read_npy_header,
    shape_text,
)
from tilewright.formats.units import GIB, format_bytes

MAX_ARRAY_BYTES = 4 * GIB
_IDX_BYTES_MAGIC = b"\0\0\x08"


def is_archive(path: Path) -> bool:
    with open_input(path) as stream:
        return stream.read(4) in ZIP_MAGICS


def read_array(path: Path) -> NDArray[Any]:
    """A `.npy` file or an IDX file of bytes, compressed or not."""
    with open_input(path) as stream:
        read_header = _read_idx_header if stream.peek(3).startswith(_IDX_BYTES_MAGIC) else read_npy_header
        header = read_header(stream, str(path))
        return _whole(str(path), header, read_elements(stream, str(path), header))


def read_member(path: Path, names: Sequence[str]) -> NDArray[Any]:
    """The first of the named arrays that a `.npz` file has."""
    with open_archive(path) as archive:
        for name in names:
            if name in archive.arrays:
                return _whole(archive.name_of(name), *archive.read(name))
    raise TilewrightError(
        f"{path}: has none of the arrays {', '.join(names)}, "
        f"only {', '.join(archive.arrays[:20]) or 'other files'}. Save it under one of those names."
    )


def _read_idx_header(stream: io.BufferedIOBase, name: str) -> ArrayHeader:
    rank = int.from_bytes(stream.read(4)[3:])
    sizes = stream.read(4 * rank)
    if not 1 <= rank <= 4 or len(sizes) < 4 * rank:
        raise TilewrightError(f"{name}: the IDX header is damaged. Fetch the file again.")
    return ArrayHeader(tuple(np.frombuffer(sizes, ">u4").tolist()), False, np.dtype(np.uint8))


def _whole(name: str, header: ArrayHeader, pieces: Iterator[NDArray[Any]]) -> NDArray[Any]:
    shape, column_major, dtype = header
    if prod(max(size, 1) for size in shape) * dtype.itemsize > MAX_ARRAY_BYTES:
        raise TilewrightError(
            f"{name}: its {shape_text(shape)} values of type {dtype.name} pass the limit of "
            f"{format_bytes(MAX_ARRAY_BYTES)}. Check that it is the right file."
        )
    return gather(shape[::-1], pieces, dtype).T if column_major else gather(shape, pieces, dtype)
