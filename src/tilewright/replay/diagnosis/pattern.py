"""Where a claim is wrong, and in which bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.arithmetic.elements import (
    U64,
    Elements,
    ElementType,
    convert,
    is_wide,
    limits,
    narrowest_type,
    value_range,
    words_of,
)
from tilewright.replay.areas import Rectangle
from tilewright.replay.sources import ScratchMatrix, Source, scratch_matrix
from tilewright.replay.values import common_type, differ
from tilewright.replay.verdict import Mismatch, cell_size, cells, mismatches_at

LISTED_RANGES = 16
_SAMPLES = 20
_FLAG = np.dtype(bool)


class Lines:
    """A flag for each row, or for each column. They are on disk, since there may be billions."""

    def __init__(self, sheet: ScratchMatrix) -> None:
        self._sheet = sheet

    def at(self, positions: range) -> Elements:
        return self._sheet.read(Rectangle(0, 1, positions.start, positions.stop)).ravel()

    def mark(self, positions: range, flags: Elements | np.bool_) -> None:
        self._sheet.save(self.at(positions) | flags, Rectangle(0, 1, positions.start, positions.stop))

    def summary(self, span: range) -> dict[str, Any]:
        """The first ranges of marked lines, and their stride if all repeat the first. `span` holds them."""
        parts = [piece.columns for piece in Rectangle(0, 1, span.start, span.stop).pieces(_FLAG)]
        count, previous = 0, False
        edges: list[int] = []
        for part in parts:
            flags = self.at(part)
            changes = np.flatnonzero(np.diff(flags, prepend=previous)) + part.start
            edges += changes[: 2 * LISTED_RANGES - len(edges)].tolist()
            count, previous = count + int(flags.sum()), flags[-1]
        ranges = [list(pair) for pair in zip(edges[::2], [*edges[1::2], span.stop], strict=False)]
        (first, end), stride = ranges[0], ranges[1][0] - ranges[0][0] if len(ranges) > 2 else None
        repeats = stride and all(
            np.array_equal(self.at(part), (np.arange(part.start, part.stop) - first) % stride < end - first)
            for part in parts
        )
        return {"count": count, "ranges": ranges, "stride": stride if repeats else None}


@dataclass
class Pattern:
    """`raised` and `lowered` are the bits that the claim has and lacks wrongly, in any element.

    `samples` are a few wrong elements from all over. `wrong_range` is that of the claim's wrong values.
    """

    rows: Lines
    columns: Lines
    counts: Elements
    samples: list[Mismatch]
    claim_range: tuple[int, int]
    wrong_range: tuple[int, int]
    raised: int
    lowered: int
    bits: int  # Those of both, less any that only repeat a word's sign.


@contextmanager
def survey(expected: Source, claim: Source, dtype: ElementType | None, scratch: Path) -> Iterator[Pattern]:
    """Of a claim that has a wrong element."""
    with (
        scratch_matrix(scratch, (1, claim.shape[0]), _FLAG) as row_flags,
        scratch_matrix(scratch, (1, claim.shape[1]), _FLAG) as column_flags,
    ):
        rows, columns, counts = Lines(row_flags), Lines(column_flags), empty_map(claim.shape)
        height, width = map(cell_size, claim.shape)
        ranked: list[tuple[int, Mismatch]] = []
        claim_range = wrong_range = true_range = None
        raised = lowered = 0
        for piece, right, found in side_by_side(expected, claim):
            claim_range = _widened(claim_range, found)
            is_wrong = differ(right, found)
            if not is_wrong.any():
                continue
            rows.mark(piece.rows, is_wrong.any(axis=1))
            columns.mark(piece.columns, is_wrong.any(axis=0))
            for cell in cells(piece, claim.shape):
                count = np.count_nonzero(is_wrong[cell.within(piece)])
                counts[cell.row_start // height, cell.column_start // width] += count
            ranked = sorted(ranked + _drawn(is_wrong, piece, right, found, claim.shape))[:_SAMPLES]
            right, found = right[is_wrong], found[is_wrong]
            wrong_range, true_range = _widened(wrong_range, found), _widened(true_range, right)
            raised |= _any_bits(bits_of(found) & ~bits_of(right))
            lowered |= _any_bits(bits_of(right) & ~bits_of(found))
        if not (claim_range and wrong_range and true_range):
            raise ValueError("no element is wrong")
        bits = (raised | lowered) % (1 << _word_bits(claim, dtype, [*claim_range, *true_range]))
        samples = [sample for _, sample in ranked]
        yield Pattern(rows, columns, counts, samples, claim_range, wrong_range, raised, lowered, bits)


def side_by_side(expected: Source, claim: Source) -> Iterator[tuple[Rectangle, Elements, Elements]]:
    """Pieces of both in row-major order, and in one type."""
    dtype = common_type(expected.dtype, claim.dtype)
    for piece in Rectangle.whole(claim.shape).pieces(dtype):
        yield piece, convert(expected.read(piece), dtype), convert(claim.read(piece), dtype)


def empty_map(shape: tuple[int, int]) -> Elements:
    return np.zeros([-(-length // cell_size(length)) for length in shape], np.int64)


def bits_of(values: Elements) -> Elements:
    """With one more axis, for the 64-bit words of each value."""
    return words_of(values if is_wide(values.dtype) else values.astype(U64))


def _any_bits(words: Elements) -> int:
    return int.from_bytes(np.bitwise_or.reduce(words).tobytes(), "little")


def _word_bits(claim: Source, dtype: ElementType | None, values: list[int]) -> int:
    """Bits beyond these only repeat the sign."""
    least, greatest = min(values), max(values)
    dtypes = [dtype] if dtype else []
    dtypes += [claim.dtype, narrowest_type(least, greatest)]
    return next(
        8 * each.itemsize for each in dtypes if limits(each)[0] <= least <= greatest <= limits(each)[1]
    )


def _widened(span: tuple[int, int] | None, values: Elements) -> tuple[int, int]:
    ends = *value_range(values), *(span or ())
    return min(ends), max(ends)


def _drawn(
    is_wrong: Elements, piece: Rectangle, right: Elements, found: Elements, shape: tuple[int, int]
) -> list[tuple[int, Mismatch]]:
    """The wrong elements whose positions scramble to the least ranks."""
    places = np.flatnonzero(is_wrong)
    ranks = scrambled((places + piece.row_start * shape[1] + piece.column_start).astype(U64))
    chosen = np.argpartition(ranks, min(_SAMPLES, len(ranks)) - 1)[:_SAMPLES]
    return list(zip(ranks[chosen].tolist(), mismatches_at(places[chosen], piece, right, found), strict=True))


def scrambled(words: Elements) -> Elements:
    """A one-to-one mixing of uint64 values."""
    for _ in range(2):
        words = (words ^ words >> 31) * np.uint64(0x9E3779B97F4A7C15)
    return words
