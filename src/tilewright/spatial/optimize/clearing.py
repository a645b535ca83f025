"""Fit a program to upstream's proof that no word is read before it is written.

That proof walks the program until every word has been written, and gives up after `2 * words + 100,000`
nodes. So the words that the program would write too late are cleared first, and no others.
"""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.spatial.optimize.draft import Draft, looped, uses
from tilewright.spatial.optimize.flow import WordRange, WordSet, flow_of
from tilewright.spatial.program.nodes import Instruction, Loop, Node, Operand, Region, assign

_SPARE_VISITS = 100_000


def clear_late_words(regions: Sequence[Region], body: Draft) -> Draft:
    most = 2 * sum(region.words for region in regions) + _SPARE_VISITS
    if sum(map(_visits, body)) <= most:
        return body
    # The clearing takes visits too, which shortens the part of the program that the walk gets through.
    allowed = most
    while True:
        opening = _opening(body, allowed)
        late = WordSet(WordRange(name, (), 0, words) for name, words in regions)
        for run in flow_of(opening).overwrites:
            late.remove(run)
        clearing = [node for run in late.runs() for node in _clear(run)]
        excess = sum(map(_visits, [*clearing, *opening])) - most
        if excess <= 0:
            return (*clearing, *body)
        allowed -= max(excess, most // 16)


def _clear(run: WordRange) -> Draft:
    return looped("clear", run.end - run.start, (assign(Operand(run.array, run.start, (("clear", 1),)), 0),))


def _visits(node: Node) -> int:
    if isinstance(node, Instruction):
        return 1
    return 1 + _walked_iterations(node) * sum(map(_visits, node.body))


def _walked_iterations(loop: Loop) -> int:
    moves = any(
        variable == loop.variable for use in uses(loop.body) for variable, _ in use.operand.coefficients
    )
    return loop.count if moves else 1


def _opening(body: Draft, allowed: int) -> Draft:
    """The start of the body that fits into `allowed` visits. Its last loop is cut to one iteration."""
    for index, node in enumerate(body):
        if (visits := _visits(node)) > allowed:
            if isinstance(node, Instruction) or allowed < 1:
                return body[:index]
            first = replace(node, count=1, body=_opening(node.body, allowed - 1))
            return (*body[:index], first)
        allowed -= visits
    return body
