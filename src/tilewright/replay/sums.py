"""The sums of one tile, in any number system.

Products go into int32 words while a bound shows that those hold them, or in int32 always. Others are taken
digit by digit into limbs: planes of int64 that each stand for 32 bits, and are carried only when read. Where
that would cost more, they go into planes of residues.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import I32, I64, OBJECT, U64, Elements, convert
from tilewright.arithmetic.systems import INT32, NumberSystem
from tilewright.native import emit
from tilewright.native.vectors import VectorUnit, host_unit
from tilewright.replay.digits import DigitTaker, digit_widths, signed_bits
from tilewright.replay.effort import Bits, effort_in_digits, effort_in_pairs, effort_in_words
from tilewright.replay.kernel import (
    LIMB_MASK,
    SLAB_BYTES,
    SLAB_DEPTH,
    add_pairs_to_residues,
    add_pairs_to_words,
    add_sparse_to_words,
    add_to_limbs,
    add_to_words,
    compiled,
    take_remainders,
    weigh_residues,
)
from tilewright.replay.residues import (
    LEAST_PAIRED_DEPTH,
    PAIR_MODULUS,
    PairTaker,
    Pass,
    moduli_for,
    own_passes,
    passes_for,
    weights_for,
)

_WORD_LIMIT = 1 << 31
_ADDITIONS_PER_CARRY = 1 << 30  # Each is less than 2^32, so a limb could take twice as many.
# Passing over zeros pays when under one value in 16 is another, and a right row is long enough.
_SPARSE_SHARE = 16
_LEAST_SPARSE_COLUMNS = 64
_SAMPLED_ROWS = 16
_WEIGHED_BITS = 21  # Weighing residues adds less than 2^21 times a weight.


class Layout(NamedTuple):
    """What the sums of a product of this depth need. They are kept modulo 2^(32·limbs). int32 has none."""

    system: NumberSystem
    limbs: int
    depth: int
    left_itemsize: int
    right_itemsize: int

    @property
    def has_small_modulus(self) -> bool:
        return (self.system.modulus or _WORD_LIMIT) <= PAIR_MODULUS

    @property
    def planes(self) -> int:
        """Of residues. True integers in int32 are mostly small, so their room is better spent on the tile."""
        are_words = self.system.modulus is None and self.left_itemsize == self.right_itemsize == I32.itemsize
        if self.system.wraps or self.has_small_modulus or are_words:
            return 0
        return len(moduli_for(32 * self.limbs - 1))

    @property
    def sum_bytes(self) -> int:
        return 4 + 8 * self.limbs + 2 * self.planes

    def word_bytes(self, itemsize: int) -> int:
        """For each value of a panel whose residues are taken."""
        return itemsize if self.planes or self.has_small_modulus else 0

    def scratch_bytes(self, itemsize: int) -> int:
        """For each value of a panel: its words, its half of a pair, and its digit."""
        paired = self.word_bytes(itemsize) + 2
        return paired + -(-paired // LEAST_PAIRED_DEPTH) + 4 * bool(self.limbs)


class Sums:
    """Buffers for tiles of `most_sums` elements, and for panels of `most_left` and `most_right` values."""

    def __init__(
        self, layout: Layout, most_sums: int, most_left: int, most_right: int, unit: VectorUnit | None = None
    ) -> None:
        self._layout, self._system = layout, layout.system
        self._unit = unit or host_unit()
        self._slab = np.zeros(SLAB_BYTES, np.uint8)
        self._word_buffer = np.empty(most_sums, I32)
        self._limb_buffer = np.empty((layout.limbs, most_sums), I64)
        self._residue_buffer = np.empty((layout.planes, most_sums), np.uint16)
        self._left_digits = DigitTaker(self._unit, most_left if layout.limbs else 0)
        self._right_digits = DigitTaker(self._unit, most_right if layout.limbs else 0)
        self._left_pairs = PairTaker(self._unit, most_left, layout.word_bytes(layout.left_itemsize))
        self._right_pairs = PairTaker(self._unit, most_right, layout.word_bytes(layout.right_itemsize))

    def start(self, rows: int, columns: int) -> None:
        """Begin a tile, with all its sums zero."""
        self._words = self._word_buffer[: rows * columns].reshape(rows, columns)
        self._words.fill(0)
        self._limbs = self._limb_buffer[:, : rows * columns].reshape(-1, rows, columns)
        self._residues = self._residue_buffer[:, : rows * columns].reshape(-1, rows, columns)
        self._word_bound = self._limb_additions = 0
        self._moduli: tuple[int, ...] = ()

    def add(self, left: Elements, right: Elements) -> None:
        """Add the products of two stacks of matrices with contiguous rows, one below another."""
        if self._system == INT32:
            if not (_is_zero(left) or _is_zero(right)):
                self._add_words(left, right)
            return
        bits = left_bits, right_bits = signed_bits(left), signed_bits(right)
        if not (left_bits and right_bits):
            return
        bound = left.shape[2] << left_bits + right_bits - 2
        if bound < _WORD_LIMIT:
            self._prepare_words(bound)
            self._add_words(
                self._left_digits.take(left, 32, 0, 32), self._right_digits.take(right, 32, 0, 32)
            )
        elif not self._adds_residues(left, right, bits):
            self._add_digits(left, right, left_bits, right_bits)

    def values(self, part: tuple[slice, slice]) -> Elements:
        """Some sums as the number system has them. True integers come in any type that holds them."""
        words, modulus = self._words[part], self._system.modulus
        if not (self._limb_additions or self._moduli):
            is_reduced = modulus is None or self._word_bound < modulus or modulus >= _WORD_LIMIT
            return convert(words if is_reduced else words % modulus, self._system.dtype or I32)
        if self._limb_additions:
            limbs = self._limbs[:, *part].copy()
        else:
            limbs = np.zeros((self._weighed_limbs(), *words.shape), I64)
        limbs[0] += words
        self._weigh(self._residues[:, *part], limbs)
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
        write = add_sparse_to_words if is_sparse else add_to_words
        is_large = effort_in_pairs(left, right, (16, 16), 1, self._unit) < effort_in_words(left, right)
        if is_large and not is_sparse and _fit_int16(left, right):
            left, right = self._left_pairs.take_small(left, 2), self._right_pairs.take_small(right, 1)
            write = add_pairs_to_words
        compiled(write, self._unit)(self._words.ctypes.data, *self._arguments(left, right))

    def _prepare_words(self, bound: int) -> None:
        if self._word_bound + bound >= _WORD_LIMIT:
            self._prepare_limbs(1)
            self._limbs[0] += self._words
            self._words.fill(0)
            self._word_bound = 0
        self._word_bound += bound

    def _adds_residues(self, left: Elements, right: Elements, bits: Bits) -> bool:
        """Adds the product, unless digits would cost less."""
        rival = effort_in_digits(left, right, bits)
        if (modulus := self._system.modulus) and self._layout.has_small_modulus:
            passes = own_passes(modulus)
            if effort_in_pairs(left, right, bits, len(passes), self._unit) > rival:
                return False
            self._add_passes(left, right, bits, [(each, self._words) for each in passes])
            self._word_bound = modulus - 1
            return True
        # The moduli would do for a whole sum of such terms, so they change only when wider ones come.
        needed = moduli_for(min(sum(bits) - 2 + self._layout.depth.bit_length(), 32 * self._layout.limbs - 1))
        moduli = max(self._moduli, needed, key=len)
        if not self._layout.planes or effort_in_pairs(left, right, bits, len(moduli), self._unit) > rival:
            return False
        if moduli != self._moduli:
            if self._moduli:
                self._prepare_limbs(1 << _WEIGHED_BITS)
                self._weigh(self._residues, self._limbs)
            self._moduli = moduli
            self._residues[: len(moduli)] = 0
        self._add_passes(left, right, bits, list(zip(passes_for(moduli), self._residues, strict=False)))
        return True

    def _add_passes(
        self, left: Elements, right: Elements, bits: Bits, passes: list[tuple[Pass, Elements]]
    ) -> None:
        self._left_pairs.load(left, bits[0], 2)
        self._right_pairs.load(right, bits[1], 1)
        for (modulus, factor, byte), sums in passes:
            pairs = self._left_pairs.take(modulus, factor), self._right_pairs.take(modulus, byte=byte)
            add = compiled(add_pairs_to_residues, self._unit, emit.I32 if sums.dtype == I32 else emit.I16)
            add(modulus, sums.ctypes.data, *self._arguments(*pairs))

    def _weighed_limbs(self) -> int:
        """Under a modulus the weights are reduced, so the sums that they give are little wider than it."""
        modulus = self._system.modulus
        return (modulus << _WEIGHED_BITS).bit_length() // 32 + 1 if modulus else self._layout.limbs

    def _weigh(self, residues: Elements, limbs: NDArray[np.int64]) -> None:
        """Adds to the limbs what the residues stand for."""
        if self._moduli:
            modulus = self._system.modulus
            count = -(-modulus.bit_length() // 32) if modulus else len(limbs)
            tables = weights_for(self._moduli, modulus or 1 << 32 * count, count)
            compiled(weigh_residues, self._unit)(
                *(each.ctypes.data for each in (limbs, residues, *tables)),
                count,
                *(stride // limbs.itemsize for stride in limbs.strides[:2]),
                len(self._moduli),
                *(stride // residues.itemsize for stride in residues.strides[:2]),
                *residues.shape[1:],
            )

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
        remainders = np.zeros(limbs.shape[1:], U64)
        constants = np.frombuffer((modulus | 2**128 // modulus << 128).to_bytes(32, "little"), U64)
        addresses = (each.ctypes.data for each in (remainders, limbs, constants))
        compiled(take_remainders, self._unit)(*addresses, len(limbs), remainders.size)
        return remainders


def _carry(limbs: NDArray[np.int64]) -> None:
    for index in range(len(limbs) - 1):
        limbs[index + 1] += limbs[index] >> 32
    limbs &= LIMB_MASK


def _fit_int16(left: Elements, right: Elements) -> bool:
    """A first row often tells."""
    return all(signed_bits(each) <= 16 for each in (left[0, 0], right[0, 0], left, right))


def _is_zero(panel: Elements) -> bool:
    return not panel[0, 0].any() and not np.count_nonzero(panel)
