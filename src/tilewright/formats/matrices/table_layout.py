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
    PLACEHOLDER,
    WHITESPACE,
    Line,
    Row,
    declared_delimiter,
    may_be_value,
    quoted_cells,
    read_first_rows,
    split_cells,
)

_SAMPLE_LINES = 24
_ONE_COLUMN = ";"  # A delimiter that no number holds.
_DELIMITER = re.compile(f"[{DELIMITERS}]")
# What a spreadsheet shows in place of a value, and what it may show in other languages or a narrow cell.
_SHEET_ERROR = re.compile(r"#(NV|YOK|SAKNAS|HIÁNYZIK|\w/\w)(\s.*)?|#Error|#\S+[!?]")
_POSSIBLE_SHEET_ERROR = re.compile(r"##+|#[^\W\d_a-z][^\sa-z]+")
_INDEX_NAMES = {"", "unnamed: 0"}
_POSSIBLE_INDEX_NAMES = {"id", "index", "idx", "row"}
_HEX_WORD = re.compile(r"[0-9a-f]{2,}|x{2,}|z{2,}", re.IGNORECASE)
_PADDED_DECIMAL = re.compile(r"(?!(.{8}){1,2}$)(\d+|[1-9]\d*[eE]\d+)")  # But not as wide as a machine's word.
_ONE_NUMBER = re.compile(r"[-+−–]?(0|[1-9]\d*|[1-9]\d{0,2}([,. ]\d{3})+)([.,]\d+)?")
_NO_THOUSANDS = re.compile(r",(?!\d{3}(?!\d))")
_PADDED_PART = re.compile(r",0\d| 0\d\d")
_WITH_DECIMAL_COMMA = re.compile(r"[-+−–]?\d[\d.'\xa0\u202f]*(,\d+)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class MatrixLayout:
    delimiter: str
    first_row: Row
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
    """Such as ######## or #BRAK. Alone on a line it is a comment, unless the table has one column."""
    return bool(_POSSIBLE_SHEET_ERROR.fullmatch(text.rstrip()))


def detect_layout(lines: Iterator[Line], reading: Reading) -> MatrixLayout:
    """`lines` has the start of each line that is neither empty nor a comment."""
    source = reading.source
    sample = list(islice(lines, _SAMPLE_LINES))
    may_be_hex = source.format is None and source.decimal is None
    if may_be_hex and announces_hex(reading):
        raise _radix_error(source)
    delimiter = source.delimiter or declared_delimiter(sample) or _delimiter_of_numbers(sample, lines, source)
    delimiter, rows = read_first_rows(
        sample, lambda cells: bool(cells[0]) and may_be_value(cells[0]), delimiter
    )
    if not rows:
        raise TilewrightError(f"{source.name}: holds no numbers. Check that it is the right file.")
    sample = sample[-len(rows) :]
    quoted = [quoted_cells(text, delimiter) for _, text in sample]

    skipped = _count_headings(rows, quoted, reading, delimiter)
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
    if may_be_hex and source.header is None and delimiter == WHITESPACE and skipped:
        notes[-1] += _doubt_of_hex(rows[skipped - 1 :], source)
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
        has_index = _has_index(
            rows[skipped - 1][1] if skipped else [], rows[skipped:], quoted[skipped:], source
        )
        if has_index:
            notes.append("the first column was skipped as an index")
    return MatrixLayout(delimiter, rows[skipped], has_index, tuple(notes))


def _radix_error(source: MatrixSource) -> TilewrightError:
    return TilewrightError(
        f"{source.name}: could be hex words or decimal numbers. "
        "Set `format` to hex or csv (memb for binary digits), or name the file .hex if it is hex."
    )


def _doubt_of_hex(rows: list[Row], source: MatrixSource) -> str:
    """A heading such as c0 may be a word like those below it. Several such as a1 b1 are likelier names."""
    number, names = rows[0]
    looks_hex = names[0].lower().startswith("ff") or have_hex_form([cell for _, row in rows for cell in row])
    if not looks_hex or not all(map(_HEX_WORD.fullmatch, names)):
        return ""
    if len(names) > 1 and all(name[1:].isdigit() for name in names):
        return "; if it is hex words, set `format: hex`"
    raise TilewrightError(
        f"{source.name}, line {number}: could be a header or hex words. Set `format` to hex or csv."
    )


def _delimiter_of_numbers(sample: list[Line], rest: Iterator[Line], source: MatrixSource) -> str | None:
    """The delimiter, if the commas or spaces in the lines belong to numbers."""
    numeric = [line for line in sample if may_be_value(line[1].lstrip(' "'))] or sample
    text = "\n".join(text.strip() for _, text in numeric)
    if ("," in text or " " in text) and _is_one_column(chain(numeric, rest), source):
        return _ONE_COLUMN
    if source.decimal == "," and all(map(_WITH_DECIMAL_COMMA.fullmatch, text.split())):
        return "\t" if "\t" in text else WHITESPACE
    return None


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


def _counts_from(cells: list[str], start: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _is_title(cells: list[str], width: int, *, may_be_named: bool, has_index: bool) -> bool:
    """Whether a line cannot be a row of `width` values, with or without a name before them."""
    labels = [not may_be_value(cell) for cell in cells]
    if all(label or PLACEHOLDER.fullmatch(cell) for label, cell in zip(labels, cells, strict=True)):
        is_gap = len(cells) == width and not any(labels[has_index and width > 1 :])
        return not is_gap or cells in ([""], ["--"])
    is_named_row = may_be_named and len(cells) == width + 1 and not any(labels[1:])
    return labels[0] and not width - 1 <= len(cells) <= width and not is_named_row


def _is_set_apart(rows: list[Row], quoted: list[list[bool]]) -> bool:
    """Whether the first row is written unlike the numbers below it, as R and pandas write their names."""
    top, *below = (
        [
            (is_quoted and "," not in cell) or cell.lower() in ("", "true", "false")
            for cell, is_quoted in zip(cells, marks, strict=False)
        ]
        for (_, cells), marks in zip(rows, quoted, strict=True)
    )
    if not below or any(any(row[1:]) for row in below):
        return False
    return (any(top[:1]) and not any(map(any, below))) or (all(top) and len(below[0]) > 1)


def _count_headings(rows: list[Row], quoted: list[list[bool]], reading: Reading, delimiter: str) -> int:
    """How many of the first rows are titles and headers."""
    source = reading.source
    if source.header is False:
        return 0
    width = len(rows[-1][1])
    for position, (number, cells) in enumerate(rows):
        # Words and numbers such as Layer 3 are a title, unless they stand below a header.
        is_below_header = position > 0 and len(rows[position - 1][1]) == width
        may_be_named = delimiter != WHITESPACE or is_below_header
        if _is_title(cells, width, may_be_named=may_be_named, has_index=bool(source.index)):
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
        if (
            (numbered and reading.stated_shape() is None)
            or not all(map(may_be_value, cells[bool(source.index) :]))
            or _is_set_apart(rows[position:], quoted[position:])
        ):
            raise TilewrightError(
                f"{source.name}, line {number}: {', '.join(cells[:4])[:60]!r} could be a header or data. "
                "Set `header` to true or false, `skip_rows` to pass a title, or `index: true` for row names."
            )
        return position
    return len(rows)


def _has_index(names: list[str], rows: list[Row], quoted: list[list[bool]], source: MatrixSource) -> bool:
    """`names` is the header, if there is one, and `rows` are those below it."""
    number, cells = rows[0]
    corner = names[0].lower() if len(names) == len(cells) else None
    if corner in _INDEX_NAMES:
        return True
    column = [row[0] for _, row in rows]
    if (
        len(cells) > 1
        and (
            corner in _POSSIBLE_INDEX_NAMES
            or (len(names) == len(cells) - 1 > 1 and cells[0] in ("0", "1"))
            or (
                corner and names[1 : len(column) + 1] == column
            )  # A confusion matrix has the same names both ways.
            or (all(marks[:2] == [True, False] for marks in quoted) and "," not in "".join(column))
        )
    ):
        raise TilewrightError(
            f"{source.name}, line {number}: the first column could be an index or data. "
            "Set `index` to true or false."
        )
    return False
