"""Addresses for a draft's arrays: the more accesses per word, the nearer the core."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import fsum

import numpy as np

from tilewright.spatial.machine import CAPACITY_WORDS, Integers, energy_below
from tilewright.spatial.optimize.draft import Array, Draft, arrays_of, origin
from tilewright.spatial.optimize.passes.lifetimes import separate_lifetimes
from tilewright.spatial.program.nodes import Operand, Region, map_operands

# Fitting takes time in the square of the arrays. Colder ones than these lie end to end.
_MOST_FITTED = 20_000
_FITTING_WORK = 4_000
_MOST_ATTEMPTS = 6
_MOST_REGIONS = 20_000
_MOST_NAMES_JOINED = 3


@dataclass(frozen=True)
class ArrayLayout:
    """`positions` says where the first word of each array lies, counted from 0."""

    body: Draft
    arrays: Mapping[str, Array]
    positions: Mapping[str, int]

    def regions_and_body(self) -> tuple[list[Region], Draft]:
        """Arrays that overlap become one region, named after the busiest of them."""
        groups: list[list[str]] = []
        starts, end = [], 0
        for array in sorted(self.arrays, key=self.positions.__getitem__):
            if self.positions[array] >= end and len(groups) < _MOST_REGIONS:
                groups.append([])
                starts.append(end)
            groups[-1].append(array)
            end = max(end, self.positions[array] + self.arrays[array].words)
        regions = []
        homes: dict[str, tuple[str, int]] = {}
        taken: Counter[str] = Counter()
        for group, start, stop in zip(groups, starts, [*starts[1:], end], strict=False):
            busiest = sorted(group, key=lambda array: -self.arrays[array].accesses)
            name = wanted = "+".join(list(dict.fromkeys(map(origin, busiest)))[:_MOST_NAMES_JOINED])
            while taken[name]:
                name = f"{wanted}.{taken[wanted]}"
                taken[wanted] += 1
            taken[name] = 1
            regions.append(Region(name, stop - start))
            homes |= {each: (name, self.positions[each] - self.arrays[each].first - start) for each in group}

        def move(operand: Operand) -> Operand:
            region, shift = homes[operand.region]
            return Operand(region, operand.offset + shift, operand.coefficients)

        # The format wants a region even in a program that does nothing.
        return regions or [Region("unused", 1)], map_operands(self.body, move)


def stack(body: Draft) -> ArrayLayout:
    """Lays the arrays end to end, in order of accesses per word."""
    arrays = arrays_of(body)
    positions, end = {}, 0
    for name in sorted(arrays, key=lambda name: -arrays[name].accesses / arrays[name].words):
        positions[name] = end
        end += arrays[name].words
    return ArrayLayout(body, arrays, positions)


def share(body: Draft) -> ArrayLayout:
    """Arrays whose lifetimes are disjoint share cells.

    Arrays with few accesses each can together make their shared cells busy. So each attempt after the first
    ranks an array by the accesses per word of the cells that it had in the previous attempt.
    """
    body, lifetimes = separate_lifetimes(body)
    arrays = arrays_of(body)
    if not arrays:
        return ArrayLayout(body, arrays, {})
    words = np.array([array.words for array in arrays.values()])
    heat = np.array([array.accesses / array.words for array in arrays.values()])
    births, deaths = np.array([lifetimes[name] for name in arrays]).T
    rank = heat
    attempts = []
    for _ in range(min(_MOST_ATTEMPTS, 1 + _FITTING_WORK // len(arrays))):
        starts = _first_fit(np.lexsort((-heat, -rank)), words, births, deaths)
        attempts.append((fsum(heat * energy_between(starts, starts + words)), starts.tolist()))
        edges, slots = np.unique(np.concatenate([starts, starts + words]), return_inverse=True)
        levels = np.cumsum(np.bincount(slots, np.concatenate([heat, -heat])))[:-1]
        below = np.append(0, np.cumsum(levels * np.diff(edges)))[slots].reshape(2, -1)
        rank = (below[1] - below[0]) / words
    return ArrayLayout(body, arrays, dict(zip(arrays, min(attempts)[1], strict=True)))


def energy_between(starts: Integers, ends: Integers) -> Integers:
    """The energy of one access to each word in each range. A layout that is too large is refused later."""
    return energy_below(np.minimum(ends, CAPACITY_WORDS)) - energy_below(np.minimum(starts, CAPACITY_WORDS))


def _first_fit(order: Integers, words: Integers, births: Integers, deaths: Integers) -> Integers:
    """Each array in turn takes the lowest cells that are free throughout its life."""
    words, births, deaths = words[order], births[order], deaths[order]
    starts = np.zeros_like(words)
    fitted = min(len(order), _MOST_FITTED)
    for index in range(1, fitted):
        rivals = np.flatnonzero((births[:index] <= deaths[index]) & (deaths[:index] >= births[index]))
        if len(rivals):
            rivals = rivals[np.argsort(starts[rivals], kind="stable")]
            free = np.append(0, np.maximum.accumulate(starts[rivals] + words[rivals]))
            fits = np.append(free[:-1] + words[index] <= starts[rivals], True)
            starts[index] = free[fits.argmax()]
    starts[fitted:] = (starts + words)[:fitted].max() + np.cumsum(words[fitted:]) - words[fitted:]
    return starts[np.argsort(order)]
