"""Where a sparse claim is wrong, and by how much."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from tilewright.arithmetic.elements import Elements, narrowest_type, value_range
from tilewright.formats.matrices.source import Run
from tilewright.replay.diagnosis.pattern import LISTED_RANGES, empty_map
from tilewright.replay.diagnosis.sentences import set_bits, worded_difference, worded_lines, worded_place
from tilewright.replay.sparse.subject import Differences, SparseSubject
from tilewright.replay.verdict import cell_size
from tilewright.store.sparse.tensor import SparseTensor, put_segments


class _Lines:
    """The wrong rows or columns, which are marked in order."""

    def __init__(self) -> None:
        self.count, self.stop = 0, -1
        self.ranges: list[list[int]] = []

    def mark(self, lines: Elements) -> None:
        new = np.unique(lines[lines >= self.stop])
        for line in map(int, new):
            if self.ranges and self.ranges[-1][1] == line:
                self.ranges[-1][1] += 1
            elif len(self.ranges) < LISTED_RANGES:
                self.ranges.append([line, line + 1])
            else:
                break
        self.count, self.stop = self.count + len(new), int(lines[-1]) + 1

    def summary(self) -> dict[str, Any]:
        return {"count": self.count, "ranges": self.ranges, "stride": None}


def diagnose(subject: SparseSubject, wrong: Iterable[Differences]) -> dict[str, Any]:
    """As replay.json has it."""
    (height, width), system = subject.shape, subject.factors.system
    rows, columns, counts = _Lines(), _Lines(), empty_map(subject.shape)
    total = missing = surplus = unreduced = bits = 0
    word = subject.sums.dtype.itemsize

    def wrong_columns() -> Iterator[Run]:
        nonlocal total, missing, surplus, unreduced, bits, word
        for positions, expected, found in wrong:
            row, column = np.divmod(positions, width)
            rows.mark(row)
            np.add.at(counts, (row // cell_size(height), column // cell_size(width)), 1)
            total, bits = total + len(positions), reduce(or_, expected ^ found, bits)
            missing, surplus = missing + int((found == 0).sum()), surplus + int((expected == 0).sum())
            unreduced += int(((found - expected) % system.modulus == 0).sum()) if system.modulus else 0
            word = max(word, (system.dtype or narrowest_type(*value_range(expected))).itemsize)
            yield column, np.zeros(len(column), np.int8)

    for lines, _ in subject.sorter().in_order(wrong_columns()):
        columns.mark(lines)
    differing = set_bits(bits % (1 << 8 * word))
    place = (
        f"{worded_lines('row', rows.summary(), rows.stop, height)}, "
        f"and in {worded_lines('column', columns.summary(), columns.stop, width)}"
    )
    sentences = [
        f"Entries that are missing: {missing:,}. That should be zero: {surplus:,}. "
        f"With another value: {total - missing - surplus:,}.",
        *(["They are the right residues, but are not reduced."] if unreduced == total else []),
        worded_place(total, place),
        worded_difference(total, differing),
    ]
    return {
        "box": [rows.ranges[0][0], columns.ranges[0][0], rows.stop, columns.stop],
        "rows": rows.summary(),
        "columns": columns.summary(),
        "bits": differing,
        "map": {"cell_rows": cell_size(height), "cell_columns": cell_size(width), "counts": counts.tolist()},
        "cause": None,
        "lines": sentences,
    }


def store_difference(subject: SparseSubject, wrong: Iterable[Differences]) -> SparseTensor:
    """claimed − expected, in the number system. An element that was not reduced keeps its excess."""
    claim, system = subject.sums, subject.factors.system

    def runs() -> Iterator[Run]:
        for positions, expected, found in wrong:
            yield positions, np.array([system.reduce(each) or each for each in found - expected], object)

    widest = system.dtype or narrowest_type(0, subject.bound + claim.extent.magnitude)
    segments = put_segments(claim.store.blobs, runs(), widest)
    return SparseTensor.of(claim.store, claim.shape, segments, system.dtype)
