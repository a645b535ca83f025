"""Convolutions and dense layers, each as a stack of matrix products with one for each group."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from tilewright.arithmetic.convolution import Convolution
from tilewright.arithmetic.layer import Parameter, Requantization, Rounding
from tilewright.arithmetic.rounding import combined_scale, requantize
from tilewright.errors import TilewrightError
from tilewright.formats.models.flatbuffer import DamagedError
from tilewright.networks.node import (
    Array,
    Node,
    Rule,
    UnsupportedError,
    checked_scales,
    integer_scales,
    quantization,
    require_type,
)
from tilewright.networks.windows import Pair, geometry, sliding_options, windows

# `tilewright.matmul`, which also takes the name of the sums' type as `arithmetic`.
Multiply = Callable[..., Array]

_WIDE_ROUNDINGS = ("16x8", "float64", "onnx")


def convolution(node: Node) -> Rule:
    return _sliding(node, _weights(node, 4))


def depthwise(node: Node) -> Rule:
    return _sliding(node, _weights(node, 4).transpose(3, 1, 2, 0))


def dense(node: Node) -> Rule:
    weights = _weights(node, 2)
    if node.options["weights_format"]:
        raise UnsupportedError("shuffled weights")
    rows, rest = divmod(node.input().elements, weights.shape[1])
    if rest or rows * len(weights) != node.output.elements:
        raise DamagedError("the shapes of its input, weights and output do not fit together")
    return _rule(node, _describe(node, (rows, 1, 1, weights.shape[1]), weights[:, None, None]))


def output_shape(layer: Convolution) -> tuple[int, ...]:
    return layer.input_shape[0], *(side for side, _ in _geometry(layer)), len(layer.weights)


def padding(layer: Convolution) -> list[Pair]:
    """Above and below the image, and to its left and right."""
    return [margins for _, margins in _geometry(layer)]


def _geometry(layer: Convolution) -> list[tuple[int, Pair]]:
    axes = zip(layer.input_shape[1:3], layer.weights.shape[1:3], layer.strides, layer.dilation, strict=True)
    return [geometry(*axis, layer.pads) for axis in axes]


def product_shape(layer: Convolution) -> tuple[int, int, int, int]:
    """The number of products, and the M, K and N of each."""
    groups = layer.input_shape[3] // layer.weights.shape[3]
    return groups, prod(output_shape(layer)[:3]), layer.weights[0].size, len(layer.weights) // groups


def operands(layer: Convolution, image: Array) -> tuple[Array, Array]:
    """The stacks of patches and of weights, with their zero points still in them."""
    groups, rows, depth, columns = product_shape(layer)
    taps = layer.weights.shape[1:3]
    seen = windows(
        image.reshape(layer.input_shape), taps, layer.strides, layer.dilation, layer.pads, layer.input_zero
    )
    patches = seen.reshape(*seen.shape[:3], groups, -1, *taps).transpose(3, 0, 1, 2, 5, 6, 4)
    return patches.reshape(groups, rows, depth), layer.weights.reshape(groups, columns, depth).mT


def convolve(layer: Convolution, image: Array, multiply: Multiply) -> tuple[Array, Array]:
    """The sums, which include the bias, and the output. Each has a row for each pixel."""
    patches, weights = operands(layer, image)
    left, right = _centred(patches, layer.input_zero), _centred(weights, layer.weight_zero)
    stack = multiply(left, right, arithmetic=layer.bias.dtype.name)
    sums = stack.transpose(1, 0, 2).reshape(-1, len(layer.bias)) + layer.bias
    return sums, requantize(sums, layer.requantize)


def _centred(values: Array, zero: int) -> Array:
    return np.subtract(values, zero, dtype=f"i{2 * values.itemsize}") if zero else values


def _weights(node: Node, rank: int) -> Array:
    require_type(
        node.input(1), ["uint8"] if node.input().type_name == "uint8" else ["int8", "int4"], "weights"
    )
    weights = node.constant(1, "weights")
    if weights.ndim != rank or not weights.size:
        raise DamagedError(f"its weights have the shape {list(weights.shape)}")
    return weights


def _sliding(node: Node, weights: Array) -> Rule:
    strides, dilation, pads = sliding_options(node)
    shape = node.input().shape
    layer = replace(_describe(node, shape, weights), strides=strides, dilation=dilation, pads=pads)
    groups, rest = divmod(shape[3], weights.shape[3])
    if len(shape) != 4 or rest or len(weights) % groups or output_shape(layer) != node.output.shape:
        raise DamagedError("the shapes of its input, weights and output do not fit together")
    return _rule(node, layer)


def _describe(node: Node, input_shape: tuple[int, ...], weights: Array) -> Convolution:
    (input_scale, input_zero), (output_scale, output_zero) = map(quantization, (node.input(), node.output))
    scales, zeros = checked_scales(node.input(1)), node.input(1).zero_points
    bias = _bias(node, len(weights))
    if len(scales) not in (1, len(weights)) or bias.shape != (len(weights),):
        raise DamagedError("it does not have a scale and a bias for each output channel")
    takes_zero_point = weights.dtype == np.uint8 or node.operator.kind == "FULLY_CONNECTED"
    if any(zeros) and (len(scales) > 1 or not takes_zero_point):
        raise UnsupportedError("zero points in its weights")
    rounding = _rounding(node, is_wide=bias.dtype == np.int64)
    scale = combined_scale(input_scale, scales, output_scale, rounding)
    zero_point = Parameter(np.array([output_zero], np.int32))
    how = Requantization(Parameter(scale), zero_point, node.output.type_name, rounding, node.limits())
    return Convolution(input_shape, input_zero, weights, (*zeros, 0)[0], bias, how)


def _bias(node: Node, channels: int) -> Array:
    """Its type is that of the sums."""
    if node.has_input(2):
        require_type(node.input(2), ["int32", "int64"], "biases")
        return node.constant(2, "biases").ravel()
    return np.zeros(channels, np.int64 if node.input().type_name == "int16" else np.int32)


def _rounding(node: Node, is_wide: bool) -> Rounding:
    if is_wide and node.rounding and node.rounding not in _WIDE_ROUNDINGS:
        raise TilewrightError(
            f"its sums have 64 bits, which `{node.rounding}` does not round. "
            f"Choose from {', '.join(_WIDE_ROUNDINGS)}."
        )
    if node.rounding:
        return node.rounding
    if node.operator.kind == "FULLY_CONNECTED" and not node.is_micro:
        return "float64"
    return "16x8" if is_wide else "tflite"


def _rule(node: Node, layer: Convolution) -> Rule:
    scales = np.broadcast_to(layer.requantize.scale.values, len(layer.bias))
    parameters = {"weights": node.constant(1, "weights"), "bias": layer.bias, **integer_scales(scales)}
    return Rule(layer, 1, layer.requantize.rounding, parameters)
