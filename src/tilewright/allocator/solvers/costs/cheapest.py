"""Minimizing cost: choose tiers by counting bytes alone, which gives a lower bound, then pack each tier."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from tilewright.allocator.solvers.costs.pricing import Pricing, Selection
from tilewright.allocator.solvers.counting import lower_bound
from tilewright.allocator.solvers.greedy import first_fit_in, first_pass, improve
from tilewright.allocator.solvers.instance import Instance
from tilewright.allocator.solvers.limits import Clock, WorkLimit
from tilewright.allocator.solvers.portfolio import lower

# If a choice cannot be packed, the next leaves this share of each tier free.
_MARGINS = (Fraction(0), Fraction(1, 100), Fraction(1, 30), Fraction(1, 10))
_MAX_SOLVED_EXACTLY = 300
_WORK_PER_BUFFER = 20_000


def cheapest(pricing: Pricing, start: Selection, limit: WorkLimit) -> tuple[Selection, int]:
    """A selection that costs no more than the valid one `start`, and a lower bound on the total."""
    best = _Incumbent(pricing, start)
    with limit.clock.paused():
        best.refill(start, WorkLimit(Clock(math.inf)))
        orders = _orders(pricing)
        best.fill(next(orders), WorkLimit(Clock(math.inf)))
    for order in orders:
        if best.can_improve(limit):
            best.fill(order, limit)
    for margin in _MARGINS:
        if not best.can_improve(limit) or best.pack(_choose(best, margin, limit), limit.part(limit.left / 3)):
            break
    if best.can_improve(limit) and len(start) <= _MAX_SOLVED_EXACTLY:
        with limit.clock.paused():
            from tilewright.allocator.solvers.costs.exact import select_exactly
        selection, best.bound = select_exactly(pricing, best.selection, best.bound, limit)
        best.offer(selection)
    return best.selection, best.bound


def _choose(best: "_Incumbent", margin: Fraction, limit: WorkLimit) -> list[int]:
    """A tier for each buffer, such that the bytes alive at any step fit. Also updates `best.bound`."""
    with limit.clock.paused():
        from tilewright.allocator.solvers.costs.exact import choose_exactly
        from tilewright.allocator.solvers.costs.lagrangian import choose_by_relaxation

    pricing, capacities = best.pricing, best.pricing.capacities(margin)
    tiers, bound = choose_by_relaxation(pricing, capacities, best.total, limit.part(limit.left / 4))
    tiers, proved = choose_exactly(pricing, capacities, tiers, limit.part(limit.left / 3))
    if not margin:
        best.bound = max(best.bound, bound, proved)
    return tiers


def _orders(pricing: Pricing) -> Iterator[list[int]]:
    """Orders for first fit, by what a buffer saves in the cheapest tier: per area, per byte, and in all."""
    buffers = pricing.instance.problem.buffers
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


class _Incumbent:
    """The cheapest selection so far, and the ways to try for a cheaper one."""

    def __init__(self, pricing: Pricing, selection: Selection) -> None:
        self.pricing, self.selection, self.total = pricing, selection, pricing.total(selection)
        self.bound = sum(min(price for price in prices if price is not None) for prices in pricing.prices)
        self._by_gain = next(_orders(pricing))

    def can_improve(self, limit: WorkLimit) -> bool:
        return self.total > self.bound and not limit.exhausted()

    def offer(self, selection: Selection) -> None:
        if (total := self.pricing.total(selection)) < self.total:
            self.selection, self.total = selection, total

    def fill(self, order: list[int], limit: WorkLimit) -> None:
        """First fit, which takes the cheapest tier that has a hole."""
        instance, capacity = self.pricing.unbounded, self.pricing.tiers[-1][-1][1]
        limit.spend(_WORK_PER_BUFFER * len(order))
        pins_first = sorted(order, key=lambda index: instance.problem.buffers[index].pin is None)
        if addresses := first_fit_in(instance, pins_first, limit):
            self.offer([address if address <= capacity else None for address in addresses])

    def refill(self, selection: Selection, limit: WorkLimit) -> None:
        """Run first fit on a selection's buffers in address order, and then on the spilled ones."""
        self.offer(selection)
        self.fill(
            sorted(self._by_gain, key=lambda i: math.inf if (at := selection[i]) is None else at), limit
        )

    def pack(self, tiers: list[int], limit: WorkLimit) -> bool:
        """Give the buffers addresses in these tiers. Returns whether all of them fitted."""
        problem = self.pricing.instance.problem
        selection: Selection = [None] * len(tiers)
        for tier, ranges in enumerate(self.pricing.tiers):
            members, top = [index for index, chosen in enumerate(tiers) if chosen == tier], ranges[-1][1]
            instance = Instance(replace(problem.subset(members), ranges=ranges).with_capacity(None))
            if not members or (addresses := first_pass(instance, limit)) is None:
                continue
            addresses = improve(instance, addresses, top, limit)
            if instance.problem.height(addresses) > top:
                share = limit if len(members) == len(tiers) else limit.part(limit.left / 2)
                lower(instance, addresses, top, share, lower_bound(instance))
            for index, address in zip(members, addresses, strict=True):
                selection[index] = address if address + problem.size_at(index, address) <= top else None
        self.refill(selection, limit)
        return list(map(self.pricing.tier_of, selection)) == tiers
