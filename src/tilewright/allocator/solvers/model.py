"""A problem as the solvers see it: where each buffer may start, and what it holds when.

The checker reads the rules for itself and uses nothing from here.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import gcd, inf, lcm
from typing import NamedTuple

from tilewright.allocator.problem import Buffer, Problem, Span


class Zone(NamedTuple):
    """A buffer may start at each multiple of `alignment` from `lowest` to `highest`, both included."""

    lowest: int
    highest: int
    alignment: int
    size: int
    element: int
    stretch: Span


class Piece(NamedTuple):
    """During steps `[lower, upper)` a buffer holds all but its first `head` and last `tail` bytes."""

    lower: int
    upper: int
    head: int
    tail: int


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


def round_down(value: int, multiple: int) -> int:
    return value - value % multiple


@dataclass(frozen=True, eq=False)
class Model:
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
                each.pin,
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
        """What each buffer holds, in time order. One that never holds a byte has no pieces."""
        return [tuple(pieces_of(buffer)) for buffer in self.problem.buffers]

    @cached_property
    def bulk(self) -> int:
        """The size of the problem to a solver, for which each gap is like a further buffer."""
        return max(len(self), sum(map(len, self.pieces)))

    @cached_property
    def parts(self) -> list[list[int]]:
        """Sets of buffers that neither meet nor conflict with those of any other set."""
        buffers, rivals = self.problem.buffers, self.problem.rivals
        parts: list[list[int]] = []
        horizon = -inf
        for index in sorted(range(len(buffers)), key=lambda index: buffers[index].lower):
            if buffers[index].lower >= horizon:
                parts.append([])
            parts[-1].append(index)
            horizon = max(horizon, buffers[index].upper)
            for rival in rivals.get(index, ()):
                horizon = max(horizon, buffers[rival].lower + 1)
        return [sorted(part) for part in parts]

    def subset(self, indices: list[int]) -> "Model":
        return self if len(indices) == len(self) else Model(self.problem.subset(indices))

    @cached_property
    def grain(self) -> int:
        """A number that divides every address and end in a placement that nothing can drop in."""
        numbers = {size for zones in self.zones for zone in zones for size in (zone.lowest, zone.size)}
        numbers.update(edge for pieces in self.pieces for piece in pieces for edge in piece[2:])
        if self.problem.tile and self.problem.conflicts:
            numbers.update(self.problem.tile.element_bytes)
        alignments = {zone.alignment for zones in self.zones for zone in zones}
        grain = gcd(*numbers) or 1
        while coarse := [alignment for alignment in alignments if grain % alignment and alignment % grain]:
            grain = gcd(grain, *coarse)
        return grain


def stretches(problem: Problem, buffer: Buffer) -> Iterator[tuple[int, int, int]]:
    """The unbroken stretches of memory open to a buffer, whatever its size, as (start, end, region)."""
    tile = problem.tile
    for start, end in problem.ranges:
        if tile is None:
            yield start, end, 0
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
        lowest, highest = round_up(lowest, alignment), round_down(highest, alignment)
        if lowest <= highest:
            yield Zone(lowest, highest, alignment, size, element, (start, end))


def pieces_of(buffer: Buffer) -> Iterator[Piece]:
    if not (buffer.size or buffer.region1_size):
        return
    step = buffer.lower
    for gap in buffer.gaps:
        if step < gap.lower:
            yield Piece(step, gap.lower, 0, 0)
        if gap.lower < gap.upper and gap.start < gap.end:
            yield Piece(gap.lower, gap.upper, gap.start, buffer.size - gap.end)
        step = gap.upper
    if step < buffer.upper:
        yield Piece(step, buffer.upper, 0, 0)
