"""Turns a plain product into a layer's sums and requantized values, a tile at a time.

The zero points are taken off afterwards, so that 8-bit operands reach the kernel as 8 bits:

    (left − zl)(right − zr) = left·right − (row sums of left)·zr − zl·(column sums of right − K·zr)
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import starmap
from typing import BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import (
    I32,
    I64,
    OBJECT,
    Elements,
    ElementType,
    convert,
    narrowest_type,
    value_range,
)
from tilewright.arithmetic.layer import Layer, Parameter, Requantization
from tilewright.arithmetic.rounding import requantize
from tilewright.arithmetic.stacking import Stacking
from tilewright.arithmetic.validation import SystemValidator, with_validator
from tilewright.formats.matrices.source import Pieces
from tilewright.store.expression import Expression
from tilewright.store.tensors import Store, Tensor
from tilewright.store.tiled import AnyTensor

_TILE_ELEMENTS = 1 << 16
_OBJECT_TILE_ELEMENTS = 1 << 10  # A Python integer takes up to 300 bytes here.

_Tile = tuple[range, range, Elements]


def layer_sums(expression: Expression, product: Callable[[], Pieces], store: Store) -> Tensor:
    """(left − zero)(right − zero) + bias. Each call of `product` gives the elements of left·right."""
    layer, stacking = expression.layer or Layer(), expression.stacking
    ring = _Ring.of(expression, layer)
    with ExitStack() as stack:
        row_sums, column_sums = (
            stack.enter_context(tempfile.TemporaryFile(dir=store.directory)) for _ in range(2)
        )
        offsets = _Offsets(expression, layer, ring, row_sums, column_sums)

        def put(validator: SystemValidator) -> Tensor:
            tiles = _tiles(product(), stacking.columns, ring.work)
            pieces = (validator.validate(offsets.added_to(*tile).ravel(), str) for tile in tiles)
            return store.put(stacking.stored_shape, pieces, dtype=validator.dtype)

        # This reduces the sums, and finds the width of true integers, which may be as wide as a claim's.
        return with_validator(expression.system, put, claim=expression.system.modulus is None)[0]


def requantized(sums: AnyTensor, stacking: Stacking, how: Requantization, store: Store) -> Tensor:
    """The scaled, rounded and clamped values of the sums."""

    def scaled(rows: range, columns: range, values: Elements) -> Elements:
        return requantize(values, how.at(columns, np.arange(rows.start, rows.stop)[:, None] // stacking.rows))

    tiles = _tiles(sums.pieces(), stacking.columns, sums.dtype)
    return store.put(sums.shape, starmap(scaled, tiles), dtype=sums.dtype)


@dataclass(frozen=True)
class _Ring:
    """Exact arithmetic for a number system. Values have the type `work` in memory, and `kept` on disk."""

    work: ElementType
    kept: ElementType
    modulus: int | None = None  # Where wrapping does not reduce.

    @classmethod
    def of(cls, expression: Expression, layer: Layer) -> Self:
        system = expression.system
        if system.dtype is None:
            bound = _bound(expression, layer)
            return cls(I64, I64) if bound < 1 << 63 else cls(OBJECT, narrowest_type(-bound, bound))
        if system.wraps:
            return cls(system.dtype, system.dtype)
        # Two products of 31-bit residues still fit int64.
        return cls(I64 if system.dtype == I32 else OBJECT, system.dtype, system.modulus)

    def reduced(self, values: Elements) -> Elements:
        return values % self.modulus if self.modulus else values

    def at(self, parameter: Parameter, columns: range, matrices: NDArray[np.int64]) -> Elements:
        return convert(parameter.at(columns, matrices[:, None]), self.work)


def _bound(expression: Expression, layer: Layer) -> int:
    """An upper bound on the magnitude of every row sum, column sum and result."""

    def magnitude(values: Elements) -> int:
        return max(map(abs, value_range(values)))

    left, right = (
        1 + max(map(magnitude, tensor.pieces())) + magnitude(zero.values)
        for tensor, zero in ((expression.left, layer.left_zero), (expression.right, layer.right_zero))
    )
    return expression.stacking.depth * left * right + magnitude(layer.bias.values)


class _Totals:
    """A table of sums in a file, since a budget may not hold one for every row or column."""

    def __init__(self, file: BinaryIO, shape: tuple[int, int], ring: _Ring) -> None:
        self._file, self._shape, self._ring = file, shape, ring
        # Written out, because a full disk must be an error now and not a signal later.
        for start in range(0, shape[0] * shape[1], _OBJECT_TILE_ELEMENTS):
            file.write(bytes(ring.kept.itemsize * min(_OBJECT_TILE_ELEMENTS, shape[0] * shape[1] - start)))
        file.flush()

    def _mapped(self) -> Elements:
        """The file is mapped anew for each use, so that its pages do not accumulate in the process."""
        return np.memmap(self._file, self._ring.kept, "r+", shape=self._shape).view(np.ndarray)

    def add(self, row: int, column: int, values: Elements) -> None:
        part = self._mapped()[row : row + len(values), column : column + values.shape[1]]
        part[...] = convert(self._ring.reduced(convert(part, self._ring.work) + values), self._ring.kept)

    def take(self, rows: NDArray[np.int64], columns: range) -> Elements:
        return convert(self._mapped()[rows, columns.start : columns.stop], self._ring.work)


class _Offsets:
    """What a layer adds to the plain product. An operand is summed only if the other has a zero point."""

    def __init__(
        self, expression: Expression, layer: Layer, ring: _Ring, row_file: BinaryIO, column_file: BinaryIO
    ) -> None:
        self._stacking, self._layer, self._ring = expression.stacking, layer, ring
        self._depth = expression.system.reduce(expression.stacking.depth)
        self._row_sums = None if layer.right_zero.is_zero else _sum_rows(expression.left, ring, row_file)
        self._column_sums = None if layer.left_zero.is_zero else _sum_columns(expression, ring, column_file)

    def added_to(self, rows: range, columns: range, values: Elements) -> Elements:
        stacking, layer, ring = self._stacking, self._layer, self._ring
        matrices, own_rows = np.divmod(np.arange(rows.start, rows.stop), stacking.rows)
        left_rows = stacking.left_index(matrices) * stacking.rows + own_rows
        right_matrices = stacking.right_index(matrices)
        if right_matrices.min() == right_matrices.max():
            right_matrices = right_matrices[:1]
        right_zero = ring.at(layer.right_zero, columns, right_matrices)
        values = values + ring.at(layer.bias, columns, matrices)
        if self._row_sums:
            values -= self._row_sums.take(left_rows, range(1)) * right_zero
        if self._column_sums:
            centred = ring.reduced(self._column_sums.take(right_matrices, columns) - self._depth * right_zero)
            values -= convert(layer.left_zero.at(left_rows), ring.work)[:, None] * centred
        return values


def _sum_rows(left: AnyTensor, ring: _Ring, file: BinaryIO) -> _Totals:
    totals = _Totals(file, (left.shape[0], 1), ring)
    for rows, _, values in _tiles(left.pieces(), left.shape[1], ring.work):
        totals.add(rows.start, 0, values.sum(axis=1, dtype=ring.work, keepdims=True))
    return totals


def _sum_columns(expression: Expression, ring: _Ring, file: BinaryIO) -> _Totals:
    """A row of sums for each matrix of the right stack."""
    right, depth = expression.right, expression.stacking.depth
    totals = _Totals(file, (right.shape[0] // depth, right.shape[1]), ring)
    for rows, columns, values in _tiles(right.pieces(), right.shape[1], ring.work):
        later_starts = np.arange(depth - rows.start % depth, len(rows), depth)
        if len(later_starts):
            sums = np.add.reduceat(values, np.append(0, later_starts), dtype=ring.work)
        else:  # Several times quicker.
            sums = values.sum(axis=0, dtype=ring.work, keepdims=True)
        totals.add(rows.start // depth, columns.start, sums)
    return totals


def _tiles(pieces: Pieces, width: int, dtype: ElementType) -> Iterator[_Tile]:
    """The rows, columns and values of whole rows or of part of one, in row-major order."""
    size = _OBJECT_TILE_ELEMENTS if dtype == OBJECT else _TILE_ELEMENTS
    position = 0
    for piece in pieces:
        while len(piece):
            row, column = divmod(position, width)
            available = min(size, len(piece))
            across = min(available, width - column)
            down = available // width if across == width else 1
            values = convert(piece[: down * across], dtype).reshape(down, across)
            yield range(row, row + down), range(column, column + across), values
            piece, position = piece[values.size :], position + values.size
