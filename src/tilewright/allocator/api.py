"""Allocating and checking, from a source to a verified answer."""

import math
from dataclasses import replace
from numbers import Real

from tilewright.allocator.budget import SECOND, Budget, Clock
from tilewright.allocator.checker import Violation, check_spans
from tilewright.allocator.counting import find_count, lower_bound
from tilewright.allocator.explain import prove, single_drops, verified
from tilewright.allocator.formats import Placement, Source, read_buffers, read_placement
from tilewright.allocator.model import Model
from tilewright.allocator.numerals import show
from tilewright.allocator.portfolio import decide, greedy, minimize
from tilewright.allocator.problem import CHIP_TOP, Problem
from tilewright.allocator.result import Allocation, Repairs
from tilewright.allocator.verdict import Impossible
from tilewright.errors import TilewrightError
from tilewright.progress import Progress, no_progress

# Work with no natural end gets this share of the time limit, so that it ends the same way on most machines.
_WORK_PER_SECOND = 0.5 * SECOND


def allocate(source: Source, capacity: int | None = None, time_limit: float = 20) -> Allocation:
    """Give each buffer an address, or explain why they cannot all have one.

    `source` is the path of a tile dump or a buffer CSV, a parsed dump, or a list of rows with the CSV's
    column names. For a dump, `capacity` replaces the end of the last range; a CSV without one is packed
    as low as can be found. `time_limit` is in seconds and covers search and explanation.
    """
    return solve(read_buffers(source, capacity).problem, time_limit)


def check(source: Source, placement: Placement | None = None, capacity: int | None = None) -> list[Violation]:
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
    clock = Clock(float(time_limit), progress)
    allocation = _solve(problem, clock)
    return replace(allocation, timed_out=clock.timed_out)


def _solve(problem: Problem, clock: Clock) -> Allocation:
    budget = Budget(clock, clock.seconds * _WORK_PER_SECOND)
    unbounded = Model(problem.with_capacity(None))
    capacity = problem.capacity
    answer = Allocation(
        status="unknown",
        buffer_count=len(problem.buffers),
        capacity=capacity,
        lower_bound=None,
        timed_out=False,
    )
    if count := find_count(unbounded):
        return _explained(answer, problem, Impossible(count.buffers, count), None, budget)
    bound = lower_bound(unbounded)
    best = greedy(unbounded, capacity or bound, budget)
    if capacity is None:
        bound, best = minimize(problem, bound, best, budget)
    elif problem.height(best) > capacity:
        verdict = decide(problem, Budget(clock))
        if isinstance(verdict, Impossible):
            answer = replace(answer, lower_bound=max(bound, capacity + 1))
            return _explained(answer, problem, verdict, best, budget)
        if verdict is None:
            return replace(
                answer, lower_bound=bound, reason="neither a placement nor a proof was found in time."
            )
        best = verdict
    height = problem.height(verified(problem, best))
    return replace(
        answer, status="placed", addresses=best, height=height, lower_bound=bound, optimal=height == bound
    )


def _explained(
    answer: Allocation, problem: Problem, impossible: Impossible, best: list[int] | None, budget: Budget
) -> Allocation:
    least = None
    if best is not None and answer.lower_bound is not None and answer.capacity is not None:
        bound, best = minimize(problem, answer.lower_bound, best, budget.part(budget.left / 2))
        least = problem.height(best)
        verified(problem.with_capacity(least), best)
        if bound == least:
            answer = replace(answer, lower_bound=bound, shortfall_bytes=least - answer.capacity)
        else:
            bounds = [bound - answer.capacity, least - answer.capacity]
            answer = replace(answer, lower_bound=bound, shortfall_bounds=bounds)
    proof = prove(problem, impossible, budget.part(budget.left / 2))
    exceeds_chip = problem.tile is not None and least is not None and least > CHIP_TOP
    repairs = Repairs(least, exceeds_chip, *single_drops(problem, proof.buffers, budget))
    return replace(answer, status="infeasible", proof=proof, repairs=repairs)
