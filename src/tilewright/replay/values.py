"""Replay's own arithmetic on single elements: comparisons and differences."""

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import (
    I64,
    U64,
    Elements,
    ElementType,
    convert,
    is_wide,
    limits,
    narrowest_type,
    words_of,
)
from tilewright.arithmetic.systems import NumberSystem


def common_type(first: ElementType, second: ElementType) -> ElementType:
    """An element type that holds the values of both."""
    if first == second:
        return first
    (least, greatest), (other_least, other_greatest) = limits(first), limits(second)
    return narrowest_type(min(least, other_least), max(greatest, other_greatest))


def differ(first: Elements, second: Elements) -> NDArray[np.bool_]:
    dtype = common_type(first.dtype, second.dtype)
    first, second = convert(first, dtype), convert(second, dtype)
    flags: NDArray[np.bool_] = (
        (words_of(first) != words_of(second)).any(axis=-1) if is_wide(dtype) else first != second
    )
    return flags


def difference_type(first: ElementType, second: ElementType, system: NumberSystem) -> ElementType:
    (least, greatest), (other_least, other_greatest) = limits(first), limits(second)
    return system.dtype or narrowest_type(least - other_greatest, greatest - other_least)


def subtract(first: Elements, second: Elements, system: NumberSystem) -> Elements:
    """Subtracts in the number system. `second` is broadcast to the shape of `first`."""
    dtype = difference_type(first.dtype, second.dtype, system)
    if system.modulus and not (system.wraps or system.has_wide_residues):
        first, second = first.astype(U64), second.astype(U64)
        return convert(first - second + (first < second) * np.uint64(system.modulus % 2**64), dtype)
    first, second = convert(first, dtype), convert(second, dtype)
    if not is_wide(dtype):
        return convert(first - second, dtype)
    difference = _wide_difference(first, second)
    if system.modulus:
        negated = np.frombuffer((-system.modulus).to_bytes(dtype.itemsize, "little", signed=True), dtype)
        is_negative = words_of(difference)[..., -1].view(I64) < 0
        difference[is_negative] = _wide_difference(difference[is_negative], negated)
    return difference


def _wide_difference(first: Elements, second: Elements) -> Elements:
    difference = np.empty(first.shape, first.dtype)
    borrow = np.zeros(first.shape, bool)
    for index in range(first.itemsize // 8):
        upper, lower = words_of(first)[..., index], words_of(second)[..., index]
        words_of(difference)[..., index] = upper - lower - borrow
        borrow = (upper < lower) | ((upper == lower) & borrow)
    return difference


def read_as(values: Elements, bits: int, is_signed: bool) -> Elements:
    """Reinterprets the lowest `bits` bits of each value, up to 64, as a signed or unsigned integer."""
    raised = convert(values, I64) << 64 - bits
    return (raised if is_signed else raised.view(U64)) >> 64 - bits
