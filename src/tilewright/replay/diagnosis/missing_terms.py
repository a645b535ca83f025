"""Finds a range of k whose terms, left out, give every wrong element."""

from collections.abc import Iterator
from functools import partial
from statistics import median_low

import numpy as np

from tilewright.arithmetic.elements import U64, Elements
from tilewright.replay.areas import Rectangle, spans
from tilewright.replay.diagnosis.case import Case, Cause, Samples, sampled
from tilewright.replay.diagnosis.pattern import scrambled
from tilewright.replay.product import Product
from tilewright.replay.sources import ScratchMatrix, scratch_matrix
from tilewright.replay.sweep import Pieces, sweep
from tilewright.replay.values import differ
from tilewright.replay.verdict import Mismatch, bands_around, mismatches_at

_MOST_GUESSES = 6
_SPARE_BITS = 10  # Chance gives a range that fits about once in 2^10 times, at most.
_MOST_EDGES = 4096
_BYTES_PER_SORTED_DIGEST = 64


def missing_terms(case: Case) -> Cause | None:
    if not _has_evidence(case):
        return None
    has_zero_point = not case.product.layer.left_zero.is_zero
    return _missing(case, as_stored=False) or (_missing(case, as_stored=True) if has_zero_point else None)


def _missing(case: Case, *, as_stored: bool) -> Cause | None:
    elements = list(case.pattern.samples)
    for _ in range(_MOST_GUESSES):
        with sampled(case, elements) as samples:
            search = _by_trial if case.product.layer.requantize else _by_digests
            terms = min(
                search(case, samples, as_stored), key=lambda each: (len(each), each.start), default=None
            )
        if terms is None:
            return None
        if not (
            unexplained := _first_unexplained(case, case.product.without_terms(terms, as_stored=as_stored))
        ):
            which = f"terms k = {terms[0]} to {terms[-1]}" if len(terms) > 1 else f"term k = {terms[0]}"
            sentence = f"Every wrong element lacks the {which}, of {case.product.stacking.depth:,} terms."
            sentence += " Their correction for the left zero point is still there." * as_stored
            return Cause("missing-terms", sentence, {"terms": [terms.start, terms.stop]})
        elements.append(unexplained)
    return None


def _has_evidence(case: Case) -> bool:
    """There are about K² ranges, so one of them explains a few small errors whatever their cause."""
    modulus = case.product.system.modulus
    errors = [abs(sample.found - sample.expected) for sample in case.pattern.samples]
    typical = median_low(min(error, modulus - error) if modulus else error for error in errors)
    needed = 2 * (case.product.stacking.depth - 1).bit_length() + _SPARE_BITS
    return case.errors.total * (typical.bit_length() + (modulus != 2)) >= needed


def _first_unexplained(case: Case, variant: Product) -> Mismatch | None:
    for band in bands_around(case.errors):
        found = sweep(variant, band, case.budget, partial(_unexplained, case))
        if first := min(filter(None, found), default=None):
            return first
    return None


def _unexplained(case: Case, pieces: Pieces) -> Mismatch | None:
    """Every piece is looked at, so that the answer does not depend on the tiles."""
    first: list[Mismatch] = []
    for piece, values in pieces:
        right, found = case.expected.read(piece), case.claim.read(piece)
        places = np.flatnonzero(differ(right, found) & differ(values, found))[:1]
        first = sorted(first + mismatches_at(places, piece, right, found))[:1]
    return first[0] if first else None


def _running_sums(samples: Samples, as_stored: bool) -> Iterator[tuple[range, Elements]]:
    """For k from 0 to K, the sums of the terms before k."""
    sums, end = np.zeros_like(samples.found)[None], 1
    zeros = samples.left_zeros() * as_stored
    yield range(1), sums
    for left, right in samples.factors():
        sums = samples.reduced(sums[-1] + ((left + zeros) * right).cumsum(axis=0))
        yield range(end, end + len(sums)), sums
        end += len(sums)


def _by_digests(case: Case, samples: Samples, as_stored: bool) -> Iterator[range]:
    """A range fits where the running sums at its end are those at its start plus what the claim lacks."""
    lacking, shape = samples.expected - samples.found, (1, case.product.stacking.depth + 1)
    weights = scrambled(np.arange(1, len(lacking) + 1, dtype=U64)) | 1
    with (
        scratch_matrix(case.budget.scratch, shape, U64) as wanted,
        scratch_matrix(case.budget.scratch, shape, U64) as reached,
    ):
        for edges, sums in _running_sums(samples, as_stored):
            for sheet, values in ((reached, sums), (wanted, samples.reduced(sums + lacking))):
                digests = (scrambled(values.astype(U64)) * weights).sum(axis=1)
                sheet.save(digests, Rectangle(0, 1, edges.start, edges.stop))
        for start, stop in spans(0, shape[1], case.budget.room() // _BYTES_PER_SORTED_DIGEST):
            yield from _shortest_matches(wanted.read(Rectangle(0, 1, start, stop))[0], start, reached)


def _shortest_matches(wanted: Elements, start: int, reached: ScratchMatrix) -> Iterator[range]:
    """`wanted` are the digests for ranges that begin from `start` on."""
    distinct, kinds = np.unique(wanted, return_inverse=True)
    count = len(wanted)
    keys = np.sort(kinds * count + np.arange(count))
    for piece, [digests] in reached.pieces(Rectangle(0, 1, start, reached.shape[1])):
        kinds = np.searchsorted(distinct, digests).clip(0, len(distinct) - 1)
        [ends] = np.nonzero(distinct[kinds] == digests)
        kinds, ends = kinds[ends], ends + (piece.column_start - start)
        # The last key before that of an end is the nearest beginning, if it has the same digest.
        firsts = keys[np.searchsorted(keys, kinds * count + ends.clip(0, count)) - 1] - kinds * count
        is_match = (firsts >= 0) & (firsts < ends.clip(0, count))
        if is_match.any():
            firsts, ends = firsts[is_match], ends[is_match]
            best = (ends - firsts).argmin()
            yield range(start + firsts[best], start + ends[best])


def _by_trial(case: Case, samples: Samples, as_stored: bool) -> Iterator[range]:
    """Rounding hides how much is lacking, so every range is tried: in a long sum, every aligned one."""
    depth = case.product.stacking.depth
    step = 1 << ((depth - 1) // _MOST_EDGES).bit_length()
    edges = [*range(0, depth, step), depth]
    parts = []
    for positions, sums in _running_sums(samples, as_stored):
        if len(at_edges := sums[-positions.start % step :: step]):
            parts.append(at_edges.copy())
    running = np.concatenate([*parts, sums[-1:]])[: len(edges)]
    whole = sum(((left * right).sum(axis=0) for left, right in samples.factors()), samples.bias())
    without_earlier = whole - running
    for first, before in enumerate(running[:-1]):
        later = without_earlier[first + 1 :]
        [likely] = np.nonzero(samples.fit(later[:, :2] + before[:2]))
        for end in likely[samples.fit(later[likely] + before)][:1]:
            yield range(edges[first], edges[first + 1 + end])
