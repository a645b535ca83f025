"""Checking a layer as a direct convolution, one tap of the filter at a time, with no matrix of patches."""

from itertools import product

import numpy as np

from tilewright.arithmetic.convolution import Convolution
from tilewright.arithmetic.elements import I64, Elements
from tilewright.replay.rounding import requantize


def count_mismatches(layer: Convolution, image: Elements, sums: Elements, output: Elements) -> int:
    """How many positions have a wrong sum or a wrong output."""
    true_sums = _convolve(layer, image.reshape(layer.input_shape)).astype(layer.bias.dtype)
    if not true_sums.size == sums.size == output.size:
        return true_sums.size
    true_output = requantize(true_sums, layer.requantize)
    return int(
        np.count_nonzero((true_sums.ravel() != sums.ravel()) | (true_output.ravel() != output.ravel()))
    )


def _convolve(layer: Convolution, image: Elements) -> Elements:
    """Terms are below 2^24, so float64 adds up to 2^29 of them exactly."""
    channels, filter_rows, filter_columns, depth = layer.weights.shape
    batches, groups = len(image), image.shape[3] // depth
    rows, row_taps = _taps(layer, 0, image.shape[1], filter_rows)
    columns, column_taps = _taps(layer, 1, image.shape[2], filter_columns)
    centred = (image.astype(float) - layer.input_zero).reshape(*image.shape[:3], groups, depth)
    sums = np.zeros((batches, rows, columns, groups, channels // groups))
    for (row, out_rows, in_rows), (column, out_columns, in_columns) in product(row_taps, column_taps):
        tap = (layer.weights[:, row, column].astype(float) - layer.weight_zero).reshape(groups, -1, depth)
        seen = centred[:, in_rows, in_columns]
        sums[:, out_rows, out_columns] += np.einsum("nyxgi,goi->nyxgo", seen, tap, optimize=depth > 1)
    return np.asarray(sums.reshape(batches, rows, columns, channels).astype(I64) + layer.bias)


def _taps(layer: Convolution, axis: int, side: int, taps: int) -> tuple[int, list[tuple[int, slice, slice]]]:
    """The output's side, and for each tap the outputs for which it falls on the image, and where it falls.

    A tap that falls outside meets the zero point, and so adds nothing.
    """
    stride, dilation = layer.strides[axis], layer.dilation[axis]
    reach = (taps - 1) * dilation
    starts = range(0, side if layer.pads else side - reach, stride)
    overhang = max(starts[-1] + reach - (side - 1), 0)
    found = []
    for tap in range(taps):
        places = np.array(starts) + tap * dilation - overhang // 2
        if len(inside := np.flatnonzero((places >= 0) & (places < side))):
            first, last = inside[0], inside[-1]
            found.append((tap, slice(first, last + 1), slice(places[first], places[last] + 1, stride)))
    return len(starts), found
