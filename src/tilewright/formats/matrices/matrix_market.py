"""Matrix Market files, dense (`array`) and sparse (`coordinate`)."""

from array import array
from collections.abc import Iterator
from typing import BinaryIO, TextIO

import numpy as np

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.numbers import CellError, parse_cell
from tilewright.formats.matrices.scratch import read_at, read_run
from tilewright.formats.matrices.source import Matrix, Pieces, check_empty_lines, matrix_shape
from tilewright.formats.matrices.values import element_place, first_unfit, unfit_value

BANNER = "%%matrixmarket"

_MAX_LINE_CHARACTERS = 1 << 16
_ENTRIES_AT_ONCE = 1 << 15
_MIRROR_SIGNS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}

Entry = tuple[int, int, int]


def read_matrix_market(text: TextIO, name: str, scratch: BinaryIO, room: int) -> Matrix:
    reader = _Reader(text, name)
    rows, columns = reader.shape
    if not reader.sparse and not reader.mirror_sign:
        scratch.writelines(array("i", [value]) for _, _, value in reader.entries())
        return Matrix(reader.shape, read_run(scratch, 0, rows * columns), column_major=True)
    stored = 0
    for row, column, value in reader.entries():
        pairs = array("q", [row * columns + column, value])
        if reader.mirror_sign and row != column:
            pairs.extend([column * columns + row, reader.mirror_sign * value])
        scratch.write(pairs)
        stored += len(pairs)
    return Matrix(reader.shape, _scatter(scratch, stored, reader.shape, name, max(1, room // 2)))


def _scatter(scratch: BinaryIO, stored: int, shape: tuple[int, int], name: str, room: int) -> Pieces:
    """One pass over the (position, value) pairs for each run of `room` elements. Repeated entries add up."""
    for start in range(0, shape[0] * shape[1], room):
        sums = np.zeros(min(room, shape[0] * shape[1] - start), np.int64)
        for done in range(0, stored, 2 * _ENTRIES_AT_ONCE):
            pairs = read_at(scratch, done, 2 * _ENTRIES_AT_ONCE, np.int64)
            positions, values = pairs[::2] - start, pairs[1::2]
            inside = (positions >= 0) & (positions < len(sums))
            np.add.at(sums, positions[inside], values[inside])
        if (unfit := first_unfit(sums)) is not None:
            raise unfit_value(name, element_place(*divmod(start + unfit, shape[1])), sums[unfit])
        yield sums.astype(np.int32)


class _Reader:
    def __init__(self, text: TextIO, name: str) -> None:
        self._text, self._name, self._line = text, name, 1
        match text.readline(_MAX_LINE_CHARACTERS).lower().split():
            case [_, "matrix", "array" | "coordinate" as form, field, symmetry] if (
                field in ("integer", "real", "double", "pattern") and symmetry in _MIRROR_SIGNS
            ):
                self.sparse, self.mirror_sign = form == "coordinate", _MIRROR_SIGNS[symmetry]
                self._pattern = self.sparse and field == "pattern"
            case _:
                raise self._error(
                    "the banner must name an integer, real or pattern matrix. Export it as one."
                )
        sizes = [self._count(field) for field in self._fields(3 if self.sparse else 2)]
        self.shape = matrix_shape(sizes[:2], name)
        self._entry_count = sizes[-1]
        if self.mirror_sign and sizes[0] != sizes[1]:
            raise self._error("a symmetric matrix must be square. Correct the banner or the size.")

    def entries(self) -> Iterator[Entry]:
        yield from self._sparse_entries() if self.sparse else self._dense_entries()
        if self._next_line():
            raise self._error("there are more entries than the size line states. Correct one or the other.")

    def _dense_entries(self) -> Iterator[Entry]:
        for column in range(self.shape[1]):
            top = column + (self.mirror_sign < 0) if self.mirror_sign else 0
            for row in range(top, self.shape[0]):
                yield row, column, self._value(self._fields(1)[0], row, column)

    def _sparse_entries(self) -> Iterator[Entry]:
        sides = set()
        for _ in range(self._entry_count):
            fields = self._fields(2 if self._pattern else 3)
            row, column = self._count(fields[0]) - 1, self._count(fields[1]) - 1
            if not (0 <= row < self.shape[0] and 0 <= column < self.shape[1]):
                raise self._error("the entry lies outside the matrix. Count rows and columns from 1.")
            if self.mirror_sign and row != column:
                sides.add(row < column)
                if len(sides) > 1:
                    raise self._error("a symmetric file lists one triangle only. Call it `general` instead.")
            yield row, column, 1 if self._pattern else self._value(fields[2], row, column)

    def _next_line(self) -> list[str]:
        previous = self._line
        while True:
            self._line += 1
            check_empty_lines(self._line - previous, self._name)
            line = self._text.readline(_MAX_LINE_CHARACTERS)
            if len(line) == _MAX_LINE_CHARACTERS:
                raise self._error(f"the line is over {_MAX_LINE_CHARACTERS} characters long. Shorten it.")
            if not line or (line.strip() and not line.lstrip().startswith("%")):
                return line.split()

    def _fields(self, expected: int) -> list[str]:
        fields = self._next_line()
        if not fields:
            raise self._error("the file ends before its last entry. Check that it is whole.")
        if len(fields) != expected:
            raise self._error(f"has {len(fields)} fields in place of {expected}. Correct it.")
        return fields

    def _count(self, field: str) -> int:
        if not (field.isascii() and field.isdigit() and len(field) < 20):
            raise self._error(f"{field[:40]!r} is not a size or position. Correct it.")
        return int(field)

    def _value(self, field: str, row: int, column: int) -> int:
        try:
            return parse_cell(field)
        except CellError as error:
            raise self._error(f"{element_place(row, column)}: {error}") from None

    def _error(self, problem: str) -> TilewrightError:
        return TilewrightError(f"{self._name}, line {self._line}: {problem}")
