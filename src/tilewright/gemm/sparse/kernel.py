"""Multiplying runs of entries. SciPy does it where its sums are exact and its arrays fit in memory.

Otherwise the terms are listed, sorted by their place in the product, and added.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from tilewright.arithmetic.elements import I64, OBJECT, U64, Elements, ElementType, convert, narrowest_type
from tilewright.arithmetic.systems import NumberSystem
from tilewright.formats.matrices.sorting import Sorter, group_starts
from tilewright.formats.matrices.source import Run
from tilewright.gemm.sparse.arrays import scipy_sparse
from tilewright.store.sparse.factors import RightRows, sorting_room, terms_at_once

# SciPy keeps a sum and a link for each column, and one row of the product may have them all.
_SCIPY_BYTES_PER_COLUMN = 192


@dataclass(frozen=True)
class Arithmetic:
    """No sum has more than `depth` terms, and no term is larger than `largest_term`."""

    system: NumberSystem
    depth: int
    largest_term: int

    @property
    def true_type(self) -> ElementType:
        return narrowest_type(0, self.depth * self.largest_term)

    @property
    def suits_scipy(self) -> bool:
        return self.system.wraps or self.true_type.itemsize <= I64.itemsize

    @property
    def dtype(self) -> ElementType:
        """Of terms and sums. In uint64 under a modulus, each term is reduced before it is added."""
        system = self.system
        if system.wraps and system.dtype:
            return np.dtype(f"<u{system.dtype.itemsize}")
        if self.suits_scipy:
            return I64
        fits = system.modulus and max(self.largest_term, self.depth * system.modulus) < 1 << 64
        return U64 if fits else OBJECT

    def operand(self, values: Elements) -> Elements:
        return values.view(self.dtype) if self.system.wraps else convert(values, self.dtype)

    def terms(self, left: Elements, right: Elements) -> Elements:
        terms: Elements = left * right
        return terms if self.suits_scipy or self.dtype == OBJECT else terms % self.system.modulus

    def add(self, values: Elements, starts: Elements) -> Elements:
        return np.add.reduceat(values, starts, dtype=self.dtype)

    def reduced(self, sums: Elements) -> Elements:
        system = self.system
        if system.wraps and system.dtype:
            return sums.view(system.dtype)
        is_needed = system.modulus and system.modulus <= self.depth * self.largest_term
        return sums % system.modulus if is_needed else sums


class Kernel:
    """Any number of lanes may use it at once, each within `lane_bytes`."""

    def __init__(
        self, arithmetic: Arithmetic, right: RightRows, lane_bytes: int, scratch: Path | None
    ) -> None:
        self._arithmetic, self._right, (self._depth, self._width) = arithmetic, right, right.shape
        self._sorter = Sorter(arithmetic.add, sorting_room(lane_bytes), scratch)
        wide = narrowest_type(0, arithmetic.depth * arithmetic.largest_term | 1 << 64)
        self._limit = terms_at_once(lane_bytes, wide if arithmetic.dtype == OBJECT else I64)
        csr_array, self._csr = scipy_sparse().csr_array, None
        fits = right.is_held and right.has_pointers and self._width * _SCIPY_BYTES_PER_COLUMN <= lane_bytes
        if fits and arithmetic.suits_scipy:
            arrays = arithmetic.operand(right.values.array), right.columns.array, right.starts.array
            self._csr = csr_array(arrays, right.shape)

    def entries(self, left: Iterable[Run]) -> Iterator[Run]:
        """Those of the product of some whole rows, in order. Some may be zeros."""
        multiply = self._listed if self._csr is None else self._by_scipy
        partial_sums = (
            run
            for positions, values in left
            for run in multiply(*np.divmod(positions, self._depth), self._arithmetic.operand(values))
        )
        for positions, sums in self._sorter.by_rows(partial_sums, self._width):
            yield positions, self._arithmetic.reduced(sums)

    def _by_scipy(self, rows: Elements, inner: Elements, values: Elements) -> Iterator[Run]:
        starts, index = group_starts(rows), self._right.columns.array.dtype
        sizes = np.minimum(np.add.reduceat(self._right.spans(inner)[1], starts), self._width)
        # Each call clears an array as long as a row, so it should give about that many entries.
        calls = (np.cumsum(sizes) - sizes) // max(self._limit, self._width)
        pointers = np.append(starts, len(rows)).astype(index)
        for first, end in pairwise([*group_starts(calls), len(starts)]):
            some = slice(pointers[first], pointers[end])
            arrays = values[some], inner[some].astype(index), pointers[first : end + 1] - some.start
            sums = scipy_sparse().csr_array(arrays, (end - first, self._depth)) @ self._csr
            sums.sort_indices()
            origins = np.repeat(rows[starts[first:end]] * self._width, np.diff(sums.indptr))
            yield origins + sums.indices, sums.data

    def _listed(self, rows: Elements, inner: Elements, values: Elements) -> Iterator[Run]:
        arithmetic, right = self._arithmetic, self._right
        starts, lengths = right.spans(inner)
        ends = np.cumsum(lengths)
        for first in range(0, int(ends[-1]), self._limit):
            last = min(first + self._limit, int(ends[-1]))
            some = slice(ends.searchsorted(first, "right"), ends.searchsorted(last) + 1)
            counts = np.diff(np.minimum(ends[some], last), prepend=first)
            numbers = np.repeat(starts[some] + lengths[some] - ends[some], counts) + np.arange(first, last)
            positions = np.repeat(rows[some] * self._width, counts) + right.columns.take(numbers)
            factors = np.repeat(values[some], counts), arithmetic.operand(right.values.take(numbers))
            yield self._sorter.summed((positions, arithmetic.terms(*factors)))
