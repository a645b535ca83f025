"""Faults in the finished values: never written, clipped, of the other signedness, or with stuck bits."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import comb, gcd, prod

import numpy as np

from tilewright.arithmetic.elements import (
    I32,
    I64,
    U64,
    Elements,
    ElementType,
    convert,
    is_wide,
    limits,
    words_of,
)
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis.case import Change, Claim, Fault
from tilewright.replay.diagnosis.pattern import bits_of
from tilewright.replay.diagnosis.sentences import set_bits, worded_bits
from tilewright.replay.product import Product
from tilewright.replay.sources import Derived, Source
from tilewright.replay.values import common_type, differ
from tilewright.replay.verdict import box_around

Limits = tuple[int | None, int | None]

_WORD_LIMITS = 16  # About so many are usual.


def zeros(claim: Claim) -> Iterator[Fault]:
    """Scattered ones, or a whole block, which is better evidence."""
    sentence, shape = "Every wrong element is 0, as if it had never been written.", claim.found.shape
    box = box_around(claim.errors.rectangles)

    def blanked(values: Elements, area: Rectangle) -> Elements:
        rows, columns = np.ogrid[area.row_start : area.row_stop, area.column_start : area.column_stop]
        is_inside = (box.row_start <= rows) & (rows < box.row_stop)
        is_inside = is_inside & (box.column_start <= columns) & (columns < box.column_stop)
        return np.where(is_inside, np.zeros(1, values.dtype), values)

    if claim.pattern.wrong_range == (0, 0):
        boxes = prod(comb(side + 1, 2) for side in shape)
        yield Fault("zeros", sentence, claim.expected, finish=blanked, choices=boxes)
        yield Fault(
            "zeros", sentence, Derived(shape, I32, lambda area: np.zeros(area.shape, I32)), is_local=True
        )


def saturated_result(claim: Claim, exact: Product | None = None) -> Iterator[Fault]:
    """At the extremes of the wrong values. A word's limits may also hold in only a part of the claim."""
    least, greatest = claim.pattern.wrong_range
    if claim.has_residues or not limits(I64)[0] <= least <= greatest <= limits(I64)[1]:
        return
    for held in [(least, None), (None, greatest)] if least == greatest else [(least, greatest)]:
        ends = [each for each in held if each is not None]
        fault = saturation("result", "The values", held, exact or claim.expected, partial(clipped, held))
        if all(map(_is_word_limit, ends)) and (held[0] or 0) <= 0 <= (held[1] or 0):
            yield replace(fault, is_local=True)
        elif len(set(claim.pattern.claim_range)) > 1:
            yield replace(fault, choices=(4 + 4 * max(map(abs, ends))) ** len(ends))


def result_signedness(claim: Claim) -> Iterator[Fault]:
    if (dtype := claim.dtype) is None:
        return
    other = np.dtype(("u" if dtype.kind == "i" else "i") + str(dtype.itemsize))
    shift = limits(other)[0] - limits(dtype)[0]
    for move, how_written in ((0, "have the right bits, but were"), (shift, f"are moved by {shift}, as if")):
        sentence = f"The results {how_written} written as {other.name} where {dtype.name} is meant."
        moved = claim.expected.mapped(partial(_moved, move, other), I64)
        yield Fault("signedness", sentence, moved, {"read_as": {"result": other.name}}, choices=2)


def stuck_bits(claim: Claim) -> Iterator[Fault]:
    pattern, dtype = claim.pattern, common_type(claim.expected.dtype, claim.found.dtype)
    count = pattern.bits.bit_count()
    if pattern.raised & pattern.lowered or (pattern.wrong_range[0] == pattern.wrong_range[1] and count > 2):
        return

    def stuck(values: Elements, _: Rectangle) -> Elements:
        words = bits_of(convert(values, dtype))
        raised, lowered = (
            np.frombuffer(each.to_bytes(8 * words.shape[-1], "little"), U64)
            for each in (pattern.raised, pattern.lowered)
        )
        return np.asarray((words | raised) & ~lowered).view(dtype if is_wide(dtype) else I64)[..., 0]

    ones, zeros = (set_bits(each & pattern.bits) for each in (pattern.raised, pattern.lowered))
    states = [f"{worded_bits(each)} stuck at {value}" for value, each in ((1, ones), (0, zeros)) if each]
    for place, region in _regions(claim).items():
        yield Fault(
            "stuck-bits",
            f"The claim has {' and '.join(states)} in {place}.",
            claim.expected.mapped(stuck, dtype),
            {"stuck_at_one": ones, "stuck_at_zero": zeros},
            choices=2 * (2 * count) ** count,
            region=region,
        )


def _regions(claim: Claim) -> dict[str, Callable[[Rectangle], Elements] | None]:
    """Everywhere, the wrong columns, the wrong rows, where those cross, and a lane of a bus."""
    rows, columns, width = claim.pattern.rows, claim.pattern.columns, claim.found.shape[1]
    first, *others = (sample.row * width + sample.column for sample in claim.pattern.samples)
    period, (row, column) = gcd(*(offset - first for offset in others)) or 1, claim.nouns
    return {
        "every element": None,
        f"those {column}s": lambda area: columns.at(area.columns),
        f"those {row}s": lambda area: rows.at(area.rows)[:, None],
        f"those {row}s and {column}s": lambda area: rows.at(area.rows)[:, None] & columns.at(area.columns),
        f"one element in every {period:,}, counted {row} by {row}": lambda area: (
            (np.add.outer(np.array(area.rows) * width, area.columns) - first) % period == 0
        ),
    }


def saturation(stage: str, what: str, held: Limits, computed: Product | Source, finish: Change) -> Fault:
    sentence = f"{what} were saturated at {' and '.join(str(each) for each in held if each is not None)}."
    return Fault(
        "saturated", sentence, computed, {"limits": [*held], "saturation": stage}, finish, _WORD_LIMITS
    )


def clipped(held: Limits, values: Elements, _: Rectangle) -> Elements:
    narrow = convert(values, I64)
    if is_wide(values.dtype):
        beyond = np.where(words_of(values)[..., -1].view(I64) < 0, *limits(I64))
        narrow = np.where(differ(narrow, values), beyond, narrow)
    return np.asarray(np.clip(narrow, *held))


def _is_word_limit(value: int) -> bool:
    return abs(value) >= 127 and any(each.bit_count() == 1 for each in (abs(value) + 1, max(0, -value)))


def _moved(move: int, dtype: ElementType, values: Elements, _: Rectangle) -> Elements:
    return (values + move).astype(dtype)
