"""Causes that lie between the sums and the file: a transposition, stuck bits, or an unsigned reading."""

from math import gcd, isqrt

import numpy as np

from tilewright.arithmetic.elements import I64, OBJECT, U64, convert
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis.case import Case, Cause
from tilewright.replay.diagnosis.pattern import bits_of, side_by_side
from tilewright.replay.diagnosis.sentences import set_bits, worded_bits
from tilewright.replay.sources import Source, Stored
from tilewright.replay.tiles import TileSize
from tilewright.replay.values import common_type, differ

TRANSPOSED = Cause("transposed", "The claim is the transpose of the product.", {})

_LEAST_COINCIDENCES = 8  # Of one bit each. Fewer are too often chance.


def transposed(case: Case) -> Cause | None:
    """A file without a shape holds the transpose of an oblong product in the product's own shape."""
    stacking = case.product.stacking
    claim = Stored(case.subject.result, (stacking.count * stacking.columns, stacking.rows))
    return TRANSPOSED if is_transpose(case.expected, claim, stacking.rows, case.budget.room()) else None


def is_transpose(expected: Source, claim: Source, rows: int, room: int) -> bool:
    """Of each matrix in a stack. Those of `expected` have `rows` rows."""
    columns = expected.shape[1]
    elements = room // (6 * common_type(expected.dtype, claim.dtype).itemsize)
    height = min(rows, max(isqrt(elements), elements // columns))
    size = TileSize(height, elements // height, 0, 0, matrices=elements // (rows * columns))
    for tile in size.cover(Rectangle.whole(expected.shape), rows):
        (matrix, row), count = divmod(tile.row_start, rows), max(1, len(tile.rows) // rows)
        top, stack = matrix * columns + tile.column_start, (count, -1, len(tile.columns))
        mirror = Rectangle(top, top + count * len(tile.columns), row, row + len(tile.rows) // count)
        found = claim.read(mirror).reshape(count, len(tile.columns), -1).swapaxes(1, 2)
        if differ(expected.read(tile).reshape(stack), np.ascontiguousarray(found)).any():
            return False
    return True


def result_signedness(case: Case) -> Cause | None:
    how = case.product.layer.requantize
    if not how:
        return None
    dtype = np.dtype(how.dtype)
    other = np.dtype(("u" if dtype.kind == "i" else "i") + str(dtype.itemsize))
    shift = int(np.iinfo(other).min - np.iinfo(dtype).min)
    for move, how_written in ((0, "have the right bits, but were"), (shift, f"are moved by {shift}, as if")):
        pairs = side_by_side(case.expected, case.claim)
        if not any(differ((right + move).astype(other), found).any() for _, right, found in pairs):
            sentence = f"The results {how_written} written as {other.name} where {dtype.name} is meant."
            return Cause("signedness", sentence, {"read_as": {"result": other.name}})
    return None


def other_reading(case: Case) -> str | None:
    """A sentence if the claim's words would be right as another type. Only the user knows the device's."""
    if not (dtype := case.subject.other_dtype):
        return None
    bits = int(dtype.partition("int")[2])
    sign = 0 if dtype.startswith("u") else 1 << bits - 1
    for _, right, found in side_by_side(case.expected, case.claim):
        if ((convert(found, OBJECT) + sign) % (1 << bits) - sign != convert(right, OBJECT)).any():
            return None
    advice = f"The words would all match if read as {dtype}. If the device means that, set `dtype: {dtype}`."
    return advice if sign else f"{advice} If its register is signed, the values overflowed {bits} bits."


def stuck_bits(case: Case) -> Cause | None:
    """Stuck everywhere, in the wrong columns, in the wrong rows, where those cross, or in a bus lane."""
    pattern, (rows, columns) = case.pattern, case.claim.shape
    bits = pattern.raised | pattern.lowered
    is_constant = pattern.wrong_range[0] == pattern.wrong_range[1]
    if pattern.raised & pattern.lowered or case.errors.total < 2 or (is_constant and bits.bit_count() > 2):
        return None
    offsets = [sample.row * columns + sample.column for sample in pattern.samples]
    period = gcd(*(offset - offsets[0] for offset in offsets))
    holds, sizes = np.ones(5, bool), np.zeros(5, I64)
    for piece, right, found in side_by_side(case.expected, case.claim):
        words = bits_of(found)
        mask, stuck = (
            np.frombuffer(each.to_bytes(8 * words.shape[-1], "little"), U64)
            for each in (bits, pattern.raised)
        )
        is_free = (words & mask != stuck).any(axis=-1)
        in_rows, in_columns = pattern.rows.at(piece.rows)[:, None], pattern.columns.at(piece.columns)
        in_lane = (np.add.outer(np.array(piece.rows) * columns, piece.columns) - offsets[0]) % period == 0
        holds[4] &= not (differ(right, found) & ~in_lane).any()
        regions = (np.ones(1, bool), in_columns, in_rows, in_rows & in_columns, in_lane)
        for index, region in enumerate(regions):
            holds[index] &= not (is_free & region).any()
            sizes[index] += np.count_nonzero(np.broadcast_to(region, piece.shape))
        if not holds.any():
            return None
    # Crossings and lanes are chosen by where the errors are, so only the errors are evidence there.
    evidence = [2 * rows * columns, *sizes[1:3], case.errors.total, case.errors.total]
    places = (
        "every element",
        "those columns",
        "those rows",
        "those rows and columns",
        f"one element in every {period:,}, counted row by row",
    )
    for place, is_so, amount in zip(places, holds, evidence, strict=True):
        if is_so and amount >= _LEAST_COINCIDENCES:
            ones, zeros = set_bits(pattern.raised), set_bits(pattern.lowered)
            states = [
                f"{worded_bits(each)} stuck at {value}" for value, each in ((1, ones), (0, zeros)) if each
            ]
            sentence = f"The claim has {' and '.join(states)} in {place}."
            return Cause("stuck-bits", sentence, {"stuck_at_one": ones, "stuck_at_zero": zeros})
    return None
