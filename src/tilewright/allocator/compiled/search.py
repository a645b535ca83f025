"""A complete search that builds from the bottom up, learns from its failures and restarts often."""

from math import gcd

import numpy as np
from numpy.typing import NDArray

from tilewright.allocator.budget import MILLISECOND, Budget
from tilewright.allocator.compiled import floors
from tilewright.allocator.compiled.arrays import (
    Arrays,
    Integers,
    Record,
    Records,
    call,
    outline,
    ranking,
    to_arrays,
)
from tilewright.allocator.compiled.floors import NIL, State, backtrack, place
from tilewright.allocator.compiled.learning import forget, learn, propagate
from tilewright.allocator.compiled.overload import find_overload
from tilewright.allocator.model import Model, round_up
from tilewright.allocator.verdict import Impossible, Verdict
from tilewright.native.jit import jit

_UNDECIDED, _PLACED, _IMPOSSIBLE = range(3)
_SLICE = 50 * MILLISECOND
_MAX_RULES = 4000
_MAX_PREMISES = 1 << 20
T = np.array([100, 1.02, 0.3, 1, 1, 1, 1.0, 0, 100, 0])


class Search:
    """Can be run again and again, and carries on where it stopped."""

    def __init__(self, model: Model) -> None:
        arrays = to_arrays(model)
        self._state = _initial_state(model, arrays)
        # A window counts as the whole buffer here, so with any there may be placements that this misses.
        self._exact = not (arrays.pieces["head"].any() or arrays.pieces["tail"].any())
        self.finished = not _is_regular(model)

    def run(self, budget: Budget) -> Verdict:
        counters, items = self._state.counters, self._state.items
        while not self.finished and not budget.exhausted():
            outcome = call(_search, budget.clock, self._state, int(min(budget.left, _SLICE)) + 1, T)
            budget.spend(int(counters["work"][0]))
            self.finished = outcome != _UNDECIDED
            if outcome == _PLACED:
                return [int(floor) for floor in items["floor"]]
            if outcome == _IMPOSSIBLE and self._exact:
                return Impossible(np.flatnonzero(items["involved"] | items["need"]).tolist())
        return None


def _is_regular(model: Model) -> bool:
    """The search relies on a buffer's top, and the end of its last element, rising with its address."""
    tile = model.problem.tile
    if tile and model.problem.conflicts and any(tile.region_boundary % size for size in tile.element_bytes):
        return False
    sizes = (
        all(zone.size for zone in zones)
        for zones, pieces in zip(model.zones, model.pieces, strict=True)
        if pieces
    )
    return all(sizes) and all(
        len({zone.size > 0 for zone in model.zones[index]}) == 1 for index in model.rivals
    )


def _initial_state(model: Model, arrays: Arrays) -> State:
    count, boxes = len(model), outline(arrays)
    # Where every address is a multiple of some number, a buffer's padding to it is as good as taken.
    unit = gcd(*(zone.alignment for zones in model.zones for zone in zones if zone.size)) or 1
    items = np.zeros(count, floors.ITEM)
    for name in ("zone_start", "zone_end", "piece_start", "piece_end"):
        items[name] = arrays.buffers[name]
    items["first"], items["end"], items["weight"] = boxes.first, boxes.end, boxes.size + -boxes.size % unit
    items["floor"] = arrays.zones["lowest"][items["zone_start"]]
    items["last_rise"] = items["first_watcher"] = items["solved_at"] = NIL
    links = _link_sections(items, arrays)
    by_floor = np.zeros(count, floors.BOUND)
    by_floor["item"] = np.arange(count)
    counters = np.zeros(1, floors.COUNTERS)
    counters["bump"] = 1
    relation = _relation(arrays)
    length = boxes.end - boxes.first
    area = length * boxes.size.astype(np.float64)
    keys = [(length, area, boxes.crowding), (boxes.crowding, area, length), (boxes.crowding, length, area)]
    return State(
        counters=counters,
        items=items,
        zones=arrays.zones,
        pieces=arrays.pieces,
        relation=relation,
        memory=np.array([[round_up(edge, unit) for edge in span] for span in model.problem.ranges]),
        preferences=np.array([ranking(*each) for each in keys]),
        # On the way to any state, a pair of items or a rule has raised a floor once at most.
        trail=np.empty(np.count_nonzero(relation) // 2 + _MAX_RULES + 1, floors.RISE),
        levels=np.zeros(count + 1, floors.LEVEL),
        rules=np.empty(_MAX_RULES, floors.RULE),
        premises=np.empty(min(_MAX_RULES * count, _MAX_PREMISES), floors.BOUND),
        by_floor=by_floor,
        moved=np.empty(count, floors.BOUND),
        loads=np.zeros(arrays.section_count, np.int64),
        skyline=np.zeros(arrays.section_count, np.int64),
        links=links,
    )


def _link_sections(items: Records, arrays: Arrays) -> Integers:
    first, end = items["first"], np.maximum(items["end"], 1)
    items["reach_first"], items["reach_end"] = first, end
    owners = np.repeat(np.arange(len(items)), arrays.buffers["rival_end"] - arrays.buffers["rival_start"])
    np.minimum.at(items["reach_first"], owners, first[arrays.rivals])
    np.maximum.at(items["reach_end"], owners, end[arrays.rivals])
    changes = np.zeros(arrays.section_count + 2, np.int64)
    np.add.at(changes, items["reach_first"] + 1, 1)
    np.add.at(changes, items["reach_end"], -1)
    return changes.cumsum()


def _relation(arrays: Arrays) -> NDArray[np.int8]:
    buffers, first, end = arrays.buffers, arrays.pieces["first"], arrays.pieces["end"]
    indices = np.arange(len(buffers))
    owners = np.repeat(indices, buffers["piece_end"] - buffers["piece_start"])
    relation = np.full((len(buffers), len(buffers)), floors.UNRELATED, np.int8)
    for piece, owner in enumerate(owners):
        relation[owner, owners[(first < end[piece]) & (first[piece] < end)]] = floors.BYTES
    relation[indices, indices] = floors.UNRELATED
    relation[np.repeat(indices, buffers["rival_end"] - buffers["rival_start"]), arrays.rivals] = (
        floors.ELEMENTS
    )
    return relation


@jit
def _search(state: State, work: int, T) -> int:
    counters, count = state.counters[0], len(state.items)
    counters.work = 0
    while counters.work < work:
        counters.work += 500 + 10 * count
        full = counters.rules == len(state.rules) or counters.premises + count > len(state.premises)
        if full or counters.failures >= counters.next_restart:
            _restart(state, T)
        if full:
            forget(state)
        propagate(state)
        if find_overload(state):
            if not learn(state):
                return _IMPOSSIBLE
            counters.failures += 1
            _age_activities(state, T)
        elif counters.level == count:
            return _PLACED
        else:
            place(state, _choose(state, T))
    return _UNDECIDED


@jit
def _choose(state: State, T) -> int:
    """In the part being worked on, the most promising of the lowest items. None can fit below it."""
    counters, by_floor, items = state.counters[0], state.by_floor, state.items
    last = position = len(by_floor) - counters.level - 1
    if counters.focus >= len(state.loads) or state.loads[counters.focus] == 0:
        counters.focus = items[by_floor[last].item].reach_first
    first, end = counters.focus, counters.focus + 1
    while state.links[first]:
        first -= 1
    while state.links[end]:
        end += 1
    if T[7]:
        first, end = 0, len(state.links) - 1
    level = state.levels[counters.level + 1]
    level.part_first, level.part_end = first, end
    best, best_score = NIL, -1.0
    while position >= 0 and (best == NIL or by_floor[position].floor == items[best].floor):
        item = items[by_floor[position].item]
        if first <= item.reach_first < end:
            score = item.preference + T[3] * (T[1] - 1) * item.activity / counters.bump
            score += _snugness(state.skyline, item, state.memory[-1, 1], T)
            if item.solved_at == item.floor:
                score += T[8]
            if score > best_score:
                best, best_score = by_floor[position].item, score
        position -= 1
    counters.work += 10 * (last - position)
    return best


@jit
def _remember_solved_parts(state: State) -> None:
    """A restart throws away finished parts too. Their addresses let it rebuild them without search."""
    items, open_before = state.items, np.zeros(len(state.links), np.int64)
    for item in items:
        if not item.placed:
            open_before[item.reach_first + 1] += 1
    for section in range(1, len(open_before)):
        open_before[section] += open_before[section - 1]
    for number in range(1, state.counters[0].level + 1):
        level = state.levels[number]
        solved = open_before[level.part_first] == open_before[level.part_end]
        items[level.item].solved_at = items[level.item].floor if solved else NIL


@jit
def _snugness(skyline, item: Record, ceiling: int, T) -> float:
    """A point for each side on which the item touches a wall, and for each with which it comes level."""
    top = item.floor + item.weight
    points = T[6] * (top == ceiling)
    for section in (item.first - 1, item.end):
        beside = skyline[section] if 0 <= section < len(skyline) else floors.NOWHERE
        points += T[4] * (beside > item.floor) + T[5] * (beside == top)
    return points


@jit
def _age_activities(state: State, T) -> None:
    counters = state.counters[0]
    counters.bump *= T[1]
    if counters.bump > 1e50:
        for item in state.items:
            item.activity /= counters.bump
        counters.bump = 1.0


@jit
def _restart(state: State, T) -> None:
    """Start again with the next preference, slightly shuffled. Rules and activities stay."""
    counters = state.counters[0]
    _remember_solved_parts(state)
    backtrack(state, np.int64(0))
    preference = state.preferences[counters.restarts % len(state.preferences)]
    for index in range(len(preference)):
        counters.random = (counters.random * 1_103_515_245 + 12_345) % (1 << 31)
        noise = T[2] * counters.random / (1 << 31) if counters.restarts else 0.0
        state.items[index].preference = preference[index] + noise
    counters.restarts += 1
    counters.next_restart = counters.failures + int(T[0]) * _luby(counters.restarts)


@jit
def _luby(number: int) -> int:
    """1, 1, 2, 1, 1, 2, 4, ...: run lengths that lose little against the best fixed one."""
    while True:
        power = 1
        while 2 * power <= number:
            power *= 2
        if number == 2 * power - 1:
            return power
        number -= power - 1
