"""One pass over an ONNX graph and its bodies, which finds each tensor's size and lifetime."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto

from tilewright.allocator.formats.models.onnx import loops
from tilewright.allocator.formats.models.onnx.constants import of_stored
from tilewright.allocator.formats.models.onnx.fusion import Fusion, find_fusion
from tilewright.allocator.formats.models.onnx.inference import infer
from tilewright.allocator.formats.models.onnx.nodes import Node, bodies_of, domain_of
from tilewright.allocator.formats.models.onnx.stated import StatedShapes
from tilewright.allocator.formats.models.onnx.values import UNKNOWN, Value, either, of_type
from tilewright.allocator.formats.models.timeline import Call, Lifetime, Reuse, Timeline
from tilewright.allocator.sentences import listing
from tilewright.errors import TilewrightError
from tilewright.formats.units import plural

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


@dataclass(frozen=True)
class _Binding:
    """What a name stands for. Only a tensor in the arena has a `row`."""

    value: Value
    row: int | None = None
    is_constant: bool = False


@dataclass(frozen=True)
class _Frame:
    """A graph that is being traced. `started` has the step and the operands of each node so far."""

    scope: ChainMap[str, _Binding]
    declared: Mapping[str, Value]
    fusion: Fusion
    started: list[tuple[int, Node]] = field(default_factory=list)


class GraphTracer:
    def __init__(
        self, model: Any, shapes: Mapping[str, Sequence[int]], files: Mapping[str, Path], fuse_qdq: bool
    ) -> None:
        self._graph, self._files, self._fuse_qdq = model.graph, files, fuse_qdq
        self._versions = {domain_of(each): each.version for each in model.opset_import}
        stored = {tensor.name for tensor in model.graph.initializer}
        listed = {each.name: of_type(each.type) for each in model.graph.input}
        # Before IR version 4 every initializer had to be listed as an input, and none could be replaced.
        defaults = [name for name in listed if name in stored and model.ir_version >= 4]
        fed = {name for name in defaults if name in shapes or (listed[name].sides and not listed[name].shape)}
        self._defaults = [name for name in defaults if name not in fed]
        self._inputs = {name: value for name, value in listed.items() if name in fed or name not in stored}
        self._stated = StatedShapes(model.graph, self._inputs, shapes)
        self._step = self._fusable = 0
        self._tensors: list[_Tensor] = []
        self._calls: list[Call] = []
        self._reuses: list[Reuse] = []
        self._labels: set[str] = set()
        # The rows that each running operator with a body has read.
        self._reads: list[set[int]] = []

    def timeline(self) -> Timeline:
        frame = self._enter(self._graph, ChainMap())
        for name in self._defaults:
            reason = f"{name} is also an input, so its initializer is only a default"
            frame.scope[name] = _Binding(replace(frame.scope[name].value, data=None, withheld=reason))
        for name, value in self._inputs.items():
            cause = "an input" + (f" of shape {value.shown()}" if value.sides else "")
            self._define(frame, name, value, cause, is_input=True)
        self._run(self._graph, frame)
        self._stated.check_names(self._labels)
        if unknown := [tensor for tensor in self._tensors if tensor.size is None]:
            raise TilewrightError(_name_unknown(unknown, self._stated.missing_symbols()))
        lifetimes = [Lifetime(t.label, t.size or 0, t.first, t.last, t.is_output) for t in self._tensors]
        reuses = sorted(self._reuses, key=lambda reuse: reuse.step)
        return Timeline(lifetimes, self._calls, reuses, self._notes())

    def _notes(self) -> list[str]:
        notes = []
        if self._defaults:
            notes.append(
                f"Initializers that are also inputs have no rows, like other weights: "
                f"{listing(self._defaults)}. To feed one from the arena, state it in shapes (--shape)."
            )
        if self._fusable and not self._fuse_qdq:
            notes.append(
                f"This QDQ model is planned as it is written, with {plural(self._fusable, 'operator')} "
                "on floats between DequantizeLinear and QuantizeLinear. If your runtime fuses those, set "
                "fuse_qdq (--fuse-qdq)."
            )
        if self._fuse_qdq and not self._fusable:
            notes.append("fuse_qdq is not applied: the model has no operator to fuse.")
        return notes

    def _enter(self, graph: Any, outer: ChainMap[str, _Binding]) -> _Frame:
        stored = {tensor.name: of_stored(tensor, tensor.name, self._files) for tensor in graph.initializer}
        for each in graph.sparse_initializer:
            stored[each.values.name] = Value(each.values.data_type, tuple(each.dims))
        scope = outer.new_child({name: _Binding(value, is_constant=True) for name, value in stored.items()})
        declared = {each.name: of_type(each.type) for each in (*graph.value_info, *graph.output)}
        fusion = find_fusion(graph)
        self._fusable += len(fusion.reads)
        return _Frame(scope, declared, fusion if self._fuse_qdq else Fusion())

    def _run(self, graph: Any, frame: _Frame, also_kept: Sequence[str] = ()) -> list[Value]:
        """Returns the values of its outputs."""
        for node in graph.node:
            self._node(node, frame)
        outputs = [each.name for each in graph.output]
        kept = _bindings(frame, [*outputs, *also_kept], f"the graph {graph.name}")
        for row in self._keep(each.row for each in kept):
            self._tensors[row].is_output = True
        return [frame.scope[name].value for name in outputs]

    def _node(self, proto: Any, frame: _Frame) -> None:
        self._step = first = self._step + 1
        self._calls.append(call := Call(proto.op_type, len(self._calls), first, first))
        operands = _bindings(frame, proto.input, call.label)
        node = Node(
            proto, [frame.scope[name].value if name else None for name in proto.input], self._versions
        )
        position, fusion = len(frame.started), frame.fusion
        frame.started.append((first, node))
        # A fused operator reads the quantized tensor itself, in place of its DequantizeLinear.
        if not any(name in fusion.sources and name in fusion.absorbed for name in proto.output):
            read = _bindings(frame, fusion.reads.get(position, proto.input), call.label)
            self._keep(each.row for each in read)
        if bodies := bodies_of(proto):
            outputs, complaint = self._bodies(node, bodies, frame, [each.row for each in operands]), None
            self._calls[call.number] = replace(call, last=self._step)
        else:
            outputs, complaint = self._inferred(node)
        cause = None
        if all(each.shape is not None for each in node.given):
            withheld = next((each.withheld for each in reversed(node.given) if each.withheld), None)
            cause = f"an output of {call.label}{complaint or (f'; {withheld}' if withheld else '')}"
        is_constant = all(each.is_constant for each in operands) and not (
            bodies
            or proto.op_type.startswith(_RANDOM)
            or (domain_of(proto) and "Quantize" not in proto.op_type)
        )
        for index, name in enumerate(proto.output):
            value = outputs[index] if index < len(outputs) else UNKNOWN
            if value.size is None and name in frame.declared and not (complaint and not domain_of(proto)):
                value = self._stated.completed(node, value, frame.declared[name])
            if value.shape is not None and (is_constant or name in fusion.absorbed):
                frame.scope[name] = _Binding(value, is_constant=is_constant)
            elif name:
                writer = fusion.writers.get(name, position)
                self._define(frame, name, value, cause, frame.started[writer][0])
                self._note_reuse(frame, writer, name)

    def _inferred(self, node: Node) -> tuple[list[Value], str | None]:
        if node.kind == "Constant" and "value" in node.attributes:
            return [of_stored(node.attributes["value"], node.proto.output[0], self._files)], None
        try:
            return infer(node), None
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            return [], f", of which ONNX says: {str(error).strip().rpartition('] ')[2][:200]}"

    def _bodies(
        self, node: Node, bodies: dict[str, Any], frame: _Frame, rows: list[int | None]
    ) -> list[Value]:
        if node.kind == "If" and (condition := node.input(0)).data is not None:
            taken = "then_branch" if all(condition.elements or ()) else "else_branch"
            bodies = {taken: bodies[taken]}
        self._reads.append(read := {row for row in rows if row is not None})
        outside = len(self._tensors)
        results = [self._body(node, body, frame) for body in bodies.values()]
        self._reads.pop()
        self._step += 1
        self._keep(row for row in read if row < outside)
        if node.kind == "If":
            return [either(values) for values in zip(*results, strict=True)]
        return loops.loop_outputs(node, results[0]) if loops.is_loop(node) else []

    def _body(self, node: Node, body: Any, outer: _Frame) -> list[Value]:
        self._step += 1
        frame = self._enter(body, outer.scope)
        entries = [each for each in body.input if each.name not in frame.scope.maps[0]]
        names, values = [each.name for each in entries], [of_type(each.type) for each in entries]
        is_loop = loops.is_loop(node)
        values = loops.first_inputs(node, values) if is_loop else list(map(self._stated.resolved, values))
        carried = dict(loops.carried(node) if is_loop else ())
        for position, (name, value) in enumerate(zip(names, values, strict=True)):
            if position in carried and self._label(name) in self._stated.by_tensor:
                value = Value(value.element_type, value.sides and ("?",) * len(value.sides))
                del carried[position]
            is_origin = all(each.shape is not None for each in node.given)
            self._define(frame, name, value, f"an input of {body.name}" if is_origin else None)
        # A loop copies its outputs to its inputs, so the two must lie apart.
        results = self._run(body, frame, names)
        for start, end in carried.items():
            first, result = frame.scope[names[start]], results[end]
            if None not in (first.value.shape, result.shape) and not loops.fits(result, first.value):
                tensor = self._tensors[first.row or 0]
                tensor.size, tensor.cause = None, f"which a turn of {body.name} changes to {result.shown()}"
        return results

    def _keep(self, rows: Iterable[int | None]) -> list[int]:
        kept = [row for row in rows if row is not None]
        for row in kept:
            self._tensors[row].last = self._step
        if self._reads:
            self._reads[-1].update(kept)
        return kept

    def _label(self, name: str) -> str:
        return str(name) if name not in self._labels else f"{name}#{len(self._tensors)}"

    def _define(
        self,
        frame: _Frame,
        name: str,
        value: Value,
        cause: str | None,
        first: int | None = None,
        is_input: bool = False,
    ) -> None:
        self._labels.add(label := self._label(name))
        value = self._stated.applied(label, value, is_exact=is_input) if value.kind == "tensor" else value
        _refuse_sizeless(label, value, cause)
        frame.scope[name] = _Binding(value, len(self._tensors))
        self._tensors.append(
            _Tensor(label, value.size, self._step if first is None else first, self._step, cause)
        )

    def _note_reuse(self, frame: _Frame, writer: int, name: str) -> None:
        step, node = frame.started[writer]
        is_view, anywhere = node.kind in _VIEWS, node.kind in _ELEMENTWISE.split()
        # In a body, a later turn of a loop may still need what seems to be dead.
        if self._reads or len(node.proto.output) != 1:
            return
        if not (is_view or anywhere or node.kind in _ELEMENTWISE_IN_FIRST):
            return
        output, names = frame.scope[name], node.proto.input[: 2 if anywhere else 1]
        is_fused = writer in frame.fusion.reads
        candidates = [frame.scope[frame.fusion.sources[each] if is_fused else each] for each in names if each]
        inputs = tuple(
            each.row
            for each in candidates
            if each.row is not None
            and (each.value.size, each.value.element_type) == (output.value.size, output.value.element_type)
            # An input that is shorter in this run is broadcast, and so read again.
            and (is_view or not each.value.is_bounded or each.value.sides == output.value.sides)
        )
        # A fused view may rescale its elements.
        self._reuses.append(Reuse(step, output.row or 0, inputs, is_view and not is_fused))


def _bindings(frame: _Frame, names: Iterable[str], reader: str) -> list[_Binding]:
    if missing := [name for name in names if name and name not in frame.scope]:
        raise TilewrightError(
            f"{reader} reads {missing[0]}, which nothing before it writes. Export the model again."
        )
    return [frame.scope[name] for name in names if name]


def _refuse_sizeless(label: str, value: Value, cause: str | None) -> None:
    """No shape that the user could state would help these."""
    named = f"{label} ({cause})" if cause else label
    if value.kind != "tensor" or value.element_type == TensorProto.STRING:
        kind = "string" if value.kind == "tensor" else value.kind.replace("_", " ")
        raise TilewrightError(
            f"{named} is of {kind} type, which has no fixed size and cannot be planned. "
            "Export the model with tensors of numbers in its place."
        )
    if value.shape is not None and not value.element_type:
        raise TilewrightError(f"{named} has no known element type. Declare one in the model's value_info.")


def _name_unknown(unknown: list[_Tensor], symbols: Sequence[str]) -> str:
    origins = [tensor for tensor in unknown if tensor.cause] or unknown[:1]
    named = listing([f"{each.label} ({each.cause})" if each.cause else each.label for each in origins])
    if others := len(unknown) - len(origins):
        named += f", nor for {plural(others, 'later tensor')}"
    if symbols:
        options = " ".join(f"--shape {symbol}=N" for symbol in symbols)
        return f"no size is known for {named}. Give each symbol's length in shapes ({options})."
    return (
        f"no size is known for {named}. "
        f"Give the largest shape that can occur in shapes (--shape {origins[0].label}=AxBx...)."
    )
