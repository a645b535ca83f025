"""The passes in their order, each priced exactly."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.errors import TilewrightError
from tilewright.spatial.cost.pricing import price_program
from tilewright.spatial.optimize.budget import Budget, OutOfTimeError
from tilewright.spatial.optimize.clearing import clear_late_words
from tilewright.spatial.optimize.draft import Draft, draft_of, splice, unroll_tables
from tilewright.spatial.optimize.layout import ArrayLayout, share, stack
from tilewright.spatial.optimize.ordering import find_order
from tilewright.spatial.optimize.passes.block import Rewrite, UntiledLoop, choose_rewrites
from tilewright.spatial.optimize.passes.copies import forward_copies
from tilewright.spatial.optimize.passes.dead_stores import drop_dead_stores
from tilewright.spatial.optimize.passes.fuse import fuse_receives
from tilewright.spatial.optimize.passes.lifetimes import separate_lifetimes
from tilewright.spatial.optimize.passes.peel import peel_first_steps
from tilewright.spatial.optimize.passes.roll import roll_cold_text
from tilewright.spatial.optimize.passes.split import split_arrays
from tilewright.spatial.optimize.passes.stage import SHARE_MICROSECONDS, stage_reused_data
from tilewright.spatial.program.model import SerialProgram, make_program
from tilewright.spatial.program.nodes import Loop, Region, measure
from tilewright.spatial.program.parse import MAX_LOOP_DEPTH, MAX_NODES

PASSES = ("order", "split", "dead_stores", "share", "copies", "stage", "distribute", "fuse", "peel")
# The search for an order pays only where a few large regions straddle tiles.
_MOST_REGIONS_ORDERED = 500
# For each node of text.
_PRICING_MICROSECONDS = 28
_ORDERING_MICROSECONDS = 10


@dataclass(frozen=True)
class Saving:
    """How far a pass lowered the least energy found until then."""

    name: str
    saving_fj: int


class Cheapest(NamedTuple):
    program: SerialProgram
    savings: list[Saving]
    untiled_loops: list[UntiledLoop]


def find_cheapest(
    original: SerialProgram, budget: Budget, *, within_limit: bool, pin_rounds: bool
) -> Cheapest:
    """`within_limit` says whether upstream's proof of initialization accepts the original.

    The proof accepts the result, unless it rejects the original and every accepted program costs more.
    """
    best = _BestProgram(original, within_limit, budget)
    with suppress(OutOfTimeError):
        if within_limit:
            best.reorder()
        _run_passes(original, best, budget, pin_rounds)
        best.reorder()
    return Cheapest(best.program(), [Saving(name, best.savings[name]) for name in PASSES], best.untiled_loops)


def _run_passes(original: SerialProgram, best: "_BestProgram", budget: Budget, pin_rounds: bool) -> None:
    """The figure for each step is its measured microseconds for a node of text."""
    budget.start(original.body, 20)
    body = roll_cold_text(draft_of(original))
    budget.start(body, 10)
    best.offer("order", stack(body))
    # Splitting and dropping open the way for later passes, so they stay even where they gain nothing yet.
    budget.start(body, 25)
    body = split_arrays(body)
    best.offer("split", stack(body))
    budget.start(body, 60)
    body = drop_dead_stores(body)
    best.offer("dead_stores", stack(body))
    # A lifetime may use only a part of its array, or have no reader.
    budget.start(body, 180)
    layout = share(drop_dead_stores(split_arrays(separate_lifetimes(body)[0])))
    energy = best.offer("share", layout)

    def adopt(name: str, changed: ArrayLayout) -> bool:
        nonlocal layout, energy
        if changed is layout or (lower := best.offer(name, changed)) >= energy:
            return False
        layout, energy = changed, lower
        return True

    def distribute(rewrites: Sequence[Rewrite]) -> bool:
        distributed = body
        # From the end, so that new nodes do not shift the paths still to come.
        for path, nodes, _ in sorted(rewrites, reverse=True):
            distributed = splice(distributed, path, nodes)
        budget.start(distributed, SHARE_MICROSECONDS)
        return adopt("distribute", stage_reused_data(share(distributed), pin_rounds, budget))

    budget.start(layout.body, 100)
    adopt("copies", _lay_out(forward_copies(layout.body), layout))
    body = layout.body
    adopt("stage", stage_reused_data(layout, pin_rounds, budget))
    budget.start(body, 15)
    rewrites, best.untiled_loops = choose_rewrites(body, pin_rounds, budget)
    # Nests compete for the nearest cells, so rewrites that gain alone may lose together.
    if rewrites and not distribute(rewrites) and len(rewrites) > 1:
        distribute([max(rewrites, key=lambda rewrite: rewrite.gain_fj)])
    budget.start(layout.body, 100)
    adopt("fuse", _lay_out(fuse_receives(layout.body, pin_rounds), layout))
    budget.start(layout.body, 120)
    adopt("peel", _lay_out(peel_first_steps(layout.body), layout))


def _lay_out(body: Draft, old: ArrayLayout) -> ArrayLayout:
    return old if body == old.body else share(drop_dead_stores(body))


def _depth(body: Draft) -> int:
    return max((1 + _depth(node.body) for node in body if isinstance(node, Loop)), default=0)


class _BestProgram:
    """The cheapest program so far. Its tables stay rolled up until the end, which prices them the same."""

    def __init__(self, original: SerialProgram, within_limit: bool, budget: Budget) -> None:
        self._budget = budget
        self._within_limit = within_limit
        self.savings = dict.fromkeys(PASSES, 0)
        self.untiled_loops: list[UntiledLoop] = []
        self._original = self._best = original
        self._energy = price_program(original).energy_fj

    def offer(self, name: str, layout: ArrayLayout) -> float:
        """The energy of the layout's program, which is infinite if it is not a valid one."""
        self._budget.spend(_PRICING_MICROSECONDS * measure(layout.body).nodes)
        regions, body = layout.regions_and_body()
        body = clear_late_words(regions, body)
        # Buffers and new loops can take a program past a limit of the format, the chip or the scorer.
        if measure(body).nodes <= MAX_NODES and _depth(body) <= MAX_LOOP_DEPTH:
            with suppress(TilewrightError):
                return self._consider(name, self._make(regions, body))
        return float("inf")

    def reorder(self) -> None:
        best = self._best
        if len(best.regions) <= _MOST_REGIONS_ORDERED:
            self._budget.start(best.body, _ORDERING_MICROSECONDS)
            self._consider("order", replace(best, regions=tuple(best.regions[i] for i in find_order(best))))

    def program(self) -> SerialProgram:
        best = self._best
        return best if best is self._original else self._make(best.regions, tuple(unroll_tables(best.body)))

    def _consider(self, name: str, candidate: SerialProgram) -> int:
        energy = price_program(candidate).energy_fj
        if energy < self._energy or (energy == self._energy and not self._within_limit):
            self._within_limit = True
            self.savings[name] += self._energy - energy
            self._best, self._energy = candidate, energy
        return energy

    def _make(self, regions: Sequence[Region], body: Draft) -> SerialProgram:
        like = self._original
        return make_program(like.arithmetic, regions, body, like.metadata, name=like.name, extras=like.extras)
