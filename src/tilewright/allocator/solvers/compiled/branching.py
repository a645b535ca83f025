"""The search loop: which item to place next, and when to restart."""

from tilewright.allocator.solvers.compiled.arrays import Integers, Record
from tilewright.allocator.solvers.compiled.learning import learn, propagate, reduce_clauses
from tilewright.allocator.solvers.compiled.overload import find_overload
from tilewright.allocator.solvers.compiled.state import NIL, NOWHERE, State, backtrack, place
from tilewright.native.jit import Compiled, jit_inner

UNDECIDED, PLACED, IMPOSSIBLE = range(3)

_FAILURES_PER_RUN = 100
# Weights in an item's score, beside a preference from 0 to 1 and its `_fit_score`.
_NOISE_WEIGHT = 0.3
_ACTIVITY_WEIGHT = 0.03
_SOLVED_WEIGHT = 100.0
# Each failure counts this much more toward activity than the one before.
_ACTIVITY_GROWTH = 1.02


@Compiled
def search(state: State, work: int) -> int:
    """Continue the search for about this much work."""
    counters, count = state.counters[0], len(state.items)
    counters.work = 0
    while counters.work < work:
        counters.work += 800 + 12 * count
        full = counters.clauses == len(state.clauses) or counters.premises + count > len(state.premises)
        if full or counters.failures >= counters.next_restart:
            _restart(state)
        if full:
            reduce_clauses(state)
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
    """Choose the next level's part: the sections that unplaced items link to that of the latest failure."""
    counters = state.counters[0]
    if state.loads[counters.focus] == 0:
        lowest = state.by_address[len(state.items) - counters.level - 1].item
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
    """The best-scoring item of those with the least lower bound in the level's part."""
    counters, by_address, items = state.counters[0], state.by_address, state.items
    position = len(by_address) - counters.level - 1
    best, best_score = NIL, -1.0
    while position >= 0 and (best == NIL or by_address[position].min_address == items[best].min_address):
        item = items[by_address[position].item]
        if level.part_first <= item.reach_first < level.part_end:
            score = item.preference + _fit_score(state.skyline, item)
            score += _ACTIVITY_WEIGHT * item.activity / counters.activity_increment + _SOLVED_WEIGHT * (
                item.solved_at == item.min_address
            )
            if score > best_score:
                best, best_score = by_address[position].item, score
        position -= 1
        counters.work += 10
    return best


@jit_inner
def _remember_solved_parts(state: State) -> None:
    """Save the addresses of finished parts, so that they are rebuilt without search after a restart."""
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
        items[level.item].solved_at = items[level.item].min_address if solved else NIL


@jit_inner
def _fit_score(skyline: Integers, item: Record) -> int:
    """A point for each side on which the item touches a wall, and for each with which it comes level."""
    points = 0
    for section in (item.first - 1, item.end):
        beside = skyline[section] if section >= 0 else NOWHERE
        points += (beside > item.min_address) + (beside == item.min_address + item.weight)
    return points


@jit_inner
def _age_activities(state: State) -> None:
    counters = state.counters[0]
    counters.activity_increment *= _ACTIVITY_GROWTH
    if counters.activity_increment > 1e50:
        for item in state.items:
            item.activity /= counters.activity_increment
        counters.activity_increment = 1.0


@jit_inner
def _restart(state: State) -> None:
    """Restart with the next preference, slightly shuffled. Clauses and activities stay."""
    counters = state.counters[0]
    _remember_solved_parts(state)
    backtrack(state, 0)
    preference = state.preferences[counters.restarts % len(state.preferences)]
    for index in range(len(preference)):
        counters.random = (counters.random * 1_103_515_245 + 12_345) % (1 << 31)
        noise = _NOISE_WEIGHT * counters.random / (1 << 31) if counters.restarts else 0.0
        state.items[index].preference = preference[index] + noise
    counters.restarts += 1
    counters.next_restart = counters.failures + _FAILURES_PER_RUN * _luby(counters.restarts)


@jit_inner
def _luby(number: int) -> int:
    """The Luby sequence of restart intervals: 1, 1, 2, 1, 1, 2, 4, ..."""
    while True:
        power = 1
        while 2 * power <= number:
            power *= 2
        if number == 2 * power - 1:
            return power
        number -= power - 1
