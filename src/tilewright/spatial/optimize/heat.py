"""A quick estimate of a draft's energy once some of its accesses go to buffers instead.

Memory is a stack of slots, hottest first. A buffer makes its own accesses cheap and pushes all colder slots
outwards. Buffers of different bands take turns in the same cells, so they push only once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import fsum
from operator import sub, truediv
from typing import NamedTuple

import numpy as np

from tilewright.spatial.machine import CAPACITY_WORDS, energy_below
from tilewright.spatial.optimize.layout import ArrayLayout


class StagingBuffer(NamedTuple):
    """A buffer that is accessed `accesses` times, and saves its array `relief` accesses."""

    array: str
    words: int
    accesses: int
    relief: int


@dataclass(frozen=True)
class EnergyModel:
    """A slot is the cells of some arrays. `rises` has the steps in accesses per word along the buffers."""

    slots: Mapping[str, int]
    words: list[int]
    accesses: list[int]
    rises: Mapping[int, int]

    @staticmethod
    def of(layout: ArrayLayout) -> "EnergyModel":
        cells = {name: (layout.positions[name], array.words) for name, array in layout.arrays.items()}
        numbers = {place: index for index, place in enumerate(dict.fromkeys(cells.values()))}
        slots = {name: numbers[place] for name, place in cells.items()}
        accesses = [0] * len(numbers)
        for name, array in layout.arrays.items():
            accesses[slots[name]] += array.accesses
        return EnergyModel(slots, [words for _, words in numbers], accesses, {})

    def with_band(self, buffers: Sequence[StagingBuffer]) -> "EnergyModel":
        accesses, rises = self.accesses.copy(), dict(self.rises)
        end = 0
        for buffer in sorted(buffers, key=lambda buffer: -buffer.accesses // buffer.words):
            accesses[self.slots[buffer.array]] -= buffer.relief
            level = buffer.accesses // buffer.words
            rises[end] = rises.get(end, 0) + level
            end += buffer.words
            rises[end] = rises.get(end, 0) - level
        return EnergyModel(self.slots, self.words, accesses, rises)

    def energy(self) -> float:
        edges = sorted(self.rises)
        words = np.array([*self.words, *map(sub, edges[1:], edges)])
        shared = accumulate(map(self.rises.__getitem__, edges[:-1]))
        levels = np.array([*map(truediv, self.accesses, self.words), *shared], np.float64)
        order = np.argsort(-levels, kind="stable")
        below = energy_below(np.minimum(words[order].cumsum(), CAPACITY_WORDS))
        below[1:] -= below[:-1]
        return fsum((levels[order] * below).tolist())
