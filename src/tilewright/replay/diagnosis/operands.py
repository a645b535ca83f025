"""Faults in how a device took its operands: their signedness, bytes, order and zero points."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from tilewright.arithmetic.elements import I64, OBJECT, U64, Elements, convert, is_wide, value_range
from tilewright.arithmetic.layer import ZERO, Parameter
from tilewright.formats.words import to_integers
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis.case import Case, Fault
from tilewright.replay.diagnosis.orders import byte_swapped
from tilewright.replay.diagnosis.samples import Samples
from tilewright.replay.product import Product
from tilewright.replay.sources import Derived, Source
from tilewright.replay.values import read_as, subtract

_USUAL_ZEROS = (0, *range(1, 256), *range(-1, -129, -1), 32768, -32768)
_MOST_TRIALS = 4
_SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4)
_LANE_MASKS = (1, 3, 7, 15, 31, 2, 4, 8)

_Zero = int | str | None  # A number, "negated", or None for the one that is meant.
_Move = Callable[[Elements, Elements], tuple[Elements, Elements]]


class _Word(NamedTuple):
    bits: int
    is_signed: bool

    @property
    def name(self) -> str:
        return f"{'int' if self.is_signed else 'uint'}{self.bits}"


def misread_words(case: Case) -> Iterator[Fault]:
    operands = {"left": case.product.left, "right": case.product.right}
    words = {side: [] if case.claim.has_residues else list(_words(each)) for side, each in operands.items()}
    others = {side: [_Word(bits, not is_signed) for bits, is_signed in each] for side, each in words.items()}
    for misread in _combinations(others):
        how = " and ".join(f"the {side} matrix as {word.name}" for side, word in misread.items())
        yield _signedness(f"reading {how}", _with_operands(case, operands, misread, _read_as), misread)
    for swapped in _combinations({side: [w for w in each if w.bits > 8] for side, each in words.items()}):
        how = " and ".join(f"the {side} matrix's {word.bits}-bit words" for side, word in swapped.items())
        variant = _with_operands(case, operands, swapped, _byte_swapped)
        yield Fault(
            "byte-order", f"The claim is what comes of swapping the bytes of {how}.", variant, choices=8
        )


def wrapped_difference(case: Case) -> Iterator[Fault]:
    """An 8-bit value less its zero point needs nine bits."""
    factors = {"left": case.product.left_factor, "right": case.product.right_factor}
    sides = [side for side in factors if not getattr(case.product.layer, f"{side}_zero").is_zero]
    for misread in _combinations({side: [_Word(8, False), _Word(8, True)] for side in sides}):
        variant = _with_operands(case, factors, misread, _read_as).with_layer(left_zero=ZERO, right_zero=ZERO)
        how = " and ".join(f"the {side} zero point in {word.name}" for side, word in misread.items())
        if not case.claim.has_residues:
            yield _signedness(f"subtracting {how}, which wraps", variant, misread)


def _combinations(choices: dict[str, list[_Word]]) -> Iterator[dict[str, _Word]]:
    """Of one operand or both."""
    for words in islice(product(*([None, *each] for each in choices.values())), 1, None):
        yield {side: word for side, word in zip(choices, words, strict=True) if word}


def _signedness(deed: str, variant: Product, misread: dict[str, _Word]) -> Fault:
    details = {"read_as": {side: word.name for side, word in misread.items()}}
    return Fault("signedness", f"The claim is what comes of {deed}.", variant, details, choices=8)


def _words(operand: Source) -> Iterator[_Word]:
    """Those that hold the values, and in which some have the top bit set."""
    if is_wide(operand.dtype):
        return
    least = greatest = 0
    for _, values in operand.pieces(Rectangle.whole(operand.shape)):
        least, greatest = min(least, value_range(values)[0]), max(greatest, value_range(values)[1])
    for bits in (4, 8, 16, 32):
        half = 1 << bits - 1
        if -half <= least < 0 and greatest < half:
            yield _Word(bits, True)
        elif least == 0 and half <= greatest < 2 * half:
            yield _Word(bits, False)


def _with_operands(
    case: Case, operands: dict[str, Source], words: dict[str, _Word], change: Callable[..., Elements]
) -> Product:
    dtype = case.product.system.dtype or I64
    changed = {side: operands[side].mapped(partial(change, word), dtype) for side, word in words.items()}
    return replace(case.product, **operands | changed)  # type: ignore[arg-type]


def _read_as(word: _Word, values: Elements, _: Rectangle) -> Elements:
    return read_as(values, *word)


def _byte_swapped(word: _Word, values: Elements, area: Rectangle) -> Elements:
    return byte_swapped(word.bits // 8, word.is_signed, values, area)


def transposed_operand(case: Case) -> Iterator[Fault]:
    for side in ("left", "right"):
        operand: Source = getattr(case.product, side)
        if operand.shape == (case.product.stacking.depth,) * 2:
            turned: Any = {side: Derived(operand.shape, operand.dtype, partial(_mirrored, operand))}
            sentence = f"The claim is what comes of transposing the {side} matrix."
            yield Fault("transposed", sentence, replace(case.product, **turned), {"operand": side}, choices=2)


def _mirrored(operand: Source, area: Rectangle) -> Elements:
    return np.ascontiguousarray(operand.read(Rectangle(*area[2:], *area[:2])).T)


def misaligned(case: Case) -> Iterator[Fault]:
    """Only the left operand is moved, since moving the right one the other way gives the same sums."""
    bases = [replace(case.product, left=case.product.left_factor).with_layer(left_zero=ZERO)]
    bases += [] if case.product.layer.left_zero.is_zero else [case.product]
    for sentence, details, move in _moves(case.product.stacking.depth):
        for base in bases:
            left = Derived(base.left.shape, base.left.dtype, partial(_moved, base.left, move))
            if case.samples.fits_left((variant := replace(base, left=left)).left_factor):
                yield Fault("misaligned", sentence, variant, details, choices=64, is_local=True)


def _moves(depth: int) -> Iterator[tuple[str, dict[str, int], _Move]]:
    """Past the end of a row come zeros, the row's other end, the next row, or the last value again."""
    for shift in (each for each in _SHIFTS if abs(each) < depth):
        sentence = (
            f"Term k pairs the right operand's value k with the left one's k {'+−'[shift < 0]} {abs(shift)}."
        )
        for end in ("zeros", "around", "on", "held"):
            yield sentence, {"shift": shift}, partial(_shifted, depth, shift, end)
    for mask in (each for each in _LANE_MASKS if each < depth):
        lanes, is_reversed = 1 << mask.bit_length(), (mask + 1).bit_count() == 1
        deed = "is reversed" if is_reversed else "has its halves swapped"
        sentence = f"In one operand, each group of {lanes} values along k {deed}."
        yield sentence, {"lanes": lanes}, partial(_swapped, depth, mask)


def _shifted(depth: int, shift: int, end: str, rows: Elements, k: Elements) -> tuple[Elements, Elements]:
    if end == "on":
        return rows + (k + shift) // depth, (k + shift) % depth
    return rows, {"zeros": k + shift, "around": (k + shift) % depth, "held": (k + shift).clip(0, depth - 1)}[
        end
    ]


def _swapped(depth: int, mask: int, rows: Elements, k: Elements) -> tuple[Elements, Elements]:
    return rows, np.where(k ^ mask < depth, k ^ mask, k)


def _moved(operand: Source, move: _Move, area: Rectangle) -> Elements:
    """Each element from the place that `move` gives, or zero if that is outside."""
    rows, columns = move(*np.mgrid[area.row_start : area.row_stop, area.column_start : area.column_stop])
    values, (height, width) = np.zeros(area.shape, operand.dtype), operand.shape
    top, left = np.clip([rows.min(), columns.min()], 0, [height - 1, width - 1]).tolist()
    bottom, right = np.clip([rows.max(), columns.max()], 0, [height - 1, width - 1]).tolist()
    for (first, end, start, stop), part in operand.pieces(Rectangle(top, bottom + 1, left, right + 1)):
        is_here = (first <= rows) & (rows < end) & (start <= columns) & (columns < stop)
        values[is_here] = part[rows[is_here] - first, columns[is_here] - start]
    return values


def operand_zero_point(case: Case) -> Iterator[Fault]:
    guesses = sorted(_fitting_zeros(case, case.samples), key=lambda pair: -pair.count(None))
    for guess in guesses[:_MOST_TRIALS]:
        used = {side: zero for side, zero in zip(("left", "right"), guess, strict=True) if zero is not None}
        zeros = {f"{side}_zero": _parameter(case, side, zero) for side, zero in used.items()}
        how = " and ".join(
            f"a {side} zero point of {zero}" if isinstance(zero, int) else f"adding the {side} zero point"
            for side, zero in used.items()
        )
        sentence, variant = f"The claim is what comes of {how}.", case.product.with_layer(**zeros)
        yield Fault(
            "zero-point", sentence, variant, {"zero_points": used}, choices=len(_USUAL_ZEROS) ** len(used)
        )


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
    own = to_integers(meant.values.ravel()[np.mod(positions, meant.values.size)])
    shifts = [
        zero - each if isinstance(zero, int) else -2 * each if zero else 0 for zero in zeros for each in own
    ]
    return samples.numbers(shifts).reshape(len(zeros), -1)


def _parameter(case: Case, side: str, zero: _Zero) -> Parameter:
    system, dtype = case.product.system, case.product.system.dtype or I64
    if isinstance(zero, int):
        return Parameter(convert(np.array([system.reduce(zero)], OBJECT), dtype))
    meant = convert(getattr(case.product.layer, f"{side}_zero").values, dtype)
    return Parameter(subtract(np.zeros_like(meant), meant, system))
