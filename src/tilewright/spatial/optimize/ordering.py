"""The search for a cheap order of regions.

Prices do not rise steadily with the address, so sorting by accesses per word is only a start. The search
works on a close model, in which each operand's accesses are spread evenly between its lowest and highest
word. It counts its work, so the same program always gets the same order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.spatial.machine import CAPACITY_WORDS, Integers, energy_below
from tilewright.spatial.program.model import SerialProgram
from tilewright.spatial.program.trace import Access

Floats = NDArray[np.float64]

_MOST_STEPS = 128
_EXACT_REGIONS = 10
_MOST_WORK = 20_000_000
_CALL_COST = 2000
_LEAST_GAIN = 1e-12


class _Density(NamedTuple):
    """A region's accesses per word, which are `levels[i]` from `edges[i]` to `edges[i + 1]`."""

    edges: Integers
    levels: Floats

    @staticmethod
    def of(accesses: Sequence[Access], words: int) -> "_Density":
        rows = [(access.lowest, access.pattern.span, access.pattern.executions) for access in accesses]
        starts, spans, counts = np.array([(0, words, 0), *rows], np.int64).T
        edges, slots = np.unique(np.concatenate([starts, starts + spans]), return_inverse=True)
        rises = np.bincount(slots, np.concatenate([counts / spans, -counts / spans]))
        kept = rises != 0
        kept[[0, -1]] = True
        edges, levels = edges[kept], np.cumsum(rises[kept])[:-1]
        every = -(-len(levels) // _MOST_STEPS)
        masses = np.add.reduceat(levels * np.diff(edges), np.arange(0, len(levels), every))
        edges = np.append(edges[:-1:every], words)
        return _Density(edges, masses / np.diff(edges))


def find_order(program: SerialProgram) -> list[int]:
    """Indices of the regions, from the one that should have the lowest addresses."""
    regions = program.regions
    heats = [_Density.of(program.trace[region.name], region.words) for region in regions]
    density = [
        sum(access.pattern.executions for access in program.trace[region.name]) / region.words
        for region in regions
    ]
    order = sorted(range(len(regions)), key=lambda index: (-density[index], regions[index].name))
    return _OrderSearch(heats, np.array(order)).improve()


class _OrderSearch:
    def __init__(self, heats: list[_Density], order: Integers) -> None:
        self._heats = heats
        self._order = order
        self._words = np.array([heat.edges[-1] for heat in heats])
        self._owners = np.repeat(np.arange(len(heats)), [len(heat.levels) for heat in heats])
        self._starts = np.concatenate([heat.edges[:-1] for heat in heats])
        self._ends = np.concatenate([heat.edges[1:] for heat in heats])
        self._levels = np.concatenate([heat.levels for heat in heats])
        self._work_left = _MOST_WORK
        self._energy = self._total(order)

    def improve(self) -> list[int]:
        """Order each window of regions in the best way, and move each region to its best place, in turn."""
        count = len(self._order)
        before = np.inf
        while self._energy < before and self._work_left > 0:
            before = self._energy
            for first in range(0, max(1, count - _EXACT_REGIONS // 2), _EXACT_REGIONS // 2):
                if self._work_left > _MOST_WORK // 2:
                    self._consider(self._best_window(first))
            for region in self._order.tolist():
                if self._work_left > 0:
                    self._consider(self._best_move(region))
        return [int(region) for region in self._order]

    def _consider(self, order: Integers) -> None:
        if not np.array_equal(order, self._order):
            energy = self._total(order)
            if energy < self._energy * (1 - _LEAST_GAIN):
                self._order, self._energy = order, energy

    def _bases(self, order: Integers) -> Integers:
        return np.asarray(np.cumsum(self._words[order]) - self._words[order])

    def _total(self, order: Integers) -> float:
        return float(self._energies(order, self._bases(order)).sum())

    def _energies(self, order: Integers, bases: Integers) -> Floats:
        """The energy of each region of `order` if it starts at its entry of `bases`."""
        self._work_left -= _CALL_COST + 2 * len(self._levels)
        base_of = np.zeros_like(self._words)
        base_of[order] = bases
        shifts = base_of[self._owners]
        prices = energy_below(shifts + self._ends) - energy_below(shifts + self._starts)
        return np.asarray(np.bincount(self._owners, self._levels * prices)[order], np.float64)

    def _energies_of(self, region: int, bases: Integers) -> Floats:
        """The energy of one region at each of `bases`."""
        edges, levels = self._heats[region]
        self._work_left -= _CALL_COST + len(edges) * len(bases)
        below = energy_below(np.minimum(bases[:, None] + edges, CAPACITY_WORDS))
        return np.asarray((np.diff(below) * levels).sum(axis=1))

    def _best_move(self, region: int) -> Integers:
        others = self._order[self._order != region]
        bases = self._bases(others)
        # What each other region saves by coming before this one instead of after it.
        savings = self._energies(others, bases + self._words[region]) - self._energies(others, bases)
        energies = self._energies_of(region, np.append(bases, self._words[others].sum()))
        return np.insert(others, int((energies - np.append(0, np.cumsum(savings))).argmin()), region)

    def _best_window(self, first: int) -> Integers:
        """A region's base depends on which regions precede it but not on their order, so subsets suffice."""
        window = self._order[first : first + _EXACT_REGIONS]
        subsets = np.arange(1 << len(window))
        bits = 1 << np.arange(len(window))
        members = (subsets[:, None] & bits) != 0
        bases = self._bases(self._order)[first] + members @ self._words[window]
        energies = np.stack([self._energies_of(region, bases) for region in window], axis=1)
        least, last = np.zeros(len(subsets)), np.zeros_like(subsets)
        for size in range(1, len(window) + 1):
            layer = subsets[np.bitwise_count(subsets) == size]
            rest = layer[:, None] ^ bits
            options = np.where(members[layer], least[rest] + energies[rest, np.arange(len(window))], np.inf)
            least[layer], last[layer] = options.min(axis=1), options.argmin(axis=1)
        order, subset = self._order.copy(), subsets[-1]
        for place in reversed(range(len(window))):
            order[first + place] = window[last[subset]]
            subset ^= bits[last[subset]]
        return order
