"""What `Loop` and `Scan` hand to their bodies, and what they make of the results."""

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from tilewright.allocator.formats.models.onnx.nodes import Node
from tilewright.allocator.formats.models.onnx.values import Interval, Value, between, either, high


def is_loop(node: Node) -> bool:
    return node.kind == "Loop" or (node.kind == "Scan" and node.versions[""] >= 9)


def carried(node: Node) -> list[tuple[int, int]]:
    """The positions among the body's inputs and outputs of each value that one turn hands to the next."""
    if node.kind == "Loop":
        return [(position, position - 1) for position in range(2, len(node.inputs))]
    return [(position, position) for position in range(len(node.inputs) - node.attributes["num_scan_inputs"])]


def first_inputs(node: Node, declared: Sequence[Value]) -> list[Value]:
    """The body's inputs in the first turn. What the body declares for them may be stale."""
    # Another turn may have other lengths, so no `Interval` is shared with the outer tensors.
    values = [
        Value(
            each.element_type,
            each.sides and tuple(Interval(0, s.high) if isinstance(s, Interval) else s for s in each.sides),
        )
        for each in map(node.input, range(len(node.inputs)))
    ]
    if node.kind == "Loop":
        types = (TensorProto.INT64, TensorProto.BOOL)
        values[:2] = (Value(kind, each.shape or ()) for kind, each in zip(types, declared, strict=False))
        return values
    for position, axis in _scanned(node):
        if sides := node.sides(position):
            del sides[axis]
            values[position] = Value(values[position].element_type, tuple(sides))
    return values


def fits(result: Value, first: Value) -> bool:
    """Whether a turn's result can stand where the first turn's input did."""
    sides, room = result.sides or (), first.sides or ()
    return len(sides) == len(room) and all(
        high(side) <= limit.high if isinstance(limit, Interval) else side == limit
        for side, limit in zip(sides, room, strict=True)
    )


def loop_outputs(node: Node, results: Sequence[Value]) -> list[Value]:
    pairs = carried(node)
    outputs = [either([node.input(start), results[end]]) for start, end in pairs]
    stacked = results[len(pairs) + (node.kind == "Loop") :]
    axes = node.attributes.get("scan_output_axes", [0] * len(stacked))
    turns = _turns(node)
    for value, axis in zip(stacked, axes, strict=True):
        sides = list(value.sides or ())
        sides.insert(axis % (len(sides) + 1), turns)
        outputs.append(Value(value.element_type, None if value.sides is None else tuple(sides)))
    return outputs


def _turns(node: Node) -> Any:
    if node.kind == "Loop":
        limit = node.input(0).elements
        # Exporters write a `while` loop with the largest integer as its limit.
        return between(0, max(high(limit[0]), 0)) if limit and high(limit[0]) < (1 << 31) - 1 else "?"
    position, axis = _scanned(node)[0]
    return node.sides(position)[axis] if node.sides(position) else "?"


def _scanned(node: Node) -> list[tuple[int, int]]:
    """The position and the axis of each input that `Scan` takes apart."""
    positions = range(len(carried(node)), len(node.inputs))
    return list(zip(positions, node.attributes.get("scan_input_axes", [0] * len(positions)), strict=True))
