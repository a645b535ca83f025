"""Quantized layers in Python's own integers and fractions, as the truth for tests."""

import math
from fractions import Fraction

import numpy as np


def true_sums(left, right, left_zero=0, right_zero=0, bias=0):
    """`left_zero` has to broadcast against `left`, and the others against `right` and the result."""
    left, right, left_zero, right_zero, bias = (
        np.asarray(values).astype(object) for values in (left, right, left_zero, right_zero, bias)
    )
    return np.asarray(np.matmul(left - left_zero, right - right_zero) + bias, object)


def true_requantized(sums, scale, zero_point, limits, rounding):
    def one(value, scale):
        scaled = _as_onnx(value, scale) if rounding == "onnx" else _as_tflite(value, scale)
        return min(max(scaled + zero_point, limits[0]), limits[1])

    return np.frompyfunc(one, 2, 1)(np.asarray(sums).astype(object), scale)


def _as_onnx(value, scale):
    # Two float32 values have an exact product in float64, so this rounds once, as float32 hardware does.
    product = float(np.float32(value)) * float(np.float32(scale))
    return round(float(np.float32(min(max(product, -1e30), 1e30))))


def _as_tflite(value, scale):
    fraction, exponent = math.frexp(scale)
    multiplier = _half_up(Fraction(fraction) * 2**31)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    if exponent < -31:
        return 0
    high = _half_up(Fraction(value * 2 ** max(exponent, 0) * multiplier, 2**31))
    return (1 if high > 0 else -1) * _half_up(Fraction(abs(high), 2 ** max(-exponent, 0)))


def _half_up(fraction):
    return math.floor(fraction + Fraction(1, 2))
