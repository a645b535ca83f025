import random

import numpy as np
import pytest
from support.checks import checked, integers, subject_of
from support.layers import requantization, true_sums
from support.products import operands

from tilewright.arithmetic.systems import EXACT, INT32, INT64, NumberSystem
from tilewright.replay import overflow
from tilewright.replay.wording import wrap_warning

LOW, HIGH = -(2**31), 2**31 - 1


@pytest.mark.parametrize(
    ("a", "b", "overflow", "wrapped"),
    [
        ([[HIGH]], [[1]], "none", False),
        ([[LOW]], [[1]], "possible", False),
        ([[LOW]], [[-1]], "possible", True),
        ([[46340]], [[46340]], "none", False),
        ([[46341]], [[46341]], "possible", True),
        ([[2**30, 2**30]], [[1], [1]], "possible", True),
        ([[HIGH, HIGH, -HIGH]], [[1], [1], [1]], "possible", False),  # Only a partial sum is too large.
        ([[LOW] * 64], [[LOW]] * 64, "possible", True),  # This sum is a multiple of 2^64.
        ([[LOW] * 64], [[0]] * 64, "none", False),
        ([[HIGH, -HIGH], [HIGH, HIGH]], [[0, 1], [1, 0]], "none", False),
        ([[0, 1], [1, 0]], [[HIGH, -HIGH], [HIGH, HIGH]], "none", False),
        ([[40000] + [100] * 999], [[40000]] + [[100]] * 999, "none", False),  # Only the 2-norms prove it.
    ],
)
def test_the_edge_of_the_bounds(store, a, b, overflow, wrapped):
    document = checked(subject_of(store, a, b)).document()
    assert (document["overflow"], document["wrapped"]) == (overflow, wrapped)
    assert (wrap_warning(document) is not None) == wrapped


@pytest.mark.parametrize("by_test", [False, True])
@pytest.mark.parametrize(("system", "bits"), [(INT32, 15), (INT64, 31)])
def test_the_first_wrapped_sum_is_found_also_under_a_wrong_claim(store, monkeypatch, system, bits, by_test):
    monkeypatch.setattr(overflow, "saves_work", lambda _: by_test)
    choose, outcomes = random.Random(4), set()
    for seed in range(24):
        rows, depth, columns = (choose.randint(1, 12) for _ in range(3))
        stack = choose.choice([(), (3,)])
        a = integers((rows, depth), bits - choose.randint(0, 2), seed)
        b = integers((*stack, depth, columns), bits, seed)
        offsets = {"left_zero": 1 << bits - 3, "bias": integers(columns, 2 * bits)} if seed % 3 == 0 else {}
        true = true_sums(a, b, **offsets).reshape(-1, columns)
        wraps = [(*place, value) for place, value in np.ndenumerate(true) if system.reduce(value) != value]
        subject = subject_of(store, a, b, true + (seed % 4 == 0), system, offsets=offsets)
        document = checked(subject).document()
        if wraps:
            assert tuple(document["first_wrapped"].values()) == (*wraps[0], system.reduce(wraps[0][2]))
        assert document["wrapped"] == bool(wraps)
        outcomes.add((document["wrapped"], document["overflow"]))
    assert outcomes == {(True, "possible"), (False, "possible"), (False, "none")}


def test_one_wrapped_sum_in_a_large_product_is_found_without_computing_it_again(store, monkeypatch):
    a, b = operands((400, 300, 200), bits=8)
    a[333, 7] = b[7, 123] = 1 << 16
    areas, sweep = [], overflow.sweep
    monkeypatch.setattr(overflow, "sweep", lambda *given: areas.append(given[1]) or sweep(*given))
    document = checked(subject_of(store, a, b, a @ b)).document()
    assert tuple(document["first_wrapped"].values())[:3] == (333, 123, a[333].astype(object) @ b[:, 123])
    assert areas == [(0, 1, 0, 200), (333, 334, 0, 200)]
    assert "arithmetic: int64" in wrap_warning(document)


@pytest.mark.parametrize(("system", "given"), [(INT32, 4_000_000_000), (INT64, 2**64 - 5)])
def test_reduced_inputs_count_as_they_were_given(store, system, given):
    def fields(left, right, name, **offsets):
        subject = subject_of(store, left, right, None, system, None, offsets, reduced=frozenset([name]))
        document = checked(subject).document()
        return document["overflow"], document.get("first_wrapped", {}).get("true_value")

    assert fields([[given]], [[2]], "left") == fields([[2]], [[given]], "right") == ("possible", 2 * given)
    assert fields([[given]], [[0]], "left") == ("possible", None)
    assert fields([[given, given - 1]], [[1], [-1]], "left") == ("possible", None)
    assert fields([[1]], [[1]], "bias", bias=given) == ("possible", given + 1)


def test_the_sums_under_requantized_values_count(store):
    how = requantization([0.5], 0, "int8")
    document = checked(subject_of(store, [[HIGH]], [[2]], how=how)).document()
    assert document["first_wrapped"] == {"row": 0, "column": 0, "true_value": 2 * HIGH, "value": -2}
    assert "Without `requantize`" in wrap_warning(document)


@pytest.mark.parametrize("system", [EXACT, NumberSystem(2**32)])
def test_other_systems_cannot_wrap(store, system):
    document = checked(subject_of(store, [[HIGH]], [[HIGH]], system=system)).document()
    assert (document["overflow"], "wrapped" in document) == ("none", False)
