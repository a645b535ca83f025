"""The cheapest selection by CP-SAT: by counting bytes alone, or under every rule."""

import math
from collections import defaultdict

from ortools.sat.python import cp_model

from tilewright.allocator.solvers.costs.pricing import Pricing, Selection
from tilewright.allocator.solvers.cpsat import PlacementProgram, is_small, maximal_cliques, run
from tilewright.allocator.solvers.limits import SECOND, WorkLimit

# CP-SAT reports its bound as a float.
_MAX_TOTAL = 1 << 52
_MAX_CHOSEN = 3000
_WORK_PER_DETERMINISTIC_SECOND = 3 * SECOND

# For each buffer, whether it takes each tier that is open to it.
_TierVariables = list[dict[int, cp_model.IntVar]]


def choose_exactly(
    pricing: Pricing, capacities: list[int], hint: list[int], limit: WorkLimit
) -> tuple[list[int], int]:
    """Tiers in which the bytes alive at any step fit, or else the `hint`, and a bound on the total."""
    if len(hint) > _MAX_CHOSEN or not _fits_cpsat(pricing) or limit.exhausted():
        return hint, 0
    program = cp_model.CpModel()
    takes, _ = _add_tiers(program, pricing, capacities, hint)
    solver, status = run(program, len(hint), limit, _WORK_PER_DETERMINISTIC_SECOND, linear=True)
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return hint, 0
    return [next(tier for tier in each if solver.value(each[tier])) for each in takes], _bound(solver)


def select_exactly(pricing: Pricing, known: Selection, bound: int, limit: WorkLimit) -> tuple[Selection, int]:
    """A selection that costs no more than `known`, and a lower bound that is at least `bound`."""
    if not _fits_cpsat(pricing):
        return known, bound
    placement = PlacementProgram(pricing.instance, pricing.tier_of)
    program, spilled = placement.program, len(pricing.tiers)
    takes, total = _add_tiers(program, pricing, pricing.capacities(), list(map(pricing.tier_of, known)))
    for choices, each in zip(placement.choices, takes, strict=True):
        for tier in each.keys() - {spilled}:
            inside = [choice.chosen for choice in choices if pricing.tier_of(choice.zone.lowest) == tier]
            program.add(sum(inside) == each[tier])
    program.add_linear_constraint(total, bound, int(pricing.total(known)) - 1)
    solver, status = run(program, len(known), limit, linear=True)
    if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return placement.addresses(solver), max(bound, _bound(solver))
    return known, int(pricing.total(known)) if status == cp_model.INFEASIBLE else bound


def _fits_cpsat(pricing: Pricing) -> bool:
    prices = sum(price or 0 for each in pricing.prices for price in each)
    return max(prices, pricing.tiers[-1][-1][1]) < _MAX_TOTAL and is_small(pricing.instance)


def _bound(solver: cp_model.CpSolver) -> int:
    return math.floor(solver.best_objective_bound + 0.25)


def _add_tiers(
    program: cp_model.CpModel, pricing: Pricing, capacities: list[int], hint: list[int]
) -> tuple[_TierVariables, cp_model.LinearExpr]:
    """Let each buffer take one tier, so that the bytes fit and the total is least."""
    takes = [
        {tier: program.new_bool_var("") for tier, price in enumerate(prices) if price is not None}
        for prices in pricing.prices
    ]
    for each, hinted in zip(takes, hint, strict=True):
        program.add_exactly_one(each.values())
        for tier, taken in each.items():
            program.add_hint(taken, tier == hinted)
    pieces = [(index, piece) for index, own in enumerate(pricing.instance.pieces) for piece in own]
    for group in maximal_cliques([piece[:2] for _, piece in pieces]):
        held: defaultdict[int, int] = defaultdict(int)
        for index, piece in map(pieces.__getitem__, group):
            held[index] += pricing.sizes[index] - piece.head - piece.tail
        for tier, room in enumerate(capacities):
            able = [index for index in held if tier in takes[index]]
            if sum(sizes := [held[index] for index in able]) > room:
                program.add(cp_model.LinearExpr.weighted_sum([takes[i][tier] for i in able], sizes) <= room)
    total = cp_model.LinearExpr.weighted_sum(
        [taken for each in takes for taken in each.values()],
        [price for prices in pricing.prices for price in prices if price is not None],
    )
    program.minimize(total)
    return takes, total
