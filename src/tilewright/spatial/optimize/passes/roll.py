"""Roll repeated text that seldom runs into loops, so that the other passes have less to walk through.

Generated programs unroll their set-up, such as a matrix inversion, into most of their text. A loop does the
same accesses in the same order, so rolling costs nothing, except that its words can no longer be split.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, groupby

import numpy as np

from tilewright.spatial.optimize.draft import Draft, FreshNames, LiteralTable, make_operand, uses
from tilewright.spatial.program.nodes import Loop, Node, map_operands, measure

_FEWEST_NODES = 20_000
_FEWEST_REPEATS = 4
_LONGEST_PERIOD = 64
# A node is cold if its text runs this many times less often than the program's does on average.
_COLDNESS = 16
# The check looks for longer loops where they were.
_MOST_INSTRUCTIONS = 1 << 16


def roll_cold_text(body: Draft) -> Draft:
    work = measure(body)
    if work.nodes < _FEWEST_NODES:
        return body
    names = FreshNames(body)
    variables = (names.variable(f"repeat{number}") for number in count())

    def roll(nodes: Draft, times: int) -> Iterator[Node]:
        def is_cold(node: Node) -> bool:
            own = measure([node])
            if isinstance(node, LiteralTable) or own.instructions > _MOST_INSTRUCTIONS:
                return False
            return _COLDNESS * times * own.instructions * work.nodes <= work.instructions * own.nodes

        inside = (
            replace(node, body=tuple(roll(node.body, times * node.count)))
            if isinstance(node, Loop) and node.iteration.nodes > _LONGEST_PERIOD
            else node
            for node in nodes
        )
        for cold, group in groupby(inside, is_cold):
            run = tuple(group)
            yield from _roll(run, next(variables)) if cold else run

    return tuple(roll(body, 1))


def _roll(nodes: Draft, variable: str) -> Iterator[Node]:
    """Blocks repeat if they differ only in their offsets, and each of those changes by a constant step."""
    known: dict[Draft, int] = {}
    erased = (map_operands([node], lambda operand: operand._replace(offset=0)) for node in nodes)
    shapes = [known.setdefault(shape, len(known)) for shape in erased]
    offsets = [[use.operand.offset for use in uses([node])] for node in nodes]
    flat, starts = np.concatenate(offsets), np.cumsum([0, *map(len, offsets)])

    def steps(first: int, period: int) -> list[int] | None:
        middle, end = first + period, first + 2 * period
        if shapes[first:middle] != shapes[middle:end]:
            return None
        return list((flat[starts[middle] : starts[end]] - flat[starts[first] : starts[middle]]).tolist())

    def repeats(first: int, period: int) -> int:
        if (step := steps(first, period)) is None:
            return 1
        return next(times for times in count(2) if steps(first + (times - 1) * period, period) != step)

    index = 0
    while index < len(nodes):
        ahead = enumerate(shapes[index + 1 : index + 1 + _LONGEST_PERIOD], 1)
        options = ((period, repeats(index, period)) for period, shape in ahead if shape == shapes[index])
        period, times = next((option for option in options if option[1] >= _FEWEST_REPEATS), (1, 1))
        if times == 1:
            yield nodes[index]
        else:
            yield _loop(variable, times, nodes[index : index + period], steps(index, period) or [])
        index += period * times


def _loop(variable: str, times: int, block: Draft, steps: list[int]) -> Loop:
    each = iter(steps)
    body = map_operands(
        block,
        lambda old: make_operand(old.region, old.offset, dict(old.coefficients) | {variable: next(each)}),
    )
    return Loop(variable, 0, times, body)
