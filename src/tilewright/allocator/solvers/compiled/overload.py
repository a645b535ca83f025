"""The search's only failure test: the items that must lie above some address do not fit above it."""

import numpy as np

from tilewright.allocator.solvers.compiled.arrays import Integers, Record, Records
from tilewright.allocator.solvers.compiled.state import NIL, NOWHERE, UNRELATED, State, weakest_bound
from tilewright.native.jit import jit_inner


@jit_inner
def find_overload(state: State) -> bool:
    """Update `loads` and `skyline`. On failure, set `required` on the items that caused it."""
    counters, items, pieces = state.counters[0], state.items, state.pieces
    loads, headroom, skyline = state.loads, state.headroom, state.skyline
    memory, by_address = state.memory, state.by_address
    _sort_by_address(items, by_address, state.moved)
    if by_address[0].min_address == NOWHERE:
        item = items[by_address[0].item]
        item.required = state.zones[item.zone_end - 1].highest + 1
        return True
    for section in range(len(loads)):
        loads[section], headroom[section], skyline[section] = 0, NOWHERE, NOWHERE
    for position in range(len(items) - counters.level):
        item = items[by_address[position].item]
        min_address, weight, own_headroom = item.min_address, item.weight, item.headroom
        room = _room_above(memory, item.min_address)
        for number in range(item.piece_start, item.piece_end):
            piece = pieces[number]
            spare = 0
            # Unsigned indices and no early exit let this loop run on the vector unit.
            for column in range(np.uint64(piece.first), np.uint64(piece.end)):
                loads[column] += weight
                skyline[column] = min_address
                headroom[column] = min(headroom[column], own_headroom)
                spare |= room - loads[column] - headroom[column]
            counters.work += 20 + (piece.end - piece.first) // 2
            if spare < 0:
                _blame(state, position, piece)
                return True
    return False


@jit_inner
def _room_above(memory: Integers, address: int) -> int:
    room = 0
    for number in range(len(memory)):
        room += max(memory[number, 1] - max(memory[number, 0], address), 0)
    return room


@jit_inner
def _blame(state: State, last: int, piece: Record) -> None:
    items, pieces, loads, memory = state.items, state.pieces, state.loads, state.memory
    section, left = piece.first, 0
    for other in range(piece.first, piece.end):
        if loads[other] + state.headroom[other] > left:
            section, left = other, loads[other] + state.headroom[other]
    state.counters[0].focus = section
    # The lowest address above which the load is too much: the lower, the more is learnt.
    address = 0
    for number in range(len(memory) - 1, -1, -1):
        if left <= memory[number, 1] - memory[number, 0]:
            address = memory[number, 1] - left + 1
            break
        left -= memory[number, 1] - memory[number, 0]
    for position in range(last + 1):
        item = items[state.by_address[position].item]
        for number in range(item.piece_start, item.piece_end):
            if pieces[number].first <= section < pieces[number].end:
                item.required = weakest_bound(state.zones, item, UNRELATED, address)
                item.involved = True


@jit_inner
def _sort_by_address(items: Records, by_address: Records, moved: Records) -> None:
    """Take out the entries that have changed, which are few or alike, sort them and merge them back."""
    kept = count = 0
    for position in range(len(by_address)):
        index = by_address[position].item
        min_address = NIL if items[index].placed else items[index].min_address
        if min_address == by_address[position].min_address:
            by_address[kept].item, by_address[kept].min_address = index, min_address
            kept += 1
            continue
        slot = count
        while slot and moved[slot - 1].min_address < min_address:
            moved[slot] = moved[slot - 1]
            slot -= 1
        moved[slot].item, moved[slot].min_address = index, min_address
        count += 1
    while count:
        if kept and by_address[kept - 1].min_address < moved[count - 1].min_address:
            by_address[kept + count - 1] = by_address[kept - 1]
            kept -= 1
        else:
            by_address[kept + count - 1] = moved[count - 1]
            count -= 1
