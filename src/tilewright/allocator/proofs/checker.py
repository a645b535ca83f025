"""The rules of a valid placement. Shares no logic with the solvers."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from math import inf

from tilewright.allocator.problem import Problem, Span

# A placement with everything at one address has as many overlaps as pairs.
MAX_OVERLAPS = 1000

# The name of each buffer's memory, where a placement gives them.
MemoryNames = Sequence[str | None] | None

# Of some spans: the highest end, the family of that span, and the highest end in any other family.
_Highest = tuple[float, int, float]
_NO_SPANS: _Highest = (-inf, -1, -inf)


@dataclass(frozen=True)
class Violation:
    """A broken rule. docs/reference/allocate.md lists the names that `rule` can have."""

    rule: str
    buffers: tuple[int, ...]
    message: str


def check_spans(
    problem: Problem, recorded: Sequence[set[Span]], memories: MemoryNames = None
) -> list[Violation]:
    """Check a placement as a file records it. Each buffer should have one span, of its own size."""
    violations = []
    addresses = [min(spans)[0] if spans else None for spans in recorded]
    for index, (spans, address) in enumerate(zip(recorded, addresses, strict=True)):
        if address is not None and spans != {(address, address + problem.size_at(index, address))}:
            listed = " and ".join(f"[{start}, {end})" for start, end in sorted(spans)[:4])
            complaint = f"takes one span of {problem.size_at(index, address)} bytes but is given {listed}"
            violations.append(Violation("span", (index,), f"Buffer {problem.name(index)} {complaint}."))
    return violations + check_addresses(problem, addresses, memories)


def check_addresses(
    problem: Problem, addresses: Sequence[int | None], memories: MemoryNames = None
) -> list[Violation]:
    violations = []
    memory_names = [_memory_name(problem, index, memories) for index in range(len(problem.buffers))]
    placed: dict[str | None, dict[int, int]] = {}
    for index, (address, memory_name) in enumerate(zip(addresses, memory_names, strict=True)):
        if address is None or (problem.memories and memory_name is None):
            lack = "address" if address is None else "memory"
            violations.append(Violation("unplaced", (index,), f"Buffer {problem.name(index)} has no {lack}."))
            continue
        placed.setdefault(memory_name, {})[index] = address
        for rule, complaint in broken_rules(problem, index, address, memory_name):
            message = f"Buffer {problem.name(index)} at {_place(address, memory_name)} {complaint}."
            violations.append(Violation(rule, (index,), message))
    violations += _misplaced_aliases(problem, placed)
    roots = {index: root for root in problem.roots for index, _ in problem.family(root)}
    overlaps = (_overlaps(problem, roots, inside, memory_name) for memory_name, inside in placed.items())
    violations += islice(chain.from_iterable(overlaps), MAX_OVERLAPS)
    violations += _shared_elements(problem, placed.get(None, {}))
    return violations


def _memory_name(problem: Problem, index: int, memories: MemoryNames) -> str | None:
    """A placement need not name a buffer's memory if only one is open to it."""
    if not problem.memories:
        return None
    if memories and memories[index] is not None:
        return memories[index]
    names = problem.buffers[index].memories or [memory.name for memory in problem.memories]
    return names[0] if len(names) == 1 else None


def _place(where: object, memory_name: str | None) -> str:
    return str(where) if memory_name is None else f"{where} in {memory_name}"


def _misplaced_aliases(problem: Problem, placed: dict[str | None, dict[int, int]]) -> Iterator[Violation]:
    places = {
        index: (at, memory_name) for memory_name, inside in placed.items() for index, at in inside.items()
    }
    for index, place in sorted(places.items()):
        if (alias := problem.buffers[index].alias) and alias.host in places:
            start, memory_name = places[alias.host]
            if place != (start + alias.offset, memory_name):
                message = (
                    f"Buffer {problem.name(index)} is at {_place(*place)}, but as an alias of "
                    f"{problem.name(alias.host)} it belongs at {_place(start + alias.offset, memory_name)}."
                )
                yield Violation("alias", (min(index, alias.host), max(index, alias.host)), message)


def element_bytes_at(problem: Problem, address: int) -> int:
    return problem.tile.element_bytes[address >= problem.tile.region_boundary] if problem.tile else 1


def broken_rules(
    problem: Problem, index: int, address: int, memory_name: str | None
) -> Iterator[tuple[str, str]]:
    """The rules that concern one buffer alone."""
    buffer, tile = problem.buffers[index], problem.tile
    end = address + problem.size_at(index, address)
    if address % buffer.alignment:
        yield "alignment", f"is not at a multiple of {buffer.alignment}"
    if buffer.pin not in (None, address):
        yield "pin", f"is pinned at {buffer.pin}"
    if memory_name is not None:
        yield from _memory_rules(problem, index, (address, end), memory_name)
    elif not any(low <= address and end <= high for low, high in problem.ranges):
        room = "one usable range" if tile else f"the capacity of {problem.capacity or 0}"
        yield "range", f"ends at {end} and is not inside {room if address >= 0 else 'the memory'}"
    if tile is None:
        return
    if buffer.region1_size is not None and address % element_bytes_at(problem, address):
        yield (
            "stride",
            f"has a stride but does not start on an element of {element_bytes_at(problem, address)}",
        )
    if address < tile.region_boundary < end:
        yield "straddle", f"ends at {end}, across the region boundary at {tile.region_boundary}"
    if buffer.interleaved and address < tile.region_boundary + tile.interleaved_offset:
        yield "interleaved", f"is interleaved but lies below {tile.region_boundary + tile.interleaved_offset}"
    low, high = tile.host_scratch_range
    if buffer.avoids_scratch and max(address, low) < min(end, high):
        yield "host-scratch", f"is needed before or after the run but touches host scratch [{low}, {high})"


def _memory_rules(problem: Problem, index: int, span: Span, memory_name: str) -> Iterator[tuple[str, str]]:
    memories = {memory.name: memory for memory in problem.memories}
    if memory_name not in (allowed := problem.buffers[index].memories or memories):
        yield "memory", f"may lie only in {' or '.join(allowed)}"
    if (memory := memories.get(memory_name)) is None:
        return
    start, end = span
    if start < 0 or end > memory.capacity:
        yield "range", f"ends at {end} and is not inside the capacity of {memory.capacity}"
    for low, high in memory.reserved:
        if start < high and low < end:
            yield "range", f"touches the reserved span [{low}, {high})"


def holdings(problem: Problem, index: int, address: int) -> Iterator[tuple[int, int, int, int]]:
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


def _overlaps(
    problem: Problem, roots: dict[int, int], placed: dict[int, int], memory_name: str | None
) -> Iterator[Violation]:
    """Sweep over time. Live spans that overlap no other are marked in an array, which is quick to search.

    The rest go in a tree, as do the members of a family, which may overlap each other without fault.
    """
    spans = sorted(
        (low, high, index, lower, upper)
        for index, address in placed.items()
        for lower, upper, low, high in holdings(problem, index, address)
    )
    lows = [span[0] for span in spans]
    steps = [span[4] for span in spans] + [span[3] for span in spans]
    live = bytearray(len(spans))
    tree = _LiveSpans(len(spans))
    hosts = {root for index, root in roots.items() if index != root}
    reported = set()
    # The sort is stable, so at each step the ends come before the starts.
    for event in sorted(range(len(steps)), key=steps.__getitem__):
        begins, number = divmod(event, len(spans))
        if not begins:
            if live[number]:
                live[number] = False
            else:
                tree.set(number, _NO_SPANS)
            continue
        low, high, index, step, _ = spans[number]
        limit, family = bisect_left(lows, high), roots[index]
        nearby = _marked(live, max(live.rfind(True, 0, number), 0), limit)
        hits = [spans[other] for other in nearby if low < spans[other][1]]
        hits += [spans[other] for other in tree.ending_above(low, limit, family)]
        if hits or family in hosts:
            tree.set(number, (high, family, -inf))
        else:
            live[number] = True
        for other_low, other_high, other, _, _ in hits:
            pair = (min(index, other), max(index, other))
            if pair not in reported:
                reported.add(pair)
                shared = _place(f"[{max(low, other_low)}, {min(high, other_high)})", memory_name)
                yield Violation("overlap", pair, f"{_both(problem, pair)} both hold {shared} at step {step}.")


class _LiveSpans:
    """A priority search tree over spans, which are numbered in the order of their starts."""

    def __init__(self, count: int) -> None:
        self._leaves = 1 << count.bit_length()
        self._nodes = [_NO_SPANS] * 2 * self._leaves

    def set(self, number: int, value: _Highest) -> None:
        node, nodes = self._leaves + number, self._nodes
        while node and nodes[node] != value:
            nodes[node], sibling = value, nodes[node ^ 1]
            higher, lower = (value, sibling) if value > sibling else (sibling, value)
            value = (higher[0], higher[1], max(higher[2], lower[2 if lower[1] == higher[1] else 0]))
            node //= 2

    def ending_above(self, address: int, limit: int, family: int) -> Iterator[int]:
        """The spans of other families, numbered below `limit`, that end above `address`."""
        pending = [(1, self._leaves)]
        while pending:
            node, width = pending.pop()
            end, owner, other_end = self._nodes[node]
            first = node * width - self._leaves
            if first < limit and (other_end if owner == family else end) > address:
                if width == 1:
                    yield first
                else:
                    pending += [(2 * node + 1, width // 2), (2 * node, width // 2)]


def _marked(marks: bytearray, start: int, end: int) -> Iterator[int]:
    while start := marks.find(True, start, end) + 1:
        yield start - 1


def _shared_elements(problem: Problem, placed: dict[int, int]) -> Iterator[Violation]:
    for pair in problem.conflicts:
        rounded = []
        for index in pair:
            if index in placed and (size := problem.size_at(index, address := placed[index])):
                element = element_bytes_at(problem, address)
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
