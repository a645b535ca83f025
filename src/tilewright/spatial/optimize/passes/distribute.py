"""Give each part of a loop's body a loop of its own, so that the parts can be tiled apart.

`for i, j: (a = 0; for k: a += ...; send a)` becomes three nests that pass an array `a[i, j]` along. That
costs accesses, but the middle nest is then a band that includes the loop of the sum and has no tape in it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

from tilewright.spatial.optimize.draft import Draft, arrays_of, make_operand, uses
from tilewright.spatial.optimize.flow import flow_of
from tilewright.spatial.optimize.passes.bands import outer_strides
from tilewright.spatial.program.nodes import Instruction, Loop, Node, Operand, map_operands, measure

# Fewer words than this fit near the core whole.
_MANY_WORDS = 64
_MOST_WORDS = 1 << 24

# Nests that do what a loop does, if there are any. The counter has the number of each array's operands.
Distribution = Callable[[Loop, Counter[str]], Draft | None]


def may_gain(nest: Loop) -> bool:
    """Whether the nest has a long sum, or a tape that ties its loops to their order."""
    innermost = [use.loops[-1].count for use in uses(nest.body) if use.loops]
    has_tape = nest.iteration.input_words or nest.iteration.output_words
    return bool(innermost) and (bool(has_tape) or max(innermost) >= _MANY_WORDS)


def isolate_reuse(loop: Loop, mentions: Counter[str]) -> Draft | None:
    """Gives a nest of its own to each inner loop that goes through the same many words in every iteration."""

    def has_reuse(node: Node) -> bool:
        return any(
            use.executions >= _MANY_WORDS <= use.bounds[1] - use.bounds[0]
            and use.operand.region in needed
            and loop.variable not in dict(use.operand.coefficients)
            for use in uses([node])
        )

    needed = {run.array for run in flow_of(loop.body).needs}
    parts: list[Draft] = []
    for alone, group in groupby(loop.body, has_reuse):
        nodes = tuple(group)
        parts += [(node,) for node in nodes] if alone else [nodes]
    return _separate(loop, parts, mentions) if len(parts) > 1 else None


def distribute(loop: Loop, mentions: Counter[str]) -> Draft | None:
    """Perfect nests that do what the loop does."""
    parts: list[Draft] = []
    for is_plain, nodes in groupby(loop.body, lambda node: isinstance(node, Instruction)):
        if is_plain:
            parts.append(tuple(nodes))
            continue
        for node in nodes:
            if not isinstance(node, Loop) or (inner := distribute(node, mentions)) is None:
                return None
            parts += [(nest,) for nest in inner]
    return _separate(loop, parts, mentions)


def _separate(loop: Loop, parts: list[Draft], mentions: Counter[str]) -> Draft | None:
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
