"""A quantized layer: (left − zero)(right − zero) + bias, and then a scaling back to a narrow type.

This only describes one. gemm and replay each do its arithmetic with their own code.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Rounding = Literal["onnx", "tflite"]


@dataclass(frozen=True, eq=False)
class Parameter:
    """One number for the whole layer, or one for each row or column. `values` has one dimension."""

    values: NDArray[Any]

    def at(self, positions: range) -> NDArray[Any]:
        """A value for each position, not to be written to. They repeat, so a stack's matrices may share."""
        if len(self.values) == 1:
            return np.broadcast_to(self.values, len(positions))
        if positions.stop <= len(self.values):
            return self.values[positions.start : positions.stop]
        return self.values[np.arange(positions.start, positions.stop) % len(self.values)]

    @property
    def is_zero(self) -> bool:
        return not self.values.any()


ZERO = Parameter(np.zeros(1, "<i4"))


@dataclass(frozen=True)
class Requantization:
    """Each int32 sum is multiplied by its column's scale, rounded, moved by `zero_point` and clamped.

    `onnx` rounds the sum and the scale to float32, multiplies in float32 and rounds ties to even.

    `tflite` writes the scale as m·2^(e − 31), with m from 2^30 to 2^31 − 1 rounded half up, or as 0 when
    e < −31. It rounds sum·2^max(e, 0)·m / 2^31 with ties upward, and then that / 2^max(−e, 0) with ties
    away from zero. No step overflows.
    """

    scale: Parameter  # Positive float64 values that are finite as float32.
    zero_point: int
    dtype: str  # int8, uint8, int16 or uint16.
    rounding: Rounding = "onnx"
    clamp: tuple[int, int] | None = None  # Within the dtype's range, and applied after the zero point.

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest result."""
        return self.clamp or (int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max))


@dataclass(frozen=True)
class Layer:
    """Zero points and bias are int32, int64 or uint64 values that the product's number system has validated.

    `left_zero` goes by the rows of the left tensor, in which a stack's matrices lie one below another. The
    others go by columns. Only int32 sums are requantized.
    """

    left_zero: Parameter = ZERO
    right_zero: Parameter = ZERO
    bias: Parameter = ZERO
    requantize: Requantization | None = None

    @property
    def has_offsets(self) -> bool:
        """Whether the sums differ from the plain product."""
        return not (self.left_zero.is_zero and self.right_zero.is_zero and self.bias.is_zero)

    @property
    def memory_bytes(self) -> int:
        """What the description itself takes of a budget."""
        scale = [self.requantize.scale] if self.requantize else []
        return sum(each.values.nbytes for each in (self.left_zero, self.right_zero, self.bias, *scale))
