"""Two pigeonhole arguments for divided memory that has enough bytes. Search is exponential on both."""

from collections.abc import Iterator
from itertools import pairwise

from tilewright.allocator.problem import Problem, Span
from tilewright.allocator.result import Count
from tilewright.allocator.solvers.instance import Instance, round_up

_MAX_CLIQUES = 20


def too_few_slots(
    instance: Instance, sizes: dict[int, int], step: int, memory: list[Span]
) -> Iterator[Count]:
    """A count if there are more large buffers than the unbroken stretches of `memory` can hold."""
    stretches = _unbroken(instance.problem, memory)
    unbroken = (index for index in sizes if not instance.problem.buffers[index].gaps)
    order = sorted(unbroken, key=lambda index: -sizes[index])
    for number, index in enumerate(order if len(stretches) > 1 else (), 1):
        if number > (slots := sum((end - start) // sizes[index] for start, end in stretches)):
            yield Count("slots", step, sorted(order[:number]), stretches, 1, number, slots)
            return


def too_few_elements(instance: Instance, confined: list[int], memory: list[Span]) -> Iterator[Count]:
    """Buffers that all conflict with each other need more elements than `memory` touches."""
    tile = instance.problem.tile
    if tile is None:
        return
    stretches = _unbroken(instance.problem, memory)
    available, previous = 0, None
    for start, end in stretches:
        region = start >= tile.region_boundary
        first, last = start // tile.element_bytes[region], (end - 1) // tile.element_bytes[region]
        available += last - first + (previous != (region, first))
        previous = (region, last)
    needs = {
        index: min(round_up(zone.size, zone.element) // zone.element for zone in instance.zones[index])
        for index in confined
        if index in instance.problem.conflicting
    }
    for clique in _cliques(instance.problem.conflicting, needs):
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


def _cliques(conflicting: dict[int, list[int]], needs: dict[int, int]) -> Iterator[list[int]]:
    """Cliques of the conflict graph, grown greedily from the buffers of highest degree."""

    def by_degree(index: int) -> tuple[int, int]:
        return -len(conflicting[index]), index

    for first in sorted(needs, key=by_degree)[:_MAX_CLIQUES]:
        clique, candidates = [first], needs.keys() & conflicting[first]
        while candidates:
            clique.append(min(candidates, key=by_degree))
            candidates &= set(conflicting[clique[-1]])
        yield clique
