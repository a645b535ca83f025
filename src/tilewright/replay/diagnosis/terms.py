"""Faults in which terms go into a sum: a range of k that is left out, or counted twice."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tilewright.arithmetic.elements import U64, Elements
from tilewright.arithmetic.layer import ZERO
from tilewright.replay.areas import Rectangle, spans
from tilewright.replay.diagnosis.case import Case, Claim, Fault
from tilewright.replay.diagnosis.pattern import scrambled
from tilewright.replay.diagnosis.rule import evaluate
from tilewright.replay.diagnosis.samples import Samples, sampled
from tilewright.replay.sources import ScratchMatrix, scratch_matrix
from tilewright.replay.sweep import Pieces
from tilewright.replay.values import differ, subtract
from tilewright.replay.verdict import Mismatch, bands_around, mismatches_at

_MOST_GUESSES = 6
_MOST_EDGES = 4096
_BYTES_PER_SORTED_DIGEST = 64
_FOLDING_PRIME = 2**64 - 59


class _Miscount(NamedTuple):
    """`as_stored` leaves the left zero point out of it, as a device does that folds it into the bias."""

    is_repeated: bool
    as_stored: bool


def miscounted_terms(case: Case) -> Iterator[Fault]:
    for as_stored in (False,) if case.product.layer.left_zero.is_zero else (False, True):
        for is_repeated in (False, True):
            yield from _guesses(case, _Miscount(is_repeated, as_stored), case.samples, [])


def _guesses(case: Case, how: _Miscount, samples: Samples, more: list[Mismatch]) -> Iterator[Fault]:
    """The shortest range that fits the samples. An element that it does not explain becomes one more."""
    search, claim = _by_trial if case.product.layer.requantize else _by_digests, case.claim
    terms = min(search(case, samples, how), key=lambda each: (len(each), each.start), default=None)
    if terms is None or len(more) == _MOST_GUESSES:
        return
    yield (fault := _fault(case, how, terms))
    unexplained = evaluate(claim, fault, bands_around(claim.errors), partial(_first_unexplained, claim))
    if first := min(filter(None, unexplained), default=None):
        with sampled(case.product, [*claim.pattern.samples, *more, first], claim.budget.scratch) as wider:
            yield from _guesses(case, how, wider, [*more, first])


def _fault(case: Case, how: _Miscount, terms: range) -> Fault:
    product, depth = case.product, case.product.stacking.depth

    def only_terms(values: Elements, area: Rectangle) -> Elements:
        first, end = (max(0, k - area.column_start) for k in (terms.start, terms.stop))
        values[:, :first] = values[:, end:] = np.zeros(1, values.dtype)
        return values

    def finish(part: Elements, area: Rectangle) -> Elements:
        lacking = subtract(np.zeros_like(part), part, product.system) if how.is_repeated else part
        return product.finish(subtract(case.sums.read(area), lacking, product.system), area)

    left = (product.left if how.as_stored else product.left_factor).mapped(only_terms)
    part = replace(product, left=left).with_layer(left_zero=ZERO, bias=ZERO, requantize=None)
    which = f"terms k = {terms[0]} to {terms[-1]}" if len(terms) > 1 else f"term k = {terms[0]}"
    deed = f"has the {which} twice" if how.is_repeated else f"lacks the {which}"
    sentence = f"Every wrong element {deed}, of {depth:,} terms."
    sentence += " The correction for the left zero point is that of all terms." * how.as_stored
    cause, details = (
        f"{'repeated' if how.is_repeated else 'missing'}-terms",
        {"terms": [terms[0], terms.stop]},
    )
    return Fault(cause, sentence, part, details, finish, choices=depth * (depth + 1), is_local=True)


def _first_unexplained(claim: Claim, pieces: Pieces) -> Mismatch | None:
    """Every piece is looked at, so that the answer does not depend on the tiles."""
    first: list[Mismatch] = []
    for piece, values in pieces:
        right, found = claim.expected.read(piece), claim.found.read(piece)
        places = np.flatnonzero(differ(right, found) & differ(values, found))[:1]
        first = sorted(first + mismatches_at(places, piece, right, found))[:1]
    return first[0] if first else None


def _running_sums(samples: Samples, how: _Miscount) -> Iterator[tuple[range, Elements]]:
    """For k from 0 to K, what a claim would lack if it miscounted the terms before k."""
    sums, end = np.zeros_like(samples.found)[None], 1
    zeros = samples.left_zeros() * how.as_stored
    yield range(1), sums
    for left, right in samples.factors():
        terms = ((left + zeros) * right).cumsum(axis=0)
        sums = samples.reduced(sums[-1] - terms if how.is_repeated else sums[-1] + terms)
        yield range(end, end + len(sums)), sums
        end += len(sums)


def _by_digests(case: Case, samples: Samples, how: _Miscount) -> Iterator[range]:
    """A range fits where the running sums at its end are those at its start plus what the claim lacks."""
    lacking, shape = samples.expected - samples.found, (1, case.product.stacking.depth + 1)
    weights = scrambled(np.arange(1, len(lacking) + 1, dtype=U64)) | 1
    with (
        scratch_matrix(case.claim.budget.scratch, shape, U64) as wanted,
        scratch_matrix(case.claim.budget.scratch, shape, U64) as reached,
    ):
        for edges, sums in _running_sums(samples, how):
            for sheet, values in ((reached, sums), (wanted, samples.reduced(sums + lacking))):
                folded = values % _FOLDING_PRIME if case.product.system.has_wide_residues else values
                digests = (scrambled(folded.astype(U64)) * weights).sum(axis=1)
                sheet.save(digests, Rectangle(0, 1, edges.start, edges.stop))
        for start, stop in spans(0, shape[1], case.claim.budget.room() // _BYTES_PER_SORTED_DIGEST):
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


def _by_trial(case: Case, samples: Samples, how: _Miscount) -> Iterator[range]:
    """Rounding hides how much is lacking, so every range is tried: in a long sum, every aligned one."""
    depth = case.product.stacking.depth
    step = 1 << ((depth - 1) // _MOST_EDGES).bit_length()
    edges = [*range(0, depth, step), depth]
    parts = []
    for positions, sums in _running_sums(samples, how):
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
