"""Finding the table of buffers in text, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tilewright.allocator.problem import MAX_BUFFERS
from tilewright.errors import TilewrightError
from tilewright.formats.tables import WHITESPACE, may_be_value, read_first_rows

# MiniMalloc does not know these, so a file may have one of them for a purpose of its own.
OWN_COLUMNS = ("memory", "accesses", "alias_of", "alias_offset")
# What each column name means. `end` differs from `upper` in being inclusive.
MEANINGS = {
    **dict.fromkeys(("id", "buffer", "buffer_id"), "id"),
    **dict.fromkeys(("lower", "start", "begin"), "lower"),
    **dict.fromkeys(("upper", "end"), "upper"),
    **{name: name for name in ("size", "alignment", "gaps", "offset", "hint", *OWN_COLUMNS)},
}
REQUIRED = ("id", "lower", "upper", "size")

_MAX_TITLE_LINES = 100
_MAX_COLUMNS = 1000
_MAX_HEADER_LENGTH = 100_000
_MAX_CELLS = 50_000_000
_AMOUNTS = ("lower", "upper", "size", "offset", "accesses", "alias_offset")
_SPLIT_NUMBER = re.compile(r"[1-9][0-9]{0,2} 0[0-9]{1,2}")


@dataclass(frozen=True)
class BufferTable:
    """Rows of text as wide as the header. `places` has each row's number, counted in `unit`s.

    `spellings` is the header as it was written.
    """

    name: str
    header: list[str]
    spellings: list[str]
    rows: list[list[str]]
    places: Sequence[int]
    unit: str = "line"
    decimal_comma: bool = False


def table_from_text(text: str, name: str) -> BufferTable:
    if max(text.count("\n"), text.count("\r")) > 4 * MAX_BUFFERS:
        raise TilewrightError(f"{name}: has more than {4 * MAX_BUFFERS:,} lines. Split it.")
    lines = io.StringIO(text, newline="").readlines()
    first = [line[:_MAX_HEADER_LENGTH].rstrip("\r\n") for line in lines[: _MAX_TITLE_LINES + 1]]
    delimiter, top = read_first_rows(list(enumerate(first, 1)), _count_required)
    header_line, names, _ = max(top, key=lambda row: _count_required(row.cells), default=(0, [], []))
    if _count_required(names) < 2:
        raise TilewrightError(
            f"{name}: is neither a tile dump (JSON) nor a buffer CSV, since no line names the columns. "
            "Begin a CSV with the header id,lower,upper,size."
        )
    for number, cells, _ in top:
        if number < header_line and _looks_like_a_buffer(cells):
            raise TilewrightError(
                f"{name}, line {number}: looks like a buffer but stands above the header. "
                "Move it below the header, or delete it."
            )
    records = _records(lines, header_line - 1, delimiter, name)
    _, names = next(records)
    _check_size(len(names), len(lines), name)
    header = _header(names)
    amounts = [position for position, column in enumerate(header) if MEANINGS.get(column) in _AMOUNTS]
    may_split = delimiter in (",", WHITESPACE) and MEANINGS.get(header[-1]) not in REQUIRED
    rows, places = [], []
    for number, cells in islice(records, MAX_BUFFERS + 1):
        if any(cell.strip() for cell in cells[len(header) :]):
            raise TilewrightError(
                f"{name}, line {number}: has {len(cells)} cells under a header of {len(header)}. "
                f"Name every column, and quote any cell that holds a {delimiter!r}."
            )
        if may_split:
            _check_not_split(cells, amounts, delimiter, f"{name}, line {number}")
        rows.append(cells[: len(header)] + [""] * (len(header) - len(cells)))
        places.append(number)
    return BufferTable(name, header, names, rows, places, decimal_comma=delimiter != ",")


def table_from_rows(rows: Sequence[Any], name: str) -> BufferTable:
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping) or not all(isinstance(key, str) for key in row):
            raise TilewrightError(
                f"{name}, row {number}: is not a mapping from column names to values. "
                "Give each buffer as {'id': ..., 'lower': ..., 'upper': ..., 'size': ...}."
            )
    keys = list(dict.fromkeys(key for row in rows for key in row)) if rows else list(REQUIRED)
    _check_size(len(keys), len(rows), name)
    try:
        cells = [[_cell(row.get(key)) for key in keys] for row in rows]
    except ValueError:
        raise TilewrightError(f"{name}: holds a number thousands of digits long. Shorten it.") from None
    return BufferTable(name, _header(keys), keys, cells, range(len(rows)), unit="row")


def _cell(value: Any) -> str:
    # pandas marks an empty cell with NaN.
    return "" if value is None or (isinstance(value, float) and value != value) else str(value)


def _column_name(cell: str) -> str:
    # NumPy writes its header as a comment.
    name = cell.strip().removeprefix("#").strip().lower().replace(" ", "_")
    return name if name in MEANINGS else cell


def _header(cells: list[str]) -> list[str]:
    """Beside `memory`, a column `Memory` is the user's own."""
    names = [_column_name(cell) for cell in cells]
    repeated = {name for name in OWN_COLUMNS if names.count(name) > 1}
    return [cell if name in repeated else name for cell, name in zip(cells, names, strict=True)]


def _check_size(columns: int, rows: int, name: str) -> None:
    if columns > _MAX_COLUMNS or columns * rows > _MAX_CELLS:
        raise TilewrightError(
            f"{name}: has more than {_MAX_COLUMNS:,} columns or {_MAX_CELLS:,} cells. "
            "Delete the columns that are not needed."
        )


def _check_not_split(cells: list[str], amounts: list[int], delimiter: str, place: str) -> None:
    """Unquoted, 4,096 makes two cells. That goes unseen where the last column may be left out."""
    for position in amounts:
        pair = cells[position : position + 2]
        if pair and pair[-1][:1] == "0" and _SPLIT_NUMBER.fullmatch(" ".join(pair)):
            raise TilewrightError(
                f"{place}: {delimiter.join(pair)} may be one number with a thousands separator or a decimal "
                "mark. Write numbers with digits only, and without leading zeros."
            )


def _count_required(cells: list[str]) -> int:
    return len({MEANINGS.get(_column_name(cell)) for cell in cells}.intersection(REQUIRED))


def _looks_like_a_buffer(cells: list[str]) -> bool:
    return sum(may_be_value(cell) for cell in cells if cell.strip()) >= 3


def _records(lines: list[str], first: int, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """The records that are not blank, each with the number of the line on which it starts."""
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True, strict=True)
    start = first
    try:
        for cells in reader:
            end = first + reader.line_num
            # Two stray quotes would make one cell of the rows between them.
            inside = lines[start:end] if end - start > 1 else ()
            if sum(_looks_like_a_buffer(line.split(delimiter)) for line in inside) > 1:
                raise csv.Error("a quoted cell runs on over further buffers")
            if any(cell.strip() for cell in cells):
                yield start + 1, cells
            start = end
    except csv.Error as error:
        raise TilewrightError(
            f"{name}, line {start + 1}: cannot be read as CSV ({error}). Check the quotes there."
        ) from None
