"""The windows that a filter sees as it slides over an image."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewright.formats.models.flatbuffer import DamagedError
from tilewright.formats.models.tflite_options import SAME, VALID
from tilewright.networks.node import Array, Node

Pair = tuple[int, int]


def sliding_options(node: Node) -> tuple[Pair, Pair, bool]:
    """The strides, the dilation, and whether the image is padded."""
    options = node.options
    strides = options["stride_h"], options["stride_w"]
    dilation = options.get("dilation_h_factor", 1), options.get("dilation_w_factor", 1)
    if min(*strides, *dilation) < 1 or options["padding"] not in (SAME, VALID):
        raise DamagedError("its strides, dilation or padding are not valid")
    return strides, dilation, options["padding"] == SAME


def geometry(side: int, taps: int, stride: int, dilation: int, pads: bool) -> tuple[int, Pair]:
    """Along one axis, the output's side and the padding before and after the image."""
    span = (taps - 1) * dilation + 1
    count = -(-side // stride) if pads else (side - span) // stride + 1
    total = max((count - 1) * stride + span - side, 0)
    return count, (total // 2, total - total // 2)


def windows(image: Array, taps: Pair, strides: Pair, dilation: Pair, pads: bool, fill: int) -> Array:
    """A view of batches, output rows, output columns, channels, filter rows and filter columns."""
    margins = [
        geometry(*axis, pads)[1] for axis in zip(image.shape[1:3], taps, strides, dilation, strict=True)
    ]
    if np.any(margins):
        image = np.pad(image, [(0, 0), *margins, (0, 0)], constant_values=fill)
    spans = tuple((count - 1) * step + 1 for count, step in zip(taps, dilation, strict=True))
    view = sliding_window_view(image, spans, (1, 2))
    return np.asarray(view[:, :: strides[0], :: strides[1], :, :: dilation[0], :: dilation[1]])
