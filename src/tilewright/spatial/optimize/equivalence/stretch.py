"""Encodes part of a program as the rows that `execute_on_terms` executes."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.spatial.optimize.equivalence import terms
from tilewright.spatial.program.nodes import PREDICATES, Instruction, Loop, Node, Operand

_KINDS = {"set": terms.LITERAL, "recv": terms.RECEIVE, "send": terms.SEND, "copy": terms.COPY}
_KINDS |= {"select": terms.SELECT}
_KINDS |= {
    name: terms.FIRST_OPERATION + index
    for index, name in enumerate(("add", "sub", "mul", "div", *PREDICATES))
}


class SymbolicLoop(NamedTuple):
    """A loop whose variable stands for any of its values. Both programs' rounds have the same `number`."""

    number: int
    start: int
    length: int


class Window(NamedTuple):
    """The words that an operand reads, which some rounds move: (number, count, stride) for each."""

    start: int
    words: int
    motion: tuple[tuple[int, int, int], ...]


class Stretch:
    """An operand that a round moves reads from its window instead. Windows lie after `memory_words`."""

    def __init__(
        self,
        body: Sequence[Node],
        positions: Mapping[str, int],
        memory_words: int,
        rounds: Mapping[str, SymbolicLoop],
        literal: Callable[[int], int],
    ) -> None:
        self.windows: dict[Window, int] = {}
        self.written: set[tuple[int, int]] = set()
        self.operations = 0
        self._end = memory_words
        self._positions = positions
        self._rounds = rounds
        self._literal = literal
        self._rows: list[list[int]] = []
        self._places: list[tuple[int, int, int]] = []
        self._moves: list[tuple[int, int]] = []
        self._add(body, {}, 1)
        self.code = np.array(self._rows, np.int64).reshape(-1, 5)
        self.places = np.array(self._places, np.int64).reshape(-1, 3)
        self.moves = np.array(self._moves, np.int64).reshape(-1, 2)

    def _add(self, body: Sequence[Node], loops: Mapping[str, tuple[int, Loop]], times: int) -> None:
        for node in body:
            if isinstance(node, Instruction):
                row = [_KINDS[node.predicate or "lt"] if node.op == "cmp" else _KINDS[node.op]]
                row.append(self._place(node.dst, loops, writes=True) if node.dst else 0)
                row += [self._place(source, loops, writes=False) for source in node.src]
                row += [] if node.imm is None else [self._literal(node.imm)]
                self._rows.append(row + [0] * (5 - len(row)))
                self.operations += times * max(len(node.src) - 1, 0)
            elif node.instructions:
                first_row = len(self._rows)
                self._add(node.body, {**loops, node.variable: (len(loops), node)}, times * node.count)
                self._rows.append([terms.END, len(loops), node.count, first_row, 0])

    def _place(self, operand: Operand, loops: Mapping[str, tuple[int, Loop]], writes: bool) -> int:
        position = self._positions[operand.region] + operand.offset
        first_move = len(self._moves)
        below = above = 0
        motion = []
        for variable, stride in operand.coefficients:
            if variable in loops:
                depth, loop = loops[variable]
                position += stride * loop.start
                if loop.count > 1:
                    self._moves.append((depth, stride))
                    below += min(0, stride * (loop.count - 1))
                    above += max(0, stride * (loop.count - 1))
            else:
                number, start, count = self._rounds[variable]
                position += stride * start
                if stride and count > 1:
                    motion.append((number, count, stride))
        if writes:
            assert not motion, "a round moves no write"
            self.written.add((position + below, position + above + 1))
        elif motion:
            window = Window(position + below, above - below + 1, tuple(sorted(motion)))
            if window not in self.windows:
                self.windows[window] = self._end
                self._end += window.words
            position = self.windows[window] - below
        self._places.append((position, first_move, len(self._moves)))
        return len(self._places) - 1
