"""Deciding whether buffers fit, and how low: cheap answers first, then the solvers in turn."""

from collections.abc import Callable
from functools import partial

from tilewright.allocator.problem import Problem
from tilewright.allocator.proofs.counting import find_count
from tilewright.allocator.solvers.base import split_on_base
from tilewright.allocator.solvers.greedy import first_pass, improve
from tilewright.allocator.solvers.model import Model, round_down, round_up
from tilewright.allocator.solvers.quota import MILLISECOND, Quota
from tilewright.allocator.solvers.verdict import Impossible, Verdict

# A step of the search costs time in proportion to the buffers, so larger parts are searched by their core.
_MAX_WITHOUT_CORE = 1500
_MAX_SEARCHED = 4000
# Beside a search that covers every rule, CP-SAT pays its way only on small problems.
_MAX_SHARED_WITH_CPSAT = 64
_FIRST_EFFORT = 300 * MILLISECOND
_SETUP_PER_BUFFER = 15_000
_MISSES_PER_ROUND = 4


def decide(problem: Problem, quota: Quota, near: list[int] | None = None) -> Verdict:
    """Whether the buffers fit their memory. `near` is a placement that almost does."""
    quota.spend(_SETUP_PER_BUFFER * len(problem.buffers))
    if count := find_count(Model(problem)):
        return Impossible(count.buffers, count)
    model, capacity = Model(problem.with_capacity(None)), problem.ranges[-1][1]
    if quota.clock.expired() or (best := first_pass(model, quota, near)) is None:
        return None
    return lower(model, improve(model, best, capacity, quota), capacity, quota)


def lower(model: Model, addresses: list[int], capacity: int, quota: Quota) -> Verdict:
    """Bring a placement in endless memory under `capacity`, searching only the parts that pass it.

    `addresses` stays valid and keeps each part that was lowered, even if a later one fails.
    """
    quota.spend(_SETUP_PER_BUFFER // 20 * len(model))
    size_at = model.problem.size_at
    too_high = [
        part for part in model.parts if any(addresses[i] + size_at(i, addresses[i]) > capacity for i in part)
    ]
    return _part_by_part(model, too_high, addresses, partial(_solve_part, capacity=capacity), quota)


def minimize(model: Model, bound: int, best: list[int], quota: Quota) -> int:
    """Lower the placement `best` toward a proved `bound` on its height, and give the best bound proved.

    Each round tries the bound itself and then bisects, with three times the effort of the round before.
    """
    problem, grain = model.problem, model.grain
    height = problem.height(best)
    effort = _FIRST_EFFORT // 10 + 3 * _SETUP_PER_BUFFER * len(model)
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


def _solve_part(model: Model, quota: Quota, capacity: int) -> Verdict:
    if split := split_on_base(model):
        room = capacity - split.thickness
        if room < 0:
            return Impossible(split.base)
        solve = partial(_solve_part, capacity=room)
        return split.lifted(_part_by_part(split.rest, split.rest.parts, [0] * len(split.rest), solve, quota))
    if len(model) <= _MAX_WITHOUT_CORE:
        return _take_turns(Model(model.problem.with_capacity(capacity)), quota)
    with quota.clock.paused():
        from tilewright.allocator.solvers.compiled.large import solve_by_core

    def solve_core(core: Model) -> Verdict:
        return _part_by_part(core, core.parts, [0] * len(core), _take_turns, quota)

    return solve_by_core(model, capacity, solve_core, quota)


def _take_turns(model: Model, quota: Quota) -> Verdict:
    """Our search is much the quicker, but CP-SAT knows every rule and is better at some proofs."""
    quota.spend(MILLISECOND + 2 * _SETUP_PER_BUFFER * len(model))
    if count := find_count(model):
        return Impossible(count.buffers, count)
    if len(model) > _MAX_SEARCHED or model.bulk > 4 * _MAX_SEARCHED:
        return None
    with quota.clock.paused():
        from tilewright.allocator.solvers.compiled.search import Search

    search, effort = Search(model), _FIRST_EFFORT
    while not quota.exhausted():
        if (verdict := search.run(quota.part(effort))) is not None:
            return verdict
        if search.finished:
            return _ask_cpsat(model, quota)
        wanted = len(model) <= _MAX_SHARED_WITH_CPSAT or not search.exact
        if wanted and (verdict := _ask_cpsat(model, quota.part(effort))) is not None:
            return verdict
        effort *= 3
    return None


def _ask_cpsat(model: Model, quota: Quota) -> Verdict:
    if quota.exhausted():
        return None
    with quota.clock.paused():
        from tilewright.allocator.solvers.cpsat import solve_with_cpsat

    return solve_with_cpsat(model, quota)
