"""Rounds: outer loops, such as epochs, whose iterations all write the same words.

One round leaves the program in the same kind of state as many. That lets the proof reason about a single
iteration, and lets a trial run only the first few.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.spatial.program.nodes import Loop, Node, Operand, executed, map_operands, walk

_FEWEST_INSTRUCTIONS = 1 << 20
# A loop called `j/16` says that each of its iterations does 16 of `j`. A false claim cannot pass the check.
_BLOCKED = re.compile(r"(.+)/([1-9][0-9]{0,8})", re.DOTALL)


@dataclass(frozen=True)
class _Block(Loop):
    """Iterations of a round that the other program interleaves, so that they are compared as a whole."""


def is_round(loop: Loop) -> bool:
    """Short loops do not count, since they can be run in full."""
    return loop.instructions >= _FEWEST_INSTRUCTIONS and writes_in_place(loop)


def writes_in_place(loop: Loop) -> bool:
    if isinstance(loop, _Block):
        return False
    return loop.count == 1 or not any(
        dict(step.dst.coefficients).get(loop.variable) for step in executed(loop.body) if step.dst
    )


def align_rounds(body: Sequence[Node], other: Sequence[Node]) -> tuple[Node, ...]:
    """Groups the iterations of each round into the blocks that `other` has. They keep their order."""
    rounds = {(node.variable, node.count) for node in body if isinstance(node, Loop) and is_round(node)}
    namesakes = defaultdict(list)
    for index, node in enumerate(body):
        if isinstance(node, Loop) and (node.variable, node.count) in rounds and writes_in_place(node):
            namesakes[node.variable, node.count].append((index, node))
    aligned: list[Sequence[Node]] = [[node] for node in body]
    for loops in namesakes.values():
        partners = list(_partners(loops[0][1], other))
        if len(partners) == len(loops):
            for (index, loop), (partner, size) in zip(loops, partners, strict=True):
                if size and partner.variable not in _variables(loop.body):
                    aligned[index] = _in_blocks(loop, partner.variable, size)
                else:
                    aligned[index] = [replace(loop, body=align_rounds(loop.body, partner.body))]
        elif any(_BLOCKED.fullmatch(name) for name in _variables([partner for partner, _ in partners])):
            # Which stands for which is unknown, so none may be shortened.
            for index, loop in loops:
                aligned[index] = [_Block(loop.variable, loop.start, loop.count, loop.body)]
    return tuple(node for nodes in aligned for node in nodes)


def _partners(loop: Loop, other: Sequence[Node]) -> Iterator[tuple[Loop, int]]:
    """The loops that may stand for this one, each with the size of its blocks or 0."""
    for node in other:
        if not isinstance(node, Loop):
            continue
        name = _BLOCKED.fullmatch(node.variable)
        if (node.variable, node.count) == (loop.variable, loop.count) and writes_in_place(node):
            yield node, 0
        elif name and (name[1], node.count) == (loop.variable, loop.count // int(name[2])):
            yield node, int(name[2])


def _variables(body: Sequence[Node]) -> set[str]:
    return {node.variable for _, node in walk(body) if isinstance(node, Loop)}


def _in_blocks(loop: Loop, variable: str, size: int) -> list[Node]:
    def moved(operand: Operand) -> Operand:
        stride = dict(operand.coefficients).get(loop.variable, 0)
        return operand._replace(coefficients=(*operand.coefficients, (variable, stride * size)))

    blocks, rest = divmod(loop.count, size)
    block = _Block(loop.variable, loop.start, size, map_operands(loop.body, moved))
    edge = _Block(loop.variable, loop.start + blocks * size, rest, loop.body)
    return [Loop(variable, 0, blocks, (block,)), edge]
