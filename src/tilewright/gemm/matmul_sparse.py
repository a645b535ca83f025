"""SciPy's sparse matrices in `matmul`. SciPy multiplies them, but only where its int64 sums lose nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from tilewright.arithmetic.elements import I64, OBJECT, U64, convert, is_wide
from tilewright.arithmetic.systems import NumberSystem
from tilewright.gemm.kernel.operands import Factor, Matrix
from tilewright.gemm.matmul_inputs import is_sparse, validated

_SPARSE_SPEED = 1 / 32  # Of SciPy's multiply-adds, against the dense kernel's.


@dataclass(frozen=True)
class Entries:
    """Validated values, at distinct row-major `positions` or else at all."""

    operand: Factor
    shape: tuple[int, ...]
    positions: Matrix | None = None

    @staticmethod
    def of(given: Any, name: str, system: NumberSystem) -> "Entries":
        if not is_sparse(given):
            return Entries(validated(given, name, system).measured(), given.shape)
        table = given.tocoo()
        positions = np.ravel_multi_index(table.coords, table.shape)

        def validate(values: Matrix) -> Factor:
            return validated(
                values, name, system, lambda index: np.unravel_index(positions[index], table.shape)
            )

        operand, order = validate(table.data), positions.argsort(kind="stable")
        starts = np.flatnonzero(np.diff(positions[order], prepend=-1))
        if len(starts) < len(positions):  # Repeated entries add up. SciPy would let narrow ones overflow.
            addends = table.data if table.dtype == bool else convert(operand.values, OBJECT)
            positions = positions[order][starts]
            operand = validate(np.add.reduceat(addends[order], starts, dtype=addends.dtype))
        return Entries(operand.measured(), table.shape, positions)

    @property
    def density(self) -> float:
        return self.operand.values.size / prod(self.shape) if all(self.shape) else 1

    def dense(self) -> Factor:
        if self.positions is None:
            return self.operand
        values = np.zeros(self.shape, self.operand.values.dtype)
        values.reshape(-1)[self.positions] = self.operand.values
        return self.operand.holding(values)

    def matrix(self, values: Matrix, columns: int) -> Any:
        """With other values in the place of these."""
        if self.positions is None:
            return values.reshape(-1, columns)
        return sparse.csr_array(
            (values, divmod(self.positions, columns)), (prod(self.shape) // columns, columns)
        )

    def digits(self, bits: int) -> Iterator[tuple[int, Matrix]]:
        """(shift, int64 digits of so many bits). The last digits have the sign."""
        values = self.operand.values
        values = convert(values, OBJECT if is_wide(values.dtype) else U64 if self.operand.least == 0 else I64)
        for shift in range(0, self.operand.bits, bits):
            digits = values >> shift
            yield (
                shift,
                (digits if shift + bits >= self.operand.bits else digits & (1 << bits) - 1).astype(I64),
            )


def is_worth_keeping_sparse(left: Entries, right: Entries) -> bool:
    return len(left.shape) <= 2 and len(right.shape) <= 2 and left.density * right.density < _SPARSE_SPEED


def sparse_product(left: Entries, right: Entries, system: NumberSystem) -> Matrix:
    """Dense. Unless the system wraps, these are the true sums, as int64 or as Python's integers."""
    depth, columns = left.shape[-1], prod(right.shape[1:])

    def multiply(a: Matrix, b: Matrix) -> Matrix:
        result: Any = left.matrix(a, depth) @ right.matrix(b, columns)
        return np.ascontiguousarray(result.toarray() if is_sparse(result) else result)

    if system.wraps and system.dtype is not None:
        unsigned = f"u{system.dtype.itemsize}"
        return multiply(*(each.operand.values.astype(unsigned) for each in (left, right))).view(system.dtype)
    room = 63 - depth.bit_length()
    left_bits = min(left.operand.bits, max(room // 2, room - right.operand.bits))
    products = (
        (left_shift + right_shift, multiply(a, b))
        for left_shift, a in left.digits(left_bits)
        for right_shift, b in right.digits(room - left_bits)
    )
    _, total = next(products)
    for shift, sums in products:
        total = convert(total, OBJECT) + (sums.astype(OBJECT) << shift)
    return total
