"""The values of cells of text."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.matrices.reading import Reading
from tilewright.formats.numerals import (
    GroupedError,
    NotWholeError,
    may_be_rounded,
    parse_float,
    parse_integer,
    parse_plain_integers,
    show,
)
from tilewright.formats.words import integer_array

_BOOLEANS = {"false": 0, "true": 1}


class CellError(Exception):
    """Why the cell at `index` has no value. The reader adds the file and the place."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


class CellParser:
    """Reads integers of any width, or floats if the validator takes those."""

    def __init__(self, reading: Reading, decimal: str | None, *, decimal_comma: bool = False) -> None:
        self._floats = reading.validator.dtype.kind == "f"
        self._decimal, self._decimal_comma = decimal, decimal_comma
        self._has_warned = False
        self.notes: list[str] = []

    def parse(self, cells: list[str], lines: Iterable[int]) -> list[Any]:
        """`lines` has the line of each cell."""
        if not self._floats and (integers := parse_plain_integers(cells, self._decimal)) is not None:
            return integers
        return [
            self._value(index, cell.strip(), line)
            for index, (cell, line) in enumerate(zip(cells, lines, strict=False))
        ]

    def array(self, values: list[Any]) -> NDArray[Any]:
        return np.array(values, np.float64) if self._floats else integer_array(values)

    def _value(self, index: int, text: str, line: int) -> float:
        if not text:
            raise CellError(index, "the cell is empty. Write 0 if that is meant.")
        if text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        parse = parse_float if self._floats else parse_integer
        try:
            value = parse(text, self._decimal, decimal_comma=self._decimal_comma)
        except GroupedError as error:
            raise CellError(index, f'{show(text)} {error}, or set `decimal` to "." or ",".') from None
        except NotWholeError as error:
            raise CellError(index, f"{show(text)} {error}.") from None
        if not self._has_warned and not self._floats and may_be_rounded(text):
            self._has_warned = True
            self.notes.append(
                f"line {line}: {text[:40]} may have been rounded; export it with all its digits"
            )
        return value
