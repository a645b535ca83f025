"""The proof that no word is read before it is written.

Intervals settle nearly every access. What they leave open is decided exactly, by comparing the time of each
word's first write with the times of its reads, one window of the region at a time.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import pairwise
from math import prod
from operator import itemgetter

import numpy as np

from tilewright.spatial.machine import Integers
from tilewright.spatial.nodes import NodeError
from tilewright.spatial.trace import IS_WRITE, Access, Axis, Shape, Trace

MAX_WORDS_VISITED = 1 << 33
_WINDOW_WORDS = 1 << 24
_FOLD_WORDS = 1 << 22
_BATCH_WORDS = 1 << 15
_NEVER = 1 << 62


def prove_initialized(trace: Trace) -> int:
    """The number of words ever written. Raises for the first read of a word that has not been."""
    search = _Search()
    written = 0
    for accesses in trace.values():
        covered, unsettled = _settle_on_intervals(accesses)
        if all(IS_WRITE[access.component] and not access.pattern.has_gaps for access in unsettled):
            written += covered
        else:
            written += search.count_written(unsettled)
    if search.faults:
        _, word, access = min(search.faults, key=itemgetter(0))
        raise NodeError(
            access.instruction,
            access.operand,
            f"reads word {word} of region {access.operand.region!r} before anything has written it. "
            "Set or receive it first.",
        )
    return written


class _Intervals:
    """A set of words, as the sorted starts and ends of its runs."""

    def __init__(self) -> None:
        self._edges: list[int] = []

    def add(self, start: int, end: int) -> None:
        left, right = bisect_left(self._edges, start), bisect_right(self._edges, end)
        self._edges[left:right] = [start] * (left % 2 == 0) + [end] * (right % 2 == 0)

    def covers(self, start: int, end: int) -> bool:
        index = bisect_right(self._edges, start)
        return index % 2 == 1 and end <= self._edges[index]

    def __len__(self) -> int:
        return sum(self._edges[1::2]) - sum(self._edges[::2])


def _settle_on_intervals(accesses: Sequence[Access]) -> tuple[int, list[Access]]:
    """How many words the gapless writes cover, and the accesses that may be the first to touch a word."""
    written = _Intervals()
    under_way: list[tuple[int, int, int]] = []
    seen = set()
    finished_at: dict[tuple[int, Shape], int] = {}
    unsettled = []
    for access in accesses:
        start, pattern, time = access.lowest, access.pattern, access.time
        while under_way and under_way[0][0] < time:
            written.add(*heappop(under_way)[1:])
        end = start + pattern.span
        if written.covers(start, end):
            continue
        # An earlier operand gets to each word first if it moves in step, or has been through the same words.
        if (start, pattern.axes) in seen or finished_at.get((start, pattern.shape), _NEVER) < time:
            continue
        seen.add((start, pattern.axes))
        finished_at.setdefault((start, pattern.shape), time + pattern.duration)
        unsettled.append(access)
        if IS_WRITE[access.component] and not pattern.has_gaps:
            heappush(under_way, (time + pattern.duration, start, end))
    for _, start, end in under_way:
        written.add(start, end)
    return len(written), unsettled


@dataclass(frozen=True)
class _Touches:
    """Some words, with the time at which each is touched, repeated along axes."""

    words: Integers
    times: Integers
    axes: tuple[Axis, ...]

    @staticmethod
    def of(access: Access) -> "_Touches":
        """The small axes, if they pass over words again and again, are folded to each word's first touch."""
        axes = access.pattern.axes
        folded = 0
        span = touches = 1
        for index, axis in enumerate(axes):
            span += axis.stride * (axis.length - 1)
            touches *= axis.length
            if span <= _FOLD_WORDS and touches > span:
                folded = index + 1
        # Axes run towards higher words, so one that runs back in time starts late.
        time = access.time - sum(min(0, axis.delay) * (axis.length - 1) for axis in axes)
        times = np.array([time])
        for axis in axes[:folded]:
            times = _earliest_along(times, axis)
        words = np.flatnonzero(times < _NEVER)
        return _Touches(access.lowest + words, times[words], axes[folded:])

    def __len__(self) -> int:
        return len(self.words) * prod(axis.length for axis in self.axes)

    def within(self, start: int, end: int) -> Iterator[tuple[Integers, Integers]]:
        """Batches of (word less `start`, time) for the words from `start` up to `end`."""
        size, (least, most) = end - start, self.words[[0, -1]].tolist()
        pending = [(-start, 0, self.axes)]
        while pending:
            shift, delay, axes = pending.pop()
            extents = [axis.stride * (axis.length - 1) for axis in axes]
            lowest, highest = shift + least, shift + most + sum(extents)
            if any(extents):
                index = extents.index(max(extents))
                stride, length, step_delay = axes[index]
                # The steps of the widest axis that reach the window.
                first = max(0, length - 1 - highest // stride)
                last = min(length, -((lowest - size) // stride))
                too_many = len(self.words) * prod(axis.length for axis in axes) > _BATCH_WORDS
                if too_many or (first, last) != (0, length):
                    cuts = (first, (first + last) // 2, last) if last - first == length else (first, last)
                    for low, high in pairwise(cuts):
                        if low < high:
                            part = (*axes[:index], Axis(stride, high - low, step_delay), *axes[index + 1 :])
                            pending.append((shift + low * stride, delay + low * step_delay, part))
                    continue
            words, times = self._expand(shift, delay, axes)
            if lowest < 0 or highest >= size:
                inside = (words >= 0) & (words < size)
                words, times = words[inside], times[inside]
            yield words, times

    def _expand(self, shift: int, delay: int, axes: Sequence[Axis]) -> tuple[Integers, Integers]:
        words, times = self.words + shift, self.times + delay
        for axis in axes:
            steps = np.arange(axis.length)[:, None]
            words, times = (steps * axis.stride + words).ravel(), (steps * axis.delay + times).ravel()
        return words, times


def _earliest_along(times: Integers, axis: Axis) -> Integers:
    """Each word's earliest time once `times` is repeated along an axis, by doubling."""
    steps = 1
    while steps < axis.length:
        more = min(steps, axis.length - steps)
        later = np.where(times < _NEVER, times + more * axis.delay, _NEVER)
        times = np.concatenate([times, np.full(more * axis.stride, _NEVER)])
        np.minimum(times[-len(later) :], later, out=times[-len(later) :])
        steps += more
    return times


class _Search:
    """Decides word by word. `faults` gathers (time, word, access) for reads that come too early."""

    def __init__(self) -> None:
        self.faults: list[tuple[int, int, Access]] = []
        self._budget = MAX_WORDS_VISITED

    def count_written(self, accesses: Sequence[Access]) -> int:
        start = min(access.lowest for access in accesses)
        end = max(access.lowest + access.pattern.span for access in accesses)
        return sum(
            self._search_window(accesses, first, min(first + _WINDOW_WORDS, end))
            for first in range(start, end, _WINDOW_WORDS)
        )

    def _search_window(self, accesses: Sequence[Access], start: int, end: int) -> int:
        first_write = np.full(end - start, _NEVER)
        all_written_at = _NEVER
        unchecked = 0
        reads = []
        for access in accesses:
            if access.time > all_written_at:
                break
            if access.lowest >= end or access.lowest + access.pattern.span <= start:
                continue
            if not IS_WRITE[access.component]:
                reads.append(access)
                continue
            for words, times in self._touches(access, start, end):
                np.minimum.at(first_write, words, times)
                unchecked += len(words)
            if unchecked >= len(first_write):
                all_written_at, unchecked = int(first_write.max()), 0
        for access in reads:
            for words, times in self._touches(access, start, end):
                if (early := first_write[words] >= times).any():
                    first = np.where(early, times, _NEVER).argmin()
                    self.faults.append((int(times[first]), start + int(words[first]), access))
        return int(np.count_nonzero(first_write < _NEVER))

    def _touches(self, access: Access, start: int, end: int) -> Iterator[tuple[Integers, Integers]]:
        touches = _Touches.of(access)
        share = (
            min(end, access.lowest + access.pattern.span) - max(start, access.lowest)
        ) / access.pattern.span
        self._budget -= int(len(touches) * share)
        if self._budget < 0:
            raise NodeError(
                access.instruction,
                access.operand,
                f"proving that region {access.operand.region!r} is written before it is read would visit "
                f"more than {MAX_WORDS_VISITED:,} words, the limit. Clear the region first, with one loop.",
            )
        return touches.within(start, end)
