"""Cutting a program into the pieces that a profile lists.

A loop that holds several nests is opened and each is listed. Straight-line code between them is one piece.
The cut depends on the instructions alone, so a program and its placed form have the same pieces.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import prod

from tilewright.spatial.program.nodes import Loop, Node, Work, measure

# With more loops than this, those that do under this share of the work join their neighbours.
_MOST_LOOPS_LISTED = 200
_MOST_NAMES_SHOWN = 4


@dataclass(frozen=True)
class Nest:
    """Consecutive nodes of one body. `before` is what has run when they are first reached."""

    path: str
    nodes: tuple[Node, ...]
    enclosing: tuple[Loop, ...]
    before: Work
    work: Work

    def label(self, written: Sequence[str]) -> str:
        """Its loops, outermost first, and the regions that it writes."""
        parts = [loop.variable for loop in self.enclosing]
        if len(self.nodes) == 1 and isinstance(self.nodes[0], Loop):
            loops = [self.nodes[0]]
            while len(loops) == 1:
                parts.append(loops[0].variable)
                loops = _live_loops(loops[0].body)
        else:
            count = self.work.instructions
            parts.append("1 instruction" if count == 1 else f"{count:,} instructions")
        return describe_writes(parts, written, _MOST_NAMES_SHOWN, self.work.output_words > 0)


def describe_writes(loops: Sequence[str], written: Sequence[str], most: int, sends: bool) -> str:
    """A profile's label for a loop nest or a phase. It names at most `most` regions."""
    names = list(written) if len(written) <= most else [*written[:most], "…"]
    return f"{' / '.join(loops)} → {', '.join([*names, 'output'] if sends else names)}"


def find_nests(body: Sequence[Node], work: Work) -> list[Nest]:
    """Pieces that together hold every instruction that executes, in the order of the text."""
    many = _count_loops(body) > _MOST_LOOPS_LISTED
    least = max(1, work.instructions // _MOST_LOOPS_LISTED) if many else 1
    return list(_cut(body, "body", (), Work(0, 0, 0, 0), least))


def _cut(
    body: Sequence[Node], path: str, enclosing: tuple[Loop, ...], before: Work, least: int
) -> Iterator[Nest]:
    rounds = prod(loop.count for loop in enclosing)
    index = 0
    for alone, group in groupby(
        body, lambda node: isinstance(node, Loop) and rounds * node.instructions >= least
    ):
        for nodes in [(node,) for node in group] if alone else [tuple(group)]:
            first, work = nodes[0], measure(nodes)
            place = f"{path}[{index}]" if len(nodes) == 1 else f"{path}[{index}:{index + len(nodes)}]"
            if alone and isinstance(first, Loop) and _branches(first):
                yield from _cut(first.body, f"{place}.body", (*enclosing, first), before, least)
            elif work.instructions:
                yield Nest(place, nodes, enclosing, before, work)
            index += len(nodes)
            before += work


def _live_loops(body: Sequence[Node]) -> list[Loop]:
    return [node for node in body if isinstance(node, Loop) and node.instructions]


def _branches(loop: Loop) -> bool:
    inner = _live_loops(loop.body)
    return len(inner) > 1 or any(map(_branches, inner))


def _count_loops(body: Sequence[Node]) -> int:
    return sum(1 + _count_loops(loop.body) for loop in _live_loops(body))
