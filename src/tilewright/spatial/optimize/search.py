"""The passes in their order, each priced exactly."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tilewright.errors import TilewrightError
from tilewright.spatial.cost.pricing import price_program
from tilewright.spatial.optimize.clearing import clear_late_words
from tilewright.spatial.optimize.draft import Draft, draft_of, splice, unroll_tables
from tilewright.spatial.optimize.layout import ArrayLayout, share, stack
from tilewright.spatial.optimize.ordering import find_order
from tilewright.spatial.optimize.passes.copies import forward_copies
from tilewright.spatial.optimize.passes.dead_stores import drop_dead_stores
from tilewright.spatial.optimize.passes.distribute import distribute_nests
from tilewright.spatial.optimize.passes.lifetimes import separate_lifetimes
from tilewright.spatial.optimize.passes.peel import peel_first_steps
from tilewright.spatial.optimize.passes.split import split_arrays
from tilewright.spatial.optimize.passes.stage import stage_reused_data
from tilewright.spatial.program.model import SerialProgram, make_program
from tilewright.spatial.program.nodes import Loop, Region, measure
from tilewright.spatial.program.parse import MAX_LOOP_DEPTH, MAX_NODES

PASSES = ("order", "split", "dead_stores", "share", "copies", "stage", "distribute", "peel")
# The search for an order pays only where a few large regions straddle tiles.
_MOST_REGIONS_ORDERED = 500


@dataclass(frozen=True)
class Saving:
    """How far a pass lowered the least energy found until then."""

    name: str
    saving_fj: int


def find_cheapest(
    original: SerialProgram, *, within_limit: bool, pin_rounds: bool
) -> tuple[SerialProgram, list[Saving]]:
    """`within_limit` says whether upstream's proof of initialization accepts the original.

    The proof accepts the result, unless it rejects the original and every accepted program costs more.
    """
    best = _BestProgram(original, within_limit)
    if within_limit:
        best.reorder()
    body = draft_of(original)
    best.offer("order", stack(body))
    # Splitting and dropping open the way for later passes, so they stay even where they gain nothing yet.
    body = split_arrays(body)
    best.offer("split", stack(body))
    body = drop_dead_stores(body)
    best.offer("dead_stores", stack(body))
    # A lifetime may use only a part of its array, or have no reader.
    layout = share(drop_dead_stores(split_arrays(separate_lifetimes(body)[0])))
    energy = best.offer("share", layout)

    def adopt(name: str, changed: ArrayLayout) -> bool:
        nonlocal layout, energy
        if changed is layout or (lower := best.offer(name, changed)) >= energy:
            return False
        layout, energy = changed, lower
        return True

    adopt("copies", _lay_out(forward_copies(layout.body), layout))
    body = layout.body
    adopt("stage", stage_reused_data(layout, pin_rounds))
    # Only staging shows whether a nest gains by being distributed, so each is staged anew.
    for path, nests in distribute_nests(body, pin_rounds):
        distributed = splice(body, path, nests)
        if adopt("distribute", stage_reused_data(share(distributed), pin_rounds)):
            body = distributed
    adopt("peel", _lay_out(peel_first_steps(layout.body), layout))
    best.reorder()
    return best.program(), [Saving(name, best.savings[name]) for name in PASSES]


def _lay_out(body: Draft, old: ArrayLayout) -> ArrayLayout:
    return old if body == old.body else share(drop_dead_stores(body))


def _depth(body: Draft) -> int:
    return max((1 + _depth(node.body) for node in body if isinstance(node, Loop)), default=0)


class _BestProgram:
    """The cheapest program so far. Its tables stay rolled up until the end, which prices them the same."""

    def __init__(self, original: SerialProgram, within_limit: bool) -> None:
        self._within_limit = within_limit
        self.savings = dict.fromkeys(PASSES, 0)
        self._original = self._best = original
        self._energy = price_program(original).energy_fj

    def offer(self, name: str, layout: ArrayLayout) -> float:
        """The energy of the layout's program, which is infinite if it is not a valid one."""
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
