"""A complete search that builds from the bottom up, learns from its failures and restarts often."""

import numpy as np
from numpy.typing import NDArray

from tilewright.allocator.solvers.compiled import floors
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
from tilewright.allocator.solvers.compiled.floors import NIL, State
from tilewright.allocator.solvers.compiled.kernels import call
from tilewright.allocator.solvers.model import Model, round_up
from tilewright.allocator.solvers.quota import MILLISECOND, Quota
from tilewright.allocator.solvers.verdict import Impossible, Verdict

_SLICE = 50 * MILLISECOND
_MAX_RULES = 4000
_MAX_PREMISES = 1 << 20


class Search:
    """Can be run again and again, and carries on where it stopped."""

    def __init__(self, model: Model) -> None:
        # A window counts as the whole buffer here, so with any there may be placements that this misses.
        self.exact = not model.has_windows
        model = model if self.exact else model.without_windows()
        self._state = _initial_state(model, to_arrays(model))
        self.finished = not _is_regular(model)

    def run(self, quota: Quota) -> Verdict:
        counters, items = self._state.counters, self._state.items
        while not self.finished and not quota.exhausted():
            outcome = call(search, quota.clock, self._state, int(min(quota.left, _SLICE)) + 1)
            quota.spend(int(counters["work"][0]))
            self.finished = outcome != UNDECIDED
            if outcome == PLACED:
                return [int(floor) for floor in items["floor"]]
            if outcome == IMPOSSIBLE and self.exact:
                return Impossible(np.flatnonzero(items["involved"] | items["need"]).tolist())
        return None


def _is_regular(model: Model) -> bool:
    """The search relies on a buffer's top, and the end of its last element, rising with its address."""
    tile = model.problem.tile
    if tile and model.problem.conflicts and any(tile.region_boundary % size for size in tile.element_bytes):
        return False
    sizes = ((buffer.size, buffer.region1_size) for buffer in model.problem.buffers)
    return all(second is None or (first == 0) == (second == 0) for first, second in sizes)


def _initial_state(model: Model, arrays: Arrays) -> State:
    count, boxes, unit = len(model), outline(arrays), model.unit
    memory = np.array([[round_up(edge, unit) for edge in span] for span in model.problem.ranges])
    items = _items(arrays, boxes, memory, unit)
    links = _link_sections(items, arrays)
    by_floor = np.zeros(count, floors.BOUND)
    by_floor["item"] = np.arange(count)
    counters = np.zeros(1, floors.COUNTERS)
    counters["bump"] = 1
    relation = _relation(arrays)
    return State(
        counters=counters,
        items=items,
        zones=arrays.zones,
        pieces=arrays.pieces,
        relation=relation,
        memory=memory,
        preferences=_preferences(boxes),
        # On the way to any state, a pair of items or a rule has raised a floor once at most.
        trail=np.empty(np.count_nonzero(relation) // 2 + _MAX_RULES + 1, floors.RISE),
        levels=np.zeros(count + 1, floors.LEVEL),
        rules=np.empty(_MAX_RULES, floors.RULE),
        premises=np.empty(min(_MAX_RULES * count, _MAX_PREMISES), floors.BOUND),
        by_floor=by_floor,
        moved=np.empty(count, floors.BOUND),
        loads=np.zeros(arrays.section_count + 1, np.int64),
        headroom=np.zeros(arrays.section_count + 1, np.int64),
        skyline=np.zeros(arrays.section_count + 1, np.int64),
        links=links,
        open_before=np.empty_like(links),
    )


def _items(arrays: Arrays, boxes: Outline, memory: Integers, unit: int) -> Records:
    items = np.zeros(len(arrays.buffers), floors.ITEM)
    for name in ("zone_start", "zone_end", "piece_start", "piece_end"):
        items[name] = arrays.buffers[name]
    items["first"], items["end"], items["weight"] = boxes.first, boxes.end, boxes.size + -boxes.size % unit
    items["floor"] = arrays.zones["lowest"][items["zone_start"]]
    ceiling = arrays.zones["highest"][items["zone_end"] - 1] + items["weight"]
    for start, end in memory:
        items["headroom"] += np.maximum(end - np.maximum(start, ceiling), 0)
    items["last_rise"] = items["first_watcher"] = items["solved_at"] = NIL
    return items


def _preferences(boxes: Outline) -> NDArray[np.float64]:
    """Restarts take these in turn. Area does best on most problems, so it has two turns."""
    length = boxes.end - boxes.first
    area = length * boxes.size.astype(np.float64)
    return np.array([ranking(area), ranking(boxes.crowding, area), ranking(area), ranking(length, area)])


def _link_sections(items: Records, arrays: Arrays) -> Integers:
    """Set each item's reach, and count the items that reach into each section from the one before."""
    first, end = items["first"], np.maximum(items["end"], 1)
    items["reach_first"], items["reach_end"] = first, end
    owners = _rival_owners(arrays)
    np.minimum.at(items["reach_first"], owners, first[arrays.rivals])
    np.maximum.at(items["reach_end"], owners, end[arrays.rivals])
    changes = np.zeros(arrays.section_count + 2, np.int64)
    np.add.at(changes, items["reach_first"] + 1, 1)
    np.add.at(changes, items["reach_end"], -1)
    return changes.cumsum()


def _rival_owners(arrays: Arrays) -> Integers:
    buffers = arrays.buffers
    return np.repeat(np.arange(len(buffers)), buffers["rival_end"] - buffers["rival_start"])


def _relation(arrays: Arrays) -> NDArray[np.int8]:
    buffers, first, end = arrays.buffers, arrays.pieces["first"], arrays.pieces["end"]
    indices = np.arange(len(buffers))
    owners = np.repeat(indices, buffers["piece_end"] - buffers["piece_start"])
    relation = np.full((len(buffers), len(buffers)), floors.UNRELATED, np.int8)
    for piece, owner in enumerate(owners):
        relation[owner, owners[(first < end[piece]) & (first[piece] < end)]] = floors.BYTES
    relation[indices, indices] = floors.UNRELATED
    relation[_rival_owners(arrays), arrays.rivals] = floors.ELEMENTS
    return relation
