"""Working out from its first lines how a text table of numbers is laid out."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.readmemh import announces_hex, have_hex_form
from tilewright.formats.matrices.source import MatrixSource
from tilewright.formats.tables import (
    DELIMITERS,
    WHITESPACE,
    choose_delimiter,
    declared_delimiter,
    may_be_value,
    split_cells,
)

_SAMPLE_LINES = 24
_ONE_COLUMN = ";"  # A delimiter that no number holds.
_QUOTED = re.compile(r'"[^"]*"')
_DELIMITER = re.compile(f"[{DELIMITERS}]")
# What a spreadsheet shows in place of a value, and what it may show in other languages or a narrow cell.
_SHEET_ERROR = re.compile(r"#(NV|\w/\w)(\s.*)?|#Error|#\S+[!?]")
_POSSIBLE_SHEET_ERROR = re.compile(r"##+|#[^\W\d_a-z][^\sa-z]+")
_INDEX_NAMES = {"", "unnamed: 0"}
_POSSIBLE_INDEX_NAMES = {"id", "index", "idx", "row"}
_HEX_WORD = re.compile(r"[0-9a-f]{2,}|x{2,}|z{2,}", re.IGNORECASE)
_PADDED_DECIMAL = re.compile(r"(?!(.{8}){1,2}$)(\d+|[1-9]\d*[eE]\d+)")  # But not as wide as a machine's word.
_ONE_NUMBER = re.compile(r"[-+−–]?(0|[1-9]\d*|[1-9]\d{0,2}([,. ]\d{3})+)([.,]\d+)?")
_NO_THOUSANDS = re.compile(r",(?!\d{3}(?!\d))")
_PADDED_PART = re.compile(r",0\d| 0\d\d")
_WITH_DECIMAL_COMMA = re.compile(r"[-+−–]?\d[\d.'\xa0\u202f]*(,\d+)?([eE][-+]?\d+)?")

Line = tuple[int, str]
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    first_data_line: int
    has_index: bool
    notes: tuple[str, ...]


def is_empty(text: str) -> bool:
    """Whether a line has at most delimiters and quotes."""
    return not text.strip(f'{DELIMITERS} "\n\xa0\x1a')


def is_comment(text: str) -> bool:
    """Spreadsheets write #N/A or ######## for a value that they cannot show, and that is no comment."""
    if not text.startswith("#"):
        return False
    is_delimited = _DELIMITER.search(text)
    first, *others = (
        cell.strip(' "\n') for cell in (_DELIMITER.split(text) if is_delimited else text.split())
    )
    if _SHEET_ERROR.fullmatch(first):
        return not (is_delimited or first[1:].isupper() or all(map(may_be_value, others)))
    may_be_row = any(others) and may_be_hidden_value(first) and (is_delimited or first.endswith("##"))
    return not (may_be_row and all(map(may_be_value, others)))


def may_be_hidden_value(text: str) -> bool:
    """Such as ######## or #YOK. Alone on a line it is a comment, unless the table has one column."""
    return bool(_POSSIBLE_SHEET_ERROR.fullmatch(text.rstrip()))


def detect_layout(lines: Iterator[Line], reading: Reading) -> Layout:
    """`lines` has the start of each line that is neither empty nor a comment."""
    source = reading.source
    sample = list(islice(lines, _SAMPLE_LINES))
    may_be_hex = source.format is None and source.decimal is None
    if may_be_hex and announces_hex(reading):
        raise _radix_error(source)
    delimiter = source.delimiter
    if sample and (declared := declared_delimiter(sample[0][1])):
        delimiter, sample = delimiter or declared, sample[1:]
    if not sample:
        raise TilewrightError(f"{source.name}: holds no numbers. Check that it is the right file.")
    delimiter = delimiter or _detect_delimiter(sample, lines, source)
    rows = [(number, _trimmed(split_cells(text, delimiter))) for number, text in sample]

    skipped = _count_headings(rows, source, delimiter, may_number_columns=reading.stated_shape() is None)
    if may_be_hex and source.header is None and delimiter == WHITESPACE:
        _refuse_hex_headings(rows, skipped, source)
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
    cells = [cell for _, row in rows[skipped:] for cell in row]
    # Between commas, short numbers with leading zeros are far likelier to be decimal.
    if may_be_hex and have_hex_form(cells) and (delimiter == WHITESPACE or len(cells[0]) >= 4):
        if not all(map(_PADDED_DECIMAL.fullmatch, cells)):
            raise _radix_error(source)
        notes.append("its numbers have one width, as hex words do, but were read as decimal; see `format`")
    if source.header is None and not skipped and len(rows[0][1]) > 1 and _counts_from(rows[0][1], 0):
        notes.append(f"line {rows[0][0]} was read as data; if it numbers the columns, set `header: true`")
    has_index = source.index
    if has_index is None:
        has_index = skipped > 0 and _heads_an_index(rows[skipped - 1], rows[skipped][1], source)
        if has_index:
            notes.append("the first column was skipped as an index")
    return Layout(delimiter, rows[skipped][0], has_index, tuple(notes))


def _radix_error(source: MatrixSource) -> TilewrightError:
    return TilewrightError(
        f"{source.name}: could be hex words or decimal numbers. "
        "Set `format` to hex or csv, or name the file .hex if it is hex."
    )


def _refuse_hex_headings(rows: list[Row], skipped: int, source: MatrixSource) -> None:
    """A last heading such as c0 may be a word like those below it. Names such as c0 c1 c2 count up."""
    if not skipped or not all(map(_HEX_WORD.fullmatch, names := rows[skipped - 1][1])):
        return
    endings = [name[1:] for name in names]
    if len(names) > 1 and (_counts_from(endings, 0) or _counts_from(endings, 1)):
        return
    below = [cell for _, row in rows[skipped:] for cell in row]
    if names[0].lower().startswith("ff") or have_hex_form(names + below):
        raise TilewrightError(
            f"{source.name}, line {rows[skipped - 1][0]}: could be a header or hex words. "
            "Set `format` to hex or csv."
        )


def _detect_delimiter(sample: list[Line], rest: Iterator[Line], source: MatrixSource) -> str:
    numeric = [line for line in sample if may_be_value(line[1].lstrip(' "'))] or sample
    has_marks = any("," in text or " " in text.strip() for _, text in numeric)
    if has_marks and _is_one_column(chain(numeric, rest), source):
        return _ONE_COLUMN
    bare = [_QUOTED.sub("q", text).strip() for _, text in numeric]
    if source.decimal == "," and all(map(_WITH_DECIMAL_COMMA.fullmatch, " ".join(bare).split())):
        return "\t" if any("\t" in text for text in bare) else WHITESPACE
    return choose_delimiter(
        lambda mark: mark == WHITESPACE or 2 * sum(mark in text for text in bare) >= len(bare)
    )


def _is_one_column(lines: Iterable[Line], source: MatrixSource) -> bool:
    """Whether each line is one number with marks in it. The 000 of 1,000 would be a strange cell."""
    padded, part_counts = None, set()
    for number, text in lines:
        text = text.strip()
        if not _ONE_NUMBER.fullmatch(text) or (source.decimal == "." and _NO_THOUSANDS.search(text)):
            return False
        part_counts.add(text.count(",") + text.count(" "))
        padded = padded or (_PADDED_PART.search(text) and (number, text))
    if source.decimal is not None:
        return bool(padded) or len(part_counts) > 1
    if padded:
        raise TilewrightError(
            f"{source.name}, line {padded[0]}: {padded[1][:40]} may be one number with a thousands separator "
            'or a decimal mark. Set `decimal` to "." or "," if so, or `delimiter` if these are columns.'
        )
    return False


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells or [""]


def _counts_from(cells: list[str], start: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _is_title(cells: list[str], width: int, *, may_be_named: bool) -> bool:
    """Whether a line cannot be a row of `width` values, with or without a name before them."""
    labels = [not may_be_value(cell) for cell in cells]
    if all(label for label, cell in zip(labels, cells, strict=True) if cell):
        is_overflow = set("".join(cells)) == {"*"}  # How Fortran shows numbers that are too wide.
        return len(cells) != width or not is_overflow
    is_named_row = may_be_named and len(cells) == width + 1 and not any(labels[1:])
    return labels[0] and not width - 1 <= len(cells) <= width and not is_named_row


def _count_headings(
    rows: list[Row], source: MatrixSource, delimiter: str, *, may_number_columns: bool
) -> int:
    """How many of the first rows are titles and headers."""
    if source.header is False:
        return 0
    width = len(rows[-1][1])
    for position, (number, cells) in enumerate(rows):
        # Words and numbers such as Layer 3 are a title, unless they stand below a header.
        is_below_header = position > 0 and len(rows[position - 1][1]) == width
        if _is_title(cells, width, may_be_named=delimiter != WHITESPACE or is_below_header):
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
        if (numbered and may_number_columns) or not all(map(may_be_value, cells[bool(source.index) :])):
            raise TilewrightError(
                f"{source.name}, line {number}: {', '.join(cells[:4])[:60]!r} could be a header or data. "
                "Set `header` to true or false, `skip_rows` to pass a title, or `index: true` for row names."
            )
        return position
    return len(rows)


def _heads_an_index(header: Row, first_row: list[str], source: MatrixSource) -> bool:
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
