"""Memories, aliases, pins and reserved spans together, with brute force as the truth."""

import csv
import io
import math
import os
import random
from collections import Counter

import pytest
from support.brute_force import FamilyRules
from support.buffers import as_rows, check, scattered_rows, tiny_families

from tilewright import TilewrightError, allocate
from tilewright.allocator.allocation import Allocation
from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.result import Peak
from tilewright.allocator.solvers.costs.lagrangian import choose_by_relaxation
from tilewright.allocator.solvers.costs.pricing import price_memories
from tilewright.allocator.solvers.limits import Clock, WorkLimit
from tilewright.allocator.solvers.normalize import normalize
from tilewright.schemas import validate

CASES = int(os.environ.get("TILEWRIGHT_FUZZ_CASES", "250"))
TWO = [{"name": "sram", "capacity": 256}, {"name": "psram", "capacity": "4KiB", "cost": 10}]


def cases(count=CASES):
    for seed in range(count):
        rows, memories = tiny_families(random.Random(seed))
        yield rows, memories, FamilyRules(rows, memories)


def test_verdicts_costs_proofs_and_repairs():
    seen = Counter()
    for rows, memories, rules in cases():
        result = allocate(rows, memories=memories)
        validate("allocation", result.document(), "allocation")
        assert result.describe()
        assert result.peak.bytes == max(map(rules.load, range(10)))
        assert rules.load(result.peak.step) == result.peak.bytes
        seen[result.status] += 1
        if result.status == "placed":
            assert rules.is_valid(result.addresses, result.memories)
            assert result.cost == result.cost_bound == rules.least_cost(rules.roots)
            continue
        guilty, repairs = rules.roots & set(result.proof.buffers), result.repairs
        assert not rules.fits(guilty)
        assert all(rules.fits(guilty - {root}) for root in guilty)
        free = rules.roots - rules.pinned
        assert repairs.drop_one == [root for root in sorted(free) if rules.fits(rules.roots - {root})]
        if repairs.drop_one or not rules.fits(rules.pinned):
            assert repairs.spill is None
            continue
        seen["spill"] += 1
        assert rules.is_valid(repairs.spill_addresses, repairs.spill_memories)
        assert repairs.spill == [index for index, at in enumerate(repairs.spill_addresses) if at is None]
        assert not rules.pinned & set(repairs.spill)
        assert sum(map(rules.weight, repairs.spill)) == rules.least_spill()
    assert min(seen[kind] for kind in ("placed", "infeasible", "spill")) >= CASES // 25


def test_the_checker_agrees_on_disturbed_placements():
    rng, seen = random.Random(0), Counter()
    for rows, memories, rules in cases(CASES // 2):
        result = allocate(rows, memories=memories)
        for _ in range(8 if result.addresses else 0):
            addresses, memory_names, index = (
                list(result.addresses),
                list(result.memories),
                rng.randrange(len(rows)),
            )
            addresses[index], memory_names[index] = rng.randint(-1, 9), rng.choice(memories)["name"]
            violations = check(rows, {"addresses": addresses, "memories": memory_names}, memories=memories)
            assert (violations == []) == rules.is_valid(addresses, memory_names)
            seen.update(violation.rule for violation in violations)
    assert set(seen) == {"alignment", "range", "overlap", "pin", "alias", "memory"}


def test_the_bound_from_rents_is_never_above_the_least_cost():
    raised = 0
    for rows, memories, rules in cases():
        if (least := rules.least_cost(rules.roots)) < math.inf:
            pricing = price_memories(normalize(read_buffers(rows, memories=memories).problem))
            limit = WorkLimit(Clock(60), 5e6)
            _, bound = choose_by_relaxation(
                pricing, pricing.capacities(), least / pricing.cost_unit + 1.0, limit
            )
            assert bound * pricing.cost_unit <= least
            raised += bound > sum(min(p for p in prices if p is not None) for prices in pricing.prices)
    assert raised > CASES // 50


def test_small_buffers_take_the_fast_memory():
    rows = as_rows([(0, 1, size) for size in (1000, 128, 128, 128)])
    result = allocate(rows, memories=TWO)
    assert (result.cost, result.cost_bound, result.optimal) == (11_536, 11_536, True)
    assert Counter(result.memories) == {"sram": 2, "psram": 2}
    assert result.peak == Peak(0, 1384, [0, 1, 2, 3])
    file = read_buffers(rows, memories=TWO)
    assert Allocation.from_document(result.document(), file.problem) == result
    placed = list(csv.DictReader(io.StringIO(file.placed_bytes(result.addresses, result.memories).decode())))
    assert [row["memory"] for row in placed] == result.memories
    assert check(placed, memories=TWO) == check(rows, placed, memories=TWO) == []
    assert {violation.rule for violation in check(rows, result.addresses, memories=TWO)} == {"unplaced"}


@pytest.mark.slow
def test_a_large_problem_comes_near_its_bound():
    rng = random.Random(0)
    rows = [row | {"accesses": row["size"] * rng.randint(1, 9)} for row in scattered_rows(0, 4000)]
    memories = [{"name": "sram", "capacity": "1MiB"}, {"name": "dram", "capacity": "1GiB", "cost": 10}]
    result = allocate(rows, time_limit=8, memories=memories)
    assert result.cost_bound <= result.cost < 1.3 * result.cost_bound


def test_a_family_that_contradicts_itself_is_spilled():
    rows = as_rows([(0, 1, 4), (0, 1, 2), (0, 1, 200), (0, 1, 100)])
    rows = [row | {"memory": "sram"} for row in rows]
    rows[1] |= {"alias_of": 0, "memory": "psram"}
    result = allocate(rows, memories=TWO)
    assert (result.proof.buffers, result.repairs.spill) == ([0, 1], [0, 1, 3])
    assert "Buffer 0 with its alias fits nowhere" in result.proof.explanation


def test_an_alias_holds_only_its_own_bytes_once_its_host_is_dead():
    rows = [
        {"id": "host", "lower": 0, "upper": 2, "size": 12},
        {"id": "left", "lower": 1, "upper": 4, "size": 4, "alias_of": "host"},
        {"id": "right", "lower": 1, "upper": 4, "size": 4, "alias_of": "host", "alias_offset": "0x8"},
        {"id": "between", "lower": 2, "upper": 4, "size": 4},
    ]
    result = allocate(rows)
    assert (result.addresses, result.peak) == ([0, 0, 8, 4], Peak(0, 12, [0]))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"alias_of": "nobody"}, "id of no buffers"),
        ({"alias_of": "twin"}, "id of 2 buffers"),
        ({"alias_of": "last"}, "circle"),
        ({"alias_of": "host", "alias_offset": 5}, "would end at 9"),
        ({"alias_of": "", "alias_offset": 4}, "no alias_of"),
        ({"memory": "sram flash"}, "Choose from sram, psram"),
        ({"accesses": -1}, "negative"),
    ],
)
def test_a_bad_row_is_refused_with_its_place(change, words):
    rows = [{"id": name, "lower": 0, "upper": 1, "size": 8} for name in ("host", "twin", "twin")]
    with pytest.raises(TilewrightError, match=f"row 3, column .*{words}"):
        allocate([*rows, {"id": "last", "lower": 0, "upper": 1, "size": 4} | change], memories=TWO)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "psram"},
        {"name": "two words"},
        {"capacity": "large"},
        {"cost": -1},
        {"cost": math.nan},
        {"size": 8},
        {"reserved": [0, 8]},
        {"reserved": [[200, 100]]},
        {"reserved": [[200, 300]]},
    ],
)
def test_a_bad_memory_is_refused(change):
    with pytest.raises(TilewrightError, match=r"^memor"):
        allocate(as_rows([(0, 1, 4)]), memories=[TWO[0] | change, TWO[1]])


def test_memories_go_with_neither_a_capacity_nor_a_dump():
    with pytest.raises(TilewrightError, match="not both"):
        allocate(as_rows([(0, 1, 4)]), 8, memories=TWO)
    with pytest.raises(TilewrightError, match="one memory"):
        allocate({"ranges": [[0, 8]], "requests": []}, memories=TWO)


@pytest.mark.parametrize("none", [-1, -1.0, "-", "None", "n/a", False])
def test_a_word_for_no_host_is_a_blank_unless_it_is_an_id(none):
    box = {"lower": 0, "upper": 1, "size": 4}
    row = box | {"id": "view", "alias_of": none}
    assert allocate([box | {"id": "host"}, row | {"alias_offset": none}]).height == 8
    assert allocate([box | {"id": none}, row]).height == 4
