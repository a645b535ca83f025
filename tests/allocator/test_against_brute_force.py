"""Both directions, for every kind of constraint: no invalid placement and no false infeasibility."""

import os
import random
from collections import Counter
from functools import partial

import numpy as np
import pytest
from support.brute_force import CsvRules, DumpRules, fits, is_valid
from support.buffers import check, tiny_dump, tiny_rows

from tilewright import allocate
from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.solvers.compiled import first_fit as compiled
from tilewright.allocator.solvers.compiled.arrays import to_arrays
from tilewright.allocator.solvers.compiled.search import Search
from tilewright.allocator.solvers.counting import find_count
from tilewright.allocator.solvers.cpsat import solve_with_cpsat
from tilewright.allocator.solvers.decision import Impossible
from tilewright.allocator.solvers.first_fit import first_fit, orders
from tilewright.allocator.solvers.instance import Instance
from tilewright.allocator.solvers.limits import Clock, WorkLimit
from tilewright.schemas import validate

CASES = int(os.environ.get("TILEWRIGHT_FUZZ_CASES", "300"))
both_formats = pytest.mark.parametrize("kind", ["csv", "dump"])


def cases(kind, count=CASES):
    """Sources with their capacity, and a function from a capacity to their rules."""
    for seed in range(count):
        rng = random.Random(seed)
        if kind == "csv":
            rows, capacity = tiny_rows(rng)
            yield rows, capacity, partial(CsvRules, rows)
        else:
            dump = tiny_dump(rng)
            yield dump, dump["ranges"][-1][1], partial(DumpRules, dump)


@both_formats
def test_verdicts_proofs_and_repairs(kind):
    seen = Counter()
    for source, capacity, rules_at in cases(kind):
        rules, result = rules_at(capacity), allocate(source, capacity)
        validate("allocation", result.document(), "allocation")
        assert result.describe()
        seen[result.proof.kind if result.proof else result.status] += 1
        if result.status == "placed":
            assert is_valid(rules, result.addresses)
            assert result.lower_bound <= result.height <= capacity
            continue
        guilty, least = result.proof.buffers, result.repairs.least_capacity
        assert not fits(rules, guilty)
        assert result.proof.irreducible
        assert all(fits(rules, set(guilty) - {index}) for index in guilty)
        everyone = set(range(rules.count))
        free = [index for index in guilty if kind == "dump" or "offset" not in source[index]]
        assert result.repairs.drop_one == [index for index in free if fits(rules, everyone - {index})]
        if spill := result.repairs.spill:
            assert fits(rules, everyone - set(spill))
            assert not any(fits(rules, everyone - set(spill) | {index}) for index in spill)
        if least is None:
            assert not fits(rules_at(80), guilty) or not fits(rules_at(80))
        else:
            assert result.shortfall_bytes == least - capacity
            assert fits(rules_at(least))
            assert not fits(rules_at(least - 1))
    assert set(seen) == {"placed", "counting", "search"}


def test_without_a_capacity_the_height_is_the_least():
    for rows, _, rules_at in cases("csv"):
        result = allocate(rows)
        if result.status == "infeasible":
            assert not fits(rules_at(80), result.proof.buffers)
            continue
        assert result.optimal
        assert is_valid(rules_at(result.height), result.addresses)
        assert not fits(rules_at(result.height - 1))


@both_formats
@pytest.mark.parametrize("solver", ["search", "cpsat"])
def test_each_solver_alone(kind, solver):
    seen = Counter()
    for source, capacity, rules_at in cases(kind, 2 * CASES):
        instance, limit = Instance(read_buffers(source, capacity).problem), WorkLimit(Clock(60))
        if not all(instance.zones):
            continue
        verdict = Search(instance).run(limit) if solver == "search" else solve_with_cpsat(instance, limit)
        seen[type(verdict)] += 1
        if isinstance(verdict, Impossible):
            assert not fits(rules_at(capacity), verdict.buffers)
        elif verdict is not None or solver == "cpsat":
            assert is_valid(rules_at(capacity), verdict)
    assert min(seen[list], seen[Impossible]) > CASES // 20


@both_formats
def test_compiled_first_fit_equals_the_plain_one(kind):
    for source, capacity, rules_at in cases(kind):
        instance = Instance(read_buffers(source, capacity).problem.with_capacity(None))
        if find_count(instance):
            continue
        for order in orders(instance):
            addresses = first_fit(instance, order)
            assert is_valid(rules_at(1000), addresses)
            assert (
                compiled.first_fit(to_arrays(instance), np.array(order), WorkLimit(Clock(60))).tolist()
                == addresses
            )


@both_formats
def test_the_checker_agrees_on_disturbed_placements(kind):
    rng, seen = random.Random(0), Counter()
    for source, capacity, rules_at in cases(kind):
        start = allocate(source, capacity + 8).addresses
        for _ in range(8 if start else 0):
            addresses = list(start)
            addresses[rng.randrange(len(start))] = rng.randint(-1, capacity + 8)
            violations = check(source, addresses, capacity + 8)
            assert (violations == []) == is_valid(rules_at(capacity + 8), addresses)
            seen.update(violation.rule for violation in violations)
    tile_rules = {"stride", "straddle", "interleaved", "host-scratch", "conflict"}
    assert set(seen) == {"alignment", "range", "overlap", *(tile_rules if kind == "dump" else {"pin"})}
