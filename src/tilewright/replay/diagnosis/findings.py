"""What holds for every wrong element, and is worth a sentence although it is none of the named causes."""

import numpy as np

from tilewright.arithmetic.elements import I64, OBJECT, Elements, convert
from tilewright.arithmetic.layer import ZERO
from tilewright.arithmetic.systems import shown_number
from tilewright.replay.diagnosis.case import Case, Cause
from tilewright.replay.rounding import unclamped
from tilewright.replay.values import read_as

_LEAST_ERRORS = 8  # Fewer are alike too often by chance.


def finding(case: Case) -> Cause | None:
    tests = (_left_out_step, _narrow_words, _constant, _offset)
    sentence = next(filter(None, (test(case) for test in tests)), None)
    return Cause(None, sentence, {}) if sentence else None


def unreduced(case: Case) -> Cause | None:
    system = case.product.system
    if not (modulus := system.modulus) or system.wraps:
        return None
    if not case.holds_where_wrong(lambda right, found: convert(found, OBJECT) % modulus == right):
        return None
    return Cause(None, f"The wrong elements are right {system.wording}, but are not reduced.", {})


def _left_out_step(case: Case) -> str | None:
    product, how = case.product, case.product.layer.requantize
    if not product.layer.bias.is_zero and case.is_explained_by(product.with_layer(bias=ZERO)):
        return "The claim lacks the bias."
    if not how:
        return None
    sums = product.with_layer(requantize=None)
    if case.is_explained_by(sums):
        return "The claim holds the sums before they are requantized. Check it without `requantize`."
    if case.is_explained_by(
        sums,
        lambda values, area: unclamped(values, how.at(area.columns, product.matrices(area))).astype(
            how.dtype
        ),
    ):
        return f"The requantized values were not clamped, and wrapped around in {how.dtype}."
    return None


def _narrow_words(case: Case) -> str | None:
    least, greatest = case.pattern.claim_range
    bits = max(greatest, ~least).bit_length() + 1
    if least >= 0 or not 4 <= bits <= 64 or case.errors.total < _LEAST_ERRORS:
        return None
    if not case.holds_where_wrong(lambda right, found: read_as(right, bits, True) == convert(found, I64)):
        return None
    return f"The values wrapped around in {bits} bits, as in an accumulator of that width."


def _constant(case: Case) -> str | None:
    least, greatest = case.pattern.wrong_range
    if least != greatest or case.errors.total < _LEAST_ERRORS:
        return None
    return f"Every wrong element is {shown_number(least)}, as if it had never been written."


def _offset(case: Case) -> str | None:
    offset = case.pattern.samples[0].found - case.pattern.samples[0].expected

    def is_off_by_it(right: Elements, found: Elements) -> Elements:
        return np.asarray(convert(found, OBJECT) - convert(right, OBJECT) == offset)

    if case.errors.total < _LEAST_ERRORS or not case.holds_where_wrong(is_off_by_it):
        return None
    return f"Every wrong element is too {'large' if offset > 0 else 'small'} by {shown_number(abs(offset))}."
