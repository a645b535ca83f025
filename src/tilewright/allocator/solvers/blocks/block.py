"""A block, the addresses at which it may start, and where its members then lie."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True, eq=False)
class Block:
    """A buffer, or `members` that fill `size` during `[lower, upper)` with no room to spare.

    Bit r of `starts` says that all inside can be aligned if the block starts at r modulo `period`.
    `buffer` is None for one that has members, and for one that only stands for idle memory.
    """

    lower: int
    upper: int
    size: int
    starts: int
    period: int
    buffer: int | None = None
    members: tuple["Block", ...] = ()

    def addresses(self, address: int) -> Iterator[tuple[int, int]]:
        """Each buffer inside and its address, given one at which the block may start."""
        pending = [(self, address)]
        for block, start in pending:
            if block.buffer is not None:
                yield block.buffer, start
            if block.members:
                pending += _Layouts(block.members).at(start)


def joined(members: Sequence[Block]) -> Block | None:
    """One block of members that hold the same total throughout. None if they cannot be arranged so."""
    layouts = _Layouts(members)
    lower, upper = min(each.lower for each in members), max(each.upper for each in members)
    starts = layouts.starts(*layouts.empty)
    return (
        Block(lower, upper, layouts.size, starts, members[0].period, None, tuple(members)) if starts else None
    )


_Skyline = tuple[int, ...]


class _Layouts:
    """Without room to spare, the left end of the lowest ledge must take a member that begins just there."""

    def __init__(self, members: Sequence[Block]) -> None:
        steps = sorted({step for each in members for step in (each.lower, each.upper)})
        self._members, self._period = members, members[0].period
        self._columns = [(steps.index(each.lower), steps.index(each.upper)) for each in members]
        self.size = sum(each.size for each in members if each.lower == steps[0])
        self.empty = ((1 << len(members)) - 1, (0,) * (len(steps) - 1))
        self.starts = cache(self._starts)

    def at(self, address: int) -> Iterator[tuple[Block, int]]:
        (left, skyline), bit = self.empty, 1 << address % self._period
        while left:
            offset = min(skyline)
            member, left, skyline = next(move[1:] for move in self._moves(left, skyline) if move[0] & bit)
            yield member, address + offset

    def _starts(self, left: int, skyline: _Skyline) -> int:
        """The starts of the whole at which the members in the set `left` can be laid on this skyline."""
        anywhere, starts = (1 << self._period) - 1, 0
        for more, *_ in self._moves(left, skyline):
            if (starts := starts | more) == anywhere:
                break
        return starts if left else anywhere

    def _moves(self, left: int, skyline: _Skyline) -> Iterator[tuple[int, Block, int, _Skyline]]:
        floor, period = min(skyline), self._period
        for number, (member, (first, end)) in enumerate(zip(self._members, self._columns, strict=True)):
            if left >> number & 1 and first == skyline.index(floor) and max(skyline[first:end]) == floor:
                raised = (*skyline[:first], *[floor + member.size] * (end - first), *skyline[end:])
                own = (member.starts << period | member.starts) >> floor % period
                yield own & self.starts(left ^ 1 << number, raised), member, left ^ 1 << number, raised
