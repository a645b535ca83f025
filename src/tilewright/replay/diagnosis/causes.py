"""The faults that are tried, in order, and what is said when none is named."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from tilewright.arithmetic.elements import OBJECT, Elements, convert
from tilewright.arithmetic.systems import shown_number
from tilewright.formats.units import plural
from tilewright.replay.diagnosis import accumulators, operands, orders, outputs, scaling, terms
from tilewright.replay.diagnosis.case import Case, Claim
from tilewright.replay.diagnosis.pattern import side_by_side
from tilewright.replay.diagnosis.rule import Suspect, named_fault
from tilewright.replay.values import differ

# Where two faults give the same values, the one that comes first is named.
_OF_VALUES = (
    outputs.zeros,
    outputs.result_signedness,
    outputs.saturated_result,
    orders.swapped_bytes,
    orders.layout,
)
_OF_SCALING = (
    scaling.other_rounding,
    scaling.truncation,
    scaling.no_clamp,
    scaling.other_shift,
    scaling.one_scale,
    scaling.result_zero_point,
)
_OF_SUMS = (
    accumulators.wrapped,
    scaling.left_out_step,
    operands.misread_words,
    operands.transposed_operand,
    operands.operand_zero_point,
    operands.wrapped_difference,
    accumulators.saturated_sums,
    terms.miscounted_terms,
    operands.misaligned,
    accumulators.not_cleared,
)
_LEAST_ALIKE = 3  # It is not worth saying of fewer errors that they are alike.


def explain(claim: Claim, case: Case | None, undefined: int, first: Iterable[Suspect]) -> dict[str, Any]:
    """`cause`, its further fields, and `lines`. `undefined` counts such words. `first` are tried first."""
    if undefined:
        sentence = f"The claim has x or z bits in {plural(undefined, 'element')}, as if never written."
        others = claim.errors.total - undefined
        lines = [sentence + f" It has a wrong value in {others:,} more." * bool(others)]
        return {"cause": "undefined", "undefined_count": undefined, "lines": lines}
    modulus = claim.system.modulus
    if claim.has_residues and _holds_where_wrong(claim, lambda right, found: found % modulus == right):
        sentence = f"The wrong elements are right {claim.system.wording}, but are not reduced."
        return {"cause": None, "lines": [sentence]}
    if fault := named_fault(chain(first, _suspects(claim, case))):
        return {"cause": fault.cause, **fault.details, "lines": [fault.sentence]}
    return {"cause": None, "lines": _likeness(claim) if claim.errors.total >= _LEAST_ALIKE else []}


def other_reading(claim: Claim, dtype: str) -> list[str]:
    """A sentence if the claim's words would be right as another type. Only the user knows the device's."""
    bits = int(dtype.partition("int")[2])
    sign = 0 if dtype.startswith("u") else 1 << bits - 1
    for _, right, found in side_by_side(claim.expected, claim.found):
        if ((convert(found, OBJECT) + sign) % (1 << bits) - sign != convert(right, OBJECT)).any():
            return []
    advice = f"The words would all match if read as {dtype}. If the device means that, set `dtype: {dtype}`."
    return [advice if sign else f"{advice} If its register is signed, the values overflowed {bits} bits."]


def _suspects(claim: Claim, case: Case | None) -> Iterator[Suspect]:
    yield from (Suspect(claim, fault) for faults in _OF_VALUES for fault in faults(claim))
    if case:
        how = case.product.layer.requantize
        scaled = (fault for faults in _OF_SCALING if how for fault in faults(case, how))
        summed = (fault for faults in _OF_SUMS for fault in faults(case))
        yield from (
            Suspect(case.claim, fault, how.limits if how else None) for fault in chain(scaled, summed)
        )
    yield from (Suspect(claim, fault) for fault in outputs.stuck_bits(claim))


def _likeness(claim: Claim) -> list[str]:
    (least, greatest), first = claim.pattern.wrong_range, claim.pattern.samples[0]
    if least == greatest:
        return [f"Every wrong element is {shown_number(least)}."]
    offset = first.found - first.expected
    sentence = (
        f"Every wrong element is too {'large' if offset > 0 else 'small'} by {shown_number(abs(offset))}."
    )
    return [sentence] if _holds_where_wrong(claim, lambda right, found: found - right == offset) else []


def _holds_where_wrong(claim: Claim, test: Callable[[Elements, Elements], Elements]) -> bool:
    """`test` is given the expected and the claimed values of wrong elements, as Python's integers."""
    for _, right, found in side_by_side(claim.expected, claim.found):
        is_wrong = differ(right, found)
        if not np.all(test(convert(right[is_wrong], OBJECT), convert(found[is_wrong], OBJECT))):
            return False
    return True
