"""Arithmetic on one element at a time, and changes of type."""

import math

import numpy as np

from tilewright.arithmetic.rounding import rescale
from tilewright.networks.node import (
    QUANTIZED,
    Array,
    Node,
    Rule,
    UnsupportedError,
    integer_scales,
    quantization,
    quantize,
    require_type,
)


def add(node: Node) -> Rule:
    """ADD and SUB. The multipliers are those of the two inputs, and then that of the result."""
    (first, first_zero), (second, second_zero), (last, zero) = _quantizations(node)
    headroom = 15 if (is_wide := node.output.type_name == "int16") else 20
    are_powers_of_two = all(abs(math.remainder(math.log2(each), 1)) < 1e-3 for each in (first, second, last))
    if is_wide and are_powers_of_two and node.options["pot_scale_int16"] and not node.is_micro:
        raise UnsupportedError("int16 scales that are powers of two")
    common = 2 * max(first, second)
    scales = first / common, second / common, common / (last * 2**headroom)
    sign = -1 if node.operator.kind == "SUB" else 1
    rounding, limits = node.rounding or "tflite", node.limits()

    def compute(left: Array, right: Array) -> Array:
        total = rescale(_centred(left, first_zero) << headroom, scales[0], rounding)
        total = total + sign * rescale(_centred(right, second_zero) << headroom, scales[1], rounding)
        return (rescale(total, scales[2], rounding) + zero).clip(*limits)

    return Rule(compute, 2, rounding, integer_scales(scales))


def multiply(node: Node) -> Rule:
    (first, first_zero), (second, second_zero), (last, zero) = _quantizations(node)
    scale = first * second / last
    rounding, limits = node.rounding or "tflite", node.limits()

    def compute(left: Array, right: Array) -> Array:
        products = _centred(left, first_zero) * _centred(right, second_zero)
        return (rescale(products, scale, rounding) + zero).clip(*limits)

    return Rule(compute, 2, rounding, integer_scales(scale))


def to_integers(node: Node) -> Rule:
    """QUANTIZE, from floats or from other integers."""
    (scale, zero), limits = quantization(node.output, (*QUANTIZED, "int32")), node.limits()
    if node.input().type_name == "float32":
        return Rule(lambda reals: (np.nan_to_num(quantize(reals, scale)) + zero).clip(*limits))
    input_scale, input_zero = quantization(node.input(), (*QUANTIZED, "int32"))
    rounding = node.rounding or "tflite"

    def compute(values: Array) -> Array:
        return (rescale(_centred(values, input_zero), input_scale / scale, rounding) + zero).clip(*limits)

    return Rule(compute, 1, rounding, integer_scales(input_scale / scale))


def to_reals(node: Node) -> Rule:
    scale, zero = quantization(node.input())
    require_type(node.output, ["float32"])
    return Rule(lambda values: _centred(values, zero) * scale)


def _quantizations(node: Node) -> list[tuple[float, int]]:
    return [quantization(tensor) for tensor in (node.input(0), node.input(1), node.output)]


def _centred(values: Array, zero: int) -> Array:
    return values.astype(np.int64) - zero
