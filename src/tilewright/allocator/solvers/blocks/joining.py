"""Finding the sets of blocks that fill a rectangle.

In such a set, whatever ends inside the rectangle hands its bytes on to members of the same total size.
Sizes also match by chance, so the sets that chance is least likely to give are joined first.
"""

import heapq
import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, count
from math import comb
from typing import NamedTuple

from tilewright.allocator.solvers.blocks.block import Block, joined
from tilewright.allocator.solvers.quota import Quota

_MAX_MEMBERS = 12
_MAX_LIFETIMES = 7
_MAX_SUBSETS = 300
_MAX_HANDOVERS = 4
_MAX_TRIES = 60
# Equal lifetimes are weak evidence, the more so the shorter they are.
_STACKING_RISK = 3.0


class _Handover(NamedTuple):
    """At `step`, some `members` end and the others begin. Chance would give `risk` such matches."""

    risk: float
    step: int
    members: tuple[Block, ...]


def join_blocks(blocks: list[Block], daring: float, seed: int, quota: Quota) -> list[Block]:
    """Join sets whose risk is at most `daring`. Any seed but 0 blurs the risks, for another outcome."""
    board, rng, serial = _Board(blocks, quota), random.Random(seed), count()
    blurs: defaultdict[frozenset[Block], int] = defaultdict(lambda: 1 << int(8 * rng.random()) if seed else 1)
    queue: list[tuple[float, int, tuple[Block, ...]]] = []
    changed = sorted(board.ending)
    while not quota.exhausted():
        for risk, members in board.rectangles(changed):
            heapq.heappush(queue, (risk * blurs[frozenset(members)], next(serial), members))
        changed = []
        if not queue or queue[0][0] > daring:
            break
        members = heapq.heappop(queue)[2]
        if all(member in board.blocks for member in members):
            quota.spend(2000 << len(members))
            if block := joined(members):
                changed = board.replace(block)
    return list(board.blocks)


class _Board:
    """The blocks that are not inside another. Dicts stand in for sets, to keep their order."""

    def __init__(self, blocks: list[Block], quota: Quota) -> None:
        self.blocks: dict[Block, None] = {}
        self.ending: defaultdict[int, list[Block]] = defaultdict(list)
        self._starting: defaultdict[int, list[Block]] = defaultdict(list)
        self._handovers: dict[int, dict[Block, list[_Handover]]] = {}
        self._quota, self._tries = quota, 0
        for block in blocks:
            self._add(block)

    def _add(self, block: Block) -> None:
        self.blocks[block] = None
        self.ending[block.upper].append(block)
        self._starting[block.lower].append(block)

    def replace(self, block: Block) -> list[int]:
        """Put a block in its members' place. Gives the steps at which something changed."""
        steps = sorted({step for member in block.members for step in (member.lower, member.upper)})
        for member in block.members:
            del self.blocks[member]
            self.ending[member.upper].remove(member)
            self._starting[member.lower].remove(member)
        self._add(block)
        for step in steps:
            self._handovers.pop(step, None)
        return steps

    def rectangles(self, steps: list[int]) -> Iterator[tuple[float, tuple[Block, ...]]]:
        """Sets with a member that ends or begins at one of these steps, each with its risk."""
        seeds = {
            handover: None
            for step in steps
            for block in (*self.ending[step], *self._starting[step])
            for edge in (block.lower, block.upper)
            for handover in self._at(edge).get(block, ())
        }
        for seed in seeds:
            self._tries = _MAX_TRIES
            yield from self._grow(seed.members, {(member, seed.step) for member in seed.members}, seed.risk)
        for step in steps:
            stacks = defaultdict(list)
            for block in self._starting[step]:
                stacks[block.upper].append(block)
            for upper, stack in stacks.items():
                if len(stack) > 1:
                    yield _STACKING_RISK / (upper - step), tuple(stack[:_MAX_MEMBERS])

    def _grow(
        self, members: tuple[Block, ...], settled: set[tuple[Block, int]], risk: float
    ) -> Iterator[tuple[float, tuple[Block, ...]]]:
        self._tries -= 1
        self._quota.spend(8000)
        if (
            len(members) > _MAX_MEMBERS
            or len({(each.lower, each.upper) for each in members}) > _MAX_LIFETIMES
        ):
            return
        lower, upper = min(each.lower for each in members), max(each.upper for each in members)
        for member in members:
            for step in (member.lower, member.upper):
                if lower < step < upper and (member, step) not in settled:
                    for handover in self._at(step).get(member, ()):
                        ends = {(each, step) for each in handover.members}
                        if self._tries > 0 and settled.isdisjoint(ends):
                            more = tuple(dict.fromkeys(members + handover.members))
                            yield from self._grow(more, settled | ends, risk * handover.risk)
                    return
        # Members that come level with each other at an edge are a further coincidence.
        for edge in (lower, upper):
            for each in [each for each in members if edge in (each.lower, each.upper)][1:]:
                risk /= min(1 + each.upper - each.lower, 20)
        yield risk, members

    def _at(self, step: int) -> dict[Block, list[_Handover]]:
        """For each block that ends or begins at a step, its most telling handovers."""
        if step not in self._handovers:
            ending, starting = self.ending[step], self._starting[step]
            givers, takers = (
                self._subsets(side) if ending and starting else {} for side in (ending, starting)
            )
            found = [
                _Handover(
                    comb(len(ending), len(giver)) * comb(len(starting), len(taker)) / total,
                    step,
                    giver + taker,
                )
                for total in givers
                for giver in givers[total][:_MAX_HANDOVERS]
                for taker in takers.get(total, ())[:_MAX_HANDOVERS]
            ]
            self._quota.spend(5000 * len(found))
            handovers = self._handovers.setdefault(step, {})
            for handover in sorted(found, key=lambda each: (len(each.members), each.risk)):
                for member in handover.members:
                    if len(handovers.setdefault(member, [])) < _MAX_HANDOVERS:
                        handovers[member].append(handover)
        return self._handovers[step]

    def _subsets(self, side: list[Block]) -> dict[int, list[tuple[Block, ...]]]:
        """By total size, with the fewest blocks first."""
        subsets: dict[int, list[tuple[Block, ...]]] = {}
        listed = 0
        for number in range(1, len(side) + 1):
            if number > 1 and listed + comb(len(side), number) > _MAX_SUBSETS:
                break
            listed += comb(len(side), number)
            for subset in combinations(side, number):
                subsets.setdefault(sum([each.size for each in subset]), []).append(subset)
        self._quota.spend(1000 * listed)
        return subsets
