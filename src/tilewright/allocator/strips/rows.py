"""Which rows of its inputs an operator needs for some rows of its output.

A row is a tensor's part at one index of the axis that is cut. For an image that is usually its height.
"""

import math
from dataclasses import dataclass

from tilewright.allocator.formats.models.tflite.kernels import ELEMENTWISE, VIEWS
from tilewright.formats.models.flatbuffer import DamagedError
from tilewright.formats.models.tflite import Operator, Tensor, TfliteFile
from tilewright.formats.models.tflite_options import SAME
from tilewright.formats.models.tflite_values import constant_values

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
PADS = ("PAD", "PADV2")

_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_POINTWISE = ELEMENTWISE | {"DEQUANTIZE", "PRELU", "QUANTIZE"}
_ALONG_LAST_AXIS = ("FULLY_CONNECTED", "L2_NORMALIZATION", "LOG_SOFTMAX", "SOFTMAX")
# What SLICE, PAD and CONCATENATION all accept.
_TYPES = ("float32", "int8", "int16")
_MOST_DIMENSIONS = 4

Padding = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Window:
    """Output row `r` reads `size` rows from `r * stride - before`, of an input that has `rows`.

    `padding` is what the operator adds on each axis. It `is_same` if that follows from its input's shape.
    """

    rows: int
    size: int = 1
    stride: int = 1
    before: int = 0
    padding: Padding = ()
    is_same: bool = False

    def start(self, output_start: int) -> int:
        return output_start * self.stride - self.before

    def stop(self, output_stop: int) -> int:
        return self.start(output_stop - 1) + self.size

    def aligned_start(self, row: int) -> int:
        """A strip between aligned rows gets the same SAME padding as the whole input."""
        return row - row % self.stride

    def aligned_stop(self, row: int) -> int:
        return row + (self.rows - row) % self.stride


@dataclass(frozen=True)
class Reader:
    """An operator whose output is cut on `axis`. `axes` has that of each cut input, by its position."""

    operator: Operator
    axis: int
    axes: dict[int, int]
    window: Window


def reader(file: TfliteFile, operator: Operator, axis: int) -> Reader | None:
    """None if the operator cannot run in strips along this axis of its output."""
    inputs = {at: file.tensors[index] for at, index in enumerate(operator.inputs) if index is not None}
    if len(operator.outputs) != 1 or not _can_cut(output := file.tensors[operator.outputs[0]], axis):
        return None
    try:
        axes = _input_axes(file, operator, inputs, output, axis)
        window = _window(file, operator, inputs, output, axis) if axes else None
    except (LookupError, DamagedError):  # The operator lacks an operand or a dimension.
        return None
    if window and all(
        _can_cut(inputs[at], own) and inputs[at].shape[own] == window.rows for at, own in axes.items()
    ):
        return Reader(operator, axis, axes, window)
    return None


def multiply_adds(file: TfliteFile, operator: Operator) -> int:
    """Those of a convolution or a matrix product. Other operators count none."""
    try:
        shapes = [() if index is None else file.tensors[index].shape for index in operator.inputs]
        outputs = file.tensors[operator.outputs[0]].elements
        match operator.kind:
            case "CONV_2D" | "FULLY_CONNECTED":
                return outputs * math.prod(shapes[1][1:])
            case "DEPTHWISE_CONV_2D":
                return outputs * math.prod(shapes[1][:-1])
            case "TRANSPOSE_CONV":
                return math.prod(shapes[2]) * math.prod(shapes[1][:-1])
            case "BATCH_MATMUL":
                return (
                    math.prod(shapes[0][-2:]) * outputs // max(file.tensors[operator.outputs[0]].shape[-2], 1)
                )
    except LookupError:
        pass
    return 0


def _can_cut(tensor: Tensor, axis: int) -> bool:
    return (
        axis < len(tensor.shape) <= _MOST_DIMENSIONS
        and tensor.shape[axis] > 1
        and min(tensor.shape) > 0
        and tensor.type_name in _TYPES
        and len(tensor.scales) <= 1
        and not (tensor.is_variable or tensor.is_sparse)
    )


def _input_axes(
    file: TfliteFile, operator: Operator, inputs: dict[int, Tensor], output: Tensor, axis: int
) -> dict[int, int]:
    kind, rank, first = operator.kind, len(output.shape), inputs[0].shape
    if kind in _POINTWISE:
        # Broadcasting lines up the last axes. An input without rows of its own goes whole to every strip.
        lined_up = {at: axis + len(tensor.shape) - rank for at, tensor in inputs.items()}
        return {at: own for at, own in lined_up.items() if own >= 0 and inputs[at].shape[own] > 1}
    if kind in PADS or (kind in CONVOLUTIONS + _POOLS and rank == 4 and axis in (1, 2)):
        return {0: axis}
    if kind in _ALONG_LAST_AXIS and axis < rank - 1 and first[:-1] == output.shape[:-1]:
        return {0: axis}
    if kind == "CONCATENATION" and operator.options["axis"] % rank != axis:
        return dict.fromkeys(inputs, axis)
    if kind == "TRANSPOSE" and sorted(order := _integers(file, inputs[1])) == list(range(rank)):
        return {0: order[axis]}
    if kind in VIEWS and all(tensor.is_constant for at, tensor in inputs.items() if at):
        outer = math.prod(output.shape[:axis])
        for own, side in enumerate(first):
            if side > 1 and math.prod(first[:own]) == outer:
                return {0: own}
    return {}


def _window(
    file: TfliteFile, operator: Operator, inputs: dict[int, Tensor], output: Tensor, axis: int
) -> Window | None:
    """None if the shapes in the file disagree with the operator's options."""
    source, options = inputs[0].shape, operator.options
    if operator.kind in PADS:
        amounts = _integers(file, inputs[1])
        padding = tuple(zip(amounts[::2], amounts[1::2], strict=False))
        padded = tuple(side + sum(pair) for side, pair in zip(source, padding, strict=False))
        is_sound = padded == output.shape and min(amounts) >= 0
        return Window(source[axis], before=padding[axis][0], padding=padding) if is_sound else None
    if operator.kind not in CONVOLUTIONS + _POOLS:
        return Window(output.shape[axis])
    if operator.kind in _POOLS:
        sizes = {1: options["filter_height"], 2: options["filter_width"]}
    else:
        dilations = {1: options["dilation_h_factor"], 2: options["dilation_w_factor"]}
        sizes = {each: (inputs[1].shape[each] - 1) * dilations[each] + 1 for each in dilations}
    strides, is_same = {1: options["stride_h"], 2: options["stride_w"]}, options["padding"] == SAME
    pairs = [(0, 0)] * 4
    for each, stride in strides.items():
        starts = source[each] if is_same else source[each] - sizes[each] + 1
        if min(stride, sizes[each]) < 1 or output.shape[each] != -(-starts // stride):
            return None
        total = max((output.shape[each] - 1) * stride + sizes[each] - source[each], 0)
        pairs[each] = (total // 2, total - total // 2)
    return Window(source[axis], sizes[axis], strides[axis], pairs[axis][0], tuple(pairs), is_same)


def _integers(file: TfliteFile, tensor: Tensor) -> list[int]:
    """Empty unless it is a constant of integers."""
    if tensor.is_constant and tensor.type_name in ("int32", "int64"):
        return [int(value) for value in constant_values(file, tensor).flat]
    return []
