"""`tilewright.matmul`: the exact product of two arrays in memory."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.admission import SystemAdmission
from tilewright.arithmetic.elements import I64, OBJECT, ElementType, convert, is_wide, words_of
from tilewright.arithmetic.stacking import Stacking
from tilewright.arithmetic.systems import NumberSystem, number_system
from tilewright.errors import TilewrightError
from tilewright.formats.words import integer_array
from tilewright.gemm.kernel.multiply import Multiplier, useful_lanes
from tilewright.gemm.kernel.operands import Matrix, Operand
from tilewright.gemm.kernel.workspace import (
    LEAST_WORKSPACE_BYTES,
    aligned_empty,
    exact_sums_dtype,
    useful_workspace_bytes,
)
from tilewright.gemm.matmul_inputs import admitted, as_array, has_contiguous_rows, with_contiguous_rows
from tilewright.native.threads import Team, available_cores

_SMALL_SUMS = 1 << 14  # So few are not worth aligning, or clearing in parallel.
_stacking = lru_cache(64)(Stacking.of)


def matmul(
    a: Any,
    b: Any,
    threads: int | None = None,
    *,
    arithmetic: str | None = None,
    modulus: int | str | None = None,
) -> NDArray[Any]:
    """The exact product of two integer arrays, nested lists or SciPy sparse matrices, as a new array.

    Vectors and stacks of matrices are taken as by `numpy.matmul`. `arithmetic` is "int32" (the default) or
    "int64", whose sums wrap, or "exact", which gives int64 if all values fit and otherwise Python's
    integers. `modulus`, from 2 to 2^64, gives residues instead. `threads` defaults to the cores that this
    process may use.
    """
    system = number_system(arithmetic, modulus)
    if threads is None:
        threads = available_cores()
    if isinstance(threads, bool) or not isinstance(threads, (int, np.integer)) or threads < 1:
        raise TilewrightError(f"threads is {threads!r}. Give a whole number from 1, or None for all cores.")
    a, b = as_array(a, "a"), as_array(b, "b")
    stacking = _stacking(a.shape, b.shape)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        sums = _dense_product(
            admitted(a, "a", system), admitted(b, "b", system), stacking, system, int(threads)
        )
    else:
        sums = _sparse_product(a, b, stacking, system, int(threads))
    return (sums if system.modulus else _true_integers(sums)).reshape(stacking.shape)


def _sparse_product(a: Any, b: Any, stacking: Stacking, system: NumberSystem, threads: int) -> Matrix:
    from tilewright.gemm.matmul_sparse import Entries, is_worth_keeping_sparse, sparse_product

    left, right = Entries.of(a, "a", system), Entries.of(b, "b", system)
    if not (is_worth_keeping_sparse(left, right) and all((*a.shape, *b.shape))):
        return _dense_product(left.dense(), right.dense(), stacking, system, threads)
    sums = sparse_product(left, right, system)
    return SystemAdmission(system).admit(sums, str) if system.modulus else sums


def _dense_product(
    left: Operand, right: Operand, stacking: Stacking, system: NumberSystem, threads: int
) -> Matrix:
    rows, depth, columns = stacking.rows, stacking.depth, stacking.columns
    if (dtype := system.dtype) is None:
        dtype = exact_sums_dtype(depth * left.magnitude * right.magnitude)
    modulus = None if system.wraps else system.modulus
    if stacking.left_stack or left.values.ndim != right.values.ndim or left.values.ndim == 1:
        left_stack, right_stack = stacking.left_stack, stacking.right_stack
        left_shape: tuple[int, ...]
        right_shape: tuple[int, ...]
        if prod(right_stack) == 1:  # The left matrices are then as good as one.
            left_shape, right_shape = (prod(left_stack) * rows, depth), (depth, columns)
        else:
            if left_stack == right_stack or prod(left_stack) == 1:
                left_stack, right_stack = (prod(left_stack),), (prod(right_stack),)
            left_shape, right_shape = (*left_stack, rows, depth), (*right_stack, depth, columns)
        left, right = (
            left.holding(left.values.reshape(left_shape)),
            right.holding(right.values.reshape(right_shape)),
        )
    return _product(left, right, dtype, modulus, threads)


def _product(left: Operand, right: Operand, dtype: ElementType, modulus: int | None, threads: int) -> Matrix:
    """Of two matrices, or of two stacks with as many axes."""
    a, b = left.values, right.values
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if a.ndim > 2 else ()
    shape = (*stack, a.shape[-2], b.shape[-1])
    size = prod(shape)
    if not (has_contiguous_rows(a) and has_contiguous_rows(b)):
        if _copied(a.mT, b.mT) + size < _copied(a, b):
            return with_contiguous_rows(
                _product(right.holding(b.mT), left.holding(a.mT), dtype, modulus, threads).mT
            )
        left, right = left.holding(with_contiguous_rows(a)), right.holding(with_contiguous_rows(b))
    # A small product would spend longer on getting a large workspace than on its arithmetic.
    workspace_bytes = LEAST_WORKSPACE_BYTES
    if 8 * (a.size + b.size + size) * dtype.itemsize > 3 * workspace_bytes:
        workspace_bytes = min(
            8 * (a.size + b.size + size) * dtype.itemsize // 3, useful_workspace_bytes(dtype, modulus)
        )
    with Team(useful_lanes(size * a.shape[-1], dtype.itemsize, threads)) as team:
        multiplier = Multiplier(
            team, [np.empty(workspace_bytes // 4, np.int32) for _ in range(team.size)], modulus=modulus
        )
        if size <= _SMALL_SUMS:
            sums = np.zeros(shape, dtype)
        else:
            sums = aligned_empty(size, dtype).reshape(shape)
            multiplier.clear(sums.reshape(-1, shape[-1]))
        if stack:
            _add_stacks(multiplier, left, right, sums)
        else:
            multiplier.add_operands(left, right, sums)
    return sums


def _add_stacks(multiplier: Multiplier, left: Operand, right: Operand, sums: Matrix) -> None:
    """The kernel takes the longest axis, so that this loop over the others is short."""
    stack = sums.shape[:-2]
    a, b, sums = (
        np.moveaxis(each, stack.index(max(stack)), -3)
        for each in (
            *(np.broadcast_to(each.values, stack + each.values.shape[-2:]) for each in (left, right)),
            sums,
        )
    )
    for index in np.ndindex(sums.shape[:-3]):
        multiplier.add_operands(left.holding(a[index]), right.holding(b[index]), sums[index])


def _copied(*matrices: Matrix) -> int:
    return sum(matrix.size for matrix in matrices if not has_contiguous_rows(matrix))


def _true_integers(sums: Matrix) -> Matrix:
    """As int64 if that holds them all."""
    if sums.dtype == OBJECT:
        return integer_array(sums.ravel().tolist())
    if is_wide(sums.dtype):
        words = words_of(sums.ravel()).view(I64)
        # A few sums usually tell.
        if any((some[:, 1:] != some[:, :1] >> 63).any() for some in (words[:64], words)):
            return convert(sums, OBJECT)
    return convert(sums, I64)
