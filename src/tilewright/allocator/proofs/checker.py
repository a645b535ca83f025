"""The rules of a valid placement, and of a valid count. Shares no logic with the solvers."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, pairwise
from math import lcm

from tilewright.allocator.problem import Problem, Span
from tilewright.allocator.result import Count

# A placement with everything at one address has as many overlaps as pairs.
MAX_OVERLAPS = 1000


@dataclass(frozen=True)
class Violation:
    """A broken rule. docs/allocate.md lists the names that `rule` can have."""

    rule: str
    buffers: tuple[int, ...]
    message: str


def check_spans(problem: Problem, recorded: Sequence[set[Span]]) -> list[Violation]:
    """Check a placement as a file records it: the spans given for each buffer, of which one is right."""
    violations = []
    addresses = [min(spans)[0] if spans else None for spans in recorded]
    for index, (spans, address) in enumerate(zip(recorded, addresses, strict=True)):
        if address is not None and spans != {(address, address + problem.size_at(index, address))}:
            listed = " and ".join(f"[{start}, {end})" for start, end in sorted(spans)[:4])
            complaint = f"takes one span of {problem.size_at(index, address)} bytes but is given {listed}"
            violations.append(Violation("span", (index,), f"Buffer {problem.name(index)} {complaint}."))
    return violations + check_addresses(problem, addresses)


def check_addresses(problem: Problem, addresses: Sequence[int | None]) -> list[Violation]:
    violations = []
    placed = {}
    for index, address in zip(range(len(problem.buffers)), addresses, strict=True):
        if address is None:
            violations.append(
                Violation("unplaced", (index,), f"Buffer {problem.name(index)} has no address.")
            )
            continue
        placed[index] = address
        for rule, complaint in _broken_rules(problem, index, address):
            message = f"Buffer {problem.name(index)} at {address} {complaint}."
            violations.append(Violation(rule, (index,), message))
    violations += islice(_overlaps(problem, placed), MAX_OVERLAPS)
    violations += _shared_elements(problem, placed)
    return violations


def _element_bytes(problem: Problem, address: int) -> int:
    return problem.tile.element_bytes[address >= problem.tile.region_boundary] if problem.tile else 1


def _broken_rules(problem: Problem, index: int, address: int) -> Iterator[tuple[str, str]]:
    """The rules that concern one buffer alone."""
    buffer, tile = problem.buffers[index], problem.tile
    end = address + problem.size_at(index, address)
    if address % buffer.alignment:
        yield "alignment", f"is not at a multiple of {buffer.alignment}"
    if buffer.pin not in (None, address):
        yield "pin", f"is pinned at {buffer.pin}"
    if not any(low <= address and end <= high for low, high in problem.ranges):
        room = "one usable range" if tile else f"the capacity of {problem.capacity or 0}"
        yield "range", f"ends at {end} and is not inside {room if address >= 0 else 'the memory'}"
    if tile is None:
        return
    if buffer.region1_size is not None and address % _element_bytes(problem, address):
        yield "stride", f"has a stride but does not start on an element of {_element_bytes(problem, address)}"
    if address < tile.region_boundary < end:
        yield "straddle", f"ends at {end}, across the region boundary at {tile.region_boundary}"
    if buffer.interleaved and address < tile.region_boundary + tile.interleaved_offset:
        yield "interleaved", f"is interleaved but lies below {tile.region_boundary + tile.interleaved_offset}"
    low, high = tile.host_scratch_range
    if buffer.avoids_scratch and max(address, low) < min(end, high):
        yield "host-scratch", f"is needed before or after the run but touches host scratch [{low}, {high})"


def _holdings(problem: Problem, index: int, address: int) -> Iterator[tuple[int, int, int, int]]:
    """What a buffer holds, as (first step, end step, first byte, end byte), leaving out the empty."""
    buffer = problem.buffers[index]
    end = address + problem.size_at(index, address)
    edges = [buffer.lower, *(step for gap in buffer.gaps for step in (gap.lower, gap.upper)), buffer.upper]
    for number, (lower, upper) in enumerate(pairwise(edges)):
        low, high = address, end
        if number % 2:
            gap = buffer.gaps[number // 2]
            low, high = address + gap.start, address + gap.end
        if lower < upper and low < high:
            yield lower, upper, low, high


def _overlaps(problem: Problem, placed: dict[int, int]) -> Iterator[Violation]:
    """Sweep over time, marking which spans are live. Those that overlap a live one are kept aside."""
    spans = sorted(
        (low, high, index, lower, upper)
        for index, address in placed.items()
        for lower, upper, low, high in _holdings(problem, index, address)
    )
    lows = [span[0] for span in spans]
    steps = [span[4] for span in spans] + [span[3] for span in spans]
    live = bytearray(len(spans))
    aside: dict[int, None] = {}
    reported = set()
    # The sort is stable, so at each step the ends come before the starts.
    for event in sorted(range(len(steps)), key=steps.__getitem__):
        begins, number = divmod(event, len(spans))
        if not begins:
            live[number] = False
            aside.pop(number, None)
            continue
        low, high, index, step, _ = spans[number]
        nearby = _marked(live, max(live.rfind(True, 0, number), 0), bisect_left(lows, high))
        hits = [
            spans[other] for other in (*nearby, *aside) if spans[other][0] < high and low < spans[other][1]
        ]
        if hits:
            aside[number] = None
        else:
            live[number] = True
        for other_low, other_high, other, _, _ in hits:
            if (pair := (min(index, other), max(index, other))) not in reported:
                reported.add(pair)
                shared = f"[{max(low, other_low)}, {min(high, other_high)})"
                yield Violation("overlap", pair, f"{_both(problem, pair)} both hold {shared} at step {step}.")


def _marked(marks: bytearray, start: int, end: int) -> Iterator[int]:
    while start := marks.find(True, start, end) + 1:
        yield start - 1


def _shared_elements(problem: Problem, placed: dict[int, int]) -> Iterator[Violation]:
    for pair in problem.conflicts:
        rounded = []
        for index in pair:
            if index in placed and (size := problem.size_at(index, address := placed[index])):
                element = _element_bytes(problem, address)
                rounded.append(
                    (address // element * element, ((address + size - 1) // element + 1) * element)
                )
        if len(rounded) == 2:
            low, high = max(span[0] for span in rounded), min(span[1] for span in rounded)
            if low < high:
                message = f"{_both(problem, pair)} conflict but share the elements at [{low}, {high})."
                yield Violation("conflict", pair, message)


def _both(problem: Problem, pair: tuple[int, int]) -> str:
    return f"Buffers {problem.name(pair[0])} and {problem.name(pair[1])}"


def count_is_valid(problem: Problem, count: Count) -> bool:
    """Whether the count's buffers really need more of its memory than there is."""
    edges = [edge for span in count.memory for edge in span]
    if edges != sorted(edges) or len(set(count.buffers)) < len(count.buffers):
        return False
    options = []
    for index in count.buffers:
        spans = [_held(problem, index, at, count.step) for at in _telling_addresses(problem, index, count)]
        if not spans:
            return True
        if not all(_is_inside(span, count) for span in spans):
            return False
        options.append(spans)
    tally = {"bytes": _tally_bytes, "slots": _tally_slots, "elements": _tally_elements}[count.unit]
    if (count.step is None) != (count.unit == "elements"):
        return False
    return (
        tally(problem, count, options) == (count.needed, count.available) and count.needed > count.available
    )


def _tally_bytes(problem: Problem, count: Count, options: list[list[Span]]) -> tuple[int, int] | None:
    buffers = [problem.buffers[index] for index in count.buffers]
    if count.alignment > 1 and any(buffer.alignment % count.alignment or buffer.gaps for buffer in buffers):
        return None
    needs = [min(end - start for start, end in spans) for spans in options]
    # Only the topmost buffer in each stretch of memory can do without its padding.
    paddings = sorted((-need % count.alignment for need in needs), reverse=True)
    return sum(needs) + sum(paddings[len(count.memory) :]), sum(end - start for start, end in count.memory)


def _tally_slots(problem: Problem, count: Count, options: list[list[Span]]) -> tuple[int, int] | None:
    slot = min((end - start for spans in options for start, end in spans), default=0)
    return (len(options), sum((end - start) // slot for start, end in count.memory)) if slot else None


def _tally_elements(problem: Problem, count: Count, options: list[list[Span]]) -> tuple[int, int] | None:
    if problem.tile is None or not set(combinations(sorted(count.buffers), 2)) <= set(problem.conflicts):
        return None
    elements = set()
    for start, end in count.memory:
        while start < end:
            size, boundary = _element_bytes(problem, start), problem.tile.region_boundary
            elements.add((start < boundary, start // size))
            start = min(start // size * size + size, boundary if start < boundary else end)
    needs = (
        min(-((start - end) // _element_bytes(problem, start)) for start, end in spans) for spans in options
    )
    return sum(needs), len(elements)


def _held(problem: Problem, index: int, address: int, step: int | None) -> Span:
    if step is None:
        return address, address + problem.size_at(index, address)
    holdings = _holdings(problem, index, address)
    return next(((low, high) for lower, upper, low, high in holdings if lower <= step < upper), (0, 0))


def _is_inside(span: Span, count: Count) -> bool:
    return span[0] == span[1] or any(start <= span[0] and span[1] <= end for start, end in count.memory)


def _telling_addresses(problem: Problem, index: int, count: Count) -> list[int]:
    """Legal addresses that include the first of each run, and the first to pass each edge of the memory."""
    buffer, tile = problem.buffers[index], problem.tile
    points = {buffer.pin or 0, *(start for start, _ in problem.ranges)}
    steps = {buffer.alignment}
    if tile:
        boundary = tile.region_boundary
        points |= {boundary, boundary + tile.interleaved_offset, tile.host_scratch_range[1]}
        if buffer.region1_size is not None:
            steps = {lcm(buffer.alignment, element) for element in tile.element_bytes}
    reaches = {buffer.size, buffer.region1_size or 0, *(gap.end for gap in buffer.gaps)}
    points |= {end - reach + 1 for _, end in count.memory for reach in reaches}
    candidates = {-(-point // step) * step for point in points for step in steps}
    return [address for address in candidates if not any(_broken_rules(problem, index, address))]
