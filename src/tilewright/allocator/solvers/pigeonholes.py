"""Two counts for divided memory whose bytes would suffice. Search takes exponential time to see either."""

from collections.abc import Iterator
from itertools import pairwise

from tilewright.allocator.problem import Problem, Span
from tilewright.allocator.result import Count
from tilewright.allocator.solvers.model import Model, round_up

_MAX_CLIQUES = 20


def too_few_slots(model: Model, sizes: dict[int, int], step: int, memory: list[Span]) -> Iterator[Count]:
    """Of buffers with these sizes, more are large than the unbroken stretches of `memory` have room for."""
    stretches = _unbroken(model.problem, memory)
    unbroken = (index for index in sizes if not model.problem.buffers[index].gaps)
    order = sorted(unbroken, key=lambda index: -sizes[index])
    for number, index in enumerate(order if len(stretches) > 1 else (), 1):
        if number > (slots := sum((end - start) // sizes[index] for start, end in stretches)):
            yield Count("slots", step, sorted(order[:number]), stretches, 1, number, slots)
            return


def too_few_elements(model: Model, confined: list[int], memory: list[Span]) -> Iterator[Count]:
    """Buffers that all conflict with each other need more elements than `memory` touches."""
    tile = model.problem.tile
    if tile is None:
        return
    stretches = _unbroken(model.problem, memory)
    available, previous = 0, None
    for start, end in stretches:
        region = start >= tile.region_boundary
        first, last = start // tile.element_bytes[region], (end - 1) // tile.element_bytes[region]
        available += last - first + (previous != (region, first))
        previous = (region, last)
    needs = {
        index: min(round_up(zone.size, zone.element) // zone.element for zone in model.zones[index])
        for index in confined
        if index in model.problem.rivals
    }
    for clique in _cliques(model.problem.rivals, needs):
        clique.sort(key=lambda index: -needs[index])
        needed = 0
        for number, index in enumerate(clique, 1):
            if (needed := needed + needs[index]) > available:
                yield Count("elements", None, sorted(clique[:number]), stretches, 1, needed, available)
                return


def _unbroken(problem: Problem, memory: list[Span]) -> list[Span]:
    """`memory` cut wherever no buffer can lie across."""
    cuts = {start for start, _ in problem.ranges} | {problem.tile.region_boundary if problem.tile else 0}
    stretches: list[Span] = []
    for start, end in memory:
        stretches += pairwise(sorted({start, end, *(cut for cut in cuts if start < cut < end)}))
    return stretches


def _cliques(rivals: dict[int, list[int]], needs: dict[int, int]) -> Iterator[list[int]]:
    """Sets of mutual rivals, grown greedily from the buffers that have the most."""

    def by_degree(index: int) -> tuple[int, int]:
        return -len(rivals[index]), index

    for first in sorted(needs, key=by_degree)[:_MAX_CLIQUES]:
        clique, candidates = [first], needs.keys() & rivals[first]
        while candidates:
            clique.append(min(candidates, key=by_degree))
            candidates &= set(rivals[clique[-1]])
        yield clique
