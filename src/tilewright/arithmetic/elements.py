"""How matrices hold their values: int32, int64, uint64, or several 64-bit words for wider integers.

A wide element has the dtype `V{8w}`: w little-endian words in two's complement, with w at least 2.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.words import to_integers, to_words

Elements = NDArray[Any]
ElementType = np.dtype[Any]

I32: ElementType = np.dtype("<i4")
I64: ElementType = np.dtype("<i8")
U64: ElementType = np.dtype("<u8")
OBJECT: ElementType = np.dtype(object)


def is_wide(dtype: ElementType) -> bool:
    return dtype.kind == "V"


def limits(dtype: ElementType) -> tuple[int, int]:
    """The least and the greatest value."""
    bits = 8 * dtype.itemsize
    return (0, (1 << bits) - 1) if dtype.kind == "u" else (-(1 << bits - 1), (1 << bits - 1) - 1)


def narrowest_type(least: int, greatest: int) -> ElementType:
    """The first of int32, int64 and the wide types that holds both."""
    bits = max(greatest, ~least, 0).bit_length() + 1
    return I32 if bits <= 32 else I64 if bits <= 64 else np.dtype(f"V{-(-bits // 64) * 8}")


def words_of(values: Elements) -> NDArray[np.uint64]:
    """A view of 64-bit or wide elements with one more axis, for their words."""
    return values[..., None].view(U64)


def convert(values: Elements, dtype: ElementType) -> Elements:
    """Integers of any type as `dtype`. Python's own (OBJECT) must fit; of others the low bits are kept."""
    if values.dtype == dtype or not (is_wide(values.dtype) or is_wide(dtype)):
        return values.astype(dtype, copy=False)
    if dtype == OBJECT:
        return np.array(to_integers(values), OBJECT).reshape(values.shape)
    if values.dtype == OBJECT:
        return to_words(to_integers(values), dtype).reshape(values.shape)
    if not is_wide(dtype):
        return words_of(values)[..., 0].astype(dtype)
    is_signed = values.dtype.kind != "u"
    source = words_of(values if is_wide(values.dtype) else values.astype(I64, copy=False))
    converted = np.empty(values.shape, dtype)
    target = words_of(converted)
    kept = min(source.shape[-1], target.shape[-1])
    target[..., :kept] = source[..., :kept]
    target[..., kept:] = _signs(source[..., -1:]) if is_signed else 0
    return converted


def add_wrapping(first: Elements, second: Elements) -> Elements:
    """A new array of sums, which wrap at the width of the elements."""
    if not is_wide(first.dtype):
        return np.asarray(first + second)
    sums = words_of(first) + words_of(second)
    carries = sums < words_of(first)
    for index in range(1, sums.shape[-1]):
        sums[..., index] += carries[..., index - 1]
        carries[..., index] |= sums[..., index] < carries[..., index - 1]
    return sums.view(first.dtype)[..., 0]


def add_where_negative(values: Elements, addend: int) -> Elements:
    """A new array of wide elements, in which the sums wrap."""
    addends = _signs(words_of(values)[..., -1:]) & wide_element(addend, values.dtype).view(U64)
    return add_wrapping(values, addends.view(values.dtype)[..., 0])


def wide_element(value: int, dtype: ElementType) -> Elements:
    """An array of one element, with the low bits of the value."""
    return np.frombuffer((value % (1 << 8 * dtype.itemsize)).to_bytes(dtype.itemsize, "little"), dtype)


def fits_int64(values: Elements) -> bool:
    """Whether int64 holds all of these wide elements. The first few usually tell."""
    words = words_of(values.ravel())
    return all((some[:, 1:] == _signs(some[:, :1])).all() for some in (words[:64], words))


def value_range(values: Elements) -> tuple[int, int]:
    """The least and the greatest of one or more integers."""
    if not is_wide(values.dtype):
        return int(values.min()), int(values.max())
    words = words_of(values.ravel())
    return _extreme(words, np.min), _extreme(words, np.max)


def _extreme(words: NDArray[np.uint64], pick: Any) -> int:
    column: Elements = words[:, -1].view(I64)
    for index in reversed(range(words.shape[1])):
        words = words[column == pick(column)]
        column = words[:, index - 1]
    return int.from_bytes(words[0].tobytes(), "little", signed=True)


def _signs(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return (words.view(I64) >> 63).view(U64)
