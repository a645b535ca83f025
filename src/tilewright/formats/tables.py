"""What every text table shares, whoever saved it: its delimiter, its cells, and which of them are values."""

import csv
import re
from collections.abc import Callable

WHITESPACE = " "
DELIMITERS = "\t;,|"

_DECLARATION = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
_SPACE_IN_NUMBER = re.compile(r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}(?!\d))")
# Broad on purpose: a faulty value must be refused as data, not skipped as a label.
_VALUE = re.compile(
    r"""
    \W*+ (?: [a-z]{1,3}[$€£¥] | usd | eur | gbp | chf | jpy | cny | inr | (?:kr|rs)(?=\W) | err: )? \W*+ \d .*
    | \W* (?: nan | inf | infinity | n/?a | null | none | missing ) \W*
    | true | false | wahr | falsch | vrai | faux
    | \# (?: \#* | (?-i:[^\sa-z]+) | n/a | error | \S+[!?] )
    | [-–—−?.∞$€£¥\s]{0,2}
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def declared_delimiter(line: str) -> str | None:
    """The delimiter of a first line such as sep=; which is how Excel is told it."""
    return declared[1] if (declared := _DECLARATION.fullmatch(line)) else None


def choose_delimiter(evidence: Callable[[str], int]) -> str:
    """The delimiter with the most evidence. In a tie it is the one less likely to stand inside a cell."""
    return max(DELIMITERS + WHITESPACE, key=evidence)


def split_cells(line: str, delimiter: str) -> list[str]:
    """Raises csv.Error for a quoted cell that is too long."""
    if delimiter == WHITESPACE and not line.isascii():
        line = _SPACE_IN_NUMBER.sub("'", line)
    if '"' in line:
        line = " ".join(line.split()) if delimiter == WHITESPACE else line
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return line.split(None if delimiter == WHITESPACE else delimiter)


def may_be_value(cell: str) -> bool:
    """Whether a cell is a number in any dress, or what programs write for a missing or faulty one."""
    return bool(_VALUE.fullmatch(cell.strip()))
