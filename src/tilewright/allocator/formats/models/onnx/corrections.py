"""ONNX's shape inference, corrected where it has no answer or onnxruntime writes another shape."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from tilewright.allocator.formats.models.onnx.nodes import Node
from tilewright.allocator.formats.models.onnx.values import Value, of_elements

# Only from operator set 22 does inference drop a last window that starts in the padding. And onnxruntime's
# optimizer puts LayerNormalization into models from before the standard had it.
_LEAST_VERSIONS = {"AveragePool": 22, "LpPool": 22, "MaxPool": 22, "LayerNormalization": 17}
_LARGEST_INTEGERS = ((1 << 31) - 1, (1 << 63) - 1)


def as_run(node: Node) -> Node:
    """The node, restated so that the onnx library reads it as onnxruntime does."""
    if version := _LEAST_VERSIONS.get(node.kind):
        return replace(node, versions={"": max(node.versions[""], version)})
    if node.kind == "Slice" and node.input(2).data and node.input(4).data:
        # Backwards too, the largest integer stands for the end of the axis.
        pairs = zip(node.input(2).elements or (), node.input(4).elements or (), strict=True)
        ends = [-end - 1 if step < 0 and end in _LARGEST_INTEGERS else end for end, step in pairs]
        restated = of_elements(node.input(2).element_type, [len(ends)], ends)
        return node.with_inputs([*node.inputs[:2], restated, *node.inputs[3:]])
    return node


def exact_outputs(node: Node) -> list[Value]:
    """For a node whose inputs hold no `Interval`."""
    outputs = node.inferred()
    if node.kind == "Dropout":
        mask_type = TensorProto.BOOL if node.versions[""] >= 10 else node.input(0).element_type
        return [outputs[0], Value(mask_type, node.input(0).sides)][: len(outputs)]
    if is_corrected(node) and all(each.shape is not None for each in node.given):
        return [replace(outputs[0], sides=tuple(_SHAPES[node.kind](node)) or outputs[0].sides)]
    return outputs


def is_corrected(node: Node) -> bool:
    return node.kind in _SHAPES


def _resized(node: Node) -> list[int]:
    """Runtimes scale in single precision, where 320 × 0.7 is 224. In double precision it is just under."""
    sides = node.sides(0)
    scales = node.attributes.get("scales") or node.input(1 if node.versions[""] < 11 else 2).elements
    if not scales:
        return []
    for axis, scale in zip(node.attributes.get("axes", range(len(sides))), scales, strict=True):
        sides[axis] = int(np.float32(sides[axis]) * np.float32(scale))
    return sides


def _transposed_convolution(node: Node) -> list[int]:
    """Inference loses sides if `output_shape` is below the input's, and adds `output_padding` to SAME."""
    (batch, _, *space), (_, channels, *kernel) = node.sides(0), node.sides(1)
    leading = [batch, channels * node.attributes.get("group", 1)]
    if "output_shape" in node.attributes:
        return [*leading, *node.attributes["output_shape"][-len(space) :]]
    if not node.attributes.get("auto_pad", b"").startswith(b"SAME"):
        return []
    defaults = {"strides": 1, "dilations": 1, "output_padding": 0}
    columns = (node.attributes.get(name, [default] * len(space)) for name, default in defaults.items())
    return leading + [
        (side - 1) * stride + min(stride, (width - 1) * dilation + 1 + padding)
        for side, width, stride, dilation, padding in zip(space, kernel, *columns, strict=True)
    ]


# Each gives the output's shape, or nothing where inference is right.
_SHAPES: dict[str, Callable[[Node], list[int]]] = {
    "ConvTranspose": _transposed_convolution,
    "MaxUnpool": lambda node: node.input(2).elements or [],
    "Resize": _resized,
    "Upsample": _resized,
}
