"""The proof that no word is read before it is written.

Intervals settle nearly every access. What they leave open is decided exactly, by comparing the time of each
word's first write with the times of its reads, one window of the region at a time.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from operator import itemgetter

import numpy as np

from tilewright.spatial.machine import Integers
from tilewright.spatial.program.nodes import NodeError
from tilewright.spatial.program.touches import NEVER, first_touches
from tilewright.spatial.program.trace import IS_WRITE, Access, Shape, Trace

MAX_WORDS_VISITED = 1 << 33
_WINDOW_WORDS = 1 << 24
_MOST_INTERVALS = 1 << 14


class EarlyReadError(NodeError):
    def __init__(self, time: int, word: int, access: Access) -> None:
        problem = f"reads word {word} of region {access.operand.region!r} before anything has written it."
        super().__init__(access.instruction, access.operand, f"{problem} Set or receive it first.")
        self.time = time


def prove_initialized(trace: Trace) -> int:
    """The number of words ever written. Raises for the first read of a word that has not been."""
    search = _WordByWordCheck()
    total = 0
    for accesses in trace.values():
        written, unsettled = _settle_on_intervals(accesses)
        plain = all(IS_WRITE[access.component] and not access.pattern.has_gaps for access in unsettled)
        total += written.size if plain and not written.overflowed else search.count_written(unsettled)
    if search.faults:
        raise EarlyReadError(*min(search.faults, key=itemgetter(0)))
    return total


class _Intervals:
    """A set of words, as the sorted starts and ends of its runs. It drops new runs once it has too many."""

    def __init__(self) -> None:
        self.overflowed = False
        self._edges: list[int] = []

    @property
    def size(self) -> int:
        return sum(self._edges[1::2]) - sum(self._edges[::2])

    def add(self, start: int, end: int) -> None:
        left, right = bisect_left(self._edges, start), bisect_right(self._edges, end)
        edges = [word for word, index in ((start, left), (end, right)) if index % 2 == 0]
        if len(self._edges) - (right - left) + len(edges) > 2 * _MOST_INTERVALS:
            self.overflowed = True
        else:
            self._edges[left:right] = edges

    def covers(self, start: int, end: int) -> bool:
        index = bisect_right(self._edges, start)
        return index % 2 == 1 and end <= self._edges[index]


def _settle_on_intervals(accesses: Sequence[Access]) -> tuple[_Intervals, list[Access]]:
    """The words that the gapless writes cover, and the accesses that may be the first to touch a word."""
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
        if (start, pattern.axes) in seen or finished_at.get((start, pattern.shape), NEVER) < time:
            continue
        seen.add((start, pattern.axes))
        finished_at.setdefault((start, pattern.shape), time + pattern.duration)
        unsettled.append(access)
        if IS_WRITE[access.component] and not pattern.has_gaps:
            heappush(under_way, (time + pattern.duration, start, end))
    for _, start, end in under_way:
        written.add(start, end)
    return written, unsettled


class _WordByWordCheck:
    """Decides word by word. `faults` gathers (time, word, access) for reads that come too early."""

    def __init__(self) -> None:
        self.faults: list[tuple[int, int, Access]] = []
        self._budget = MAX_WORDS_VISITED

    def count_written(self, accesses: Sequence[Access]) -> int:
        lowest = min(access.lowest for access in accesses)
        highest = max(access.lowest + access.pattern.span for access in accesses)
        written = 0
        for start in range(lowest, highest, _WINDOW_WORDS):
            end = min(start + _WINDOW_WORDS, highest)
            inside = [each for each in accesses if start - each.pattern.span < each.lowest < end]
            written += self._search_window(inside, start, end)
        return written

    def _search_window(self, accesses: Sequence[Access], start: int, end: int) -> int:
        first_write = self._first_writes([each for each in accesses if IS_WRITE[each.component]], start, end)
        all_written_at = int(first_write.max())
        for access in accesses:
            if not IS_WRITE[access.component] and access.time <= all_written_at:
                for words, times in self._visit(access, start, end):
                    if (early := first_write[words] >= times).any():
                        first = np.where(early, times, NEVER).argmin()
                        self.faults.append((int(times[first]), start + int(words[first]), access))
        return int(np.count_nonzero(first_write < NEVER))

    def _first_writes(self, writes: Sequence[Access], start: int, end: int) -> Integers:
        first_write = np.full(end - start, NEVER)
        unchecked = 0
        for access in writes:
            # Whether the window is finished takes a pass over it, so ask only after as many writes.
            if unchecked >= len(first_write):
                if first_write.max() < access.time:
                    break
                unchecked = 0
            for words, times in self._visit(access, start, end):
                np.minimum.at(first_write, words, times)
                unchecked += len(words)
        return first_write

    def _visit(self, access: Access, start: int, end: int) -> Iterator[tuple[Integers, Integers]]:
        for touches in first_touches(access):
            for words, times in touches.within(start, end):
                self._budget -= len(words)
                if self._budget < 0 or touches.size > MAX_WORDS_VISITED:
                    raise NodeError(
                        access.instruction,
                        access.operand,
                        f"proving that region {access.operand.region!r} is written before it is read would "
                        f"visit more than {MAX_WORDS_VISITED:,} words, the limit. "
                        "Clear the region first, with one loop.",
                    )
                yield words, times
