"""Choosing tiers for any number of buffers, by Lagrangian relaxation of the capacity constraints.

There is one multiplier for each tier and section of time. Each buffer takes the tier in which its price plus
its penalty is least. The sum of those, less the multipliers times the capacities, is a lower bound for any
multipliers. Subgradient ascent raises it.

Sums are taken in order, so that every machine rounds alike.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.allocator.solvers.compiled.arrays import to_arrays
from tilewright.allocator.solvers.costs.pricing import Pricing
from tilewright.allocator.solvers.limits import WorkLimit

_MAX_ROUNDS = 1000
_ROUNDS_BEFORE_HALVING = 15
_MOMENTUM = 0.7
# The bound is computed exactly, with the multipliers in fixed point.
_FIXED_POINT_ONE = 1 << 40

Numbers = NDArray[Any]


def choose_by_relaxation(
    pricing: Pricing, capacities: list[int], known: float, limit: WorkLimit
) -> tuple[list[int], int]:
    """A tier for each buffer, and a lower bound on the total. `known` is the total of some selection."""
    relaxation = _Relaxation(pricing, capacities)
    multipliers = relaxation.maximize_bound(known, limit)
    return relaxation.choose(multipliers, limit), relaxation.bound(multipliers)


def _sum(values: Numbers) -> Any:
    return values.cumsum()[-1] if values.size else 0


class _Relaxation:
    def __init__(self, pricing: Pricing, capacities: list[int]) -> None:
        arrays = to_arrays(pricing.instance)
        self._buffers, self._pieces, self._capacities = arrays.buffers, arrays.pieces, capacities
        self._shape = (len(capacities), arrays.section_count)
        counts = arrays.buffers["piece_end"] - arrays.buffers["piece_start"]
        self._owners = np.repeat(np.arange(len(counts)), counts)
        self._held = np.array(pricing.sizes)[self._owners] - arrays.pieces["head"] - arrays.pieces["tail"]
        self._exact_prices = pricing.prices
        self._prices = np.array(
            [[np.inf if p is None else p for p in each] for each in pricing.prices], float
        ).T

    def _penalties(self, multipliers: Numbers) -> Numbers:
        """Each buffer's bytes times the multipliers over its life, for each tier. A spill has no penalty."""
        penalties = np.zeros(self._prices.shape, multipliers.dtype)
        for penalty, multiplier in zip(penalties, multipliers, strict=False):
            before = np.concatenate([np.zeros(1, multipliers.dtype), multiplier.cumsum()])
            per_byte = before[self._pieces["end"]] - before[self._pieces["first"]]
            np.add.at(penalty, self._owners, self._held.astype(multipliers.dtype) * per_byte)
        return penalties

    def _loads(self, tiers: Numbers) -> Numbers:
        width = self._shape[1] + 1
        rows, size = tiers[self._owners] * width, len(self._prices) * width
        starts, ends = (np.bincount(rows + self._pieces[edge], self._held, size) for edge in ("first", "end"))
        return (starts - ends).reshape(-1, width).cumsum(axis=1)[:-1, :-1]

    def maximize_bound(self, known: float, limit: WorkLimit) -> Numbers:
        """Subgradient steps toward the multipliers with the highest bound."""
        capacities = np.array(self._capacities, float)[:, None]
        best = multipliers = direction = np.zeros(self._shape)
        highest, step_size, stalled = -np.inf, 1.0, 0
        for _ in range(_MAX_ROUNDS):
            limit.spend(100_000 + 25 * len(self._prices) * (len(self._held) + self._shape[1]))
            offers = self._prices + self._penalties(multipliers)
            bound = _sum(offers.min(axis=0)) - _sum(multipliers * capacities)
            best, highest, stalled = (
                (multipliers, bound, 0) if bound > highest else (best, highest, stalled + 1)
            )
            if stalled == _ROUNDS_BEFORE_HALVING:
                step_size, stalled = step_size / 2, 0
            direction = self._loads(offers.argmin(axis=0)) - capacities + _MOMENTUM * direction
            direction[(multipliers == 0) & (direction < 0)] = 0
            if bound >= known or step_size < 1e-3 or not direction.any() or limit.exhausted():
                break
            multipliers = np.maximum(
                multipliers + step_size * (known - bound) / _sum(direction * direction) * direction, 0
            )
        return best

    def bound(self, multipliers: Numbers) -> int:
        exact = np.array(
            [[int(multiplier * _FIXED_POINT_ONE) for multiplier in each] for each in multipliers.tolist()],
            object,
        )
        paid = sum(
            min(
                price * _FIXED_POINT_ONE + penalty
                for price, penalty in zip(*offer, strict=True)
                if price is not None
            )
            for offer in zip(self._exact_prices, self._penalties(exact).T.tolist(), strict=True)
        )
        return int(
            -(
                (sum(room * sum(each) for room, each in zip(self._capacities, exact, strict=True)) - paid)
                // _FIXED_POINT_ONE
            )
        )

    def choose(self, multipliers: Numbers, limit: WorkLimit) -> list[int]:
        """Fill each tier in order, first with the buffers that save the most for their penalty."""
        penalties, spilled = self._penalties(multipliers), len(self._capacities)
        pieces = list(
            zip(
                *(each.tolist() for each in (self._pieces["first"], self._pieces["end"], self._held)),
                strict=True,
            )
        )
        slices = self._buffers[["piece_start", "piece_end"]].tolist()
        tiers = np.full(len(slices), spilled)
        for tier, room in enumerate(self._capacities):
            waiting = np.flatnonzero((tiers == spilled) & (self._prices[tier] < np.inf))
            saving = (self._prices + penalties)[tier + 1 :, waiting].min(axis=0) - self._prices[tier, waiting]
            order = (-saving / (penalties[tier, waiting] + 1e-9)).argsort(kind="stable")
            free = np.full(self._shape[1], room)
            for index, has_choice in zip(
                waiting[order].tolist(), np.isfinite(saving[order]).tolist(), strict=True
            ):
                own = pieces[slice(*slices[index])]
                limit.spend(sum(5000 + end - first for first, end, _ in own))
                if not has_choice or all(free[first:end].min() >= held for first, end, held in own):
                    tiers[index] = tier
                    for first, end, held in own:
                        free[first:end] -= held
        return list(tiers.tolist())
