"""The state of the search: a lower bound on each item's address, and the trail of changes to undo.

An item is a buffer in the search. Each decision level places one item at its lower bound.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.allocator.solvers.compiled.arrays import Integers, Record, Records, record
from tilewright.native.jit import jit_inner

NOWHERE = 1 << 62
NIL = -1

# How two buffers must keep apart: not at all, by their bytes, or by their elements.
UNRELATED, BYTES, ELEMENTS = 0, 1, 2

ITEM = record(
    "min_address",  # its lowest address that is still possible, or NOWHERE
    "placed",
    "weight",  # the least room it takes
    "headroom",  # the memory above the highest address that it can reach
    "required",  # during conflict analysis: the lower bound that the failure depends on, or 0
    "involved",  # whether any failure has depended on it
    "solved_at",  # its address when its part was last placed in full, or NIL
    "last_entry",
    "first_watcher",
    *("zone_start", "zone_end", "piece_start", "piece_end", "first", "end"),
    *("reach_first", "reach_end"),  # its sections and those of the items that it conflicts with
    floats=("preference", "activity"),
)
# A lower bound was raised from `old`: by a clause or, if that is NIL, by the placement at `level`.
TRAIL_ENTRY = record("item", "old", "clause", "level", "previous")
LEVEL = record("item", "trail_start", "part_first", "part_end")
# The statement that an item's address is at least `min_address`.
BOUND = record("item", "min_address")
# A learned implication: if all its premises hold, so does its bound. It watches one false premise.
CLAUSE = record(
    "item", "min_address", "premise_start", "premise_end", "watched_address", "next_watcher", "last_used"
)
COUNTERS = record(
    *("level", "trail_length", "propagated", "clauses", "premises", "failures", "restarts", "next_restart"),
    *("focus", "random", "work"),
    floats=("activity_increment",),
)


class State(NamedTuple):
    counters: Records
    items: Records
    zones: Records
    pieces: Records
    relation: NDArray[np.int8]
    memory: Integers
    preferences: NDArray[np.float64]
    trail: Records
    levels: Records
    clauses: Records
    premises: Records
    # The items by falling lower bound, the placed ones last, and scratch for sorting those that moved.
    by_address: Records
    moved: Records
    # For each section's unplaced items: total weight, least headroom and least bound. The last is empty.
    loads: Integers
    headroom: Integers
    skyline: Integers
    # For each section, how many unplaced items reach into it from the section before.
    links: Integers
    # Scratch for counting the unplaced items that start before each section.
    open_before: Integers


@jit_inner
def lowest_legal(zones: Records, item: Record, address: int) -> int:
    """The item's first legal address from `address` up, or NOWHERE."""
    for number in range(item.zone_start, item.zone_end):
        zone = zones[number]
        if address <= zone.highest:
            padding = (zone.lowest - address) % zone.alignment if zone.alignment > 1 else 0
            return int(max(address + padding, zone.lowest))
    return NOWHERE


@jit_inner
def top_of(zones: Records, item: Record, relation: int) -> int:
    """The lowest address above the item, at its lower bound, for a buffer with this relation to it."""
    number = item.zone_start
    while zones[number].highest < item.min_address:
        number += 1
    top: int = item.min_address + zones[number].size
    return top + (-top % zones[number].element if relation == ELEMENTS else 0)


@jit_inner
def weakest_bound(zones: Records, item: Record, relation: int, address: int) -> int:
    """The least lower bound at which the item's top reaches `address`, or its start if UNRELATED."""
    for number in range(item.zone_end - 1, item.zone_start - 1, -1):
        zone = zones[number]
        short = address - 1
        if relation == ELEMENTS:
            short -= short % zone.element
        short = min(short - (0 if relation == UNRELATED else zone.size), zone.highest)
        if short >= zone.lowest:
            return short + 1 - ((short - zone.lowest) % zone.alignment if zone.alignment > 1 else 0)
    return 0


@jit_inner
def raise_bound(
    counters: Record, trail: Records, item: Record, index: int, min_address: int, clause: int
) -> None:
    entry = trail[counters.trail_length]
    entry.item, entry.old, entry.previous = index, item.min_address, item.last_entry
    entry.clause, entry.level = clause, counters.level
    item.min_address, item.last_entry = min_address, counters.trail_length
    counters.trail_length += 1


@jit_inner
def undo_entry(counters: Record, trail: Records, items: Records) -> Record:
    counters.trail_length -= 1
    entry = trail[counters.trail_length]
    items[entry.item].min_address, items[entry.item].last_entry = entry.old, entry.previous
    return entry


@jit_inner
def set_placed(links: Integers, item: Record, placed: bool) -> None:
    item.placed = placed
    for section in range(item.reach_first + 1, item.reach_end):
        links[section] += -1 if placed else 1


@jit_inner
def backtrack(state: State, level: int) -> None:
    counters, trail, items = state.counters[0], state.trail, state.items
    while counters.level > level:
        latest = state.levels[counters.level]
        while counters.trail_length > latest.trail_start:
            undo_entry(counters, trail, items)
        set_placed(state.links, items[latest.item], False)
        counters.level -= 1
    counters.propagated = min(counters.propagated, counters.trail_length)


@jit_inner
def place(state: State, index: int) -> None:
    """Fix an item at its lower bound, and raise the bounds of the unplaced items that must lie above it."""
    counters, items, zones, trail = state.counters[0], state.items, state.zones, state.trail
    counters.level += 1
    state.levels[counters.level].item, state.levels[counters.level].trail_start = index, counters.trail_length
    set_placed(state.links, items[index], True)
    for other, relation in enumerate(state.relation[index]):
        item = items[other]
        if relation != UNRELATED and not item.placed:
            top = top_of(zones, items[index], relation)
            if item.min_address < top:
                raise_bound(counters, trail, item, other, lowest_legal(zones, item, top), NIL)
