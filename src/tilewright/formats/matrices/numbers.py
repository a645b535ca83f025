"""Numbers as people and programs write them, read exactly."""

import re
from decimal import Decimal, InvalidOperation

from tilewright.formats.matrices.values import INT32_MAX, INT32_MIN

_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([.,]\d*)?", re.ASCII) for mark in ".,"}
_BOOLEANS = {"false": 0, "true": 1}
_MAX_LENGTH = 400


class CellError(Exception):
    """Why a cell has no int32 value. The reader adds the file and the place."""


def parse_cell(cell: str, decimal: str | None = ".", *, point_may_group: bool = False) -> int:
    """The value of a cell. With no `decimal` mark given, refuses what could be read in two ways."""
    text = cell.strip().replace("−", "-")
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if not text:
        raise CellError("the cell is empty. Write 0 if that is meant.")
    if decimal is None:
        if _GROUPED[","].fullmatch(text) or (point_may_group and _GROUPED["."].fullmatch(text)):
            raise CellError(
                f'{text} may hold a thousands separator or a decimal mark. Set `decimal` to "." or ",".'
            )
    else:
        group_mark = "," if decimal == "." else "."
        if group_mark in text:
            if not _GROUPED[group_mark].fullmatch(text):
                raise CellError(
                    f"{text[:40]!r} is not a number with {decimal!r} as decimal mark. Correct it."
                )
            text = text.replace(group_mark, "")
    text = text.replace(",", ".")
    if len(text) > _MAX_LENGTH or not _DECIMAL.fullmatch(text):
        raise CellError(f"{cell.strip()[:40]!r} is not a number. Correct it.")
    try:
        value = Decimal(text)
        if INT32_MIN <= value <= INT32_MAX and value == int(value):
            return int(value)
    except InvalidOperation:
        pass  # An exponent beyond all range.
    raise CellError(
        f"{cell.strip()} is not a whole number from {INT32_MIN} to {INT32_MAX}. "
        "Round or rescale the data first."
    )
