"""The table of booked slots, and what each kind of access books in it, as LLVM IR.

A *line* is one direction of a row or a column of links, or the memories or pending slots of a row. A word
crosses one link a cycle, so its cycle less its place on the line stays the same. That difference is its
*key*, and a whole leg of a route is one run of bits in the table's entry for a line and a key.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tilewright.native.emit import I64, Function, IRValue, Pointer, Variable
from tilewright.spatial.machine import COLUMNS, ROWS, Integers
from tilewright.spatial.parallel.nodes import show_tile
from tilewright.spatial.parallel.sites import READ, RECEIVE, SEND, WRITE

# Rows and columns have a line each way. A column's first place is its port, so row j is place j + 1.
ROW_LINES, COLUMN_LINES = 0, 2 * ROWS
MEMORY_LINES = COLUMN_LINES + 2 * COLUMNS
PENDING_LINES = MEMORY_LINES + ROWS
# The keys in use run from a line's length before the present cycle to the longest read after it.
_KEYS = 1024
_MASK_WORDS = 4
# An entry is a mask of places, then the key and the run that it is valid for.
_KEY, _RUN, _ENTRY_WORDS = range(_MASK_WORDS, _MASK_WORDS + 3)
_MOST_BOOKINGS = 7

PLACES_BELOW = np.packbits(np.tri(COLUMNS + 1, 64 * _MASK_WORDS, -1, bool), axis=1, bitorder="little")


def new_table() -> Integers:
    return np.zeros((PENDING_LINES + ROWS, _KEYS, _ENTRY_WORDS), np.int64)


class Slot(NamedTuple):
    line: int
    key: int
    place: int

    @staticmethod
    def first_taken(table: Integers, line: int, key: int, first: int, end: int) -> "Slot":
        taken = np.unpackbits(table[line, key % _KEYS, :_MASK_WORDS].view(np.uint8), bitorder="little")
        return Slot(line, key, first + int(taken[first:end].argmax()))

    @property
    def memory_of(self) -> int:
        """The tile whose memory this is, or −1."""
        is_memory = MEMORY_LINES <= self.line < PENDING_LINES
        return (self.line - MEMORY_LINES) * COLUMNS + self.place if is_memory else -1

    def describe(self) -> str:
        if self.line >= MEMORY_LINES:
            pending, row = divmod(self.line - MEMORY_LINES, ROWS)
            what = "pending slot" if pending else "memory"
            return f"the {what} of tile {show_tile(row * COLUMNS + self.place)} in cycle {self.key}"
        upright = self.line >= COLUMN_LINES
        index, backwards = divmod(self.line - COLUMN_LINES if upright else self.line, 2)
        places = [COLUMNS - place if backwards else place for place in (self.place, self.place + 1)]
        ends = [index + (place - 1) * COLUMNS if upright else index * COLUMNS + place for place in places]
        start, end = (f"port {index}" if tile < 0 else f"tile {show_tile(tile)}" for tile in ends)
        return f"the link from {start} to {end} in cycle {self.key + self.place}"


class SimulatorCode(Function):
    """A function with the control flow that a simulation needs."""

    def equal(self, one: IRValue, other: IRValue | int) -> IRValue:
        return one.compare("icmp eq", other)

    @contextmanager
    def repeat_while(self, condition: Callable[[], IRValue]) -> Iterator[None]:
        label = f"while{len(self._body)}"
        self.emit(f"br label %{label}\n{label}:")
        self.emit(f"br {condition()}, label %{label}.body, label %{label}.end\n{label}.body:")
        yield
        self.emit(f"br label %{label}, !llvm.loop !0\n{label}.end:")

    def go_to(self, label: str, condition: IRValue) -> None:
        here = f"stay{len(self._body)}"
        self.emit(f"br {condition}, label %{label}, label %{here}\n{here}:")


class Booking(NamedTuple):
    """A reservation of the places from `first` up to `end` on one line, under one key."""

    line: IRValue
    key: IRValue
    first: IRValue
    end: IRValue


def memory_booking(column: IRValue, row: IRValue, cycle: IRValue, lines: int = MEMORY_LINES) -> Booking:
    return Booking(row + lines, cycle, column, column + 1)


class BookingTable:
    """The reservation table. `watched` counts as taken from the start, to find which core books it first."""

    def __init__(
        self, code: SimulatorCode, entries: Pointer, places_below: Pointer, run: IRValue, watched: Pointer
    ) -> None:
        self._code, self._entries, self._places_below, self._run = code, entries, places_below, run
        self._watched = [(watched + field).load() for field in range(len(Slot._fields))]

    def is_taken(self, booking: Booking) -> IRValue:
        code, (line, key, place) = self._code, self._watched
        _, held, wanted = self._look_up(booking)
        watched = (
            code.equal(booking.line, line)
            & code.equal(booking.key, key)
            & (place >= booking.first)
            & (place < booking.end)
        )
        return (code.equal((held & wanted).reduce("or"), 0) ^ 1) | watched

    def book(self, booking: Booking) -> None:
        entry, held, wanted = self._look_up(booking)
        entry.store(held | wanted)
        (entry + _KEY).store(booking.key)
        (entry + _RUN).store(self._run)

    def _look_up(self, booking: Booking) -> tuple[Pointer, IRValue, IRValue]:
        code = self._code
        entry = self._entries + (booking.line * _KEYS + (booking.key & _KEYS - 1)) * _ENTRY_WORDS
        current = code.equal((entry + _KEY).load(), booking.key) & code.equal(
            (entry + _RUN).load(), self._run
        )
        held = entry.load(_MASK_WORDS)
        low, high = ((self._places_below + place * _MASK_WORDS).load(_MASK_WORDS) for place in booking[2:])
        return entry, current.select(held, 0), low ^ high


class Route:
    """The bookings of an access that needs links, the owner's memory first, and how long it takes."""

    def __init__(
        self,
        code: SimulatorCode,
        kind: IRValue,
        core: tuple[IRValue, IRValue],
        owner: tuple[IRValue, IRValue],
        now: IRValue,
    ) -> None:
        self._code = code
        self._bookings = code.allocate(_MOST_BOOKINGS * len(Booking._fields), I64)
        self.bookings, self.cycles = Variable(code.constant(0)), Variable(code.constant(0))
        (column, row), (far_column, far_row) = core, owner
        across, up = (far_column - column).max(column - far_column), (far_row - row).max(row - far_row)
        links, port = across + up, code.constant(0)

        def outward(cycle: IRValue) -> None:
            self._leg(ROW_LINES, row, column, far_column, cycle)
            self._leg(COLUMN_LINES, far_column, row + 1, far_row + 1, cycle + across)

        with code.when(code.equal(kind, READ)):
            self._add(memory_booking(*owner, now + links))
            outward(now)
            self._leg(COLUMN_LINES, far_column, far_row + 1, row + 1, now + links + 1)
            self._leg(ROW_LINES, row, far_column, column, now + links + 1 + up)
            self.cycles.value = links * 2 + 1
        with code.when(code.equal(kind, WRITE)):
            self._add(memory_booking(*owner, now + links + 1))
            for word in range(2):
                self._add(memory_booking(*owner, now + links + word, PENDING_LINES))
                outward(now + word)
            self.cycles.value = links + 2
        with code.when(code.equal(kind, RECEIVE)):
            self._add(memory_booking(*core, now + row + 1))
            self._leg(COLUMN_LINES, column, port, row + 1, now)
            self.cycles.value = row + 2
        with code.when(code.equal(kind, SEND)):
            self._add(memory_booking(*core, now))
            self._leg(COLUMN_LINES, column, row + 1, port, now + 1)
            self.cycles.value = row + 2

    def __getitem__(self, index: IRValue | int) -> Booking:
        size = len(Booking._fields)
        return Booking(*((self._bookings + index * size + field).load() for field in range(size)))

    def _add(self, booking: Booking) -> None:
        for field, value in enumerate(booking):
            (self._bookings + self.bookings.value * len(booking) + field).store(value)
        self.bookings.value += 1

    def _leg(self, lines: int, index: IRValue, start: IRValue, end: IRValue, cycle: IRValue) -> None:
        code, backwards = self._code, end < start
        first, last = (backwards.select(code.constant(COLUMNS) - place, place) for place in (start, end))
        with code.when(first < last):
            self._add(Booking(index * 2 + backwards.convert("zext", I64) + lines, cycle - first, first, last))
