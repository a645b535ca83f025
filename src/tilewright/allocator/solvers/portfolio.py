"""Deciding whether buffers fit, and how low: cheap answers first, then the solvers in turn."""

from collections.abc import Callable
from functools import partial

from tilewright.allocator.problem import Problem
from tilewright.allocator.solvers.base import split_on_base
from tilewright.allocator.solvers.counting import counted_out
from tilewright.allocator.solvers.greedy import first_pass, improve
from tilewright.allocator.solvers.model import Model, round_down, round_up
from tilewright.allocator.solvers.quota import MILLISECOND, Quota
from tilewright.allocator.solvers.verdict import Impossible, Verdict

# A step of the search costs time in proportion to the buffers, so larger parts are searched by their core.
_MAX_WITHOUT_CORE = 1500
_FIRST_EFFORT = 30 * MILLISECOND
_SETUP_PER_BUFFER = 15_000
_MISSES_PER_ROUND = 4


def decide(problem: Problem, quota: Quota, near: list[int] | None = None) -> Verdict:
    """Whether the buffers fit their memory. `near` is a placement that almost does."""
    if impossible := counted_out(Model(problem), quota):
        return impossible
    model, capacity = Model(problem.with_capacity(None)), problem.ranges[-1][1]
    if quota.clock.expired() or (best := first_pass(model, quota, near)) is None:
        return None
    return lower(model, improve(model, best, capacity, quota), capacity, quota)


def lower(
    model: Model, addresses: list[int], capacity: int, quota: Quota, bound: int | None = None
) -> Verdict:
    """Bring a placement in endless memory under `capacity`, searching only the parts that pass it.

    `addresses` stays valid and keeps each part that was lowered, even if a later one fails. Given a
    `bound` on the height, the search is tried there too.
    """
    quota.spend(_SETUP_PER_BUFFER // 20 * len(model))
    size_at = model.problem.size_at
    too_high = [
        part for part in model.parts if any(addresses[i] + size_at(i, addresses[i]) > capacity for i in part)
    ]
    solve = partial(_solve_part, capacity=capacity, bound=capacity if bound is None else bound)
    return _part_by_part(model, too_high, addresses, solve, quota)


def minimize(model: Model, bound: int, best: list[int], quota: Quota) -> int:
    """Lower the placement `best` toward a proved `bound` on its height, and give the best bound proved.

    Each round tries the bound itself and then bisects, with three times the effort of the round before.
    """
    problem, grain = model.problem, model.grain
    height = problem.height(best)
    effort = _FIRST_EFFORT + 3 * _SETUP_PER_BUFFER * len(model)
    while bound < height and not quota.exhausted():
        target = untried = bound
        misses, last_shaved = 0, None
        while untried < height and misses < _MISSES_PER_ROUND and not quota.exhausted():
            verdict = lower(model, best, target, quota.part(2 * effort if target == bound else effort))
            height = problem.height(best)
            if not isinstance(verdict, list):
                untried = round_up(target + 1, grain)
                misses += verdict is None
            target = max(round_down((untried + height - 1) // 2, grain), untried)
            if isinstance(verdict, Impossible):
                bound = untried
                # The best is often the least already, and then one more proof saves a whole bisection.
                if last_shaved != height:
                    target, last_shaved = height - 1, height
        effort *= 3
    return bound


def _part_by_part(
    model: Model,
    parts: list[list[int]],
    addresses: list[int],
    solve: Callable[[Model, Quota], Verdict],
    quota: Quota,
) -> Verdict:
    for indices in parts:
        verdict = None if quota.exhausted() else solve(model.subset(indices), quota)
        if not isinstance(verdict, list):
            return verdict and verdict.renumbered(indices)
        for index, address in zip(indices, verdict, strict=True):
            addresses[index] = address
    return addresses


def _solve_part(model: Model, quota: Quota, capacity: int, bound: int) -> Verdict:
    if split := split_on_base(model):
        room = capacity - split.thickness
        if room < 0:
            return Impossible(split.base)
        solve = partial(_solve_part, capacity=room, bound=bound - split.thickness)
        return split.lifted(_part_by_part(split.rest, split.rest.parts, [0] * len(split.rest), solve, quota))
    if len(model) <= _MAX_WITHOUT_CORE:
        return _search(Model(model.problem.with_capacity(capacity)), quota, bound)
    with quota.clock.paused():
        from tilewright.allocator.solvers.compiled.large import solve_by_core

    def solve_core(core: Model) -> Verdict:
        return _part_by_part(core, core.parts, [0] * len(core), partial(_search, bound=bound), quota)

    return solve_by_core(model, capacity, solve_core, quota)


def _search(model: Model, quota: Quota, bound: int) -> Verdict:
    if impossible := counted_out(model, quota):
        return impossible
    with quota.clock.paused():
        from tilewright.allocator.solvers.turns import take_turns

    return take_turns(model, quota, bound)
