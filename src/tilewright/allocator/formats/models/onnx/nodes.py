"""One ONNX node with what is known of its inputs, and what the onnx library makes of it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tilewright.allocator.formats.models.onnx.values import UNKNOWN, Interval, Value, of_tensor, of_type


@dataclass(frozen=True)
class Node:
    """`inputs` are by position, with None for an omitted one. `versions` has each domain's operator set."""

    proto: Any
    inputs: Sequence[Value | None]
    versions: Mapping[str, int]

    @property
    def kind(self) -> str:
        return kind_of(self.proto)

    @property
    def given(self) -> list[Value]:
        return [value for value in self.inputs if value]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {each.name: helper.get_attribute_value(each) for each in self.proto.attribute}

    def input(self, position: int) -> Value:
        return (self.inputs[position] if position < len(self.inputs) else None) or UNKNOWN

    def sides(self, position: int) -> list[Any]:
        return list(self.input(position).sides or ())

    def with_inputs(self, inputs: Sequence[Value | None]) -> "Node":
        return replace(self, inputs=inputs)

    def inferred(self) -> list[Value]:
        """ONNX's own inference, to which each `Interval` is a symbol. It raises what it finds wrong."""
        sides = (side for value in self.given for side in value.sides or () if isinstance(side, Interval))
        symbols = {side: f"side{number}" for number, side in enumerate(dict.fromkeys(sides))}
        intervals = {symbol: side for side, symbol in symbols.items()}
        found = onnx.shape_inference.infer_shapes(self._alone(symbols), strict_mode=True).graph.value_info
        values = {each.name: of_type(each.type) for each in found}
        outputs = [values.get(f"out{position}", UNKNOWN) for position in range(len(self.proto.output))]
        return [
            replace(
                value,
                sides=value.sides
                and tuple(
                    intervals.get(side, "?") if isinstance(side, str) else side for side in value.sides
                ),
            )
            for value in outputs
        ]

    def evaluated(self) -> list[Value] | None:
        """The outputs with their elements, if every input has `data`."""
        from onnx.reference import ReferenceEvaluator

        alone = self._alone({})
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                results = ReferenceEvaluator(alone).run(list(alone.graph.node[0].output), {})
            return [of_tensor(numpy_helper.from_array(np.asarray(result))) for result in results]
        except Exception:  # It raises whatever NumPy does. The elements then stay unknown.
            return None

    def _alone(self, symbols: Mapping[Any, str]) -> Any:
        model = onnx.ModelProto(ir_version=onnx.IR_VERSION)
        model.opset_import.extend(helper.make_opsetid(*each) for each in self.versions.items())
        node = model.graph.node.add(op_type=self.proto.op_type, domain=domain_of(self.proto))
        node.attribute.extend(self.proto.attribute)
        node.input.extend(f"in{position}" if value else "" for position, value in enumerate(self.inputs))
        node.output.extend(
            f"out{position}" if name else "" for position, name in enumerate(self.proto.output)
        )
        for name, value in zip(node.input, self.inputs, strict=True):
            if value and value.data is not None:
                model.graph.initializer.append(value.data)
                model.graph.initializer[-1].name = name
            elif value:
                sides = value.sides and [
                    side if isinstance(side, int) else symbols.get(side) for side in value.sides
                ]
                model.graph.input.append(helper.make_tensor_value_info(name, value.element_type, sides))
        return model


def domain_of(proto: Any) -> str:
    """That of a node or an operator set. The standard one has two names."""
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


def kind_of(proto: Any) -> str:
    """Such as `Add`, or `com.microsoft.QLinearAdd` outside the standard."""
    return f"{proto.domain}.{proto.op_type}" if domain_of(proto) else str(proto.op_type)


def bodies_of(proto: Any) -> dict[str, Any]:
    return {
        f"{each.name}{index or ''}": body
        for each in proto.attribute
        for index, body in enumerate([each.g] if each.HasField("g") else each.graphs)
    }


def stand_in(kind: str, inputs: Sequence[Value], **attributes: Any) -> Node:
    """A standard node of floats, whose output has the shape of another node's."""
    floats = [Value(onnx.TensorProto.FLOAT, value.sides) for value in inputs]
    return Node(helper.make_node(kind, [], ["output"], **attributes), floats, {"": 17})
