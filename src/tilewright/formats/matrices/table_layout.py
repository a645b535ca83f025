"""Working out from its first lines how a text table of numbers is laid out."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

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
    read_first_rows,
)

_SAMPLE_LINES = 24
_ONE_COLUMN = ";"  # A delimiter that no number holds.
_DELIMITER = re.compile(f"[{DELIMITERS}]")
# What a spreadsheet shows in place of a value, and what it may show in other languages or a narrow cell.
_SHEET_ERROR = re.compile(r"#(NV|YOK|SAKNAS|HIÁNYZIK|\w/\w)(\s.*)?|#Error|#\S+[!?]")
HIDDEN_VALUE = re.compile(r"##+|#[^\W\d_a-z][^\sa-z]+")
_INDEX_NAMES = {"", "unnamed: 0"}
_POSSIBLE_INDEX_NAMES = {"id", "index", "idx", "row"}
_HEX_WORD = re.compile(r"[0-9a-f]{2,}|x{2,}|z{2,}", re.IGNORECASE)
_PADDED_DECIMAL = re.compile(r"(?!(.{8}){1,2}$)(\d+|[1-9]\d*[eE]\d+)")  # But not as wide as a machine's word.
_ONE_NUMBER = re.compile(r"[-+−–]?(0|[1-9]\d*|[1-9]\d{0,2}([,. ]\d{3})+)([.,]\d+)?")
_NO_THOUSANDS = re.compile(r",(?!\d{3}(?!\d))")
_PADDED_PART = re.compile(r",0\d| 0\d\d")
_WITH_DECIMAL_COMMA = re.compile(r"[-+−–]?\d[\d.'\xa0\u202f]*(,\d+)?([eE][-+]?\d+)?")


class MatrixLayout(NamedTuple):
    delimiter: str
    first_row: Row
    has_index: bool
    notes: list[str]


def is_empty(text: str) -> bool:
    """Whether a line has at most delimiters and quotes."""
    return not text.strip(f'{DELIMITERS} "\n\xa0\x1a')


def is_comment(text: str) -> bool:
    """Spreadsheets write #N/A or ######## for a value that they cannot show, and that is no comment."""
    if not text.startswith("#"):
        return False
    is_delimited = _DELIMITER.search(text)
    cells = _DELIMITER.split(text) if is_delimited else text.split()
    first, *others = (cell.strip(' "\n') for cell in cells)
    if _SHEET_ERROR.fullmatch(first):
        return not (is_delimited or first[1:].isupper() or all(map(may_be_value, others)))
    may_be_row = any(others) and HIDDEN_VALUE.fullmatch(first) and (is_delimited or first.endswith("##"))
    return not (may_be_row and all(map(may_be_value, others)))


def detect_layout(lines: Iterator[Line], reading: Reading) -> MatrixLayout:
    """`lines` has the start of each line that is neither empty nor a comment."""
    source = reading.source
    sample = list(islice(lines, _SAMPLE_LINES))
    may_be_hex = source.format is None and source.decimal is None
    if may_be_hex and announces_hex(reading):
        raise _radix_error(source)
    delimiter = source.delimiter or declared_delimiter(sample) or _delimiter_of_numbers(sample, lines, source)
    delimiter, rows = read_first_rows(sample, lambda row: bool(row[0]) and may_be_value(row[0]), delimiter)
    if not rows:
        raise TilewrightError(f"{source.name}: holds no numbers. Check that it is the right file.")
    skipped = 0 if source.header is False else _count_headings(rows, reading, delimiter)
    headings, body = rows[:skipped], rows[skipped:]
    if not body:
        problem = f"has no row of numbers up to line {rows[-1].line}"
        raise TilewrightError(f"{source.name}: {problem}. If a long title comes first, set `skip_rows`.")
    names, first = headings[-1].cells if headings else [], body[0]
    if len(first.cells) < len(names) <= len(first.quoted):
        problem = f"the column {names[-1][:40]!r} has no value in the first row. Fill it in, or remove it."
        raise reading.line_error(headings[-1].line, problem)
    notes = [f"line {row.line} was skipped as a title or header" for row in headings]
    cells = [cell for row in body for cell in row.cells]
    if may_be_hex and source.header is None and delimiter == WHITESPACE and _may_be_hex_words(names, cells):
        if len(names) == 1 or not all(name[1:].isdigit() for name in names):  # a1 b1 are likelier names.
            problem = "could be a header or hex words. Set `format` to hex or csv."
            raise reading.line_error(headings[-1].line, problem)
        notes[-1] += "; if it is hex words, set `format: hex`"
    # Between commas, short numbers with leading zeros are far likelier to be decimal.
    if may_be_hex and have_hex_form(cells) and (delimiter == WHITESPACE or len(cells[0]) >= 4):
        if not all(map(_PADDED_DECIMAL.fullmatch, cells)):
            raise _radix_error(source)
        notes.append("its numbers have one width, as hex words do, but were read as decimal; see `format`")
    if source.header is None and not headings and len(first.cells) > 1 and _counts_from(first.cells, 0):
        notes.append(f"line {first.line} was read as data; if it numbers the columns, set `header: true`")
    if has_index := source.index is None and _has_index(names, body, reading):
        notes.append("the first column was skipped as an index")
    return MatrixLayout(delimiter, first, source.index or has_index, notes)


def _radix_error(source: MatrixSource) -> TilewrightError:
    return TilewrightError(
        f"{source.name}: could be hex words or decimal numbers. "
        "Set `format` to hex or csv (memb for binary digits), or name the file .hex if it is hex."
    )


def _may_be_hex_words(names: list[str], below: list[str]) -> bool:
    """A heading such as c0 may be a word like those below it."""
    is_hex = bool(names) and all(map(_HEX_WORD.fullmatch, names))
    return is_hex and (names[0].lower().startswith("ff") or have_hex_form(names + below))


def _delimiter_of_numbers(sample: list[Line], rest: Iterator[Line], source: MatrixSource) -> str | None:
    """The delimiter, if commas or spaces belong to the numbers. The 000 of 1,000 would be a strange cell."""
    numeric = [line for line in sample if may_be_value(line[1].lstrip(' "'))] or sample
    start = "\n".join(text.strip() for _, text in numeric)
    otherwise = None
    if source.decimal == "," and all(map(_WITH_DECIMAL_COMMA.fullmatch, start.split())):
        otherwise = "\t" if "\t" in start else WHITESPACE
    padded, part_counts = None, set()
    for number, text in chain(numeric, rest) if "," in start or " " in start else ():
        text = text.strip()
        if not _ONE_NUMBER.fullmatch(text) or (source.decimal == "." and _NO_THOUSANDS.search(text)):
            return otherwise
        part_counts.add(text.count(",") + text.count(" "))
        padded = padded or (_PADDED_PART.search(text) and (number, text))
    if padded and source.decimal is None:
        raise TilewrightError(
            f"{source.name}, line {padded[0]}: {padded[1][:40]} may be one number with a thousands separator "
            'or a decimal mark. Set `decimal` to "." or "," if so, or `delimiter` if these are columns.'
        )
    return _ONE_COLUMN if source.decimal and (padded or len(part_counts) > 1) else otherwise


def _counts_from(cells: list[str], start: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _is_title(cells: list[str], width: int, *, may_be_named: bool, has_index: bool) -> bool:
    """Whether a line cannot be a row of `width` values, with or without a name before them."""
    labels = [not may_be_value(cell) for cell in cells]
    if all(label or PLACEHOLDER.fullmatch(cell) for label, cell in zip(labels, cells, strict=True)):
        return len(cells) != width or any(labels[has_index and width > 1 :]) or cells in ([""], ["--"])
    is_named_row = may_be_named and len(cells) == width + 1 and not any(labels[1:])
    return labels[0] and not width - 1 <= len(cells) <= width and not is_named_row


def _written_as_names(row: Row) -> list[bool]:
    """R quotes names, and pandas may write True or nothing. A comma is another reason for quotes."""
    pairs = zip(row.cells, row.quoted, strict=False)
    return [(quoted and "," not in cell) or cell.lower() in ("", "true", "false") for cell, quoted in pairs]


def _is_set_apart(rows: list[Row]) -> bool:
    """Whether the first row is written unlike the numbers below it."""
    top, *below = map(_written_as_names, rows)
    if not below or any(any(row[1:]) for row in below):
        return False
    return (top[0] and not any(map(any, below))) or (all(top) and len(below[0]) > 1)


def _count_headings(rows: list[Row], reading: Reading, delimiter: str) -> int:
    """How many of the first rows are titles, headers and units."""
    source, width = reading.source, len(rows[-1].cells)
    for position, (line, cells, _) in enumerate(rows):
        above = len(rows[position - 1].cells) if position else 0
        # Words and numbers such as Layer 3 are a title, unless they stand below a header.
        may_be_named = delimiter != WHITESPACE or above == width
        is_units = above == width > 1 and set(cells) <= {"-", "--"}
        if is_units or _is_title(cells, width, may_be_named=may_be_named, has_index=bool(source.index)):
            continue
        if not cells[0] and _counts_from(cells[1:], 0):
            return position + 1
        if above >= width - 1 and width > 2:
            return position
        if source.header:
            return position + (above < width)
        # A matrix that simply counts up is far likelier than a header that its first row continues.
        following = rows[position + 1].cells if position + 1 < len(rows) else []
        numbered = len(cells) > 2 and _counts_from(cells, 0) and not _counts_from(following, len(cells))
        has_words = not all(map(may_be_value, cells[bool(source.index) :]))
        if (numbered and reading.stated_shape() is None) or has_words or _is_set_apart(rows[position:]):
            raise reading.line_error(
                line,
                f"{', '.join(cells[:4])[:60]!r} could be a header or data. "
                "Set `header` to true or false, `skip_rows` to pass a title, or `index: true` for row names.",
            )
        return position
    return len(rows)


def _has_index(names: list[str], body: list[Row], reading: Reading) -> bool:
    """`names` is the header, if there is one."""
    width, column = len(body[0].cells), [row.cells[0] for row in body]
    corner = names[0].lower() if len(names) == width else None
    if corner in _INDEX_NAMES:
        return True
    one_name_short = len(names) == width - 1 > 1 and column[0] in ("0", "1")
    is_confusion_matrix = corner is not None and names[1 : len(column) + 1] == column
    is_quoted = all(row.quoted[:2] == [True, False] and "," not in row.cells[0] for row in body)
    if width > 1 and (corner in _POSSIBLE_INDEX_NAMES or one_name_short or is_confusion_matrix or is_quoted):
        problem = "the first column could be an index or data. Set `index` to true or false."
        raise reading.line_error(body[0].line, problem)
    return False
