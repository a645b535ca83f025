"""Allocating and checking, from a source to a verified answer."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

from tilewright.allocator.formats.sources import PlacementSource, Source, read_buffers, read_placement
from tilewright.allocator.problem import CHIP_TOP, Problem
from tilewright.allocator.proofs.checker import Violation, check_spans
from tilewright.allocator.proofs.counting import find_count, lower_bound
from tilewright.allocator.proofs.explain import prove, single_drops, verified
from tilewright.allocator.result import Allocation, Repairs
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


def allocate(source: Source, capacity: int | None = None, time_limit: float = 20) -> Allocation:
    """`tilewright.allocate` for a tile dump or a buffer CSV."""
    return solve(read_buffers(source, capacity).problem, time_limit)


def check(
    source: Source, placement: PlacementSource | None = None, capacity: int | None = None
) -> list[Violation]:
    """The rules that a placement breaks; none if it is valid.

    `placement` is a placed file, an `allocation.json` or a list of addresses. Without one, the
    addresses are those that `source` itself records.
    """
    file = read_buffers(source, capacity)
    spans = file.recorded_spans() if placement is None else read_placement(placement, file.problem)
    return check_spans(file.problem, spans)


def solve(problem: Problem, time_limit: float, progress: Progress = no_progress) -> Allocation:
    """Allocate a parsed problem. Every placement, count and repair in the answer has passed the checker.

    `progress` is told the seconds used out of `time_limit`.
    """
    if isinstance(time_limit, bool) or not isinstance(time_limit, Real) or not 0 <= time_limit < math.inf:
        raise TilewrightError(f"time_limit: {show(time_limit)} is not a duration. Give seconds, from 0 up.")
    clock = Clock(float(time_limit), progress, reserve=_SECONDS_TO_FINISH_PER_BUFFER * len(problem.buffers))
    return replace(_solve(problem, clock), timed_out=clock.timed_out)


def _solve(problem: Problem, clock: Clock) -> Allocation:
    quota = Quota(clock, clock.seconds * _WORK_PER_SECOND)
    unbounded, capacity = Model(problem.with_capacity(None)), problem.capacity
    with clock.paused():
        count = find_count(unbounded)
    if count:
        return _at_no_capacity(problem, Impossible(count.buffers, count), quota)
    with clock.paused():
        bound = lower_bound(unbounded)
        best = first_pass(unbounded, Quota(Clock(math.inf)))
        assert best is not None
        fits = capacity is None or problem.height(best) <= capacity
        count = None if fits else find_count(Model(problem))
    if capacity is None:
        best = improve(unbounded, best, bound, quota)
        bound = minimize(unbounded, bound, best, quota)
        return _placed(problem, best, bound)
    if count:
        best = improve(unbounded, best, bound, quota.part(quota.left / 4))
        return _short(problem, Impossible(count.buffers, count), unbounded, best, bound, quota)
    # The verdict itself may take all the time there is.
    best = improve(unbounded, best, capacity, Quota(clock))
    verdict = best if problem.height(best) <= capacity else lower(unbounded, best, capacity, Quota(clock))
    if isinstance(verdict, Impossible):
        return _short(problem, verdict, unbounded, best, bound, quota)
    return _undecided(problem, best, bound, clock) if verdict is None else _placed(problem, verdict, bound)


def _answer(problem: Problem, **fields: Any) -> Allocation:
    return Allocation(buffer_count=len(problem.buffers), capacity=problem.capacity, **fields)


def _placed(problem: Problem, addresses: list[int], bound: int) -> Allocation:
    height = problem.height(verified(problem, addresses))
    return _answer(
        problem,
        status="placed",
        addresses=addresses,
        height=height,
        lower_bound=bound,
        optimal=height == bound,
    )


def _undecided(problem: Problem, best: list[int], bound: int, clock: Clock) -> Allocation:
    cause = "The time limit ran out" if clock.timed_out else "The problem is too large for a complete search"
    reason = (
        f"{cause}, with no placement within {problem.capacity:,} and no proof that there is none. "
        f"The lowest placement found has a height of {problem.height(best):,}."
    )
    return _answer(problem, status="unknown", lower_bound=bound, reason=reason)


def _at_no_capacity(problem: Problem, impossible: Impossible, quota: Quota) -> Allocation:
    proof = prove(problem, impossible, quota.part(quota.left / 3))
    repairs = Repairs(None, None, False, *single_drops(problem, proof.buffers, None, quota))
    return _answer(problem, status="infeasible", proof=proof, repairs=repairs)


def _short(
    problem: Problem, impossible: Impossible, unbounded: Model, best: list[int], bound: int, quota: Quota
) -> Allocation:
    """The answer when more memory would do, as the placement `best` shows."""
    capacity = problem.ranges[-1][1]
    proof = prove(problem, impossible, quota.part(quota.left / 3))
    bound = max(bound, round_up(capacity + 1, unbounded.grain))
    bound = minimize(unbounded, bound, best, quota.part(quota.left * 3 / 4))
    least = problem.height(best)
    verified(problem.with_capacity(least), best)
    exceeds_chip = problem.tile is not None and least > CHIP_TOP
    return _answer(
        problem,
        status="infeasible",
        lower_bound=bound,
        shortfall_bytes=least - capacity if least == bound else None,
        shortfall_bounds=None if least == bound else [bound - capacity, least - capacity],
        proof=proof,
        repairs=Repairs(least, best, exceeds_chip, *single_drops(problem, proof.buffers, best, quota)),
    )
