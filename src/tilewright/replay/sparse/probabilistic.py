"""Freivalds' test for sparse matrices: left·(right·vectors) against product·vectors, entry by entry.

The vectors are those of the dense test. In the true integers any two entries of a vector differ by a factor
that cannot hide an error. That still holds modulo 2^64 for entries of 16 bits and errors below 2^48.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from blake3 import blake3

from tilewright.arithmetic.elements import OBJECT, U64, Elements, ElementType, convert, narrowest_type
from tilewright.arithmetic.systems import NumberSystem
from tilewright.formats.matrices.sorting import group_starts
from tilewright.formats.matrices.source import Run
from tilewright.formats.matrices.sparse import dense_pieces
from tilewright.replay.probabilistic import entry_bits
from tilewright.replay.sparse.subject import SparseSubject, differences, group_sums
from tilewright.store.notes import key_of
from tilewright.store.sparse.factors import terms_at_once
from tilewright.store.sparse.lookup import Lookup

_WORDS_AT_ONCE = 1 << 16
_VECTORS_PER_TERM = 6  # That take as long for an entry as replay takes for a term.
_TABLES = 4  # Two for each of two tests.


def is_worth_testing(subject: SparseSubject, system: NumberSystem) -> bool:
    """Replay is quicker where few terms meet in each entry."""
    factors = subject.factors
    entries = factors.left.count + factors.right.count + subject.sums.count + sum(factors.shape)
    return factors.survey.terms > entries * (1 + 64 // entry_bits(system) // _VECTORS_PER_TERM)


class SparseTest:
    """In the product's own `system`, or in the true integers."""

    def __init__(self, subject: SparseSubject, system: NumberSystem) -> None:
        self._subject, factors, (_, depth, width) = subject, subject.factors, subject.factors.shape
        self._modulus = system.explicit_modulus
        if self._modulus:
            fits = max(self._modulus, depth, width) < 1 << 32
        else:
            fits = system.wraps or subject.bound + subject.sums.extent.magnitude < 1 << 48
        word = np.dtype(f"<u{system.dtype.itemsize}") if system.wraps and system.dtype else U64
        self._dtype = word if fits else OBJECT
        self._bits = entry_bits(system) if fits or system.modulus else 64
        self._vectors = np.arange(64 // self._bits)
        stored = word if fits else narrowest_type(0, width * (subject.magnitude("right") + 1) << 64)
        widest = U64 if fits else narrowest_type(0, (subject.bound + 1) * width << 64)
        self._step = max(1, terms_at_once(factors.lane_bytes, widest) // max(1, len(self._vectors) // 4))

        seed = blake3(key_of(system.name, factors.left.root, factors.right.root, subject.sums.root).encode())
        words = (
            np.frombuffer(seed.digest(8 * min(_WORDS_AT_ONCE, width - start), seek=8 * start), U64)
            for start in range(0, width, _WORDS_AT_ONCE)
        )
        self._words = self._lookup(words, width, U64)
        sums = self._times("right", factors.right.runs(), width, self._entries_of_vectors)
        runs = ((positions, convert(values, stored)) for positions, values in sums)
        size = depth * len(self._vectors)
        self._right_sums = self._lookup(dense_pieces(runs, size, stored), size, stored)

    def passes(self, rows: range) -> bool:
        subject, factors = self._subject, self._subject.factors
        left = factors.left.runs(factors.left_span(rows))
        expected = self._times("left", left, factors.shape[1], partial(self._rows_of, self._right_sums))
        found = self._times("product", subject.claimed(rows), factors.shape[2], self._entries_of_vectors)
        return next(differences(expected, found), None) is None

    def _lookup(self, pieces: Iterable[Elements], length: int, dtype: ElementType) -> Lookup:
        factors = self._subject.factors
        fits = _TABLES * length * dtype.itemsize <= factors.held_bytes
        return Lookup(pieces, length, dtype, None if fits else factors.scratch)

    def _entries_of_vectors(self, columns: Elements) -> Elements:
        shifts = (self._bits * self._vectors).astype(U64)
        return convert(self._words.take(columns)[:, None] >> shifts & (1 << self._bits) - 1, self._dtype)

    def _rows_of(self, table: Lookup, rows: Elements) -> Elements:
        return convert(table.take(self._places(rows)), self._dtype).reshape(len(rows), -1)

    def _places(self, rows: Elements) -> Elements:
        return np.ravel(rows[:, None] * len(self._vectors) + self._vectors)

    def _reduced(self, values: Elements) -> Elements:
        return values % self._modulus if self._modulus else values

    def _times(
        self, side: str, runs: Iterable[Run], width: int, rows_at: Callable[[Elements], Elements]
    ) -> Iterator[Run]:
        """The entries of a sparse matrix times a dense one, which has a column for each vector."""

        def partial_sums() -> Iterator[Run]:
            for positions, stored in runs:
                for start in range(0, len(positions), self._step):
                    rows, columns = np.divmod(positions[start : start + self._step], width)
                    values = self._subject.given(side, stored[start : start + self._step], self._dtype)
                    terms, starts = values[:, None] * rows_at(columns), group_starts(rows)
                    sums = group_sums(terms if self._dtype == OBJECT else self._reduced(terms), starts)
                    yield self._places(rows[starts]), sums.ravel()

        for positions, sums in self._subject.sorter().by_rows(partial_sums(), len(self._vectors)):
            yield positions, self._reduced(sums)
