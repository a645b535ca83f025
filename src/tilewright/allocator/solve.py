"""From a problem to a checked placement, or to a proof that there is none."""

import math
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from typing import Any

from tilewright.allocator.allocation import Allocation
from tilewright.allocator.problem import CHIP_TOP, Problem
from tilewright.allocator.proofs.explain import drops, prove, shrink, verified
from tilewright.allocator.proofs.peak import find_peak
from tilewright.allocator.solvers.costs.cheapest import cheapest
from tilewright.allocator.solvers.costs.pricing import price_memories
from tilewright.allocator.solvers.counting import find_count, lower_bound
from tilewright.allocator.solvers.flat import Flat, flatten
from tilewright.allocator.solvers.greedy import first_pass, improve
from tilewright.allocator.solvers.model import Model, round_up
from tilewright.allocator.solvers.portfolio import lower, minimize
from tilewright.allocator.solvers.quota import SECOND, Clock, Quota
from tilewright.allocator.solvers.verdict import Impossible
from tilewright.errors import TilewrightError
from tilewright.formats.numerals import show
from tilewright.progress import Progress, no_progress

# Work with no natural end gets this share of the time limit, so that it ends the same way on most machines.
_WORK_PER_SECOND = 0.4 * SECOND
# The step under way and the final check cannot be cut short.
_SECONDS_TO_FINISH_PER_BUFFER = 12e-6


def solve(problem: Problem, time_limit: float, progress: Progress = no_progress) -> Allocation:
    """Allocate a parsed problem. Every placement, count and repair in the answer has passed the checker.

    `progress` is told the seconds used out of `time_limit`.
    """
    seconds = seconds_of(time_limit)
    flat = flatten(problem)
    peak = find_peak(flat)
    clock = Clock(seconds, progress, reserve=_SECONDS_TO_FINISH_PER_BUFFER * len(problem.buffers))
    return replace(_solve(flat, clock), peak=peak, timed_out=clock.timed_out)


def seconds_of(time_limit: Any) -> float:
    if (
        isinstance(time_limit, bool)
        or not isinstance(time_limit, Real)
        or not 0 <= float(time_limit) < math.inf
    ):
        raise TilewrightError(f"time_limit: {show(time_limit)} is not a duration. Give seconds, from 0 up.")
    return float(time_limit)


def _solve(flat: Flat, clock: Clock) -> Allocation:
    quota, problem = Quota(clock, clock.seconds * _WORK_PER_SECOND), flat.problem
    unbounded, capacity = Model(problem.with_capacity(None)), problem.capacity
    with clock.paused():
        count = find_count(unbounded)
    if count:
        return _infeasible(flat, Impossible(count.buffers, count), quota)
    with clock.paused():
        bound = lower_bound(unbounded)
        best = first_pass(unbounded, Quota(Clock(math.inf)))
        assert best is not None
        fits = capacity is None or problem.height(best) <= capacity
        count = None if fits else find_count(Model(problem))
    if capacity is None:
        best = improve(unbounded, best, bound, quota)
        return _placed(flat, best, minimize(unbounded, bound, best, quota))
    several = len(flat.extents) > 1
    if count:
        best = best if several else improve(unbounded, best, bound, quota.part(quota.left / 4))
        verdict: list[int] | Impossible | None = Impossible(count.buffers, count)
    else:
        # The verdict itself may take all the time there is.
        best = improve(unbounded, best, capacity, Quota(clock))
        verdict = (
            best
            if problem.height(best) <= capacity
            else lower(unbounded, best, capacity, Quota(clock), None if several else bound)
        )
    if verdict is None:
        return _undecided(flat, best, bound, clock)
    if isinstance(verdict, Impossible):
        return (
            _infeasible(flat, verdict, quota)
            if several
            else _short(flat, verdict, unbounded, best, bound, quota)
        )
    return _cheapest(flat, verdict, quota) if several else _placed(flat, verdict, bound)


def _answer(flat: Flat, **fields: Any) -> Allocation:
    source = flat.source
    return Allocation(buffer_count=len(source.buffers), capacity=source.capacity, _problem=source, **fields)


def _placed(flat: Flat, addresses: list[int], bound: int) -> Allocation:
    answer = _checked(flat, addresses)
    return replace(answer, lower_bound=bound, cost_bound=answer.cost, optimal=answer.height == bound)


def _cheapest(flat: Flat, addresses: list[int], quota: Quota) -> Allocation:
    pricing = price_memories(flat)
    best, bound = cheapest(pricing, list(addresses), quota)
    answer = _checked(flat, [address for address in best if address is not None])
    return replace(answer, cost_bound=_number(bound * pricing.worth), optimal=pricing.total(best) == bound)


def _checked(flat: Flat, flat_addresses: list[int]) -> Allocation:
    source, (addresses, memories) = flat.source, verified(flat, flat_addresses)
    weights = {memory.name: 0 for memory in source.memories}
    for buffer, name in zip(source.buffers, memories or (), strict=False):
        weights[name] += buffer.weight
    cost = sum((weights[memory.name] * memory.cost for memory in source.memories), Fraction())
    return _answer(
        flat,
        status="placed",
        addresses=addresses,
        memories=memories,
        height=source.height(addresses),
        cost=_number(cost) if source.memories else None,
    )


def _number(value: Fraction) -> float:
    return value.numerator if value.denominator == 1 else float(value)


def _undecided(flat: Flat, best: list[int], bound: int, clock: Clock) -> Allocation:
    cause = "The time limit ran out" if clock.timed_out else "The problem is too large for a complete search"
    if (capacity := flat.source.capacity) is None:
        reason = f"{cause}, with no placement in these memories and no proof that there is none."
        return _answer(flat, status="unknown", reason=reason)
    reason = (
        f"{cause}, with no placement within {capacity:,} and no proof that there is none. "
        f"The lowest placement found has a height of {flat.problem.height(best):,}."
    )
    return _answer(flat, status="unknown", lower_bound=bound, reason=reason)


def _infeasible(flat: Flat, impossible: Impossible, quota: Quota) -> Allocation:
    """The answer when there is no one capacity to raise, or raising it would not help."""
    impossible, irreducible = shrink(flat, impossible, quota.part(quota.left / 3))
    proof, repairs = prove(flat, impossible, irreducible, None), drops(flat, impossible.buffers, None, quota)
    return _answer(flat, status="infeasible", proof=proof, repairs=repairs)


def _short(
    flat: Flat, impossible: Impossible, unbounded: Model, best: list[int], bound: int, quota: Quota
) -> Allocation:
    """The answer when more memory would do, as the placement `best` shows."""
    capacity = flat.problem.ranges[-1][1]
    impossible, irreducible = shrink(flat, impossible, quota.part(quota.left / 4))
    bound = max(bound, round_up(capacity + 1, unbounded.grain))
    bound = minimize(unbounded, bound, best, quota.part(quota.left / 2))
    least = flat.problem.height(best)
    repairs = replace(
        drops(flat, impossible.buffers, best, quota),
        least_capacity=least,
        addresses=verified(flat.with_capacity(least), best).addresses,
        exceeds_chip=flat.problem.tile is not None and least > CHIP_TOP,
    )
    return _answer(
        flat,
        status="infeasible",
        lower_bound=bound,
        shortfall_bytes=least - capacity if least == bound else None,
        shortfall_bounds=None if least == bound else [bound - capacity, least - capacity],
        proof=prove(flat, impossible, irreducible, bound - capacity),
        repairs=repairs,
    )
