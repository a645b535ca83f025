"""Rectangles of a matrix, and ways to cut them up."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Self

from tilewright.arithmetic.elements import ElementType
from tilewright.formats.units import KIB
from tilewright.store.grid import power_of_two_below

PIECE_BYTES = 128 * KIB

Tile = tuple[int, int]  # The height and width in which a matrix is stored.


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

    def split(self, height: int, width: int) -> Iterator["Rectangle"]:
        """The part in each cell that it meets, of a grid that starts at the matrix's corner."""
        for rows in _grid_spans(self.rows, height):
            for columns in _grid_spans(self.columns, width):
                yield Rectangle(*rows, *columns)

    def pieces(self, dtype: ElementType, tile: Tile | None = None) -> Iterator["Rectangle"]:
        """So small that the budget need not count a few copies of one. Row by row, or tile by tile."""
        elements = piece_length(dtype)
        for part in self.split(*tile) if tile else [self]:
            yield from part.cut(max(1, elements // len(part.columns)), elements)

    def bands(self, count: int, step: int = 1) -> list["Rectangle"]:
        """Equal shares of the rows, cut at multiples of `step` if about that long. Some may be empty."""
        return [self.with_rows(*rows) for rows in _shares(self.rows, count, step)]

    def strips(self, count: int, step: int = 1) -> list["Rectangle"]:
        return [Rectangle(*self[:2], *columns) for columns in _shares(self.columns, count, step)]


def piece_length(dtype: ElementType) -> int:
    return PIECE_BYTES // max(8, dtype.itemsize)


def spans(start: int, stop: int, length: int) -> Iterator[tuple[int, int]]:
    return ((first, min(first + length, stop)) for first in range(start, stop, length))


def aligned(length: int, step: int) -> int:
    """The greatest length up to this one that is whole tiles of side `step`, or divides one."""
    return length - length % step or power_of_two_below(length)


def _shares(positions: range, count: int, step: int) -> Iterator[tuple[int, int]]:
    step = min(step, power_of_two_below(5 * len(positions) // (4 * count)))
    edges = (positions.start + len(positions) * part // count for part in range(1, count))
    return pairwise([positions.start, *((edge + step // 2) // step * step for edge in edges), positions.stop])


def _grid_spans(positions: range, size: int) -> Iterator[tuple[int, int]]:
    start, stop = positions.start, positions.stop
    return ((max(start, edge), min(stop, edge + size)) for edge in range(start - start % size, stop, size))
