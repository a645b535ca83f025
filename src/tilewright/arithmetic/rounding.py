"""Scaling integer sums down, bit for bit as runtimes and accelerators do. Replay has its own code for this.

A scale is a real number, or a multiplier m and a shift e that stand for m·2^(e − 31). The integer rules are
TensorFlow Lite's and gemmlowp's. Arguments broadcast, results are int64, and no step overflows.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.arithmetic.layer import SHIFTS, Requantization, Rounding

Integers = NDArray[np.int64]

_SATURATED = 2.0**40  # Beyond any result, whatever its zero point.


def fixed_point(scale: ArrayLike) -> tuple[Integers, Integers]:
    """The multiplier, from 2^30 to 2^31 − 1, and the shift. Both are 0 for a scale below 2^−32."""
    fraction, exponent = np.frexp(np.asarray(scale, np.float64))
    multiplier = np.floor(np.ldexp(fraction, 31) + 0.5).astype(np.int64)
    carry = multiplier >> 31
    multiplier, shift = multiplier >> carry, exponent + carry
    is_kept = shift >= SHIFTS[0]
    # With the greatest shift, every sum but zero saturates already.
    return multiplier * is_kept, np.minimum(shift, SHIFTS[-1]) * is_kept


def real_scale(multiplier: ArrayLike, shift: ArrayLike) -> NDArray[np.float64]:
    """Exactly what a multiplier and a shift stand for."""
    return np.asarray(np.ldexp(np.asarray(multiplier, np.float64), np.asarray(shift, np.int32) - 31))


def combined_scale(
    left: ArrayLike, right: ArrayLike, output: ArrayLike, rounding: Rounding
) -> NDArray[np.float64]:
    """left·right / output for three float32 scales, in the precision that the rounding's runtime uses."""
    precision: Any = np.float32 if rounding == "onnx" else np.float64
    with np.errstate(all="ignore"):
        first, second, divisor = (
            np.asarray(each, np.float32).astype(precision) for each in (left, right, output)
        )
        return np.asarray(first * second / divisor, np.float64)


def multiplier_and_shift(how: Requantization) -> tuple[Integers, Integers]:
    """The integers that a device is loaded with."""
    if not how.shift:
        return fixed_point(how.scale.values)
    return np.ldexp(how.scale.values, 31 - how.shift.values).astype(np.int64), how.shift.values


def requantize(sums: ArrayLike, how: Requantization) -> NDArray[np.int32]:
    """Scaled, rounded, moved and clamped. The parameters of `how` broadcast against the sums."""
    if how.shift:
        scaled = rescale_fixed(sums, *multiplier_and_shift(how), how.rounding)
    else:
        scaled = rescale(sums, how.scale.values, how.rounding)
    return np.asarray((scaled + how.zero_point.values).clip(*how.limits), np.int32)


def rescale(sums: ArrayLike, scale: ArrayLike, rounding: Rounding) -> Integers:
    """sums·scale, rounded. `tflite`, `ties-up` and `single` take int32 values, and the others int64."""
    if rounding not in ("onnx", "float64"):
        return rescale_fixed(sums, *fixed_point(scale), rounding)
    precision: Any = np.float32 if rounding == "onnx" else np.float64
    with np.errstate(over="ignore", under="ignore"):  # An infinity saturates like any large value.
        scaled = (np.asarray(sums, precision) * np.asarray(scale, precision)).clip(-_SATURATED, _SATURATED)
    if rounding == "onnx":
        return np.asarray(np.rint(scaled), np.int64)
    whole = np.trunc(scaled)
    return np.asarray(whole + np.trunc(2 * (scaled - whole)), np.int64)


def rescale_fixed(sums: ArrayLike, multiplier: ArrayLike, shift: ArrayLike, rounding: Rounding) -> Integers:
    """As `rescale`, with a multiplier from 0 to 2^31 − 1 and a shift in `SHIFTS`."""
    sums, multiplier, shift = (np.asarray(each, np.int64) for each in (sums, multiplier, shift))
    if rounding in ("onnx", "float64"):
        return rescale(sums, real_scale(multiplier, shift), rounding)
    if rounding == "single":
        return shift_ties_up(sums * multiplier, 31 - shift)
    if rounding == "16x8":
        short = np.minimum(shift_ties_up(multiplier, 16), 0x7FFF) << np.maximum(shift - 15, 0)
        # A sum beyond this limit saturates under any shift.
        limit = ((1 << 63) - (1 << 46)) // np.maximum(short, 1)
        return shift_ties_up(sums.clip(-limit, limit) * short, np.maximum(15 - shift, 0))
    high = shift_ties_up(sums * multiplier, 31 - np.maximum(shift, 0))
    return (shift_ties_away if rounding == "tflite" else shift_ties_up)(high, np.maximum(-shift, 0))


def high_multiply(first: ArrayLike, second: ArrayLike) -> Integers:
    """The product of two int32 values over 2^31, to the nearest with ties upward."""
    return shift_ties_up(np.multiply(first, second, dtype=np.int64), 31)


def shift_ties_up(values: ArrayLike, bits: ArrayLike) -> Integers:
    """values / 2^bits, to the nearest with ties upward."""
    bits = np.asarray(bits, np.int64)
    return np.asarray(np.asarray(values, np.int64) + (1 << bits >> 1) >> bits)


def shift_ties_away(values: ArrayLike, bits: ArrayLike) -> Integers:
    """values / 2^bits, to the nearest with ties away from zero."""
    values, bits = np.asarray(values, np.int64), np.asarray(bits, np.int64)
    return shift_ties_up(values - ((values < 0) & (bits > 0)), bits)
