"""The sums of one tile, in any number system.

Products go into int32 words while a bound shows that those hold them, or in int32 always. Others are taken
digit by digit into limbs: planes of int64 that each stand for 32 bits, and are carried only when read.
"""

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import I32, I64, OBJECT, U64, Elements, convert
from tilewright.arithmetic.systems import INT32, NumberSystem
from tilewright.native.vectors import VectorUnit, host_unit
from tilewright.replay.digits import DigitTaker, digit_widths, signed_bits
from tilewright.replay.kernel import (
    LIMB_MASK,
    SLAB_BYTES,
    SLAB_DEPTH,
    add_sparse_to_words,
    add_to_limbs,
    add_to_words,
    compiled,
    take_remainders,
)

_WORD_LIMIT = 1 << 31
_ADDITIONS_PER_CARRY = 1 << 30  # Each is less than 2^32, so a limb could take twice as many.
# Passing over zeros pays when under one value in 16 is another, and a right row is long enough.
_SPARSE_SHARE = 16
_LEAST_SPARSE_COLUMNS = 64
_SAMPLED_ROWS = 16


class Sums:
    """Buffers for tiles of `most_sums` elements, and for panels of `most_left` and `most_right` values.

    Sums are kept modulo 2^(32·limbs). int32 has no limbs.
    """

    def __init__(
        self,
        system: NumberSystem,
        limbs: int,
        most_sums: int,
        most_left: int,
        most_right: int,
        unit: VectorUnit | None = None,
    ) -> None:
        self._system = system
        self._unit = unit or host_unit()
        self._slab = np.zeros(SLAB_BYTES, np.uint8)
        self._word_buffer = np.empty(most_sums, I32)
        self._limb_buffer = np.empty((limbs, most_sums), I64)
        self._left_digits = DigitTaker(self._unit, most_left if limbs else 0)
        self._right_digits = DigitTaker(self._unit, most_right if limbs else 0)

    def start(self, rows: int, columns: int) -> None:
        """Begin a tile, with all its sums zero."""
        self._words = self._word_buffer[: rows * columns].reshape(rows, columns)
        self._words.fill(0)
        self._limbs = self._limb_buffer[:, : rows * columns].reshape(-1, rows, columns)
        self._word_bound = self._limb_additions = 0

    def add(self, left: Elements, right: Elements) -> None:
        """Add the products of two stacks of matrices with contiguous rows, one below another."""
        if self._system == INT32:
            if not (_is_zero(left) or _is_zero(right)):
                self._add_words(left, right)
            return
        left_bits, right_bits = signed_bits(left), signed_bits(right)
        if not (left_bits and right_bits):
            return
        bound = left.shape[2] << left_bits + right_bits - 2
        if bound >= _WORD_LIMIT:
            self._add_digits(left, right, left_bits, right_bits)
            return
        if self._word_bound + bound >= _WORD_LIMIT:
            self._prepare_limbs(1)
            self._limbs[0] += self._words
            self._words.fill(0)
            self._word_bound = 0
        self._word_bound += bound
        self._add_words(self._left_digits.take(left, 32, 0, 32), self._right_digits.take(right, 32, 0, 32))

    def values(self, part: tuple[slice, slice]) -> Elements:
        """Some sums as the number system has them. True integers come in any type that holds them."""
        words, modulus = self._words[part], self._system.modulus
        if not self._limb_additions:
            is_reduced = modulus is None or modulus >= _WORD_LIMIT
            return convert(words if is_reduced else words % modulus, self._system.dtype or I32)
        limbs = self._limbs[:, *part].copy()
        limbs[0] += words
        _carry(limbs)
        if modulus and not (self._system.wraps or self._system.has_wide_residues):
            return convert(self._remainders(limbs, modulus), self._system.dtype or U64)
        halves = np.empty((*words.shape, len(limbs) + len(limbs) % 2), I32)
        halves[..., : len(limbs)] = np.moveaxis(limbs, 0, -1)
        if len(limbs) % 2:
            halves[..., -1] = halves[..., -2] >> 31
        sums = halves.view(I64 if len(limbs) <= 2 else f"V{4 * halves.shape[-1]}")[..., 0]
        if self._system.has_wide_residues:
            return convert(convert(sums, OBJECT) % modulus, self._system.dtype or U64)
        return sums

    def _add_words(self, left: Elements, right: Elements) -> None:
        sample = left[0, :: max(1, left.shape[1] // _SAMPLED_ROWS)]
        is_sparse = (
            right.shape[2] >= _LEAST_SPARSE_COLUMNS and _SPARSE_SHARE * np.count_nonzero(sample) < sample.size
        )
        add = compiled(add_sparse_to_words if is_sparse else add_to_words, self._unit)
        add(self._words.ctypes.data, *self._arguments(left, right))

    def _add_digits(self, left: Elements, right: Elements, left_bits: int, right_bits: int) -> None:
        # Where 64 bits are all that is wanted, a slab's sum may wrap.
        left_width, right_width = (32, 32) if self._system.wraps else digit_widths(left_bits, right_bits)
        add = compiled(add_to_limbs, self._unit)
        for left_bit in range(0, left_bits, left_width):
            left_digits = self._left_digits.take(left, left_bits, left_bit, left_width)
            for right_bit in range(0, min(right_bits, 32 * len(self._limbs) - left_bit), right_width):
                right_digits = self._right_digits.take(right, right_bits, right_bit, right_width)
                self._prepare_limbs(-(-left.shape[2] // SLAB_DEPTH))
                first, shift = divmod(left_bit + right_bit, 32)
                limbs = self._limbs[first:]
                plane = self._limb_buffer.shape[1]
                add(len(limbs), plane, shift, limbs.ctypes.data, *self._arguments(left_digits, right_digits))

    def _prepare_limbs(self, additions: int) -> None:
        if not self._limb_additions:
            self._limbs.fill(0)
        elif self._limb_additions > _ADDITIONS_PER_CARRY:
            for column in range(self._limbs.shape[2]):
                _carry(self._limbs[..., column])
            self._limb_additions = 1
        self._limb_additions += additions

    def _arguments(self, left: Elements, right: Elements) -> tuple[int, ...]:
        addresses = (each.ctypes.data for each in (left, right, self._slab))
        pitches = (stride // 4 for stride in (*left.strides[:2], *right.strides[:2]))
        return *addresses, *pitches, *left.shape, right.shape[2]

    def _remainders(self, limbs: NDArray[np.int64], modulus: int) -> Elements:
        remainders = np.empty(limbs.shape[1:], U64)
        constants = np.frombuffer((modulus | 2**128 // modulus << 128).to_bytes(32, "little"), U64)
        addresses = (each.ctypes.data for each in (remainders, limbs, constants))
        compiled(take_remainders, self._unit)(*addresses, len(limbs), remainders.size)
        return remainders


def _carry(limbs: NDArray[np.int64]) -> None:
    for index in range(len(limbs) - 1):
        limbs[index + 1] += limbs[index] >> 32
    limbs &= LIMB_MASK


def _is_zero(panel: Elements) -> bool:
    return not panel[0, 0].any() and not np.count_nonzero(panel)
