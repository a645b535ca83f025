"""Reducing a problem to one without aliases or named memories, which is what the solvers take.

A family becomes one buffer, with gaps where no member holds a byte. Memories are laid end to end in one
address space, the cheapest first, so that a lower address never costs more.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, lcm

from tilewright.allocator.problem import ADDRESS_LIMIT, Buffer, Gap, Placement, Problem, Span
from tilewright.allocator.result import Count
from tilewright.allocator.solvers.instance import round_up
from tilewright.allocator.solvers.union import union
from tilewright.errors import TilewrightError


@dataclass(frozen=True)
class Normalized:
    """`problem` has a buffer for each root of `source`. `extents` has each memory's span, in order."""

    source: Problem
    problem: Problem
    extents: dict[str, Span]

    def subset(self, indices: Sequence[int]) -> "Normalized":
        problem = self.problem.subset(indices)
        source = problem if self.source is self.problem else self.source.subset(self.members(indices))
        return Normalized(source, problem, self.extents)

    def with_capacity(self, capacity: int) -> "Normalized":
        return Normalized(
            self.source.with_capacity(capacity), self.problem.with_capacity(capacity), self.extents
        )

    def roots(self, indices: Sequence[int]) -> list[int]:
        return [self.source.roots[index] for index in indices]

    def members(self, indices: Sequence[int]) -> list[int]:
        """The indices in `source` of these buffers and their aliases."""
        return self.source.with_aliases(self.roots(indices))

    def is_pinned(self, index: int) -> bool:
        return bool(self.source.pins(self.source.roots[index]))

    def placement(self, addresses: list[int]) -> Placement:
        """The source's placement, from the normalized problem's."""
        if self.source is self.problem:
            return Placement(addresses)
        count = len(self.source.buffers)
        local, names = [0] * count, [""] * count
        for root, address in zip(self.source.roots, addresses, strict=True):
            name, base = self._memory_at(address)
            for index, offset in self.source.family(root):
                local[index], names[index] = address - base + offset, name
        return Placement(local, names if self.extents else None)

    def count(self, count: Count) -> Count:
        """The same count in the source's terms."""
        memory_names = [self._memory_at(start) for start, _ in count.memory]
        spans = [
            (start - base, end - base)
            for (start, end), (_, base) in zip(count.memory, memory_names, strict=True)
        ]
        names = [name for name, _ in memory_names] if self.extents else None
        return replace(count, buffers=self.roots(count.buffers), memory=spans, memories=names)

    def _memory_at(self, address: int) -> tuple[str, int]:
        memory_names = ((name, base) for name, (base, _) in reversed(self.extents.items()) if base <= address)
        return next(memory_names, ("", 0))


def normalize(source: Problem) -> Normalized:
    if not source.memories and len(source.roots) == len(source.buffers):
        return Normalized(source, source, {})
    buffers = [_merge_family(source, root) for root in source.roots]
    if not source.memories:
        return Normalized(source, replace(source, buffers=tuple(buffers)), {})
    # A memory that starts on a multiple of this aligns as if it started at 0.
    unit = lcm(*{each.alignment for each in buffers}, gcd(*(each.size for each in buffers)) or 1)
    extents, base = {}, 0
    ranges: list[Span] = []
    for memory in sorted(source.memories, key=lambda memory: memory.cost):
        extents[memory.name] = (base, base + memory.capacity)
        ranges += [(base + start, base + end) for start, end in memory.ranges]
        base = round_up(base + memory.capacity + 1, unit)
    if base + sum(each.size + each.alignment + (each.pin or 0) for each in buffers) >= ADDRESS_LIMIT:
        raise TilewrightError(
            "memories: their capacities, the buffers' sizes and a common multiple of all alignments add up "
            "to 2^62 or more. Use larger units, or fewer different alignments."
        )
    if len(extents) > 1:
        buffers = [_confined(buffer, extents, (base, ADDRESS_LIMIT)) for buffer in buffers]
    return Normalized(source, Problem(tuple(buffers), tuple(ranges)), extents)


def _confined(buffer: Buffer, extents: dict[str, Span], beyond: Span) -> Buffer:
    """Restrict a buffer to its memories, and to the span `beyond` them, where first fit overflows."""
    if buffer.within == () or (buffer.pin is None and not buffer.memories):
        return buffer
    allowed = [extent for name, extent in extents.items() if name in buffer.memories or not buffer.memories]
    if buffer.pin is None:
        return replace(buffer, within=(*allowed, beyond))
    if len(allowed) == 1:
        return replace(buffer, pin=allowed[0][0] + buffer.pin, within=tuple(allowed))
    spans = [(base + buffer.pin, min(base + buffer.pin + buffer.size, end)) for base, end in allowed]
    return replace(buffer, pin=None, within=(*spans, beyond))


def _merge_family(source: Problem, root: int) -> Buffer:
    """One buffer for a family. If its members' constraints contradict each other, it has no legal span."""
    if len(family := source.family(root)) == 1:
        return source.buffers[root]
    members = [(source.buffers[index], offset) for index, offset in family]
    whole = source.buffers[root]
    pins = source.pins(root)
    allowed_sets = [each.memories for each, _ in members if each.memories]
    memories = tuple(set.intersection(*map(set, allowed_sets))) if allowed_sets else ()
    alignment, phase = _common_alignment(members)
    possible = len(pins) < 2 and bool(memories) == bool(allowed_sets) and phase is not None
    held = union(
        [
            (lower, upper, offset + head, offset + each.size - tail)
            for each, offset in members
            for lower, upper, head, tail in each.pieces()
        ]
    )
    first = last = held[0][0] if held else whole.lower
    gaps = []
    for lower, upper, start, end in held:
        if last < lower:
            gaps.append(Gap(last, lower))
        if end - start < whole.size:
            gaps.append(Gap(lower, upper, start, end))
        last = max(last, upper)
    return replace(
        whole,
        lower=first,
        upper=last,
        gaps=tuple(gaps),
        alignment=alignment,
        phase=phase or 0,
        pin=min(pins, default=None),
        memories=tuple(sorted(memories)),
        accesses=sum(each.weight for each, _ in members),
        within=None if possible else (),
    )


def _common_alignment(members: list[tuple[Buffer, int]]) -> tuple[int, int | None]:
    """The modulus and the remainder of the root's addresses that align every member, if there are any."""
    modulus, phase = 1, 0
    for each, offset in members:
        shared, miss = gcd(modulus, each.alignment), -(phase + offset) % each.alignment
        if miss % shared:
            return 1, None
        factor = each.alignment // shared
        phase += modulus * (miss // shared * pow(modulus // shared, -1, factor) % factor)
        modulus *= factor
        if modulus >= ADDRESS_LIMIT >> 22:
            raise TilewrightError(
                f"The aliases around {each.label} have alignments with no common multiple under 2^40. "
                "Give them powers of two."
            )
    return modulus, phase
