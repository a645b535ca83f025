"""When an operand first touches each of its words, as batches of words and times.

Loops that overlap, such as those of a sliding window, touch a word many times. Most of the later touches are
left out, so the work follows the number of words rather than the number of executions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from tilewright.spatial.machine import Integers
from tilewright.spatial.program.trace import Access, Axis

NEVER = 1 << 62
_BATCH_WORDS = 1 << 15
_FOLD_WORDS = 1 << 22
_MOST_TRIMS = 6


class _Lattice(NamedTuple):
    """A word and the time at which it is touched, repeated along axes."""

    word: int
    time: int
    axes: tuple[Axis, ...]

    @property
    def size(self) -> int:
        return prod(axis.length for axis in self.axes)

    def part(self, index: int, first: int, end: int) -> "_Lattice":
        """Only the steps from `first` up to `end` of one axis."""
        stride, _, delay = self.axes[index]
        axes = (*self.axes[:index], Axis(stride, end - first, delay), *self.axes[index + 1 :])
        return _Lattice(self.word + first * stride, self.time + first * delay, axes)


@dataclass(frozen=True)
class Touches:
    """Each point of `box` touches these `words` at these `times`. `words` is sorted and starts at 0."""

    box: _Lattice
    words: Integers
    times: Integers

    @property
    def size(self) -> int:
        return len(self.words) * self.box.size

    def within(self, start: int, end: int) -> Iterator[tuple[Integers, Integers]]:
        """Batches of (word less `start`, time) for the words from `start` up to `end`."""
        pending = [self.box]
        while pending:
            box = pending.pop()
            extents = [axis.stride * (axis.length - 1) for axis in box.axes]
            highest = box.word + int(self.words[-1]) + sum(extents)
            if any(extents):
                widest = extents.index(max(extents))
                stride, length, _ = box.axes[widest]
                first = max(0, length - 1 - (highest - start) // stride)
                last = min(length, -((box.word - end) // stride))
                too_many = len(self.words) * box.size > _BATCH_WORDS
                if too_many or last - first < length:
                    cuts = (first, last) if last - first < length else (0, length // 2, length)
                    pending += [box.part(widest, low, high) for low, high in pairwise(cuts) if low < high]
                    continue
            words, times = self.words + (box.word - start), self.times + box.time
            for axis in box.axes:
                steps = np.arange(axis.length)[:, None]
                words, times = (steps * axis.stride + words).ravel(), (steps * axis.delay + times).ravel()
            if box.word < start or highest >= end:
                inside = (words >= 0) & (words < end - start)
                words, times = words[inside], times[inside]
            yield words, times


def first_touches(access: Access) -> Iterator[Touches]:
    """A subset of the access's touches that includes the first touch of every word."""
    axes = access.pattern.axes
    # Axes run towards higher words, so one that runs back in time starts late.
    time = access.time - sum(min(0, axis.delay) * (axis.length - 1) for axis in axes)
    return map(_fold, _trim(_Lattice(access.lowest, time, axes), _MOST_TRIMS))


def _trim(box: _Lattice, trims: int) -> list[_Lattice]:
    if not trims or box.size <= _BATCH_WORDS:
        return [box]
    options = (_without_repeats(box, *pair) for pair in combinations(range(len(box.axes)), 2))
    parts = min([[box], *options], key=lambda boxes: sum(part.size for part in boxes))
    return parts if len(parts) == 1 else [each for part in parts for each in _trim(part, trims - 1)]


def _without_repeats(box: _Lattice, one: int, other: int) -> list[_Lattice]:
    """Some steps back on one axis and some forward on the other reach the same word, at an earlier time.

    So a first touch lies where those steps would leave the box: along two of its sides.
    """
    a, b = box.axes[one], box.axes[other]
    back, forward = b.stride // gcd(a.stride, b.stride), a.stride // gcd(a.stride, b.stride)
    if back >= a.length or forward >= b.length:
        return [box]
    if forward * b.delay > back * a.delay:
        return _without_repeats(box, other, one)
    return [box.part(one, 0, back), box.part(one, back, a.length).part(other, b.length - forward, b.length)]


def _fold(box: _Lattice) -> Touches:
    """Replaces the short axes by a list of words and their earliest times, if they revisit words."""
    folded = 0
    span = size = 1
    for index, axis in enumerate(box.axes):
        span += axis.stride * (axis.length - 1)
        size *= axis.length
        if span <= _FOLD_WORDS and size > span:
            folded = index + 1
    times = _earliest_times(box.axes[:folded])
    words = np.flatnonzero(times < NEVER)
    return Touches(box._replace(axes=box.axes[folded:]), words, times[words])


def _earliest_times(axes: Sequence[Axis]) -> Integers:
    """The first time at which each word is touched. Each pass doubles the steps covered on an axis."""
    times = np.zeros(1, np.int64)
    for axis in axes:
        steps = 1
        while steps < axis.length:
            more = min(steps, axis.length - steps)
            moved = np.where(times < NEVER, times + more * axis.delay, NEVER)
            times = np.concatenate([times, np.full(more * axis.stride, NEVER)])
            np.minimum(times[-len(moved) :], moved, out=times[-len(moved) :])
            steps += more
    return times
