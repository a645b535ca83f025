"""Bands of perfectly nested loops, and the orders in which their iterations may run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tilewright.spatial.optimize.draft import Draft, OperandUse, uses
from tilewright.spatial.optimize.flow import flow_of
from tilewright.spatial.program.nodes import Loop, measure

_TILE_SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 1024)
_MOST_MOVED_LOOPS = 4
# A ragged edge repeats the text of the body.
MOST_TILED_NODES = 500


class Part(NamedTuple):
    """A loop that advances a variable by `step`: over tiles of that size, or with 1, within a tile."""

    variable: str
    step: int


# Outermost first. Each variable has a part with step 1, and may have one over tiles before it.
Nesting = tuple[Part, ...]


@dataclass(frozen=True)
class Band:
    """`counts` has its loops, outermost first. The first `pinned` of them must stay as they are."""

    counts: Mapping[str, int]
    body: Draft
    executions: int
    pinned: int

    @cached_property
    def uses(self) -> list[OperandUse]:
        return list(uses(self.body))

    @property
    def as_written(self) -> Nesting:
        return tuple(Part(variable, 1) for variable in self.counts)

    def extents(self, outside: Nesting) -> dict[str, int]:
        """How many values each variable still takes inside these parts."""
        return {**self.counts, **dict(outside)}

    def neighbours(self, nesting: Nesting, variable: str) -> Iterator[Nesting]:
        """The legal nestings that differ from this one only in how `variable` is tiled and where it runs."""
        fixed = max(self.pinned, len(self.counts) - _MOST_MOVED_LOOPS)
        if list(self.counts).index(variable) < fixed:
            return
        others = tuple(part for part in nesting if part.variable != variable)
        places = range(fixed, len(others) + 1)
        within = Part(variable, 1)
        options = [(*others[:place], within, *others[place:]) for place in places]
        if measure(self.body).nodes <= MOST_TILED_NODES:
            options += [
                (*others[:first], Part(variable, size), *others[first:second], within, *others[second:])
                for size in _even_sizes(self.counts[variable])
                for first in places
                for second in places[first - fixed :]
            ]
        yield from filter(self.keeps_dependences, options)

    def keeps_dependences(self, nesting: Nesting) -> bool:
        ranks = [self._carriers.index(part.variable) for part in nesting if part.variable in self._carriers]
        return ranks == sorted(ranks)

    @cached_property
    def _carriers(self) -> list[str]:
        """The loops that carry a dependence, such as the loop of a sum. They must keep their order."""
        work = measure(self.body)
        if work.input_words or work.output_words:
            return list(self.counts)
        by_array = defaultdict(list)
        for use in self.uses:
            by_array[use.operand.region].append(use)
        needed = {run.array for run in flow_of(self.body).needs}
        carriers: set[str] = set()
        for array, found in by_array.items():
            if any(use.writes for use in found):
                carriers |= self._carriers_of(found, array in needed)
        return [variable for variable in self.counts if variable in carriers]

    def _carriers_of(self, found: Sequence[OperandUse], needed: bool) -> set[str]:
        motions = {outer_strides(use) for use in found}
        if len(motions) > 1:
            return set(self.counts)
        moving = {variable: stride for variable, stride in motions.pop() if variable in self.counts}
        if not moving and not needed:
            # Scratch. Each iteration writes all of it anew, and the last iteration is last in any nesting.
            return set()
        span = max(use.bounds[1] for use in found) - min(use.bounds[0] for use in found)
        apart = never_overlap([(stride, self.counts[name]) for name, stride in moving.items()], span)
        return set(self.counts) - set(moving if apart else ())


def never_overlap(axes: Sequence[tuple[int, int]], span: int = 1) -> bool:
    """Whether loops of these (stride, count) surely move `span` words to new ones in every iteration."""
    for stride, count in sorted((abs(stride), count) for stride, count in axes):
        if stride < span:
            return False
        span += stride * (count - 1)
    return True


def outer_strides(use: OperandUse) -> tuple[tuple[str, int], ...]:
    inner = {loop.variable for loop in use.loops}
    return tuple(term for term in use.operand.coefficients if term[0] not in inner)


def loops_of_band(loop: Loop) -> list[Loop]:
    loops = [loop]
    while len(loops[-1].body) == 1 and isinstance(inner := loops[-1].body[0], Loop):
        loops.append(inner)
    return loops


def count_rounds(loops: Sequence[Loop]) -> int:
    """How many of a band's loops, from the outside, write the same words in every iteration."""
    moving = {name for use in uses(loops[-1].body) if use.writes for name, _ in use.operand.coefficients}
    return next((index for index, loop in enumerate(loops) if loop.variable in moving), len(loops))


def _even_sizes(count: int) -> list[int]:
    """Sizes that leave the last tile nearly as full as the others."""
    tiles = {-(-count // size) for size in _TILE_SIZES if size < count}
    return sorted({-(-count // each) for each in tiles})
