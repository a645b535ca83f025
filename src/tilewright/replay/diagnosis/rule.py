"""The one rule by which a fault is named: it gives every wrong element, and chance would not have.

Evidence is counted in bits, as the logarithm of the odds against random errors that fit the fault as well.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from math import lgamma, log, log2
from typing import NamedTuple, TypeVar

import numpy as np

from tilewright.arithmetic.elements import Elements
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis.case import Claim, Fault
from tilewright.replay.product import Product
from tilewright.replay.sweep import Pieces, sweep
from tilewright.replay.values import differ
from tilewright.replay.verdict import bands_around

Result = TypeVar("Result")

_LEAST_EVIDENCE = 15
_SMALL_VALUE_BITS = 5
_LARGEST_AREA_FOR_LOCAL_FAULTS = 1 << 20  # Beyond it, they are only tried around the wrong elements.


class Suspect(NamedTuple):
    """`limits` are those of a clamp through which the fault's values pass."""

    claim: Claim
    fault: Fault
    limits: tuple[int, int] | None = None


class _RefutedError(Exception):
    """Stops every lane at the first element that contradicts a fault."""


def named_fault(suspects: Iterable[Suspect]) -> Fault | None:
    """The first that passes the rule and gives the whole claim, or else the first that passes."""
    first = None
    for suspect in suspects:
        counts, fault = tally(suspect), suspect.fault
        if counts and _evidence(suspect, counts) >= _LEAST_EVIDENCE:
            if not (counts["spared"] or fault.region):
                return fault
            first = first or fault
    return first


def tally(suspect: Suspect) -> Counter[str] | None:
    """Counts of the elements that bear on a fault, or None if one contradicts it."""
    claim, fault, _ = suspect
    row, column, _, _ = claim.pattern.samples[0]
    is_large = claim.whole.size > _LARGEST_AREA_FOR_LOCAL_FAULTS
    areas = bands_around(claim.errors) if fault.is_local and is_large else [claim.whole]

    def count(pieces: Pieces) -> Counter[str]:
        return sum((_counted(suspect, *piece) for piece in pieces), Counter())

    try:
        evaluate(claim, fault, [Rectangle(row, row + 1, column, column + 1)], count)
        return sum(evaluate(claim, fault, areas, count), Counter())
    except _RefutedError:
        return None


def evaluate(
    claim: Claim, fault: Fault, areas: list[Rectangle], consume: Callable[[Pieces], Result]
) -> list[Result]:
    """Hands a fault's values to `consume`, in any number of shares."""
    computed, finish = fault.computed, fault.finish or (lambda values, _: values)

    def finished(pieces: Pieces) -> Result:
        return consume((piece, finish(values, piece)) for piece, values in pieces)

    if isinstance(computed, Product):
        return [result for area in areas for result in sweep(computed, area, claim.budget, finished)]
    return [finished(computed.pieces(area)) for area in areas]


def _counted(suspect: Suspect, area: Rectangle, values: Elements) -> Counter[str]:
    claim, fault, limits = suspect
    right, found = claim.expected.read(area), claim.found.read(area)
    is_inside = np.broadcast_to(fault.region(area) if fault.region else True, area.shape)
    is_wrong, is_missed = differ(right, found), differ(values, found)
    is_spared = is_missed & is_inside
    if (is_wrong & (is_missed | ~is_inside)).any() or (is_spared.any() and not fault.is_local):
        raise _RefutedError
    flags = {"wrong": is_wrong, "spared": is_spared, "kept": is_inside & ~is_wrong & ~is_spared}
    if limits:
        # A saturated value fits many faults, so that it tells only at which limit it lies.
        is_low, is_high = found == limits[0], found == limits[1]
        flags |= {"low": is_wrong & is_low, "high": is_wrong & is_high & ~is_low}
        flags["kept"] &= ~(is_low | is_high)
    return Counter({name: int(np.count_nonzero(each)) for name, each in flags.items()})


def _evidence(suspect: Suspect, counts: Counter[str]) -> float:
    """What the fault foretells of the errors' places and values, less what was chosen to make it fit."""
    wrong, spared, low, high = (counts[name] for name in ("wrong", "spared", "low", "high"))
    places = _ways(wrong + spared + counts["kept"], wrong) - _ways(wrong + spared, wrong)
    values = sum(_surprises(suspect)) + _ways(wrong, low) + _ways(wrong - low, high)
    return places + values - log2(suspect.fault.choices)


def _surprises(suspect: Suspect) -> Iterator[float]:
    """For each sampled error, the bits of its likeliest origin: noise, flipped bits, or a stray value."""
    claim, fault, limits = suspect
    pattern, modulus = claim.pattern, claim.system.modulus
    for _, _, expected, found in pattern.samples:
        if limits and found in limits:
            continue
        error = abs(found - expected)
        noise = (min(error, abs(modulus - error)) if modulus else error).bit_length()
        flips = 1 + ((found ^ expected) & pattern.bits).bit_count() * log2(pattern.bits.bit_count())
        # A local fault is free to pass over errors of the other sign.
        yield max(0, min(noise, flips, max(found.bit_length(), _SMALL_VALUE_BITS)) - fault.is_local)


def _ways(count: int, chosen: int) -> float:
    """The logarithm of a binomial coefficient."""
    return (lgamma(count + 1) - lgamma(chosen + 1) - lgamma(count - chosen + 1)) / log(2)
