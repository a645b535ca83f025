"""A quick estimate of a draft's energy once some of its accesses go to buffers instead.

Memory is a stack of slots, hottest first. A buffer makes its own accesses cheap and pushes all colder slots
outwards. Buffers of different bands take turns in the same cells, so they push only once.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import fsum
from typing import NamedTuple

import numpy as np

from tilewright.spatial.machine import CAPACITY_WORDS, energy_below
from tilewright.spatial.optimize.layout import Layout


class Buffer(NamedTuple):
    """It has `accesses`, and its array has `relief` fewer than without it."""

    array: str
    words: int
    accesses: int
    relief: int


class Heat:
    def __init__(self, layout: Layout) -> None:
        cells = {name: (layout.positions[name], array.words) for name, array in layout.arrays.items()}
        slots = {place: index for index, place in enumerate(dict.fromkeys(cells.values()))}
        self._slot_of = {name: slots[place] for name, place in cells.items()}
        self._words = np.array([words for _, words in slots], np.int64)
        self._accesses = np.zeros(len(slots))
        for name, array in layout.arrays.items():
            self._accesses[self._slot_of[name]] += array.accesses

    def energy(self, bands: Iterable[Sequence[Buffer]]) -> float:
        """With these buffers in each band."""
        accesses = self._accesses.copy()
        rises: Counter[int] = Counter()
        for buffers in bands:
            end = 0
            for buffer in sorted(buffers, key=lambda buffer: -buffer.accesses / buffer.words):
                accesses[self._slot_of[buffer.array]] -= buffer.relief
                rises[end] += buffer.accesses // buffer.words
                end += buffer.words
                rises[end] -= buffer.accesses // buffer.words
        level = 0
        shared_words, shared_levels = [], []
        for start, end in pairwise(sorted(rises)):
            level += rises[start]
            shared_words.append(end - start)
            shared_levels.append(level)
        levels = np.concatenate([accesses / self._words, np.array(shared_levels, np.float64)])
        words = np.concatenate([[0], self._words, np.array(shared_words, np.int64)])
        order = np.argsort(-levels, kind="stable")
        below = energy_below(np.minimum(words[np.append(0, order + 1)].cumsum(), CAPACITY_WORDS))
        return fsum((levels[order] * (below[1:] - below[:-1])).tolist())
