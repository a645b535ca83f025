"""Choosing the regions to run in strips, and their styles.

For a given head, every operator that needs more must lie in a region, and dynamic programming picks the
regions that add least. The search first narrows down the best head, with a few usual styles. Around the best
design it then tries heads that are close together, and changes the style of one operator at a time.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tilewright.allocator.formats.models.tflite.arena import ALIGNMENT
from tilewright.allocator.strips.costs import Costs, Cut
from tilewright.allocator.strips.region import Region, Style
from tilewright.allocator.strips.styles import neighbours, usual_styles

_MOST_OPERATORS = 64
_MOST_TRADEOFFS = 16
# The share of the work that one head may take once it has a cover.
_HEAD_SHARE = 0.1
# Ratios between heads.
_WIDE, _NARROW, _STEP = 1.15, 1.03, 1.01
_WORK_PER_DESIGN, _WORK_PER_RUN = 1_500, 300

Choice = tuple[Region, Style]
# The numbers of a region's first and last operators.
Run = tuple[int, int]


class Design(NamedTuple):
    """Regions in strips, with the estimates for the whole model. `tail` and `work` are what they add."""

    cuts: tuple[Cut, ...] = ()
    head: int = 0
    tail: int = 0
    work: int = 0

    @property
    def size(self) -> int:
        return self.head + self.tail

    def then(self, cut: Cut) -> "Design":
        return Design((*self.cuts, cut), max(self.head, cut.peak), self.tail + cut.tail, self.work + cut.work)


Rank = Callable[[Design], tuple[int, ...]]


def by_size(design: Design) -> tuple[int, ...]:
    return design.size, design.work


def by_work_within(room: int) -> Rank:
    """Of designs that fit with equal work, the one that adds the fewest operators leads."""
    return lambda design: (max(design.size - room, 0), max(design.work, 0), design.tail)


class Search:
    """Gathers the designs that shrink the arena within `most_work`."""

    def __init__(self, costs: Costs, most_work: int) -> None:
        self._costs, self._most_work = costs, most_work
        self._peak = max(costs.loads, default=0)
        self._designs: dict[Design, None] = {}

    def ranked(self, rank: Rank) -> list[Design]:
        return sorted(self._designs, key=rank)

    def narrow_down(self) -> None:
        """Too low a head cannot be reached, or takes more from the tail than it saves."""
        low, high, best = self._costs.least_head, self._peak, Design(head=self._peak)
        head = low
        while not self._costs.limit.exhausted():
            found = min(self.explore(head), key=by_size, default=None)
            if found and found.size < best.size:
                low, high = (low, best.head) if found.head < best.head else (best.head, high)
                best = found
            elif head < best.head:
                low = head
            else:
                high = head
            high = min(high, best.size)
            if max(below := best.head / (low + ALIGNMENT), above := high / (best.head + ALIGNMENT)) < _STEP:
                return
            head = math.isqrt(best.head * (low if below > above else high))

    def explore(self, head: int) -> list[Design]:
        """Works out only the regions of the cover that looks cheapest, until that cover stays the same."""
        costs, choices = self._costs, []
        tails = {run: costs.guessed_tail(*run, head) for run in self._runs(head)}
        known: set[Run] = set()
        enough = costs.limit.left * (1 - _HEAD_SHARE)
        while not costs.limit.exhausted() and (runs := set(self._cheapest_runs(head, tails)) - known):
            for run in sorted(runs):
                region = costs.region(*run)
                styled = [(region, style) for style in usual_styles(region)] if region else []
                tails[run] = min((cut.tail for cut in self._cuts(head, styled)), default=math.inf)
                known.add(run)
                if tails[run] == math.inf:
                    break
                choices += styled
            else:
                if costs.limit.left < enough:
                    break
        return self._cover(head, choices)

    def refine(self, rank: Rank) -> None:
        """Tries heads and styles near the best design's, until it stays the best."""
        previous = None
        while self._designs and (leader := min(self._designs, key=rank)) != previous:
            regions = {
                cut.region: None for design in self.ranked(rank)[:_MOST_TRADEOFFS] for cut in design.cuts
            }
            self._sweep(leader, [(each, style) for each in regions for style in usual_styles(each)], _WIDE)
            best = min(self._designs, key=rank)
            changed = [
                (cut.region, style) for cut in best.cuts for style in neighbours(cut.region, cut.style)
            ]
            self._sweep(best, changed, _NARROW)
            previous = leader

    def _sweep(self, around: Design, others: list[Choice], ratio: float) -> None:
        """Try the design's own head, then lower ones, then higher ones."""
        choices = [(cut.region, cut.style) for cut in around.cuts] + others
        highest = min(int(around.head * ratio), self._peak - ALIGNMENT)
        for head, lowest in ((around.head, around.head / ratio), (highest, around.head + 1)):
            while (
                head >= lowest and not self._costs.limit.exhausted() and (found := self._cover(head, choices))
            ):
                head = min(max(design.head for design in found) - ALIGNMENT, int(head / _STEP))

    def _cuts(self, head: int, choices: Iterable[Choice]) -> list[Cut]:
        limits = (head, self._peak - head, self._most_work)
        return [cut for region, style in choices if (cut := self._costs.cut(region, style, *limits))]

    def _cover(self, head: int, choices: Iterable[Choice]) -> list[Design]:
        """The designs within this head that trade the tail against the work best."""
        ending: dict[int, list[Cut]] = {}
        for cut in self._cuts(head, choices):
            ending.setdefault(cut.region.last, []).append(cut)
        fronts = [[Design()]]
        for number, load in enumerate(self._costs.loads):
            designs = [each._replace(head=max(each.head, load)) for each in fronts[-1] if load <= head]
            designs += [
                each.then(cut)
                for cut in ending.get(number, ())
                for each in fronts[cut.region.first]
                if each.work + cut.work <= self._most_work
            ]
            self._costs.limit.spend(_WORK_PER_DESIGN * (1 + len(designs)))
            fronts.append(_tradeoffs(designs))
        found = [design for design in fronts[-1] if design.size < self._peak]
        self._designs |= dict.fromkeys(found)
        return found

    def _cheapest_runs(self, head: int, tails: dict[Run, float]) -> list[Run]:
        """The regions that cover all operators above the head with the least tail; none if none do."""
        loads = self._costs.loads
        self._costs.limit.spend(_WORK_PER_RUN * (len(tails) + len(loads)))
        ending: dict[int, list[Run]] = {}
        for run in tails:
            ending.setdefault(run[1], []).append(run)
        best: list[tuple[float, list[Run]]] = [(0, [])]
        for number, load in enumerate(loads):
            least = best[-1] if load <= head else (math.inf, [])
            for run in ending.get(number, ()):
                tail, runs = best[run[0]]
                if tail + tails[run] < least[0]:
                    least = tail + tails[run], [*runs, run]
            best.append(least)
        return best[-1][1]

    def _runs(self, head: int) -> list[Run]:
        """A region reaches past the operators that need more than `head` only to get to fewer bytes."""
        costs, numbers, runs = self._costs, range(len(self._costs.loads)), []
        lasts = self._edges(numbers, costs.joining, head)
        for first in sorted(self._edges(numbers[::-1], costs.entering.__getitem__, head)):
            is_needed = False
            for last in numbers[first : first + _MOST_OPERATORS]:
                if not costs.can_split[last]:
                    break
                is_needed |= costs.loads[last] > head
                if is_needed and last in lasts:
                    runs.append((first, last))
        return runs

    def _edges(self, numbers: range, alive: Callable[[int], int], head: int) -> set[int]:
        edges, least = set(), 0
        for number in numbers:
            if not self._costs.can_split[number]:
                least = 0
                continue
            if self._costs.loads[number] > head:
                least = head + 1
            if alive(number) < least:
                least = alive(number)
                edges.add(number)
        return edges


def _tradeoffs(designs: list[Design]) -> list[Design]:
    """Those that no other beats in both tail and work, thinned evenly if they are many."""
    front: list[Design] = []
    for design in sorted(designs, key=lambda each: (each.tail, each.work, each.head)):
        if not front or design.work < front[-1].work:
            front.append(design)
    if len(front) <= _MOST_TRADEOFFS:
        return front
    return [front[step * (len(front) - 1) // (_MOST_TRADEOFFS - 1)] for step in range(_MOST_TRADEOFFS)]
