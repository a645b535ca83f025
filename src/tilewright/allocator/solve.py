"""From a problem to a checked placement, or to a proof that there is none."""

import math
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from typing import Any

from tilewright.allocator.allocation import Allocation
from tilewright.allocator.problem import CHIP_TOP, Problem
from tilewright.allocator.proofs.explain import find_repairs, prove, shrink, verified
from tilewright.allocator.proofs.peak import find_peak
from tilewright.allocator.solvers.costs.cheapest import cheapest
from tilewright.allocator.solvers.costs.pricing import price_memories
from tilewright.allocator.solvers.counting import find_count, lower_bound
from tilewright.allocator.solvers.decision import Impossible
from tilewright.allocator.solvers.greedy import first_pass, improve
from tilewright.allocator.solvers.instance import Instance, round_up
from tilewright.allocator.solvers.limits import SECOND, Clock, WorkLimit
from tilewright.allocator.solvers.normalize import Normalized, normalize
from tilewright.allocator.solvers.portfolio import lower, minimize
from tilewright.errors import TilewrightError
from tilewright.formats.numerals import show
from tilewright.progress import Progress, no_progress

# Optimization and explanation stop on counted work, well before the clock, so that answers repeat.
WORK_PER_SECOND = 0.4 * SECOND
# The step under way and the final check cannot be cut short.
_SECONDS_TO_FINISH_PER_BUFFER = 12e-6


def solve(problem: Problem, time_limit: float, progress: Progress = no_progress) -> Allocation:
    """Allocate a parsed problem. Every placement, count and repair in the answer has passed the checker.

    `progress` is told the seconds used out of `time_limit`.
    """
    seconds = seconds_of(time_limit)
    clock = Clock(seconds, progress, reserve=_SECONDS_TO_FINISH_PER_BUFFER * len(problem.buffers))
    return solve_within(problem, WorkLimit(clock, seconds * WORK_PER_SECOND))


def solve_within(problem: Problem, limit: WorkLimit) -> Allocation:
    """As `solve`, for one of several problems that share a clock."""
    with limit.clock.paused():
        normalized = normalize(problem)
        peak = find_peak(normalized)
    return replace(_solve(normalized, limit), peak=peak, timed_out=limit.clock.timed_out)


def seconds_of(time_limit: Any) -> float:
    if (
        isinstance(time_limit, bool)
        or not isinstance(time_limit, Real)
        or not 0 <= float(time_limit) < math.inf
    ):
        raise TilewrightError(f"time_limit: {show(time_limit)} is not a duration. Give seconds, from 0 up.")
    return float(time_limit)


def _solve(normalized: Normalized, limit: WorkLimit) -> Allocation:
    clock, problem = limit.clock, normalized.problem
    unbounded, capacity = Instance(problem.with_capacity(None)), problem.capacity
    with clock.paused():
        count = find_count(unbounded)
    if count:
        return _infeasible(normalized, Impossible(count.buffers, count), limit)
    with clock.paused():
        bound = lower_bound(unbounded)
        best = first_pass(unbounded, WorkLimit(Clock(math.inf)))
        assert best is not None
        fits = capacity is None or problem.height(best) <= capacity
        count = None if fits else find_count(Instance(problem))
    if capacity is None:
        best = improve(unbounded, best, bound, limit)
        return _placed(normalized, best, minimize(unbounded, bound, best, limit))
    several = len(normalized.extents) > 1
    if count:
        best = best if several else improve(unbounded, best, bound, limit.part(limit.left / 4))
        verdict: list[int] | Impossible | None = Impossible(count.buffers, count)
    else:
        # Deciding whether the buffers fit has no work limit, only the time limit.
        best = improve(unbounded, best, capacity, WorkLimit(clock))
        verdict = (
            best
            if problem.height(best) <= capacity
            else lower(unbounded, best, capacity, WorkLimit(clock), None if several else bound)
        )
    if verdict is None:
        return _undecided(normalized, best, bound, clock)
    if isinstance(verdict, Impossible):
        return (
            _infeasible(normalized, verdict, limit)
            if several
            else _infeasible_with_shortfall(normalized, verdict, unbounded, best, bound, limit)
        )
    return _cheapest(normalized, verdict, limit) if several else _placed(normalized, verdict, bound)


def _answer(normalized: Normalized, **fields: Any) -> Allocation:
    source = normalized.source
    return Allocation(buffer_count=len(source.buffers), capacity=source.capacity, _problem=source, **fields)


def _placed(normalized: Normalized, addresses: list[int], bound: int) -> Allocation:
    answer = _checked(normalized, addresses)
    return replace(answer, lower_bound=bound, cost_bound=answer.cost, optimal=answer.height == bound)


def _cheapest(normalized: Normalized, addresses: list[int], limit: WorkLimit) -> Allocation:
    pricing = price_memories(normalized)
    best, bound = cheapest(pricing, list(addresses), limit)
    answer = _checked(normalized, [address for address in best if address is not None])
    return replace(
        answer, cost_bound=_number(bound * pricing.cost_unit), optimal=pricing.total(best) == bound
    )


def _checked(normalized: Normalized, solved: list[int]) -> Allocation:
    source, (addresses, memories) = normalized.source, verified(normalized, solved)
    weights = {memory.name: 0 for memory in source.memories}
    for buffer, name in zip(source.buffers, memories or (), strict=False):
        weights[name] += buffer.weight
    cost = sum((weights[memory.name] * memory.cost for memory in source.memories), Fraction())
    return _answer(
        normalized,
        status="placed",
        addresses=addresses,
        memories=memories,
        height=source.height(addresses),
        cost=_number(cost) if source.memories else None,
    )


def _number(value: Fraction) -> float:
    return value.numerator if value.denominator == 1 else float(value)


def _undecided(normalized: Normalized, best: list[int], bound: int, clock: Clock) -> Allocation:
    cause = "The time limit ran out" if clock.timed_out else "The problem is too large for a complete search"
    if (capacity := normalized.source.capacity) is None:
        reason = f"{cause}, with no placement in these memories and no proof that there is none."
        return _answer(normalized, status="unknown", reason=reason)
    reason = (
        f"{cause}, with no placement within {capacity:,} and no proof that there is none. "
        f"The lowest placement found has a height of {normalized.problem.height(best):,}."
    )
    return _answer(normalized, status="unknown", lower_bound=bound, reason=reason)


def _infeasible(normalized: Normalized, impossible: Impossible, limit: WorkLimit) -> Allocation:
    """The answer when there are several memories, or when no capacity would be enough."""
    impossible, irreducible = shrink(normalized, impossible, limit.part(limit.left / 3))
    proof, repairs = (
        prove(normalized, impossible, irreducible, None),
        find_repairs(normalized, impossible.buffers, None, limit),
    )
    return _answer(normalized, status="infeasible", proof=proof, repairs=repairs)


def _infeasible_with_shortfall(
    normalized: Normalized,
    impossible: Impossible,
    unbounded: Instance,
    best: list[int],
    bound: int,
    limit: WorkLimit,
) -> Allocation:
    """The answer when a larger capacity is enough, as the placement `best` shows."""
    capacity = normalized.problem.ranges[-1][1]
    impossible, irreducible = shrink(normalized, impossible, limit.part(limit.left / 4))
    bound = max(bound, round_up(capacity + 1, unbounded.granularity))
    bound = minimize(unbounded, bound, best, limit.part(limit.left / 2))
    least = normalized.problem.height(best)
    repairs = replace(
        find_repairs(normalized, impossible.buffers, best, limit),
        least_capacity=least,
        addresses=verified(normalized.with_capacity(least), best).addresses,
        exceeds_chip=normalized.problem.tile is not None and least > CHIP_TOP,
    )
    return _answer(
        normalized,
        status="infeasible",
        lower_bound=bound,
        shortfall_bytes=least - capacity if least == bound else None,
        shortfall_bounds=None if least == bound else [bound - capacity, least - capacity],
        proof=prove(normalized, impossible, irreducible, bound - capacity),
        repairs=repairs,
    )
