"""Choosing among memories and choosing what to spill are one problem: each buffer pays for its tier."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import gcd, inf, lcm

from tilewright.allocator.problem import ADDRESS_LIMIT, Span
from tilewright.allocator.solvers.flat import Flat
from tilewright.allocator.solvers.model import Model, round_up

# An address for each buffer, or None if it is spilled.
Selection = list[int | None]


@dataclass(frozen=True, eq=False)
class Pricing:
    """`tiers` has the ranges of each, cheapest and lowest first.

    A buffer has a price for each tier and then one for being spilled, with None for what it may not do.
    A price of 1 is a cost of `worth`. Every buffer must fit some tier by itself.
    """

    model: Model
    tiers: list[tuple[Span, ...]]
    prices: list[list[int | None]]
    worth: Fraction = Fraction(1)

    @cached_property
    def _starts(self) -> list[int]:
        return [ranges[0][0] for ranges in self.tiers]

    def tier_of(self, address: int | None) -> int:
        return len(self.tiers) if address is None else bisect_right(self._starts, address) - 1

    def total(self, selection: Selection) -> float:
        paid = (prices[self.tier_of(at)] for prices, at in zip(self.prices, selection, strict=True))
        return sum(inf if price is None else price for price in paid)

    def rooms(self, margin: Fraction = Fraction(0)) -> list[int]:
        """The bytes of each tier for buffers padded to the model's unit, less a share that is kept free."""
        unit = self.model.unit
        rooms = (
            sum(round_up(end, unit) - round_up(start, unit) for start, end in each) for each in self.tiers
        )
        return [room - int(room * margin) for room in rooms]

    @cached_property
    def sizes(self) -> list[int]:
        """The least that each buffer takes, with its padding."""
        unit = self.model.unit
        return [round_up(min(zone.size for zone in zones), unit) for zones in self.model.zones]

    @cached_property
    def endless(self) -> Model:
        """With a further range for whatever first fit cannot bring into a tier."""
        problem = self.model.problem
        return Model(replace(problem, ranges=(*problem.ranges, (problem.ranges[-1][1] + 1, ADDRESS_LIMIT))))


def price_memories(flat: Flat) -> Pricing:
    model = Model(flat.problem)
    numerators, denominators = zip(
        *(each.cost.as_integer_ratio() for each in flat.source.memories), strict=True
    )
    worth = Fraction(gcd(*numerators) or 1, lcm(*denominators))
    costs = {memory.name: int(memory.cost / worth) for memory in flat.source.memories}
    prices = [
        [
            buffer.weight * costs[name] if any(start <= zone.lowest <= end for zone in zones) else None
            for name, (start, end) in flat.extents.items()
        ]
        for buffer, zones in zip(flat.problem.buffers, model.zones, strict=True)
    ]
    tiers = [
        tuple(span for span in flat.problem.ranges if start <= span[0] <= end)
        for start, end in flat.extents.values()
    ]
    return Pricing(model, tiers, [[*each, None] for each in prices], worth)


def price_spills(flat: Flat) -> Pricing:
    """All memory is free. Of two spills with the same accesses, the one of fewer buffers is cheaper."""
    model, scale = Model(flat.problem), len(flat.problem.buffers) + 1
    prices = [
        [0, None if flat.is_pinned(index) else buffer.weight * scale + 1]
        for index, buffer in enumerate(flat.problem.buffers)
    ]
    return Pricing(model, [flat.problem.ranges], prices)
