"""Choosing memories and choosing spills as one problem, in which each buffer has a price in each tier."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import gcd, inf, lcm

from tilewright.allocator.problem import ADDRESS_LIMIT, Span
from tilewright.allocator.solvers.instance import Instance, round_up
from tilewright.allocator.solvers.normalize import Normalized

# An address for each buffer, or None if it is spilled.
Selection = list[int | None]


@dataclass(frozen=True, eq=False)
class Pricing:
    """A tier is a memory of one cost. `tiers` has the ranges of each, cheapest and lowest first.

    A buffer has a price for each tier and then one for being spilled, or None where that is not allowed. A
    price of 1 is a cost of `cost_unit`. Every buffer must fit some tier by itself.
    """

    instance: Instance
    tiers: list[tuple[Span, ...]]
    prices: list[list[int | None]]
    cost_unit: Fraction = Fraction(1)

    @cached_property
    def _starts(self) -> list[int]:
        return [ranges[0][0] for ranges in self.tiers]

    def tier_of(self, address: int | None) -> int:
        return len(self.tiers) if address is None else bisect_right(self._starts, address) - 1

    def total(self, selection: Selection) -> float:
        paid = (prices[self.tier_of(at)] for prices, at in zip(self.prices, selection, strict=True))
        return sum(inf if price is None else price for price in paid)

    def capacities(self, margin: Fraction = Fraction(0)) -> list[int]:
        """The bytes of each tier for buffers padded to the instance's unit, less the share `margin`."""
        unit = self.instance.unit
        capacities = (
            sum(round_up(end, unit) - round_up(start, unit) for start, end in each) for each in self.tiers
        )
        return [room - int(room * margin) for room in capacities]

    @cached_property
    def sizes(self) -> list[int]:
        """The least that each buffer takes, with its padding."""
        unit = self.instance.unit
        return [round_up(min(zone.size for zone in zones), unit) for zones in self.instance.zones]

    @cached_property
    def unbounded(self) -> Instance:
        """The instance with one more range, for the buffers that first fit cannot put in any tier."""
        problem = self.instance.problem
        return Instance(
            replace(problem, ranges=(*problem.ranges, (problem.ranges[-1][1] + 1, ADDRESS_LIMIT)))
        )


def price_memories(normalized: Normalized) -> Pricing:
    instance = Instance(normalized.problem)
    numerators, denominators = zip(
        *(each.cost.as_integer_ratio() for each in normalized.source.memories), strict=True
    )
    cost_unit = Fraction(gcd(*numerators) or 1, lcm(*denominators))
    costs = {memory.name: int(memory.cost / cost_unit) for memory in normalized.source.memories}
    prices = [
        [
            buffer.weight * costs[name] if any(start <= zone.lowest <= end for zone in zones) else None
            for name, (start, end) in normalized.extents.items()
        ]
        for buffer, zones in zip(normalized.problem.buffers, instance.zones, strict=True)
    ]
    tiers = [
        tuple(span for span in normalized.problem.ranges if start <= span[0] <= end)
        for start, end in normalized.extents.values()
    ]
    return Pricing(instance, tiers, [[*each, None] for each in prices], cost_unit)


def price_spills(normalized: Normalized) -> Pricing:
    """Prices at which only spilling costs. Between equal accesses, fewer spilled buffers cost less."""
    instance, scale = Instance(normalized.problem), len(normalized.problem.buffers) + 1
    prices = [
        [0, None if normalized.is_pinned(index) else buffer.weight * scale + 1]
        for index, buffer in enumerate(normalized.problem.buffers)
    ]
    return Pricing(instance, [normalized.problem.ranges], prices)
