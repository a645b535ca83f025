"""The rules of a valid count. Shares no logic with the solvers."""

from bisect import bisect_right
from itertools import combinations
from math import lcm
from typing import NamedTuple

from tilewright.allocator.problem import Problem, Span
from tilewright.allocator.proofs.checker import broken_rules, element_bytes_at, holdings
from tilewright.allocator.result import Count


class _Option(NamedTuple):
    """What a family holds at the count's step, with its root at one legal address."""

    address: int
    period: int
    spans: list[Span]


_Tally = tuple[int, int] | None


def count_is_valid(problem: Problem, count: Count) -> bool:
    """Whether the count's buffers, with their aliases, really need more of its memory than there is."""
    spans_by_memory: dict[str | None, list[Span]] = {memory.name: [] for memory in problem.memories} or {
        None: []
    }
    for position, span in enumerate(count.memory):
        spans_by_memory.setdefault(count.memories[position] if count.memories else None, []).append(span)
    edges = [[edge for span in room for edge in span] for room in spans_by_memory.values()]
    if any(each != sorted(each) for each in edges) or (count.step is None) != (count.unit == "elements"):
        return False
    if len(set(count.buffers).intersection(problem.roots)) < len(count.buffers):
        return False
    options = []
    for root in count.buffers:
        ways = []
        for memory_name, room in spans_by_memory.items():
            ways += (inside := _options(problem, root, memory_name, room, count.step))
            if not all(_is_inside(span, room) for option in inside for span in option.spans):
                return False
        if not ways:
            return True
        options.append(ways)
    tally = {"bytes": _tally_bytes, "slots": _tally_slots, "elements": _tally_elements}[count.unit]
    return (
        tally(problem, count, options) == (count.needed, count.available) and count.needed > count.available
    )


def _is_inside(span: Span, room: list[Span]) -> bool:
    position = bisect_right(room, span[0], key=lambda each: each[0])
    return position > 0 and span[1] <= room[position - 1][1]


def _bytes(spans: list[Span]) -> int:
    return sum(end - start for start, end in spans)


def _tally_bytes(problem: Problem, count: Count, options: list[list[_Option]]) -> _Tally:
    for option in (option for ways in options for option in ways if count.alignment > 1):
        starts = [start for start, _ in option.spans]
        if len(starts) > 1 or any(number % count.alignment for number in (option.period, *starts)):
            return None
    needs = [min(_bytes(option.spans) for option in ways) for ways in options]
    # Only the topmost buffer in each stretch of memory can do without its padding.
    paddings = sorted((-need % count.alignment for need in needs), reverse=True)
    return sum(needs) + sum(paddings[len(count.memory) :]), _bytes(count.memory)


def _tally_slots(problem: Problem, count: Count, options: list[list[_Option]]) -> _Tally:
    slot = min((_bytes(option.spans[:1]) for ways in options for option in ways), default=0)
    return (len(options), sum((end - start) // slot for start, end in count.memory)) if slot else None


def _tally_elements(problem: Problem, count: Count, options: list[list[_Option]]) -> _Tally:
    if problem.tile is None or not set(combinations(sorted(count.buffers), 2)) <= set(problem.conflicts):
        return None
    elements = set()
    for start, end in count.memory:
        while start < end:
            size, boundary = element_bytes_at(problem, start), problem.tile.region_boundary
            elements.add((start < boundary, start // size))
            start = min(start // size * size + size, boundary if start < boundary else end)
    needs = (
        min(-(-_bytes(option.spans) // element_bytes_at(problem, option.address)) for option in ways)
        for ways in options
    )
    return sum(needs), len(elements)


def _options(
    problem: Problem, root: int, memory_name: str | None, room: list[Span], step: int | None
) -> list[_Option]:
    """The family at the first address of each legal run, and at the first that leaves each span of `room`."""
    buffer, tile, family = problem.buffers[root], problem.tile, problem.family(root)
    points = {start for start, _ in problem.ranges}
    points.update(
        end for memory in problem.memories if memory.name == memory_name for _, end in memory.reserved
    )
    period, remainder = _aligning(problem, family)
    periods = {period}
    if tile:
        boundary = tile.region_boundary
        points |= {boundary, boundary + tile.interleaved_offset, tile.host_scratch_range[1]}
        if buffer.region1_size is not None:
            periods = {lcm(period, element) for element in tile.element_bytes}
    if pins := problem.pins(root):
        points = {min(pins)}  # Any other address breaks that pin.
    else:
        reaches = {
            buffer.size,
            buffer.region1_size or 0,
            *(end for _, end in _held(problem, family, 0, step)),
        }
        points |= {end - reach + 1 for _, end in room for reach in reaches}
    return [
        _Option(address, period, _held(problem, family, address, step))
        for address in {point + (remainder - point) % each for point in points for each in periods}
        if not any(
            any(broken_rules(problem, index, address + offset, memory_name)) for index, offset in family
        )
    ]


def _aligning(problem: Problem, family: list[tuple[int, int]]) -> tuple[int, int]:
    """The period of the root's addresses that align all members, and one such address if there is any."""
    period, address = 1, 0
    for alignment, offset in sorted({(problem.buffers[i].alignment, at) for i, at in family}, reverse=True):
        longer = lcm(period, alignment)
        tries = [-offset % alignment] if period == 1 else range(address, longer, period)
        period, address = longer, next((at for at in tries if (at + offset) % alignment == 0), address)
    return period, address


def _held(problem: Problem, family: list[tuple[int, int]], address: int, step: int | None) -> list[Span]:
    if step is None:
        size = problem.size_at(family[0][0], address)
        return [(address, address + size)] if size else []
    spans = sorted(
        (low, high)
        for index, offset in family
        for lower, upper, low, high in holdings(problem, index, address + offset)
        if lower <= step < upper
    )
    union = spans[:1]
    for low, high in spans:
        start, end = union[-1]
        union[-1:] = [(start, max(end, high))] if low <= end else [(start, end), (low, high)]
    return union
