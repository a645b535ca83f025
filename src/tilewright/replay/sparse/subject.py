"""A sparse product to be checked, and how two lists of entries differ."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilewright.arithmetic.elements import OBJECT, Elements, ElementType, convert
from tilewright.formats.matrices.scratch import restored
from tilewright.formats.matrices.sorting import Sorter, side_by_side
from tilewright.formats.matrices.source import Run
from tilewright.replay.subject import Method
from tilewright.store.sparse.factors import Factors, sorting_room
from tilewright.store.sparse.tensor import SparseTensor

_DIFFERENCES_AT_ONCE = 1 << 11


@dataclass(frozen=True)
class SparseSubject:
    """`unsigned` names the operands that were given as unsigned words, which count with those values."""

    factors: Factors
    sums: SparseTensor
    array_shape: tuple[int, ...]
    method: Method = "replay"
    claim_name: str | None = None
    unsigned: frozenset[str] = frozenset()

    @property
    def shape(self) -> tuple[int, int]:
        return self.factors.shape[0], self.factors.shape[2]

    def magnitude(self, side: str) -> int:
        tensor = self.factors.left if side == "left" else self.factors.right
        return 1 << 8 * tensor.dtype.itemsize if side in self.unsigned else tensor.extent.magnitude

    @cached_property
    def bound(self) -> int:
        """No true sum, or part of one, is larger."""
        return self.factors.survey.longest_row * self.magnitude("left") * self.magnitude("right")

    @property
    def may_wrap(self) -> bool:
        system = self.factors.system
        return system.wraps and (bool(self.unsigned) or system.reduce(self.bound) != self.bound)

    def given(self, side: str, values: Elements, dtype: ElementType) -> Elements:
        return convert(values.view(f"<u{values.itemsize}") if side in self.unsigned else values, dtype)

    def claimed(self, rows: range) -> Iterator[Run]:
        return self.sums.runs(range(rows.start * self.shape[1], rows.stop * self.shape[1]))

    def sorter(self) -> Sorter:
        return Sorter(group_sums, sorting_room(self.factors.lane_bytes), self.factors.scratch)


class Differences(NamedTuple):
    """The values are Python's integers."""

    positions: Elements
    expected: Elements
    found: Elements


def group_sums(values: Elements, starts: Elements) -> Elements:
    """From each start to the next. A running total may wrap, since its differences stay right."""
    running = np.cumsum(values, axis=0, dtype=values.dtype)
    totals: Elements = running.take(np.append(starts[1:], len(values)) - 1, axis=0)
    totals[1:] -= totals[:-1].copy()
    return totals


def differences(expected: Iterable[Run], found: Iterable[Run]) -> Iterator[Differences]:
    """Of entries in order. One that is missing counts as zero."""
    for sides in side_by_side([expected, found]):
        sides = [(positions, restored(values)) for positions, values in sides]
        if all(map(np.array_equal, *sides)):
            continue
        positions = np.union1d(sides[0][0], sides[1][0])
        right, claimed = (np.zeros(len(positions), values.dtype) for _, values in sides)
        for spread, (own, values) in zip((right, claimed), sides, strict=True):
            spread[positions.searchsorted(own)] = values
        wrong = np.flatnonzero(right != claimed)
        for start in range(0, len(wrong), _DIFFERENCES_AT_ONCE):
            some = wrong[start : start + _DIFFERENCES_AT_ONCE]
            yield Differences(positions[some], right[some].astype(OBJECT), claimed[some].astype(OBJECT))
