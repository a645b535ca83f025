"""Planted faults get their own names, and random errors get none."""

from dataclasses import replace

import numpy as np
import pytest
from support.checks import checked, subject_of, truth
from support.layers import requantization, true_fixed_point
from support.random_errors import random_error

from tilewright.arithmetic.layer import Layer, Parameter
from tilewright.arithmetic.systems import EXACT
from tilewright.replay.diagnosis.arrays import Operands, find_cause

GENERATOR = np.random.default_rng(20)
A, B = GENERATOR.integers(-128, 128, (20, 48)), GENERATOR.integers(-128, 128, (48, 24))
BIAS, SCALES = GENERATOR.integers(-9999, 9999, 24), GENERATOR.uniform(0.0005, 0.001, 24)
C = A @ B + BIAS
HOW = requantization(SCALES, -3, "int8", "tflite")
RESULT = truth(A, B, how=HOW, bias=BIAS).astype(int)


@pytest.fixture
def named(store):
    """The cause, and the fields that go with it."""

    def of(claim, a=A, b=B, **settings):
        found = checked(subject_of(store, a, b, claim, **{"offsets": {"bias": BIAS}} | settings)).diagnosis
        common = "box", "rows", "columns", "bits", "map", "lines"
        return [value for name, value in found.items() if name not in common]

    return of


def scaled(sums, how=HOW):
    return truth(sums, np.eye(sums.shape[1], dtype=int), how=how)


def wrapped(values, bits):
    return (values + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def in_part(place, faulty):
    claim = C.copy()
    claim[place] = faulty[place]
    return claim


def never_cleared(height, width, by_columns):
    claim, held = C.copy(), np.zeros((height, width), int)
    corners = [(row, column) for row in range(0, 20, height) for column in range(0, 24, width)]
    for row, column in sorted(corners, key=lambda corner: corner[by_columns]):
        tile = A[row : row + height] @ B[:, column : column + width]
        held[: len(tile), : tile.shape[1]] += tile
        claim[row : row + height, column : column + width] += held[: len(tile), : tile.shape[1]] - tile
    return claim


FAULTY_SUMS = {
    "narrow": (wrapped(C, 16), ["wrapped", 16]),
    "narrow before the bias": (wrapped(A @ B, 15) + BIAS, ["wrapped", 15]),
    "one narrow cell": (in_part(np.s_[1::2, 2::4], wrapped(C, 14)), ["wrapped", 14]),
    "never cleared": (never_cleared(4, 4, False), ["not-cleared"]),
    "one accumulator": (C + np.pad(A @ B, [(1, 0), (0, 0)])[:-1], ["not-cleared"]),
    "ragged tiles": (never_cleared(7, 5, True), ["not-cleared"]),
    "one tile not cleared": (in_part(np.s_[5:15, 12:18], C + np.roll(C, 6, 1)), ["not-cleared"]),
    "last term twice": (C + A[:, -1:] @ B[-1:], ["repeated-terms", [47, 48]]),
    "terms twice in a tile": (in_part(np.s_[:8, :8], C + A[:, 8:16] @ B[8:16]), ["repeated-terms", [8, 16]]),
    "rotated": (A @ np.roll(B, 1, 0) + BIAS, ["misaligned", 1]),
    "late": (A[:, :-2] @ B[2:] + BIAS, ["misaligned", -2]),
    "one row late": (in_part(np.s_[3::4], A[:, :-1] @ B[1:] + BIAS), ["misaligned", -1]),
    "address off by one": (np.append(A.ravel()[1:], 0).reshape(A.shape) @ B + BIAS, ["misaligned", 1]),
    "lanes reversed": (A @ B.reshape(-1, 4, 24)[:, ::-1].reshape(B.shape) + BIAS, ["misaligned", 4]),
}


@pytest.mark.parametrize("how", [None, HOW], ids=["sums", "requantized"])
@pytest.mark.parametrize("fault", FAULTY_SUMS)
def test_faults_in_the_sums(named, fault, how):
    sums, expected = FAULTY_SUMS[fault]
    assert named(scaled(sums) if how else sums, how=how) == expected


def test_sums_that_all_wrapped_one_way(named):
    a, b = GENERATOR.integers(100, 128, (4, 1024)), GENERATOR.integers(100, 128, (1024, 4))
    assert named(wrapped(a @ b, 24), a, b, offsets={}) == ["wrapped", 24]
    assert named(wrapped(a @ b << 24, 48), a << 24, b, offsets={}, system=EXACT) == ["wrapped", 48]


def test_byte_order(named):
    assert named(C.astype(np.int32).byteswap()) == ["byte-order", 32]
    how = requantization(SCALES * 99, 0, "int16")
    assert named(scaled(C, how).astype(np.int16).byteswap(), how=how) == ["byte-order", 16]
    assert named(RESULT.reshape(-1, 4)[:, ::-1].reshape(C.shape), how=HOW) == ["byte-order"]
    assert named((A * 9).astype(np.int16).byteswap() @ B + BIAS, A * 9) == ["byte-order"]


@pytest.mark.parametrize(("values", "how"), [(C, None), (RESULT, HOW)], ids=["sums", "requantized"])
def test_layouts_and_zeros(store, named, values, how):
    tiled = values.reshape(5, 4, 3, 8).swapaxes(1, 2).reshape(C.shape)
    found = checked(subject_of(store, A, B, tiled, how=how, offsets={"bias": BIAS})).diagnosis
    assert found["lines"][0] == "The claim holds the right values, in tiles of 4 rows by 8 columns."
    assert named(tiled, how=how) == named(values[::-1], how=how) == ["layout"]
    for claim in (
        0 * values,
        values * (np.arange(24) < 20),
        values * (np.arange(480) < 476).reshape(C.shape),
    ):
        assert named(claim, how=how) == ["zeros"]


def test_scales(named):
    def with_scale(scale):
        return named(scaled(C, replace(HOW, scale=Parameter(np.atleast_1d(scale)))), how=HOW)

    assert with_scale(SCALES[7]) == ["scale", 7]
    assert (with_scale(SCALES * 2), with_scale(SCALES / 2)) == (["scale", 1], ["scale", -1])


@pytest.mark.parametrize("rounding", ["onnx", "ties-up", "single", "float64"])
def test_roundings(named, rounding):
    how = requantization(np.resize([0.25, 0.3], 24), 0, "int16", "tflite")
    assert named(scaled(C, replace(how, rounding=rounding)), how=how) == ["rounding", rounding]


def test_truncation(named):
    multipliers, shifts = np.array([true_fixed_point(scale) for scale in SCALES]).T
    for name, values in {
        "down": C * multipliers >> 31 - shifts,
        "toward-zero": np.trunc(C * SCALES).astype(int),
    }.items():
        assert named((values - 3).clip(-128, 127), how=HOW) == ["rounding", name]


def test_a_missing_clamp(named):
    assert named(RESULT, how=replace(HOW, clamp=(-3, 127))) == ["activation"]
    assert named(RESULT.clip(-3), how=replace(HOW, clamp=(-3, 40))) == ["activation"]
    assert named(wrapped(np.rint(C / 256).astype(int), 8), how=requantization(1 / 256, 0, "int8")) == [
        "activation"
    ]


def test_what_chance_or_saturation_would_fit_has_no_cause(named):
    a, how = np.array([[3, 5], [8, 12]]), requantization(0.5, 0, "int8")
    assert named([[2, 3], [4, 6]], a, np.eye(2, dtype=int), how=how, offsets={}) == [None]
    assert (scaled(A % 256 @ abs(B) + BIAS) == 127).all()
    assert named(np.full(C.shape, 127), b=abs(B), how=HOW) == [None]


def test_random_errors_have_no_cause(store):
    """scripts/benchmark_diagnosis.py tries thousands."""
    causes = [checked(random_error(store, seed)).diagnosis["cause"] for seed in range(40)]
    assert causes == [None] * 40


def test_a_grouped_layer_in_memory():
    left, right = GENERATOR.integers(-128, 128, (4, 30, 9)), GENERATOR.integers(-128, 128, (4, 9, 2))
    how = requantization(SCALES[:8] * 4, 5, "int8", "tflite")
    layer = Layer(Parameter(np.int32([7])), bias=Parameter(BIAS[:8].astype(np.int32)), requantize=how)

    def output(zero=7, terms=9, how=how):
        sums = ((left - zero)[..., :terms] @ right[:, :terms]).swapaxes(0, 1).reshape(30, 8) + BIAS[:8]
        return scaled(sums, how).astype(np.int8).reshape(1, 5, 6, 8)

    def cause(found):
        answer = find_cause(output(), found, np.zeros(found.shape, bool), Operands(left, right, layer))
        return list(answer.values())

    assert cause(output(zero=0))[:2] == ["zero-point", {"left": 0}]
    assert cause(output(terms=8))[:2] == ["missing-terms", [8, 9]]
    assert cause(output(how=replace(how, scale=Parameter(how.scale.values[5:6]))))[:2] == ["scale", 5]
    turned = output().transpose(0, 3, 1, 2).reshape(1, 5, 6, 8)
    assert cause(turned) == ["layout", ["The claim holds the right values, channels first."]]
