"""The cheapest selection: choose tiers by counting bytes alone, which bounds the cost, and then pack each."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from tilewright.allocator.solvers.costs.pricing import Pricing, Selection
from tilewright.allocator.solvers.counting import lower_bound
from tilewright.allocator.solvers.greedy import first_fit_in, first_pass, improve
from tilewright.allocator.solvers.model import Model
from tilewright.allocator.solvers.portfolio import lower
from tilewright.allocator.solvers.quota import Clock, Quota

# If a choice cannot be packed, the next leaves this share of each tier free.
_MARGINS = (Fraction(0), Fraction(1, 100), Fraction(1, 30), Fraction(1, 10))
_MAX_SOLVED_EXACTLY = 300
_WORK_PER_BUFFER = 20_000


def cheapest(pricing: Pricing, start: Selection, quota: Quota) -> tuple[Selection, int]:
    """A selection no dearer than the valid one `start`, and a total below which there is none."""
    best = _Best(pricing, start)
    with quota.clock.paused():
        best.refill(start, Quota(Clock(math.inf)))
        orders = _orders(pricing)
        best.fill(next(orders), Quota(Clock(math.inf)))
    for order in orders:
        if best.can_improve(quota):
            best.fill(order, quota)
    for margin in _MARGINS:
        if not best.can_improve(quota) or best.pack(_choose(best, margin, quota), quota.part(quota.left / 3)):
            break
    if best.can_improve(quota) and len(start) <= _MAX_SOLVED_EXACTLY:
        with quota.clock.paused():
            from tilewright.allocator.solvers.costs.programs import select_exactly
        selection, best.bound = select_exactly(pricing, best.selection, best.bound, quota)
        best.offer(selection)
    return best.selection, best.bound


def _choose(best: "_Best", margin: Fraction, quota: Quota) -> list[int]:
    """A tier for each buffer, such that the bytes alive at any step fit. Raises the bound on the way."""
    with quota.clock.paused():
        from tilewright.allocator.solvers.costs.programs import choose_exactly
        from tilewright.allocator.solvers.costs.rents import choose_by_rent

    pricing, rooms = best.pricing, best.pricing.rooms(margin)
    tiers, bound = choose_by_rent(pricing, rooms, best.total, quota.part(quota.left / 4))
    tiers, proved = choose_exactly(pricing, rooms, tiers, quota.part(quota.left / 3))
    if not margin:
        best.bound = max(best.bound, bound, proved)
    return tiers


def _orders(pricing: Pricing) -> Iterator[list[int]]:
    """Those that gain most from a low address go first: for their size, for their area, and in all."""
    buffers = pricing.model.problem.buffers
    gains = [
        math.inf if prices[-2:] == [None, None] else max(known) - min(known)
        for prices in pricing.prices
        for known in [[price for price in prices if price is not None]]
    ]
    for measure in (
        lambda each: each.size * (each.upper - each.lower),
        lambda each: each.size,
        lambda each: 1,
    ):
        keys = [(-gain / (measure(each) or 1), -each.size) for gain, each in zip(gains, buffers, strict=True)]
        yield sorted(range(len(buffers)), key=keys.__getitem__)


class _Best:
    """The cheapest selection so far, and the ways to try for a cheaper one."""

    def __init__(self, pricing: Pricing, selection: Selection) -> None:
        self.pricing, self.selection, self.total = pricing, selection, pricing.total(selection)
        self.bound = sum(min(price for price in prices if price is not None) for prices in pricing.prices)
        self._by_gain = next(_orders(pricing))

    def can_improve(self, quota: Quota) -> bool:
        return self.total > self.bound and not quota.exhausted()

    def offer(self, selection: Selection) -> None:
        if (total := self.pricing.total(selection)) < self.total:
            self.selection, self.total = selection, total

    def fill(self, order: list[int], quota: Quota) -> None:
        """First fit, which takes the cheapest tier that has a hole."""
        model, capacity = self.pricing.endless, self.pricing.tiers[-1][-1][1]
        quota.spend(_WORK_PER_BUFFER * len(order))
        pins_first = sorted(order, key=lambda index: model.problem.buffers[index].pin is None)
        if addresses := first_fit_in(model, pins_first, quota):
            self.offer([address if address <= capacity else None for address in addresses])

    def refill(self, selection: Selection, quota: Quota) -> None:
        """Let a selection's buffers settle from the bottom up, and the others into the holes."""
        self.offer(selection)
        self.fill(
            sorted(self._by_gain, key=lambda i: math.inf if (at := selection[i]) is None else at), quota
        )

    def pack(self, tiers: list[int], quota: Quota) -> bool:
        """Give the buffers addresses in these tiers. Says whether all found one."""
        problem = self.pricing.model.problem
        selection: Selection = [None] * len(tiers)
        for tier, ranges in enumerate(self.pricing.tiers):
            members, top = [index for index, chosen in enumerate(tiers) if chosen == tier], ranges[-1][1]
            model = Model(replace(problem.subset(members), ranges=ranges).with_capacity(None))
            if not members or (addresses := first_pass(model, quota)) is None:
                continue
            addresses = improve(model, addresses, top, quota)
            if model.problem.height(addresses) > top:
                share = quota if len(members) == len(tiers) else quota.part(quota.left / 2)
                lower(model, addresses, top, share, lower_bound(model))
            for index, address in zip(members, addresses, strict=True):
                selection[index] = address if address + problem.size_at(index, address) <= top else None
        self.refill(selection, quota)
        return list(map(self.pricing.tier_of, selection)) == tiers
