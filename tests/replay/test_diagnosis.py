from dataclasses import replace

import numpy as np
import pytest
from support.checks import checked, integers, integers_of, put, reduced, subject_of, truth
from support.layers import requantization, true_requantized

from tilewright.arithmetic.layer import ZERO, Parameter
from tilewright.arithmetic.systems import EXACT, INT32, INT64, NumberSystem
from tilewright.errors import TilewrightError
from tilewright.replay.diagnosis import orders, terms
from tilewright.replay.tiles import Budget

A, B = integers((20, 48), 7).astype(np.int64), integers((48, 24), 7).astype(np.int64)
C = A @ B
UNSIGNED = A + 128
HOW = requantization(np.linspace(0.001, 0.002, 24), -3, "int8")
OFFSETS = {"left_zero": 120, "right_zero": np.arange(24) % 5, "bias": 100 * np.arange(24)}
LAYER = {"how": HOW, "offsets": OFFSETS}
SYSTEMS = [INT32, INT64, EXACT, NumberSystem(2), NumberSystem(65521), NumberSystem(2**64 - 59)]


@pytest.fixture
def diagnosis(store):
    def of(claim, a=A, b=B, **settings):
        outcome = checked(subject_of(store, a, b, claim, **settings))
        assert "\n".join(outcome.diagnosis["lines"]) in str(outcome.rejection())
        return outcome.diagnosis

    return of


def picked(diagnosis, *fields):
    return [diagnosis.get(field) for field in ("cause", *fields)]


def changed(values, place, change):
    values = values.copy()
    values[place] = change(values[place])
    return values


def requantized(sums):
    return true_requantized(sums, HOW.scale.values, -3, HOW.limits, HOW.rounding)


def test_the_box_the_lines_the_bits_and_the_map(diagnosis):
    found = diagnosis(changed(C, np.ix_([2, 3, 4, 9], [1, 2, 9, 10, 17, 18]), lambda values: values ^ 0b1011))
    assert (found["box"], found["bits"], found["cause"]) == ([2, 1, 10, 19], [0, 1, 3], None)
    assert found["rows"] == {"count": 4, "ranges": [[2, 5], [9, 10]], "stride": None}
    assert found["columns"] == {"count": 6, "ranges": [[1, 3], [9, 11], [17, 19]], "stride": 8}
    assert found["lines"][1:] == [
        "The wrong elements lie in rows 2 to 4 and 9, "
        "and in columns 1 to 2, 9 to 10 and so on up to 18 (a stride of 8).",
        "They differ in bits 0 to 1 and 3.",
    ]
    assert np.argwhere(found["map"]["counts"])[[0, -1]].tolist() == [[2, 1], [9, 18]]


def test_a_stride_holds_to_the_last_line(diagnosis):
    a, b = np.ones((1, 1), np.int32), np.arange(40_000, dtype=np.int32)[None]
    claim = changed(b, np.s_[:, 5::16], np.negative)
    found = diagnosis(claim, a, b)
    assert (found["columns"]["count"], found["columns"]["stride"]) == (2500, 16)
    assert np.sum(found["map"]["counts"]) == 2500
    assert diagnosis(changed(claim, (0, 39_000), np.negative), a, b)["columns"]["stride"] is None


def test_errors_without_a_tested_cause_are_given_none(diagnosis):
    noise = integers(C.shape, 12).astype(np.int64)
    claims = [
        C + noise,
        C + 1,
        changed(C, np.s_[4:8, 8:16], lambda values: values + 1),
        changed(C, np.s_[4:8, 8:16], lambda _: -1),
        changed(C, np.s_[:, 3], lambda values: values ^ 16),
        changed(C, C.max() == C, lambda values: values - 1),
        changed(C.clip(-32768, 32767), (0, 0), lambda value: value // 2 + 5),
        changed(C | 16, (19, 23), lambda value: value ^ 2),
        changed(A[:, 8:] @ B[8:], (19, 23), lambda value: value + 1),
        changed(A % 256 @ B, (19, 23), lambda value: value + 1),
        changed((A - 3) @ B, (19, 23), lambda value: value + 1),
        *(changed(C, (bit % 20, 5), lambda value, bit=bit: value ^ 1 << bit) for bit in range(0, 32, 3)),
    ]
    assert [diagnosis(claim)["cause"] for claim in claims] == [None] * len(claims)


@pytest.mark.parametrize("room", [24 * 30, 1 << 20])
@pytest.mark.parametrize(
    "shapes", [((9, 4), (4, 9)), ((7, 4), (4, 9)), ((1, 4), (4, 9)), ((5, 3, 4), (5, 4, 2))]
)
def test_transposed(diagnosis, store, monkeypatch, shapes, room):
    is_transpose = orders.is_transpose
    monkeypatch.setattr(orders, "is_transpose", lambda *given: is_transpose(*given[:3], room))
    a, b = (integers(shape, 9) for shape in shapes)
    claim = (a @ b).swapaxes(-1, -2)
    assert diagnosis(claim, a, b)["cause"] == "transposed"
    claim.flat[-1] += 1
    if claim.shape == (9, 9):
        assert diagnosis(claim, a, b)["cause"] is None
    else:
        with pytest.raises(TilewrightError, match="cannot be"):
            checked(subject_of(store, a, b, claim))


def test_saturated_results(diagnosis):
    fields = "limits", "saturation"
    assert picked(diagnosis(C.clip(-32768, 32767)), *fields) == ["saturated", [-32768, 32767], "result"]
    assert picked(diagnosis(C.clip(0)), "limits") == ["saturated", [0, None]]
    assert picked(diagnosis(C.clip(None, 1000), system=EXACT), "limits") == ["saturated", [None, 1000]]
    for system, bits in ((INT32, 31), (INT64, 63)):
        a = A.astype(object) << bits - 16
        ends = [-(2**bits), 2**bits - 1]
        assert picked(diagnosis((a @ B).clip(*ends), a, system=system), "limits") == ["saturated", ends]
    assert picked(diagnosis([[2**31 - 1]], [[2**20]], [[2**20]]), "limits") == [
        "saturated",
        [None, 2**31 - 1],
    ]


def test_saturated_sums(diagnosis):
    running = np.zeros_like(C)
    for k in range(48):
        running = (running + np.outer(A[:, k], B[k])).clip(-32768, 32767)
    assert picked(diagnosis(running), "saturation") == ["saturated", "accumulator"]
    assert picked(diagnosis(requantized(C.clip(-32768, 32767)), how=HOW), "saturation") == [
        "saturated",
        "sums",
    ]
    pairs = sum((UNSIGNED[:, k : k + 2] @ B[k : k + 2]).clip(-32768, 32767) for k in range(0, 48, 2))
    found = diagnosis(pairs - 120 * B.sum(axis=0), UNSIGNED, offsets={"left_zero": 120})
    assert picked(found, "saturation") == ["saturated", "pairs"]


@pytest.mark.parametrize("system", SYSTEMS, ids=lambda system: system.name)
def test_missing_terms(diagnosis, system):
    a, b = reduced(integers((2, 12, 40), 80), system), reduced(integers((2, 40, 16), 80), system)
    for first, end, block in [(16, 32, np.s_[1, 2:12, 4:16]), (39, 40, np.s_[:]), (0, 39, np.s_[0, :8, :8])]:
        claim = a @ b
        claim[block] -= (a[..., first:end] @ b[:, first:end])[block]
        assert picked(diagnosis(claim, a, b, system=system), "terms") == ["missing-terms", [first, end]]


def test_missing_terms_that_the_first_samples_do_not_show(diagnosis):
    a = changed(A, np.s_[:19, 30:32], lambda _: 0)
    b = changed(B, np.s_[30:32, 1:], lambda _: 0)
    claim = a @ b - a[:, 8:32] @ b[8:32]
    assert picked(diagnosis(claim, a, b), "terms") == ["missing-terms", [8, 32]]


def test_missing_terms_of_a_sum_too_long_for_the_budget(diagnosis, monkeypatch):
    monkeypatch.setattr(terms, "_BYTES_PER_SORTED_DIGEST", Budget(16 << 20, 0, 1, None).room() // 999)
    a, b = (integers(shape, 3).astype(np.int32) | 1 for shape in [(4, 5000), (5000, 4)])
    claim = a @ b - a[:, 700:4101] @ b[700:4101]
    assert picked(diagnosis(claim, a, b), "terms") == ["missing-terms", [700, 4101]]


@pytest.mark.parametrize("most_edges", [4096, 7])
def test_missing_terms_behind_requantization(diagnosis, monkeypatch, most_edges):
    monkeypatch.setattr(terms, "_MOST_EDGES", most_edges)
    sums = truth(UNSIGNED, B, **OFFSETS)
    sums[8:16, :8] -= ((UNSIGNED - 120)[:, 32:] @ (B - OFFSETS["right_zero"])[32:])[8:16, :8]
    found = diagnosis(requantized(sums), UNSIGNED, **LAYER)
    assert picked(found, "terms", "box") == ["missing-terms", [32, 48], [8, 0, 16, 8]]


def test_stuck_bits(diagnosis):
    fields = "stuck_at_one", "stuck_at_zero", "bits"
    assert picked(diagnosis(C & ~2 | 32), *fields) == ["stuck-bits", [5], [1], [1, 5]]
    found = diagnosis(changed(C, np.s_[:, 3::8], lambda values: values | 1 << 31))
    assert picked(found, *fields) == ["stuck-bits", [31], [], [31]]
    assert found["lines"][0] == "The claim has bit 31 stuck at 1 in those columns."
    assert diagnosis(changed(C, np.s_[4:12, 8:16], lambda values: values & ~4))["cause"] == "stuck-bits"
    a = A.astype(object) << 60
    assert picked(diagnosis(a @ B & ~(1 << 66), a, system=EXACT), *fields) == ["stuck-bits", [], [66], [66]]
    claim = truth(UNSIGNED, B, how=HOW, **OFFSETS) | -128
    assert picked(diagnosis(claim, UNSIGNED, **LAYER), *fields) == ["stuck-bits", [7], [], [7]]


def test_signedness(diagnosis):
    assert picked(diagnosis(A % 256 @ B), "read_as") == ["signedness", {"left": "uint8"}]
    assert picked(diagnosis(A @ (B % 2**32), system=EXACT), "read_as") == ["signedness", {"right": "uint32"}]
    layer = LAYER | {"how": requantization(1e-4, -3, "int8")}
    claim = truth(UNSIGNED.astype(np.int8), B % 256, how=layer["how"], **OFFSETS)
    assert diagnosis(claim, UNSIGNED, **layer)["read_as"] == {"left": "int8", "right": "uint8"}
    assert diagnosis(requantized(C) % 256, how=HOW)["read_as"] == {"result": "uint8"}


@pytest.mark.parametrize("how", [None, HOW])
@pytest.mark.parametrize("used", [{"left": 0}, {"left": 121}, {"right": 0}, {"left": 0, "right": -7}])
def test_zero_points(diagnosis, how, used):
    claim = truth(UNSIGNED, B, how=how, **OFFSETS | {f"{side}_zero": zero for side, zero in used.items()})
    found = diagnosis(claim, UNSIGNED, how=how, offsets=OFFSETS)
    assert picked(found, "zero_points") == ["zero-point", used]


def test_a_zero_point_subtracted_in_eight_bits_and_four_bit_weights(diagnosis):
    for dtype in ("uint8", "int8"):
        found = diagnosis((UNSIGNED - 120).astype(dtype) @ B, UNSIGNED, offsets={"left_zero": 120})
        assert picked(found, "read_as") == ["signedness", {"left": dtype}]
    assert diagnosis(A @ (B >> 4 & 15), b=B >> 4)["read_as"] == {"right": "uint4"}
    assert diagnosis(requantized(C) + 128, how=HOW)["read_as"] == {"result": "uint8"}


@pytest.mark.parametrize("how", [None, HOW])
def test_missing_terms_whose_zero_point_was_folded_into_the_bias(diagnosis, how):
    claim = truth(changed(UNSIGNED, np.s_[4:12, 16:32], lambda _: 0), B, how=how, **OFFSETS)
    found = diagnosis(claim, UNSIGNED, how=how, offsets=OFFSETS)
    assert picked(found, "terms") == ["missing-terms", [16, 32]]


def test_transposed_without_a_shape_and_in_an_operand(diagnosis):
    assert picked(diagnosis(C.T.reshape(C.shape)), "operand") == ["transposed", None]
    a, b = A[:, :24], B[:24]
    assert picked(diagnosis(a @ b.T, a, b), "operand") == ["transposed", "right"]


def test_faults_in_one_block_or_lane_or_of_a_dot_product_unit(diagnosis):
    claim = changed(C, np.s_[:8, :8], lambda values: values.clip(-32768, 32767))
    assert picked(diagnosis(claim), "limits") == ["saturated", [-32768, 32767]]
    claim = changed(C.ravel(), np.s_[3::7], lambda values: values | 8).reshape(C.shape)
    assert "stuck at 1 in one element in every 7," in diagnosis(claim)["lines"][0]
    running = np.zeros_like(C)
    for k in range(0, 48, 4):
        running = (running + A[:, k : k + 4] @ B[k : k + 4]).clip(-(2**14), 2**14 - 1)
    assert picked(diagnosis(running), "limits") == ["saturated", [-(2**14), 2**14 - 1]]


@pytest.mark.parametrize(
    ("claim", "settings", "sentence"),
    [
        (C, {"offsets": {"bias": OFFSETS["bias"]}}, "lacks the bias"),
        (C, {"how": HOW}, "sums before they are requantized"),
        (changed(C, np.s_[4:8, 8:16], lambda _: -1), {}, "Every wrong element is -1."),
        (C - 1000, {"system": EXACT}, "too small by 1000"),
    ],
    ids=range(4),
)
def test_findings_that_are_no_named_cause(diagnosis, claim, settings, sentence):
    found = diagnosis(claim, **settings)
    assert found["cause"] is None
    assert sentence in found["lines"][0]


def test_other_mistaken_settings(diagnosis):
    assert diagnosis((A - 128) @ B, system=EXACT)["zero_points"] == {"left": 128}
    assert diagnosis(C, system=NumberSystem(251), offsets={"left_zero": 9})["zero_points"] == {"left": 0}
    zeros = np.arange(20)[:, None]
    assert diagnosis((A + zeros) @ B, offsets={"left_zero": zeros})["zero_points"] == {"left": "negated"}
    assert diagnosis(truth(A, B, how=replace(HOW, zero_point=Parameter(np.array([0])))), how=HOW)[
        "zero_points"
    ] == {"result": 0}
    how = replace(HOW, scale=Parameter(np.array([2.0**-4])), dtype="int16")
    found = diagnosis(truth(A, B, how=replace(how, rounding="tflite")), how=how)
    assert picked(found, "rounding") == ["rounding", "tflite"]


@pytest.mark.parametrize("system", SYSTEMS, ids=lambda system: system.name)
def test_the_difference_is_claimed_less_expected(store, system):
    a, b = reduced(integers((2, 3, 4), 90), system), reduced(integers((4, 5), 90), system)
    for error in (0, -1, integers((2, 3, 5), 300)):
        outcome = checked(subject_of(store, a, b, a @ b + error, system), difference_store=store)
        expected = reduced(0 * (a @ b) + error, system).reshape(6, 5)
        assert integers_of(outcome.difference).tolist() == expected.tolist()


def test_undefined_words_are_wrong_even_where_zero_is_right(store):
    a, flags = changed(A, 2, lambda _: 0), changed(0 * C, np.s_[2:4, 5:8], lambda _: 1)
    for how in (None, replace(HOW, zero_point=ZERO)):
        claim = changed(truth(a, B, how=how) * (1 - flags), (19, 0), lambda value: value ^ 1)
        outcome = checked(subject_of(store, a, B, claim, how=how, undefined=put(store, flags)))
        document, found = outcome.document(), outcome.diagnosis
        assert picked(found, "undefined_count", "box") == ["undefined", 6, [2, 0, 20, 8]]
        assert document["mismatch_count"] == np.sum(found["map"]["counts"]) == 7
        assert [each["found"] for each in document["first_mismatches"]] == [None] * 6 + [claim[19, 0]]
        assert "row 2, column 5: expected 0, found undefined bits" in str(outcome.rejection())
