"""CSV, TSV and whitespace text. A row may be longer than memory, so lines are read in fragments."""

import csv
import io
from array import array
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import islice
from typing import BinaryIO, TextIO

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.numbers import CellError, parse_cell
from tilewright.formats.matrices.scratch import read_run
from tilewright.formats.matrices.source import Matrix, MatrixSource, check_empty_lines, matrix_shape
from tilewright.formats.matrices.table_layout import (
    WHITESPACE,
    Layout,
    Line,
    detect_layout,
    is_blank,
    is_comment,
    is_label,
    split_cells,
)
from tilewright.formats.text import detect_encoding

FRAGMENT_CHARACTERS = 1 << 15
_SAMPLE_LINES = 24


def as_text(stream: io.BufferedReader) -> TextIO:
    # Only labels can hold undecodable bytes: in a number, the replacement is refused.
    return io.TextIOWrapper(stream, detect_encoding(stream.peek(4)), errors="replace")


def read_table(
    reopen: Callable[[], AbstractContextManager[io.BufferedReader]], source: MatrixSource, scratch: BinaryIO
) -> Matrix:
    """The shape is known only at the end, so the values go through `scratch`."""
    try:
        with reopen() as stream:
            layout = detect_layout(list(islice(_line_starts(as_text(stream), source), _SAMPLE_LINES)), source)
        with reopen() as stream:
            parser = _RowParser(as_text(stream), source, layout, scratch)
            parser.parse()
    except (csv.Error, UnicodeError):
        raise TilewrightError(
            f"{source.name}: is not a text table that can be read. Save it as CSV."
        ) from None
    shape = matrix_shape((parser.rows, parser.columns), source.name)
    comments = (f"{parser.comments} comment line(s) starting with # were skipped",) if parser.comments else ()
    return Matrix(shape, read_run(scratch, 0, shape[0] * shape[1]), notes=layout.notes + comments)


def _skip_rest_of_line(text: TextIO, fragment: str) -> None:
    while fragment and not fragment.endswith("\n"):
        fragment = text.readline(FRAGMENT_CHARACTERS)


def _line_starts(text: TextIO, source: MatrixSource) -> Iterator[Line]:
    number = 0
    while start := text.readline(FRAGMENT_CHARACTERS):
        number += 1
        check_empty_lines(number, source.name)
        if "\0" in start:
            raise TilewrightError(
                f"{source.name}: is neither text nor .npy, .npz or .safetensors (pickles are never loaded). "
                "For raw binary, set `dtype` and `shape`."
            )
        if number > source.skip_rows and not is_blank(start) and not is_comment(start.rstrip()):
            # The last cell of a cut line is incomplete.
            cut = len(start) == FRAGMENT_CHARACTERS
            yield number, start.rstrip('"+-.0123456789eE') if cut else start.rstrip("\n")
        _skip_rest_of_line(text, start)


class _RowParser:
    def __init__(self, text: TextIO, source: MatrixSource, layout: Layout, scratch: BinaryIO) -> None:
        self._text, self._source, self._layout, self._scratch = text, source, layout, scratch
        self._line = 0
        self.rows = self.columns = self.comments = 0

    def parse(self) -> None:
        while start := self._text.readline(FRAGMENT_CHARACTERS):
            self._line += 1
            check_empty_lines(self._line - 2 * self.rows, self._source.name)  # Rows may be double-spaced.
            comment = is_comment(start.rstrip())
            self.comments += comment
            if comment or self._line < self._layout.first_data_line:
                _skip_rest_of_line(self._text, start)
            elif len(start) == FRAGMENT_CHARACTERS or not is_blank(start):
                self._parse_row(start)

    def _parse_row(self, start: str) -> None:
        count = 0
        for position, cells in enumerate(self._fragments(start)):
            if position == 0 and self._layout.has_index:
                del cells[0:1]
            self._scratch.write(self._values(cells, count))
            count += len(cells)
        if self.rows and count != self.columns:
            raise TilewrightError(
                f"{self._source.name}, line {self._line}: has {count} values, but line "
                f"{self._layout.first_data_line} has {self.columns}. Give every row the same length."
            )
        self.rows, self.columns = self.rows + 1, count

    def _fragments(self, fragment: str) -> Iterator[list[str]]:
        delimiter = self._layout.delimiter
        carried = ""
        while len(fragment) == FRAGMENT_CHARACTERS and not fragment.endswith("\n"):
            text = carried + (fragment.replace("\t", " ") if delimiter == WHITESPACE else fragment)
            cut = text.rfind(delimiter)
            if text.count('"', 0, cut) % 2:
                cut = text.rfind(delimiter, 0, text.rfind('"', 0, cut))
            if cut < 0:
                raise TilewrightError(
                    f"{self._source.name}, line {self._line}: a cell is over {FRAGMENT_CHARACTERS} "
                    "characters long. Check that it is the right file, or set `delimiter`."
                )
            yield split_cells(text[:cut], delimiter)
            carried, fragment = text[cut + 1 :], self._text.readline(FRAGMENT_CHARACTERS)
        cells = split_cells((carried + fragment).rstrip("\n"), delimiter)
        while cells and not cells[-1].strip():
            cells.pop()
        yield cells

    def _values(self, cells: list[str], first_column: int) -> "array[int]":
        with suppress(ValueError, OverflowError):
            if "_" not in "".join(cells):  # Python would read 1_0 as 10.
                return array("i", map(int, cells))
        values = array("i")
        point_may_group = self._layout.delimiter in ";\t"
        try:
            for cell in cells:
                values.append(parse_cell(cell, self._source.decimal, point_may_group=point_may_group))
        except CellError as error:
            column = first_column + len(values)
            hint = ""
            if column == 0 and is_label(cell) and not self._layout.has_index:
                hint = " If the first column names the rows, set `index: true`."
            elif self.rows == 0 and any(character.isalpha() for character in cell):
                hint = " If this line is a title, set `skip_rows`."
            raise TilewrightError(
                f"{self._source.name}, line {self._line}, row {self.rows}, column {column} (counted from 0): "
                f"{error}{hint}"
            ) from None
        return values
