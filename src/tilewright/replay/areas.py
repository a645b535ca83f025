"""Rectangles of a matrix, and ways to cut them up."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Self

from tilewright.arithmetic.elements import ElementType
from tilewright.formats.units import KIB

PIECE_BYTES = 128 * KIB


class Rectangle(NamedTuple):
    row_start: int
    row_stop: int
    column_start: int
    column_stop: int

    @classmethod
    def whole(cls, shape: tuple[int, int]) -> Self:
        return cls(0, shape[0], 0, shape[1])

    @property
    def rows(self) -> range:
        return range(self.row_start, self.row_stop)

    @property
    def columns(self) -> range:
        return range(self.column_start, self.column_stop)

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_stop - self.row_start, self.column_stop - self.column_start

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)

    def with_rows(self, start: int, stop: int) -> Self:
        return self._replace(row_start=start, row_stop=stop)

    def within(self, outer: "Rectangle") -> tuple[slice, slice]:
        """Where this lies in an array that holds `outer`."""
        top, _, start, _ = outer
        return (
            slice(self.row_start - top, self.row_stop - top),
            slice(self.column_start - start, self.column_stop - start),
        )

    def cut(self, height: int, width: int) -> Iterator["Rectangle"]:
        for rows in spans(self.row_start, self.row_stop, height):
            for columns in spans(self.column_start, self.column_stop, width):
                yield Rectangle(*rows, *columns)

    def pieces(self, dtype: ElementType) -> Iterator["Rectangle"]:
        """Pieces in row-major order, so small that the budget need not count a few copies of one."""
        elements = piece_length(dtype)
        return self.cut(max(1, elements // len(self.columns)), elements)

    def bands(self, count: int) -> list["Rectangle"]:
        """Equal shares of the rows. Some may be empty."""
        return [self.with_rows(*rows) for rows in _shares(self.rows, count)]

    def strips(self, count: int) -> list["Rectangle"]:
        return [Rectangle(*self[:2], *columns) for columns in _shares(self.columns, count)]


def piece_length(dtype: ElementType) -> int:
    return PIECE_BYTES // max(8, dtype.itemsize)


def spans(start: int, stop: int, length: int) -> Iterator[tuple[int, int]]:
    return ((first, min(first + length, stop)) for first in range(start, stop, length))


def _shares(positions: range, count: int) -> Iterator[tuple[int, int]]:
    return pairwise(positions.start + len(positions) * part // count for part in range(count + 1))
