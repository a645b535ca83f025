"""Quantized layers in Python's own integers and fractions, as the truth for tests."""

import math
from fractions import Fraction

import numpy as np

from tilewright.arithmetic.layer import Parameter, Requantization


def requantization(scale, zero_point, *settings, shift=None, **more):
    scale, zero_point = Parameter(np.atleast_1d(scale).astype(float)), Parameter(np.atleast_1d(zero_point))
    shift = None if shift is None else Parameter(np.atleast_1d(shift))
    return Requantization(scale, zero_point, *settings, shift=shift, **more)


def true_sums(left, right, left_zero=0, right_zero=0, bias=0):
    """`left_zero` has to broadcast against `left`, and the others against `right` and the result."""
    left, right, left_zero, right_zero, bias = (
        np.asarray(values).astype(object) for values in (left, right, left_zero, right_zero, bias)
    )
    return np.asarray(np.matmul(left - left_zero, right - right_zero) + bias, object)


def true_requantized(sums, scale, zero_point, limits, rounding, shift=None):
    """With a `shift`, `scale` is the multiplier."""

    def one(value, scale, zero_point, shift):
        if shift is None:
            multiplier, shift = true_fixed_point(scale)
        else:
            multiplier, scale = scale, math.ldexp(scale, shift - 31)
        return min(max(_scaled(value, scale, multiplier, shift, rounding) + zero_point, limits[0]), limits[1])

    given = (np.asarray(each).astype(object) for each in (sums, scale, zero_point, shift))
    return np.frompyfunc(one, 4, 1)(*given)


def true_fixed_point(scale):
    fraction, exponent = math.frexp(scale)
    multiplier = _half_up(Fraction(fraction) * 2**31)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    return (0, 0) if exponent < -31 else (multiplier, exponent)


def _scaled(value, scale, multiplier, shift, rounding):
    two = Fraction(2)
    if rounding == "onnx":
        # Two float32 values have an exact product in float64, so this rounds once, as float32 hardware does.
        product = float(np.int64(value).astype(np.float32)) * float(np.float32(scale))
        return round(float(np.float32(min(max(product, -1e30), 1e30))))
    if rounding == "float64":
        return _half_away(Fraction(value * scale))
    if rounding == "single":
        return _half_up(value * multiplier * two ** (shift - 31))
    if rounding == "16x8":
        return _half_up(value * min(_half_up(multiplier / two**16), 0x7FFF) * two ** (shift - 15))
    high = _half_up(value * multiplier * two ** (max(shift, 0) - 31))
    return {"tflite": _half_away, "ties-up": _half_up}[rounding](high * two ** min(shift, 0))


def _half_up(fraction):
    return math.floor(fraction + Fraction(1, 2))


def _half_away(fraction):
    return _half_up(fraction) if fraction > 0 else -_half_up(-fraction)
