"""Give each part of a loop's body a loop of its own, so that the parts can be tiled apart.

`for i, j: (a = 0; for k: a += ...; send a)` becomes three nests that pass an array `a[i, j]` along. That
costs accesses, but the middle nest is then a band that includes the loop of the sum and has no tape in it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from tilewright.spatial.optimize.draft import Draft, NodePath, arrays_of, make_operand, uses
from tilewright.spatial.optimize.flow import flow_of
from tilewright.spatial.optimize.passes.bands import count_rounds, outer_strides
from tilewright.spatial.program.nodes import Instruction, Loop, Operand, map_operands, measure

# A shorter sum fits near the core whole.
_LONG_SUM = 64
_LEAST_SHARE = 0.02
_MOST_NESTS = 6
_MOST_NODES = 500
_MOST_WORDS = 1 << 24


def distribute_nests(body: Draft, pin_rounds: bool) -> list[tuple[NodePath, Draft]]:
    """The largest nests that may gain, with what would replace each, from the end of the text."""
    least = _LEAST_SHARE * measure(body).instructions
    mentions = Counter(use.operand.region for use in uses(body))

    def visit(
        nodes: Draft, path: NodePath, executions: int, pinning: bool
    ) -> Iterator[tuple[int, NodePath, Draft]]:
        for index, node in enumerate(nodes):
            if isinstance(node, Loop) and executions * node.instructions >= least:
                pinned = pinning and count_rounds([node]) > 0
                parts = None if pinned or node.iteration.nodes > _MOST_NODES else distribute(node, mentions)
                if parts is None:
                    yield from visit(node.body, (*path, index), executions * node.count, pinned)
                elif len(parts) > 1 and _may_gain(node):
                    yield executions * node.instructions, (*path, index), parts

    largest = sorted(visit(body, (), 1, pin_rounds), reverse=True)[:_MOST_NESTS]
    return sorted(((path, parts) for _, path, parts in largest), reverse=True)


def _may_gain(nest: Loop) -> bool:
    innermost = [use.loops[-1].count for use in uses(nest.body) if use.loops]
    has_tape = nest.iteration.input_words or nest.iteration.output_words
    return bool(innermost) and (bool(has_tape) or max(innermost) >= _LONG_SUM)


def distribute(loop: Loop, mentions: Counter[str]) -> Draft | None:
    """Perfect nests that do what the loop does, if there are any. `mentions` counts each array's operands."""
    parts: list[Draft] = []
    for is_plain, nodes in groupby(loop.body, lambda node: isinstance(node, Instruction)):
        if is_plain:
            parts.append(tuple(nodes))
            continue
        for node in nodes:
            if not isinstance(node, Loop) or (inner := distribute(node, mentions)) is None:
                return None
            parts += [(nest,) for nest in inner]
    works = [measure(part) for part in parts]
    if sum(work.input_words > 0 for work in works) > 1 or sum(work.output_words > 0 for work in works) > 1:
        return None
    if (pitches := _find_pitches(loop, parts, mentions)) is None:
        return None

    def spread(operand: Operand) -> Operand:
        if operand.region not in pitches:
            return operand
        strides = dict(operand.coefficients) | {loop.variable: pitches[operand.region]}
        return make_operand(operand.region, operand.offset, strides)

    return tuple(replace(loop, body=map_operands(part, spread)) for part in parts)


def _find_pitches(loop: Loop, parts: list[Draft], mentions: Counter[str]) -> dict[str, int] | None:
    """The arrays that need new words for each iteration, and how many.

    An array that passes between the parts must either be at other words in each iteration already, or live
    within one iteration.
    """
    body = sum(parts, ())
    sharers = Counter(array for part in parts for array in arrays_of(part))
    needed = {run.array for run in flow_of(body).needs}
    by_array = defaultdict(list)
    for use in uses(body):
        by_array[use.operand.region].append(use)
    pitches = {}
    for array, (_, words, _) in arrays_of(body).items():
        found = by_array[array]
        if sharers[array] == 1 or not any(use.writes for use in found):
            continue
        motions = {outer_strides(use) for use in found}
        if len(motions) > 1:
            return None
        motion = dict(motions.pop())
        if abs(motion.get(loop.variable, 0)) < words and loop.count > 1:
            if motion or array in needed or len(found) < mentions[array] or words * loop.count > _MOST_WORDS:
                return None
            pitches[array] = words
    return pitches
