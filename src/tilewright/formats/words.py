"""Integers of any width in arrays. The type `V{8w}` is w little-endian 64-bit words, in two's complement."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def integer_array(integers: Sequence[int]) -> NDArray[Any]:
    """As int64 if that holds them all, or else as Python's own integers."""
    try:
        return np.array(integers, np.int64)
    except OverflowError:
        return np.array(integers, object)


def to_integers(elements: NDArray[Any]) -> list[int]:
    """The values of an array of integers or of words, in row-major order."""
    values: list[Any] = elements.ravel().tolist()
    if elements.dtype.kind == "V":
        return [int.from_bytes(value, "little", signed=True) for value in values]
    return values


def to_words(integers: Sequence[int], dtype: np.dtype[Any]) -> NDArray[np.void]:
    size = dtype.itemsize
    return np.frombuffer(b"".join([value.to_bytes(size, "little", signed=True) for value in integers]), dtype)


def words_for(integers: Sequence[int]) -> np.dtype[np.void]:
    """The narrowest type of words that holds these integers."""
    bits = max(max(integers), ~min(integers)).bit_length() + 1
    return np.dtype(f"V{8 * -(-bits // 64)}")
