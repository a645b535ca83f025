"""A residue number system in which every product is one of int16 matrices with int32 sums.

A sum x is known modulo 2^32, as r, and modulo small odd numbers m with product M. The left operand is
scaled by (M/m)⁻¹ as it is reduced, so that the unreduced int32 sums y satisfy

    x = Σ y·(M/m) + q·M.

The moduli are just enough for q to fit an int32. Then q = (r − Σ y·(M/m))·M⁻¹ modulo 2^32, so r is worth a
full 32 bits and nothing is estimated.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import gcd, isqrt, prod

from tilewright.arithmetic.elements import ElementType
from tilewright.gemm.kernel.combining import Combination
from tilewright.gemm.kernel.residues import Moduli

_INT32_MAX = 2**31 - 1


@dataclass(frozen=True)
class ModuliBatch:
    """Moduli that are processed together: how each operand is reduced, and how the planes are combined."""

    left: Moduli
    right: Moduli
    combination: Combination


@lru_cache(64)
def choose_moduli(greatest_term: int, depth: int, greatest_modulus: int) -> tuple[int, ...] | None:
    """The moduli for sums of `depth` terms, or None if too few are small enough for that depth."""
    greatest_half = min(isqrt(_INT32_MAX // depth), (greatest_modulus - 1) // 2)
    candidates = iter(range(2 * greatest_half + 1, 1, -2))
    moduli: list[int] = []
    product, room = 1, _INT32_MAX
    while greatest_term * depth > room * product:
        modulus = next((each for each in candidates if gcd(each, product) == 1), None)
        if modulus is None:
            return None
        moduli.append(modulus)
        product *= modulus
        room -= depth * (modulus // 2) ** 2 // modulus + 1
    return tuple(moduli)


@lru_cache(4)
def moduli_batches(
    moduli: tuple[int, ...], at_once: int, dtype: ElementType, modulus: int | None
) -> list[ModuliBatch]:
    """Batches keep few planes in memory at once. The last batch also adds q·M."""
    product, found = prod(moduli), []
    for start in range(0, max(1, len(moduli)), at_once):
        chosen, is_last = moduli[start : start + at_once], start + at_once >= len(moduli)
        cofactors = [product // each for each in chosen]
        scale = pow(product, -1, 2**32) if is_last else 1
        mix = [scale, *(-scale * cofactor for cofactor in cofactors)]
        left = tuple((each, pow(product // each, -1, each)) for each in chosen)
        right = tuple((each, 1) for each in chosen)
        weights = [product if is_last else 0, *cofactors]
        found.append(ModuliBatch(left, right, Combination.of(mix, weights, dtype, modulus)))
    return found
