"""Small products with errors that have no cause."""

import numpy as np
from support.checks import subject_of, truth
from support.layers import requantization

from tilewright.arithmetic.layer import ROUNDINGS
from tilewright.arithmetic.systems import EXACT, INT32, NumberSystem

_SYSTEMS = [INT32] * 5 + [EXACT, NumberSystem(2), NumberSystem(251)]


def random_error(store, seed):
    """Flipped bits, noise or stray values, in one element, a few, or up to all."""
    random = np.random.default_rng(seed)
    rows, depth, columns = random.choice([1, 2, 3, 4, 8, 16], 3)
    system, size = random.choice(_SYSTEMS), random.choice([2, 8, 128])
    a, b = (
        random.integers(-size * random.integers(2), size, shape)
        for shape in [(rows, depth), (depth, columns)]
    )
    offsets, how = {"left_zero": random.choice([0, 0, 3]), "bias": random.choice([0, 1]) * b[0]}, None
    if system == INT32 and random.random() < 0.6:
        scale = random.choice([0.5, 0.25, 30 / size**2, 300 / size**2]) * random.choice([1, 0.7], columns)
        how = requantization(
            scale, 0, "int8", random.choice(ROUNDINGS), random.choice([None, None, 1]) and (0, 127)
        )
    right = truth(a, b, system, how, **offsets).astype(int)
    bits = 8 if how else 32 if system in (INT32, EXACT) else system.modulus.bit_length()
    claim = right.copy()
    while (claim == right).all():
        places = random.choice(right.size, random.choice([1, 1, 2, 3, 8, right.size]))
        values, count = claim.flat[places], len(places)
        claim.flat[places] = [
            values ^ 1 << random.integers(bits, size=count),
            values ^ 1 << random.integers(bits),
            values + random.choice([-1, 1], count),
            values + random.integers(-99, 100, count),
            random.integers(2**bits, size=count),
            random.integers(-9, 10, count),
        ][random.integers(6)]
        is_residue = system not in (INT32, EXACT)
        claim = claim % system.modulus if is_residue else claim.astype(f"int{bits}").astype(int)
    return subject_of(store, a, b, claim, system, how, offsets)
