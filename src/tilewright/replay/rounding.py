"""Replay's own requantization. It shares no code with the one that gemm uses."""

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import I64, Elements
from tilewright.arithmetic.layer import Requantization

_FAR = 1 << 30  # Past any limit.


def requantize(sums: Elements, how: Requantization) -> NDArray[np.int32]:
    """The parameters of `how` broadcast against the sums."""
    return unclamped(sums, how).clip(*how.limits)


def unclamped(sums: Elements, how: Requantization) -> NDArray[np.int32]:
    return np.asarray(
        _rounded(sums, how).clip(-_FAR, _FAR).astype(np.int32) + how.zero_point.values, np.int32
    )


def integer_scale(how: Requantization) -> tuple[Elements, Elements]:
    """The multipliers and the shifts."""
    if how.shift:
        return np.ldexp(how.scale.values, 31 - how.shift.values).astype(I64), how.shift.values.astype(I64)
    fractions, exponents = np.frexp(how.scale.values)
    multipliers = np.floor(fractions * 2**31 + 0.5).astype(I64)
    carried = multipliers >> 31
    exponents = exponents + carried
    is_kept = exponents >= -31
    # From 2^29 on, a scale takes every sum but zero far past any limit.
    return (multipliers >> carried) * is_kept, exponents.clip(None, 30) * is_kept


def _rounded(sums: Elements, how: Requantization) -> Elements:
    with np.errstate(over="ignore", under="ignore"):
        if how.rounding == "onnx":
            return np.asarray(np.rint(sums.astype(np.float32) * how.scale.values.astype(np.float32)))
        if how.rounding == "float64":
            fractions, wholes = np.modf(sums * how.scale.values)
            return np.asarray(wholes + np.sign(fractions) * (np.abs(fractions) >= 0.5))
    multipliers, shifts = integer_scale(how)
    if how.rounding == "16x8":
        multipliers = _nearest(multipliers, 16).clip(0, 32767)
        estimates = np.ldexp(sums * multipliers.astype(float), shifts - 15)
        exact = _nearest(sums * multipliers << (shifts - 15).clip(0), (15 - shifts).clip(0))
        # Only products that saturate can have overflowed.
        return np.where(np.abs(estimates) < 100_000, exact, estimates)
    if how.rounding == "single":
        return _nearest(sums * multipliers, 31 - shifts)
    high, last_shifts = _nearest(sums * multipliers, 31 - shifts.clip(0)), (-shifts).clip(0)
    if how.rounding == "ties-up":
        return _nearest(high, last_shifts)
    return np.asarray(np.sign(high) * _nearest(np.abs(high), last_shifts))


def _nearest(values: Elements, bits: Elements | int) -> Elements:
    """values / 2^bits. It goes up if the highest bit that is shifted out is set."""
    return np.asarray((values >> bits) + (values & (1 << bits >> 1) != 0))
