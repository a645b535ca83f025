"""Products of whole arrays, for a caller that leaves the layout, the memory and the threads to the kernel."""

import threading
from math import prod

import numpy as np

from tilewright.arithmetic.elements import I32, ElementType
from tilewright.gemm.kernel.kernels import host_kernels
from tilewright.gemm.kernel.multiply import Multiplier, useful_lanes
from tilewright.gemm.kernel.operands import Factor, Matrix
from tilewright.gemm.kernel.schoolbook import suits_dot_products
from tilewright.gemm.kernel.workspace import LEAST_WORKSPACE_BYTES, aligned_empty, useful_workspace_bytes
from tilewright.gemm.kernel.wrapping import add_wrapping
from tilewright.native.threads import Team

_COPIED_SIDE = 128
_SMALL_SIZE = 1 << 16
_kept = threading.local()


def are_small_int32(left: Matrix, right: Matrix) -> bool:
    """Whether `small_product` applies. For such matrices, setup would cost as much as the arithmetic."""
    return (
        left.dtype == right.dtype == I32
        and left.ndim == right.ndim == 2
        and left.shape[1] == len(right)
        and 0 < left.size <= _SMALL_SIZE
        and 0 < right.size <= _SMALL_SIZE
        and len(left) * right.shape[1] <= _SMALL_SIZE
        and left.flags.c_contiguous
        and right.flags.c_contiguous
    )


def small_product(left: Matrix, right: Matrix) -> Matrix:
    sums = np.empty((len(left), right.shape[1]), I32)
    add_wrapping(host_kernels(), Factor.of(left), Factor.of(right), sums, _least_workspace(), overwrite=True)
    return sums


def new_product(left: Factor, right: Factor, dtype: ElementType, modulus: int | None, threads: int) -> Matrix:
    """The product of two matrices, or of two stacks with equally many axes, which are broadcast."""
    a, b = left.values, right.values
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if a.ndim > 2 else ()
    shape = (*stack, a.shape[-2], b.shape[-1])
    size = prod(shape)
    if not (a.size and b.size):
        return np.zeros(shape, dtype)
    if copied := _copied_size(a, b):
        if _copied_size(a.mT, b.mT) + size < copied:
            transposed = new_product(right.holding(b.mT), left.holding(a.mT), dtype, modulus, threads)
            return _with_contiguous_rows(transposed.mT)
        left, right = left.holding(_with_contiguous_rows(a)), right.holding(_with_contiguous_rows(b))
    sums = aligned_empty(size, dtype).reshape(shape)
    # A small product would spend longer on getting a large workspace than on its arithmetic.
    room = min(useful_workspace_bytes(dtype, modulus), 4 * (a.size + b.size + size) * dtype.itemsize)
    if a.itemsize <= 8 and b.itemsize <= 8 and suits_dot_products(*b.shape[-2:]):
        room = LEAST_WORKSPACE_BYTES  # The large operand is read where it lies.
    with Team(useful_lanes(size * a.shape[-1], dtype.itemsize, threads)) as team:
        workspaces = [_least_workspace()]
        if room > LEAST_WORKSPACE_BYTES or team.size > 1:
            workspaces = [aligned_empty(max(room, LEAST_WORKSPACE_BYTES) // 4) for _ in range(team.size)]
        multiplier = Multiplier(team, workspaces, modulus=modulus)
        if stack:
            _multiply_stacks(multiplier, left, right, sums)
        else:
            multiplier.multiply(left, right, sums)
    return sums


def _least_workspace() -> Matrix:
    """Each thread keeps a workspace, since the first touch of fresh memory is slow."""
    if not hasattr(_kept, "workspace"):
        _kept.workspace = aligned_empty(LEAST_WORKSPACE_BYTES // 4)
    workspace: Matrix = _kept.workspace
    return workspace


def _multiply_stacks(multiplier: Multiplier, left: Factor, right: Factor, sums: Matrix) -> None:
    """The kernel takes the longest axis, so that this loop over the others is short."""
    stack = sums.shape[:-2]
    a, b = (np.broadcast_to(each.values, stack + each.values.shape[-2:]) for each in (left, right))
    a, b, sums = (np.moveaxis(each, stack.index(max(stack)), -3) for each in (a, b, sums))
    for index in np.ndindex(sums.shape[:-3]):
        multiplier.multiply(left.holding(a[index]), right.holding(b[index]), sums[index])


def _copied_size(left: Matrix, right: Matrix) -> int:
    return sum(matrix.size for matrix in (left, right) if not _has_contiguous_rows(matrix))


def _has_contiguous_rows(values: Matrix) -> bool:
    return values.flags.aligned and (values.strides[-1] == values.itemsize or values.shape[-1] == 1)


def _with_contiguous_rows(values: Matrix) -> Matrix:
    """Copies in squares that stay in cache; NumPy's own transposing copy is several times slower."""
    if _has_contiguous_rows(values):
        return values
    copy = np.empty(values.shape, values.dtype)
    rows, columns = values.shape[-2:]
    height, width = (max(_COPIED_SIDE, _COPIED_SIDE**2 // max(1, other)) for other in (columns, rows))
    for row in range(0, rows, height):
        for column in range(0, columns, width):
            square = np.s_[..., row : row + height, column : column + width]
            copy[square] = values[square]
    return copy
