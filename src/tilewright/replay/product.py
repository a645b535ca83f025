"""A product as replay sees it. The probabilistic check and the diagnosis make others from the job's own."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np

from tilewright.arithmetic.elements import Elements, ElementType, limits, narrowest_type
from tilewright.arithmetic.layer import Layer, Parameter
from tilewright.arithmetic.stacking import Stacking
from tilewright.arithmetic.systems import INT32, NumberSystem
from tilewright.replay.areas import Rectangle
from tilewright.replay.rounding import requantize
from tilewright.replay.sources import Source
from tilewright.replay.sums import Layout
from tilewright.replay.values import difference_type, subtract


@dataclass(frozen=True)
class Product:
    """(left − zero)(right − zero) + bias, which is then requantized if the layer has a requantization."""

    left: Source
    right: Source
    system: NumberSystem
    stacking: Stacking
    layer: Layer = field(default_factory=Layer)

    @classmethod
    def plain(cls, left: Source, right: Source, system: NumberSystem) -> Self:
        return cls(left, right, system, Stacking.of(left.shape, right.shape))

    def with_layer(self, **changes: Any) -> Self:
        return replace(self, layer=replace(self.layer, **changes))

    @property
    def shape(self) -> tuple[int, int]:
        return self.stacking.stacked_shape

    @cached_property
    def paired(self) -> Stacking:
        """A stack that shares one right matrix and one bias is one tall product."""
        stacking = self.stacking
        is_shared = prod(stacking.right_stack) == 1 and self.layer.bias.values.ndim == 1
        return Stacking.of(self.left.shape, self.right.shape) if is_shared else stacking

    @cached_property
    def left_factor(self) -> Source:
        return self._less_zero(self.left, self.layer.left_zero, by_rows=True)

    @cached_property
    def right_factor(self) -> Source:
        return self._less_zero(self.right, self.layer.right_zero, by_rows=False)

    @cached_property
    def limbs(self) -> int:
        """The number of 32-bit limbs that a sum needs beside its int32 word."""
        if self.system.wraps:
            return 0 if self.system == INT32 else 2
        if self.system.modulus:
            left = right = bias = self.system.modulus
        else:
            parts = self.left_factor, self.right_factor, self.layer.bias.values
            left, right, bias = (limits(part.dtype)[1] + 1 for part in parts)
        return (self.stacking.depth * left * right + bias).bit_length() // 32 + 1

    @cached_property
    def layout(self) -> Layout:
        sizes = self.left_factor.dtype.itemsize, self.right_factor.dtype.itemsize
        return Layout(self.system, self.limbs, self.stacking.depth, *sizes)

    @property
    def dtype(self) -> ElementType:
        """An element type that holds every value of the product."""
        return self.system.dtype or narrowest_type(0, (1 << 32 * self.limbs - 1) - 1)

    def left_row(self, row: int) -> int:
        """The row of the left operand that goes into a row of the product."""
        matrix, row = divmod(row, self.paired.rows)
        return self.paired.left_index(matrix) * self.paired.rows + row

    def right_top(self, row: int) -> int:
        """The first row of the right matrix that goes into a row of the product."""
        return self.paired.right_index(row // self.paired.rows) * self.paired.depth

    def factor_areas(self, area: Rectangle, first: int, end: int) -> tuple[Rectangle, Rectangle]:
        """The areas of both operands that hold terms `first` to `end` of an area within one matrix."""
        left, right = self.left_row(area.row_start), self.right_top(area.row_start)
        return Rectangle(left, left + len(area.rows), first, end), area.with_rows(right + first, right + end)

    def finish(self, sums: Elements, area: Rectangle) -> Elements:
        how = self.layer.requantize
        return requantize(sums, how.at(area.columns, self.matrices(area))) if how else sums

    def count_saturated(self, outputs: Elements, area: Rectangle) -> int:
        """Those at an end of their range. The zero point does not count, since that is a ReLU's doing."""
        how = self.layer.requantize
        assert how
        (low, high), zero = how.limits, how.zero_point.at(area.columns, self.matrices(area))
        return int(np.count_nonzero(((outputs == low) | (outputs == high)) & (outputs != zero)))

    def matrices(self, area: Rectangle) -> Elements:
        """A column that says in which matrix of the stack each row lies."""
        return np.arange(area.row_start, area.row_stop)[:, None] // self.stacking.rows

    def _less_zero(self, operand: Source, zero: Parameter, by_rows: bool) -> Source:
        def shifted(values: Elements, area: Rectangle) -> Elements:
            rows = np.arange(area.row_start, area.row_stop)[:, None]
            zeros = zero.at(rows) if by_rows else zero.at(area.columns, rows // self.stacking.depth)
            return subtract(values, zeros, self.system)

        if zero.is_zero:
            return operand
        return operand.mapped(shifted, difference_type(operand.dtype, zero.values.dtype, self.system))
