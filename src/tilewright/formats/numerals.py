"""Numbers as programs and spreadsheets write them."""

import operator
import re
from typing import Any

_LARGEST = 1 << 64
_EXACT_FLOATS = 1 << 53
MAX_DIGITS = 4000  # Just under what Python converts.
# Dashes for minus signs, and full-width digits.
_TO_ASCII = str.maketrans(
    dict.fromkeys("−–\u2010\u2011\u2012\u2014\ufe63\uff0d", "-")
    | {chr(0xFF10 + n): str(n) for n in range(10)}
)
_ROUNDED = "looks rounded by a spreadsheet or a short format. Export it with all its digits"
_HEXADECIMAL = re.compile(r"[-+]?0[xX][0-9a-fA-F]{1,3000}")
# Fortran writes the exponent of a double with D.
_DECIMAL = re.compile(r"([-+]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:([eEdD][-+]?)(\d+))?", re.ASCII)
# What numpy.savetxt and pandas write, with at most the 15 digits that a float tells apart.
_EXACT_AS_FLOAT = re.compile(r"-?(\d\.\d{14}0000e\+(0\d|1[0-4])|\d{1,15}\.0)", re.ASCII)
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}([.,' \u2019\xa0\u2009\u202f])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?", re.ASCII
)


class NotWholeError(ValueError):
    """Says what is wrong with a value, in words that follow the value in a sentence."""


class GroupedError(NotWholeError):
    """The value could be read if its decimal mark were known."""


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
    """A size, step or address: it has at most 64 bits, and nothing that hints at rounding."""
    if len(text) < 19 and text.isascii() and text.isdigit():
        return int(text)
    number = parse_integer(text, decimal_comma=decimal_comma)
    if may_be_rounded(text):
        raise NotWholeError(_ROUNDED)
    return whole_number(number)


def parse_integer(text: str, decimal: str | None = None, *, decimal_comma: bool = False) -> int:
    """The integer, of any width, that `text` spells.

    Without a `decimal` mark, what could be read in two ways is refused. That includes 1.000 if the file
    may come from where people write a `decimal_comma`.
    """
    match = _DECIMAL.fullmatch(plain := _plain(text, decimal, decimal_comma))
    if match is None:
        if _HEXADECIMAL.fullmatch(plain):
            return int(plain, 16)
        raise NotWholeError("is not a whole number. Correct it")
    digits, power = _digits_and_power(match)
    significant = digits.rstrip("0")
    if not significant:
        return 0
    if power > 0 and _is_formatted(match) and len(significant) == len(digits) >= 6:
        raise NotWholeError(_ROUNDED)
    power += len(digits) - len(significant)
    if power < 0:
        raise NotWholeError("is not a whole number. Round or rescale the data first")
    if len(significant) + power > MAX_DIGITS:
        raise NotWholeError(f"has over {MAX_DIGITS:,} digits. Correct it")
    return int(match[1] + significant + "0" * power)


def parse_plain_integers(texts: list[str], decimal: str | None) -> list[int] | None:
    """Many at once, and quickly, if all are written in the same everyday way."""
    if "_" in "".join(texts):  # Python would read 1_0 as 10.
        return None
    try:
        return list(map(int, texts))
    except ValueError:
        if decimal == "," or not all(map(_EXACT_AS_FLOAT.fullmatch, texts)):
            return None
    floats = list(map(float, texts))
    return list(map(int, floats)) if all(map(float.is_integer, floats)) else None


def parse_float(text: str, decimal: str | None = None, *, decimal_comma: bool = False) -> float:
    plain = _plain(text, decimal, decimal_comma)
    if not _DECIMAL.fullmatch(plain):
        raise NotWholeError("is not a number. Correct it")
    return float(plain.lower().replace("d", "e"))


def may_be_rounded(text: str) -> bool:
    """Whether an integer such as 4.10E+03 lacks its last digits, or has more than a float keeps."""
    match = _DECIMAL.fullmatch(text.translate(_TO_ASCII).replace(",", ".")) if "+" in text else None
    if match is None or not _is_formatted(match):
        return False
    digits, power = _digits_and_power(match)
    return bool(digits) and (power > 0 or abs(parse_float(match[0])) > _EXACT_FLOATS)


def _plain(text: str, decimal: str | None, decimal_comma: bool) -> str:
    """With an ASCII minus sign, a decimal point and no thousands separators."""
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    if (grouped := _GROUPED.fullmatch(text)) and (mark := grouped[1]) != decimal:
        if decimal is not None:
            text = text.replace(mark, "")
        elif mark != "." or decimal_comma or grouped[2] or grouped[3]:
            raise GroupedError("may hold a thousands separator. Write it with digits only")
    if decimal is not None and {".": ",", ",": "."}[decimal] in text:
        raise NotWholeError(f"is not a number with {decimal!r} as decimal mark. Correct it")
    return text.replace(",", ".")


def _digits_and_power(match: re.Match[str]) -> tuple[str, int]:
    """The digits as written, and the power of ten for which the last one stands."""
    _, whole, fraction, marker, exponent = match.groups("")
    size = int(exponent.lstrip("0")[:9] or 0)
    return (whole + fraction).lstrip("0"), (-size if "-" in marker else size) - len(fraction)


def _is_formatted(match: re.Match[str]) -> bool:
    """A spreadsheet's 1E+09 and printf's 1.2e+09 hide digits. 1e+09, 1.2e9 and 1.2E9 are written in full."""
    return match[4] == "E+" or (match[4] in ("e+", "D+", "d+") and bool(match[3]))


def show(value: Any) -> str:
    """A user's value, cut to fit in a message."""
    if isinstance(value, int) and abs(value) > _LARGEST**2:
        return "a number of dozens of digits"
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
