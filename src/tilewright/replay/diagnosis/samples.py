"""The terms of a few wrong elements, from which a fault is guessed before it is tested on all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tilewright.arithmetic.elements import OBJECT, U64, Elements, convert
from tilewright.formats.words import to_integers
from tilewright.replay.areas import Rectangle, piece_length, spans
from tilewright.replay.product import Product
from tilewright.replay.rounding import requantize
from tilewright.replay.sources import ScratchMatrix, Source, scratch_matrix
from tilewright.replay.verdict import Mismatch


class Samples:
    """The factors of some wrong elements. Arrays have one of these elements in each place of their last axis.

    Arithmetic is modulo the system's modulus, or 2^64 for true integers, which is enough for a guess.
    """

    def __init__(self, product: Product, elements: list[Mismatch], left: Source, right: Source) -> None:
        self._product, self._left, self._right = product, left, right
        self._modulus = product.system.modulus or 1 << 64
        self.dtype = U64 if (1 << 64) % self._modulus == 0 else OBJECT
        self.rows, self.columns, expected, found = map(list, zip(*elements, strict=True))
        self.expected, self.found = self.numbers(expected), self.numbers(found)

    def numbers(self, integers: list[int]) -> Elements:
        return np.array([integer % self._modulus for integer in integers], self.dtype)

    def reduced(self, values: Elements) -> Elements:
        return values & self._modulus - 1 if self.dtype == U64 else values % self._modulus

    def factors(self) -> Iterator[tuple[Elements, Elements]]:
        """The left and the right factors of the terms, for some values of k at a time."""
        depth, count = self._right.shape
        for first, end in spans(0, depth, max(1, piece_length(self._left.dtype) // (4 * count))):
            left = self._left.read(Rectangle(0, count, first, end)).T
            right = self._right.read(Rectangle(first, end, 0, count))
            yield convert(left, self.dtype), convert(right, self.dtype)

    def fits_left(self, factor: Source) -> bool:
        """Whether another left factor would give the first of the claimed values."""
        row, first, sums = self._product.left_row(self.rows[0]), 0, self.bias()[:1]
        for _, right in self.factors():
            left = factor.read(Rectangle(row, row + 1, first, first := first + len(right)))
            sums += convert(left, self.dtype) @ right[:, 0]
        return bool(self.fit(sums))

    def left_zeros(self) -> Elements:
        zeros = self._product.layer.left_zero.at([self._product.left_row(row) for row in self.rows])
        return self.numbers(to_integers(np.broadcast_to(zeros, len(self.rows))))

    def bias(self) -> Elements:
        values = self._product.layer.bias.at(self.columns, np.array(self.rows) // self._product.stacking.rows)
        return self.numbers(to_integers(np.broadcast_to(values, len(self.rows))))

    def fit(self, sums: Elements) -> Elements:
        """Which rows of sums would give the claimed values. They may be those of the first few only."""
        count = sums.shape[-1]
        if how := self._product.layer.requantize:
            matrices = np.array(self.rows[:count]) // self._product.stacking.rows
            sums = requantize(
                sums.astype(self._product.dtype), how.at(self.columns[:count], matrices)
            ).astype(U64)
        return np.asarray((self.reduced(sums) == self.found[:count]).all(axis=-1))


@contextmanager
def sampled(product: Product, elements: list[Mismatch], scratch: Path) -> Iterator[Samples]:
    count, depth = len(elements), product.stacking.depth
    left, right = product.left_factor, product.right_factor
    with (
        scratch_matrix(scratch, (count, depth), left.dtype) as left_rows,
        scratch_matrix(scratch, (depth, count), right.dtype) as right_columns,
    ):
        columns_by_top: dict[int, dict[int, int]] = {}
        for index, element in enumerate(elements):
            row = product.left_row(element.row)
            for piece, values in left.pieces(Rectangle(row, row + 1, 0, depth)):
                left_rows.save(values, piece.with_rows(index, index + 1))
            columns_by_top.setdefault(product.right_top(element.row), {})[index] = element.column
        for top, columns in columns_by_top.items():
            _copy_columns(right, top, columns, right_columns)
        yield Samples(product, elements, left_rows, right_columns)


def _copy_columns(source: Source, top: int, columns: dict[int, int], target: ScratchMatrix) -> None:
    """In one pass, from row `top` on. `columns` gives the source's column for some of the target's."""
    start, stop = min(columns.values()), max(columns.values()) + 1
    for place, gathered in target.pieces(Rectangle.whole(target.shape)):
        area = Rectangle(top + place.row_start, top + place.row_stop, start, stop)
        for piece, values in source.pieces(area):
            for index, column in columns.items():
                if column in piece.columns:
                    gathered[piece.within(area)[0], index] = values[:, column - piece.column_start]
        target.save(gathered, place)
