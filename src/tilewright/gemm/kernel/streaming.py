"""Skinny products, which pass over their large operand once, in place and in its own type."""

from typing import Any

import numpy as np

from tilewright.arithmetic.elements import ElementType, limits
from tilewright.gemm.kernel.kernels import Call, Kernel, Kernels, scattered
from tilewright.gemm.kernel.operands import Matrix
from tilewright.native.emit import Function, IRValue, Pointer, Variable
from tilewright.native.vectors import VectorUnit

MAX_FEW_ROWS = 6
MAX_FEW_COLUMNS = 8
_STRIP_COLUMNS = 8192
_PREFETCHED_BYTES = 384
_SUMS_IN_REGISTERS = 12
_COPIED_BYTES = 1 << 18


def add_skinny(kernels: Kernels, left: Matrix, right: Matrix, sums: Matrix, workspace: Matrix) -> None:
    """The small operand is copied, a piece at a time, to rows of the sums' type."""
    if right.shape[1] <= MAX_FEW_COLUMNS:
        kernel, small, large = FEW_COLUMNS, right.T, left
    else:
        kernel, small, large = FEW_ROWS, left, right.T
    call = kernels.get(kernel, len(small), large.dtype, sums.dtype)
    room = workspace.view(np.uint8)[:_COPIED_BYTES].view(sums.dtype)
    step = len(room) // len(small)
    for k in range(0, len(right), step):
        piece = small[:, k : k + step]
        if piece.dtype != sums.dtype or piece.strides[1] != sums.itemsize:
            piece = room[: piece.size].reshape(piece.shape)
            piece[...] = small[:, k : k + step]
        _call(call, kernel, piece, large[:, k : k + step], sums)


def _call(call: Call, kernel: Kernel, small: Matrix, large: Matrix, sums: Matrix) -> None:
    """The last axis of both operands is k."""
    matrices = small, large if kernel is FEW_COLUMNS else large.T, sums
    call(*large.shape, *matrices, *(matrix.strides[0] // matrix.itemsize for matrix in matrices))


class _Skinny:
    """What both kernels take: the large operand's other size, the depth, three matrices and their pitches."""

    def __init__(self, name: str, unit: VectorUnit, large_type: ElementType, sum_type: ElementType) -> None:
        self.code = code = Function(name)
        self.element, self.elements = f"i{8 * sum_type.itemsize}", unit.elements * 4 // sum_type.itemsize
        self.size, self.depth = code.integers("size depth")
        [self.small] = code.pointers("small", self.element)
        [self.large] = code.pointers("large", f"i{8 * large_type.itemsize}")
        [self.sums] = code.pointers("sums", self.element)
        self.small_pitch, self.large_pitch, self.sums_pitch = code.integers(
            "small_pitch large_pitch sums_pitch"
        )
        extension = "sext" if large_type.kind == "i" else "zext"
        self._conversion = extension if large_type.itemsize < sum_type.itemsize else "trunc"
        self._ahead = _PREFETCHED_BYTES // large_type.itemsize

    def stream(self, place: Pointer, mask: IRValue | None) -> IRValue:
        (place + self._ahead).prefetch()
        return place.load(self.elements, mask).convert(self._conversion, self.element)


def _few_rows(unit: VectorUnit, rows: int, *types: ElementType) -> Function:
    """Adds multiples of several right rows at a time to a strip of the sums that stays in cache."""
    given = _Skinny("product_of_few_rows", unit, *types)
    code, group = given.code, 4
    grouped = given.depth // group * group
    with code.loop(0, given.size, _STRIP_COLUMNS) as strip:
        width = (given.size - strip).min(_STRIP_COLUMNS)
        for start, stop, step in ((code.constant(0), grouped, group), (grouped, given.depth, 1)):
            with code.loop(start, stop, step) as k:
                sources = [given.large + ((k + ahead) * given.large_pitch + strip) for ahead in range(step)]
                starts = [given.small + (given.small_pitch * row + k) for row in range(rows)]
                factors = [
                    [(row + ahead).load().broadcast(given.elements) for ahead in range(step)]
                    for row in starts
                ]
                for offset, mask in code.spans(width, given.elements):
                    vectors = [given.stream(source + offset, mask) for source in sources]
                    for row in range(rows):
                        first, *rest = (a * b for a, b in zip(factors[row], vectors, strict=True))
                        (given.sums + (given.sums_pitch * row + strip + offset)).add(sum(rest, first), mask)
    return code


def _few_columns(unit: VectorUnit, columns: int, *types: ElementType) -> Function:
    """Dot products of left rows with the right operand, which is given transposed.

    It reads several bands of rows side by side: long separate streams are what memory delivers fastest.
    """
    given = _Skinny("product_of_few_columns", unit, *types)
    code, elements = given.code, given.elements
    bands = min(6, _SUMS_IN_REGISTERS // columns)
    band_rows = given.size // bands
    for start, stop, count in ((code.constant(0), band_rows, bands), (band_rows * bands, given.size, 1)):
        with code.loop(start, stop) as first:
            sums = {
                first + band_rows * band: [
                    Variable(code.zeros(elements, given.element)) for _ in range(columns)
                ]
                for band in range(count)
            }
            for k, mask in code.spans(given.depth, elements):
                vectors = [
                    (given.small + (given.small_pitch * column + k)).load(elements, mask)
                    for column in range(columns)
                ]
                for row, totals in sums.items():
                    values = given.stream(given.large + (row * given.large_pitch + k), mask)
                    for total, vector in zip(totals, vectors, strict=True):
                        total.value += values * vector
            for row, totals in sums.items():
                for column, total in enumerate(totals):
                    (given.sums + (row * given.sums_pitch + column)).add(total.value.reduce("add"))
    return code


def _self_test(kernel: Kernel, call: Call, few: int, large_type: Any, sum_type: Any) -> bool:
    small = scattered((few, 23), *limits(sum_type), sum_type)
    large = scattered((19, 23), *limits(large_type), large_type)
    expected = large.astype(sum_type) @ small.T + 1
    if kernel is FEW_ROWS:
        large, expected = np.asfortranarray(large), expected.T
    sums = np.ones(expected.shape, sum_type)
    _call(call, kernel, small, large, sums)
    return np.array_equal(sums, expected)


FEW_ROWS: Kernel = Kernel(_few_rows, lambda *arguments: _self_test(FEW_ROWS, *arguments))
FEW_COLUMNS: Kernel = Kernel(_few_columns, lambda *arguments: _self_test(FEW_COLUMNS, *arguments))
