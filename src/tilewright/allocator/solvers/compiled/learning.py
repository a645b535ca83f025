"""Turning each failure into a rule, and applying the rules.

A placement says "this item lies below all its unplaced neighbours". If that fails because of some
neighbours that it pushed up, the item must lie above at least one of those. So, given the other floors
that the failure needed, its own floor rises to the lowest of their tops. That holds in every valid
placement, whatever else was decided, and is kept as a rule.
"""

from tilewright.allocator.solvers.compiled.arrays import Record, Records
from tilewright.allocator.solvers.compiled.floors import (
    NIL,
    NOWHERE,
    UNRELATED,
    State,
    backtrack,
    floor_reaching,
    lowest_legal,
    raise_floor,
    top_of,
    undo_rise,
)
from tilewright.native.jit import jit_inner


@jit_inner
def propagate(state: State) -> None:
    """Apply every rule whose premises have come true."""
    counters, items, rules, premises = state.counters[0], state.items, state.rules, state.premises
    trail = state.trail
    while counters.propagated < counters.rises:
        risen = items[trail[counters.propagated].item]
        counters.propagated += 1
        counters.work += 30
        number, risen.first_watcher = risen.first_watcher, NIL
        while number != NIL:
            rule = rules[number]
            following, watched, target = rule.next_watcher, risen, items[rule.item]
            if rule.watched_floor <= risen.floor and target.floor < rule.floor and not target.placed:
                position = rule.premise_start
                while position < rule.premise_end and _holds(items, premises[position]):
                    position += 1
                counters.work += 20 + 2 * (position - rule.premise_start)
                if position < rule.premise_end:
                    watched, rule.watched_floor = items[premises[position].item], premises[position].floor
                else:
                    raise_floor(counters, trail, target, rule.item, rule.floor, number)
            rule.next_watcher, watched.first_watcher = watched.first_watcher, number
            number = following
            counters.work += 5


@jit_inner
def _holds(items: Records, bound: Record) -> bool:
    return bool(items[bound.item].floor >= bound.floor)


@jit_inner
def learn(state: State) -> bool:
    """Undo the placement to blame for a failure, and learn from it. False if none is to blame."""
    counters, items, zones, pushed = state.counters[0], state.items, state.zones, state.moved
    count = 0
    while count == 0:
        if counters.level == 0:
            return False
        count = _trace_back(state)
    index = state.levels[counters.level + 1].item
    culprit, relations = items[index], state.relation[index]
    top = NOWHERE
    for number in range(count):
        other = pushed[number].item
        top = min(top, top_of(zones, items[other], relations[other]))
        culprit.need = max(
            culprit.need, floor_reaching(zones, culprit, relations[other], pushed[number].floor)
        )
    floor = lowest_legal(zones, culprit, top)
    top = floor_reaching(zones, culprit, UNRELATED, floor)
    for number in range(count):
        other = pushed[number].item
        items[other].need = floor_reaching(zones, items[other], relations[other], top)
    culprit.involved = True
    backtrack(state, _add_rule(state, index, floor))
    raise_floor(counters, state.trail, culprit, index, floor, counters.rules - 1)
    return True


@jit_inner
def _trace_back(state: State) -> int:
    """Undo the latest level, replacing each need that a rule met by that rule's premises.

    The needs that the placement itself met go to `moved`. Gives their number.
    """
    counters, items, trail, premises = state.counters[0], state.items, state.trail, state.premises
    count = 0
    while counters.rises > state.levels[counters.level].trail_start:
        rise = undo_rise(counters, trail, items)
        item = items[rise.item]
        if item.need <= rise.old:
            continue
        need, item.need, item.involved = item.need, 0, True
        if rise.rule == NIL:
            state.moved[count].item, state.moved[count].floor = rise.item, need
            count += 1
            continue
        rule = state.rules[rise.rule]
        rule.last_used = counters.failures
        counters.work += 3 * (rule.premise_end - rule.premise_start)
        for position in range(rule.premise_start, rule.premise_end):
            needed = items[premises[position].item]
            needed.need = max(needed.need, premises[position].floor)
    backtrack(state, counters.level - 1)
    return count


@jit_inner
def _add_rule(state: State, index: int, floor: int) -> int:
    """Make the needs into the premises of a rule. Gives the level from which they have all held."""
    counters, items, trail = state.counters[0], state.items, state.trail
    rule = state.rules[counters.rules]
    rule.item, rule.floor, rule.last_used = index, floor, counters.failures
    rule.premise_start = counters.premises
    latest = NIL
    for other in range(len(items)):
        item = items[other]
        if item.need == 0:
            continue
        rise = item.last_rise
        while rise != NIL and trail[rise].old >= item.need:
            rise = trail[rise].previous
        if rise != NIL and trail[rise].level > 0:
            state.premises[counters.premises].item, state.premises[counters.premises].floor = other, item.need
            counters.premises += 1
            if rise > latest:
                latest, rule.watched_floor = rise, item.need
        item.need, item.involved = 0, True
        item.activity += counters.bump
    rule.premise_end = counters.premises
    counters.rules += 1
    if latest == NIL:
        return 0
    watched = items[trail[latest].item]
    rule.next_watcher, watched.first_watcher = watched.first_watcher, counters.rules - 1
    return int(trail[latest].level)


@jit_inner
def forget(state: State) -> None:
    """With nothing placed: keep only the rules that were used lately, in at most half their room."""
    counters, items, rules, premises = state.counters[0], state.items, state.rules, state.premises
    for item in items:
        item.first_watcher = item.last_rise = NIL
    count, recent = counters.rules, counters.failures - counters.rules // 3
    counters.rises = counters.propagated = counters.rules = counters.premises = 0
    for number in range(count):
        rule, start = rules[number], counters.premises
        if rule.last_used < recent or items[rule.item].floor >= rule.floor:
            continue
        if 2 * counters.rules > len(rules) or 2 * start > len(premises):
            break
        for position in range(rule.premise_start, rule.premise_end):
            if not _holds(items, premises[position]):
                premises[counters.premises] = premises[position]
                counters.premises += 1
        if counters.premises > start:
            rule.premise_start, rule.premise_end = start, counters.premises
            watched, rule.watched_floor = items[premises[start].item], premises[start].floor
            rule.next_watcher, watched.first_watcher = watched.first_watcher, counters.rules
            rules[counters.rules] = rule
            counters.rules += 1
