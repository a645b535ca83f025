"""Working out from its first lines how a text table is laid out."""

import csv
import re
from dataclasses import dataclass

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.source import MatrixSource

WHITESPACE = " "

_DELIMITERS = "\t;,|"
_DELIMITER_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
# Broad on purpose: a faulty value must be refused as data, not skipped as a label.
_VALUE = re.compile(r"[-+−.(]*\d.*|[-+]?(nan|inf|n/?a|null|none|true|false)|#(n/a|\S+[!?])|", re.IGNORECASE)
_INDEX_NAMES = {"", "unnamed: 0"}
_POSSIBLE_INDEX_NAMES = {"id", "index", "idx", "row"}

Line = tuple[int, str]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    first_data_line: int
    has_index: bool
    notes: tuple[str, ...]


def split_cells(text: str, delimiter: str) -> list[str]:
    if '"' in text:
        text = " ".join(text.split()) if delimiter == WHITESPACE else text
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return text.split(None if delimiter == WHITESPACE else delimiter)


def is_label(cell: str) -> bool:
    return not _VALUE.fullmatch(cell.strip())


def is_blank(text: str) -> bool:
    return not text.strip(f'{_DELIMITERS} "\n\xa0\x1a')


def is_comment(text: str) -> bool:
    return text.startswith("#") and not _VALUE.fullmatch(re.split(f"[{_DELIMITERS} ]", text, maxsplit=1)[0])


def detect_layout(sample: list[Line], source: MatrixSource) -> Layout:
    """`sample` is the start of each of the first lines that are neither blank nor comments."""
    delimiter = source.delimiter
    if sample and (declared := _DELIMITER_LINE.fullmatch(sample[0][1])):
        delimiter, sample = delimiter or declared[1], sample[1:]
    if not sample:
        raise TilewrightError(f"{source.name}: holds no numbers. Check that it is the right file.")
    delimiter = delimiter or _detect_delimiter([text for _, text in sample])
    rows = [(number, _trimmed(split_cells(text, delimiter))) for number, text in sample]

    skipped = _count_headings(rows, source)
    if skipped == len(rows):
        raise TilewrightError(
            f"{source.name}: has no row of numbers up to line {rows[-1][0]}. "
            "If a long title comes first, set `skip_rows`."
        )
    if skipped:
        (number, names), cells = rows[skipped - 1], split_cells(sample[skipped][1], delimiter)
        if len(rows[skipped][1]) < len(names) <= len(cells):
            raise TilewrightError(
                f"{source.name}, line {number}: the column {names[-1][:40]!r} has no value in the first row. "
                "Fill it in, or remove the column."
            )
    notes = [f"line {number} was skipped as a title or header" for number, _ in rows[:skipped]]
    if source.header is None and not skipped and _counts_from(rows[0][1], 0):
        notes.append(f"line {rows[0][0]} was read as data; if it numbers the columns, set `header: true`")
    has_index = source.index
    if has_index is None:
        has_index = skipped > 0 and _heads_an_index(rows[skipped - 1], rows[skipped][1], source)
        if has_index:
            notes.append("the first column was skipped as an index")
    return Layout(delimiter, rows[skipped][0], has_index, tuple(notes))


def _detect_delimiter(lines: list[str]) -> str:
    numeric = [line for line in lines if _VALUE.fullmatch(line.lstrip(' "'))] or lines
    bare = [_QUOTED.sub("q", line).strip() for line in numeric]
    return next(
        (mark for mark in _DELIMITERS if 2 * sum(mark in line for line in bare) >= len(bare)), WHITESPACE
    )


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells or [""]


def _counts_from(cells: list[str], start: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _count_headings(rows: list[tuple[int, list[str]]], source: MatrixSource) -> int:
    """How many of the first rows are titles and headers."""
    if source.header is False:
        return 0
    width = len(rows[-1][1])
    for position, (number, cells) in enumerate(rows):
        labels = list(map(is_label, cells))
        named = [label for label, cell in zip(labels, cells, strict=True) if cell]
        if all(named) or (labels[0] and len(cells) < width - 1) or (labels[0] and len(cells) > width):
            continue
        if not cells[0] and _counts_from(cells[1:], 0):
            return position + 1
        if position and len(rows[position - 1][1]) >= width - 1 and width > 2:
            return position
        if source.header:
            return position + (position == 0 or len(rows[position - 1][1]) < width)
        # A matrix that simply counts up is far likelier than a header that its first row continues.
        following = rows[position + 1][1] if position + 1 < len(rows) else []
        numbered = len(cells) > 2 and _counts_from(cells, 0) and not _counts_from(following, len(cells))
        if numbered or any(labels[1:]) or (labels[0] and not source.index):
            raise TilewrightError(
                f"{source.name}, line {number}: {', '.join(cells[:4])[:60]!r} could be a header or data. "
                "Set `header` to true or false, `skip_rows` to pass a title, or `index: true` for row names."
            )
        return position
    return len(rows)


def _heads_an_index(header: tuple[int, list[str]], first_row: list[str], source: MatrixSource) -> bool:
    number, names = header
    first = names[0].lower()
    if len(names) == len(first_row) and first in _INDEX_NAMES:
        return True
    one_name_short = len(names) == len(first_row) - 1 > 1 and first_row[0] in ("0", "1")
    if one_name_short or (len(names) == len(first_row) and first in _POSSIBLE_INDEX_NAMES):
        raise TilewrightError(
            f"{source.name}, line {number}: the first column could be an index or data. "
            "Set `index` to true or false."
        )
    return False
