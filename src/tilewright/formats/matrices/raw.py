"""Raw binary: row-major values and nothing else."""

import re
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.dense import dense_stream, with_file_areas
from tilewright.formats.matrices.reading import RAW_SUFFIXES, Reading
from tilewright.formats.matrices.source import MatrixStream
from tilewright.formats.npy import ArrayHeader, read_elements
from tilewright.formats.units import MIB
from tilewright.formats.words import Word

_MAX_WORD_BYTES = 1024
_TEXT = re.compile(rb"[-+ ]*\d[-+.,;eE\d \t\r]*+\n[-+.,;eE\d\s]*")


def is_raw(reading: Reading) -> bool:
    """A claim may be text in spite of its name."""
    return reading.may_be_raw and (
        reading.source.dtype is not None
        or b"\0" in reading.start
        or not reading.start.isascii()
        or has_raw_size(reading)
    )


def has_raw_size(reading: Reading) -> bool:
    """Whether the file is just as long as raw values of the stated type and shape would be."""
    if not reading.may_be_raw or (shape := reading.stated_shape()) is None:
        return False
    try:
        dtype = np.dtype(reading.source.dtype or (reading.expected and reading.expected.dtype))
    except TypeError:
        return False
    return _size(reading) == prod(shape) * dtype.itemsize


def read_raw(reading: Reading) -> MatrixStream:
    if (
        reading.source.format is None
        and reading.suffix not in RAW_SUFFIXES
        and _TEXT.fullmatch(reading.start)
    ):
        raise TilewrightError(
            f"{reading.name}: looks like text, but `dtype` is for hex and raw binary. "
            "Remove `dtype` if it is decimal, or set `format` to csv, hex or raw."
        )
    shape, notes = reading.stated_shape(), []
    is_unsigned = bool(reading.expected and reading.expected.has_residues and reading.source.dtype is None)
    if reading.source.dtype is not None:
        dtype = _stated_dtype(reading)
    elif reading.expected is not None and shape is not None:
        dtype = _claimed_type(reading.expected.dtype, _size(reading) / prod(shape), is_unsigned)
        if dtype != reading.expected.dtype:
            notes.append(width_note(8 * dtype.itemsize, dtype.kind != "u" and not is_unsigned))
    else:
        raise TilewrightError(f"{reading.name}: raw binary does not state its type. Set `dtype` and `shape`.")
    if shape is None and not reading.flat:
        raise TilewrightError(f"{reading.name}: raw binary does not state its shape. Set `shape`.")
    header = ArrayHeader((_size(reading) // dtype.itemsize,) if shape is None else shape, False, dtype)
    file = reading.closing.enter_context(reading.open())
    pieces = read_elements(file, reading.name, header)
    if is_unsigned and dtype.kind == "V":
        header, pieces = (
            header._replace(dtype=np.dtype(f"V{dtype.itemsize + 8}")),
            map(_with_zero_word, pieces),
        )
    matrix = dense_stream(reading, reading.name, header, pieces, tuple(notes))
    other = None
    if dtype.kind in "iu" and dtype.byteorder != ">":
        other = Word(8 * dtype.itemsize, dtype.kind == "u").name
    return replace(with_file_areas(matrix, reading, reading.name, header, file), other_dtype=other)


def width_note(bits: int, signed: bool) -> str:
    kind = "signed" if signed else "unsigned"
    return f"its words were read as {bits} bits wide and {kind}; if that is wrong, set `dtype`"


def _stated_dtype(reading: Reading) -> np.dtype[Any]:
    name = str(reading.source.dtype)
    try:
        return np.dtype(name) if name.startswith(">") else np.dtype(name).newbyteorder("<")
    except TypeError:
        raise TilewrightError(
            f"{reading.name}: raw binary cannot hold values of type {name}. Set `dtype` to a type of 8, 16, "
            "32 or 64 bits, or `format: hex` if it is hex."
        ) from None


def _claimed_type(expected: np.dtype[Any], word_bytes: float, is_unsigned: bool) -> np.dtype[Any]:
    """A device's words may be narrower or wider than the result's."""
    if word_bytes in (1, 2, 4, 8):
        return np.dtype(f"<{'u' if expected.kind == 'u' or is_unsigned else 'i'}{int(word_bytes)}")
    is_wide = expected.kind == "V" and word_bytes % 8 == 0 and 0 < word_bytes <= _MAX_WORD_BYTES
    return np.dtype(f"V{int(word_bytes)}") if is_wide else expected


def _with_zero_word(values: NDArray[Any]) -> NDArray[Any]:
    """Unsigned wide values as signed ones."""
    words = values.view("<u8").reshape(len(values), -1)
    return np.pad(words, [(0, 0), (0, 1)]).view(f"V{values.itemsize + 8}")[:, 0]


def _size(reading: Reading) -> int:
    if reading.is_plain:
        return reading.path.stat().st_size
    with reading.open() as stream:
        return sum(map(len, iter(lambda: stream.read(MIB), b"")))
