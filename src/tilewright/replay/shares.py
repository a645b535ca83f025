"""Checks a shard's share of a product, saving its progress every few seconds."""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from threading import Lock

from tilewright.progress import Progress
from tilewright.replay.areas import Rectangle
from tilewright.replay.notes import Notes, progress_note
from tilewright.replay.probabilistic import saves_work, suspect_bands, volume_of_test
from tilewright.replay.product import Product
from tilewright.replay.sources import Stored, StoredWithRange
from tilewright.replay.subject import Subject
from tilewright.replay.sweep import Advance, sweep, unreported
from tilewright.replay.tiles import Budget, divide
from tilewright.replay.verdict import Errors, ReplayVerdict, compare, merge_errors, merge_verdicts

# For each thread: a few seconds' work, and enough rows or columns to be worth reading the other operand.
SEGMENT_MULTIPLY_ADDS = 1 << 36
_LEAST_SEGMENT_LENGTH = 256


def product_of(subject: Subject, source: type[Stored] = Stored) -> Product:
    expression = subject.expression
    left, right = source(expression.left), source(expression.right)
    return Product(left, right, expression.system, expression.stacking, subject.layer)


def check_share(
    subject: Subject, budget: Budget, notes: Notes | None, shard: int, progress: Progress
) -> ReplayVerdict:
    """The progress file is left for the caller, to remove once it has saved the verdict."""
    checker = _Checker(subject, budget)
    share = checker.divide(Rectangle.whole(subject.shape), notes.shards if notes else 1)[shard]
    segments = [
        segment
        for segment in checker.divide(share, checker.count_segments(share) if notes else 1)
        if segment.size
    ]
    name, about = progress_note(shard), [*subject.identity, len(segments)]
    verdict = (notes and notes.load(name, about)) or ReplayVerdict()
    done = sum(part.size for part in verdict.checked)
    remaining = [
        segment
        for segment, end in zip(segments, accumulate(segment.size for segment in segments), strict=True)
        if end > done
    ]
    advance = _counter(progress, sum(map(checker.volume, remaining)))
    for segment in remaining:
        verdict = merge_verdicts([verdict, checker.check(segment, advance)], subject.shape)
        if notes and len(segments) > 1:
            notes.save(name, about, verdict)
    return verdict


class _Checker:
    def __init__(self, subject: Subject, budget: Budget) -> None:
        self._subject, self._budget = subject, budget
        self._product = product_of(subject, StoredWithRange if subject.expression.system.wraps else Stored)
        self._sums = Stored(subject.sums, subject.shape)
        self._requantized = Stored(subject.requantized, subject.shape) if subject.requantized else None
        self._is_tested = subject.method == "probabilistic" and saves_work(self._product)

    def divide(self, area: Rectangle, parts: int) -> list[Rectangle]:
        return area.bands(parts) if self._is_tested else divide(self._product, area, parts)

    def volume(self, area: Rectangle) -> int:
        product = self._product
        return volume_of_test(product, area) if self._is_tested else area.size * product.stacking.depth

    def count_segments(self, share: Rectangle) -> int:
        product = self._product
        digit_products = product.left.dtype.itemsize * product.right.dtype.itemsize // 16  # Roughly.
        by_work = self.volume(share) * digit_products // (SEGMENT_MULTIPLY_ADDS * self._budget.threads)
        if self._is_tested:
            return max(1, min(by_work, len(share.rows) // product.stacking.depth))
        least_length = max(16, _LEAST_SEGMENT_LENGTH // digit_products) * self._budget.threads
        return max(1, min(by_work, max(share.shape) // least_length))

    def check(self, area: Rectangle, advance: Advance) -> ReplayVerdict:
        product, verdict = self._product, ReplayVerdict((area,), self._check_sums(area, advance))
        if self._requantized:
            expected = self._sums.mapped(product.finish).pieces(area)
            verdict = replace(verdict, requantized=compare(expected, self._requantized))
        if isinstance(product.left, StoredWithRange) and isinstance(product.right, StoredWithRange):
            verdict = replace(verdict, left_range=product.left.range, right_range=product.right.range)
        return verdict

    def _check_sums(self, area: Rectangle, advance: Advance) -> Errors:
        product, sums, budget = self._product.with_layer(requantize=None), self._sums, self._budget
        areas, errors = [area], Errors()
        if self._is_tested:
            areas = suspect_bands(product, sums, area, self._subject.digest, budget, advance)
            advance = unreported
        for part in areas:
            found = sweep(product, part, budget, partial(compare, claim=sums), advance)
            errors = merge_errors([errors, *found], sums.shape)
        return errors


def _counter(progress: Progress, total: int) -> Advance:
    done, lock = 0, Lock()

    def advance(volume: int) -> None:
        nonlocal done
        with lock:
            done += volume
            progress(done, total)

    return advance
