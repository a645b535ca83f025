"""A quantized layer: (left − zero)(right − zero) + bias, and then a scaling back to a narrow type.

This only describes one. gemm and replay each do its arithmetic with their own code.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

Rounding = Literal["onnx", "tflite", "ties-up", "single", "float64", "16x8"]

ROUNDINGS: tuple[Rounding, ...] = get_args(Rounding)
SHIFTS = range(-31, 31)


@dataclass(frozen=True, eq=False)
class Parameter:
    """One number for the whole layer, or one for each row or column.

    `values` has one dimension, or two if each matrix of a stack has a row of its own.
    """

    values: NDArray[Any]

    def at(self, positions: ArrayLike, matrices: ArrayLike = 0) -> NDArray[Any]:
        """Values that broadcast as the indices do. Positions repeat, so a stack's matrices may share."""
        table = np.atleast_2d(self.values)
        if isinstance(positions, range):
            positions = np.arange(positions.start, positions.stop)
        rows = np.asarray(matrices if len(table) > 1 else 0)
        return np.asarray(table[rows, np.mod(positions if table.shape[1] > 1 else [0], table.shape[1])])

    @property
    def is_zero(self) -> bool:
        return not np.count_nonzero(self.values)


ZERO = Parameter(np.zeros(1, "<i4"))


@dataclass(frozen=True)
class Requantization:
    """Each sum is multiplied by its column's scale, rounded, moved by `zero_point` and clamped.

    Where a device's own multipliers are given, `shift` has their shifts, in the shape of `scale`, and each
    scale is exactly multiplier·2^(shift − 31).
    """

    scale: Parameter  # float64 values from 0 that are finite as float32.
    zero_point: Parameter
    dtype: str  # int8, uint8, int16 or uint16.
    rounding: Rounding = "onnx"
    clamp: tuple[int, int] | None = None  # Within the dtype's range, and applied after the zero point.
    shift: Parameter | None = None

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest result."""
        return self.clamp or (int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max))

    def at(self, columns: ArrayLike, matrices: ArrayLike = 0) -> Self:
        """With values that broadcast against the sums in those columns and matrices."""
        scale, zero_point = (Parameter(each.at(columns, matrices)) for each in (self.scale, self.zero_point))
        shift = self.shift and Parameter(self.shift.at(columns, matrices))
        return replace(self, scale=scale, zero_point=zero_point, shift=shift)


@dataclass(frozen=True)
class Layer:
    """Zero points and bias are values that the product's number system has validated. Only residues are wide.

    `left_zero` goes by the rows of the left tensor, in which a stack's matrices lie one below another.
    `right_zero` goes by the columns and matrices of the right operand, and the others by those of the result.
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
        how = self.requantize
        scaling = (how.scale, how.zero_point, how.shift) if how else ()
        return sum(
            each.values.nbytes for each in (self.left_zero, self.right_zero, self.bias, *scaling) if each
        )
