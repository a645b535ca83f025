"""Replay's direct convolution, against a plain loop nest."""

from itertools import product

import numpy as np
import pytest

from tilewright.arithmetic.convolution import Convolution
from tilewright.arithmetic.layer import ZERO, Parameter, Requantization
from tilewright.replay.convolution import count_mismatches


def by_loops(layer, image):
    channels, *taps, depth = layer.weights.shape
    spans = (np.array(taps) - 1) * layer.dilation + 1
    sides = np.array(image.shape[1:3])
    counts = -(-(sides if layer.pads else sides - spans + 1) // layer.strides)
    before = np.maximum((counts - 1) * layer.strides + spans - sides, 0) // 2
    sums = np.zeros((len(image), *counts, channels), int) + layer.bias
    for *place, channel, row, column in product(*map(range, (*counts, channels, *taps))):
        y, x = np.multiply(place, layer.strides) + np.multiply((row, column), layer.dilation) - before
        if 0 <= y < sides[0] and 0 <= x < sides[1]:
            first = channel * (image.shape[3] // depth) // channels * depth
            values = image[:, y, x, first : first + depth] - layer.input_zero
            sums[:, *place, channel] += values @ (layer.weights[channel, row, column] - layer.weight_zero)
    return sums


@pytest.mark.parametrize("seed", range(25))
def test_it_passes_the_true_layer_and_counts_each_wrong_element(seed):
    random = np.random.default_rng(seed)
    groups, columns, depth, batches, *taps = random.integers(1, 4, 6).tolist()
    strides, dilation = (tuple(random.integers(1, 4, 2).tolist()) for _ in range(2))
    pads = seed % 2 == 0
    sides = random.integers(1, 6, 2) + (np.array(taps) - 1) * dilation * (not pads)
    image = random.integers(-128, 128, (batches, *sides, groups * depth))
    weights = random.integers(0, 256, (groups * columns, *taps, depth))
    bias = random.integers(-999, 999, len(weights), np.int32)
    how = Requantization(Parameter(np.array([2.0**-8])), ZERO, "int8", "single")
    layer = Convolution(image.shape, 5, weights, 120, bias, how, strides, dilation, pads)
    sums = by_loops(layer, image)
    output = ((sums + 128) >> 8).clip(-128, 127)
    assert count_mismatches(layer, image, sums, output) == 0
    output.flat[-1] ^= 1
    assert count_mismatches(layer, image, sums, output) == 1
    assert count_mismatches(layer, image, sums + 1, output) == sums.size
