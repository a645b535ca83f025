"""The rows of a text table. One may be longer than memory, so lines are read in fragments.

A line that may be data is never dropped: it is read, or refused with its number.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import repeat
from typing import Any, BinaryIO, NamedTuple, TextIO

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.cells import CellError, CellParser
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixSource, check_empty_lines, element_place
from tilewright.formats.matrices.table_layout import MatrixLayout, is_comment, is_empty, may_be_hidden_value
from tilewright.formats.npy import raw_pieces
from tilewright.formats.tables import WHITESPACE, Line, may_be_value, split_cells

_FRAGMENT_CHARACTERS = 1 << 15
_BATCH_VALUES = 1 << 12
_HEX_WORD = re.compile(r"@?[0-9a-fA-F]+")


class _Run(NamedTuple):
    """Where a run of values starts: in a batch, and in the file."""

    first: int
    line: int
    row: int
    column: int


def line_starts(text: TextIO, source: MatrixSource) -> Iterator[Line]:
    """The start of each line that is neither empty nor a comment."""
    number = given = 0
    while start := text.readline(_FRAGMENT_CHARACTERS):
        number += 1
        check_empty_lines(number - 2 * given, source.name)
        if number > source.skip_rows and not is_empty(start) and not is_comment(start):
            # The last cell of a cut line is incomplete.
            cut = len(start) == _FRAGMENT_CHARACTERS
            given += 1
            yield number, start.rstrip('"+-.0123456789eE') if cut else start.rstrip("\n")
        _skip_rest_of_line(text, start)


def _skip_rest_of_line(text: TextIO, fragment: str) -> None:
    while fragment and not fragment.endswith("\n"):
        fragment = text.readline(_FRAGMENT_CHARACTERS)


class RowParser:
    """Writes the validated values to `scratch`. `least` and `greatest` span zero and those that were read."""

    def __init__(self, text: TextIO, reading: Reading, layout: MatrixLayout, scratch: BinaryIO) -> None:
        self._text, self._reading, self._layout, self._scratch = text, reading, layout, scratch
        self._cells = CellParser(reading, reading.source.decimal, decimal_comma=layout.delimiter in ";\t")
        self._batch: list[Any] = []
        self._runs: list[_Run] = []
        self._line = self._comments = 0
        # The first line of # or "" alone, the first row of empty cells, and the first such below values.
        self._lone_cell = self._empty_row = self._gap = 0
        self._first_comment = ""
        self._blank_lines = self._blank_run = 0
        self.rows = self.columns = self.least = self.greatest = 0

    def parse(self) -> None:
        while start := self._text.readline(_FRAGMENT_CHARACTERS):
            self._line += 1
            check_empty_lines(self._line - 2 * self.rows, self._reading.name)  # Rows may be double-spaced.
            if self._line <= self._reading.source.skip_rows:
                _skip_rest_of_line(self._text, start)
            elif start[0] == "#" and is_comment(start):
                self._pass_comment(start)
                _skip_rest_of_line(self._text, start)
            elif len(start) < _FRAGMENT_CHARACTERS and is_empty(start):
                self._pass_empty_line(start)
            elif self._line < self._layout.first_row[0]:
                self._blank_run = 0
                _skip_rest_of_line(self._text, start)
            else:
                self._parse_row(start)
        self._flush()
        if self._lone_cell and self.columns == 1:
            raise self._error(
                self._lone_cell, "may be a number that is missing or was not shown. Correct or remove it."
            )

    def notes(self) -> Iterator[str]:
        if self._comments:
            yield f"{self._comments} comment line(s) starting with # were skipped"
        if self._empty_row:
            yield f"line {self._empty_row} has only empty cells, and was skipped"
        is_double_spaced = self.rows > 2 and self._blank_lines in (self.rows - 1, self.rows)
        if self.columns == 1 and self._blank_lines and not is_double_spaced:
            yield "blank lines in its one column were skipped; if they are empty cells, write 0"
        line, cells = self._layout.first_row
        is_shape = cells == [str(self.rows - 1), "2"][: self.columns] and self.columns <= 2 < self.rows
        if is_shape and self._reading.source.header is None and self._reading.stated_shape() is None:
            yield f"line {line} was read as data; if it is the shape of the rest, set `skip_rows: {line}`"
        yield from self._cells.notes

    def _pass_comment(self, text: str) -> None:
        """Above a single column, #DATA is a comment, and rules of # may frame comments."""
        self._comments += 1
        self._first_comment = self._first_comment or text
        is_framed = not self.rows and self._comments > 1 and self._first_comment.startswith("##")
        if not may_be_hidden_value(text) or not (self.rows or text.startswith("##")):
            self._lone_cell = 0 if is_framed else self._lone_cell
        elif not (is_framed and text == self._first_comment):
            self._lone_cell = self._lone_cell or self._line

    def _pass_empty_line(self, text: str) -> None:
        """Spreadsheets pad a table with empty cells. Between rows, those may be a row of missing values."""
        delimiter = self._layout.delimiter
        if '"' in text or (delimiter != WHITESPACE and delimiter in text):
            if self.rows:
                self._gap = self._gap or self._line
            if text.strip() == '""':
                self._lone_cell = self._lone_cell or self._line
            self._empty_row = self._empty_row or self._line
        else:
            self._blank_run += 1

    def _parse_row(self, start: str) -> None:
        if self._gap:
            raise self._error(self._gap, "every cell is empty. Write 0 if that is meant, or remove the line.")
        count = 0
        for position, cells in enumerate(self._fragments(start)):
            if position == 0 and self._layout.has_index:
                del cells[0:1]
            self._add(cells, count)
            count += len(cells)
        if self.rows and count != self.columns:
            raise self._error(
                self._line,
                f"has {count} values, but line {self._layout.first_row[0]} has {self.columns}. "
                "Give every row the same length.",
            )
        self.rows, self.columns = self.rows + 1, count
        self._blank_lines, self._blank_run = self._blank_lines + self._blank_run, 0

    def _fragments(self, fragment: str) -> Iterator[list[str]]:
        delimiter = self._layout.delimiter
        carried = ""
        while len(fragment) == _FRAGMENT_CHARACTERS and not fragment.endswith("\n"):
            text = carried + (fragment.replace("\t", " ") if delimiter == WHITESPACE else fragment)
            cut = text.rfind(delimiter)
            if text.count('"', 0, cut) % 2:
                cut = text.rfind(delimiter, 0, text.rfind('"', 0, cut))
            if cut < 0:
                raise self._error(
                    self._line,
                    f"a cell is over {_FRAGMENT_CHARACTERS} characters long. "
                    "Check that it is the right file, or set `delimiter`.",
                )
            yield split_cells(text[:cut], delimiter)
            carried, fragment = text[cut + 1 :], self._text.readline(_FRAGMENT_CHARACTERS)
        cells = split_cells((carried + fragment).rstrip("\n"), delimiter)
        while cells and not cells[-1].strip():
            cells.pop()
        yield cells

    def _add(self, cells: list[str], column: int) -> None:
        try:
            values = self._cells.parse(cells, repeat(self._line))
        except CellError as error:
            column += error.index
            raise TilewrightError(
                f"{self._reading.name}, line {self._line}, {element_place(self.rows, column)}: "
                f"{error}{self._hint(cells[error.index].strip(), column)}"
            ) from None
        self._runs.append(_Run(len(self._batch), self._line, self.rows, column))
        self._batch += values
        if max(len(self._batch), len(self._runs)) >= _BATCH_VALUES:
            self._flush()

    def _hint(self, cell: str, column: int) -> str:
        if self._layout.delimiter == WHITESPACE and _HEX_WORD.fullmatch(cell):
            return " If the file is hex, set `format: hex`."
        if column == 0 and not may_be_value(cell) and not self._layout.has_index and cell[0].isalpha():
            return " If the first column names the rows, set `index: true`."
        if self.rows == 0 and not may_be_value(cell):
            return " If this line is a title, set `skip_rows`."
        return ""

    def _flush(self) -> None:
        if self._batch:
            values = self._cells.array(self._batch)
            validated = self._reading.validator.validate(values, self._place)
            self._scratch.writelines(raw_pieces(validated.dtype, [validated]))
            if self._reading.expected is not None:
                self.least = min(self.least, int(values.min()))
                self.greatest = max(self.greatest, int(values.max()))
        self._batch, self._runs = [], []

    def _place(self, index: int) -> str:
        run = self._runs[bisect_right(self._runs, index, key=lambda run: run.first) - 1]
        return (
            f"{self._reading.name}, line {run.line}, {element_place(run.row, run.column + index - run.first)}"
        )

    def _error(self, line: int, problem: str) -> TilewrightError:
        return TilewrightError(f"{self._reading.name}, line {line}: {problem}")
