"""Stacks of small matrices, which are multiplied in place, since packing one would take longer than that.

There is a kernel for each length of a row of sums. It cuts the row into powers of two, and so needs no masks.
"""

import numpy as np

from tilewright.arithmetic.elements import ElementType, limits
from tilewright.gemm.kernel.kernels import Call, Kernel, Kernels, scattered
from tilewright.gemm.kernel.operands import Factor, Matrix
from tilewright.gemm.kernel.reading import Location, location
from tilewright.native.emit import Function, IRValue, Pointer, Variable
from tilewright.native.vectors import VectorUnit

_MAX_ROW_BYTES = 128
_MAX_MATRIX_SIZE = 1 << 11
_MIN_MATRICES = 256  # Fewer are not worth compiling another kernel for.


def is_stack_of_small(left: Factor, right: Factor, sums: Matrix) -> bool:
    """Whether `add_small_matrices` applies. It takes only plain matrices of machine integers."""
    a, b = left.values, right.values
    return (
        sums.ndim == 3
        and len(sums) >= _MIN_MATRICES
        and sums[0, 0].nbytes <= _MAX_ROW_BYTES
        and max(a[0].size, b[0].size) <= _MAX_MATRIX_SIZE
        and not (left.modulus or right.modulus)
        and max(a.itemsize, b.itemsize) <= 8
    )


def add_small_matrices(kernels: Kernels, left: Matrix, right: Matrix, sums: Matrix, overwrite: bool) -> None:
    _call(
        kernels.get(SMALL_MATRICES, sums.shape[-1], left.dtype, right.dtype, sums.dtype),
        left,
        right,
        sums,
        overwrite,
    )


def _call(call: Call, left: Matrix, right: Matrix, sums: Matrix, overwrite: bool) -> None:
    call(*left.shape, int(not overwrite), *location(left), *location(right), *location(sums))


def _generate(
    _unit: VectorUnit, columns: int, left_type: ElementType, right_type: ElementType, sum_type: ElementType
) -> Function:
    code, element = Function("product_of_small_matrices"), f"i{8 * sum_type.itemsize}"
    count, rows, depth, adds = code.integers("count rows depth adds")
    left, right, sums = (Location(code, name) for name in ("left", "right", "sums"))
    vectors = [(columns & -2 << bit, 1 << bit) for bit in range(columns.bit_length()) if columns >> bit & 1]

    def read(place: Pointer, dtype: ElementType, elements: int = 0) -> IRValue:
        extension = "sext" if dtype.kind == "i" else "zext"
        values = place.of(f"i{8 * dtype.itemsize}").load(elements)
        return values.convert(extension if dtype.itemsize < sum_type.itemsize else "trunc", element)

    with code.loop(0, count) as matrix, code.loop(0, rows) as row:
        target = sums.row(matrix, row).of(element)
        totals = {(start, length): Variable(code.zeros(length, element)) for start, length in vectors}
        with code.when(adds >= 1):
            for (start, length), total in totals.items():
                total.value = (target + start).load(length)
        with code.loop(0, depth) as k:
            factor = read(left.row(matrix, row) + k * left_type.itemsize, left_type)
            for (start, length), total in totals.items():
                others = read(right.row(matrix, k) + start * right_type.itemsize, right_type, length)
                total.value += factor.broadcast(length) * others
        for (start, _), total in totals.items():
            (target + start).store(total.value)
    return code


def _self_test(
    call: Call, columns: int, left_type: ElementType, right_type: ElementType, sum_type: ElementType
) -> bool:
    left = scattered((2, 3, 5), *limits(left_type), left_type)
    right = scattered((2, 5, columns), *limits(right_type), right_type)
    sums = np.ones((2, 3, columns), sum_type)
    for overwrite in (True, False):
        _call(call, left, right, sums, overwrite)
    return np.array_equal(sums, 2 * (left.astype(sum_type) @ right.astype(sum_type)))


SMALL_MATRICES = Kernel(_generate, _self_test)
