"""SciPy's sparse matrices in `matmul`. SciPy multiplies them, but only where its int64 sums lose nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from tilewright.arithmetic.elements import I64, OBJECT, U64, convert, is_wide, value_range
from tilewright.arithmetic.stacking import Stacking
from tilewright.arithmetic.systems import NumberSystem
from tilewright.arithmetic.validation import with_validator
from tilewright.formats.matrices.sorting import group_starts
from tilewright.formats.matrices.source import Run
from tilewright.formats.units import MIB
from tilewright.gemm.kernel.operands import Factor, Matrix
from tilewright.gemm.matmul_inputs import is_sparse, validated
from tilewright.gemm.sparse.arrays import csr_array, published_type, scipy_sparse
from tilewright.gemm.sparse.kernel import Arithmetic, Kernel
from tilewright.store.sparse.factors import RightRows
from tilewright.store.sparse.tensor import without_zeros
from tilewright.store.tiles import Range

_SPARSE_SPEED = 1 / 32  # Of SciPy's multiply-adds, against the dense kernel's.
# Working memory follows the operands' entries.
_LEAST_ROOM = 64 * MIB
_ROOM_PER_ENTRY = 1024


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

    def run(self, system: NumberSystem) -> Run:
        """The entries in order, as the store would hold them."""
        values = self.operand.values.reshape(-1)
        if self.positions is None:
            positions = order = np.flatnonzero(values)
        else:
            positions = self.positions[order := self.positions.argsort(kind="stable")]
        return positions, with_validator(system, lambda validator: validator.validate(values[order], str))[0]

    def matrix(self, values: Matrix, columns: int) -> Any:
        """With other values in the place of these."""
        if self.positions is None:
            return values.reshape(-1, columns)
        return scipy_sparse().csr_array(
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


def sparse_result(left: Entries, right: Entries, stacking: Stacking, system: NumberSystem) -> Any:
    """A CSR array."""
    runs: list[Run] = []
    (positions, values), (_, right_values) = _, right_run = left.run(system), right.run(system)
    if len(values) and len(right_values):
        longest_row = np.diff(group_starts(positions // stacking.depth), append=len(positions)).max()
        largest = prod(Range(*value_range(each)).magnitude for each in (values, right_values))
        room = max(_LEAST_ROOM, _ROOM_PER_ENTRY * (len(values) + len(right_values)))
        shape = stacking.depth, stacking.columns
        rows = RightRows(shape, right_values.dtype, len(right_values), lambda: [right_run], room, None)
        kernel = Kernel(Arithmetic(system, int(longest_row), largest), rows, room, None)
        runs = [run for run in map(without_zeros, kernel.entries([(positions, values)])) if len(run[0])]
    extent = reduce(Range.joined, (Range(*value_range(sums)) for _, sums in runs), Range())
    count = sum(len(sums) for _, sums in runs)
    return csr_array(stacking.shape, published_type(system, extent), count, lambda: runs)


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
