"""A tile on disk: a header, then its values row by row in the narrowest type that holds them.

Tiles that are mostly zeros, or residues of small negative numbers, are packed as chunks are. A tile is
named by the digest of its file, and a tile of zeros has no file.
"""

import io
import struct
from math import prod
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from tilewright.arithmetic.elements import convert, value_range
from tilewright.store.blobs import Blobs, digest_name
from tilewright.store.packing import pack, unpack

ZERO_TILE = "0" * 64

_HEADER = struct.Struct("<4s8s?51x")  # The magic, the type and whether packed. Values start on a cache line.
_MAGIC = b"twt1"
_NARROW = [np.dtype(f"<{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu"]
_LIMITS = {dtype: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) for dtype in _NARROW}
_SAMPLE = 1024
_SPARSE_SHARE = 8
_TRANSPOSED_ROWS = 64


class Range(NamedTuple):
    """The least and the greatest of zero and some values."""

    least: int = 0
    greatest: int = 0

    def joined(self, other: "Range") -> "Range":
        return Range(min(self.least, other.least), max(self.greatest, other.greatest))

    @property
    def magnitude(self) -> int:
        return max(-self.least, self.greatest)

    @property
    def narrow_type(self) -> np.dtype[Any]:
        for dtype, (low, high) in _LIMITS.items():
            if low <= self.least and self.greatest <= high:
                return dtype
        return np.dtype(f"V{(max(self.greatest, ~self.least).bit_length() // 64 + 1) * 8}")


def tile_name(digest: str) -> str:
    return digest_name("tiles", digest, "tile")


def put_tile(blobs: Blobs, values: NDArray[Any]) -> tuple[str, Range]:
    """Store integers of any type, replacing a damaged file. Equal values give equal files."""
    if abs(values.strides[0]) < abs(values.strides[1]):
        given, values = values, np.empty(values.shape, values.dtype)
        copy_values(values, given)
    elif not values.flags.c_contiguous:
        values = values.copy()
    extent = Range().joined(Range(*value_range(values)))
    if extent == Range():
        return ZERO_TILE, extent
    narrow = convert(values, extent.narrow_type).reshape(-1)
    parts: list[bytes | memoryview] = [_header(narrow.dtype, False), narrow.view(np.uint8).data]
    sample = narrow[:: max(1, len(narrow) // _SAMPLE) | 1].copy().view(np.uint8)
    if (narrow.itemsize > 1 and not extent.least) or _SPARSE_SHARE * np.count_nonzero(sample) < len(sample):
        words = narrow if narrow.itemsize >= 4 else narrow.astype("<i4")
        packed = pack(words.view(np.uint8).data, words.itemsize)
        if packed and 2 * sum(map(len, packed)) <= narrow.nbytes + _HEADER.size:
            parts = [_header(words.dtype, True), *packed]
    hasher = blake3()
    for part in parts:
        hasher.update(part)
    blobs.ensure(tile_name(digest := hasher.hexdigest()), lambda: parts)
    return digest, extent


def get_tile(blobs: Blobs, digest: str, shape: tuple[int, int], widest: int) -> NDArray[Any] | None:
    """None unless the file has that digest. No element takes over `widest` bytes. It may raise OSError."""
    if digest == ZERO_TILE:
        return np.broadcast_to(np.int8(0), shape)
    with blobs.open(tile_name(digest)) as file:
        data = np.empty(min(file.seek(0, io.SEEK_END), _HEADER.size + prod(shape) * widest + 1), np.uint8)
        file.seek(0)
        data = data[: file.readinto(data.data)]
    if blake3(data.data).hexdigest() != digest:
        return None
    _, name, is_packed = _HEADER.unpack_from(data.data)
    dtype: np.dtype[Any] = np.dtype(name.rstrip(b"\0").decode())
    if not is_packed:
        return np.ndarray(shape, dtype, data, _HEADER.size)
    values = np.empty(shape, dtype)
    unpack(io.BytesIO(data[_HEADER.size :].data), values.reshape(-1).view(np.uint8).data)
    return values


def copy_values(target: NDArray[Any], values: NDArray[Any]) -> None:
    """Between integer types that both hold the values. A transposed matrix goes in parts that stay cached."""
    if "V" in (target.dtype.kind, values.dtype.kind) and target.dtype != values.dtype:
        values = convert(np.ascontiguousarray(values), target.dtype)
    step = _TRANSPOSED_ROWS if abs(values.strides[0]) < abs(values.strides[1]) else values.shape[1]
    for start in range(0, values.shape[1], step):
        target[:, start : start + step] = values[:, start : start + step]


def _header(dtype: np.dtype[Any], is_packed: bool) -> bytes:
    return _HEADER.pack(_MAGIC, dtype.str.encode(), is_packed)
