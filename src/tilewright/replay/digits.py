"""Wide values as signed digits, so that the kernel can multiply them by the schoolbook method.

A digit is its bits read as a signed number, plus the top bit of the digit below (Booth's recoding). So each
can be taken by itself, and one of b bits lies between −2^(b−1) and 2^(b−1).
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import I32, I64, U64, Elements, is_wide, words_of
from tilewright.native.vectors import VectorUnit
from tilewright.replay.kernel import SLAB_DEPTH, compiled, take_digits

# The bits that two digits may have between them, for a slab's sum to stay within ±2^62.
_PAIR_BITS = 64 - (SLAB_DEPTH - 1).bit_length()


def signed_bits(values: Elements) -> int:
    """Enough bits for every value and its sign, or 0 if all are zero."""
    if not is_wide(values.dtype):
        least, greatest = int(values.min()), int(values.max())
        return max(greatest, ~least).bit_length() + 1 if least or greatest else 0
    words = words_of(values).view(I64)
    signs = words[..., -1] >> 63
    for index in reversed(range(words.shape[-1])):
        if highest := int((words[..., index] ^ signs).view(U64).max()):
            return 64 * index + highest.bit_length() + 1
    return int(signs.any())


@cache
def digit_widths(left_bits: int, right_bits: int) -> tuple[int, int]:
    """The widths that need the fewest products of digits. Only a value's sole digit may have 32 bits."""
    lefts, rights = (
        [width for width in range(1, 33) if width < 32 or bits <= 32] for bits in (left_bits, right_bits)
    )
    return min(
        ((left, right) for left in lefts for right in rights if left + right <= _PAIR_BITS),
        key=lambda widths: -(-left_bits // widths[0]) * -(-right_bits // widths[1]),
    )


class DigitTaker:
    """Takes digits from stacks of matrices into one buffer, which each call overwrites."""

    def __init__(self, unit: VectorUnit, most_values: int) -> None:
        self._unit = unit
        self._buffer = np.empty(most_values, I32)

    def take(self, values: Elements, bits: int, lowest_bit: int, width: int) -> NDArray[np.int32]:
        """`bits` is what `signed_bits` gave."""
        if values.dtype == I32 and bits <= width:
            return values
        size = values.itemsize
        carry = int(lowest_bit > 0)
        word = min((lowest_bit - carry) // 32, max(0, size // 4 - 2))
        offset = lowest_bit - carry - 32 * word
        spare = 64 - offset - width - carry
        mask = (1 << 64 - offset) - 1 if spare < 0 and values.dtype.kind == "u" else -1
        digits = self._buffer[: values.size].reshape(values.shape)
        compiled(take_digits, self._unit)(
            digits.ctypes.data,
            values.ctypes.data + 4 * word,
            size // 4,
            *(stride // size for stride in values.strides[:2]),
            *values.shape,
            max(0, spare),
            max(0, spare) + offset,
            mask,
            carry,
        )
        return digits
