"""The state of the search: a floor under each buffer, and the trail of how each floor rose."""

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
    "floor",  # its lowest address that is still possible, or NOWHERE
    "placed",
    "weight",  # the least room it takes
    "headroom",  # the memory above the highest address that it can reach
    "need",  # while a failure is analysed: the floor that the failure depends on, or 0
    "involved",  # whether any failure has depended on it
    "solved_at",  # its address when its part was last placed in full, or NIL
    "last_rise",
    "first_watcher",
    *("zone_start", "zone_end", "piece_start", "piece_end", "first", "end"),
    *("reach_first", "reach_end"),  # its sections together with those of its rivals
    floats=("preference", "activity"),
)
# A floor rose from `old`, by a rule or, with rule NIL, by the placement of that level.
RISE = record("item", "old", "rule", "level", "previous")
LEVEL = record("item", "trail_start", "part_first", "part_end")
# An item's floor is at least `floor`.
BOUND = record("item", "floor")
# If all its premises hold, so does its own bound. It is looked at when the premise it watches comes true.
RULE = record("item", "floor", "premise_start", "premise_end", "watched_floor", "next_watcher", "last_used")
COUNTERS = record(
    *("level", "rises", "propagated", "rules", "premises", "failures", "restarts", "next_restart"),
    *("focus", "random", "work"),
    floats=("bump",),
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
    rules: Records
    premises: Records
    # The items by falling floor, the placed ones last, and room to sort those that have moved.
    by_floor: Records
    moved: Records
    # For each section, the weight, least headroom and lowest floor of its unplaced items. The last is empty.
    loads: Integers
    headroom: Integers
    skyline: Integers
    # For each section, how many unplaced items reach into it from the section before.
    links: Integers
    # Room to count the unplaced items that start before each section.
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
    """Where a buffer with this relation to the item may start, above the item at its floor."""
    number = item.zone_start
    while zones[number].highest < item.floor:
        number += 1
    top: int = item.floor + zones[number].size
    return top + (-top % zones[number].element if relation == ELEMENTS else 0)


@jit_inner
def floor_reaching(zones: Records, item: Record, relation: int, address: int) -> int:
    """The weakest floor that makes the item reach `address`: with its top, or its base if UNRELATED."""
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
def raise_floor(counters: Record, trail: Records, item: Record, index: int, floor: int, rule: int) -> None:
    rise = trail[counters.rises]
    rise.item, rise.old, rise.previous = index, item.floor, item.last_rise
    rise.rule, rise.level = rule, counters.level
    item.floor, item.last_rise = floor, counters.rises
    counters.rises += 1


@jit_inner
def undo_rise(counters: Record, trail: Records, items: Records) -> Record:
    counters.rises -= 1
    rise = trail[counters.rises]
    items[rise.item].floor, items[rise.item].last_rise = rise.old, rise.previous
    return rise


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
        while counters.rises > latest.trail_start:
            undo_rise(counters, trail, items)
        set_placed(state.links, items[latest.item], False)
        counters.level -= 1
    counters.propagated = min(counters.propagated, counters.rises)


@jit_inner
def place(state: State, index: int) -> None:
    """Fix an item at its floor, below every unplaced item that it must keep apart from."""
    counters, items, zones, trail = state.counters[0], state.items, state.zones, state.trail
    counters.level += 1
    state.levels[counters.level].item, state.levels[counters.level].trail_start = index, counters.rises
    set_placed(state.links, items[index], True)
    for other, relation in enumerate(state.relation[index]):
        item = items[other]
        if relation != UNRELATED and not item.placed:
            top = top_of(zones, items[index], relation)
            if item.floor < top:
                raise_floor(counters, trail, item, other, lowest_legal(zones, item, top), NIL)
