"""Checks a product in shards that can be resumed, and explains any mismatch."""

from dataclasses import replace

from tilewright.progress import Progress, no_progress
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis.diagnose import (
    corrected,
    diagnose,
    diagnose_shape,
    store_difference,
    with_undefined,
)
from tilewright.replay.notes import Notes, done_note, progress_note
from tilewright.replay.outcome import ReplayOutcome
from tilewright.replay.overflow import OverflowSearch
from tilewright.replay.sections import Sections
from tilewright.replay.shares import Checker, check_share, product_of, with_ranges
from tilewright.replay.sources import stored
from tilewright.replay.subject import Method, Resources, Subject
from tilewright.replay.tiles import Budget
from tilewright.replay.verdict import Errors, ReplayVerdict, compare, merge_verdicts
from tilewright.store.tensors import Store

__all__ = [
    "Method",
    "Notes",
    "ReplayOutcome",
    "Resources",
    "Subject",
    "check",
    "check_shard",
    "prepare_shard",
]


def prepare_shard(
    subject: Subject, resources: Resources, notes: Notes, shard: int, progress: Progress = no_progress
) -> None:
    """Do one shard's part of what every shard of a tiled product needs, so that none reads all of it."""
    if subject.is_tiled:
        budget, sections = Budget.of(subject, resources), Sections.of(subject, notes)
        with Checker(subject, budget).shared_right(sections.of_shard(shard)):
            _early_search(subject, budget, sections).prepare(shard)


def check_shard(
    subject: Subject, resources: Resources, notes: Notes, shard: int, progress: Progress = no_progress
) -> None:
    """Check one shard's share, and leave its verdict for `check` as replay.<shard>.done."""
    budget = Budget.of(subject, resources)
    verdict = check_share(subject, budget, notes, shard, progress)
    if subject.is_tiled and not verdict.errors.total:
        _early_search(subject, budget, Sections.of(subject, notes)).search(shard)
    notes.save(done_note(shard), subject.identity, verdict)
    notes.remove(progress_note(shard))


def check(
    subject: Subject,
    resources: Resources,
    notes: Notes | None = None,
    progress: Progress = no_progress,
    difference_store: Store | None = None,
) -> ReplayOutcome:
    """Checks whatever no shard has checked. A wrong product does not raise. Progress is in multiply-adds.

    With `difference_store`, the outcome has claimed − expected as a tensor there.
    """
    budget = Budget.of(subject, resources)
    verdicts = [
        (notes and notes.load(done_note(shard), subject.identity))
        or check_share(subject, budget, notes, shard, progress)
        for shard in range(notes.shards if notes else 1)
    ]
    outcome = ReplayOutcome(subject, merge_verdicts(verdicts, subject.shape))
    if outcome.verified or outcome.blames_claim:
        outcome = _explained(outcome, budget, Sections.of(subject, notes), difference_store)
    if notes:
        for shard in range(notes.shards):
            notes.remove(progress_note(shard))
    return outcome


def _early_search(subject: Subject, budget: Budget, sections: Sections) -> OverflowSearch:
    """The ranges of tiled operands are known before the check. What this notes serves only if that passes."""
    product = product_of(subject)
    verdict = with_ranges(ReplayVerdict(), product)
    return OverflowSearch(subject, product, verdict, stored(subject.sums), budget, sections)


def _explained(
    outcome: ReplayOutcome, budget: Budget, sections: Sections, difference_store: Store | None
) -> ReplayOutcome:
    """Adds what needs the true values: the diagnosis, the difference and the search for overflow."""
    subject, verdict, errors = outcome.subject, outcome.verdict, outcome.verdict.errors
    product, given_sums = product_of(subject), stored(subject.sums, subject.shape)
    claim = stored(subject.requantized, subject.shape) if subject.requantized else given_sums
    with corrected(product, given_sums, verdict.sums, budget) as sums:
        expected = sums.mapped(product.finish) if subject.requantized else sums
        if subject.has_transposed_shape:
            whole = Rectangle.whole(subject.shape)
            misplaced = replace(verdict, sums=Errors(), requantized=Errors(whole.size, (), (whole,)))
            outcome = replace(outcome, verdict=misplaced, diagnosis=diagnose_shape(subject, expected, budget))
        elif subject.undefined:
            marked = with_undefined(expected, claim, stored(subject.undefined, subject.shape))
            errors = compare(expected.pieces(Rectangle.whole(subject.shape)), marked)
            counted = (
                replace(verdict, requantized=errors) if subject.requantized else replace(verdict, sums=errors)
            )
            diagnosis = diagnose(subject, product, sums, marked, errors, budget)
            outcome = replace(outcome, verdict=counted, diagnosis=diagnosis)
        elif errors.total:
            outcome = replace(outcome, diagnosis=diagnose(subject, product, sums, claim, errors, budget))
        if difference_store and not subject.has_transposed_shape:
            shape = subject.expression.stacking.stored_shape
            difference = store_difference(expected, claim, product.system, shape, difference_store)
            outcome = replace(outcome, difference=difference)
        return replace(
            outcome, overflow=OverflowSearch(subject, product, verdict, sums, budget, sections).result()
        )
