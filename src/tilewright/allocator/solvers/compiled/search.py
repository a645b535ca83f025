"""A complete search that places buffers from the bottom up, with clause learning and restarts."""

import numpy as np
from numpy.typing import NDArray

from tilewright.allocator.solvers.compiled import state
from tilewright.allocator.solvers.compiled.arrays import (
    Arrays,
    Integers,
    Outline,
    Records,
    outline,
    ranking,
    to_arrays,
)
from tilewright.allocator.solvers.compiled.branching import IMPOSSIBLE, PLACED, UNDECIDED, search
from tilewright.allocator.solvers.compiled.kernels import call
from tilewright.allocator.solvers.compiled.state import NIL, State
from tilewright.allocator.solvers.decision import Decision, Impossible
from tilewright.allocator.solvers.instance import Instance, round_up
from tilewright.allocator.solvers.limits import MILLISECOND, WorkLimit

_WORK_PER_CALL = 50 * MILLISECOND
_MAX_CLAUSES = 4000
_MAX_PREMISES = 1 << 20


class Search:
    """A search that can be resumed: each `run` continues where the last one stopped."""

    def __init__(self, instance: Instance) -> None:
        # A gap that keeps some bytes counts as holding all of them here, which can miss placements.
        self.exact = not instance.has_windows
        instance = instance if self.exact else instance.without_windows()
        self._state = _initial_state(instance, to_arrays(instance))
        self.finished = not _is_regular(instance)

    def run(self, limit: WorkLimit) -> Decision:
        counters, items = self._state.counters, self._state.items
        while not self.finished and not limit.exhausted():
            outcome = call(search, limit.clock, self._state, int(min(limit.left, _WORK_PER_CALL)) + 1)
            limit.spend(int(counters["work"][0]))
            self.finished = outcome != UNDECIDED
            if outcome == PLACED:
                return [int(min_address) for min_address in items["min_address"]]
            if outcome == IMPOSSIBLE and self.exact:
                return Impossible(np.flatnonzero(items["involved"] | items["required"]).tolist())
        return None


def _is_regular(instance: Instance) -> bool:
    """The search relies on a buffer's top, and the end of its last element, rising with its address."""
    tile = instance.problem.tile
    if (
        tile
        and instance.problem.conflicts
        and any(tile.region_boundary % size for size in tile.element_bytes)
    ):
        return False
    sizes = ((buffer.size, buffer.region1_size) for buffer in instance.problem.buffers)
    return all(second is None or (first == 0) == (second == 0) for first, second in sizes)


def _initial_state(instance: Instance, arrays: Arrays) -> State:
    count, boxes, unit = len(instance), outline(arrays), instance.unit
    memory = np.array([[round_up(edge, unit) for edge in span] for span in instance.problem.ranges])
    items = _items(arrays, boxes, memory, unit)
    links = _link_sections(items, arrays)
    by_address = np.zeros(count, state.BOUND)
    by_address["item"] = np.arange(count)
    counters = np.zeros(1, state.COUNTERS)
    counters["activity_increment"] = 1
    relation = _relation(arrays)
    return State(
        counters=counters,
        items=items,
        zones=arrays.zones,
        pieces=arrays.pieces,
        relation=relation,
        memory=memory,
        preferences=_preferences(boxes),
        # On the path to any state, each pair of items and each clause raises a bound once at most.
        trail=np.empty(np.count_nonzero(relation) // 2 + _MAX_CLAUSES + 1, state.TRAIL_ENTRY),
        levels=np.zeros(count + 1, state.LEVEL),
        clauses=np.empty(_MAX_CLAUSES, state.CLAUSE),
        premises=np.empty(min(_MAX_CLAUSES * count, _MAX_PREMISES), state.BOUND),
        by_address=by_address,
        moved=np.empty(count, state.BOUND),
        loads=np.zeros(arrays.section_count + 1, np.int64),
        headroom=np.zeros(arrays.section_count + 1, np.int64),
        skyline=np.zeros(arrays.section_count + 1, np.int64),
        links=links,
        open_before=np.empty_like(links),
    )


def _items(arrays: Arrays, boxes: Outline, memory: Integers, unit: int) -> Records:
    items = np.zeros(len(arrays.buffers), state.ITEM)
    for name in ("zone_start", "zone_end", "piece_start", "piece_end"):
        items[name] = arrays.buffers[name]
    items["first"], items["end"], items["weight"] = boxes.first, boxes.end, boxes.size + -boxes.size % unit
    items["min_address"] = arrays.zones["lowest"][items["zone_start"]]
    ceiling = arrays.zones["highest"][items["zone_end"] - 1] + items["weight"]
    for start, end in memory:
        items["headroom"] += np.maximum(end - np.maximum(start, ceiling), 0)
    items["last_entry"] = items["first_watcher"] = items["solved_at"] = NIL
    return items


def _preferences(boxes: Outline) -> NDArray[np.float64]:
    """The branching priorities that restarts cycle through. Area is usually best, so it comes twice."""
    length = boxes.end - boxes.first
    area = length * boxes.size.astype(np.float64)
    return np.array([ranking(area), ranking(boxes.peak_load, area), ranking(area), ranking(length, area)])


def _link_sections(items: Records, arrays: Arrays) -> Integers:
    """Set each item's reach, and count the items that reach into each section from the one before."""
    first, end = items["first"], np.maximum(items["end"], 1)
    items["reach_first"], items["reach_end"] = first, end
    owners = _conflict_owners(arrays)
    np.minimum.at(items["reach_first"], owners, first[arrays.conflicting])
    np.maximum.at(items["reach_end"], owners, end[arrays.conflicting])
    changes = np.zeros(arrays.section_count + 2, np.int64)
    np.add.at(changes, items["reach_first"] + 1, 1)
    np.add.at(changes, items["reach_end"], -1)
    return changes.cumsum()


def _conflict_owners(arrays: Arrays) -> Integers:
    buffers = arrays.buffers
    return np.repeat(np.arange(len(buffers)), buffers["conflict_end"] - buffers["conflict_start"])


def _relation(arrays: Arrays) -> NDArray[np.int8]:
    buffers, first, end = arrays.buffers, arrays.pieces["first"], arrays.pieces["end"]
    indices = np.arange(len(buffers))
    owners = np.repeat(indices, buffers["piece_end"] - buffers["piece_start"])
    relation = np.full((len(buffers), len(buffers)), state.UNRELATED, np.int8)
    for piece, owner in enumerate(owners):
        relation[owner, owners[(first < end[piece]) & (first[piece] < end)]] = state.BYTES
    relation[indices, indices] = state.UNRELATED
    relation[_conflict_owners(arrays), arrays.conflicting] = state.ELEMENTS
    return relation
