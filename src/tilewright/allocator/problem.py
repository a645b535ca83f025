"""The one problem model behind tile dumps and buffer CSVs. Every interval is half-open."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

# Leaves room to add two addresses in compiled 64-bit code.
ADDRESS_LIMIT = (1 << 62) - 1
MAX_BUFFERS = 2_000_000
# Where the last usable range of an IPU21 tile ends.
CHIP_TOP = 949_168

Span = tuple[int, int]


class Gap(NamedTuple):
    """During steps `[lower, upper)` a buffer holds only its own bytes `[start, end)`."""

    lower: int
    upper: int
    start: int = 0
    end: int = 0


@dataclass(frozen=True, slots=True)
class Buffer:
    """`size` bytes that keep one address during steps `[lower, upper)`.

    A buffer with a `region1_size` starts on an element, and has that size when it lies in region 1.
    """

    label: str
    size: int
    lower: int
    upper: int
    alignment: int = 1
    gaps: tuple[Gap, ...] = ()
    pin: int | None = None
    interleaved: bool = False
    avoids_scratch: bool = False
    region1_size: int | None = None


@dataclass(frozen=True)
class Tile:
    """How a tile's memory is divided. `element_bytes` is indexed by region."""

    region_boundary: int
    element_bytes: tuple[int, int]
    interleaved_offset: int
    host_scratch_range: Span


@dataclass(frozen=True)
class Problem:
    """Buffers and the memory that they must fit.

    A CSV has no `tile` and one range from 0, which ends at `ADDRESS_LIMIT` when it has no capacity.
    `conflicts` are the pairs of buffers, lower index first, that may not share an element.
    """

    buffers: tuple[Buffer, ...]
    ranges: tuple[Span, ...] = ((0, ADDRESS_LIMIT),)
    tile: Tile | None = None
    conflicts: tuple[tuple[int, int], ...] = ()

    @property
    def capacity(self) -> int | None:
        """The end of the last range, or None if memory has no end."""
        top = self.ranges[-1][1]
        return None if top == ADDRESS_LIMIT else top

    @cached_property
    def rivals(self) -> dict[int, list[int]]:
        """For each buffer that has a conflict, the buffers on the other side."""
        rivals: dict[int, list[int]] = {}
        for one, other in self.conflicts:
            rivals.setdefault(one, []).append(other)
            rivals.setdefault(other, []).append(one)
        return rivals

    def size_at(self, index: int, address: int) -> int:
        """The bytes that a buffer takes when it starts at `address`."""
        buffer = self.buffers[index]
        if self.tile and buffer.region1_size is not None and address >= self.tile.region_boundary:
            return buffer.region1_size
        return buffer.size

    def height(self, addresses: Sequence[int]) -> int:
        """The highest end address of a placement."""
        return max((at + self.size_at(index, at) for index, at in enumerate(addresses)), default=0)

    def with_capacity(self, capacity: int | None) -> "Problem":
        start = self.ranges[-1][0]
        top = ADDRESS_LIMIT if capacity is None else capacity
        return replace(self, ranges=(*self.ranges[:-1], (start, top)))

    def subset(self, indices: Sequence[int]) -> "Problem":
        """The problem of these buffers alone. `indices` rise."""
        position = {index: new for new, index in enumerate(indices)}
        conflicts = tuple(
            (position[index], position[rival])
            for index in indices
            for rival in self.rivals.get(index, ())
            if rival > index and rival in position
        )
        return replace(self, buffers=tuple(self.buffers[index] for index in indices), conflicts=conflicts)

    def name(self, index: int) -> str:
        """A buffer's index for a message, with its label where that says something else."""
        label = self.buffers[index].label
        return str(index) if label == str(index) else f"{index} ({label[:40]!r})"
