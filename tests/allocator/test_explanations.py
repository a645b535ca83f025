"""What people are told: the right buffers, one argument, and what was not applied."""

import re

import pytest
from support.buffers import as_rows, request

from tilewright import TilewrightError, allocate
from tilewright.allocator.result import Peak


def named(ids, boxes):
    return [row | {"id": label} for row, label in zip(as_rows(boxes), ids, strict=True)]


def test_advice_uses_ids_and_not_rows():
    result = allocate(named("3401", [(0, 4, 600), (0, 3, 600), (5, 6, 200), (7, 9, 300)]), 1000)
    assert result.repairs.drop_one == [0, 1]
    assert "buffers 3 and 4 are alive together" in result.proof.explanation
    assert result.describe()[-1] == "The rest fits if buffer 3 or 4 is dropped."


def test_ids_are_whole_and_single_out_their_buffers():
    long = "model/block_12/conv\\naïve's;" * 4
    result = allocate(named([long, "twin", "twin", "a, b"], [(0, 1, 4)] * 4), 15)
    assert f'buffers {long}, twin (index 1), twin (index 2) and "a, b" are' in result.proof.explanation


def test_an_answer_states_one_shortfall_and_a_spill_that_spares_pins():
    rows = as_rows([(0, 1, size) for size in (50, 40, 30, 30, 20, 10)])
    rows[0]["offset"], rows[1]["accesses"] = 0, 1000
    result = allocate(rows, 100)
    text = " ".join(result.describe())
    assert re.findall(r"(\d+) (?:bytes short|too few)", text) == ["80"]
    assert (result.repairs.drop_one, result.repairs.spill) == ([], [2, 3, 4])
    assert text.endswith("Spilling 3 buffers of 80 bytes in all is enough: 2, 3 and 4.")


@pytest.mark.parametrize("capacity", [None, 20, 5])
def test_every_answer_has_the_peak(capacity):
    rows = named("abcde", [(0, 2, 1), (1, 4, 2), (2, 3, 5), (2, 9, 3), (2, 3, 1)])
    result = allocate(rows, capacity)
    assert result.peak == Peak(step=2, bytes=11, buffers=[2, 3, 1, 4])
    assert "the largest are c (5 bytes), d (3 bytes) and b (2 bytes)" in " ".join(result.describe())


@pytest.mark.parametrize(
    ("column", "remedy"),
    [
        ("align", "name it alignment"),
        ("Alignement", "name it alignment"),
        ("mem_id", "name the column memory"),
        ("core", "name the column memory"),
        ("memory", "Give memories"),
        ("address", "name it offset"),
    ],
)
def test_a_column_that_is_not_applied_gets_a_warning(column, remedy):
    with pytest.warns(UserWarning, match=f"column {column} is not applied.*{remedy}") as warned:
        result = allocate([row | {column: 1} for row in as_rows([(0, 1, 4)])])
    assert result.warnings == [str(warned[0].message)]


def test_a_pin_in_a_dump_gets_a_warning():
    with pytest.warns(UserWarning, match="key offset of a request is not applied.*CSV's offset column"):
        allocate({"ranges": [[0, 64]], "requests": [request(0, 4, 1, 1) | {"offset": 8}]})


def test_harmless_columns_and_real_dumps_get_no_warning(shared):
    assert (
        allocate([row | {"hint": 3, "note": "x", "core": ""} for row in as_rows([(0, 1, 4)])]).warnings == []
    )
    for name in ("seed-tile-92.json", "ipu/fragmented.json", "lanes/lanes9-20260980.json"):
        assert allocate(shared / "tile/reference" / name).warnings == []


def test_gaps_may_pass_the_lifetime():
    rows = as_rows([(2, 6, 4), (0, 3, 4), (5, 9, 4)])
    rows[0]["gaps"] = "0-3 5-8 20-30"
    assert allocate(rows).height == 4


def test_a_count_of_part_of_the_shortfall_follows_the_whole():
    sentences = allocate(as_rows([(0, 1, 10)] * 6), 25).describe()
    openings = [
        "Infeasible: 35",
        "The peak is 60",
        "The least",
        "Part of",
        "At step 0",
        "More than",
        "Spilling 4",
    ]
    assert [each[: len(start)] for each, start in zip(sentences, openings, strict=True)] == openings


def test_a_pin_that_fails_by_itself_is_blamed_even_in_an_alias():
    rows = named(["huge", "host", "view"], [(5, 6, 900), (0, 2, 64), (1, 3, 32)])
    rows[2] |= {"alias_of": "host", "alias_offset": 32, "offset": 96}
    result = allocate(rows, 100)
    assert result.proof.buffers == [1, 2]
    assert "host with its alias is pinned at 64 and so ends at 128" in result.proof.explanation
    assert result.describe()[-1].startswith("No spill can help")


def test_an_error_gives_an_id_whole():
    host = "model\\layer" * 20
    with pytest.raises(TilewrightError, match=re.escape(f'"{host}" is the id of no buffers')):
        allocate([row | {"alias_of": host, "alias_offset": 0} for row in as_rows([(0, 1, 4)])])


@pytest.mark.parametrize(
    ("column", "cell"),
    [("accesses", "read"), ("Accesses", "0.5"), ("accesses", "-1"), ("Alias Offset", "8"), ("Memory", "DDR")],
)
def test_a_users_own_column_with_one_of_our_names_is_kept(column, cell, tmp_path):
    with pytest.warns(UserWarning, match="is not applied, since"):
        allocate([row | {column: cell} for row in named("a", [(0, 1, 4)])], output=tmp_path / "placed.csv")
    header, row = (tmp_path / "placed.csv").read_text().splitlines()
    assert (header.split(",")[-2], row.split(",")[-2]) == (column, cell)
