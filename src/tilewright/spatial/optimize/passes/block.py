"""Choose the nests to distribute, and in blocks of how many iterations.

`for query: (start; for row: ...; send)` reads every row once for each query. In blocks of 16 queries, with
the loop over rows in a nest of its own, staging can copy a row near the core once and use it 16 times. A
round stays a round over its blocks, so the check can still reason about one iteration.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.spatial.optimize.budget import Budget
from tilewright.spatial.optimize.draft import Draft, FreshNames, NodePath, substitute, uses
from tilewright.spatial.optimize.equivalence.proof import MOST_EXPANDED
from tilewright.spatial.optimize.heat import EnergyModel
from tilewright.spatial.optimize.layout import share
from tilewright.spatial.optimize.passes.bands import MOST_TILED_NODES, count_rounds, loops_of_band
from tilewright.spatial.optimize.passes.distribute import Distribution, distribute, isolate_reuse, may_gain
from tilewright.spatial.optimize.passes.stage import SHARE_MICROSECONDS, stage_reused_data
from tilewright.spatial.program.nodes import Loop, measure

_LEAST_SHARE = 0.02
_BLOCK_SIZES = (64, 16, 4)
# A block that is too long for the proof must be cheaper by this factor than one that is not.
_WORTH_OF_A_PROOF = 1.1


class Rewrite(NamedTuple):
    """`nodes` would replace the loop at `path`, and save about `gain_fj`."""

    path: NodePath
    nodes: Draft
    gain_fj: float


@dataclass(frozen=True)
class UntiledLoop:
    """A busy loop that could have been tiled, were its body not `nodes` long."""

    loop: str
    nodes: int


def choose_rewrites(body: Draft, pin_rounds: bool, budget: Budget) -> tuple[list[Rewrite], list[UntiledLoop]]:
    """Rewrites of separate nests, in the order of the text. Each is judged by staging its nest alone."""
    least = _LEAST_SHARE * measure(body).instructions
    mentions = Counter(use.operand.region for use in uses(body))
    names = FreshNames(body)
    untiled: dict[NodePath, UntiledLoop] = {}

    def estimate(nodes: Draft, enclosing: tuple[Loop, ...]) -> float:
        for loop in reversed(enclosing):
            nodes = (replace(loop, body=nodes),)
        budget.spend(SHARE_MICROSECONDS * measure(nodes).nodes)
        return EnergyModel.of(stage_reused_data(share(nodes), pin_rounds, budget)).energy()

    def visit(
        nodes: Draft, path: NodePath, enclosing: tuple[Loop, ...], executions: int, pinning: bool
    ) -> Iterator[Rewrite]:
        for index, loop in enumerate(nodes):
            if not isinstance(loop, Loop) or executions * loop.instructions < least:
                continue
            pinned, own = pinning and count_rounds([loop]) > 0, (*path, index)
            options = _options(loop, pinned, mentions, names)
            if loop.iteration.nodes > MOST_TILED_NODES:
                is_named = any(own[: len(outer)] == outer for outer in untiled)
                if not is_named and (next(options, None) or _is_free_band(loop, pinned)):
                    name = " / ".join(each.variable for each in (*enclosing, loop))
                    untiled[own] = UntiledLoop(name, loop.iteration.nodes)
                options = iter(())
            best = list(visit(loop.body, own, (*enclosing, loop), executions * loop.count, pinned))
            before = None
            for option, handicap in options:
                if budget.allows_more():
                    before = before or estimate((loop,), enclosing)
                    gain = before - handicap * estimate(option, enclosing)
                    if gain > sum(each.gain_fj for each in best):
                        best = [Rewrite(own, option, gain)]
            yield from best

    rewrites = list(visit(body, (), (), 1, pin_rounds))
    return rewrites, list(untiled.values())


def _is_free_band(loop: Loop, pinned: bool) -> bool:
    """Whether staging would tile the loop with those that are perfectly nested in it, but for its length."""
    _, *inner = loops_of_band(loop)
    return not pinned and loop.count > 1 and bool(inner) and inner[-1].iteration.nodes > MOST_TILED_NODES


def _options(
    loop: Loop, pinned: bool, mentions: Counter[str], names: FreshNames
) -> Iterator[tuple[Draft, float]]:
    """What could replace the loop, each with the factor by which it must be cheaper."""
    if loop.count == 1:
        return
    ways: list[Distribution] = [isolate_reuse]
    if may_gain(loop) and (whole := distribute(loop, mentions)) and len(whole) > 1 and not pinned:
        yield whole, 1
    elif may_gain(loop) and pinned:
        ways.append(distribute)
    band = loops_of_band(loop)
    if pinned and count_rounds(band) == 1 < len(band):
        # Its band has nothing to distribute, but can be tiled within a block.
        ways.append(lambda block, _: (block,))
    provable = MOST_EXPANDED // loop.iteration.instructions if pinned else loop.count
    wanted = {_BLOCK_SIZES[0], *(min(size, provable) for size in _BLOCK_SIZES)} - {0, 1}
    for size in sorted({_even_size(loop.count, size) for size in wanted}):
        variable = f"{loop.variable}/{size}"
        found = [in_blocks(loop, variable, size, way, mentions) for way in ways]
        if names.variable(variable) == variable:
            yield from (
                (nodes, 1 if size <= provable else _WORTH_OF_A_PROOF)
                for nodes in dict.fromkeys(found)
                if nodes
            )


def _even_size(count: int, most: int) -> int:
    """A divisor of `count` if one is near, since a ragged edge repeats the text."""
    return next((size for size in range(most, most * 2 // 3, -1) if count % size == 0), min(most, count))


def in_blocks(
    loop: Loop, variable: str, size: int, way: Distribution, mentions: Counter[str]
) -> Draft | None:
    """A loop of `variable` over blocks that are each distributed in this way, and then the ragged edge."""
    blocks, rest = divmod(loop.count, size)
    moved = substitute(
        loop.body, loop.variable, 0, {loop.variable: 1} | ({variable: size} if blocks > 1 else {})
    )
    if (block := way(replace(loop, count=size, body=moved), mentions)) is None:
        return None
    edge = substitute(loop.body, loop.variable, blocks * size, {loop.variable: 1} if rest > 1 else {})
    if rest > 1:
        if (nests := way(replace(loop, count=rest, body=edge), mentions)) is None:
            return None
        edge = nests
    return (Loop(variable, 0, blocks, block), *(edge if rest else ()))
