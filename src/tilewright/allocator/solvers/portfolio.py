"""Deciding whether buffers fit, and minimizing their height: heuristics first, then complete solvers."""

from collections.abc import Callable
from functools import partial

from tilewright.allocator.problem import Problem
from tilewright.allocator.solvers.counting import refute_by_counting
from tilewright.allocator.solvers.decision import Decision, Impossible
from tilewright.allocator.solvers.greedy import first_pass, improve
from tilewright.allocator.solvers.instance import Instance, round_down, round_up
from tilewright.allocator.solvers.limits import MILLISECOND, WorkLimit
from tilewright.allocator.solvers.persistent import split_off_persistent

# A search step costs time in proportion to the buffers, so larger parts go to `solve_by_core`.
_MAX_WITHOUT_CORE = 1500
_FIRST_EFFORT = 30 * MILLISECOND
_SETUP_PER_BUFFER = 15_000
_MISSES_PER_ROUND = 4


def decide(problem: Problem, limit: WorkLimit, near: list[int] | None = None) -> Decision:
    """Whether the buffers fit their memory. `near` is a placement that almost does."""
    if impossible := refute_by_counting(Instance(problem), limit):
        return impossible
    instance, capacity = Instance(problem.with_capacity(None)), problem.ranges[-1][1]
    if limit.clock.expired() or (best := first_pass(instance, limit, near)) is None:
        return None
    return lower(instance, improve(instance, best, capacity, limit), capacity, limit)


def lower(
    instance: Instance, addresses: list[int], capacity: int, limit: WorkLimit, bound: int | None = None
) -> Decision:
    """Bring a placement in unbounded memory under `capacity`, searching only the parts that exceed it.

    `addresses` stays valid and keeps each part that was lowered, even if a later one fails. Given a lower
    `bound` on the height, the search also runs at that capacity.
    """
    limit.spend(_SETUP_PER_BUFFER // 20 * len(instance))
    size_at = instance.problem.size_at
    too_high = [
        part
        for part in instance.parts
        if any(addresses[i] + size_at(i, addresses[i]) > capacity for i in part)
    ]
    solve = partial(_solve_part, capacity=capacity, bound=capacity if bound is None else bound)
    return _part_by_part(instance, too_high, addresses, solve, limit)


def minimize(instance: Instance, bound: int, best: list[int], limit: WorkLimit) -> int:
    """Lower the placement `best` toward a proved `bound` on its height, and give the best bound proved.

    Each round tries the bound itself and then bisects, with three times the effort of the round before.
    """
    problem, granularity = instance.problem, instance.granularity
    height = problem.height(best)
    effort = _FIRST_EFFORT + 3 * _SETUP_PER_BUFFER * len(instance)
    while bound < height and not limit.exhausted():
        target = untried = bound
        misses, tried_below = 0, None
        while untried < height and misses < _MISSES_PER_ROUND and not limit.exhausted():
            verdict = lower(instance, best, target, limit.part(2 * effort if target == bound else effort))
            height = problem.height(best)
            if not isinstance(verdict, list):
                untried = round_up(target + 1, granularity)
                misses += verdict is None
            target = max(round_down((untried + height - 1) // 2, granularity), untried)
            if isinstance(verdict, Impossible):
                bound = untried
                # The best height is often optimal, and refuting one byte less saves a whole bisection.
                if tried_below != height:
                    target, tried_below = height - 1, height
        effort *= 3
    return bound


def _part_by_part(
    instance: Instance,
    parts: list[list[int]],
    addresses: list[int],
    solve: Callable[[Instance, WorkLimit], Decision],
    limit: WorkLimit,
) -> Decision:
    for indices in parts:
        verdict = None if limit.exhausted() else solve(instance.subset(indices), limit)
        if not isinstance(verdict, list):
            return verdict and verdict.renumbered(indices)
        for index, address in zip(indices, verdict, strict=True):
            addresses[index] = address
    return addresses


def _solve_part(instance: Instance, limit: WorkLimit, capacity: int, bound: int) -> Decision:
    if split := split_off_persistent(instance):
        room = capacity - split.persistent_bytes
        if room < 0:
            return Impossible(split.persistent)
        solve = partial(_solve_part, capacity=room, bound=bound - split.persistent_bytes)
        return split.lifted(_part_by_part(split.rest, split.rest.parts, [0] * len(split.rest), solve, limit))
    if len(instance) <= _MAX_WITHOUT_CORE:
        return _search(Instance(instance.problem.with_capacity(capacity)), limit, bound)
    with limit.clock.paused():
        from tilewright.allocator.solvers.compiled.large import solve_by_core

    def solve_core(core: Instance) -> Decision:
        return _part_by_part(core, core.parts, [0] * len(core), partial(_search, bound=bound), limit)

    return solve_by_core(instance, capacity, solve_core, limit)


def _search(instance: Instance, limit: WorkLimit, bound: int) -> Decision:
    if impossible := refute_by_counting(instance, limit):
        return impossible
    with limit.clock.paused():
        from tilewright.allocator.solvers.alternation import alternate_solvers

    return alternate_solvers(instance, limit, bound)
