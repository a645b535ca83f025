"""Exact norms of rows and columns, from which a bound on the true integer product follows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.native.emit import I64, Function, IRValue, Variable, vector_type
from tilewright.native.vectors import VectorUnit, host_unit
from tilewright.replay.areas import Rectangle, piece_length
from tilewright.replay.kernel import compiled
from tilewright.replay.sources import Source
from tilewright.store.grid import power_of_two_below

_INT32_MAX = (1 << 31) - 1
_BYTES_PER_LINE = 16
# Sums stop growing here. That is too large to prove anything, unless the other operand is all zero.
_CEILING = (1 << 62) - 1


class Norms(NamedTuple):
    """The largest values over the left matrix's rows, or over the right matrix's columns."""

    magnitude: int = 0
    sum_of_magnitudes: int = 0
    sum_of_squares: int = 0

    def joined(self, other: "Norms") -> "Norms":
        return Norms(*map(max, self, other))


def proves_no_overflow(left: Norms, right: Norms) -> bool:
    """By the inequality of Cauchy and Schwarz, or Hölder's in either direction."""
    return (
        left.sum_of_squares * right.sum_of_squares <= _INT32_MAX**2
        or left.sum_of_magnitudes * right.magnitude <= _INT32_MAX
        or left.magnitude * right.sum_of_magnitudes <= _INT32_MAX
    )


class NormMeter:
    """Sums along some rows, or down some columns, as their panels go by."""

    def __init__(self, lines: int, of_rows: bool, unit: VectorUnit | None = None) -> None:
        unit = unit or host_unit()
        self._measure = compiled(measure_norms, unit, of_rows)
        self._sums = np.zeros((2, lines + unit.elements), np.int64)  # Whole vectors are stored, for speed.
        self._magnitude = np.zeros(1, np.int64)

    def add(self, panel: NDArray[np.int32]) -> None:
        totals = (each.ctypes.data for each in (self._magnitude, *self._sums))
        self._measure(panel.ctypes.data, *totals, *panel.shape, panel.strides[0] // 4)

    def norms(self) -> Norms:
        return Norms(int(self._magnitude[0]), *map(int, self._sums.max(axis=1)))


def norms_of(matrix: Source, area: Rectangle, of_rows: bool, room: int) -> Norms:
    """The area has whole rows, or whole columns."""
    rows, columns = matrix.shape
    height, width = max(1, piece_length(matrix.dtype) // columns), max(1, room // (2 * _BYTES_PER_LINE))
    if matrix.tile:
        height, width = matrix.tile
        length = power_of_two_below(room // (2 * matrix.dtype.itemsize * (height if of_rows else width)))
        height, width = (height, min(width, length)) if of_rows else (min(height, length), width)
    norms = Norms()
    for part in area.split(*((height, columns) if of_rows else (rows, width))):
        meter = NormMeter(part.shape[not of_rows], of_rows)
        for panel in part.cut(height, width):
            meter.add(matrix.read(panel))
        norms = norms.joined(meter.norms())
    return norms


def measure_norms(unit: VectorUnit, of_rows: bool) -> Function:
    code, elements = Function("measure_norms"), unit.elements
    [panel] = code.pointers("panel")
    largest, *totals = code.pointers("largest magnitudes squares", I64)
    rows, columns, pitch = code.integers("rows columns pitch")
    peak = Variable(code.zeros(elements))
    with code.loop(0, rows) as row:
        along = [Variable(code.constant(0, vector_type(elements, I64))) for _ in totals]
        for column, mask in code.spans(columns, elements):
            values = (panel + (row * pitch + column)).load(elements, mask)
            unsigned = values.max(code.zeros(elements) - values)
            peak.value = peak.value.intrinsic("umax", unsigned)
            wide = unsigned.convert("zext", I64)
            for term, total, partial in zip((wide, wide * wide), totals, along, strict=True):
                if of_rows:
                    partial.value = _capped(partial.value + term)
                else:
                    (total + column).store(_capped((total + column).load(elements) + term))
        if of_rows:
            for total, partial in zip(totals, along, strict=True):
                (total + row).store(_capped((total + row).load() + _capped_sum(partial.value)))
    largest.store(largest.load().max(peak.value.reduce("umax").convert("zext", I64)))
    return code


def _capped(value: IRValue) -> IRValue:
    return value.min(_CEILING)


def _capped_sum(vector: IRValue) -> IRValue:
    while (half := vector.elements // 2) >= 1:
        vector = _capped(vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half)))
    return vector.reduce("add")
