"""Which values a number system takes, and the elements that they become. Nothing is ever rounded."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import numpy as np

from tilewright.arithmetic.elements import (
    I32,
    I64,
    OBJECT,
    U64,
    Elements,
    ElementType,
    add_where_negative,
    convert,
    is_wide,
    limits,
    narrowest_type,
    value_range,
)
from tilewright.arithmetic.systems import (
    INT32,
    MAX_EXACT_BITS,
    MAX_WORD_MODULUS,
    NumberSystem,
    shown_modulus,
    shown_number,
)
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.validation import Place

Result = TypeVar("Result")

_MAX_CLAIM_BITS = 2 * MAX_EXACT_BITS + 63
_MAX_FLOAT = 1 << 53  # Beyond this, floats skip whole numbers.


class TooNarrowError(Exception):
    """Some true integers need `dtype`. `with_validator` then reads the matrix again."""

    def __init__(self, dtype: ElementType) -> None:
        super().__init__(dtype)
        self.dtype = dtype


class SystemValidator:
    """Validates the values of one matrix, piece by piece.

    `reduced` says whether any value was changed to one that stands for it. `least` and `greatest` span
    zero and all the elements given out.

    A `claim` is someone's result. Its machine words may be written unsigned, its residues stay as they
    are, so that an unreduced one is found wrong, and its true integers may be as wide as a product's.
    """

    def __init__(
        self, system: NumberSystem = INT32, *, claim: bool = False, dtype: ElementType = I32
    ) -> None:
        """`dtype` matters only to true integers: it is the width to try."""
        self.system = system
        self.dtype = dtype if system.dtype is None else system.dtype
        self.reduced = False
        self.least = self.greatest = 0
        self._claim = claim
        self._reduces = system.wraps or not claim

    @property
    def magnitude(self) -> int:
        return max(-self.least, self.greatest)

    def validate(self, values: Elements, place: Place) -> Elements:
        """Booleans, integers, floats, Python numbers or wide elements as `dtype`, perhaps without a copy.

        `place` names the file and the position of a row-major index.
        """
        if values.size == 0:
            return np.empty(values.shape, self.dtype)
        return convert(self.elements(values, place), self.dtype)

    def elements(self, values: Elements, place: Place) -> Elements:
        """The same, but in whatever integer type they come."""
        accepted = self._accepted(values.dtype)
        integers = self.whole_numbers(values, place)
        least, greatest = value_range(integers)
        if accepted and not accepted[0] <= least <= greatest <= accepted[1]:
            flat = convert(integers, OBJECT).ravel() if is_wide(integers.dtype) else integers.ravel()
            index = int(((flat < accepted[0]) | (flat > accepted[1])).argmax())
            raise TilewrightError(f"{place(index)}: {self._too_wide(int(flat[index]))}")
        if self.system.modulus is None:
            if (needed := narrowest_type(least, greatest)).itemsize > self.dtype.itemsize:
                raise TooNarrowError(needed)
        elif self._reduces and any(self.system.reduce(each) != each for each in (least, greatest)):
            self.reduced = True
            integers = convert(_residues(integers, self.system.modulus, least, greatest), self.dtype)
            least, greatest = value_range(integers)
        self.least, self.greatest = min(self.least, least), max(self.greatest, greatest)
        return integers

    def _accepted(self, given: ElementType) -> tuple[int, int] | None:
        """The least and the greatest value that may be given, if there are any."""
        modulus = self.system.modulus
        if modulus is None:
            greatest = (1 << (_MAX_CLAIM_BITS if self._claim else MAX_EXACT_BITS)) - 1
            return -greatest, greatest
        if not self.system.wraps:
            return limits(self.dtype) if self._claim else None
        # An unsigned word of the same size is the same ring, so its bits are kept.
        is_unsigned = self._claim or (given.kind == "u" and given.itemsize == self.dtype.itemsize)
        least, greatest = limits(self.dtype)
        return least, modulus - 1 if is_unsigned else greatest

    def whole_numbers(self, values: Elements, place: Place) -> Elements:
        """In some integer type, whatever their size."""
        if values.dtype.kind == "b":
            return values.astype(np.uint8)
        if values.dtype.kind in "iu" or (is_wide(values.dtype) and values.dtype.names is None):
            return values
        if values.dtype.kind == "f":
            # A float64 limit, since a narrower float would round it.
            is_whole = (np.abs(values) <= np.float64(_MAX_FLOAT)) & (values == np.trunc(values))
            if is_whole.all():
                return values.astype(I64)
            index = int(is_whole.argmin())
            raise TilewrightError(f"{place(index)}: {self._not_whole(values.flat[index])}")
        integers = values.ravel().tolist()
        if set(map(type, integers)) == {int} and values.dtype == object:
            return values
        for index, value in enumerate(integers):
            integers[index] = _integer(value)
            if integers[index] is None:
                raise TilewrightError(f"{place(index)}: {self._not_whole(value)}")
        return np.array(integers, object).reshape(values.shape)

    def _not_whole(self, value: object) -> str:
        if isinstance(value, float | np.floating) and _MAX_FLOAT < abs(float(value)) < np.inf:
            if self.system == INT32:
                return self._too_wide(value)
            return (
                f"{value} is a float beyond 2^53, so it may have been rounded already. "
                "Give the values as integers or as text."
            )
        return f"{shown_number(value)} is not a whole number. Round or rescale the data first."

    def _too_wide(self, value: object) -> str:
        shown = shown_number(value)
        if self.system.modulus is None:
            bits = _MAX_CLAIM_BITS if self._claim else MAX_EXACT_BITS
            return (
                f"{shown} is over the {bits:,} bits that `arithmetic: exact` takes. Set a `modulus` instead."
            )
        if not self.system.wraps:
            return (
                f"{shown} is not a residue from 0 to {shown_modulus(self.system.modulus - 1)}, so it cannot "
                "be part of the product. Check `modulus`, or reduce the claim."
            )
        least, greatest = limits(self.dtype)
        wider = "`arithmetic: int64`, " if self.system == INT32 else ""
        return (
            f"{shown} is not a whole number from {least} to {greatest}. For wider values, set "
            f"{wider}`arithmetic: exact` or a `modulus` (in a command, --arithmetic or --modulus)."
        )


def with_validator(
    system: NumberSystem, read: Callable[[SystemValidator], Result], *, claim: bool = False
) -> tuple[Result, SystemValidator]:
    """Call `read` until the elements are just wide enough, so that equal values get equal digests."""
    dtype = I32
    while True:
        validator = SystemValidator(system, claim=claim, dtype=dtype)
        try:
            return read(validator), validator
        except TooNarrowError as wider:
            dtype = wider.dtype


def _integer(value: object) -> int | None:
    if isinstance(value, float | np.floating) and not abs(float(value)) <= _MAX_FLOAT:
        return None
    with suppress(TypeError, ValueError, ArithmeticError):
        if (integer := int(value)) == value:  # type: ignore[call-overload]
            return int(integer)
    return None


def _residues(integers: Elements, modulus: int, least: int, greatest: int) -> Elements:
    """From 0 to modulus − 1, in some integer type. `least` and `greatest` are those of the integers."""
    if modulus > MAX_WORD_MODULUS:
        if -modulus <= least and greatest < modulus:
            return add_where_negative(convert(integers, narrowest_type(0, modulus - 1)), modulus)
        return convert(integers, OBJECT) % modulus
    if integers.dtype.kind in "OV":
        return convert(convert(integers, OBJECT) % modulus, U64)
    if modulus == MAX_WORD_MODULUS:
        return convert(integers, U64)
    is_unsigned = integers.dtype.kind == "u" and integers.itemsize == U64.itemsize
    if modulus >= 1 << 63 and not is_unsigned:
        return convert(convert(integers, U64) + (integers < 0) * np.uint64(modulus), U64)
    is_narrow = np.can_cast(integers.dtype, I32) and modulus < 1 << 31
    integers = convert(integers, U64 if is_unsigned else I32 if is_narrow else I64)
    # NumPy divides by a constant far quicker than it takes a remainder.
    multiples: Elements = integers // modulus
    multiples *= modulus
    return np.subtract(integers, multiples, out=multiples)
