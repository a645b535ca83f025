"""Pools and means."""

from math import prod

import numpy as np

from tilewright.arithmetic.rounding import fixed_point, rescale_fixed
from tilewright.networks.node import QUANTIZED, Array, Node, Rule, named_integers, quantization, require_type
from tilewright.networks.windows import sliding_options, windows


def pool(node: Node) -> Rule:
    """Both pools work on the raw values, whatever the output's scale."""
    require_type(node.output, QUANTIZED)
    window = (node.options["filter_height"], node.options["filter_width"]), *sliding_options(node)
    limits = node.limits()

    def maximum(image: Array) -> Array:
        return np.asarray(windows(image, *window, np.iinfo(image.dtype).min).max((4, 5)).clip(*limits))

    def average(image: Array) -> Array:
        sums = windows(image, *window, 0).sum((4, 5), np.int64)
        counts = windows(np.ones_like(image[:1, ..., :1]), *window, 0).sum((4, 5), np.int64)
        return np.asarray((np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)).clip(*limits))

    return Rule(maximum if node.operator.kind == "MAX_POOL_2D" else average)


def mean(node: Node) -> Rule:
    """The division by the number of cells is folded into the multiplier."""
    (input_scale, input_zero), (scale, zero) = map(quantization, (node.input(), node.output))
    shape, limits, rounding = node.input().shape, node.limits(), node.rounding or "tflite"
    axes = tuple({range(len(shape))[axis] for axis in node.constant(1, "axes").ravel()})
    cells = prod(shape[axis] for axis in axes)
    multiplier, shift = map(int, fixed_point(input_scale / scale))
    extra = min(cells.bit_length() - 1, 32, 31 + shift)
    multiplier, shift = (multiplier << extra) // cells, shift - extra

    def compute(values: Array) -> Array:
        sums = values.sum(axes, np.int64) - cells * input_zero
        return (rescale_fixed(sums, multiplier, shift, rounding) + zero).clip(*limits)

    return Rule(compute, 1, rounding, named_integers(multiplier, shift))
