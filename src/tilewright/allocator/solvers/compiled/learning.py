"""Conflict analysis, which learns a clause from each failure, and propagation of the clauses.

Placing an item decides that it lies below all its unplaced neighbours. If that fails because of some
neighbours whose bounds it raised, the item must lie above at least one of those. So, given the other bounds
that the failure required, its own bound rises to the lowest of their tops. That holds in every valid
placement, whatever else was decided, and is kept as a clause.
"""

from tilewright.allocator.solvers.compiled.arrays import Record, Records
from tilewright.allocator.solvers.compiled.state import (
    NIL,
    NOWHERE,
    UNRELATED,
    State,
    backtrack,
    lowest_legal,
    raise_bound,
    top_of,
    undo_entry,
    weakest_bound,
)
from tilewright.native.jit import jit_inner


@jit_inner
def propagate(state: State) -> None:
    """Apply every clause whose premises have come true."""
    counters, items, clauses, premises = state.counters[0], state.items, state.clauses, state.premises
    trail = state.trail
    while counters.propagated < counters.trail_length:
        raised = items[trail[counters.propagated].item]
        counters.propagated += 1
        counters.work += 30
        number, raised.first_watcher = raised.first_watcher, NIL
        while number != NIL:
            clause = clauses[number]
            following, watched, target = clause.next_watcher, raised, items[clause.item]
            if (
                clause.watched_address <= raised.min_address
                and target.min_address < clause.min_address
                and not target.placed
            ):
                position = clause.premise_start
                while position < clause.premise_end and _holds(items, premises[position]):
                    position += 1
                counters.work += 20 + 2 * (position - clause.premise_start)
                if position < clause.premise_end:
                    watched, clause.watched_address = (
                        items[premises[position].item],
                        premises[position].min_address,
                    )
                else:
                    raise_bound(counters, trail, target, clause.item, clause.min_address, number)
            clause.next_watcher, watched.first_watcher = watched.first_watcher, number
            number = following
            counters.work += 5


@jit_inner
def _holds(items: Records, bound: Record) -> bool:
    return bool(items[bound.item].min_address >= bound.min_address)


@jit_inner
def learn(state: State) -> bool:
    """Undo the placement that caused a failure and learn a clause. False if no placement caused it."""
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
        culprit.required = max(
            culprit.required, weakest_bound(zones, culprit, relations[other], pushed[number].min_address)
        )
    min_address = lowest_legal(zones, culprit, top)
    top = weakest_bound(zones, culprit, UNRELATED, min_address)
    for number in range(count):
        other = pushed[number].item
        items[other].required = weakest_bound(zones, items[other], relations[other], top)
    culprit.involved = True
    backtrack(state, _add_clause(state, index, min_address))
    raise_bound(counters, state.trail, culprit, index, min_address, counters.clauses - 1)
    return True


@jit_inner
def _trace_back(state: State) -> int:
    """Undo the latest level, replacing each required bound that a clause set by that clause's premises.

    The required bounds that the placement itself set go to `moved`. Returns their number.
    """
    counters, items, trail, premises = state.counters[0], state.items, state.trail, state.premises
    count = 0
    while counters.trail_length > state.levels[counters.level].trail_start:
        entry = undo_entry(counters, trail, items)
        item = items[entry.item]
        if item.required <= entry.old:
            continue
        required, item.required, item.involved = item.required, 0, True
        if entry.clause == NIL:
            state.moved[count].item, state.moved[count].min_address = entry.item, required
            count += 1
            continue
        clause = state.clauses[entry.clause]
        clause.last_used = counters.failures
        counters.work += 3 * (clause.premise_end - clause.premise_start)
        for position in range(clause.premise_start, clause.premise_end):
            needed = items[premises[position].item]
            needed.required = max(needed.required, premises[position].min_address)
    backtrack(state, counters.level - 1)
    return count


@jit_inner
def _add_clause(state: State, index: int, min_address: int) -> int:
    """Add a clause with the required bounds as premises. Returns the level since which they all hold."""
    counters, items, trail = state.counters[0], state.items, state.trail
    clause = state.clauses[counters.clauses]
    clause.item, clause.min_address, clause.last_used = index, min_address, counters.failures
    clause.premise_start = counters.premises
    latest = NIL
    for other in range(len(items)):
        item = items[other]
        if item.required == 0:
            continue
        entry = item.last_entry
        while entry != NIL and trail[entry].old >= item.required:
            entry = trail[entry].previous
        if entry != NIL and trail[entry].level > 0:
            state.premises[counters.premises].item, state.premises[counters.premises].min_address = (
                other,
                item.required,
            )
            counters.premises += 1
            if entry > latest:
                latest, clause.watched_address = entry, item.required
        item.required, item.involved = 0, True
        item.activity += counters.activity_increment
    clause.premise_end = counters.premises
    counters.clauses += 1
    if latest == NIL:
        return 0
    watched = items[trail[latest].item]
    clause.next_watcher, watched.first_watcher = watched.first_watcher, counters.clauses - 1
    return int(trail[latest].level)


@jit_inner
def reduce_clauses(state: State) -> None:
    """Keep only recently used clauses, in at most half their space. Nothing may be placed."""
    counters, items, clauses, premises = state.counters[0], state.items, state.clauses, state.premises
    for item in items:
        item.first_watcher = item.last_entry = NIL
    count, recent = counters.clauses, counters.failures - counters.clauses // 3
    counters.trail_length = counters.propagated = counters.clauses = counters.premises = 0
    for number in range(count):
        clause, start = clauses[number], counters.premises
        if clause.last_used < recent or items[clause.item].min_address >= clause.min_address:
            continue
        if 2 * counters.clauses > len(clauses) or 2 * start > len(premises):
            break
        for position in range(clause.premise_start, clause.premise_end):
            if not _holds(items, premises[position]):
                premises[counters.premises] = premises[position]
                counters.premises += 1
        if counters.premises > start:
            clause.premise_start, clause.premise_end = start, counters.premises
            watched, clause.watched_address = items[premises[start].item], premises[start].min_address
            clause.next_watcher, watched.first_watcher = watched.first_watcher, counters.clauses
            clauses[counters.clauses] = clause
            counters.clauses += 1
