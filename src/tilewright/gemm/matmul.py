"""`tilewright.matmul`: the exact product of two arrays in memory."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.values import INT32_MAX, INT32_MIN, element_place, to_int32, unfit_value
from tilewright.gemm.kernel.multiply import Matrix, Multiplier, useful_lanes
from tilewright.gemm.kernel.workspace import LEAST_WORKSPACE_BYTES, USEFUL_WORKSPACE_BYTES, aligned_empty
from tilewright.native.threads import Team, available_cores

_COPIED_SIDE = 128


def matmul(a: ArrayLike, b: ArrayLike, threads: int | None = None) -> NDArray[np.int32]:
    """The product of two integer matrices, exact modulo 2^32, as a new int32 array.

    Values must be whole numbers that int32 holds; uint32 is taken modulo 2^32. As in NumPy, a vector
    is a row on the left and a column on the right. `threads` defaults to the cores this process may use.
    """
    if threads is None:
        threads = available_cores()
    if isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1:
        raise TilewrightError(f"threads is {threads!r}. Give a whole number from 1, or None for all cores.")
    a, b = _as_array(a, "a"), _as_array(b, "b")
    if a.shape[-1] != b.shape[0]:
        raise TilewrightError(
            f"a has shape {a.shape} and b has shape {b.shape}. "
            "The columns of a must be as many as the rows of b; transpose one if need be."
        )
    left = _as_int32(a if a.ndim == 2 else a[None, :], "a")
    right = _as_int32(b if b.ndim == 2 else b[:, None], "b")
    return _product(left, right, int(threads)).reshape(a.shape[:-1] + b.shape[1:])


def _product(left: Matrix, right: Matrix, threads: int) -> Matrix:
    copied = sum(matrix.size for matrix in (left, right) if not _has_contiguous_rows(matrix))
    copied_if_transposed = sum(matrix.size for matrix in (left, right) if not _has_contiguous_rows(matrix.T))
    if copied_if_transposed + len(left) * right.shape[1] < copied:
        return _with_contiguous_rows(_product(right.T, left.T, threads).T)
    output = aligned_empty(len(left) * right.shape[1]).reshape(len(left), right.shape[1])
    # A small product would spend longer on getting a large workspace than on its arithmetic.
    workspace_bytes = (
        LEAST_WORKSPACE_BYTES if left.nbytes < LEAST_WORKSPACE_BYTES // 2 else USEFUL_WORKSPACE_BYTES
    )
    with Team(useful_lanes(left.size * right.shape[1], threads)) as team:
        workspaces = [aligned_empty(workspace_bytes // 4) for _ in range(team.size)]
        Multiplier(team, workspaces).multiply(
            _with_contiguous_rows(left), _with_contiguous_rows(right), output
        )
    return output


def _as_array(values: ArrayLike, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise TilewrightError(f"{name}: its rows differ in length. Give a rectangular matrix.") from None
    if array.ndim not in (1, 2):
        raise TilewrightError(f"{name}: has {array.ndim} dimensions. Give a matrix or a vector.")
    return array


def _as_int32(matrix: NDArray[Any], name: str) -> Matrix:
    if matrix.dtype == object and all(isinstance(value, int) for value in matrix.flat):
        for (row, column), value in np.ndenumerate(matrix):
            if not INT32_MIN <= value <= INT32_MAX:
                raise unfit_value(name, element_place(row, column), value)
        return matrix.astype(np.int32)
    return to_int32(matrix, name)


def _has_contiguous_rows(matrix: Matrix) -> bool:
    return matrix.flags.aligned and (matrix.strides[1] == 4 or matrix.shape[1] == 1)


def _with_contiguous_rows(matrix: Matrix) -> Matrix:
    """Copies in squares that stay in cache; NumPy's own transposing copy is several times slower."""
    if _has_contiguous_rows(matrix):
        return matrix
    copy = np.empty(matrix.shape, np.int32)
    rows, columns = matrix.shape
    height, width = (max(_COPIED_SIDE, _COPIED_SIDE**2 // max(1, other)) for other in (columns, rows))
    for row in range(0, rows, height):
        for column in range(0, columns, width):
            square = np.s_[row : row + height, column : column + width]
            copy[square] = matrix[square]
    return copy
