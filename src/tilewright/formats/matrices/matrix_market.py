"""Matrix Market files, dense (`array`) and sparse (`coordinate`)."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, TextIO

import numpy as np

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.cells import CellError, CellParser
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixStream, check_empty_lines, checked_shape, element_place
from tilewright.formats.matrices.sparse import Entries, sparse_stream

# The standard asks for %%MatrixMarket at the very start. Tools and editors stray from that.
_BANNER = re.compile(
    r"""^[ \t"'\ufeff]*(?:%+[ \t]*matrixmarket|"""
    r"""[%#]*[ \t]*matrix.?market(?=\s+matrix\s+(?:array|coordinate)))""",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_LINE_CHARACTERS = 1 << 16
_ENTRIES_AT_ONCE = 1 << 12
_FIELDS = ("integer", "unsigned-integer", "real", "double", "pattern")
_MIRROR_SIGNS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}

Entry = tuple[int, int, Any]


def is_matrix_market(reading: Reading) -> bool:
    return bool(_BANNER.search(reading.start_text.replace("\r", "\n")))


def read_matrix_market(reading: Reading) -> MatrixStream:
    reader = _Reader(reading, reading.closing.enter_context(reading.open_text()))
    return sparse_stream(reading, reading.name, reader.shape, reader.batches(), reader.cells.notes)


class _Reader:
    def __init__(self, reading: Reading, text: TextIO) -> None:
        self._text, self._name, self._line = text, reading.name, 0
        self.cells = CellParser(reading, ".")
        match self._banner():
            case ["matrix", "array" | "coordinate" as form, field, symmetry] if (
                field in _FIELDS and symmetry in _MIRROR_SIGNS
            ):
                self._sparse, self._mirror_sign = form == "coordinate", _MIRROR_SIGNS[symmetry]
                self._pattern = self._sparse and field == "pattern"
            case _:
                raise self._error(
                    "the Matrix Market banner must name an integer, real or pattern matrix, as in "
                    "`%%MatrixMarket matrix coordinate integer general`. Export it as one."
                )
        sizes = [self._count(field) for field in self._fields(3 if self._sparse else 2)]
        self.shape = checked_shape(sizes[:2], self._name)
        self._entry_count = sizes[-1]
        if self._mirror_sign and sizes[0] != sizes[1]:
            raise self._error("a symmetric matrix must be square. Correct the banner or the size.")

    def batches(self) -> Iterator[Entries]:
        entries = self._sparse_entries() if self._sparse else self._dense_entries()
        while batch := list(islice(entries, _ENTRIES_AT_ONCE)):
            if sign := self._mirror_sign:
                batch += [(column, row, sign * value) for row, column, value in batch if row != column]
            rows, columns, values = zip(*batch, strict=True)
            yield (np.array(rows), np.array(columns)), self.cells.array(list(values))
        if self._next_line():
            raise self._error("there are more entries than the size line states. Correct one or the other.")

    def _banner(self) -> list[str]:
        while line := self._read_line():
            if banner := _BANNER.match(line):
                return re.findall(r"[-\w]+", line[banner.end() :].lower())
            if line.strip() and line.lstrip()[0] not in "%#":
                raise self._error("stands above the Matrix Market banner. Remove it.")
        return []

    def _dense_entries(self) -> Iterator[Entry]:
        for column in range(self.shape[1]):
            top = column + (self._mirror_sign < 0) if self._mirror_sign else 0
            for row in range(top, self.shape[0]):
                yield row, column, self._value(self._fields(1), row, column)

    def _sparse_entries(self) -> Iterator[Entry]:
        sides = set()
        for _ in range(self._entry_count):
            fields = self._fields(2 if self._pattern else 3)
            row, column = self._count(fields[0]) - 1, self._count(fields[1]) - 1
            if not (0 <= row < self.shape[0] and 0 <= column < self.shape[1]):
                raise self._error("the entry lies outside the matrix. Count rows and columns from 1.")
            if self._mirror_sign and row != column:
                sides.add(row < column)
                if len(sides) > 1:
                    raise self._error("a symmetric file lists one triangle only. Call it `general` instead.")
            yield row, column, 1 if self._pattern else self._value(fields[2:], row, column)

    def _read_line(self) -> str:
        self._line += 1
        line = self._text.readline(_MAX_LINE_CHARACTERS)
        if len(line) == _MAX_LINE_CHARACTERS:
            raise self._error(f"the line is over {_MAX_LINE_CHARACTERS} characters long. Shorten it.")
        return line

    def _next_line(self) -> list[str]:
        previous = self._line
        while line := self._read_line():
            if (fields := line.split()) and not fields[0].startswith("%"):
                return fields
            check_empty_lines(self._line - previous, self._name)
        return []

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

    def _value(self, field: list[str], row: int, column: int) -> Any:
        try:
            return self.cells.parse(field, self._line)[0]
        except CellError as error:
            raise self._error(f"{element_place(row, column)}: {error}") from None

    def _error(self, problem: str) -> TilewrightError:
        return TilewrightError(f"{self._name}, line {self._line}: {problem}")
