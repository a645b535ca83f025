"""Integers of any width in arrays. The type `V{8w}` is w little-endian 64-bit words, in two's complement."""

import pickle
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

_CONVERTED_AT_ONCE = 1 << 11
INTEGER_TYPE = re.compile(r"(u?)int([1-9]\d{0,3})|[<>]?(?:i|(u))([1248])")


class Word(NamedTuple):
    """An integer type of any width, as a device has them."""

    bits: int
    is_signed: bool

    @classmethod
    def named(cls, name: str) -> Self:
        """Such as int24 or <u2."""
        if not (match := INTEGER_TYPE.fullmatch(name)):
            raise ValueError(f"{name} is not an integer type")
        return cls(int(match[2] or 8 * int(match[4])), not (match[1] or match[3]))

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> Self:
        return cls(8 * dtype.itemsize, dtype.kind != "u")

    @property
    def name(self) -> str:
        return f"{'int' if self.is_signed else 'uint'}{self.bits}"

    @property
    def limits(self) -> tuple[int, int]:
        least = -(self.is_signed << self.bits - 1)
        return least, least + (1 << self.bits) - 1

    @property
    def dtype(self) -> np.dtype[Any]:
        """The narrowest that holds it."""
        if size := next((size for size in (1, 2, 4, 8) if self.bits <= 8 * size), 0):
            return np.dtype(f"<{'i' if self.is_signed else 'u'}{size}")
        return np.dtype(f"V{8 * ((self.bits - self.is_signed) // 64 + 1)}")

    def holds(self, least: int, greatest: int) -> bool:
        return self.limits[0] <= least and greatest <= self.limits[1]


def integer_array(integers: Sequence[int]) -> NDArray[Any]:
    """As int64 if that holds them all, or else as Python's own integers."""
    try:
        return np.array(integers, np.int64)
    except OverflowError:
        return np.array(integers, object)


def to_integers(elements: NDArray[Any]) -> list[int]:
    """The values of an array of integers or of words, in row-major order."""
    flat, values = elements.ravel(), list[int]()
    if flat.dtype.kind != "V":
        return cast(list[int], flat.tolist())
    # Pickle writes a long integer as these very bytes, and reads a list of them with no loop in Python.
    record = np.dtype([("opcode", "S1"), ("size", "<i4"), ("value", flat.dtype)])
    for start in range(0, flat.size, _CONVERTED_AT_ONCE):
        piece = flat[start : start + _CONVERTED_AT_ONCE]
        records = np.empty(piece.size, record)
        records["opcode"], records["size"], records["value"] = pickle.LONG4, flat.itemsize, piece
        values += pickle.loads(pickle.MARK + records.tobytes() + pickle.LIST + pickle.STOP)
    return values


def to_words(integers: Sequence[int], dtype: np.dtype[Any]) -> NDArray[np.void]:
    size = dtype.itemsize
    return np.frombuffer(b"".join([value.to_bytes(size, "little", signed=True) for value in integers]), dtype)


def words_for(integers: Sequence[int]) -> np.dtype[np.void]:
    """The narrowest type of words that holds these integers."""
    bits = max(max(integers), ~min(integers)).bit_length() + 1
    return np.dtype(f"V{8 * -(-bits // 64)}")
