"""Bounds and proofs by counting bytes: buffers that are alive together need room together."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.allocator.problem import Span, merged
from tilewright.allocator.result import Count
from tilewright.allocator.solvers.model import Model, round_up
from tilewright.allocator.solvers.pigeonholes import too_few_elements, too_few_slots
from tilewright.allocator.solvers.quota import MILLISECOND, Quota
from tilewright.allocator.solvers.verdict import Impossible

# Each memory and each alignment tried costs a sweep over the buffers.
_MAX_MEMORIES = 12
_MAX_ALIGNMENTS = 3
_WORK_PER_BUFFER = 25_000

_Memory = tuple[Span, ...]


class _Crowd(NamedTuple):
    """Of the buffers `confined` to `memory`, what each holds at the step when they need the most."""

    memory: list[Span]
    confined: list[int]
    alignment: int
    step: int
    sizes: dict[int, int]
    needed: int

    @property
    def available(self) -> int:
        return sum(end - start for start, end in self.memory)


def lower_bound(model: Model) -> int:
    """A height below which there is no placement. Every buffer must have a zone."""
    bound = max((min(zone.lowest + zone.size for zone in zones) for zones in model.zones), default=0)
    for crowd in _crowds(model):
        left = crowd.needed
        for start, end in crowd.memory:
            if left > 0:
                bound = max(bound, start + min(left, end - start))
            left -= end - start
    return round_up(bound, model.grain)


def find_count(model: Model) -> Count | None:
    """A count that shows the problem to be infeasible, with as few buffers as were found to do."""
    for index, zones in enumerate(model.zones):
        if not zones:
            buffer = model.problem.buffers[index]
            return Count("bytes", buffer.lower, [index], [], 1, buffer.size, 0)
    counts: list[Count] = []
    for crowd in _crowds(model):
        if crowd.needed > crowd.available:
            counts.append(_too_few_bytes(crowd))
        elif (model.problem.tile or len(model.problem.ranges) > 1) and crowd.alignment == 1:
            counts += too_few_slots(model, crowd.sizes, crowd.step, crowd.memory)
            counts += too_few_elements(model, crowd.confined, crowd.memory)
    simplest = min(counts, key=lambda count: (len(count.buffers), count.unit, count.alignment), default=None)
    return _colliding_pins(model) or simplest


def counted_out(model: Model, quota: Quota) -> Impossible | None:
    """`find_count` as a verdict, with its work counted."""
    quota.spend(MILLISECOND // 2 + _WORK_PER_BUFFER * len(model))
    count = find_count(model)
    return Impossible(count.buffers, count) if count else None


def large_enough_to_drop(model: Model, suspects: list[int]) -> list[int]:
    """Those suspects whose absence would cure every excess of bytes that counting finds."""
    for crowd in _crowds(model) if all(model.zones) else ():
        if crowd.alignment == 1 and (excess := crowd.needed - crowd.available) > 0:
            suspects = [index for index in suspects if crowd.sizes.get(index, 0) >= excess]
    return suspects


def bytes_held(model: Model, index: int, step: int) -> int:
    """The least that a buffer holds at a step, wherever it lies."""
    held = 0
    for lower, upper, head, tail in model.pieces[index]:
        if lower <= step < upper:
            held += min(zone.size for zone in model.zones[index]) - head - tail
    return held


def _crowds(model: Model) -> Iterator[_Crowd]:
    """One for each part of memory to which some buffers are confined, and for each common alignment."""
    by_stretches = defaultdict(list)
    for index, zones in enumerate(model.zones):
        by_stretches[tuple([zone.stretch for zone in zones])].append(index)
    reaches = sorted({merged(stretches) for stretches in by_stretches}, key=lambda spans: (len(spans), spans))
    everywhere = merged(span for reach in reaches for span in reach)
    buffers = model.problem.buffers
    for memory in dict.fromkeys([*reaches[:_MAX_MEMORIES], everywhere]):
        confined = [
            index
            for stretches, indices in by_stretches.items()
            if merged(memory + stretches) == memory
            for index in indices
        ]
        yield _busiest_step(model, confined, memory, 1)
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
            yield _busiest_step(model, aligned, memory, alignment)


def _busiest_step(model: Model, indices: list[int], memory: _Memory, alignment: int) -> _Crowd:
    changes: defaultdict[int, int] = defaultdict(int)
    for index in indices:
        size = min([zone.size for zone in model.zones[index]])
        for lower, upper, head, tail in model.pieces[index]:
            held = round_up(size - head - tail, alignment)
            changes[lower] += held
            changes[upper] -= held
    load = peak = busiest = 0
    for step in sorted(changes):
        load += changes[step]
        if load > peak:
            peak, busiest = load, step
    sizes = {index: held for index in indices if (held := bytes_held(model, index, busiest))}
    needed = _bytes_needed(list(sizes.values()), alignment, len(memory))
    return _Crowd(list(memory), indices, alignment, busiest, sizes, needed)


def _bytes_needed(sizes: list[int], alignment: int, stretches: int) -> int:
    """The topmost buffer in each stretch needs no padding."""
    paddings = sorted((-size % alignment for size in sizes), reverse=True)
    return sum(sizes) + sum(paddings[stretches:])


def _too_few_bytes(crowd: _Crowd) -> Count:
    """A count of only as many of the largest buffers as it takes."""
    order = sorted(crowd.sizes, key=lambda index: (-crowd.sizes[index], index))

    def needed(number: int) -> int:
        return _bytes_needed([crowd.sizes[i] for i in order[:number]], crowd.alignment, len(crowd.memory))

    number = bisect_left(range(len(order)), crowd.available + 1, key=needed)
    buffers = sorted(order[:number])
    return Count("bytes", crowd.step, buffers, crowd.memory, crowd.alignment, needed(number), crowd.available)


def _colliding_pins(model: Model) -> Count | None:
    events = []
    for index, buffer in enumerate(model.problem.buffers):
        if buffer.pin is not None:
            for piece in model.pieces[index]:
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
                return _pinned_together(model, sorted([span[2], other[2]]), step)
        insort(live, span)
    return None


def _pinned_together(model: Model, pair: list[int], step: int) -> Count:
    spans = [
        (zone.lowest + head, zone.lowest + zone.size - tail)
        for index in pair
        for zone in model.zones[index][:1]
        for lower, upper, head, tail in model.pieces[index]
        if lower <= step < upper
    ]
    needed, available = (sum(end - start for start, end in each) for each in (spans, merged(spans)))
    return Count("bytes", step, pair, list(merged(spans)), 1, needed, available)
