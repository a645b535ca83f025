"""What is to be computed. The engine and replay both take this, so it holds no arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

from tilewright.arithmetic.layer import Layer
from tilewright.arithmetic.stacking import Stacking
from tilewright.arithmetic.systems import INT32, NumberSystem
from tilewright.errors import TilewrightError
from tilewright.store.tensors import Tensor
from tilewright.store.tiled import AnyTensor


@dataclass(frozen=True)
class Expression:
    """left · right. Each operand is its matrices one below another, so a right vector is one column."""

    left: AnyTensor
    right: AnyTensor
    system: NumberSystem
    stacking: Stacking
    layer: Layer | None = None

    @classmethod
    def of(
        cls,
        left: AnyTensor,
        right: AnyTensor,
        system: NumberSystem = INT32,
        *,
        left_shape: Sequence[int] | None = None,
        right_shape: Sequence[int] | None = None,
        layer: Layer | None = None,
    ) -> Self:
        """Refuses shapes that have no product. Only vectors and stacks need their NumPy shapes given."""
        stacking = Stacking.of(left_shape or left.shape, right_shape or right.shape)
        if 0 in (*left.shape, *right.shape):
            raise TilewrightError("An operand is empty. Give matrices with at least one row and one column.")
        if isinstance(right, Tensor):  # Only matrices are tiled.
            right = right.reshaped((prod(stacking.right_stack) * stacking.depth, stacking.columns))
        return cls(left, right, system, stacking, layer)
