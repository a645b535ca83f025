"""Exact 192-bit sums of 64-bit products: one at a time, or as dot products in vectors.

It is for products that use each value only a few times, where residues would cost more than they save.
"""

import numpy as np

from tilewright.arithmetic.elements import U64, ElementType, limits
from tilewright.formats.words import to_integers
from tilewright.gemm.kernel.kernels import Call, Kernel, scattered
from tilewright.gemm.kernel.operands import Factor, Matrix, stack_shape
from tilewright.gemm.kernel.reading import READ_TYPES, RowReader, reader, reader_arguments
from tilewright.native.emit import I8, I64, I128, Function, IRValue, Pointer, Variable
from tilewright.native.vectors import VectorUnit

DIGITS = 6  # Of 32 bits, in a sum.
_SUM = f"i{32 * DIGITS}"
_STAGED_VALUES = 2048
_MAX_BLOCK_COLUMNS = 64
_MAX_DOT_COLUMNS, _MIN_DOT_DEPTH = 8, 32
# A left value's half times a right one's third is within 2^52, so int64 holds this many.
_DOT_VALUES = 1024
_THIRD_BITS = 21


def suits_dot_products(depth: int, columns: int) -> bool:
    """`DOT_PRODUCTS` takes any left values of up to 64 bits, signed or not, but no centred ones."""
    return columns <= _MAX_DOT_COLUMNS and depth >= _MIN_DOT_DEPTH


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
        int(left.values.dtype == U64),
    )
    np.bitwise_xor(scratch.reshape(-1, DIGITS).T, half, out=planes)


def _parameters(code: Function) -> tuple[list[IRValue], RowReader, RowReader, Pointer, IRValue]:
    sizes, read = code.integers("count rows depth columns"), reader(I64)
    left, right = RowReader(code, "left", read), RowReader(code, "right", read)
    return sizes, left, right, code.pointers("sums", I8)[0], code.integers("is_unsigned")[0]


def _generate(_: VectorUnit) -> Function:
    code = Function("schoolbook_product")
    (count, rows, all_depth, all_columns), left, right, sums, _is_unsigned = _parameters(code)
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


def _dot_products(unit: VectorUnit) -> Function:
    """Multiplies the signed 32-bit halves of left values, where they lie, by thirds of the right ones.

    Flipping the top bit of an unsigned half subtracts a constant, for which the sum of a column makes up.
    """
    code, elements = Function("dot_products"), unit.elements // 2
    (count, rows, all_depth, columns), left, right, sums, is_unsigned = _parameters(code)
    flips, block_depth = is_unsigned << 63 | 1 << 31, code.constant(_DOT_VALUES) // columns & -elements
    left_row, right_block = code.allocate(_DOT_VALUES, I64), code.allocate(_DOT_VALUES, I64)
    thirds, corrections = code.allocate(3 * _DOT_VALUES, I64), code.allocate(_MAX_DOT_COLUMNS, _SUM)

    def place_of(column: IRValue, k: IRValue) -> Pointer:
        """A vector of each third follows another."""
        return thirds + ((column * block_depth + (k & -elements)) * 3 + (k & elements - 1))

    with code.loop(0, count) as matrix, code.loop(0, all_depth, block_depth) as first:
        depth = (all_depth - first).min(block_depth)
        right.read(right.row(matrix, first), (depth, columns), right_block, columns, ahead=0)
        with code.loop(0, columns) as column:
            total = Variable(code.constant(0, _SUM))
            with code.loop(0, depth + (elements - 1) & -elements) as k:
                value = (k < depth).select((right_block + (k * columns + column)).load(), 0)
                total.value += value.convert("sext", _SUM)
                for index in range(3):
                    third = value >> _THIRD_BITS * index & (-1 if index == 2 else (1 << _THIRD_BITS) - 1)
                    (place_of(column, k) + index * elements).store(third)
            (corrections + column).store(total.value * flips.convert("zext", _SUM))
        with code.loop(0, rows) as row:
            start = left.row(matrix, row) + first * left.step
            with code.when(left.step.compare("icmp ne", 8)):
                left.read(start, (1, depth), left_row, ahead=left.pitch)
            values = Pointer(left.step.compare("icmp eq", 8).select(start.address, left_row.address), I64)
            with code.loop(0, columns) as column:
                totals = {
                    (half, index): Variable(code.zeros(elements, I64))
                    for half in (0, 1)
                    for index in range(3)
                }
                for k, mask in code.spans(depth, elements):
                    (start + (left.pitch + k * 8)).prefetch(2)
                    flipped = (values + k).load(elements, mask) ^ flips.broadcast(elements)
                    halves = flipped << 32 >> 32, flipped >> 32
                    for (half, index), each in totals.items():
                        third = (thirds + ((column * block_depth + k) * 3 + index * elements)).load(elements)
                        each.value += halves[half] * (third << 32 >> 32)
                place = (sums + ((matrix * rows + row) * columns + column) * (4 * DIGITS)).of(_SUM)
                terms = (
                    each.value.reduce("add").convert("sext", _SUM) << 32 * half + _THIRD_BITS * index
                    for (half, index), each in totals.items()
                )
                place.store(sum(terms, place.load() + (corrections + column).load()))
    return code


def _self_test(call: Call, left_types: list[ElementType]) -> bool:
    for index, dtype in enumerate(left_types):
        other = READ_TYPES[-1 - index % 2]
        left, right = scattered((2, 35), *limits(dtype), dtype), scattered((35, 3), *limits(other), other)
        planes = np.zeros((DIGITS, 6), np.int32)
        schoolbook_planes(call, Factor.of(left), Factor.of(right), planes.flatten(), planes)
        found = sum(plane.astype(object) << 32 * digit for digit, plane in enumerate(planes))
        if to_integers(np.asarray(found)) != to_integers(left.astype(object) @ right.astype(object)):
            return False
    return True


SCHOOLBOOK = Kernel(_generate, lambda call: _self_test(call, READ_TYPES))
DOT_PRODUCTS = Kernel(_dot_products, lambda call: _self_test(call, [*READ_TYPES, U64]))
