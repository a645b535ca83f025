"""Shapes that inference cannot find: those that the user states, and those that the file declares."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from tilewright.allocator.formats.models.onnx.nodes import Node, bodies_of
from tilewright.allocator.formats.models.onnx.values import Side, Value, between, high, of_type
from tilewright.allocator.sentences import listing
from tilewright.errors import TilewrightError

# The data decides their shapes, so numbers in the file tell only what one run gave.
_DATA_DEPENDENT = """AffineGrid BlackmanWindow CenterCropPad Col2Im Compress ConstantOfShape DFT Expand
    HammingWindow HannWindow ImageDecoder MaxUnpool MelWeightMatrix NonMaxSuppression NonZero OneHot Pad Range
    Resize STFT Slice Split Tile TopK Unique Upsample"""
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


class StatedShapes:
    """`shapes` is by tensor or by symbol. A name that is both means the tensor."""

    def __init__(self, graph: Any, inputs: Mapping[str, Value], shapes: Mapping[str, Sequence[int]]) -> None:
        graphs = list(_with_bodies(graph))
        tensors = {name for each in graphs for node in each.node for name in node.output}
        tensors |= {entry.name for each in graphs for entry in each.input}
        declared = (entry for each in graphs for entry in (*each.input, *each.value_info, *each.output))
        symbols = {name for entry in declared for name in _symbols(of_type(entry.type))} - tensors
        self._inputs, self._all_symbols = inputs, symbols
        self._is_dynamic = any(value.shape is None for value in inputs.values())
        self.by_tensor = {name: tuple(shape) for name, shape in shapes.items() if name not in symbols}
        stated = {name: _length(name, shape) for name, shape in shapes.items() if name in symbols}
        self._lengths = self._lengths_of_inputs(stated) | stated
        # The length of an input is exact. Any other symbol stands for what the data decides.
        self._exact = {name for value in inputs.values() for name in _symbols(value)}

    def check_names(self, labels: set[str]) -> None:
        if unknown := sorted(self.by_tensor.keys() - labels):
            close = get_close_matches(unknown[0], sorted(self._all_symbols), 1)
            symbols = sorted(self._exact & self._all_symbols or close)
            raise TilewrightError(
                f"shapes: the model computes no tensor named {listing(unknown, 'or')}. "
                f"Its inputs are {listing(list(self._inputs) or ['none'])}."
                + (f" Its symbols include {listing(sorted({*symbols, *close}))}." if symbols else "")
            )

    def missing_symbols(self) -> list[str]:
        """Those of the inputs that still need a length, and can be given one by name."""
        open_inputs = (value for name, value in self._inputs.items() if name not in self.by_tensor)
        sides = (side for value in open_inputs for side in self.resolved(value).sides or ())
        names = (name for side in sides if isinstance(side, str) for name in _names_in(side) or [side])
        return [name for name in dict.fromkeys(names) if name in self._all_symbols - self._lengths.keys()]

    def resolved(self, declared: Value) -> Value:
        """With the lengths of its symbols filled in."""
        return replace(declared, sides=declared.sides and tuple(map(self._side, declared.sides)))

    def applied(self, label: str, value: Value, is_exact: bool) -> Value:
        """`value`, with the shape that the user states for it. Unless `is_exact`, that is the largest."""
        shape = self.by_tensor.get(label)
        if shape is None:
            return self.resolved(value) if is_exact else value
        sides = ("?",) * len(shape) if value.sides is None else value.sides
        if len(sides) != len(shape) or any(
            isinstance(side, int) and side != given for side, given in zip(sides, shape, strict=True)
        ):
            raise TilewrightError(
                f"shapes, {label}: {list(shape)} does not match the model's {value.shown()}. "
                + ("It is a tensor's name too, so give" if label in _symbols(value) else "Give")
                + " every side, and change only those that are not numbers."
            )
        bounds = (
            side if high(side) == given else between(0, given)
            for side, given in zip(sides, shape, strict=True)
        )
        return replace(value, sides=shape if is_exact else tuple(bounds))

    def completed(self, node: Node, inferred: Value, declared: Value) -> Value:
        """An output whose size inference did not find, with what can be trusted of its declaration."""
        if declared.kind != "tensor":
            return declared
        inferred = replace(inferred, element_type=inferred.element_type or declared.element_type)
        sides = ("?",) * len(declared.sides or ()) if inferred.sides is None else inferred.sides
        if declared.sides is None or len(sides) != len(declared.sides):
            return inferred
        # Beside dynamic inputs, a shape of plain numbers may be left over from the export.
        trusts_numbers = not (
            (self._is_dynamic and declared.shape is not None)
            or node.kind in _DATA_DEPENDENT.split()
            or any(each.is_bounded for each in node.given)
        )
        is_exact = bool(node.proto.domain) or node.kind == "Reshape"

        def chosen(side: Side, stated: Side) -> Side:
            if not isinstance(side, str) or (isinstance(stated, int) and not trusts_numbers):
                return side
            length = self._side(stated)
            return between(0, length) if isinstance(length, int) and not is_exact else length

        result = replace(inferred, sides=tuple(map(chosen, sides, declared.sides)))
        if result.shape is None or (node.kind == "Reshape" and result.size != node.input(0).size):
            return inferred
        return result

    def _side(self, side: Side) -> Side:
        if not isinstance(side, str):
            return side
        length = self._lengths.get(side)
        length = _evaluate(_parsed(side), self._lengths) if length is None else length
        if length is None or length < 0:
            return side
        is_exact = side in self._exact or set(_names_in(side) or [side]) <= self._exact
        return length if is_exact else between(0, length)

    def _lengths_of_inputs(self, stated: Mapping[str, int]) -> dict[str, int]:
        """A symbol such as `batch` means the same in every input."""
        lengths: dict[str, int] = {}
        for name, value in self._inputs.items():
            for side, length in zip(value.sides or (), self.by_tensor.get(name, ()), strict=False):
                is_open = isinstance(side, str) and side != "?" and side not in stated
                if is_open and lengths.setdefault(str(side), length) != length:
                    raise TilewrightError(
                        f"shapes, {name}: makes {side} {length}, but another input makes it "
                        f"{lengths[str(side)]}. Give them the same."
                    )
        return lengths


def _with_bodies(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for body in bodies_of(node).values():
            yield from _with_bodies(body)


def _length(symbol: str, shape: Sequence[int]) -> int:
    if len(shape) != 1:
        raise TilewrightError(f"shapes, {symbol}: is a symbol, which stands for one length. Give one number.")
    return shape[0]


def _symbols(value: Value) -> set[str]:
    sides = {side for side in value.sides or () if isinstance(side, str) and side != "?"}
    return sides | {name for side in sides for name in _names_in(side)}


def _parsed(symbol: str) -> ast.expr | None:
    """Exporters write some lengths as formulas, such as `past_length + 1`."""
    try:
        return ast.parse(symbol, mode="eval").body if len(symbol) <= 200 else None
    except (SyntaxError, ValueError):
        return None


def _names_in(symbol: str) -> list[str]:
    """Those of a formula that can be evaluated."""
    tree = _parsed(symbol)
    names = [each.id for each in ast.walk(tree) if isinstance(each, ast.Name)] if tree else []
    return names if _evaluate(tree, dict.fromkeys(names, 1)) is not None else []


def _evaluate(tree: ast.expr | None, lengths: Mapping[str, int]) -> int | None:
    match tree:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return lengths.get(name)
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            one, other = _evaluate(left, lengths), _evaluate(right, lengths)
            if one is not None and other is not None and (other or not isinstance(sign, ast.FloorDiv)):
                return _ARITHMETIC[type(sign)](one, other)
    return None
