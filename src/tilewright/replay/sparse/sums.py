"""Exact replay of some rows of a sparse product: every term is formed, and added to those at its place."""

from collections.abc import Iterator

import numpy as np

from tilewright.arithmetic.elements import I64, OBJECT, U64, Elements, narrowest_type
from tilewright.formats.matrices.source import Run
from tilewright.replay.overflow import Wrap
from tilewright.replay.sparse.subject import SparseSubject
from tilewright.store.sparse.factors import terms_at_once
from tilewright.store.sparse.tensor import without_zeros

_HALF_WORD = 1 << 32


class Replay:
    """One that `seeks_wrap` takes the true sums, and keeps the first that wrapped among those given out."""

    def __init__(self, subject: SparseSubject, seeks_wrap: bool = False) -> None:
        self._subject, self._system, self._seeks_wrap = subject, subject.factors.system, seeks_wrap
        self.wrap: Wrap | None = None
        modulus, depth = self._system.modulus, subject.factors.survey.longest_row
        self._term_modulus = None
        if max(subject.bound, subject.magnitude("left"), subject.magnitude("right")) < 1 << 63:
            self._dtype = I64
        elif self._system.wraps:
            self._dtype = OBJECT if seeks_wrap else U64
        elif modulus and max(modulus, depth) <= _HALF_WORD:
            self._dtype, self._term_modulus = U64, modulus
        else:
            self._dtype = OBJECT

    def entries(self, rows: range) -> Iterator[Run]:
        sorter = self._subject.sorter()
        for positions, sums in sorter.by_rows(map(sorter.summed, self._terms(rows)), self._subject.shape[1]):
            values = self._reduced(sums)
            if self._seeks_wrap and self.wrap is None and (wrapped := values != sums).any():
                first = wrapped.argmax()
                place = divmod(int(positions[first]), self._subject.shape[1])
                self.wrap = Wrap(*place, int(sums[first]), int(values[first]))
            yield without_zeros((positions, values))

    def _reduced(self, sums: Elements) -> Elements:
        modulus = self._system.modulus
        if modulus is None:
            return sums
        if not self._system.wraps:
            return sums if self._subject.bound < modulus else sums % modulus
        return (sums % modulus if self._dtype == OBJECT else sums).astype(U64).astype(self._system.dtype)

    def _terms(self, rows: range) -> Iterator[Run]:
        subject, factors = self._subject, self._subject.factors
        right, (_, depth, width) = factors.right_rows, factors.shape
        widest = narrowest_type(0, subject.bound | 1 << 64) if self._dtype == OBJECT else I64
        step = terms_at_once(factors.lane_bytes, widest)
        for positions, stored in factors.left.runs(factors.left_span(rows)):
            origins, values = positions // depth * width, subject.given("left", stored, self._dtype)
            firsts, counts = right.spans(positions % depth)
            # Terms are numbered on from one left entry to the next.
            before = np.cumsum(counts) - counts
            offsets, total = firsts - before, int(counts.sum())
            for start in range(0, total, step):
                numbers = np.arange(start, min(total, start + step))
                passed, reached = before.searchsorted([start, start + len(numbers)])
                owners = np.bincount(before[passed:reached] - start, minlength=len(numbers)).cumsum()
                owners += passed - 1
                numbers += offsets.take(owners)
                terms = values.take(owners) * subject.given("right", right.values.take(numbers), self._dtype)
                if self._term_modulus:
                    terms %= self._term_modulus
                yield origins.take(owners) + right.columns.take(numbers), terms
