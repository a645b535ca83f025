"""Split each array into the smallest pieces that no operand crosses, so that each can be placed alone."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise

from tilewright.spatial.optimize.draft import (
    Draft,
    FreshNames,
    LiteralTable,
    looped,
    origin,
    substitute,
    uses,
)
from tilewright.spatial.program.nodes import Instruction, Loop, Node, Operand, map_operands


def split_arrays(body: Draft) -> Draft:
    """A loop that only fills consecutive words does not prevent a split, since it can be split too."""
    edges = _find_edges(body)
    names = FreshNames(body)

    @cache
    def piece(array: str, _index: int) -> str:
        return names.array(origin(array))

    def move(operand: Operand) -> Operand:
        index = bisect_right(edges[operand.region], operand.offset)
        return Operand(piece(operand.region, index), operand.offset, operand.coefficients)

    return map_operands(tuple(_cut_fills(body, edges)), move)


def filled_by(loop: Loop) -> Operand | None:
    """The destination of a loop that sets or receives consecutive words and does nothing else."""
    only = loop.body[0]
    if len(loop.body) == 1 and isinstance(only, Instruction) and only.dst and not only.src:
        return only.dst if only.dst.coefficients == ((loop.variable, 1),) else None
    return None


def _find_edges(body: Draft) -> dict[str, list[int]]:
    bounds = defaultdict(set)
    for use in uses(body):
        if not (use.loops and filled_by(use.loops[-1])):
            bounds[use.operand.region].add(use.bounds)
    edges: dict[str, list[int]] = defaultdict(list)
    for array, found in bounds.items():
        cuts = edges[array]
        for start, end in sorted(found):
            if cuts and start < cuts[-1]:
                cuts[-1] = max(cuts[-1], end)
            else:
                cuts += [end] if cuts and start == cuts[-1] else [start, end]
    return edges


def _cut_fills(body: Draft, edges: dict[str, list[int]]) -> Iterator[Node]:
    for node in body:
        if isinstance(node, Instruction):
            yield node
        elif filled := filled_by(node):
            cuts, first = edges[filled.region], filled.offset
            inside = cuts[bisect_right(cuts, first) : bisect_left(cuts, first + node.count)]
            for start, end in pairwise([0, *(cut - first for cut in inside), node.count]):
                moved = substitute(node.body, node.variable, start, {node.variable: 1})
                if isinstance(node, LiteralTable):
                    yield replace(node, count=end - start, body=moved, literals=node.literals[start:end])
                else:
                    yield from looped(node.variable, end - start, moved)
        else:
            yield replace(node, body=tuple(_cut_fills(node.body, edges)))
