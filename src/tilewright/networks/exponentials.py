"""SOFTMAX and LOGISTIC, in gemmlowp's fixed-point arithmetic. Qi.f has i integer bits and f fraction bits."""

import math

import numpy as np

from tilewright.arithmetic.rounding import Integers, fixed_point, high_multiply, shift_ties_away
from tilewright.networks.node import (
    Array,
    Node,
    Rule,
    UnsupportedError,
    named_integers,
    quantization,
    round_away,
)

_BYTES = ("int8", "uint8")
_ONE = 2**31 - 1
_SUM_BITS = 12


def softmax(node: Node) -> Rule:
    input_scale, _ = quantization(node.input(), _BYTES)
    quantization(node.output)
    limits, bits = node.limits(), np.iinfo(node.output.type_name).bits
    multiplier, shift = _multiplier(min(node.options["beta"] * input_scale * 2**26, _ONE))
    if shift < 0 or multiplier <= 0:
        raise UnsupportedError("a beta or a scale that is too small")
    distances = np.arange(256)
    is_near = distances <= (31 << 26) >> shift
    table = is_near * _exp(high_multiply(-(distances * is_near) << shift, multiplier), 5)

    def compute(values: Array) -> Array:
        exps = table[values.max(-1, keepdims=True).astype(np.int64) - values]
        sums = shift_ties_away(exps, _SUM_BITS).sum(-1, keepdims=True)
        length = np.frexp(sums)[1]
        reciprocals = _reciprocal_of_one_plus((sums << 32 >> length) - 2**31)
        shares = shift_ties_away(high_multiply(reciprocals, exps), length + _SUM_BITS - 1 - bits)
        return (shares + limits[0]).clip(*limits)

    return Rule(compute, parameters=named_integers(multiplier, shift))


def logistic(node: Node) -> Rule:
    (input_scale, input_zero), (scale, zero) = (
        quantization(each, _BYTES) for each in (node.input(), node.output)
    )
    least, greatest = node.limits()
    centred = np.arange(least, greatest + 1) - input_zero
    if node.is_micro:
        table = _fixed_logistic(centred, input_scale) + least
    else:
        reals = np.float32(input_scale) * centred.astype(np.float32)
        # NumPy's own float32 exponential depends on the processor.
        with np.errstate(over="ignore"):
            shares = 1 / (1 + np.exp(-reals.astype(np.float64)).astype(np.float32))
        table = round_away(shares * (1 / np.float32(scale))).astype(np.int64) + zero
    table = table.clip(least, greatest).astype(node.output.type_name)
    return Rule(lambda values: table[values.astype(np.int64) - least], parameters={"table": table})


def _fixed_logistic(centred: Integers, scale: float) -> Integers:
    """In 256ths."""
    multiplier, shift = _multiplier(scale * 2**27)
    radius = math.floor(math.ldexp(15, 27 - shift))
    inside = centred * (np.abs(centred) < radius)
    reals = shift_ties_away(high_multiply(inside << max(shift, 0), multiplier), max(-shift, 0))
    upper = _reciprocal_of_one_plus(_exp(-np.abs(reals), 4))
    shares = shift_ties_away(np.select([reals > 0, reals < 0], [upper, _ONE - upper], 2**30), 23)
    return np.select([centred <= -radius, centred >= radius], [0, 256], shares)


def _multiplier(real: float) -> tuple[int, int]:
    """As `fixed_point`, but the shift may be above 30."""
    fraction, exponent = math.frexp(real)
    multiplier, carry = fixed_point(fraction)
    return int(multiplier), exponent + int(carry)


def _exp(values: Integers, integer_bits: int) -> Integers:
    """e^x in Q0.31, for x up to 0. A series covers the last quarter, and each higher bit has a factor."""
    quarter = 1 << 29 - integer_bits
    within = values % quarter - quarter
    x = (within << integer_bits) + _fixed(1 / 8)
    square = high_multiply(x, x)
    cube, fourth = high_multiply(square, x), high_multiply(square, square)
    higher = shift_ties_away(high_multiply(shift_ties_away(fourth, 2) + cube, _fixed(1 / 3)) + square, 1)
    middle = _fixed(math.exp(-1 / 8))
    result = np.minimum(middle + high_multiply(middle, x + higher), _ONE)
    for bit in range(integer_bits + 2):
        is_set = (within - values) & (quarter << bit)
        result = np.where(is_set, high_multiply(result, _fixed(math.exp(-(2**bit) / 4))), result)
    return np.where(values == 0, _ONE, result)


def _reciprocal_of_one_plus(values: Integers) -> Integers:
    """1 / (1 + x) in Q0.31, for x from 0 to 1, by three Newton steps in Q2.29."""
    half = shift_ties_away(values + _ONE, 1)
    x = _fixed(48 / 17, 2) + high_multiply(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        x = x + (high_multiply(x, _fixed(1, 2) - high_multiply(half, x)) << 2)
    return np.asarray(np.minimum(x << 1, _ONE))


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(real, 31 - integer_bits))
