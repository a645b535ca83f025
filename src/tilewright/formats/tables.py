"""The reader of text tables, for matrices and buffer lists: the delimiter, the cells and their kinds."""

import csv
import re
from collections.abc import Callable
from typing import NamedTuple

WHITESPACE = " "
# In order of precedence: the earlier ones are less likely to stand inside a cell.
DELIMITERS = "\t;,|"

Line = tuple[int, str]

_DECLARATION = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_SPACE_IN_NUMBER = re.compile(r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}(?!\d))")
# What stands for a missing value in a row of data, but for a name or a unit in a header.
PLACEHOLDER = re.compile(r"[$€£¥\s]*[-–—−?.∞]{1,2}[$€£¥\s]*|missing|\*+|", re.IGNORECASE)
# Broad on purpose: a faulty value must be refused as data, not skipped as a label. [1] and [,1] are labels.
_VALUE = re.compile(
    r"""
    (?! \[,?\d+\]$ | [^]]*+ \] \W* \[ )
    \W*+ (?: [a-z]{1,3}[$€£¥] | usd | eur | gbp | chf | jpy | cny | inr | (?:kr|rs)(?=\W) | err: )? \W*+ \d .*
    | \W* (?: nan | inf | infinity | n/?a | null | none ) \W*
    | true | false | wahr | falsch | vrai | faux
    | \# (?: \#* | (?-i:[^\sa-z]+) | n/a | error | \S+[!?] )
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


class Row(NamedTuple):
    """`cells` leaves out the empty ones at the end. `quoted` has an entry for those too."""

    line: int
    cells: list[str]
    quoted: list[bool]


def declared_delimiter(lines: list[Line]) -> str | None:
    """The delimiter of a first line such as sep=; which is how Excel is told it."""
    return declared[1] if lines and (declared := _DECLARATION.fullmatch(lines[0][1])) else None


def read_first_rows(
    lines: list[Line], score: Callable[[list[str]], int], delimiter: str | None = None
) -> tuple[str, list[Row]]:
    """The delimiter, and the cells of a table's first lines.

    `score` rates how much a row looks like one that the caller expects. Unless it is given or declared, the
    delimiter is the first that splits half of the best lines, or else white space.
    """
    if declared := declared_delimiter(lines):
        delimiter, lines = delimiter or declared, lines[1:]

    def read(number: int, text: str, mark: str) -> Row:
        quoted = [cell.strip() == "\0" for cell in split_cells(_QUOTED.sub("\0", text), mark)]
        return Row(number, [cell.strip() for cell in split_row(text, mark)] or [""], quoted)

    if delimiter is None:
        marks = DELIMITERS + WHITESPACE
        scores = [{mark: score(read(*line, mark).cells) for mark in marks} for line in lines]
        best = max((max(each.values()) for each in scores), default=0)
        splitters = [
            [mark for mark in _QUOTED.sub("q", text).strip() if each.get(mark) == best]
            for (_, text), each in zip(lines, scores, strict=True)
            if best in each.values()
        ]
        usual = (mark for mark in DELIMITERS if 2 * sum(mark in each for each in splitters) >= len(splitters))
        delimiter = next(usual, WHITESPACE)
    return delimiter, [read(*line, delimiter) for line in lines]


def split_row(line: str, delimiter: str) -> list[str]:
    """Without the empty cells at the end, with which spreadsheets pad a row."""
    cells = split_cells(line, delimiter)
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == WHITESPACE and not line.isascii():
        line = _SPACE_IN_NUMBER.sub("'", line)
    if '"' in line:
        line = " ".join(line.split()) if delimiter == WHITESPACE else line
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return line.split(None if delimiter == WHITESPACE else delimiter)


def may_be_value(cell: str) -> bool:
    """Whether a cell is a number in any dress, or what programs write for a missing or faulty one."""
    return bool(_VALUE.fullmatch(cell.strip()) or PLACEHOLDER.fullmatch(cell.strip()))
