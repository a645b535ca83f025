"""Choosing tiers at any scale, by Lagrangian relaxation.

Each tier charges a rent for a byte in each section of time, and each buffer goes where its price and rent
are least. What they all pay, less the rent of all the room, is a bound whatever the rents are. Rents rise
where a tier is overfull and fall where it is not.

Sums are taken in order, so that every machine rounds alike.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.allocator.solvers.compiled.arrays import to_arrays
from tilewright.allocator.solvers.costs.pricing import Pricing
from tilewright.allocator.solvers.quota import Quota

_MAX_ROUNDS = 1000
_PATIENCE = 15
_MOMENTUM = 0.7
# The bound is computed exactly, with rents in units this fine.
_FINE = 1 << 40

Numbers = NDArray[Any]


def choose_by_rent(pricing: Pricing, rooms: list[int], known: float, quota: Quota) -> tuple[list[int], int]:
    """A tier for each buffer, and a bound on the total. `known` is a total that can be had."""
    market = _Market(pricing, rooms)
    rents = market.settle(known, quota)
    return market.choose(rents, quota), market.bound(rents)


def _sum(values: Numbers) -> Any:
    return values.cumsum()[-1] if values.size else 0


class _Market:
    def __init__(self, pricing: Pricing, rooms: list[int]) -> None:
        arrays = to_arrays(pricing.model)
        self._buffers, self._pieces, self._rooms = arrays.buffers, arrays.pieces, rooms
        self._shape = (len(rooms), arrays.section_count)
        counts = arrays.buffers["piece_end"] - arrays.buffers["piece_start"]
        self._owners = np.repeat(np.arange(len(counts)), counts)
        self._held = np.array(pricing.sizes)[self._owners] - arrays.pieces["head"] - arrays.pieces["tail"]
        self._exact_prices = pricing.prices
        self._prices = np.array(
            [[np.inf if p is None else p for p in each] for each in pricing.prices], float
        ).T

    def _charges(self, rents: Numbers) -> Numbers:
        """The rent of each buffer in each tier. Spilled, it pays none."""
        charges = np.zeros(self._prices.shape, rents.dtype)
        for charge, rent in zip(charges, rents, strict=False):
            before = np.concatenate([np.zeros(1, rents.dtype), rent.cumsum()])
            per_byte = before[self._pieces["end"]] - before[self._pieces["first"]]
            np.add.at(charge, self._owners, self._held.astype(rents.dtype) * per_byte)
        return charges

    def _loads(self, tiers: Numbers) -> Numbers:
        width = self._shape[1] + 1
        rows, size = tiers[self._owners] * width, len(self._prices) * width
        starts, ends = (np.bincount(rows + self._pieces[edge], self._held, size) for edge in ("first", "end"))
        return (starts - ends).reshape(-1, width).cumsum(axis=1)[:-1, :-1]

    def settle(self, known: float, quota: Quota) -> Numbers:
        """Subgradient steps toward the rents with the highest bound."""
        rooms = np.array(self._rooms, float)[:, None]
        best = rents = direction = np.zeros(self._shape)
        highest, pace, stalled = -np.inf, 1.0, 0
        for _ in range(_MAX_ROUNDS):
            quota.spend(100_000 + 25 * len(self._prices) * (len(self._held) + self._shape[1]))
            offers = self._prices + self._charges(rents)
            bound = _sum(offers.min(axis=0)) - _sum(rents * rooms)
            best, highest, stalled = (rents, bound, 0) if bound > highest else (best, highest, stalled + 1)
            if stalled == _PATIENCE:
                pace, stalled = pace / 2, 0
            direction = self._loads(offers.argmin(axis=0)) - rooms + _MOMENTUM * direction
            direction[(rents == 0) & (direction < 0)] = 0
            if bound >= known or pace < 1e-3 or not direction.any() or quota.exhausted():
                break
            rents = np.maximum(rents + pace * (known - bound) / _sum(direction * direction) * direction, 0)
        return best

    def bound(self, rents: Numbers) -> int:
        exact = np.array([[int(rent * _FINE) for rent in each] for each in rents.tolist()], object)
        paid = sum(
            min(price * _FINE + charge for price, charge in zip(*offer, strict=True) if price is not None)
            for offer in zip(self._exact_prices, self._charges(exact).T.tolist(), strict=True)
        )
        return int(
            -((sum(room * sum(each) for room, each in zip(self._rooms, exact, strict=True)) - paid) // _FINE)
        )

    def choose(self, rents: Numbers, quota: Quota) -> list[int]:
        """Fill each tier in turn, first with the buffers that save the most for the rent they would pay."""
        charges, spilled = self._charges(rents), len(self._rooms)
        pieces = list(
            zip(
                *(each.tolist() for each in (self._pieces["first"], self._pieces["end"], self._held)),
                strict=True,
            )
        )
        slices = self._buffers[["piece_start", "piece_end"]].tolist()
        tiers = np.full(len(slices), spilled)
        for tier, room in enumerate(self._rooms):
            waiting = np.flatnonzero((tiers == spilled) & (self._prices[tier] < np.inf))
            saving = (self._prices + charges)[tier + 1 :, waiting].min(axis=0) - self._prices[tier, waiting]
            order = (-saving / (charges[tier, waiting] + 1e-9)).argsort(kind="stable")
            free = np.full(self._shape[1], room)
            for index, has_choice in zip(
                waiting[order].tolist(), np.isfinite(saving[order]).tolist(), strict=True
            ):
                own = pieces[slice(*slices[index])]
                quota.spend(sum(5000 + end - first for first, end, _ in own))
                if not has_choice or all(free[first:end].min() >= held for first, end, held in own):
                    tiers[index] = tier
                    for first, end, held in own:
                        free[first:end] -= held
        return list(tiers.tolist())
