"""The rows of a text table. One may be longer than memory, so lines are read in fragments.

A line that may be data is never dropped: it is read, or refused with its number.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import BinaryIO, TextIO

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.cells import CellParser
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixSource, check_empty_lines, element_place
from tilewright.formats.matrices.table_layout import HIDDEN_VALUE, MatrixLayout, is_comment, is_empty
from tilewright.formats.npy import raw_pieces
from tilewright.formats.tables import WHITESPACE, Line, may_be_value, split_cells, split_row

_FRAGMENT_CHARACTERS = 1 << 15
_HEX_WORD = re.compile(r"@?[0-9a-fA-F]+")


def _lines(text: TextIO, skip_rows: int) -> Iterator[tuple[int, str, Iterator[str]]]:
    """Each line's number, its first fragment and the others, which are skipped if they are not taken."""

    def after(fragment: str) -> Iterator[str]:
        while not fragment.endswith("\n") and (fragment := text.readline(_FRAGMENT_CHARACTERS)):
            yield fragment

    for number, start in enumerate(iter(lambda: text.readline(_FRAGMENT_CHARACTERS), ""), 1):
        rest = after(start)
        if number > skip_rows:
            yield number, start, rest
        for _ in rest:
            pass


def line_starts(text: TextIO, source: MatrixSource) -> Iterator[Line]:
    """The start of each line that is neither empty nor a comment."""
    given = 0
    for number, start, _ in _lines(text, source.skip_rows):
        check_empty_lines(number - 2 * given, source.name)
        if not is_empty(start) and not is_comment(start):
            given += 1
            is_cut = len(start) == _FRAGMENT_CHARACTERS  # Then its last cell is incomplete.
            yield number, start.rstrip('"+-.0123456789eE' if is_cut else "\n")


class RowParser:
    """Writes the validated values to `scratch`. `least` and `greatest` span zero and those that were read."""

    def __init__(self, reading: Reading, layout: MatrixLayout, scratch: BinaryIO) -> None:
        self._reading, self._layout, self._scratch = reading, layout, scratch
        self._cells = CellParser(reading, reading.source.decimal, layout.notes, layout.delimiter in ";\t")
        self._batch: list[str] = []
        # Where each run of cells starts: its index in the batch, its line, row and column.
        self._runs: list[tuple[int, int, int, int]] = []
        self._line = self._comments = self._characters = 0
        # The first line of # or "" alone, the first row of empty cells, and the first such below values.
        self._lone_cell = self._empty_row = self._gap = 0
        self._first_comment = ""
        self._blank_lines = self._blank_run = 0
        self.rows = self.columns = self.least = self.greatest = 0

    def parse(self, text: TextIO) -> None:
        for number, start, rest in _lines(text, self._reading.source.skip_rows):
            self._line = number
            check_empty_lines(self._line - 2 * self.rows, self._reading.name)  # Rows may be double-spaced.
            if start[0] == "#" and is_comment(start):
                self._pass_comment(start)
            elif len(start) < _FRAGMENT_CHARACTERS and is_empty(start):
                self._pass_empty_line(start)
            elif self._line < self._layout.first_row.line:
                self._blank_run = 0
            else:
                self._parse_row(start, rest)
        self._flush()
        if self._lone_cell and self.columns == 1:
            raise self._error("may be a number that is missing. Correct or remove it.", self._lone_cell)

    def notes(self) -> Iterator[str]:
        if self._comments:
            yield f"{self._comments} comment line(s) starting with # were skipped"
        if self._empty_row:
            yield f"line {self._empty_row} has only empty cells, and was skipped"
        is_double_spaced = self.rows > 2 and self._blank_lines in (self.rows - 1, self.rows)
        if self.columns == 1 and self._blank_lines and not is_double_spaced:
            yield "blank lines in its one column were skipped; if they are empty cells, write 0"
        line, cells, _ = self._layout.first_row
        is_shape = cells == [str(self.rows - 1), "2"][: self.columns] and self.columns <= 2 < self.rows
        if is_shape and self._reading.source.header is None and self._reading.stated_shape() is None:
            yield f"line {line} was read as data; if it is the shape of the rest, set `skip_rows: {line}`"

    def _pass_comment(self, text: str) -> None:
        """Above a single column, #DATA is a comment, and rules of # may frame comments."""
        self._comments += 1
        self._first_comment = self._first_comment or text
        is_framed = not self.rows and self._comments > 1 and self._first_comment.startswith("##")
        if not HIDDEN_VALUE.fullmatch(text.rstrip()) or not (self.rows or text.startswith("##")):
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

    def _parse_row(self, start: str, rest: Iterator[str]) -> None:
        if self._gap:
            raise self._error("every cell is empty. Write 0 if that is meant, or remove the line.", self._gap)
        count = 0
        for position, cells in enumerate(self._split(start, rest)):
            if position == 0 and self._layout.has_index:
                del cells[0:1]
            self._runs.append((len(self._batch), self._line, self.rows, count))
            self._batch += cells
            count += len(cells)
            if self._characters >= _FRAGMENT_CHARACTERS:
                self._flush()
        if self.rows and count != self.columns:
            first = f"line {self._layout.first_row.line} has {self.columns}"
            title = ", or set `skip_rows` if that line is a title or the shape" * (self.rows == 1)
            raise self._error(f"has {count} values, but {first}. Give every row the same length{title}.")
        self.rows, self.columns = self.rows + 1, count
        self._blank_lines, self._blank_run = self._blank_lines + self._blank_run, 0

    def _split(self, text: str, rest: Iterator[str]) -> Iterator[list[str]]:
        """The whole cells of each fragment."""
        delimiter = self._layout.delimiter
        for fragment in rest:
            text = text.replace("\t", " ") if delimiter == WHITESPACE else text
            cut = text.rfind(delimiter)
            if text.count('"', 0, cut) % 2:
                cut = text.rfind(delimiter, 0, text.rfind('"', 0, cut))
            if cut < 0:
                raise self._error(f"a cell is over {_FRAGMENT_CHARACTERS} characters long. Set `delimiter`.")
            self._characters += cut
            yield split_cells(text[:cut], delimiter)
            text = text[cut + 1 :] + fragment
        self._characters += len(text)
        yield split_row(text.rstrip("\n"), delimiter)

    def _flush(self) -> None:
        if self._batch:
            values = self._cells.array(self._cells.parse(self._batch, self._place, self._hint))
            name, validator = self._reading.name, self._reading.validator
            validated = validator.validate(values, lambda at: f"{name}, {self._place(at)}")
            self._scratch.writelines(raw_pieces(validated.dtype, [validated]))
            if self._reading.expected or self._reading.source.dtype:
                self.least = min(self.least, int(values.min()))
                self.greatest = max(self.greatest, int(values.max()))
        self._batch, self._runs, self._characters = [], [], 0

    def _position(self, index: int) -> tuple[int, int, int]:
        first, line, row, column = self._runs[bisect_right(self._runs, index, key=lambda run: run[0]) - 1]
        return line, row, column + index - first

    def _place(self, index: int) -> str:
        line, row, column = self._position(index)
        return f"line {line}, {element_place(row, column)}"

    def _hint(self, index: int) -> str:
        cell, (_, row, column) = self._batch[index].strip(), self._position(index)
        if self._layout.delimiter == WHITESPACE and _HEX_WORD.fullmatch(cell):
            return " If the file is hex, set `format: hex`."
        if column == 0 and not may_be_value(cell) and not self._layout.has_index and cell[0].isalpha():
            return " If the first column names the rows, set `index: true`."
        return " If this line is a title, set `skip_rows`." if row == 0 and not may_be_value(cell) else ""

    def _error(self, problem: str, line: int | None = None) -> TilewrightError:
        self._flush()  # A bad cell that stands earlier is named first.
        return self._reading.line_error(line or self._line, problem)
