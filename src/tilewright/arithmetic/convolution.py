"""A quantized convolution. This only describes one: the network engine and replay each compute it."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tilewright.arithmetic.layer import Requantization


@dataclass(frozen=True)
class Convolution:
    """It reads an image of `input_shape`, which is batches, rows, columns and channels.

    `weights` are output channels, rows, columns, and the input channels of one group. A depthwise layer has a
    group for each input channel, and a dense layer has 1×1 images. The sums have the type of the `bias`.
    `pads` is TensorFlow's SAME padding, as opposed to none.
    """

    input_shape: tuple[int, ...]
    input_zero: int
    weights: NDArray[Any]
    weight_zero: int
    bias: NDArray[Any]
    requantize: Requantization
    strides: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    pads: bool = False
