"""Execution on terms instead of numbers. A term is numbered when it is first built from its operands.

So two words hold the same number only if the same operations made them from the same inputs, in the same
order. No law of arithmetic is used, and no hash stands in for a comparison.

Code has a row for each instruction and one for the end of each loop. An operand is an index into `places`,
whose rows are a position and the range of its (depth, stride) pairs in `moves`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.native.jit import Compiled, jit_inner

# The first column of a row. Operations from `FIRST_OPERATION` on take two sources.
END, LITERAL, RECEIVE, SEND, COPY, SELECT, FIRST_OPERATION = range(7)
# The term of a word that was never written, and that of a value which only the second program computes.
UNWRITTEN, FOREIGN = 0, 1
TERM_BITS = 29

Array = NDArray[Any]


@jit_inner
def _number(table: Array, first_term: int, may_add: int, operation: int, left: int, right: int) -> int:
    """A term's number is its slot in an open-addressed table, in which 0 marks a free slot."""
    key = (operation << TERM_BITS | np.int64(left)) << TERM_BITS | np.int64(right)
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    slot: Any = np.int64(mixed * np.uint64(len(table)) >> np.uint64(32))
    while table[slot] != key:
        if table[slot] == 0:
            if not may_add:
                return FOREIGN
            table[slot] = key
            break
        slot = slot + 1 if slot + 1 < len(table) else 0
    return int(first_term + slot)


@Compiled
def execute_on_terms(
    code: Array,
    places: Array,
    moves: Array,
    counters: Array,
    memory: Array,
    sent: Array,
    first_input: int,
    table: Array,
    first_term: int,
    may_add: int,
) -> int:
    """Rows are (END, depth, count, first row) or (kind, destination, three sources or the literal's term)."""
    row = received = sends = 0
    while row < len(code):
        kind = code[row, 0]
        if kind == END:
            depth = code[row, 1]
            counters[depth] += 1
            if counters[depth] < code[row, 2]:
                row = code[row, 3]
            else:
                counters[depth] = 0
                row += 1
            continue
        value = code[row, 2]
        if kind == RECEIVE:
            value = first_input + received
            received += 1
        elif kind != LITERAL:
            value = memory[_position(places, moves, counters, code[row, 2])]
            # A `select` is two terms: its condition with one choice, and that with the other.
            for column in range(3, 5 if kind == SELECT else 4 if kind > SELECT else 3):
                other = memory[_position(places, moves, counters, code[row, column])]
                value = _number(table, first_term, may_add, kind if column == 3 else COPY, value, other)
        if kind == SEND:
            sent[sends] = value
            sends += 1
        else:
            memory[_position(places, moves, counters, code[row, 1])] = value
        row += 1
    return sends


@jit_inner
def _position(places: Array, moves: Array, counters: Array, place: int) -> int:
    position: int = places[place, 0]
    for move in range(places[place, 1], places[place, 2]):
        position += counters[moves[move, 0]] * moves[move, 1]
    return position
