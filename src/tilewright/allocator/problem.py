"""The one problem model behind every format. Every interval is half-open."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

# Leaves room to add two addresses in compiled 64-bit code.
ADDRESS_LIMIT = (1 << 62) - 1
MAX_BUFFERS = 2_000_000
MAX_RANGES = 1024
# Where the last usable range of an IPU21 tile ends.
CHIP_TOP = 949_168

Span = tuple[int, int]


class Gap(NamedTuple):
    """During steps `[lower, upper)` a buffer holds only its own bytes `[start, end)`.

    The gaps of a file do not overlap in time. Those of a merged family may, and their bytes add up.
    """

    lower: int
    upper: int
    start: int = 0
    end: int = 0


class Piece(NamedTuple):
    """During steps `[lower, upper)` a buffer holds all but its first `head` and last `tail` bytes."""

    lower: int
    upper: int
    head: int
    tail: int


class Alias(NamedTuple):
    """A buffer lies wholly inside the buffer with the index `host`, this far from its start."""

    host: int
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Buffer:
    """`size` bytes that keep one address during steps `[lower, upper)`.

    `memories` names those in which it may lie; none means any. A buffer with a `region1_size` starts on
    an element, and has that size when it lies in region 1.
    """

    label: str
    size: int
    lower: int
    upper: int
    alignment: int = 1
    gaps: tuple[Gap, ...] = ()
    pin: int | None = None
    alias: Alias | None = None
    memories: tuple[str, ...] = ()
    accesses: int | None = None
    interleaved: bool = False
    avoids_scratch: bool = False
    region1_size: int | None = None
    # Set only by solvers/normalize.py: the address modulo the alignment, and the spans open to the buffer.
    phase: int = 0
    within: tuple[Span, ...] | None = None

    @property
    def weight(self) -> int:
        """What the buffer costs in a memory whose cost is 1."""
        return self.size if self.accesses is None else self.accesses

    def pieces(self) -> Iterator[Piece]:
        """The bytes that it holds, in time order. A buffer that never holds a byte has no pieces."""
        if not (self.size or self.region1_size):
            return
        step = self.lower
        for gap in self.gaps:
            if step < gap.lower:
                yield Piece(step, gap.lower, 0, 0)
            if gap.lower < gap.upper and gap.start < gap.end:
                yield Piece(gap.lower, gap.upper, gap.start, self.size - gap.end)
            step = max(step, gap.upper)
        if step < self.upper:
            yield Piece(step, self.upper, 0, 0)


@dataclass(frozen=True)
class Memory:
    """Addresses from 0 to `capacity`, less the `reserved` spans, which are sorted and apart."""

    name: str
    capacity: int
    cost: Fraction = Fraction(1)
    reserved: tuple[Span, ...] = ()

    @cached_property
    def ranges(self) -> tuple[Span, ...]:
        """The usable spans. The first or the last may be empty."""
        edges = [0, *(edge for span in self.reserved for edge in span), self.capacity]
        return tuple(zip(edges[::2], edges[1::2], strict=True))


@dataclass(frozen=True)
class Tile:
    """How a tile's memory is divided. `element_bytes` is indexed by region."""

    region_boundary: int
    element_bytes: tuple[int, int]
    interleaved_offset: int
    host_scratch_range: Span


class Placement(NamedTuple):
    """For each buffer its address, and the name of its memory if the problem has `memories`."""

    addresses: list[int]
    memories: list[str] | None = None


@dataclass(frozen=True)
class Problem:
    """Buffers and the memory that they must fit: either named `memories`, or one with these `ranges`.

    A CSV has no `tile` and one range from 0, which ends at `ADDRESS_LIMIT` when it has no capacity.
    `conflicts` are the pairs of buffers, lower index first, that may not share an element.

    A buffer that is no alias is a root. It forms a family with the aliases inside it, and theirs in turn.
    Each member holds its own bytes for its own lifetime, and may share them with the other members.
    """

    buffers: tuple[Buffer, ...]
    ranges: tuple[Span, ...] = ((0, ADDRESS_LIMIT),)
    tile: Tile | None = None
    conflicts: tuple[tuple[int, int], ...] = ()
    memories: tuple[Memory, ...] = ()

    @property
    def capacity(self) -> int | None:
        """Where memory ends, or None if it has no end or there are several."""
        if self.memories:
            return self.memories[0].capacity if len(self.memories) == 1 else None
        top = self.ranges[-1][1]
        return None if top == ADDRESS_LIMIT else top

    @cached_property
    def conflicting(self) -> dict[int, list[int]]:
        """For each buffer that has a conflict, the buffers on the other side."""
        conflicting: dict[int, list[int]] = {}
        for one, other in self.conflicts:
            conflicting.setdefault(one, []).append(other)
            conflicting.setdefault(other, []).append(one)
        return conflicting

    @cached_property
    def roots(self) -> list[int]:
        return [index for index, buffer in enumerate(self.buffers) if buffer.alias is None]

    @cached_property
    def _aliases(self) -> dict[int, list[tuple[int, int]]]:
        aliases: dict[int, list[tuple[int, int]]] = {}
        for index, buffer in enumerate(self.buffers):
            if buffer.alias:
                aliases.setdefault(buffer.alias.host, []).append((index, buffer.alias.offset))
        return aliases

    def family(self, root: int) -> list[tuple[int, int]]:
        """Each member's index and its offset from the root. A host comes before its aliases."""
        members = [(root, 0)]
        for host, start in members if root in self._aliases else ():
            members += [(index, start + offset) for index, offset in self._aliases.get(host, ())]
        return members

    def pins(self, root: int) -> set[int]:
        """The addresses that the pins in a family demand of its root."""
        pins = ((self.buffers[index].pin, offset) for index, offset in self.family(root))
        return {pin - offset for pin, offset in pins if pin is not None}

    def with_aliases(self, roots: Iterable[int]) -> list[int]:
        return sorted(index for root in roots for index, _ in self.family(root))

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
        """The same buffers in a memory that ends elsewhere. There must not be several memories."""
        top = ADDRESS_LIMIT if capacity is None else capacity
        if self.memories:
            [memory] = self.memories
            return replace(self, memories=(replace(memory, capacity=top),))
        return replace(self, ranges=(*self.ranges[:-1], (self.ranges[-1][0], top)))

    def subset(self, indices: Sequence[int]) -> "Problem":
        """The problem of these buffers alone. `indices` rise, and include the host of each alias."""
        position = {index: new for new, index in enumerate(indices)}
        conflicts = tuple(
            (position[index], position[other])
            for index in indices
            for other in self.conflicting.get(index, ())
            if other > index and other in position
        )
        buffers = tuple(
            replace(each, alias=Alias(position[each.alias.host], each.alias.offset)) if each.alias else each
            for each in map(self.buffers.__getitem__, indices)
        )
        return replace(self, buffers=buffers, conflicts=conflicts)

    @cached_property
    def _label_counts(self) -> Counter[str]:
        return Counter(buffer.label for buffer in self.buffers)

    def name(self, index: int) -> str:
        """A buffer's name in messages: its id, with its index if the id is repeated."""
        label = self.buffers[index].label
        name = f'"{label}"' if "," in label or label.split() != [label] else label
        return name if self._label_counts[label] == 1 else f"{name} (index {index})"


def merged(spans: Iterable[Span]) -> tuple[Span, ...]:
    """The same addresses as sorted spans that do not touch."""
    union: list[Span] = []
    for start, end in sorted(spans):
        if union and start <= union[-1][1]:
            union[-1] = (union[-1][0], max(end, union[-1][1]))
        else:
            union.append((start, end))
    return tuple(union)
