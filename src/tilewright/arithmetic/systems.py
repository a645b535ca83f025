"""The number systems in which a product can be taken, and the settings that choose one."""

import re
from dataclasses import dataclass
from math import prod
from numbers import Integral

import numpy as np

from tilewright.arithmetic.elements import (
    U64,
    Elements,
    ElementType,
    add_where_negative,
    add_wrapping,
    narrowest_type,
    wide_element,
)
from tilewright.errors import TilewrightError

MAX_MODULUS = 1 << 1024
MAX_WORD_MODULUS = 1 << 64  # Residues of larger ones are wide elements.
MAX_EXACT_BITS = 1024

_POWER = r"(?:\d{1,30}\^\d{1,4}|\d{1,400})"
_FORMULA = re.compile(rf"{_POWER}(?:[-+*]{_POWER}){{0,8}}", re.ASCII)


@dataclass(frozen=True)
class NumberSystem:
    """The integers modulo `modulus`, or with None the true integers.

    A system that `wraps` is a machine word: its values are signed, and overflow is a hazard, not the aim.
    """

    modulus: int | None
    wraps: bool = False

    @property
    def explicit_modulus(self) -> int | None:
        """What a kernel must reduce by. Machine words wrap by themselves."""
        return None if self.wraps else self.modulus

    @property
    def name(self) -> str:
        """For keys, artifacts and tables: `int32`, `int64`, `exact` or `modulo N`."""
        if self.modulus is None:
            return "exact"
        return f"int{self.modulus.bit_length() - 1}" if self.wraps else f"modulo {self.modulus}"

    @property
    def wording(self) -> str:
        """Ends the sentence "The product is taken ..."."""
        if self.modulus is None:
            return "in true integers"
        return (
            f"modulo 2^{self.modulus.bit_length() - 1}"
            if self.wraps
            else f"modulo {shown_modulus(self.modulus)}"
        )

    @property
    def has_wide_residues(self) -> bool:
        return (self.modulus or 0) > MAX_WORD_MODULUS

    @property
    def gives_any_width(self) -> bool:
        """Whether results are int64 if all their values fit, and otherwise integers of any width."""
        return self.modulus is None or self.has_wide_residues

    @property
    def settings(self) -> dict[str, str]:
        """Keywords from which `number_system` makes this one. JSON numbers would lose a modulus's digits."""
        is_named = self.modulus is None or self.wraps
        return {"arithmetic": self.name} if is_named else {"modulus": str(self.modulus)}

    @property
    def dtype(self) -> ElementType | None:
        """Of operands and results. True integers have none: each matrix has the narrowest that holds it."""
        if self.modulus is None:
            return None
        if self.wraps:
            return narrowest_type(0, self.modulus // 2 - 1)
        return U64 if 1 << 63 < self.modulus <= MAX_WORD_MODULUS else narrowest_type(0, self.modulus - 1)

    def reduce(self, value: int) -> int:
        """The value that stands for a true integer."""
        if self.modulus is None:
            return value
        least = -self.modulus // 2 if self.wraps else 0
        return (value - least) % self.modulus + least

    def add(self, first: Elements, second: Elements) -> Elements:
        """A new array of sums. Both have one dtype, which for true integers must hold the sums too."""
        if self.modulus is None or self.wraps or self.modulus == MAX_WORD_MODULUS:
            return add_wrapping(first, second)
        if self.has_wide_residues:
            negative = add_wrapping(second, wide_element(-self.modulus, second.dtype))
            return add_where_negative(add_wrapping(first, negative), self.modulus)
        unsigned = np.dtype(f"<u{first.itemsize}")
        # Subtracting the complement cannot overflow, as adding could.
        complement = self.modulus - second.view(unsigned)
        sums: Elements = first.view(unsigned) - complement
        sums += (first.view(unsigned) < complement) * unsigned.type(self.modulus)
        return sums.view(first.dtype)


INT32 = NumberSystem(1 << 32, wraps=True)
INT64 = NumberSystem(1 << 64, wraps=True)
EXACT = NumberSystem(None)

_NAMED = {system.name: system for system in (INT32, INT64, EXACT)}


def number_system(arithmetic: object = None, modulus: object = None) -> NumberSystem:
    """The system that the settings of these names choose. None is a setting that was not given."""
    if modulus is None:
        if arithmetic is None:
            return INT32
        if isinstance(arithmetic, str) and arithmetic in _NAMED:
            return _NAMED[arithmetic]
        raise TilewrightError(
            f"`arithmetic` is {arithmetic!r}. Give int32, int64 or exact, or set `modulus`."
        )
    if arithmetic is not None:
        raise TilewrightError(
            "`arithmetic` and `modulus` each choose a number system. Give only one of them."
        )
    value = evaluate(modulus) if isinstance(modulus, str) else modulus
    if not isinstance(value, Integral) or not 2 <= int(value) <= MAX_MODULUS:
        shown = shown_number(modulus) if isinstance(modulus, int) else repr(modulus)[:80]
        raise TilewrightError(
            f"`modulus` is {shown}. Give a whole number from 2 to 2^1024, such as 65521 or 2^255-19."
        )
    return NumberSystem(int(value))


def shown_number(value: object) -> str:
    """For a message, which has no room for hundreds of digits."""
    if isinstance(value, int) and value.bit_length() > 200:
        return f"a number of {value.bit_length():,} bits"
    return str(value)[:80]


def shown_modulus(modulus: int) -> str:
    """For a message. A wide one is written as 2^255-19 is, or else by its first and last digits."""
    digits = str(modulus)
    if modulus <= MAX_WORD_MODULUS:
        return digits
    exponent = (modulus + modulus // 2).bit_length() - 1
    if abs(rest := modulus - (1 << exponent)) < 1 << 40:
        return f"2^{exponent}{rest:+}" if rest else f"2^{exponent}"
    return digits if len(digits) <= 40 else f"{digits[:10]}…{digits[-10:]} ({modulus.bit_length():,} bits)"


def evaluate(text: str) -> int | None:
    """A sum of products of powers, such as 2^64-2^32+1 or 15*2^27+1."""
    formula = re.sub(r"\s*([-+*^])\s*", r"\1", text.strip().replace("**", "^").replace("−", "-"))
    if not _FORMULA.fullmatch(formula):
        return None
    return sum(
        (-1 if sign == "-" else 1) * prod(map(_power, term.split("*")))
        for sign, term in re.findall(r"([-+]?)([^-+]+)", formula)
    )


def _power(text: str) -> int:
    base, _, exponent = text.partition("^")
    return int(int(base) ** int(exponent or 1))
