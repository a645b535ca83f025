"""Ways in which planners are known to go wrong, and the promises around an answer."""

import json
import os
import random
import subprocess
import sys

import pytest
from support.buffers import FOREVER, as_rows, check, lanes_dump, planted_rows, request, scattered_rows

from tilewright import allocate
from tilewright.allocator import solve
from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.proofs import explain
from tilewright.allocator.solvers.first_fit import first_fit, orders
from tilewright.allocator.solvers.greedy import first_pass
from tilewright.allocator.solvers.instance import Instance
from tilewright.allocator.solvers.limits import Clock, WorkLimit
from tilewright.errors import VerificationError
from tilewright.schemas import validate

# Never more than 4 bytes are alive, yet they need 5.
FRAGMENTING = [
    (0, 2, 2),
    (0, 1, 2),
    (1, 4, 1),
    (1, 3, 1),
    (2, 4, 1),
    (2, 5, 1),
    (3, 5, 1),
    (4, 6, 2),
    (5, 6, 2),
]


def pinned(boxes, *offsets):
    return [row | {"offset": offset} for row, offset in zip(as_rows(boxes), offsets, strict=True)]


def hard_rows():
    """Fills its memory exactly, in a way that the search does not find soon."""
    return planted_rows(3, count=120, holes=0)


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, check=True).stdout


def test_a_hole_below_the_lowest_live_buffer_is_used():
    assert allocate(pinned([(0, 2, 4), (0, 2, 4)], 4, None), 8).addresses == [4, 0]


def test_a_capacity_between_the_optimum_and_first_fit():
    rows = planted_rows(1, count=40)
    quick = allocate(rows, time_limit=0)
    assert quick.height > 1025
    assert allocate(rows, quick.height - 1).status == allocate(rows, 1024).status == "placed"


@pytest.mark.parametrize(
    ("rows", "guilty", "words"),
    [
        (pinned([(0, 2, 4), (5, 6, 4), (1, 3, 4)], 0, 0, 2), [0, 2], "pinned within [0, 6)"),
        (
            [{"id": "w", "lower": 0, "upper": 1, "size": 4, "alignment": 4, "offset": 2}],
            [0],
            "not a multiple",
        ),
    ],
)
def test_bad_pins_fit_no_capacity(rows, guilty, words):
    for capacity in (None, 100):
        result = allocate(rows, capacity)
        assert (result.status, result.proof.buffers) == ("infeasible", guilty)
        assert (result.repairs.drop_one, result.repairs.spill) == ([], None)
        assert "Move a pin" in result.describe()[-1]
        assert result.repairs.least_capacity is result.shortfall_bytes is None
        assert words in result.proof.explanation


def test_a_range_that_starts_unaligned():
    dump = {"ranges": [[3, 16]], "requests": [request(0, 8, 1, 1, alignment=8), request(1, 5, 1, 1)]}
    assert allocate(dump).addresses == [8, 3]
    assert allocate(dump, 15).shortfall_bytes == 1


def test_a_buffer_that_fits_no_range_although_the_total_would():
    result = allocate({"ranges": [[0, 10], [10, 20]], "requests": [request(0, 12, 1, 1)]})
    assert result.describe()[:2] == [
        "Infeasible: 2 bytes short.",
        "Buffer 0 fits nowhere: it needs 12 bytes, and the longest stretch open to it has 10.",
    ]


def test_a_conflicting_buffer_wider_than_an_element():
    dump = {"ranges": [[0, 32768]], "requests": [request(0, 16385, 1, 1, conflicts=[1]), request(1, 8, 5, 5)]}
    result = allocate(dump)
    assert (result.proof.kind, result.repairs.least_capacity) == ("counting", 32769)
    assert not result.repairs.exceeds_chip


def test_sizes_and_steps_past_32_bits():
    unit = 2**55 + 1
    rows = as_rows([(lower << 40, upper << 40, size * unit) for lower, upper, size in FRAGMENTING])
    result = allocate(rows)
    assert (result.height, result.optimal) == (5 * unit, True)


def test_a_lifetime_that_never_ends():
    dump = {
        "ranges": [[327680, 360464]],
        "requests": [request(0, 8, 7, FOREVER), request(1, 8, FOREVER, FOREVER)],
    }
    assert sorted(allocate(dump).addresses) == [360448, 360456]


def test_zero_sizes_and_empty_lifetimes_conflict_with_nothing():
    assert allocate(as_rows([(0, 9, 4), (2, 5, 0), (3, 3, 4)]), 4).addresses == [0, 0, 0]


@pytest.mark.parametrize("source", [[], {"ranges": [[8, 16]], "requests": []}])
def test_no_buffers(source):
    result = allocate(source)
    assert (result.status, result.addresses, result.height, result.optimal) == ("placed", [], 0, True)


def test_a_proof_by_search_names_only_the_guilty():
    result = allocate(as_rows([*FRAGMENTING, (6, 9, 3), (7, 8, 1)]), 4)
    assert (result.proof.kind, result.proof.irreducible, result.shortfall_bytes) == ("search", True, 1)
    assert set(result.proof.buffers) <= set(range(len(FRAGMENTING)))
    assert "search" in result.proof.explanation


def test_parts_under_a_buffer_that_lives_throughout():
    boxes = [
        (lower + start, upper + start, size) for start in (0, 6, 12) for lower, upper, size in FRAGMENTING
    ]
    rows = as_rows([*boxes, (0, 18, 3)])
    result = allocate(rows, 7)
    assert (result.shortfall_bytes, result.repairs.drop_one) == (1, [len(boxes)])
    assert len(result.proof.buffers) <= len(FRAGMENTING) + 1


def test_more_large_buffers_than_places_for_them():
    ranges = [[start, start + 900] for start in range(0, 20_000, 1000)]
    result = allocate(
        {"ranges": ranges, "requests": [request(root, 460 + root, 1, 2) for root in range(21)]}, time_limit=3
    )
    assert (result.proof.count.unit, result.proof.irreducible) == ("slots", True)
    assert "460 unbroken bytes" in result.proof.explanation


def test_more_rivals_than_elements():
    requests = [request(root, 8, root + 1, root + 1, conflicts=range(20)) for root in range(20)]
    result = allocate({"ranges": [[475136, 949168]], "requests": requests}, time_limit=3)
    assert (result.proof.count.unit, len(result.proof.buffers), result.proof.irreducible) == (
        "elements",
        17,
        True,
    )
    assert result.repairs.least_capacity == 524288 + 16 * 32768 + 8


def test_padding_is_counted():
    result = allocate([row | {"alignment": 64} for row in as_rows([(0, 1, 10)] * 30)], 1000)
    assert (result.proof.kind, len(result.proof.buffers)) == ("counting", 17)
    assert result.repairs.least_capacity == 29 * 64 + 10


def test_windows_are_decided_however_fine_the_sizes():
    boxes = [(1, 3, 3145729), (2, 6, 6291456), (1, 3, 4194304), (1, 5, 3145728), (0, 5, 1048576)]
    gaps = ["1-2@0:1048576 2-3@2097152:3145728", "3-6@0:2097152", "2-3@1048576:3145728", "", "2-5@0:1048576"]
    result = allocate(
        [row | {"gaps": each} for row, each in zip(as_rows(boxes), gaps, strict=True)], 14_680_063
    )
    assert (result.status, result.shortfall_bytes, result.timed_out) == ("infeasible", 1, False)


def test_out_of_time_is_unknown_and_never_infeasible():
    result = allocate(hard_rows(), 1024, time_limit=0.2)
    validate("allocation", result.document(), "allocation")
    assert (result.status, result.timed_out, result.addresses) == ("unknown", True, None)
    assert "time limit" in result.describe()[0]


def test_an_unproved_shortfall_has_bounds():
    result = allocate(hard_rows(), 1000, time_limit=0.2)
    assert (result.status, result.shortfall_bytes) == ("infeasible", None)
    assert result.shortfall_bounds == [24, result.repairs.least_capacity - 1000]


def test_open_ended_search_ends_on_counted_work(monkeypatch):
    monkeypatch.setattr(solve, "WORK_PER_SECOND", 1e6)
    first, second = (allocate(hard_rows(), time_limit=600) for _ in range(2))
    assert first == second
    assert (first.timed_out, first.optimal, first.lower_bound) == (False, False, 1024)


def test_nothing_unchecked_is_returned(monkeypatch):
    rows = as_rows([(0, 2, 4), (1, 3, 4)])
    with monkeypatch.context() as patch:
        patch.setattr(solve, "first_pass", lambda instance, limit: [0, 0])
        with pytest.raises(VerificationError, match="both hold"):
            allocate(rows)
    monkeypatch.setattr(explain, "decide", lambda *arguments: [99])
    with pytest.raises(VerificationError, match="not inside"):
        allocate(rows, 7)


def test_ties_give_the_same_bytes_under_any_hash_seed(tmp_path):
    sources = [lanes_dump(0), [row | {"id": "same"} for row in as_rows(FRAGMENTING * 2)]]
    (tmp_path / "sources.json").write_text(json.dumps(sources))
    code = f"""
import json, tilewright
for source in json.load(open({str(tmp_path / "sources.json")!r})):
    print(json.dumps(tilewright.allocate(source).document()))
"""
    expected = "".join(json.dumps(allocate(source).document()) + "\n" for source in sources).encode()
    for number in "12":
        assert python(code, PYTHONHASHSEED=number) == expected


def test_what_first_fit_settles_loads_no_solver(shared):
    code = f"""
import sys, tilewright
for name in ("seed-tile-92.json", "ipu/fragmented.json"):
    tilewright.allocate({str(shared / "tile/reference")!r} + "/" + name)
print(sorted({{"numba", "numpy", "ortools"}} & set(sys.modules)))
"""
    assert python(code).strip() == b"[]"


@pytest.mark.parametrize("seed", range(20))
def test_generated_lanes_are_placed(seed):
    assert allocate(lanes_dump(seed)).status == "placed"


def large_rows(seed):
    rng = random.Random(seed)
    rows = [
        row | {"alignment": rng.choice([1, 16, 24])} for row in scattered_rows(seed, 1700, long_lived=0.1)
    ]
    for row in rows[1::7]:
        row["gaps"] = f"{row['lower']}-{(row['lower'] + row['upper']) // 2}" + rng.choice(["", "@4:9"])
    rows[0]["offset"] = 48
    return rows


def test_compiled_first_fit_equals_the_plain_one_across_many_windows():
    instance = Instance(read_buffers(large_rows(0)).problem)
    assert first_pass(instance, WorkLimit(Clock(600))) == first_fit(instance, next(orders(instance)))


def test_a_large_problem_with_every_column_is_improved():
    rows = large_rows(1)
    assert allocate(rows, time_limit=5).height < allocate(rows, time_limit=0).height


def test_a_large_problem_is_refuted_by_its_core():
    chain = [(step, step + 2, 1) for step in range(5, 3000)]
    result = allocate(as_rows([(lower, upper, 10 * size) for lower, upper, size in FRAGMENTING] + chain), 45)
    assert (result.proof.kind, result.repairs.least_capacity) == ("search", 50)
    assert max(result.proof.buffers) < len(FRAGMENTING)


def test_a_large_dump_is_placed():
    requests = [
        request(
            2000 * number, row["size"] // 32, row["lower"], row["upper"], conflicts=[2000 * number + 2000]
        )
        for number, row in enumerate(scattered_rows(0, 3000))
    ]
    dump = {"ranges": [[327680, 949168]], "requests": requests}
    assert check(dump, allocate(dump).addresses) == []
