"""A product as the engine sees it: what it reads, and the sums that it keeps."""

from dataclasses import dataclass
from math import prod
from typing import Self

from tilewright.arithmetic.elements import I32, ElementType, narrowest_type, value_range
from tilewright.arithmetic.stacking import Stacking
from tilewright.arithmetic.systems import NumberSystem
from tilewright.store.expression import Expression
from tilewright.store.tensors import Tensor


@dataclass(frozen=True)
class Operands:
    """`sums` is the type of a block's elements. The product is stored in `stored_shape`."""

    left: Tensor
    right: Tensor
    system: NumberSystem
    stacking: Stacking
    sums: ElementType
    stored_shape: tuple[int, int]

    @classmethod
    def of(cls, expression: Expression, magnitudes: tuple[int, int] | None = None) -> Self:
        """True integers need each operand's greatest magnitude, and are read for it if it is not given."""
        left, right, stacking = expression.left, expression.right, expression.stacking
        assert isinstance(left, Tensor)
        assert isinstance(right, Tensor)
        sums = expression.system.dtype
        if sums is None:
            sums = narrowest_type(0, stacking.depth * prod(magnitudes or map(_magnitude, (left, right))))
        # With one right matrix, a stack of products is one tall product.
        paired = Stacking.of(left.shape, right.shape) if prod(stacking.right_stack) == 1 else stacking
        return cls(left, right, expression.system, paired, sums, stacking.stored_shape)

    @property
    def shape(self) -> tuple[int, int, int]:
        """M, K and N of each product in the stack."""
        return self.stacking.rows, self.stacking.depth, self.stacking.columns

    @property
    def element_bytes(self) -> tuple[int, int, int]:
        return self.left.dtype.itemsize, self.right.dtype.itemsize, self.sums.itemsize

    @property
    def output_bytes(self) -> int:
        return self.sums.itemsize * prod(self.stored_shape)

    @property
    def effort(self) -> int:
        return effort_of(self.left.dtype, self.right.dtype, self.sums, self.system.explicit_modulus)


def effort_of(left: ElementType, right: ElementType, sums: ElementType, modulus: int | None) -> int:
    """About how many int32 multiply-adds one of these costs."""
    if modulus is None and left == right == sums == I32:
        return 1
    return 3 * left.itemsize * right.itemsize // I32.itemsize**2


def _magnitude(tensor: Tensor) -> int:
    return max(abs(extreme) for piece in tensor.pieces() if len(piece) for extreme in value_range(piece))
