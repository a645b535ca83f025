"""Sums by their residues modulo 2^16 and primes below 2^12, for the kernel that multiplies pairs of int16.

With M the product of the moduli, the left factors are multiplied by (M/m)⁻¹ as they are reduced modulo m. The
residues y of a sum then give it as Σ y·(M/m) − q·M, where q is the integer nearest to Σ y/m.
"""

from functools import cache, lru_cache
from itertools import islice
from math import isqrt, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import I32, Elements
from tilewright.native.vectors import VectorUnit
from tilewright.replay.kernel import MOST_MODULI, SLAB_DEPTH, compiled, take_pairs

PAIR_MODULUS = 1 << 16  # An int32 sum that wraps is still right modulo this.
LEAST_PAIRED_DEPTH = 16  # So the zero that fills an odd depth takes little room.
_GREATEST_HALF = isqrt((2**31 - 1) // (2 * SLAB_DEPTH))  # A slab's sum of such residues fits int32.


class Pass(NamedTuple):
    """A product of residues: of left·`factor`, and of the right operand's, or of one `byte` of those."""

    modulus: int
    factor: int = 1
    byte: int | None = None


@cache
def _all_moduli() -> list[int]:
    odd = range(2 * _GREATEST_HALF + 1, 2, -2)
    primes = (each for each in odd if all(each % other for other in range(3, isqrt(each) + 1, 2)))
    return [PAIR_MODULUS, *islice(primes, MOST_MODULI - 1)]


@cache
def moduli_for(bits: int) -> tuple[int, ...]:
    """Enough for sums below 2^bits in magnitude, with a margin for the rounding of q."""
    count, product = 0, 1
    while product < 65 << bits >> 5:
        count, product = count + 1, product * _all_moduli()[count]
    return tuple(_all_moduli()[:count])


@lru_cache(16)
def passes_for(moduli: tuple[int, ...]) -> list[Pass]:
    product = prod(moduli)
    return [Pass(each, pow(product // each, -1, each)) for each in moduli]


def own_passes(modulus: int) -> list[Pass]:
    """For a product modulo at most 2^16, which needs no other moduli. Larger residues go a byte at a time."""
    if modulus // 2 <= _GREATEST_HALF or PAIR_MODULUS % modulus == 0:
        return [Pass(modulus)]
    return [Pass(modulus, 1, 0), Pass(modulus, 256, 1)]


@lru_cache(16)
def weights_for(
    moduli: tuple[int, ...], base: int, limbs: int
) -> tuple[NDArray[np.float64], NDArray[np.uint32]]:
    """Each 1/m, and the limbs of each M/m and lastly of −M, all modulo `base`."""
    product = prod(moduli)
    weights = [*(product // each for each in moduli), -product]
    words = b"".join((weight % base).to_bytes(4 * limbs, "little") for weight in weights)
    return 1 / np.array(moduli, float), np.frombuffer(words, "<u4")


class PairTaker:
    """Takes residues from stacks of matrices into one buffer, which each call overwrites.

    An int32 of the result has two: of term k, and of the term half the depth further on.
    """

    def __init__(self, unit: VectorUnit, most_values: int, word_bytes: int) -> None:
        """`word_bytes` is the most that `load` gets of a value."""
        self._unit = unit
        most_pairs = (most_values + most_values // LEAST_PAIRED_DEPTH) // 2
        self._word_buffer = np.empty(2 * most_pairs * (word_bytes // 4), I32)
        self._pair_buffer = np.empty(most_pairs, I32)

    def take_small(self, values: Elements, axis: int) -> NDArray[np.int32]:
        """Values that fit int16, as they are. `axis` is that of k."""
        pairs = self._pairs_for(values, axis)
        _split(values, axis, *np.moveaxis(pairs[..., None].view("<i2"), -1, 0))
        return pairs

    def load(self, values: Elements, bits: int, axis: int) -> None:
        """Sorts the values' 32-bit words into planes, for `take`. `bits` include the sign."""
        count = min(-(-bits // 32), values.itemsize // 4)
        self._is_signed, self._pairs = values.dtype.kind != "u", self._pairs_for(values, axis)
        self._words = self._word_buffer[: 2 * count * self._pairs.size].reshape(count, 2, *self._pairs.shape)
        words = np.moveaxis(values[..., None].view(I32)[..., :count], -1, 0)
        _split(words, 1 + axis, self._words[:, 0], self._words[:, 1])

    def take(self, modulus: int, factor: int = 1, byte: int | None = None) -> NDArray[np.int32]:
        """The residues of least magnitude, of the values times `factor`, or a signed byte of each."""
        weights = _word_weights(modulus, factor, len(self._words), self._is_signed)
        addresses = (each.ctypes.data for each in (self._pairs, self._words, weights))
        carry, up, down = {None: (0, 0, 0), 0: (0, 24, 24), 1: (128, 0, 8)}[byte]
        compiled(take_pairs, self._unit)(
            *addresses, len(self._words), self._pairs.size, modulus, carry, up, down
        )
        return self._pairs

    def _pairs_for(self, values: Elements, axis: int) -> NDArray[np.int32]:
        shape = [-(-size // 2) if index == axis else size for index, size in enumerate(values.shape)]
        return self._pair_buffer[: prod(shape)].reshape(shape)


def _split(values: Elements, axis: int, first: Elements, second: Elements) -> None:
    """Copies the two halves along an axis. A zero fills the second if it is shorter."""
    values, first, second = (each.swapaxes(0, axis) for each in (values, first, second))
    rest = len(values) - len(first)
    first[...], second[:rest], second[rest:] = values[: len(first)], values[len(first) :], 0


@lru_cache(512)
def _word_weights(modulus: int, factor: int, count: int, is_signed: bool) -> NDArray[np.float64]:
    """What each word's place is worth, and lastly what it is worth when the top word is negative."""
    places = [*(1 << 32 * index for index in range(count)), -is_signed << 32 * count]
    return np.array([place * factor % modulus for place in places], float)
