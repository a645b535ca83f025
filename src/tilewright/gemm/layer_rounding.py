"""Scaling int32 sums back to a narrow type, bit for bit as ONNX runtimes and TensorFlow Lite do."""

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.layer import Requantization

_FRACTION_BITS = 31
_SATURATED = 1 << 20  # Beyond the reach of any 16-bit result, whatever its zero point.


def requantize(sums: NDArray[np.int32], columns: range, requantization: Requantization) -> NDArray[np.int32]:
    """`sums` has a column for each of `columns`."""
    scale = requantization.scale.values
    if len(scale) > 1:
        scale = scale[columns.start : columns.stop]
    scaled = (
        _scale_as_onnx(sums, scale) if requantization.rounding == "onnx" else _scale_as_tflite(sums, scale)
    )
    least, greatest = (limit - requantization.zero_point for limit in requantization.limits)
    values: NDArray[np.int32] = np.clip(scaled, least, greatest, out=scaled).astype(np.int32)
    values += requantization.zero_point
    return values


def _scale_as_onnx(sums: NDArray[np.int32], scale: NDArray[np.float64]) -> NDArray[np.float32]:
    scaled = sums.astype(np.float32)
    with np.errstate(over="ignore", under="ignore"):  # An infinity saturates like any large value.
        scaled *= scale.astype(np.float32)
    return np.rint(scaled, out=scaled)


def _scale_as_tflite(sums: NDArray[np.int32], scale: NDArray[np.float64]) -> NDArray[np.int64]:
    multiplier, exponent = _fixed_point(scale)
    scaled = sums.astype(np.int64)
    if exponent.max() > 0:
        # Where the scale is 1 or more, a large sum saturates anyway. Cutting it short avoids overflow.
        limit = np.where(exponent > 0, _SATURATED, 1 << 31)
        shifted = np.clip(scaled, -limit, limit) << exponent.clip(0, _SATURATED.bit_length())
        scaled = np.clip(shifted, -limit, limit)
    scaled *= multiplier
    scaled += 1 << _FRACTION_BITS - 1
    scaled >>= _FRACTION_BITS
    shift = np.maximum(-exponent, 0)
    half = 1 << shift >> 1
    scaled += half
    scaled -= (scaled < half) & (shift > 0)  # So that negative ties go down.
    scaled >>= shift
    return scaled


def _fixed_point(scale: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The multiplier m and the exponent e for which the scale is about m·2^(e − 31)."""
    fraction, exponent = np.frexp(scale)
    multiplier = np.floor(np.ldexp(fraction, _FRACTION_BITS) + 0.5).astype(np.int64)
    carry = multiplier >> _FRACTION_BITS
    multiplier, exponent = multiplier >> carry, exponent + carry
    is_kept = exponent >= -_FRACTION_BITS
    return multiplier * is_kept, exponent * is_kept
