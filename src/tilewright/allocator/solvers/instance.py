"""A normalized problem as the solvers see it: each buffer's legal addresses, and what it holds when.

The checker interprets the rules independently, and uses nothing from here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, inf, lcm
from typing import NamedTuple

from tilewright.allocator.problem import Buffer, Piece, Problem, Span


class Zone(NamedTuple):
    """A buffer may start at `lowest` and at each step of `alignment` from there, up to `highest`."""

    lowest: int
    highest: int
    alignment: int
    size: int
    element: int
    stretch: Span


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


def round_down(value: int, multiple: int) -> int:
    return value - value % multiple


@dataclass(frozen=True, eq=False)
class Instance:
    problem: Problem

    def __len__(self) -> int:
        return len(self.problem.buffers)

    @cached_property
    def zones(self) -> list[tuple[Zone, ...]]:
        """Each buffer's legal addresses, in rising order."""
        known: dict[tuple[object, ...], tuple[Zone, ...]] = {}
        zones = []
        for each in self.problem.buffers:
            kind = (
                each.size,
                each.alignment,
                each.phase,
                each.pin,
                each.within,
                each.interleaved,
                each.avoids_scratch,
                each.region1_size,
            )
            if kind not in known:
                known[kind] = tuple(_zones(self.problem, each))
            zones.append(known[kind])
        return zones

    @cached_property
    def pieces(self) -> list[tuple[Piece, ...]]:
        """What each buffer holds, in time order. A family may hold several pieces in the same steps."""
        return [tuple(buffer.pieces()) for buffer in self.problem.buffers]

    @cached_property
    def has_windows(self) -> bool:
        return any(piece.head or piece.tail for pieces in self.pieces for piece in pieces)

    def without_windows(self) -> "Instance":
        """A stricter problem, in which a buffer holds all of its bytes or none."""
        buffers = tuple(
            replace(each, gaps=tuple(gap for gap in each.gaps if gap.start == gap.end))
            for each in self.problem.buffers
        )
        return Instance(replace(self.problem, buffers=buffers))

    @cached_property
    def is_plain(self) -> bool:
        """Whether any buffer may lie at any multiple of its alignment, in one range from 0."""
        problem = self.problem
        free = all(each.pin is None and each.within is None and not each.phase for each in problem.buffers)
        return free and problem.tile is None and problem.ranges[-1][0] == 0

    @cached_property
    def unit(self) -> int:
        """The common divisor of all addresses at which held bytes start. Padding up to it is unusable."""
        steps = {
            step
            for zones in self.zones
            for zone in zones
            if zone.size
            for step in (zone.lowest, zone.alignment)
        }
        return 1 if self.has_windows else gcd(*steps) or 1

    @cached_property
    def piece_count(self) -> int:
        """The size of the problem to a solver, for which each piece counts as a buffer."""
        return max(len(self), sum(map(len, self.pieces)))

    @cached_property
    def parts(self) -> list[list[int]]:
        """Independent subproblems: no buffer overlaps in time or conflicts with one of another part."""
        buffers, conflicting = self.problem.buffers, self.problem.conflicting
        parts: list[list[int]] = []
        horizon = -inf
        for index in sorted(range(len(buffers)), key=lambda index: buffers[index].lower):
            if buffers[index].lower >= horizon:
                parts.append([])
            parts[-1].append(index)
            horizon = max(horizon, buffers[index].upper)
            for other in conflicting.get(index, ()):
                horizon = max(horizon, buffers[other].lower + 1)
        return [sorted(part) for part in parts]

    def subset(self, indices: list[int]) -> "Instance":
        return self if len(indices) == len(self) else Instance(self.problem.subset(indices))

    @cached_property
    def granularity(self) -> int:
        """A divisor of every address and end in any placement in which no buffer can move down."""
        numbers = {size for zones in self.zones for zone in zones for size in (zone.lowest, zone.size)}
        numbers.update(edge for pieces in self.pieces for piece in pieces for edge in piece[2:])
        if self.problem.tile and self.problem.conflicts:
            numbers.update(self.problem.tile.element_bytes)
        alignments = {zone.alignment for zones in self.zones for zone in zones}
        granularity = gcd(*numbers) or 1
        while coarse := [
            alignment for alignment in alignments if granularity % alignment and alignment % granularity
        ]:
            granularity = gcd(granularity, *coarse)
        return granularity


def stretches(problem: Problem, buffer: Buffer) -> Iterator[tuple[int, int, int]]:
    """The unbroken stretches of memory open to a buffer, whatever its size, as (start, end, region)."""
    tile = problem.tile
    for start, end in problem.ranges:
        if tile is None:
            for low, high in ((start, end),) if buffer.within is None else buffer.within:
                if max(start, low) <= min(end, high):
                    yield max(start, low), min(end, high), 0
            continue
        boundary = tile.region_boundary
        if buffer.interleaved:
            parts = [(max(start, boundary + tile.interleaved_offset), end, 1)]
        else:
            parts = [(start, min(end, boundary), 0), (max(start, boundary), end, 1)]
        scratch_start, scratch_end = tile.host_scratch_range
        for low, high, region in parts:
            kept = [(low, high)]
            if buffer.avoids_scratch and scratch_start < scratch_end and _size(buffer, region):
                kept = [(low, min(high, scratch_start)), (max(low, scratch_end), high)]
            yield from ((first, last, region) for first, last in kept if first <= last)


def _size(buffer: Buffer, region: int) -> int:
    return buffer.size if region == 0 or buffer.region1_size is None else buffer.region1_size


def _zones(problem: Problem, buffer: Buffer) -> Iterator[Zone]:
    tile = problem.tile
    for start, end, region in stretches(problem, buffer):
        element = tile.element_bytes[region] if tile else 1
        alignment = buffer.alignment if buffer.region1_size is None else lcm(buffer.alignment, element)
        size = _size(buffer, region)
        lowest, highest = start, end - size
        if tile and region == 0:
            highest = min(highest, tile.region_boundary - 1)
        if buffer.pin is not None:
            lowest, highest = max(lowest, buffer.pin), min(highest, buffer.pin)
        lowest += (buffer.phase - lowest) % alignment
        highest -= (highest - buffer.phase) % alignment
        if lowest <= highest:
            yield Zone(lowest, highest, alignment, size, element, (start, end))
