"""Inference where a length is known only to lie in an `Interval`, as after `NonZero`."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from tilewright.allocator.formats.models.onnx.corrections import exact_outputs, is_corrected
from tilewright.allocator.formats.models.onnx.nodes import Node, stand_in
from tilewright.allocator.formats.models.onnx.values import (
    Interval,
    Side,
    Value,
    between,
    high,
    low,
    of_elements,
    product,
)

# No length of their output shrinks as an element of an input grows.
_GROWING = ("OneHot", "Pad", "Resize", "Split", "Tile", "TopK", "Upsample")
# These only move the elements of the inputs in this range of positions.
_MOVING = {"Concat": slice(None), "Where": slice(1, 3)} | dict.fromkeys(
    ("Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"), slice(1)
)
# These take their extremes where their inputs do.
_MONOTONIC = "Add Cast Ceil Div Floor Max Min Mul Neg ReduceMax ReduceMin ReduceProd ReduceSum Sub"
_MOST_OPERANDS = 4
_ANY_INDEX = Interval(-math.inf, math.inf)


def bounded_outputs(node: Node) -> list[Value]:
    """Shapes that hold whichever number each `Interval` turns out to be."""
    has_intervals = any(value.is_bounded or value.intervals is not None for value in node.given)
    outputs = node.inferred() if has_intervals else exact_outputs(node)
    if any(each.shape is None for each in node.given) or not (has_intervals or node.kind == "Slice"):
        return outputs
    if rule := _RULES.get(node.kind):
        sides = rule(node) if outputs[0].shape is None else None
        return outputs if sides is None else [replace(outputs[0], sides=sides)]
    if node.attributes.get("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        return [Value(outputs[0].element_type)]
    if all(each.shape is not None for each in outputs) and not is_corrected(node):
        return outputs
    # In all other operators, a longer input never gives a shorter output.
    largest = exact_outputs(node.with_inputs([each and _largest(each, node.kind) for each in node.inputs]))
    if node.kind == "Split" and not node.input(1).sides and "split" not in node.attributes:
        largest = largest[:1] * len(largest)  # The last part is a remainder.
    return [_bounded_by(each, most) for each, most in zip(outputs, largest, strict=True)]


def _largest(value: Value, kind: str) -> Value:
    if value.intervals is not None and kind in _GROWING:
        return _at(value, high)
    return replace(value, sides=value.shape, intervals=None)


def _at(value: Value, end: Callable[[Any], Any]) -> Value:
    return of_elements(value.element_type, value.shape or (), [end(each) for each in value.elements or ()])


def _bounded_by(value: Value, most: Value) -> Value:
    """`value` tells which sides vary, and `most` how long each can be."""
    if most.shape is None:
        return value
    sides = value.sides if value.sides and len(value.sides) == len(most.shape) else "?" * len(most.shape)
    bounds = (
        side if high(side) == limit else limit if isinstance(side, int) else between(0, limit)
        for side, limit in zip(sides, most.shape, strict=True)
    )
    return Value(most.element_type, tuple(bounds))


def _lengths(value: Value) -> tuple[Side, ...] | None:
    elements = value.elements
    return None if elements is None or any(low(each) < 0 for each in elements) else tuple(elements)


def _expanded(node: Node) -> tuple[Side, ...] | None:
    return bounded_outputs(stand_in("Add", [node.input(0), Value(sides=_lengths(node.input(1)))]))[0].sides


def _counted(node: Node) -> tuple[Side, ...] | None:
    if any(each.elements is None for each in node.given) or node.input(2).data is None:
        return None
    ends = (low, high, high) if (node.input(2).elements or [0])[0] > 0 else (high, low, low)
    longest = node.with_inputs([_at(each, end) for each, end in zip(node.given, ends, strict=True)])
    shape = exact_outputs(longest)[0].shape
    return shape and (between(0, shape[0]),)


def _reshaped(node: Node) -> tuple[Side, ...] | None:
    source, wanted = node.sides(0), node.input(1).elements
    if wanted is None or any(low(side) < 0 and side != -1 for side in wanted):
        return None
    if not node.attributes.get("allowzero"):
        wanted = [source[axis] if side == 0 else side for axis, side in enumerate(wanted)]
    divisors = [side for side in wanted if side != -1]
    for side in list(divisors):
        if side in source:
            source.remove(side)
            divisors.remove(side)
    rest = product(source)
    if divisors:
        rest = between(0, high(rest) // math.prod(max(low(side), 1) for side in divisors))
    return tuple(rest if side == -1 else side for side in wanted)


def _sliced(node: Node) -> tuple[Side, ...] | None:
    """A slice is never longer than its input, even if its limits are not known at all."""
    sides, given = node.sides(0), dict(node.attributes)
    for name, value in zip(("starts", "ends", "axes", "steps"), node.inputs[1:], strict=False):
        if value and (value.withheld or value.shape is None or value.is_bounded):
            return None
        if value:
            given[name] = value.elements or [_ANY_INDEX] * math.prod(value.shape or ())
    axes = given.get("axes", range(len(given["starts"])))
    steps = given.get("steps", [1] * len(axes))
    if any(isinstance(each, Interval) for each in (*axes, *steps)):
        return None
    for axis, start, end, step in zip(axes, given["starts"], given["ends"], steps, strict=True):
        sides[axis] = _slice_length(sides[axis], start, end, step)
    return tuple(sides)


def _slice_length(side: Any, start: Any, end: Any, step: int) -> Any:
    if not any(isinstance(each, Interval) for each in (side, start, end)):
        # Where Python would give nothing for a start before the first element, ONNX starts there.
        return len(range(side)[max(start, -side) : end : step])
    longest = high(side)
    if step == 1 and start == 0 and low(end) >= longest:
        return side
    if step > 0:
        last = high(end) if low(end) >= 0 else longest + min(high(end), 0)
        longest = min(longest, last) - max(low(start), 0)
        if high(start) < 0:
            longest = min(longest, -low(start))
    return between(0, -(-max(longest, 0) // abs(step)))


_RULES: dict[str, Callable[[Node], tuple[Side, ...] | None]] = {
    "ConstantOfShape": lambda node: _lengths(node.input(0)),
    "Expand": _expanded,
    "Range": _counted,
    "Reshape": _reshaped,
    "Slice": _sliced,
}


def bounded_elements(node: Node, output: Value) -> list[Value] | None:
    """The outputs of a node that computes with lengths. Each input has `data` or `intervals`."""
    if node.kind == "Cast" and node.input(0).element_type == output.element_type:
        return [node.input(0)]
    if node.kind in _MOVING:
        return _moved(node)
    if node.kind == "Equal":
        pairs = np.broadcast(
            *(np.array(each.elements, object).reshape(each.shape or ()) for each in node.given)
        )
        if all(high(one) < low(other) or high(other) < low(one) or one == other for one, other in pairs):
            pairs.reset()
            return [of_elements(TensorProto.BOOL, pairs.shape, [one == other for one, other in pairs])]
    elif _is_monotonic(node, output):
        ends = [[each and _at(each, end) for end in (low, high)] for each in node.inputs]
        results = [node.with_inputs(corner).evaluated() for corner in itertools.product(*ends)]
        if all(results):
            columns = zip(*(each[0].elements or () for each in results if each), strict=True)
            elements = [between(min(column), max(column)) for column in columns]
            return [of_elements(output.element_type, output.shape or (), elements)]
    return None


def _is_monotonic(node: Node, output: Value) -> bool:
    if node.kind not in _MONOTONIC.split() or len(node.inputs) > _MOST_OPERANDS:
        return False
    if node.kind == "Cast":
        return output.element_type in (TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT)
    if node.kind == "Div":
        return all(low(each) > 0 for each in node.input(1).elements or ())
    return node.kind != "ReduceProd" or _lengths(node.input(0)) is not None


def _moved(node: Node) -> list[Value] | None:
    """Run the node on the elements' positions, so that each `Interval` stays the same object."""
    elements: list[Any] = []
    inputs = list(node.inputs)
    for position in range(len(inputs))[_MOVING[node.kind]]:
        value = node.input(position)
        first, element_type = len(elements), value.element_type
        elements += value.elements or ()
        inputs[position] = of_elements(TensorProto.INT64, value.shape or (), range(first, len(elements)))
    results: Sequence[Value] = node.with_inputs(inputs).evaluated() or ()
    return [
        of_elements(element_type, each.shape or (), [elements[place] for place in each.elements or ()])
        for each in results
    ] or None
