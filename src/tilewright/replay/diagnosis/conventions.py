"""Causes in how a device took its inputs and settings: signedness, order, zero points and rounding."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from tilewright.arithmetic.elements import I64, U64, Elements, is_wide, value_range
from tilewright.arithmetic.layer import ZERO, Parameter
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis.case import Case, Cause, Samples, sampled
from tilewright.replay.sources import Derived, Source
from tilewright.replay.values import read_as, subtract

_USUAL_ZEROS = (0, *range(1, 256), *range(-1, -129, -1), 32768, -32768)
_MOST_TRIALS = 4

_Zero = int | str | None  # A number, "negated", or None for the one that is meant.


class _Word(NamedTuple):
    bits: int
    is_signed: bool

    @property
    def name(self) -> str:
        return f"{'int' if self.is_signed else 'uint'}{self.bits}"


def operand_signedness(case: Case) -> Cause | None:
    operands = {"left": case.product.left, "right": case.product.right}
    choices = {side: list(_misreadings(operand)) for side, operand in operands.items()}
    for misread in _combinations(case, choices):
        left, right = (_read_as(case, operand, misread.get(side)) for side, operand in operands.items())
        if case.is_explained_by(replace(case.product, left=left, right=right)):
            how = " and ".join(f"the {side} matrix as {word.name}" for side, word in misread.items())
            return _signedness_cause(f"reading {how}", misread)
    return None


def wrapped_difference(case: Case) -> Cause | None:
    """An 8-bit value less its zero point needs nine bits."""
    factors = {"left": case.product.left_factor, "right": case.product.right_factor}
    sides = [side for side in factors if not getattr(case.product.layer, f"{side}_zero").is_zero]
    for misread in _combinations(case, {side: [_Word(8, False), _Word(8, True)] for side in sides}):
        left, right = (_read_as(case, factor, misread.get(side)) for side, factor in factors.items())
        variant = replace(case.product, left=left, right=right).with_layer(left_zero=ZERO, right_zero=ZERO)
        if case.is_explained_by(variant):
            how = " and ".join(f"the {side} zero point in {word.name}" for side, word in misread.items())
            return _signedness_cause(f"subtracting {how}, which wraps", misread)
    return None


def _combinations(case: Case, choices: dict[str, list[_Word]]) -> Iterator[dict[str, _Word]]:
    """Of one operand or both. Residues have no signs to mistake."""
    if case.product.system.wraps or not case.product.system.modulus:
        for words in islice(product(*([None, *each] for each in choices.values())), 1, None):
            yield {side: word for side, word in zip(choices, words, strict=True) if word}


def _signedness_cause(deed: str, misread: dict[str, _Word]) -> Cause:
    details = {"read_as": {side: word.name for side, word in misread.items()}}
    return Cause("signedness", f"The claim is what comes of {deed}.", details)


def _misreadings(operand: Source) -> Iterator[_Word]:
    """Words of the other signedness, with a width that holds the values, in which some would change."""
    if is_wide(operand.dtype):
        return
    least = greatest = 0
    for _, values in operand.pieces(Rectangle.whole(operand.shape)):
        least, greatest = min(least, value_range(values)[0]), max(greatest, value_range(values)[1])
    for bits in (4, 8, 16, 32):
        half = 1 << bits - 1
        if -half <= least < 0 and greatest < half:
            yield _Word(bits, False)
        elif least == 0 and half <= greatest < 2 * half:
            yield _Word(bits, True)


def _read_as(case: Case, operand: Source, word: _Word | None) -> Source:
    if word is None:
        return operand
    return operand.mapped(lambda values, _: read_as(values, *word), case.product.system.dtype or I64)


def transposed_operand(case: Case) -> Cause | None:
    for side in ("left", "right"):
        operand: Source = getattr(case.product, side)
        if operand.shape != (case.product.stacking.depth,) * 2:
            continue
        turned = Derived(operand.shape, operand.dtype, partial(_mirrored, operand))
        if case.is_explained_by(replace(case.product, **{side: turned})):  # type: ignore[arg-type]
            return Cause(
                "transposed", f"The claim is what comes of transposing the {side} matrix.", {"operand": side}
            )
    return None


def _mirrored(operand: Source, area: Rectangle) -> Elements:
    return np.ascontiguousarray(operand.read(Rectangle(*area[2:], *area[:2])).T)


def operand_zero_point(case: Case) -> Cause | None:
    with sampled(case, case.pattern.samples) as samples:
        guesses = sorted(_fitting_zeros(case, samples), key=lambda pair: -pair.count(None))
    for guess in guesses[:_MOST_TRIALS]:
        used = {side: zero for side, zero in zip(("left", "right"), guess, strict=True) if zero is not None}
        zeros = {f"{side}_zero": _parameter(case, side, zero) for side, zero in used.items()}
        if case.errors.total > len(used) and case.is_explained_by(case.product.with_layer(**zeros)):
            return _zero_point_cause(used)
    return None


def _fitting_zeros(case: Case, samples: Samples) -> Iterator[tuple[_Zero, _Zero]]:
    """With x and y more taken from the factors, a sum of a·b gains K·x·y − x·Σb − y·Σa."""
    depth, sums = case.product.stacking.depth, samples.bias()
    left_sums, right_sums = np.zeros_like(sums), np.zeros_like(sums)
    for left, right in samples.factors():
        sums += (left * right).sum(axis=0)
        left_sums += left.sum(axis=0)
        right_sums += right.sum(axis=0)
    rows = [case.product.left_row(row) for row in samples.rows]
    zeros: list[_Zero] = [None, "negated", *(_USUAL_ZEROS if samples.dtype == U64 else [0])]
    left_shifts = _shifts(samples, case.product.layer.left_zero, rows, zeros)
    right_shifts = _shifts(samples, case.product.layer.right_zero, samples.columns, zeros)
    for left_zero, shift in zip(zeros, left_shifts, strict=True):
        fits = samples.fit(sums - shift * right_sums + right_shifts * (depth * shift - left_sums))
        yield from ((left_zero, zeros[index]) for index in np.flatnonzero(fits)[:_MOST_TRIALS])


def _shifts(samples: Samples, meant: Parameter, positions: list[int], zeros: list[_Zero]) -> Elements:
    """How far each of `zeros` is from the zero point that is meant, for each sample."""
    own = [int(meant.values.flat[position % meant.values.size]) for position in positions]
    shifts = [
        zero - each if isinstance(zero, int) else -2 * each if zero else 0 for zero in zeros for each in own
    ]
    return samples.numbers(shifts).reshape(len(zeros), -1)


def _parameter(case: Case, side: str, zero: _Zero) -> Parameter:
    system, dtype = case.product.system, case.product.system.dtype or I64
    if isinstance(zero, int):
        return Parameter(np.array([system.reduce(zero)], dtype))
    meant = getattr(case.product.layer, f"{side}_zero").values.astype(dtype)
    return Parameter(subtract(np.zeros_like(meant), meant, system))


def result_zero_point(case: Case) -> Cause | None:
    how = case.product.layer.requantize
    if not how or case.errors.total < 2:
        return None
    # A clamped element moves less than the others, so the commonest moves and the largest are tried.
    moves = Counter(sample.found - sample.expected for sample in case.pattern.samples)
    for move in dict.fromkeys([moves.most_common(1)[0][0], max(moves, key=abs)]):
        zero = int(how.zero_point.values.flat[0]) + move
        if abs(zero) < 1 << 17 and case.is_explained_by(
            case.product.with_layer(requantize=replace(how, zero_point=Parameter(np.array([zero]))))
        ):
            return _zero_point_cause({"result": zero})
    return None


def _zero_point_cause(used: dict[str, int | str]) -> Cause:
    parts = (
        f"a {side} zero point of {zero}" if isinstance(zero, int) else f"adding the {side} zero point"
        for side, zero in used.items()
    )
    return Cause("zero-point", f"The claim is what comes of {' and '.join(parts)}.", {"zero_points": used})


def other_rounding(case: Case) -> Cause | None:
    if not (how := case.product.layer.requantize):
        return None
    other = replace(how, rounding="tflite" if how.rounding == "onnx" else "onnx")
    if not case.is_explained_by(case.product.with_layer(requantize=other)):
        return None
    sentence = f"The claim is what comes of `rounding: {other.rounding}`."
    return Cause("rounding", sentence, {"rounding": other.rounding})
