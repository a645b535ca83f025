"""The table of booked slots, and what each kind of access books in it, as LLVM IR.

A *line* is one direction of a row or a column of links, or the memories or pending slots of a row. A word
crosses one link a cycle, so its cycle less its place on the line stays the same. That difference is its
*key*, and a whole leg of a route is one run of bits in the table's entry for a line and a key.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tilewright.native.emit import I64, Function, Pointer, Value, Variable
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
_MOST_CLAIMS = 7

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
        index, backwards = divmod(self.line - COLUMN_LINES * upright, 2)
        places = [COLUMNS - place if backwards else place for place in (self.place, self.place + 1)]
        ends = [index + (place - 1) * COLUMNS if upright else index * COLUMNS + place for place in places]
        start, end = (f"port {index}" if tile < 0 else f"tile {show_tile(tile)}" for tile in ends)
        return f"the link from {start} to {end} in cycle {self.key + self.place}"


class Code(Function):
    """A function with the control flow that a simulation needs."""

    def equal(self, one: Value, other: Value | int) -> Value:
        return self.value("i1", f"icmp eq {one}, {one.like(other).name}")

    def choose(self, condition: Value, yes: Value, no: Value) -> Value:
        return self.value(yes.type, f"select {condition}, {yes}, {no}")

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        label = f"while{len(self._body)}"
        self.emit(f"br label %{label}\n{label}:")
        self.emit(f"br {condition()}, label %{label}.body, label %{label}.end\n{label}.body:")
        yield
        self.emit(f"br label %{label}, !llvm.loop !0\n{label}.end:")

    def go_to(self, label: str, condition: Value) -> None:
        here = f"stay{len(self._body)}"
        self.emit(f"br {condition}, label %{label}, label %{here}\n{here}:")


class Claim(NamedTuple):
    """The places from `first` up to `end` of a line, under a key."""

    line: Value
    key: Value
    first: Value
    end: Value


def memory_claim(column: Value, row: Value, cycle: Value, lines: int = MEMORY_LINES) -> Claim:
    return Claim(row + lines, cycle, column, column + 1)


class Table:
    """`watched` is a slot that counts as taken from the start, which shows who books it first."""

    def __init__(
        self, code: Code, entries: Pointer, places_below: Pointer, run: Value, watched: Pointer
    ) -> None:
        self._code, self._entries, self._places_below, self._run = code, entries, places_below, run
        self._watched = [(watched + field).load() for field in range(len(Slot._fields))]

    def is_taken(self, claim: Claim) -> Value:
        code, (line, key, place) = self._code, self._watched
        _, held, wanted = self._look_up(claim)
        watched = (
            code.equal(claim.line, line)
            & code.equal(claim.key, key)
            & (place >= claim.first)
            & (place < claim.end)
        )
        return (code.equal((held & wanted).reduce("or"), 0) ^ 1) | watched

    def book(self, claim: Claim) -> None:
        entry, held, wanted = self._look_up(claim)
        entry.store(held | wanted)
        (entry + _KEY).store(claim.key)
        (entry + _RUN).store(self._run)

    def _look_up(self, claim: Claim) -> tuple[Pointer, Value, Value]:
        code = self._code
        entry = self._entries + (claim.line * _KEYS + (claim.key & _KEYS - 1)) * _ENTRY_WORDS
        current = code.equal((entry + _KEY).load(), claim.key) & code.equal((entry + _RUN).load(), self._run)
        held = entry.load(_MASK_WORDS)
        low, high = ((self._places_below + place * _MASK_WORDS).load(_MASK_WORDS) for place in claim[2:])
        return entry, code.choose(current, held, held.like(0)), low ^ high


class Route:
    """The claims of an access that needs links, the owner's memory first, and how long it takes."""

    def __init__(
        self, code: Code, kind: Value, core: tuple[Value, Value], owner: tuple[Value, Value], now: Value
    ) -> None:
        self._code = code
        self._claims = code.allocate(_MOST_CLAIMS * len(Claim._fields), I64)
        self.claims, self.cycles = Variable(code.constant(0)), Variable(code.constant(0))
        (column, row), (far_column, far_row) = core, owner
        across, up = (far_column - column).max(column - far_column), (far_row - row).max(row - far_row)
        links, port = across + up, code.constant(0)

        def outward(cycle: Value) -> None:
            self._leg(ROW_LINES, row, column, far_column, cycle)
            self._leg(COLUMN_LINES, far_column, row + 1, far_row + 1, cycle + across)

        with code.when(code.equal(kind, READ)):
            self._add(memory_claim(*owner, now + links))
            outward(now)
            self._leg(COLUMN_LINES, far_column, far_row + 1, row + 1, now + links + 1)
            self._leg(ROW_LINES, row, far_column, column, now + links + 1 + up)
            self.cycles.value = links * 2 + 1
        with code.when(code.equal(kind, WRITE)):
            self._add(memory_claim(*owner, now + links + 1))
            for word in range(2):
                self._add(memory_claim(*owner, now + links + word, PENDING_LINES))
                outward(now + word)
            self.cycles.value = links + 2
        with code.when(code.equal(kind, RECEIVE)):
            self._add(memory_claim(*core, now + row + 1))
            self._leg(COLUMN_LINES, column, port, row + 1, now)
            self.cycles.value = row + 2
        with code.when(code.equal(kind, SEND)):
            self._add(memory_claim(*core, now))
            self._leg(COLUMN_LINES, column, row + 1, port, now + 1)
            self.cycles.value = row + 2

    def __getitem__(self, index: Value | int) -> Claim:
        size = len(Claim._fields)
        return Claim(*((self._claims + index * size + field).load() for field in range(size)))

    def _add(self, claim: Claim) -> None:
        for field, value in enumerate(claim):
            (self._claims + self.claims.value * len(claim) + field).store(value)
        self.claims.value += 1

    def _leg(self, lines: int, index: Value, start: Value, end: Value, cycle: Value) -> None:
        code, backwards = self._code, end < start
        first, last = (
            code.choose(backwards, code.constant(COLUMNS) - place, place) for place in (start, end)
        )
        with code.when(first < last):
            self._add(Claim(index * 2 + backwards.convert("zext", I64) + lines, cycle - first, first, last))
