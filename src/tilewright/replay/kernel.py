"""Replay's arithmetic: the schoolbook sum on full 32-bit values, with none of gemm's shortcuts."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tilewright.native.emit import Function, Pointer, Value, Variable
from tilewright.native.vectors import VectorUnit, host_unit

_SLAB_ROWS = 192
_SLAB_DEPTH = 256
_SLAB_PITCH = _SLAB_DEPTH + 16
_ROWS_AT_ONCE = 6
_VECTORS_AT_ONCE = 2
SLAB_BYTES = 4 * _SLAB_ROWS * _SLAB_PITCH


class Subtractor:
    """Takes products away from a claimed result. What is left over is the error."""

    def __init__(self, unit: VectorUnit | None = None) -> None:
        self._subtract = _compiled(unit or host_unit())
        self._slab = np.zeros(SLAB_BYTES, np.uint8)

    def subtract(self, residue: NDArray[np.int32], left: NDArray[np.int32], right: NDArray[np.int32]) -> None:
        """residue -= left·right, modulo 2^32. Each matrix has contiguous rows."""
        matrices = residue, left, right
        addresses = [matrix.ctypes.data for matrix in (*matrices, self._slab)]
        self._subtract(*addresses, *(matrix.strides[0] // 4 for matrix in matrices), len(left), *right.shape)


@cache
def _compiled(unit: VectorUnit) -> Callable[..., None]:
    return unit.load(subtract_product(unit))


def subtract_product(unit: VectorUnit) -> Function:
    """Copies a slab of left rows and a strip of right columns so that both stay in cache, and sums."""
    code, lanes = Function("subtract_product"), unit.lanes
    residue, left, right, slab = code.pointers("residue left right slab")
    residue_pitch, left_pitch, right_pitch = code.integers("residue_pitch left_pitch right_pitch")
    rows, depth, columns = code.integers("rows depth columns")
    width = _VECTORS_AT_ONCE * lanes
    strip = code.allocate(_SLAB_DEPTH * width)
    with code.loop(0, depth, _SLAB_DEPTH) as k, code.loop(0, rows, _SLAB_ROWS) as top:
        slab_depth, slab_rows = (depth - k).min(_SLAB_DEPTH), (rows - top).min(_SLAB_ROWS)
        with code.loop(0, slab_rows) as row:
            _copy(code, left + ((top + row) * left_pitch + k), slab + row * _SLAB_PITCH, slab_depth, lanes)
        with code.loop(0, columns, width) as column:
            strip_columns = (columns - column).min(width)
            with code.loop(0, slab_depth) as row:
                source = right + ((k + row) * right_pitch + column)
                _copy(code, source, strip + row * width, strip_columns, lanes)
                (source + 2 * width).prefetch(2)
            with code.loop(0, slab_rows, _ROWS_AT_ONCE) as row:
                corner = residue + ((top + row) * residue_pitch + column)
                for ahead in range(_ROWS_AT_ONCE):
                    (corner + residue_pitch * ahead + (width - 1)).prefetch(2)
                sums = _row_sums(code, slab + row * _SLAB_PITCH, strip, slab_depth, lanes)
                with code.loop(0, (slab_rows - row).min(_ROWS_AT_ONCE)) as below:
                    for offset, mask in code.spans(strip_columns, lanes):
                        place = corner + (below * residue_pitch + offset)
                        place.store(
                            place.load(lanes, mask) - (sums + (below * width + offset)).load(lanes), mask
                        )
    return code


def _copy(code: Function, source: Pointer, target: Pointer, count: Value, lanes: int) -> None:
    for offset, mask in code.spans(count, lanes):
        (target + offset).store((source + offset).load(lanes, mask))


def _row_sums(code: Function, rows: Pointer, strip: Pointer, depth: Value, lanes: int) -> Pointer:
    """Several slab rows times the strip, left on the stack. Sums past an edge are never looked at."""
    width = _VECTORS_AT_ONCE * lanes
    places = [(row, offset) for row in range(_ROWS_AT_ONCE) for offset in range(0, width, lanes)]
    sums = {place: Variable(code.zeros(lanes)) for place in places}
    with code.loop(0, depth) as k:
        for (row, offset), total in sums.items():
            factor = (rows + k + row * _SLAB_PITCH).load().broadcast(lanes)
            total.value += factor * (strip + k * width + offset).load(lanes)
    result = code.allocate(_ROWS_AT_ONCE * width)
    for (row, offset), total in sums.items():
        (result + (row * width + offset)).store(total.value)
    return result
