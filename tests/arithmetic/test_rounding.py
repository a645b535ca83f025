import numpy as np
import pytest
from support.layers import requantization, true_fixed_point, true_requantized

from tilewright.arithmetic.layer import ROUNDINGS
from tilewright.arithmetic.rounding import combined_scale, fixed_point, real_scale, requantize
from tilewright.replay import rounding as replay

GENERATOR = np.random.default_rng(2)
EDGES = [0.5, 0.25, 1, 1.5, 3, 2**-31, 2**-32, 2**-33, 1 - 2**-40, 0.5 - 2**-54, 1e-50, 1e6, 3e38]
SCALES = np.array([*EDGES, *2 ** GENERATOR.uniform(-24, 2, 12)])


def sums_for(rounding):
    bits = 31 if rounding in ("tflite", "ties-up", "single") else 63
    generator = np.random.default_rng(bits)
    large = generator.integers(-(2**bits), 2**bits, 70) >> generator.integers(0, bits - 7, 70)
    return np.array([*range(-12, 13), -(2**bits), 2**bits - 1, 2**24 + 1, *large])[:, None]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("zero_point", [7, -32768])
def test_roundings_follow_their_definitions_at_ties_and_extremes(rounding, zero_point):
    sums, how = sums_for(rounding), requantization(SCALES, zero_point, "int16", rounding)
    expected = true_requantized(sums, SCALES, zero_point, how.limits, rounding).tolist()
    assert requantize(sums, how).tolist() == replay.requantize(sums, how).tolist() == expected


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_multiplier_is_used_as_it_is_given(rounding):
    sums, multiplier = sums_for(rounding), [0, 1, 77, 2**16, 2**28, 2**31 - 1, 2**31 - 1, 3 << 20]
    shift = [5, 30, 20, -31, -1, -31, 30, 0]
    how = requantization(real_scale(multiplier, shift), 0, "int16", rounding, shift=shift)
    expected = true_requantized(sums, multiplier, 0, how.limits, rounding, shift).tolist()
    assert requantize(sums, how).tolist() == replay.requantize(sums, how).tolist() == expected


def test_multipliers_and_shifts():
    scales = SCALES[SCALES < 1e9]
    assert list(zip(*fixed_point(scales), strict=True)) == list(map(true_fixed_point, scales))


def test_three_scales_are_combined_in_the_runtimes_precision():
    left, right, output = scales = np.float32([0.1, 0.3, 0.7])
    narrow, wide = float(left * right / output), float(left) * float(right) / float(output)
    assert len({narrow, wide, float(left * right) / float(output)}) == 3
    assert combined_scale(0.1, 0.3, 0.7, "onnx") == narrow
    assert combined_scale(*scales, "tflite") == combined_scale(*scales, "float64") == wide
