"""A chunk's compact form on disk: its words in fewer bytes each, and without the zeros if they are many.

A file is a header and then records. A record is a narrow value, or in a sparse file a position (u32) and a
narrow value. The header's `top` is added to negative values, which keeps residues of small numbers narrow.
"""

import io
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.units import KIB

_MAGIC = b"twp1"
_HEADER = struct.Struct("<4sB2s?Q")  # The magic, a word's bytes, the narrow type, whether sparse, and `top`.
_NARROW = {name.encode(): np.dtype(f"<{name}") for name in ("i1", "u1", "i2", "u2", "i4", "u4", "i8")}
_LIMITS = {name: (np.iinfo(dtype).min, np.iinfo(dtype).max) for name, dtype in _NARROW.items()}
_DISK_BLOCK_BYTES = 4 * KIB
_READ_BYTES = 64 * KIB
_SAMPLE = 256


def pack(chunk: memoryview, element_bytes: int) -> list[bytes | memoryview] | None:
    """The parts of the compact file, or None if it would save nothing."""
    word_bytes = min(element_bytes, 8)
    if len(chunk) <= _DISK_BLOCK_BYTES or len(chunk) % word_bytes:
        return None
    words = np.frombuffer(chunk, f"<i{word_bytes}")
    values, top = words, 0
    name = _narrowest(words[:_SAMPLE])
    if _NARROW[name].itemsize < word_bytes:  # Or the rest cannot make it any wider.
        name = _narrowest(words)
    width = _NARROW[name].itemsize
    if width > 1 and _NARROW[_narrowest(_centred(words[:_SAMPLE])[0])].itemsize < width:
        centred, centred_top = _centred(words)
        if _NARROW[centred_name := _narrowest(centred)].itemsize < width:
            values, top, name = centred, centred_top, centred_name
    narrow = _NARROW[name]
    is_sparse = int(np.count_nonzero(values)) * _record(narrow).itemsize < len(values) * narrow.itemsize
    if is_sparse:
        positions = np.flatnonzero(values != 0)
        records = np.empty(len(positions), _record(narrow))
        records["position"], records["value"] = positions, values[positions]
    elif narrow.itemsize < word_bytes:
        records = values.astype(narrow)
    else:
        return None
    return [_HEADER.pack(_MAGIC, word_bytes, name, is_sparse, top), records.view(np.uint8).data]


def unpack(file: io.BufferedIOBase, chunk: memoryview) -> bool:
    """Fill a chunk from its compact file, or say that the file is malformed. The digest is still to check."""
    try:
        magic, word_bytes, name, is_sparse, top = _HEADER.unpack(file.read(_HEADER.size))
        if magic != _MAGIC or word_bytes not in (4, 8):
            return False
        words = np.frombuffer(chunk, f"<i{word_bytes}")
        if is_sparse:
            _read_sparse(file, _record(_NARROW[name]), words)
        else:
            _read_dense(file, _NARROW[name], words)
        if top:
            _add_to_negatives(words, top)
    except (struct.error, LookupError, ValueError):
        return False
    return not file.read(1)


def _narrowest(words: NDArray[Any]) -> bytes:
    least, greatest = int(words.min()), int(words.max())
    return next(name for name, (low, high) in _LIMITS.items() if low <= least and greatest <= high)


def _centred(words: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """The words, with those in the upper half of their range counted down from its top; and that top."""
    unsigned = words.view(f"<u{words.itemsize}")
    greatest = int(unsigned.max())
    top = (greatest + 1) % (1 << 8 * words.itemsize)
    centred = (unsigned > greatest // 2) * unsigned.dtype.type(top)
    return np.subtract(unsigned, centred, out=centred).view(words.dtype), top


def _add_to_negatives(words: NDArray[Any], top: int) -> None:
    addend = np.array(top, np.uint64).astype(words.dtype)
    step = _READ_BYTES // words.itemsize
    for start in range(0, len(words), step):
        part = words[start : start + step]
        masks = part >> (8 * words.itemsize - 1)
        part += np.bitwise_and(masks, addend, out=masks)


def _record(narrow: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype([("position", "<u4"), ("value", narrow)])


def _read_dense(file: io.BufferedIOBase, narrow: np.dtype[Any], words: NDArray[Any]) -> None:
    step = _READ_BYTES // narrow.itemsize
    for start in range(0, len(words), step):
        part = words[start : start + step]
        part[:] = np.frombuffer(file.read(len(part) * narrow.itemsize), narrow, len(part))


def _read_sparse(file: io.BufferedIOBase, record: np.dtype[Any], words: NDArray[Any]) -> None:
    words.fill(0)
    step = _READ_BYTES // 16
    for _ in range(0, len(words), step):
        records = np.frombuffer(file.read(step * record.itemsize), record)
        words[records["position"]] = records["value"]
        if len(records) < step:
            return
