"""One pass over an ONNX graph and its bodies, which finds each tensor's size and lifetime."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx
from onnx import numpy_helper

from tilewright.allocator.formats.models.onnx.values import (
    UNKNOWN,
    Value,
    dimensions,
    infer,
    is_standard,
    of_shape,
    of_tensor,
)
from tilewright.allocator.formats.models.settings import Shapes
from tilewright.allocator.formats.models.timeline import Call, Lifetime, Reuse, Timeline
from tilewright.allocator.sentences import listing, plural
from tilewright.errors import TilewrightError

_VIEWS = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
# These may overwrite any input that has the output's shape, and the next ones only their first.
_ELEMENTWISE = """Abs Add And Ceil Celu Cos Div Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log
    Mish Mul Neg Not Or Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Sub Tanh Xor"""
_ELEMENTWISE_IN_FIRST = ("BatchNormalization", "Clip", "PRelu")
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


@dataclass
class _Tensor:
    """A tensor computed at run time. `cause` says why its size is unknown, if its inputs' are known."""

    label: str
    size: int | None
    first: int
    last: int
    cause: str | None
    is_output: bool = False


# What each name stands for: its value, and its row unless it is a constant.
Scope = ChainMap[str, tuple[Value, int | None]]


class GraphTracer:
    def __init__(self, model: Any, shapes: Shapes) -> None:
        self._model, self._shapes = model, shapes
        self._step = 0
        self._tensors: list[_Tensor] = []
        self._calls: list[Call] = []
        self._reuses: list[Reuse] = []
        self._labels: set[str] = set()
        self._symbols: dict[str, int] = {}
        self._is_dynamic = False
        # The rows that each running operator with a body has read.
        self._reads: list[set[int]] = []

    def timeline(self) -> Timeline:
        graph = self._model.graph
        constants = {tensor.name for tensor in graph.initializer}
        inputs = [each for each in graph.input if each.name not in constants]
        for each in inputs:
            self._bind_symbols(each)
        self._graph(graph, ChainMap(), repeats=False)
        if unknown_names := sorted(self._shapes.keys() - self._labels):
            raise TilewrightError(
                f"shapes: the model computes no tensor named {listing(unknown_names, 'or')}. "
                f"Its inputs are {listing([each.name for each in inputs] or ['none'])}."
            )
        if unknown := [tensor for tensor in self._tensors if tensor.size is None]:
            raise TilewrightError(_name_unknown(unknown))
        lifetimes = [Lifetime(t.label, t.size or 0, t.first, t.last, t.is_output) for t in self._tensors]
        return Timeline(lifetimes, sorted(self._calls, key=lambda call: call.number), self._reuses)

    def _bind_symbols(self, entry: Any) -> None:
        """A symbol such as `batch` means the same in every input."""
        self._is_dynamic |= Value(entry.type).shape is None
        for side, length in zip(dimensions(entry.type) or (), self._shapes.get(entry.name, ()), strict=False):
            if isinstance(side, str) and side != "?" and self._symbols.setdefault(side, length) != length:
                raise TilewrightError(
                    f"shapes, {entry.name}: makes {side} {length}, but another input makes it "
                    f"{self._symbols[side]}. Give them the same."
                )

    def _declared(self, kind: Any) -> Value:
        sides = dimensions(kind)
        lengths = [self._symbols.get(side) if isinstance(side, str) else side for side in sides or ()]
        known = [length for length in lengths if length is not None]
        if sides is None or len(known) < len(sides):
            return Value(kind)
        return of_shape(kind.tensor_type.elem_type, known)

    def _graph(self, graph: Any, outer: Scope, repeats: bool) -> list[Value]:
        """Returns the values of its outputs."""
        scope = outer.new_child({tensor.name: (of_tensor(tensor), None) for tensor in graph.initializer})
        for each in graph.sparse_initializer:
            scope[each.values.name] = (of_shape(each.values.data_type, list(each.dims)), None)
        inputs = [each for each in graph.input if each.name not in scope.maps[0]]
        for each in inputs:
            sides = dimensions(each.type)
            cause = "an input" + (f" of shape [{', '.join(map(str, sides))}]" if sides else "")
            self._define(scope, each.name, self._declared(each.type), cause)
        declared = {each.name: each.type for each in (*graph.value_info, *graph.output)}
        for node in graph.node:
            self._node(node, scope, declared)
        # A loop copies its outputs to its inputs, so the two must lie apart.
        kept = [each.name for each in (*graph.output, *(inputs if repeats else ()))]
        for row in self._read(scope, kept, f"the graph {graph.name}"):
            self._tensors[row].is_output = True
        return [scope[each.name][0] for each in graph.output]

    def _node(self, node: Any, scope: Scope, declared: dict[str, Any]) -> None:
        self._step = first = self._step + 1
        number = len(self._calls)
        self._calls.append(call := Call(node.op_type, number, first, first))
        names = [name for name in node.input if name]
        rows = self._read(scope, names, call.label)
        inputs = {name: scope[name][0] for name in names}
        cause = (
            f"an output of {call.label}" if all(each.shape is not None for each in inputs.values()) else None
        )
        bodies = {
            f"{each.name}{index or ''}": body
            for each in node.attribute
            for index, body in enumerate([each.g] if each.HasField("g") else each.graphs)
        }
        if bodies:
            outputs = self._bodies(node, bodies, scope, rows)
            self._calls[number] = replace(call, last=self._step)
        else:
            try:
                outputs = infer(node, inputs, self._model)
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
                complaint = str(error).strip().rpartition("] ")[2][:200]
                outputs, cause = {}, cause and f"{cause}, of which ONNX says: {complaint}"
                declared = declared if cause is None or not is_standard(node) else {}
        is_constant = not (rows or bodies or node.op_type.startswith(_RANDOM)) and is_standard(node)
        for name in filter(None, node.output):
            value = outputs.get(name, UNKNOWN)
            if value.size is None and name in declared:
                value = self._trusted(declared[name], value)
            if is_constant and value.size is not None:
                scope[name] = (value, None)
            else:
                self._define(scope, name, value, cause, first)
        self._note_reuse(node, scope)

    def _trusted(self, kind: Any, inferred: Value) -> Value:
        """Beside dynamic inputs, a shape of plain numbers may be left over from the export."""
        stated = self._declared(kind)
        if stated.size is not None and not (self._is_dynamic and Value(kind).shape is not None):
            return stated
        return inferred if inferred.element_type else of_shape(stated.element_type, None)

    def _bodies(self, node: Any, bodies: dict[str, Any], scope: Scope, rows: list[int]) -> dict[str, Value]:
        is_branch = is_standard(node) and node.op_type == "If"
        if is_branch and (condition := scope[node.input[0]][0].data) is not None:
            taken = "then_branch" if numpy_helper.to_array(condition).all() else "else_branch"
            bodies = {taken: bodies[taken]}
        self._reads.append(read := set(rows))
        outside, results = len(self._tensors), []
        for body in bodies.values():
            self._step += 1
            results.append(self._graph(body, scope, repeats=not is_branch))
        self._reads.pop()
        self._step += 1
        self._keep(row for row in read if row < outside)
        if not is_branch:
            return {}
        return {name: _either(values) for name, *values in zip(node.output, *results, strict=True)}

    def _read(self, scope: Scope, names: Sequence[str], reader: str) -> list[int]:
        if missing := [name for name in names if name not in scope]:
            raise TilewrightError(
                f"{reader} reads {missing[0]}, which nothing before it writes. Export the model again."
            )
        rows = [row for name in names if (row := scope[name][1]) is not None]
        self._keep(rows)
        return rows

    def _keep(self, rows: Iterable[int]) -> None:
        for row in rows:
            self._tensors[row].last = self._step
            if self._reads:
                self._reads[-1].add(row)

    def _define(
        self, scope: Scope, name: str, value: Value, cause: str | None, first: int | None = None
    ) -> None:
        label = str(name) if name not in self._labels else f"{name}#{len(self._tensors)}"
        self._labels.add(label)
        if (shape := self._shapes.get(label)) is not None:
            sides = dimensions(value.type)
            if sides is not None and (
                len(sides) != len(shape)
                or any(
                    isinstance(side, int) and side != given for side, given in zip(sides, shape, strict=True)
                )
            ):
                raise TilewrightError(
                    f"shapes, {label}: {list(shape)} does not match the model's "
                    f"[{', '.join(map(str, sides))}]. Change only the sides that are not numbers."
                )
            value = of_shape(value.element_type, shape)
        if value.shape is not None and value.size is None:
            cause = "whose type has no known size"
        scope[name] = (value, len(self._tensors))
        self._tensors.append(
            _Tensor(label, value.size, self._step if first is None else first, self._step, cause)
        )

    def _note_reuse(self, node: Any, scope: Scope) -> None:
        is_view, anywhere = node.op_type in _VIEWS, node.op_type in _ELEMENTWISE.split()
        reuses = is_view or anywhere or node.op_type in _ELEMENTWISE_IN_FIRST
        # In a body, a later turn of a loop may still need what seems to be dead.
        if not (reuses and is_standard(node)) or self._reads or len(node.output) != 1 or not node.output[0]:
            return
        output, row = scope[node.output[0]]
        candidates = [scope[name] for name in node.input[: 2 if anywhere else 1] if name]
        inputs = tuple(
            other
            for value, other in candidates
            if other is not None and (value.size, value.element_type) == (output.size, output.element_type)
        )
        if row is not None:
            self._reuses.append(Reuse(self._step, row, inputs, is_view))


def _either(values: Sequence[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    shapes = {value.shape for value in values}
    return of_shape(values[0].element_type, shapes.pop() if len(shapes) == 1 else None)


def _name_unknown(unknown: list[_Tensor]) -> str:
    origins = [tensor for tensor in unknown if tensor.cause] or unknown[:1]
    named = listing([f"{each.label} ({each.cause})" if each.cause else each.label for each in origins])
    others = len(unknown) - len(origins)
    if others:
        named += f", nor for {plural(others, 'later tensor')}"
    return (
        f"no size is known for {named}. "
        f"Give the largest shape that can occur in shapes (--shape {origins[0].label}=AxBxC)."
    )
