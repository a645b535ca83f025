"""A matrix together with what is known of its values, which decides the method of a product."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import U64, is_wide, limits, words_of
from tilewright.arithmetic.systems import MAX_WORD_MODULUS

# Integers of any type in rows that are contiguous, or a stack of such matrices. Other strides are free.
Matrix = NDArray[Any]

_CACHED_BYTES = 1 << 18
_PIECE_ELEMENTS = 1 << 12


class Factor(NamedTuple):
    """`least` and `greatest` bound the values, tightly if the operand `is_measured`.

    With a `modulus` the operand is centred: a residue above half of it is read as the negative number
    that it stands for, and the bounds are of what is read.
    """

    values: Matrix
    least: int
    greatest: int
    is_measured: bool = False
    modulus: int = 0

    @staticmethod
    def of(values: Matrix, modulus: int | None = None) -> "Factor":
        """Takes the bounds from the type, or from the modulus if there is one, without reading the values."""
        least, greatest = _limits(values.dtype)
        return Factor(values, 0, min(greatest, modulus - 1)) if modulus else Factor(values, least, greatest)

    @property
    def magnitude(self) -> int:
        return max(-self.least, self.greatest)

    @property
    def bits(self) -> int:
        """The width of a signed integer that holds every value."""
        return max(~self.least, self.greatest).bit_length() + 1

    def holding(self, values: Matrix) -> "Factor":
        """The same bounds for a subset or a rearrangement of the values."""
        return Factor(values, *self[1:])

    def part(self, *index: Any) -> "Factor":
        return self.holding(self.values[index])

    def measured(self, enough: int | None = None) -> "Factor":
        """Scans for tight bounds, and gives up at a magnitude above `enough`, where they would not help."""
        if self.is_measured:
            return self
        least = greatest = 0
        for low, high in (_wide_bounds if is_wide(self.values.dtype) else _bounds)(self.values):
            least, greatest = min(least, low), max(greatest, high)
            if enough is not None and max(-least, greatest) > enough:
                return self
        return Factor(self.values, least, greatest, True)

    def centred(self, modulus: int) -> "Factor":
        """Reads large residues as negative. That saves two bits per product, and far more for −1, 0 and 1.

        Wide residues are only measured, since kernels read them a word at a time.
        """
        if modulus > MAX_WORD_MODULUS:
            return self.measured()
        half = modulus // 2
        operand = self.measured(half)
        if not half < operand.greatest < modulus or operand.least < 0:
            return operand
        # A few values take longer to look at than to multiply.
        magnitude = half if self.values.size <= _PIECE_ELEMENTS else _centred_magnitude(self.values, modulus)
        # Of an even modulus, half is read as negative: modulo 2^16, say, all values then fit 16 bits.
        return Factor(self.values, -magnitude, min(magnitude, (modulus - 1) // 2), True, modulus)


_limits = cache(limits)


def stack_shape(values: Matrix) -> tuple[int, ...]:
    """(matrices, rows, columns), also of a single matrix."""
    return (1, *values.shape)[-3:]


def _bounds(values: Matrix) -> Iterator[tuple[int, int]]:
    """The bounds of one corner, which often ends the scan, and then of bands that fit in cache."""
    if values.size:
        corner = values.item(-1)
        yield corner, corner
        step = max(1, _CACHED_BYTES // values[:1].nbytes)
        for start in range(0, len(values), step):
            band = values[start : start + step]
            yield int(band.min()), int(band.max())


def _wide_bounds(values: Matrix) -> Iterator[tuple[int, int]]:
    """Bounds from the highest word that is not only sign extension. They may be up to twice too wide."""
    words = words_of(values).view(np.int64)
    for index in reversed(range(words.shape[-1])):
        pieces = zip(_pieces(words[..., index], np.int64), _pieces(words[..., -1], np.int64), strict=True)
        highest = max((int((word ^ top >> 63).view(U64).max()) for word, top in pieces), default=0)
        if highest or not index:
            bound = highest + 1 << 64 * index
            yield -bound, bound - 1
            return


def _centred_magnitude(residues: Matrix, modulus: int) -> int:
    """A bound, which is simply half the modulus once the values come near that."""
    half, magnitude = modulus // 2, 0
    for piece in _pieces(residues, U64):
        magnitude = max(magnitude, int(np.minimum(piece, np.uint64(modulus - 1) - piece).max()) + 1)
        if magnitude > half * 3 // 4:
            return half
    return magnitude


def _pieces(values: Matrix, dtype: Any) -> Iterator[Matrix]:
    """The values in small flat pieces, so that arithmetic on them needs little memory."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    walk: Any = np.nditer(
        values, flags, op_dtypes=dtype, order="C", casting="unsafe", buffersize=_PIECE_ELEMENTS
    )
    yield from walk
