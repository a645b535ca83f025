"""Faults after the accumulator: in the bias, the scale, the rounding, the zero point and the clamp."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilewright.arithmetic.elements import I64, Elements, limits
from tilewright.arithmetic.layer import ROUNDINGS, ZERO, Parameter, Requantization
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis.case import Case, Change, Claim, Fault
from tilewright.replay.diagnosis.rule import Suspect, tally
from tilewright.replay.rounding import integer_scale, requantize, unclamped

_Scaling = Callable[[Elements, Requantization], Elements]

_MOST_CHANNELS_TRIED = 4


def left_out_step(case: Case) -> Iterator[Fault]:
    """These have a sentence, but no name."""
    if not case.product.layer.bias.is_zero:
        yield Fault(None, "The claim lacks the bias.", case.product.with_layer(bias=ZERO))
    if case.product.layer.requantize:
        sentence = "The claim holds the sums before they are requantized. Check it without `requantize`."
        yield Fault(None, sentence, case.sums)


def other_rounding(case: Case, how: Requantization) -> Iterator[Fault]:
    """Several roundings may give the same values. A device with integer scales has an integer one."""
    names = sorted(ROUNDINGS, key=lambda name: bool(how.shift) and name in ("onnx", "float64"))
    faults = [
        Fault("rounding", "", case.sums, {"rounding": name}, _scaled(case, replace(how, rounding=name)))
        for name in names
    ]
    return fitting_rounding(case.claim, faults)


def fitting_rounding(claim: Claim, faults: list[Fault]) -> Iterator[Fault]:
    """The first that gives the claim, with a sentence that names all that do."""
    if fitting := [fault for fault in faults if tally(Suspect(claim, fault))]:
        first, *others = (fault.details["rounding"] for fault in fitting)
        sentence = f"The claim is what comes of `rounding: {first}`"
        sentence += f", or on this data of {' or '.join(f'`{name}`' for name in others)}." if others else "."
        yield replace(fitting[0], sentence=sentence, choices=len(faults) - 1)


def truncation(case: Case, how: Requantization) -> Iterator[Fault]:
    for name in ("down", "toward-zero"):
        sentence = f"The scaled sums were truncated {name.replace('-', ' ')}, and not rounded."
        for form in ("integer", "last shift", "float64", "float32"):
            finish = _scaled(case, how, partial(_truncated, name == "down", form))
            yield Fault("rounding", sentence, case.sums, {"rounding": name}, finish, choices=8)


def _truncated(is_down: bool, form: str, sums: Elements, how: Requantization) -> Elements:
    multipliers, shifts = integer_scale(how)
    scaled, bits = sums * multipliers, 31 - shifts
    if form == "last shift":
        scaled, bits = scaled + (1 << 30 - shifts.clip(0)) >> 31 - shifts.clip(0), (-shifts).clip(0)
    scaled = scaled >> bits if is_down else np.sign(scaled) * (np.abs(scaled) >> bits)
    if form.startswith("float"):
        with np.errstate(over="ignore"):
            scaled = (np.floor if is_down else np.trunc)(sums.astype(form) * how.scale.values.astype(form))
    return np.asarray((scaled + how.zero_point.values).clip(*how.limits), I64)


def other_shift(case: Case, how: Requantization) -> Iterator[Fault]:
    for move, effect in ((1, "twice"), (-1, "half")):
        shift = how.shift and Parameter(how.shift.values + move)
        other = replace(how, scale=Parameter(how.scale.values * 2.0**move), shift=shift)
        sentence = f"The scale was {effect} what is meant, as with a shift that is off by one."
        yield Fault("scale", sentence, case.sums, {"shift": move}, _scaled(case, other), choices=2)


def one_scale(case: Case, how: Requantization) -> Iterator[Fault]:
    scales, shifts = how.scale.values.ravel(), how.shift.values.ravel() if how.shift else None

    def of_channels(channels: Any) -> Requantization:
        shift = None if shifts is None else Parameter(shifts[channels])
        return replace(how, scale=Parameter(scales[channels]), shift=shift)

    channels = np.arange(len(scales))
    for row, column, _, found in case.claim.pattern.samples:
        place = Rectangle(row, row + 1, column, column + 1)
        zero_point = how.at(place.columns, case.product.matrices(place)).zero_point
        values = requantize(case.sums.read(place), replace(of_channels(channels), zero_point=zero_point))
        channels = channels[values.ravel() == found]
    for channel in channels[:_MOST_CHANNELS_TRIED].tolist():
        sentence = f"The scale of {case.claim.nouns[1]} {channel} was used everywhere."
        finish = _scaled(case, of_channels([channel]))
        yield Fault("scale", sentence, case.sums, {"channel": channel}, finish, choices=len(scales))


def result_zero_point(case: Case, how: Requantization) -> Iterator[Fault]:
    # A clamped element moves less than the others, so the commonest move and the largest are tried.
    moves = Counter(sample.found - sample.expected for sample in case.claim.pattern.samples)
    for move in dict.fromkeys([moves.most_common(1)[0][0], max(moves, key=abs)]):
        if abs(zero := int(how.zero_point.values.flat[0]) + move) < 1 << 17:
            sentence = f"The claim is what comes of a result zero point of {zero}."
            finish = _scaled(case, replace(how, zero_point=Parameter(np.array([zero]))))
            details = {"zero_points": {"result": zero}}
            yield Fault("zero-point", sentence, case.sums, details, finish, choices=2 * abs(move))


def no_clamp(case: Case, how: Requantization) -> Iterator[Fault]:
    (least, greatest), (low, high) = limits(np.dtype(how.dtype)), how.limits
    for clamp in dict.fromkeys([(least, greatest), (low, greatest), (least, high)]):
        sentence = f"The values were clamped to {[*clamp]}, and not to the activation's {[low, high]}."
        yield Fault("activation", sentence, case.sums, {}, _scaled(case, replace(how, clamp=clamp)), 4)
    sentence = f"The requantized values were not clamped, and wrapped around in {how.dtype}."
    wrapped = _scaled(case, how, lambda sums, local: unclamped(sums, local).astype(how.dtype))
    yield Fault("activation", sentence, case.sums, {}, wrapped, 4)
    sentence = "The requantized values were not clamped."
    yield Fault("activation", sentence, case.sums, {}, _scaled(case, how, unclamped), 4)


def _scaled(case: Case, how: Requantization, scale: _Scaling = requantize) -> Change:
    return lambda sums, area: scale(sums, how.at(area.columns, case.product.matrices(area))).astype(I64)
