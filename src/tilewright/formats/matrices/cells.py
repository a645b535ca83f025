"""The values of cells of text."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats import numerals
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.words import integer_array

_BOOLEANS = {"false": 0, "true": 1}

# Words about the cell at an index.
About = Callable[[int], str]


class CellParser:
    """Reads integers of any width, or floats if the validator takes those. Adds warnings to `notes`."""

    def __init__(
        self, reading: Reading, decimal: str | None, notes: list[str], decimal_comma: bool = False
    ) -> None:
        self._name, self._floats = reading.name, reading.validator.dtype.kind == "f"
        self._decimal, self._decimal_comma = decimal, decimal_comma
        self.notes, self._has_warned = notes, False

    def parse(self, cells: list[str], place: About, hint: About = lambda _: "") -> list[Any]:
        if not self._floats and (integers := numerals.parse_plain_integers(cells, self._decimal)):
            return integers
        values = []
        for index, text in enumerate(map(str.strip, cells)):
            try:
                values.append(self._value(text))
            except numerals.NotWholeError as error:
                empty = "the cell is empty. Write 0 if that is meant"
                problem = f"{numerals.show(text)} {error}" if text else empty
                if isinstance(error, numerals.GroupedError):
                    problem += ', or set `decimal` to "." or ","'
                raise TilewrightError(f"{self._name}, {place(index)}: {problem}.{hint(index)}") from None
            if not self._has_warned and not self._floats and numerals.may_be_rounded(text):
                self._has_warned = True
                self.notes.append(f"{place(index)}: {text[:40]} may have been rounded; export all its digits")
        return values

    def array(self, values: list[Any]) -> NDArray[Any]:
        return np.array(values, np.float64) if self._floats else integer_array(values)

    def _value(self, text: str) -> float:
        if text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        parse = numerals.parse_float if self._floats else numerals.parse_integer
        return parse(text, self._decimal, decimal_comma=self._decimal_comma)
