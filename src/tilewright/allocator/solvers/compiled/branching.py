"""The search loop: which item to place next, and when to start again."""

from tilewright.allocator.solvers.compiled.arrays import Integers, Record
from tilewright.allocator.solvers.compiled.floors import NIL, NOWHERE, State, backtrack, place
from tilewright.allocator.solvers.compiled.learning import forget, learn, propagate
from tilewright.allocator.solvers.compiled.overload import find_overload
from tilewright.native.jit import Compiled, jit_inner

UNDECIDED, PLACED, IMPOSSIBLE = range(3)

_FAILURES_PER_RUN = 100
# Weights in an item's score, beside a preference from 0 to 1 and a point for each snug side.
_NOISE = 0.3
_ACTIVITY = 0.03
_SOLVED = 100.0
# Each failure counts this much more toward activity than the one before.
_RECENCY = 1.02


@Compiled
def search(state: State, work: int) -> int:
    """Search on for about this much work."""
    counters, count = state.counters[0], len(state.items)
    counters.work = 0
    while counters.work < work:
        counters.work += 800 + 12 * count
        full = counters.rules == len(state.rules) or counters.premises + count > len(state.premises)
        if full or counters.failures >= counters.next_restart:
            _restart(state)
        if full:
            forget(state)
        propagate(state)
        if find_overload(state):
            if not learn(state):
                return IMPOSSIBLE
            counters.failures += 1
            _age_activities(state)
        elif counters.level == count:
            return PLACED
        else:
            place(state, _choose(state, _focus(state)))
    return UNDECIDED


@jit_inner
def _focus(state: State) -> Record:
    """Set the next level's part: the sections that unplaced items tie to that of the latest failure."""
    counters = state.counters[0]
    if state.loads[counters.focus] == 0:
        lowest = state.by_floor[len(state.items) - counters.level - 1].item
        counters.focus = state.items[lowest].reach_first
    level = state.levels[counters.level + 1]
    level.part_first, level.part_end = counters.focus, counters.focus + 1
    while state.links[level.part_first]:
        level.part_first -= 1
    while state.links[level.part_end]:
        level.part_end += 1
    return level


@jit_inner
def _choose(state: State, level: Record) -> int:
    """The most promising of the lowest items in the level's part. No other item can fit below those."""
    counters, by_floor, items = state.counters[0], state.by_floor, state.items
    position = len(by_floor) - counters.level - 1
    best, best_score = NIL, -1.0
    while position >= 0 and (best == NIL or by_floor[position].floor == items[best].floor):
        item = items[by_floor[position].item]
        if level.part_first <= item.reach_first < level.part_end:
            score = item.preference + _snugness(state.skyline, item)
            score += _ACTIVITY * item.activity / counters.bump + _SOLVED * (item.solved_at == item.floor)
            if score > best_score:
                best, best_score = by_floor[position].item, score
        position -= 1
        counters.work += 10
    return best


@jit_inner
def _remember_solved_parts(state: State) -> None:
    """A restart throws away finished parts too. Their addresses let it rebuild them without search."""
    items, open_before = state.items, state.open_before
    for section in range(len(open_before)):
        open_before[section] = 0
    for item in items:
        if not item.placed:
            open_before[item.reach_first + 1] += 1
    for section in range(1, len(open_before)):
        open_before[section] += open_before[section - 1]
    for number in range(1, state.counters[0].level + 1):
        level = state.levels[number]
        solved = open_before[level.part_first] == open_before[level.part_end]
        items[level.item].solved_at = items[level.item].floor if solved else NIL


@jit_inner
def _snugness(skyline: Integers, item: Record) -> int:
    """A point for each side on which the item touches a wall, and for each with which it comes level."""
    points = 0
    for section in (item.first - 1, item.end):
        beside = skyline[section] if section >= 0 else NOWHERE
        points += (beside > item.floor) + (beside == item.floor + item.weight)
    return points


@jit_inner
def _age_activities(state: State) -> None:
    counters = state.counters[0]
    counters.bump *= _RECENCY
    if counters.bump > 1e50:
        for item in state.items:
            item.activity /= counters.bump
        counters.bump = 1.0


@jit_inner
def _restart(state: State) -> None:
    """Start again with the next preference, slightly shuffled. Rules and activities stay."""
    counters = state.counters[0]
    _remember_solved_parts(state)
    backtrack(state, 0)
    preference = state.preferences[counters.restarts % len(state.preferences)]
    for index in range(len(preference)):
        counters.random = (counters.random * 1_103_515_245 + 12_345) % (1 << 31)
        noise = _NOISE * counters.random / (1 << 31) if counters.restarts else 0.0
        state.items[index].preference = preference[index] + noise
    counters.restarts += 1
    counters.next_restart = counters.failures + _FAILURES_PER_RUN * _luby(counters.restarts)


@jit_inner
def _luby(number: int) -> int:
    """1, 1, 2, 1, 1, 2, 4, ...: run lengths that lose little against the best fixed one."""
    while True:
        power = 1
        while 2 * power <= number:
            power *= 2
        if number == 2 * power - 1:
            return power
        number -= power - 1
