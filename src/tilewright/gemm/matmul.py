"""`tilewright.matmul`: the exact product of two arrays in memory."""

import sys
from contextlib import suppress
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from tilewright.arithmetic.elements import I64, OBJECT, U64, convert, fits_int64, is_wide, narrowest_type
from tilewright.arithmetic.stacking import Stacking, worded_shape
from tilewright.arithmetic.systems import INT32, NumberSystem, number_system
from tilewright.arithmetic.validation import SystemValidator
from tilewright.errors import OutOfMemoryError, TilewrightError
from tilewright.formats.matrices.source import checked_shape
from tilewright.formats.words import integer_array
from tilewright.gemm.kernel.arrays import are_small_int32, new_product, small_product
from tilewright.gemm.kernel.operands import Factor, Matrix
from tilewright.gemm.kernel.schoolbook import suits_dot_products
from tilewright.gemm.matmul_inputs import as_array, thread_count, validated

_stacking = lru_cache(64)(Stacking.of)
# Beyond this, NumPy may raise a ValueError for a size that it cannot even count in bytes.
_MAX_RESULT_ELEMENTS = sys.maxsize >> 10


def matmul(
    a: Any,
    b: Any,
    threads: int | None = None,
    *,
    arithmetic: str | None = None,
    modulus: int | str | None = None,
    sparse: bool = False,
) -> Any:
    """The exact product of two integer arrays, nested lists or SciPy sparse matrices, as a new array.

    Vectors and stacks of matrices are taken as by `numpy.matmul`. `arithmetic` is "int32" (the default) or
    "int64", whose sums wrap, or "exact", which gives int64 if all values fit and otherwise Python's
    integers. `modulus`, from 2 to 2^1024, gives residues instead, which beyond 2^64 come as those of "exact"
    do. `threads` defaults to the cores that this process may use. With `sparse`, the result is SciPy's
    `csr_array`, and no operand is made dense.
    """
    system = number_system(arithmetic, modulus)
    lanes = thread_count(threads)
    a, b = as_array(a, "a"), as_array(b, "b")
    if sparse:
        return _sparse_result(a, b, system)
    are_dense = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    if are_dense and system is INT32 and are_small_int32(a, b):
        return small_product(a, b)
    stacking = _stacking(a.shape, b.shape)
    if prod(stacking.shape) <= _MAX_RESULT_ELEMENTS:
        with suppress(MemoryError):
            if are_dense:
                left = Factor.of(a) if _needs_no_scan(a, stacking, system) else validated(a, "a", system)
                right = validated(b, "b", system)
                sums = _dense_product(left, right, stacking, system, lanes)
            else:
                sums = _sparse_product(a, b, stacking, system, lanes)
            return (_true_integers(sums) if system.gives_any_width else sums).reshape(stacking.shape)
    raise OutOfMemoryError(
        f"The product is {worded_shape(stacking.shape)}, and there is not enough memory to compute it. "
        "Use `tilewright.multiply` with an `output` file, which keeps to a budget."
        + ("" if are_dense else " Or set `sparse=True` for a sparse result.")
    )


def _sparse_result(a: Any, b: Any, system: NumberSystem) -> Any:
    from tilewright.gemm.matmul_sparse import Entries, sparse_result

    stacking = _stacking(a.shape, b.shape)
    if stacking.stack:
        raise TilewrightError(
            "`sparse=True` takes matrices and vectors. Multiply a stack's matrices one by one."
        )
    for name, shape in (("a", a.shape), ("b", b.shape), ("the product", stacking.shape)):
        if all(shape):
            checked_shape(shape, name, sparse=True)
    with suppress(MemoryError):
        return sparse_result(Entries.of(a, "a", system), Entries.of(b, "b", system), stacking, system)
    raise OutOfMemoryError(
        "There is not enough memory for the product's entries. "
        "Use `tilewright.multiply` with an `output` that ends in .npz, which keeps to a budget."
    )


def _needs_no_scan(left: Matrix, stacking: Stacking, system: NumberSystem) -> bool:
    """Under a modulus every integer is valid, and dot products take 64-bit ones as quickly as residues."""
    return (
        not (system.wraps or system.modulus is None)
        and left.dtype in (I64, U64)
        and left.flags.c_contiguous
        and suits_dot_products(stacking.depth, stacking.columns)
    )


def _sparse_product(a: Any, b: Any, stacking: Stacking, system: NumberSystem, threads: int) -> Matrix:
    from tilewright.gemm.matmul_sparse import Entries, is_worth_keeping_sparse, sparse_product

    left, right = Entries.of(a, "a", system), Entries.of(b, "b", system)
    if not (is_worth_keeping_sparse(left, right) and all((*a.shape, *b.shape))):
        return _dense_product(left.dense(), right.dense(), stacking, system, threads)
    sums = sparse_product(left, right, system)
    return SystemValidator(system).validate(sums, str) if system.modulus else sums


def _dense_product(
    left: Factor, right: Factor, stacking: Stacking, system: NumberSystem, threads: int
) -> Matrix:
    if not left.values.ndim == right.values.ndim == 2:
        left_stack, right_stack, rows = stacking.left_stack, stacking.right_stack, stacking.rows
        if prod(right_stack) == 1:  # The left matrices are then as good as one.
            left_stack, right_stack, rows = (), (), prod(left_stack) * rows
        elif left_stack == right_stack or prod(left_stack) == 1:
            left_stack, right_stack = (prod(left_stack),), (prod(right_stack),)
        left = left.holding(left.values.reshape(*left_stack, rows, stacking.depth))
        right = right.holding(right.values.reshape(*right_stack, stacking.depth, stacking.columns))
    if (dtype := system.dtype) is None:
        dtype = narrowest_type(0, stacking.depth * left.magnitude * right.magnitude)
    return new_product(left, right, dtype, system.explicit_modulus, threads)


def _true_integers(sums: Matrix) -> Matrix:
    """As int64 if that holds them all."""
    if sums.dtype == OBJECT:
        return integer_array(sums.ravel().tolist())
    return convert(sums, OBJECT if is_wide(sums.dtype) and not fits_int64(sums) else I64)
