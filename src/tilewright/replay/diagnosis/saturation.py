"""Saturation: of the finished values, of the accumulator at every step, or of each pair of products."""

from collections.abc import Callable, Iterator
from functools import partial
from math import isqrt

import numpy as np

from tilewright.arithmetic.elements import I32, I64, Elements, convert, is_wide, limits, words_of
from tilewright.arithmetic.systems import INT32
from tilewright.replay.areas import Rectangle, piece_length, spans
from tilewright.replay.diagnosis.case import Case, Cause
from tilewright.replay.diagnosis.pattern import side_by_side
from tilewright.replay.overflow import in_true_integers
from tilewright.replay.product import Product
from tilewright.replay.tiles import TileSize
from tilewright.replay.values import differ

_LEAST_CLIPPED = 8  # For a limit that is not that of a word.
_ACCUMULATOR_BITS = (16, 24, 32)
_LEAST_ACCUMULATOR_BITS = 8
_TERMS_AT_ONCE = (1, 2, 4, 8, 16, 32, 64)
_LARGEST_STEPWISE_VOLUME = 1 << 33  # These sums are taken a term at a time, at about 2 ns each.
_LEAST_STEP_COST = 1 << 17
_SIDE = isqrt(piece_length(I64))

_Limits = tuple[int, int]


def saturated_result(case: Case) -> Cause | None:
    """The limits are the claim's own extremes."""
    system, (least, greatest) = case.product.system, case.pattern.claim_range
    if (system.modulus and not system.wraps) or not limits(I64)[0] <= least <= greatest <= limits(I64)[1]:
        return None
    is_constant = least == greatest
    low = least if case.pattern.wrong_range[0] == least and not (is_constant and least > 0) else None
    high = greatest if case.pattern.wrong_range[1] == greatest and not (is_constant and least <= 0) else None
    is_plausible = all(_is_word_limit(each) for each in (low, high) if each is not None) or (
        not is_constant and case.errors.total >= _LEAST_CLIPPED
    )
    if not is_plausible or any(sample.found not in (low, high) for sample in case.pattern.samples):
        return None
    held = limits(I64)[0] if low is None else low, limits(I64)[1] if high is None else high
    pairs = side_by_side(case.expected, case.claim)
    is_so = not any(differ(_clipped(right, held), found).any() for _, right, found in pairs)
    if not is_so and system.wraps and not case.product.layer.requantize:
        exact = in_true_integers(case.product, case.subject.reduced)
        is_so = case.is_explained_by(exact, lambda sums, _: _clipped(sums, held))
    return _cause("result", "The values", low, high) if is_so else None


def saturated_part(case: Case) -> Cause | None:
    """At a word's limits, in the wrong elements only."""
    least, greatest = case.pattern.wrong_range
    low, high = least if least < 0 else None, greatest if greatest > 0 else None
    ends = [each for each in (low, high) if each is not None]
    if (
        not ends
        or case.errors.total < 2
        or not all(_is_word_limit(each) and abs(each) < 1 << 63 for each in ends)
    ):
        return None
    held = low or limits(I64)[0], high or limits(I64)[1]
    is_so = case.holds_where_wrong(lambda right, found: ~differ(_clipped(right, held), found))
    return _cause("result", "The wrong values, though not all others,", low, high) if is_so else None


def saturated_sums(case: Case) -> Cause | None:
    """Limits that need not show in the claim, so that the usual ones are tried too."""
    product, (least, greatest) = case.product, case.pattern.claim_range
    if product.system != INT32:
        return None
    exact = in_true_integers(product, case.subject.reduced)
    shown_bits = [] if product.layer.requantize else [max(greatest, ~least).bit_length() + 1]
    for bits in dict.fromkeys([*shown_bits, *_ACCUMULATOR_BITS]):
        held = -(1 << bits - 1), (1 << bits - 1) - 1
        if product.layer.requantize and case.is_explained_by(exact, partial(_requantized, product, held)):
            return _cause("sums", "Before they were requantized, the sums", *held)
        for step in _TERMS_AT_ONCE if bits >= _LEAST_ACCUMULATOR_BITS else ():
            if _is_explained_stepwise(case, partial(_accumulated, exact, held, step)):
                when = "Term by term" if step == 1 else f"After every {step} terms"
                return _cause("accumulator", f"{when}, the running sums", *held)
    if _is_explained_stepwise(case, partial(_in_pairs, product)):
        return _cause("pairs", "As in x86's PMADDUBSW, the sums of two neighbouring products", -32768, 32767)
    return None


def _cause(stage: str, what: str, low: int | None, high: int | None) -> Cause:
    ends = " and ".join(str(each) for each in (low, high) if each is not None)
    return Cause(
        "saturated", f"{what} were saturated at {ends}.", {"limits": [low, high], "saturation": stage}
    )


def _is_word_limit(value: int) -> bool:
    return abs(value) >= 127 and any(each.bit_count() == 1 for each in (abs(value) + 1, max(0, -value)))


def _clipped(values: Elements, held: _Limits) -> Elements:
    narrow = convert(values, I64)
    if is_wide(values.dtype):
        beyond = np.where(words_of(values)[..., -1].view(I64) < 0, *held)
        narrow = np.where(differ(narrow, values), beyond, narrow)
    return narrow.clip(*held)


def _requantized(product: Product, held: _Limits, sums: Elements, area: Rectangle) -> Elements:
    return product.finish(_clipped(sums, held), area)


def _is_explained_stepwise(case: Case, sums_of: Callable[[Rectangle], Elements]) -> bool:
    product, whole = case.product, Rectangle.whole(case.claim.shape)

    def explains(area: Rectangle) -> bool:
        return not differ(product.finish(sums_of(area).astype(I32), area), case.claim.read(area)).any()

    places = (Rectangle(row, row + 1, column, column + 1) for row, column, _, _ in case.pattern.samples[:4])
    return (
        max(whole.size, _LEAST_STEP_COST) * product.stacking.depth <= _LARGEST_STEPWISE_VOLUME
        and all(map(explains, places))
        and all(map(explains, TileSize(_SIDE, _SIDE, 0, 0).cover(whole, product.paired.rows)))
    )


def _accumulated(exact: Product, held: _Limits, step: int, area: Rectangle) -> Elements:
    sums: Elements = np.zeros(area.shape, I64) + exact.layer.bias.at(area.columns, exact.matrices(area))
    for left, right in _panels(exact, area):
        for k in range(0, len(right), step):
            sums += left[:, k : k + step] @ right[k : k + step]
            np.minimum(np.maximum(sums, held[0], out=sums), held[1], out=sums)
    return sums


def _in_pairs(product: Product, area: Rectangle) -> Elements:
    """The instruction takes the operands as they are, and zero points are allowed for afterwards."""
    raw = Product(product.left, product.right, product.system, product.stacking)
    sums: Elements = np.zeros(area.shape, I64) + product.layer.bias.at(area.columns, product.matrices(area))
    for (left, right), factors in zip(_panels(raw, area), _panels(product, area), strict=True):
        sums += factors[0] @ factors[1]
        for k in range(0, len(right), 2):
            pair = left[:, k : k + 2] @ right[k : k + 2]
            sums += np.minimum(np.maximum(pair, -32768), 32767) - pair
    return sums


def _panels(product: Product, area: Rectangle) -> Iterator[tuple[Elements, Elements]]:
    step = max(_TERMS_AT_ONCE)
    for first, end in spans(0, product.stacking.depth, step * max(1, _SIDE**2 // (step * max(area.shape)))):
        left, right = product.factor_areas(area, first, end)
        yield convert(product.left_factor.read(left), I64), convert(product.right_factor.read(right), I64)
