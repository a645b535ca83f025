"""What can be known of an ONNX node's outputs without running the model."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# Shapes are computed with a few small tensors, by these operators.
_MOST_FOLDED = 1024
_FOLDED = """Abs Add And Cast CastLike Ceil Clip Concat ConstantOfShape Div Equal Expand Flatten Floor Gather
    Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not Or Pow Range Reciprocal ReduceMax
    ReduceMin ReduceProd ReduceSum Reshape Round ScatterND Slice Split Sqrt Squeeze Sub Tile Transpose
    Unsqueeze Where"""
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}


@dataclass(frozen=True)
class Value:
    """`type` is a TypeProto, which may be empty. `data` is a TensorProto, if the value is small and known."""

    type: Any
    data: Any = None

    @property
    def shape(self) -> tuple[int, ...] | None:
        sides = dimensions(self.type)
        if sides is None or not all(isinstance(side, int) for side in sides):
            return None
        return tuple(map(int, sides))

    @property
    def element_type(self) -> int:
        return int(self.type.tensor_type.elem_type)

    @property
    def size(self) -> int | None:
        if self.shape is None or self.element_type in (TensorProto.UNDEFINED, TensorProto.STRING):
            return None
        bits = _PACKED_BITS.get(TensorProto.DataType.Name(self.element_type))
        bits = bits or 8 * helper.tensor_dtype_to_np_dtype(self.element_type).itemsize
        return -(-math.prod(self.shape) * bits // 8)


UNKNOWN = Value(onnx.TypeProto())


def dimensions(kind: Any) -> list[int | str] | None:
    """Each side's length, or its symbol. None if not even their number is known."""
    if not kind.tensor_type.HasField("shape"):
        return None
    return [
        side.dim_value if side.HasField("dim_value") and side.dim_value >= 0 else str(side.dim_param) or "?"
        for side in kind.tensor_type.shape.dim
    ]


def of_shape(element_type: int, shape: Sequence[int] | None) -> Value:
    return Value(helper.make_tensor_type_proto(element_type, shape))


def of_tensor(tensor: Any) -> Value:
    is_known = math.prod(tensor.dims) <= _MOST_FOLDED and tensor.data_location != TensorProto.EXTERNAL
    return Value(of_shape(tensor.data_type, list(tensor.dims)).type, tensor if is_known else None)


def is_standard(node: Any) -> bool:
    return node.domain in ("", "ai.onnx")


def infer(node: Any, inputs: Mapping[str, Value], model: Any) -> dict[str, Value]:
    """ONNX's own inference, on a model of this one node. It raises what it finds wrong."""
    kind = node.op_type if is_standard(node) else None
    if kind == "Constant" and node.attribute and node.attribute[0].name == "value":
        return {node.output[0]: of_tensor(node.attribute[0].t)}
    if kind in ("Shape", "Size") and (shape := inputs[node.input[0]].shape) is not None:
        limits = {attribute.name: attribute.i for attribute in node.attribute}
        answer = math.prod(shape) if kind == "Size" else shape[limits.get("start") : limits.get("end")]
        return {node.output[0]: of_tensor(numpy_helper.from_array(np.array(answer, np.int64)))}
    alone = onnx.ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import)
    alone.graph.node.append(node)
    for name, value in inputs.items():
        if value.data is None:
            alone.graph.input.add(name=name, type=value.type)
        else:
            alone.graph.initializer.append(value.data)
            alone.graph.initializer[-1].name = name
    inferred = onnx.shape_inference.infer_shapes(alone, strict_mode=True).graph.value_info
    outputs = {each.name: Value(each.type) for each in inferred}
    shapes = [outputs.get(name, UNKNOWN).shape for name in node.output]
    is_small = all(shape is not None and math.prod(shape) <= _MOST_FOLDED for shape in shapes)
    if kind in ("Constant", *_FOLDED.split()) and is_small and not alone.graph.input:
        return _evaluate(alone, node.output) or outputs
    return outputs


def _evaluate(alone: Any, names: Sequence[str]) -> dict[str, Value] | None:
    from onnx.reference import ReferenceEvaluator

    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            results = ReferenceEvaluator(alone).run(list(names), {})
        tensors = [numpy_helper.from_array(np.asarray(result)) for result in results]
    except Exception:  # It raises whatever NumPy does. The values then stay unknown.
        return None
    return dict(zip(names, map(of_tensor, tensors), strict=True))
