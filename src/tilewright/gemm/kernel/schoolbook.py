"""Exact 192-bit sums of 64-bit products, one at a time.

It is for products that use each value only a few times, where residues would cost more than they save.
"""

import numpy as np

from tilewright.arithmetic.elements import limits
from tilewright.formats.words import to_integers
from tilewright.gemm.kernel.kernels import Call, Kernel, scattered
from tilewright.gemm.kernel.operands import Factor, Matrix, stack_shape
from tilewright.gemm.kernel.reading import READ_TYPES, RowReader, reader, reader_arguments
from tilewright.native.emit import I8, I64, I128, Function, Variable
from tilewright.native.vectors import VectorUnit

DIGITS = 6  # Of 32 bits, in a sum.
_SUM = f"i{32 * DIGITS}"
_STAGED_VALUES = 2048
_MAX_BLOCK_COLUMNS = 64


def schoolbook_planes(call: Call, left: Factor, right: Factor, scratch: Matrix, planes: Matrix) -> None:
    """left·right as signed digits, a plane for each. `scratch` has as many int32 as those digits."""
    half = np.int32(-(2**31))
    scratch.fill(half)  # Each digit starts from 2^31, and is signed once that is taken away again.
    call(
        *stack_shape(left.values),
        right.values.shape[-1],
        *reader_arguments(left),
        *reader_arguments(right),
        scratch,
    )
    np.bitwise_xor(scratch.reshape(-1, DIGITS).T, half, out=planes)


def _generate(_: VectorUnit) -> Function:
    code, read = Function("schoolbook_product"), reader(I64)
    count, rows, all_depth, all_columns = code.integers("count rows depth columns")
    left, right = RowReader(code, "left", read), RowReader(code, "right", read)
    [sums] = code.pointers("sums", I8)
    left_row, right_block = code.allocate(_STAGED_VALUES, I64), code.allocate(_STAGED_VALUES, I64)
    width = all_columns.min(_MAX_BLOCK_COLUMNS)
    block_depth = code.constant(_STAGED_VALUES) // width
    with (
        code.loop(0, count) as matrix,
        code.loop(0, all_depth, block_depth) as first_k,
        code.loop(0, all_columns, width) as first,
    ):
        depth, columns = (all_depth - first_k).min(block_depth), (all_columns - first).min(width)
        corner = right.row(matrix, first_k) + first * right.step
        right.read(corner, (depth, columns), right_block, width, ahead=width * right.step)
        with code.loop(0, rows) as row:
            left.read(left.row(matrix, row) + first_k * left.step, (1, depth), left_row, ahead=left.pitch)
            with code.loop(0, columns) as column:
                index = (matrix * rows + row) * all_columns + first + column
                place = (sums + index * (4 * DIGITS)).of(_SUM)
                total = Variable(place.load())
                with code.loop(0, depth) as k:
                    factors = left_row + k, right_block + (k * width + column)
                    a, b = (each.load().convert("sext", I128) for each in factors)
                    total.value += (a * b).convert("sext", _SUM)
                place.store(total.value)
    return code


def _self_test(call: Call) -> bool:
    for index, dtype in enumerate(READ_TYPES):
        other = READ_TYPES[-1 - index % 2]
        left, right = scattered((2, 35), *limits(dtype), dtype), scattered((35, 3), *limits(other), other)
        planes = np.zeros((DIGITS, 6), np.int32)
        schoolbook_planes(call, Factor.of(left), Factor.of(right), planes.flatten(), planes)
        found = sum(plane.astype(object) << 32 * digit for digit, plane in enumerate(planes))
        if to_integers(np.asarray(found)) != to_integers(left.astype(object) @ right.astype(object)):
            return False
    return True


SCHOOLBOOK = Kernel(_generate, _self_test)
