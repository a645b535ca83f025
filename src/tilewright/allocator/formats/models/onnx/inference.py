"""The outputs of a node without a body: their types, their shapes and, for small ones, their elements."""

import math
from dataclasses import replace

from onnx import TensorProto

from tilewright.allocator.formats.models.onnx.bounds import bounded_elements, bounded_outputs
from tilewright.allocator.formats.models.onnx.contrib import contrib_outputs
from tilewright.allocator.formats.models.onnx.corrections import as_run
from tilewright.allocator.formats.models.onnx.nodes import Node
from tilewright.allocator.formats.models.onnx.values import MOST_ELEMENTS, Value, of_elements, product

# The operators that models compute shapes with.
_FOLDED = """Abs Add And Cast CastLike Ceil Clip Concat Constant ConstantOfShape Div Equal Expand Flatten
    Floor Gather Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg NonZero Not Or Pow Range
    Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round ScatterND Slice Split Sqrt Squeeze Sub
    Tile Transpose Unsqueeze Where"""


def infer(node: Node) -> list[Value]:
    """It raises what the onnx library finds wrong, and may leave out outputs of which nothing is known."""
    if node.kind in ("Shape", "Size") and node.input(0).shape is not None:
        if node.kind == "Size":
            return [of_elements(TensorProto.INT64, (), [product(node.sides(0))])]
        sides = node.sides(0)[node.attributes.get("start") : node.attributes.get("end")]
        return [of_elements(TensorProto.INT64, [len(sides)], sides)]
    if (outputs := contrib_outputs(node)) is not None:
        return outputs
    outputs = bounded_outputs(node := as_run(node))
    is_small = all(each.shape is not None and math.prod(each.shape) <= MOST_ELEMENTS for each in outputs)
    if node.kind not in _FOLDED.split() or not (is_small or node.kind == "NonZero"):
        return outputs
    if all(value.data is not None for value in node.given):
        return node.evaluated() or outputs
    if all(value.data is not None or value.intervals is not None or value.withheld for value in node.given):
        if withheld := next((value.withheld for value in node.given if value.withheld), None):
            return [replace(each, withheld=withheld) for each in outputs]
        return bounded_elements(node, outputs[0]) or outputs
    return outputs
