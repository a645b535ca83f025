"""First fit for large problems, at a cost that grows only with the pairs of buffers that meet.

Time is cut into windows. Each keeps what is held in it sorted by address, so finding a hole is one
merge of the windows that a buffer touches.
"""

from typing import NamedTuple

import numpy as np

from tilewright.allocator.solvers.compiled.arrays import Arrays, Integers, Record, Records, record
from tilewright.allocator.solvers.compiled.kernels import call
from tilewright.allocator.solvers.limits import MILLISECOND, WorkLimit
from tilewright.native.jit import Compiled, jit_inner

UNPLACED = -1

_WINDOW = record("first", "end", "block_start", "block_end")
# Bytes `[low, high)` are held during sections `[first, end)`.
_BLOCK = record("low", "high", "first", "end")
# How far the search for one piece's hole has come in one window.
_CURSOR = record("position", "limit", "first", "end", "head", "tail")
# A window closes once the pieces that start in it are this many, and as many as it inherits.
_LEAST_STARTS = 32
_WORK_PER_CALL = 50 * MILLISECOND


class _Occupancy(NamedTuple):
    window_of: Integers
    windows: Records
    blocks: Records
    cursors: Records
    addresses: Integers


def first_fit(
    arrays: Arrays, order: Integers, limit: WorkLimit, fixed: Integers | None = None
) -> Integers | None:
    """Place buffers in `order`, each at its `fixed` address if it has one, else as low as it can go.

    Memory must be unbounded. Returns None if the work runs out.
    """
    addresses = np.full(len(order), UNPLACED) if fixed is None else fixed.copy()
    occupancy = _empty_occupancy(arrays, addresses)
    done = np.zeros(1, np.int64)
    while done[0] < len(order):
        if limit.exhausted():
            return None
        limit.spend(call(_first_fit, limit.clock, arrays, occupancy, np.ascontiguousarray(order), done))
    return addresses


def _empty_occupancy(arrays: Arrays, addresses: Integers) -> _Occupancy:
    count = arrays.section_count
    started = np.bincount(arrays.pieces["first"] + 1, minlength=count + 1).cumsum()
    ended = np.bincount(arrays.pieces["end"], minlength=count + 1).cumsum()
    windows = []
    first = room = 0
    while first < count:
        enough = started[first] + max(_LEAST_STARTS, started[first] - ended[first])
        end = min(int(started.searchsorted(enough)), count)
        windows.append((first, end, room, room))
        room += started[end] - ended[first]
        first = end
    table = np.array(windows, _WINDOW)
    window_of = np.repeat(np.arange(len(table)), table["end"] - table["first"])
    touched = window_of[arrays.pieces["end"] - 1] - window_of[arrays.pieces["first"]] + 1
    before = np.concatenate([[0], touched.cumsum()])
    most_touched = (before[arrays.buffers["piece_end"]] - before[arrays.buffers["piece_start"]]).max()
    cursors = np.empty(most_touched, _CURSOR)
    return _Occupancy(window_of, table, np.empty(room, _BLOCK), cursors, addresses)


@Compiled
def _first_fit(arrays: Arrays, occupancy: _Occupancy, order: Integers, done: Integers) -> int:
    """Continue from position `done[0]` of the order for a bounded time. Returns the work done."""
    work = 0
    while done[0] < len(order) and work < _WORK_PER_CALL:
        index = order[done[0]]
        buffer = arrays.buffers[index]
        if occupancy.addresses[index] == UNPLACED:
            for number in range(buffer.zone_start, buffer.zone_end):
                address, steps = _lowest_hole(arrays, occupancy, buffer, arrays.zones[number])
                work += 2 * steps
                if address <= arrays.zones[number].highest:
                    occupancy.addresses[index] = address
                    break
        work += 300 + _occupy(arrays, occupancy, index)
        done[0] += 1
    return work


@jit_inner
def _zone_at(zones: Records, buffer: Record, address: int) -> Record:
    number = buffer.zone_start
    while number + 1 < buffer.zone_end and zones[number].highest < address:
        number += 1
    return zones[number]


@jit_inner
def _lowest_hole(arrays: Arrays, occupancy: _Occupancy, buffer: Record, zone: Record) -> tuple[int, int]:
    address, size, alignment = zone.lowest, zone.size, zone.alignment
    if size == 0:
        return address, 0
    blocks, cursors = occupancy.blocks, occupancy.cursors
    count = _open_cursors(arrays, occupancy, buffer)
    steps, tried = 0, -1
    while tried != address and address <= zone.highest:
        tried = address
        for number in range(count):
            cursor = cursors[number]
            position, first, end, head = cursor.position, cursor.first, cursor.end, cursor.head
            limit, reach = cursor.limit, size - cursor.tail
            while position < limit and blocks[position].low < address + reach:
                block = blocks[position]
                # Multiplying is much quicker than a branch that goes either way.
                address = max(address, (block.high - head) * ((block.first < end) & (first < block.end)))
                position += 1
            steps += 1 + position - cursor.position
            cursor.position = position
        address += (zone.lowest - address) % alignment
        for number in range(buffer.conflict_start, buffer.conflict_end):
            address = _clear_of_conflict(
                arrays, occupancy.addresses, arrays.conflicting[number], zone, address
            )
        steps += 8 * (buffer.conflict_end - buffer.conflict_start)
    return address, steps


@jit_inner
def _open_cursors(arrays: Arrays, occupancy: _Occupancy, buffer: Record) -> int:
    count = 0
    for own in range(buffer.piece_start, buffer.piece_end):
        piece = arrays.pieces[own]
        for number in range(occupancy.window_of[piece.first], occupancy.window_of[piece.end - 1] + 1):
            cursor, window = occupancy.cursors[count], occupancy.windows[number]
            cursor.position, cursor.limit = window.block_start, window.block_end
            cursor.first, cursor.end, cursor.head, cursor.tail = (
                piece.first,
                piece.end,
                piece.head,
                piece.tail,
            )
            count += 1
    return count


@jit_inner
def _clear_of_conflict(arrays: Arrays, addresses: Integers, other: int, zone: Record, address: int) -> int:
    start = addresses[other]
    theirs = _zone_at(arrays.zones, arrays.buffers[other], start)
    if start == UNPLACED or theirs.size == 0:
        return address
    low, high = start - start % theirs.element, start + theirs.size
    high += -high % theirs.element
    low, high = low - low % zone.element, high + -high % zone.element
    if low < address + zone.size and address < high:
        address = high + -high % zone.alignment
    return address


@jit_inner
def _occupy(arrays: Arrays, occupancy: _Occupancy, index: int) -> int:
    buffer, address = arrays.buffers[index], occupancy.addresses[index]
    size = _zone_at(arrays.zones, buffer, address).size
    work = 0
    for own in range(buffer.piece_start, buffer.piece_end if size else 0):
        piece = arrays.pieces[own]
        for number in range(occupancy.window_of[piece.first], occupancy.window_of[piece.end - 1] + 1):
            low, high = address + piece.head, address + size - piece.tail
            work += 60 + _insert(occupancy.blocks, occupancy.windows[number], piece, low, high)
    return work


@jit_inner
def _insert(blocks: Records, window: Record, piece: Record, low: int, high: int) -> int:
    """Add a block in address order, or extend a neighbour with the same sections. Returns the work done."""
    first, end = max(piece.first, window.first), min(piece.end, window.end)
    position, limit = window.block_start, window.block_end
    while position < limit:
        middle = (position + limit) // 2
        position, limit = (middle + 1, limit) if blocks[middle].low < low else (position, middle)
    if position > window.block_start:
        below = blocks[position - 1]
        if below.high == low and below.first == first and below.end == end:
            below.high = high
            return 0
    for later in range(window.block_end, position, -1):
        blocks[later] = blocks[later - 1]
    window.block_end += 1
    block = blocks[position]
    block.low, block.high, block.first, block.end = low, high, first, end
    return int(window.block_end - position)
