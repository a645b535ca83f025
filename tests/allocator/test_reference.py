"""The published results for the reference files, also with rows shuffled and time mirrored."""

import csv
import json
import random
from dataclasses import replace

import pytest
from support.buffers import check

from tilewright import allocate
from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.solve import solve
from tilewright.schemas import validate

# Long enough for a loaded machine. Every search here ends well before it, at its answer.
TIME_LIMIT = 120


@pytest.fixture
def reference(shared):
    return shared / "tile" / "reference"


def disguised(problem):
    buffers = [replace(buffer, lower=-buffer.upper, upper=-buffer.lower) for buffer in problem.buffers]
    random.Random(0).shuffle(buffers)
    return replace(problem, buffers=tuple(buffers))


def test_tile_92_has_a_proof_by_counting(reference):
    result = allocate(reference / "seed-tile-92.json")
    validate("allocation", result.document(), "allocation")
    assert (result.status, result.shortfall_bytes, result.timed_out) == ("infeasible", 8272, False)
    assert (result.proof.kind, result.proof.buffers) == ("counting", [0, 2, 42, 43, 44])
    assert result.proof.irreducible
    assert "433,152 bytes" in result.proof.explanation
    assert (result.repairs.least_capacity, result.repairs.exceeds_chip) == (957440, True)
    assert result.repairs.drop_one == result.proof.buffers


def test_tile_92_is_placed_at_its_least_top(reference):
    path = reference / "seed-tile-92.json"
    placed = json.loads(read_buffers(path, 957440).placed_bytes(allocate(path, 957440).addresses))
    validate("tile-dump", placed, "placed.json")
    assert check(placed) == []
    assert {violation.rule for violation in check(path, placed)} == {"range"}


def test_upstreams_partial_placement_breaks_no_rule(reference):
    violations = check(reference / "seed-tile-92.json")
    assert [(each.rule, *each.buffers) for each in violations] == [("unplaced", n) for n in range(44, 167)]


def test_least_tops_of_the_other_real_dumps(reference):
    assert allocate(reference / "ipu/fragmented.json").status == "placed"
    assert allocate(reference / "ipu/fragmented.json", 948000).repairs.least_capacity == 948360
    assert allocate(reference / "ipu/overcapacity.json").shortfall_bytes == 989704 - 949168


def test_lanes_are_placed(reference):
    statuses = [allocate(path, time_limit=TIME_LIMIT).status for path in reference.glob("lanes/*.json")]
    assert statuses == ["placed"] * 14


@pytest.mark.parametrize("name", "ABCDEFGH")
def test_minimalloc_cases_are_placed(reference, name):
    problem = read_buffers(reference / f"minimalloc/{name}.1048576.csv", 1048576).problem
    assert solve(problem, TIME_LIMIT).status == solve(disguised(problem), TIME_LIMIT).status == "placed"


def test_hard_cases_in_a_row_under_one_long_buffer(reference):
    rows = [{"id": "weights", "lower": 0, "upper": 3 << 20, "size": 4096}]
    for number, name in enumerate("AEF"):
        with (reference / f"minimalloc/{name}.1048576.csv").open() as file:
            for row in csv.DictReader(file):
                rows.append(row | {key: int(row[key]) + (number << 20) for key in ("lower", "upper")})
    assert allocate(rows, 1048576 + 4096, TIME_LIMIT).status == "placed"


@pytest.mark.parametrize(
    ("name", "peak"),
    [("G_1", 3030937746), ("resnet50", 1515472556), ("pangu_2.6B", 5530099775), ("S_1", 1498635932)],
)
def test_large_cases_are_packed_at_their_peak(reference, name, peak):
    problem = read_buffers(reference / f"large/{name}.csv").problem
    for result in (solve(problem, TIME_LIMIT), solve(disguised(problem), TIME_LIMIT)):
        assert (result.height, result.lower_bound, result.optimal) == (peak, peak, True)
