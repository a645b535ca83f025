"""Whole numbers as programs and spreadsheets write them."""

import operator
import re
from decimal import Decimal
from typing import Any

_LARGEST = 1 << 64
_EXACT_FLOATS = 1 << 53
_NUMBER = re.compile(r"[-+]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][-+]?[0-9]{1,3})?")
# 1.000 is one or a thousand, depending on who saved it.
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,' \xa0\u202f][0-9]{3})+([.,][0-9]+)?")
# What is left of a number of twelve digits or more once a spreadsheet has shown it in a narrow cell.
_ROUNDED = re.compile(r"[1-9](\.[0-9]{1,5})?E\+1[1-9]")


class NotWholeError(ValueError):
    """Says what is wrong with a value, in words that follow the value in a sentence."""


def whole_number(value: Any) -> int:
    """An integer, or a float that is exactly one."""
    if isinstance(value, float) and value.is_integer():
        if abs(value) > _EXACT_FLOATS:
            raise NotWholeError("is a float too large to be exact. Write it as an integer")
        return int(value)
    if isinstance(value, str):
        raise NotWholeError("is text. Write a number, without quotes")
    try:
        number = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
    except TypeError:
        raise NotWholeError("is not a whole number. Correct it") from None
    if abs(number) > _LARGEST:
        raise NotWholeError("does not fit in 64 bits. Use smaller units")
    return number


def parse_whole_number(text: str, *, decimal_comma: bool = False) -> int:
    """The integer that `text` spells. With `decimal_comma`, either mark may be the decimal one."""
    if len(text) < 19 and text.isascii() and text.isdigit():
        return int(text)
    plain = text.replace("−", "-").replace(",", "." if decimal_comma else ",")
    is_number = _NUMBER.fullmatch(plain)
    if _GROUPED.fullmatch(text) and (decimal_comma or not is_number):
        raise NotWholeError("may hold a thousands separator. Write it with digits only")
    if _ROUNDED.fullmatch(plain):
        raise NotWholeError("looks rounded by a spreadsheet. Export it with all its digits")
    if not is_number or (number := Decimal(plain)) != int(number):
        raise NotWholeError("is not a whole number. Correct it")
    return whole_number(int(number))


def show(value: Any) -> str:
    """A user's value, cut to fit in a message."""
    if isinstance(value, int) and abs(value) > _LARGEST**2:
        return "a number of dozens of digits"
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
