"""Deciding whether buffers fit: cheap answers first, then the solvers in turn."""

from tilewright.allocator.budget import Budget
from tilewright.allocator.counting import find_count
from tilewright.allocator.first_fit import first_fit, orders
from tilewright.allocator.model import Model
from tilewright.allocator.problem import Problem
from tilewright.allocator.verdict import Impossible, Verdict


def greedy(model: Model, enough: int, budget: Budget) -> list[int]:
    best = None
    for order in orders(model):
        addresses = first_fit(model, order)
        assert addresses is not None
        if best is None or model.problem.height(addresses) < model.problem.height(best):
            best = addresses
        if model.problem.height(best) <= enough:
            break
    assert best is not None
    return best


def decide(problem: Problem, budget: Budget) -> Verdict:
    model = Model(problem)
    if count := find_count(model):
        return Impossible(count.buffers, count)
    for order in orders(model):
        if (addresses := first_fit(model, order)) is not None:
            return addresses
    if budget.exhausted():
        return None
    with budget.clock.paused():
        from tilewright.allocator.cpsat import solve_with_cpsat
    return solve_with_cpsat(model, budget)


def minimize(problem: Problem, bound: int, best: list[int], budget: Budget) -> tuple[int, list[int]]:
    target = bound
    while bound < problem.height(best):
        verdict = decide(problem.with_capacity(target), budget)
        if verdict is None:
            break
        if isinstance(verdict, Impossible):
            bound = target + 1
        else:
            best = verdict
        target = (bound + problem.height(best)) // 2
    return bound, best
