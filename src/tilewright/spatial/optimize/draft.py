"""The form of a program that the passes rewrite.

A *draft* is a body alone, and an *array* is what its operands call a region: it is as large as its accesses
need, and has no address yet. Every loop starts at 0 and executes something, and an operand lists only the
variables that move it, in order of name.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby
from math import prod
from typing import NamedTuple

from tilewright.spatial.program.model import SerialProgram
from tilewright.spatial.program.nodes import Instruction, Loop, Node, Operand, assign, map_operands

Draft = tuple[Node, ...]
# The index of a node in each body on the way down to it.
NodePath = tuple[int, ...]
Strides = tuple[tuple[str, int], ...]

_SHORTEST_TABLE = 32


@dataclass(frozen=True)
class LiteralTable(Loop):
    """A run of `set` instructions on consecutive words, rolled into one loop so that the passes stay fast."""

    literals: tuple[int, ...] = ()


class OperandUse(NamedTuple):
    """An operand, and the loops around it within the nodes that were searched."""

    operand: Operand
    loops: tuple[Loop, ...]
    writes: bool

    @property
    def executions(self) -> int:
        return prod(loop.count for loop in self.loops)

    @property
    def bounds(self) -> tuple[int, int]:
        """The half-open range of its words when the loops outside the search are at 0."""
        if not self.operand.coefficients:
            return self.operand.offset, self.operand.offset + 1
        low, high = reach(self.operand.coefficients, {loop.variable: loop.count for loop in self.loops})
        return self.operand.offset + low, self.operand.offset + high + 1


class Array(NamedTuple):
    first: int
    words: int
    accesses: int


def draft_of(program: SerialProgram) -> Draft:
    names = {region.name: f"{index}:{region.name}" for index, region in enumerate(program.regions)}

    def tidy(body: Sequence[Node], loops: Mapping[str, Loop]) -> Iterator[Node]:
        def from_zero(operand: Operand) -> Operand:
            region, offset, coefficients = operand
            if not coefficients:
                return Operand(names[region], offset)
            offset += sum(stride * loops[variable].start for variable, stride in coefficients)
            moving = {variable: stride for variable, stride in coefficients if loops[variable].count > 1}
            return make_operand(names[region], offset, moving)

        for node in body:
            if isinstance(node, Instruction):
                yield node.mapped(from_zero)
            elif node.instructions:
                inner = tuple(tidy(node.body, {**loops, node.variable: node}))
                yield from looped(node.variable, node.count, inner)

    return tuple(_roll_tables(tuple(tidy(program.body, {}))))


def _roll_tables(body: Draft) -> Iterator[Node]:
    def run(entry: tuple[int, Node]) -> tuple[str, int] | None:
        index, node = entry
        if isinstance(node, Instruction) and node.op == "set" and node.dst:
            return node.dst.region, node.dst.offset - index
        return None

    for key, entries in groupby(enumerate(body), run):
        indices, nodes = zip(*entries, strict=True)
        if key is None or len(nodes) < _SHORTEST_TABLE:
            yield from nodes
        else:
            fill = assign(Operand(key[0], key[1] + indices[0], (("word", 1),)), 0)
            yield LiteralTable("word", 0, len(nodes), (fill,), tuple(node.imm for node in nodes))


def unroll_tables(body: Draft) -> Iterator[Node]:
    for node in body:
        if isinstance(node, LiteralTable):
            region, offset, strides = next(uses(node.body)).operand
            for index, bits in enumerate(node.literals):
                yield assign(Operand(region, offset + index * len(strides)), bits)
        else:
            yield node


def looped(variable: str, times: int, body: Draft) -> Draft:
    """A loop, or only its instructions if it runs once and contains no loop."""
    if times == 1:
        body = substitute(body, variable, 0, {})
        if not any(isinstance(node, Loop) for node in body):
            return body
    return (Loop(variable, 0, times, body),)


def make_operand(array: str, offset: int, strides: Mapping[str, int]) -> Operand:
    return Operand(array, offset, tuple(sorted(term for term in strides.items() if term[1])))


def reach(strides: Iterable[tuple[str, int]], counts: Mapping[str, int]) -> tuple[int, int]:
    """How far down and up the loops in `counts` move an operand."""
    low = high = 0
    for variable, stride in strides:
        move = stride * (counts.get(variable, 1) - 1)
        low, high = (low + move, high) if move < 0 else (low, high + move)
    return low, high


def uses(body: Sequence[Node], loops: tuple[Loop, ...] = ()) -> Iterator[OperandUse]:
    """Every operand in the order of the text, sources before their destination."""
    for node in body:
        if isinstance(node, Loop):
            yield from uses(node.body, (*loops, node))
        else:
            for source in node.src:
                yield OperandUse(source, loops, False)
            if node.dst:
                yield OperandUse(node.dst, loops, True)


def arrays_of(body: Draft) -> dict[str, Array]:
    found: dict[str, Array] = {}
    for use in uses(body):
        low, high = use.bounds
        first, words, accesses = found.get(use.operand.region, (low, 0, 0))
        low, high = min(low, first), max(high, first + words)
        found[use.operand.region] = Array(low, high - low, accesses + use.executions)
    return found


def substitute(body: Draft, variable: str, constant: int, terms: Mapping[str, int]) -> Draft:
    """Put `constant + sum(factor * name)` for a variable. The other names must be new to the body."""

    def change(operand: Operand) -> Operand:
        strides = dict(operand.coefficients)
        if not (stride := strides.pop(variable, 0)):
            return operand
        strides |= {name: stride * factor for name, factor in terms.items()}
        return make_operand(operand.region, operand.offset + stride * constant, strides)

    return map_operands(body, change)


def splice(body: Draft, path: NodePath, nodes: Draft) -> Draft:
    """Put `nodes` in the place of one node."""
    index, node = path[0], body[path[0]]
    if path[1:] and isinstance(node, Loop):
        nodes = (replace(node, body=splice(node.body, path[1:], nodes)),)
    return (*body[:index], *nodes, *body[index + 1 :])


def origin(array: str) -> str:
    """The name of the region that an array came from."""
    return array.partition(":")[2]


class FreshNames:
    """Names for arrays and loops that a draft does not use yet."""

    def __init__(self, body: Draft) -> None:
        found = list(uses(body))
        highest = max((int(use.operand.region.partition(":")[0]) for use in found), default=0)
        self._numbers = count(highest + 1)
        self._variables = {loop.variable for use in found for loop in use.loops}

    def array(self, region: str) -> str:
        return f"{next(self._numbers)}:{region}"

    def variable(self, wanted: str) -> str:
        """Equal arguments give equal names, so nested loops must ask for different ones."""
        while wanted in self._variables:
            wanted += "_"
        return wanted
