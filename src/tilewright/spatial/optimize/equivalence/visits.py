"""Upstream's proof of initialization, walked as upstream walks it, to count its visits."""

from collections.abc import Sequence

import numpy as np

from tilewright.spatial.program.model import SerialProgram
from tilewright.spatial.program.nodes import Instruction, Loop, Node, walk

_CHUNK_ITERATIONS = 1 << 16
_FEWEST_CHUNKED = 32


def visit_limit(program: SerialProgram) -> int:
    return 2 * program.words + 100_000


def count_visits(program: SerialProgram) -> int | None:
    """The nodes visited until every word has been written, or None if that passes the limit."""
    walker = _Walker(program)
    walker.visit(program.body, {})
    return walker.visits if walker.visits <= walker.limit else None


class _Walker:
    def __init__(self, program: SerialProgram) -> None:
        self.visits = 0
        self.limit = visit_limit(program)
        self._positions = program.positions()
        self._written = np.zeros(program.words, bool)
        self._missing = program.words
        self._iterations: dict[int, int] = {}

    @property
    def _finished(self) -> bool:
        return not self._missing or self.visits > self.limit

    def visit(self, body: Sequence[Node], values: dict[str, int]) -> None:
        for node in body:
            if self._finished:
                return
            self.visits += 1
            if isinstance(node, Loop):
                self._loop(node, values)
            elif node.dst:
                position = self._position(node, values)
                self._missing -= not self._written[position]
                self._written[position] = True

    def _position(self, node: Instruction, values: dict[str, int]) -> int:
        assert node.dst
        region, offset, coefficients = node.dst
        return self._positions[region] + offset + sum(stride * values[name] for name, stride in coefficients)

    def _loop(self, loop: Loop, values: dict[str, int]) -> None:
        if id(loop) not in self._iterations:
            operands = (
                each for _, node in walk(loop.body) if isinstance(node, Instruction) for each in node.operands
            )
            moves = any(dict(operand.coefficients).get(loop.variable) for operand in operands)
            self._iterations[id(loop)] = loop.count if moves else min(loop.count, 1)
        steps = [node for node in loop.body if isinstance(node, Instruction)]
        value, end = loop.start, loop.start + self._iterations[id(loop)]
        while value < end and not self._finished:
            if len(steps) == len(loop.body) and end - value >= _FEWEST_CHUNKED:
                count = min(end - value, max(1, _CHUNK_ITERATIONS // len(steps)))
                self._chunk(steps, values | {loop.variable: value}, loop.variable, count)
            else:
                count = 1
                self.visit(loop.body, values | {loop.variable: value})
            value += count

    def _chunk(self, steps: list[Instruction], values: dict[str, int], variable: str, count: int) -> None:
        """Many iterations of a loop of plain instructions at once. A `send` writes position -1."""
        starts = [self._position(step, values) if step.dst else -1 for step in steps]
        strides = [dict(step.dst.coefficients).get(variable, 0) if step.dst else 0 for step in steps]
        positions = (np.outer(np.arange(count), strides) + starts).ravel()
        times = np.flatnonzero((positions >= 0) & ~self._written[positions])
        new, first = np.unique(positions[times], return_index=True)
        self._written[new] = True
        self._missing -= len(new)
        self.visits += len(positions) if self._missing else int(times[first].max()) + 1
