import json
from dataclasses import replace

import pytest
from support.buffers import FOREVER, as_rows, check, request

from tilewright import TilewrightError, allocate
from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.proofs.checker import MAX_OVERLAPS
from tilewright.allocator.proofs.count_checker import count_is_valid
from tilewright.allocator.result import Count

TILE = {
    "ranges": [[0, 40], [48, 128]],
    "region_boundary": 64,
    "region0_element_bytes": 8,
    "region1_element_bytes": 16,
    "interleaved_offset": 4,
    "host_scratch_range": [16, 24],
}
ROWS = as_rows([(0, 2, 4), (1, 3, 4), (2, 4, 4)])


def broken(*arguments):
    return [(violation.rule, violation.buffers) for violation in check(*arguments)]


@pytest.mark.parametrize(
    ("requests", "good", "bad", "rule"),
    [
        ([request(0, 4, 1, 2, alignment=4)], [4], [2], "alignment"),
        ([request(0, 4, 1, 2, stride=20, members=2)], [80], [72], "stride"),
        ([request(0, 4, 1, 2, stride=20, members=2)], [32], [96], "range"),
        ([request(0, 4, 1, 2)], [36], [37], "range"),
        ([request(0, 4, 1, 2)], [60], [61], "straddle"),
        ([request(0, 4, 1, 2, interleaved=True)], [68], [67], "interleaved"),
        ([request(0, 4, 0, 2)], [12], [13], "host-scratch"),
        ([request(0, 4, 1, FOREVER)], [24], [23], "host-scratch"),
        ([request(0, 4, 1, 2)], [16], [None], "unplaced"),
        ([request(0, 4, 1, 2), request(1, 4, 2, 3)], [0, 4], [0, 3], "overlap"),
        ([request(0, 17, 1, 2, conflicts=[1]), request(1, 4, 8, 9)], [64, 96], [64, 92], "conflict"),
    ],
)
def test_each_rule_is_named(requests, good, bad, rule):
    dump = TILE | {"requests": requests}
    assert broken(dump, good) == []
    assert broken(dump, bad) == [(rule, tuple(range(len(requests))))]


@pytest.mark.parametrize("spans", [{"0": [0, 8], "1000": [8, 16]}, {"0": [0, 4], "1000": [0, 4]}])
def test_every_root_must_show_its_whole_request(spans):
    dump = TILE | {"requests": [request(0, 8, 1, 2, members=2)], "assigned_root_spans": spans}
    assert broken(dump) == [("span", (0,))]


def test_a_placement_may_come_in_any_form(tmp_path):
    result = allocate(ROWS)
    (tmp_path / "allocation.json").write_text(json.dumps(result.document()))
    (tmp_path / "list.json").write_text(json.dumps(result.addresses))
    (tmp_path / "placed.csv").write_bytes(read_buffers(ROWS).placed_bytes(result.addresses))
    for placement in (*tmp_path.iterdir(), result.addresses, result.document()):
        assert broken(ROWS, placement, 8) == []
        assert broken(ROWS, placement, 7) == [("range", (1,))]


def test_a_placed_file_is_matched_by_id_and_cannot_change_the_problem():
    placed = [row | {"offset": offset} for row, offset in zip(ROWS, [0, 4, 0], strict=True)]
    assert broken(ROWS, [placed[1], placed[0], placed[2]]) == []
    assert broken(ROWS, [placed[0] | {"size": 1, "offset": 3}, *placed[1:]]) == [
        ("span", (0,)),
        ("overlap", (0, 1)),
    ]
    assert broken(placed, [4, 0, 4]) == [("pin", (0,)), ("pin", (1,)), ("pin", (2,))]


@pytest.mark.parametrize("placement", [[0, 4], [0, 4, "x"], {"addresses": None}, [ROWS[0]] * 3])
def test_a_placement_of_something_else_is_refused(placement):
    with pytest.raises(TilewrightError):
        check(ROWS, placement)


def test_overlaps_are_all_listed_up_to_a_limit():
    assert len(check(as_rows([(0, 1, 4)] * 10), [0] * 10)) == 45
    assert len(check(as_rows([(0, 1, 4)] * 5000), [0] * 5000)) == MAX_OVERLAPS


def test_a_wrong_count_is_refused():
    requests = [request(0, 41, 1, 2), request(1, 30, 2, 3, interleaved=True), request(2, 40, 2, 3)]
    problem = read_buffers(TILE | {"requests": requests}).problem
    count = Count(
        unit="bytes", step=2, buffers=[0, 1], memory=[(64, 128)], alignment=1, needed=71, available=64
    )
    assert count_is_valid(problem, count)
    for change in (
        {"step": 1},
        {"buffers": [1, 2], "needed": 70},
        {"buffers": [0, 0]},
        {"memory": [(65, 128)], "available": 63},
        {"memory": [(64, 127)], "available": 63},
        {"memory": [(48, 128)], "available": 80},
        {"memory": [], "available": 0},
        {"available": 60},
        {"needed": 72},
        {"alignment": 8},
    ):
        assert not count_is_valid(problem, replace(count, **change)), change


def test_wrong_counts_of_slots_and_elements_are_refused():
    requests = [request(root, 33, 1, 2, conflicts=range(4)) for root in range(3)]
    requests += [request(root, 20, 4, 5, interleaved=True, conflicts=[3, 4, 5]) for root in range(3, 7)]
    problem = read_buffers(TILE | {"requests": requests}).problem
    slots = Count("slots", 1, [0, 1, 2], [(0, 40), (64, 128)], 1, needed=3, available=2)
    elements = Count("elements", None, [3, 4, 5], [(68, 128)], 1, needed=6, available=4)
    assert count_is_valid(problem, slots)
    assert count_is_valid(problem, elements)
    for wrong in (
        replace(slots, step=None),
        replace(slots, buffers=[0, 1, 3]),
        replace(slots, memory=[(0, 40), (64, 96), (96, 128)], available=1),
        replace(elements, buffers=[1, 4, 5], memory=[(0, 40), (68, 128)]),
        replace(elements, memory=[(80, 128)], available=3),
        replace(elements, available=3),
    ):
        assert not count_is_valid(problem, wrong), wrong
