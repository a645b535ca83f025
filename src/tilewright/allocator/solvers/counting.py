"""Bounds and proofs by counting bytes: buffers that are alive together need room together."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tilewright.allocator.problem import Span, merged
from tilewright.allocator.result import Count
from tilewright.allocator.solvers.decision import Impossible
from tilewright.allocator.solvers.instance import Instance, round_up
from tilewright.allocator.solvers.limits import MILLISECOND, WorkLimit
from tilewright.allocator.solvers.pigeonholes import too_few_elements, too_few_slots

# Each memory and each alignment tried costs a sweep over the buffers.
_MAX_MEMORIES = 12
_MAX_ALIGNMENTS = 3
_WORK_PER_BUFFER = 25_000


class _PeakLoad(NamedTuple):
    """The step at which the buffers `confined` to `memory` need the most, and what each holds then."""

    memory: list[Span]
    confined: list[int]
    alignment: int
    step: int
    sizes: dict[int, int]
    needed: int

    @property
    def available(self) -> int:
        return sum(end - start for start, end in self.memory)


def lower_bound(instance: Instance) -> int:
    """A height below which there is no placement. Every buffer must have a zone."""
    bound = max((min(zone.lowest + zone.size for zone in zones) for zones in instance.zones), default=0)
    for peak_load in _peak_loads(instance):
        left = peak_load.needed
        for start, end in peak_load.memory:
            if left > 0:
                bound = max(bound, start + min(left, end - start))
            left -= end - start
    return round_up(bound, instance.granularity)


def find_count(instance: Instance) -> Count | None:
    """A count that proves the problem infeasible, with the fewest buffers found."""
    for index, zones in enumerate(instance.zones):
        if not zones:
            buffer = instance.problem.buffers[index]
            return Count("bytes", buffer.lower, [index], [], 1, buffer.size, 0)
    counts: list[Count] = []
    for peak_load in _peak_loads(instance):
        if peak_load.needed > peak_load.available:
            counts.append(_too_few_bytes(peak_load))
        elif (instance.problem.tile or len(instance.problem.ranges) > 1) and peak_load.alignment == 1:
            counts += too_few_slots(instance, peak_load.sizes, peak_load.step, peak_load.memory)
            counts += too_few_elements(instance, peak_load.confined, peak_load.memory)
    simplest = min(counts, key=lambda count: (len(count.buffers), count.unit, count.alignment), default=None)
    return _colliding_pins(instance) or simplest


def refute_by_counting(instance: Instance, limit: WorkLimit) -> Impossible | None:
    """`find_count` as a decision, charged to the work limit."""
    limit.spend(MILLISECOND // 2 + _WORK_PER_BUFFER * len(instance))
    count = find_count(instance)
    return Impossible(count.buffers, count) if count else None


def large_enough_to_drop(instance: Instance, suspects: list[int]) -> list[int]:
    """The suspects that are large enough for their removal to end every excess of bytes."""
    for peak_load in _peak_loads(instance) if all(instance.zones) else ():
        if peak_load.alignment == 1 and (excess := peak_load.needed - peak_load.available) > 0:
            suspects = [index for index in suspects if peak_load.sizes.get(index, 0) >= excess]
    return suspects


def bytes_held(instance: Instance, index: int, step: int) -> int:
    """The least that a buffer holds at a step, wherever it lies."""
    held = 0
    for lower, upper, head, tail in instance.pieces[index]:
        if lower <= step < upper:
            held += min(zone.size for zone in instance.zones[index]) - head - tail
    return held


def heaviest_step(loads: Iterable[tuple[int, int, int]]) -> tuple[int, int]:
    """The first step at which loads of (lower, upper, bytes) add up to the most, and that sum."""
    changes: defaultdict[int, int] = defaultdict(int)
    for lower, upper, held in loads:
        changes[lower] += held
        changes[upper] -= held
    load = peak = busiest = 0
    for step in sorted(changes):
        load += changes[step]
        if load > peak:
            peak, busiest = load, step
    return busiest, peak


def _peak_loads(instance: Instance) -> Iterator[_PeakLoad]:
    """One for each part of memory to which some buffers are confined, and for each common alignment."""
    by_stretches = defaultdict(list)
    for index, zones in enumerate(instance.zones):
        by_stretches[tuple([zone.stretch for zone in zones])].append(index)
    reaches = sorted({merged(stretches) for stretches in by_stretches}, key=lambda spans: (len(spans), spans))
    everywhere = merged(span for reach in reaches for span in reach)
    buffers = instance.problem.buffers
    for memory in dict.fromkeys([*reaches[:_MAX_MEMORIES], everywhere]):
        confined = [
            index
            for stretches, indices in by_stretches.items()
            if merged(memory + stretches) == memory
            for index in indices
        ]
        yield _busiest_step(instance, confined, memory, 1)
        padded = Counter(
            each.alignment for index in confined if (each := buffers[index]).size % each.alignment
        )
        for alignment, _ in padded.most_common(_MAX_ALIGNMENTS):
            aligned = [
                index
                for index in confined
                if (each := buffers[index]).alignment % alignment == each.phase % alignment == 0
                and not each.gaps
            ]
            yield _busiest_step(instance, aligned, memory, alignment)


def _busiest_step(
    instance: Instance, indices: list[int], memory: tuple[Span, ...], alignment: int
) -> _PeakLoad:
    loads = (
        (lower, upper, round_up(size - head - tail, alignment))
        for index in indices
        for size in [min([zone.size for zone in instance.zones[index]])]
        for lower, upper, head, tail in instance.pieces[index]
    )
    busiest, _ = heaviest_step(loads)
    sizes = {index: held for index in indices if (held := bytes_held(instance, index, busiest))}
    needed = _bytes_needed(list(sizes.values()), alignment, len(memory))
    return _PeakLoad(list(memory), indices, alignment, busiest, sizes, needed)


def _bytes_needed(sizes: list[int], alignment: int, stretches: int) -> int:
    """The topmost buffer in each stretch needs no padding."""
    paddings = sorted((-size % alignment for size in sizes), reverse=True)
    return sum(sizes) + sum(paddings[stretches:])


def _too_few_bytes(peak_load: _PeakLoad) -> Count:
    """A count with the fewest of the largest buffers that exceed the memory."""
    order = sorted(peak_load.sizes, key=lambda index: (-peak_load.sizes[index], index))

    def needed(number: int) -> int:
        return _bytes_needed(
            [peak_load.sizes[i] for i in order[:number]], peak_load.alignment, len(peak_load.memory)
        )

    number = bisect_left(range(len(order)), peak_load.available + 1, key=needed)
    buffers = sorted(order[:number])
    return Count(
        "bytes",
        peak_load.step,
        buffers,
        peak_load.memory,
        peak_load.alignment,
        needed(number),
        peak_load.available,
    )


def _colliding_pins(instance: Instance) -> Count | None:
    events = []
    for index, buffer in enumerate(instance.problem.buffers):
        if buffer.pin is not None:
            for piece in instance.pieces[index]:
                span = (buffer.pin + piece.head, buffer.pin + buffer.size - piece.tail, index)
                events += [(piece.lower, True, span), (piece.upper, False, span)]
    live: list[tuple[int, int, int]] = []
    for step, begins, span in sorted(events):
        position = bisect_left(live, span)
        if not begins:
            del live[position]
            continue
        for other in live[max(position - 1, 0) : position + 1]:
            if other[0] < span[1] and span[0] < other[1]:
                return _pinned_together(instance, sorted([span[2], other[2]]), step)
        insort(live, span)
    return None


def _pinned_together(instance: Instance, pair: list[int], step: int) -> Count:
    spans = [
        (zone.lowest + head, zone.lowest + zone.size - tail)
        for index in pair
        for zone in instance.zones[index][:1]
        for lower, upper, head, tail in instance.pieces[index]
        if lower <= step < upper
    ]
    needed, available = (sum(end - start for start, end in each) for each in (spans, merged(spans)))
    return Count("bytes", step, pair, list(merged(spans)), 1, needed, available)
