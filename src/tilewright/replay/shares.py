"""Checks a shard's share of a product, saving its progress every few seconds."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate

from tilewright.arithmetic.elements import Elements
from tilewright.progress import Progress, counter
from tilewright.replay.areas import Rectangle
from tilewright.replay.notes import Notes, progress_note
from tilewright.replay.overflow import unwrapped
from tilewright.replay.probabilistic import saves_work, shared_right, suspect_bands, volume_of_test
from tilewright.replay.product import Product
from tilewright.replay.sections import Sections
from tilewright.replay.sources import Source, StoredWithRange, Tiled, stored
from tilewright.replay.subject import Subject
from tilewright.replay.sweep import Advance, sweep, unreported
from tilewright.replay.tiles import Budget, divide
from tilewright.replay.verdict import Errors, ReplayVerdict, compare, merge_errors, merge_verdicts
from tilewright.store.tensors import Tensor

# For each thread: a few seconds' work, and enough rows or columns to be worth reading the other operand.
SEGMENT_MULTIPLY_ADDS = 1 << 36
_LEAST_SEGMENT_LENGTH = 256


def product_of(subject: Subject, measured: bool = False) -> Product:
    expression = subject.expression
    left, right = (
        StoredWithRange(each) if measured and isinstance(each, Tensor) else stored(each)
        for each in (expression.left, expression.right)
    )
    return Product(left, right, expression.system, expression.stacking, subject.layer)


def with_ranges(verdict: ReplayVerdict, product: Product) -> ReplayVerdict:
    left, right = product.left, product.right
    if isinstance(left, StoredWithRange | Tiled) and isinstance(right, StoredWithRange | Tiled):
        return replace(verdict, left_range=left.range, right_range=right.range)
    return verdict


def check_share(
    subject: Subject, budget: Budget, notes: Notes | None, shard: int, progress: Progress
) -> ReplayVerdict:
    """The progress file is left for the caller, to remove once it has saved the verdict."""
    checker = Checker(subject, budget)
    share = checker.divide(Rectangle.whole(subject.shape), notes.shards if notes else 1)[shard]
    segments = checker.segments(share) if notes else [share]
    name, about = progress_note(shard), [*subject.identity, len(segments)]
    verdict = (notes and notes.load(name, about)) or ReplayVerdict()
    done = sum(part.size for part in verdict.checked)
    remaining = [
        segment
        for segment, end in zip(segments, accumulate(segment.size for segment in segments), strict=True)
        if end > done
    ]
    advance = counter(progress, sum(map(checker.volume, remaining)))
    with checker.shared_right(Sections.of(subject, notes)) if remaining else nullcontext() as right:
        for segment in remaining:
            verdict = merge_verdicts([verdict, checker.check(segment, right, advance)], subject.shape)
            if notes and len(segments) > 1:
                notes.save(name, about, verdict)
    return verdict


class Checker:
    def __init__(self, subject: Subject, budget: Budget) -> None:
        self._subject, self._budget = subject, budget
        self._product = product_of(subject, measured=subject.expression.system.wraps)
        self._sums = stored(subject.sums, subject.shape)
        self._requantized = stored(subject.requantized, subject.shape) if subject.requantized else None
        self.tested = unwrapped(self._product.with_layer(requantize=None))
        self.is_tested = subject.method == "probabilistic" and saves_work(self._product)

    def divide(self, area: Rectangle, parts: int) -> list[Rectangle]:
        return (
            area.bands(parts, self._product.left.side(0))
            if self.is_tested
            else divide(self._product, area, parts)
        )

    def volume(self, area: Rectangle) -> int:
        depth = self._product.stacking.depth
        return volume_of_test(self.tested, area) if self.is_tested else area.size * depth

    def segments(self, share: Rectangle) -> list[Rectangle]:
        return [segment for segment in self.divide(share, self._count_segments(share)) if segment.size]

    def shared_right(self, sections: Sections) -> AbstractContextManager[Source | None]:
        if not self.is_tested:
            return nullcontext()
        return shared_right(self.tested, self._subject.digest, self._budget, sections)

    def _count_segments(self, share: Rectangle) -> int:
        product = self._product
        digit_products = product.left.dtype.itemsize * product.right.dtype.itemsize // 16  # Roughly.
        by_work = self.volume(share) * digit_products // (SEGMENT_MULTIPLY_ADDS * self._budget.threads)
        side, threads = max(product.left.side(0), product.right.side(1)), self._budget.threads
        if self.is_tested:  # Unless it is tiled, each segment reads the right operand.
            least_length = side * threads if product.right.tile else product.stacking.depth
            return max(1, min(by_work, len(share.rows) // least_length))
        least_length = max(16, _LEAST_SEGMENT_LENGTH // digit_products, side) * threads
        return max(1, min(by_work, max(share.shape) // least_length))

    def check(self, area: Rectangle, right: Source | None, advance: Advance) -> ReplayVerdict:
        product, verdict = self._product, ReplayVerdict((area,), self._check_sums(area, right, advance))
        if self._requantized:
            counts: list[int] = []

            def finish(sums: Elements, piece: Rectangle) -> Elements:
                counts.append(product.count_saturated(values := product.finish(sums, piece), piece))
                return values

            errors = compare(self._sums.mapped(finish).pieces(area), self._requantized)
            verdict = replace(verdict, requantized=errors, saturated=sum(counts))
        return with_ranges(verdict, product)

    def _check_sums(self, area: Rectangle, right: Source | None, advance: Advance) -> Errors:
        product, sums, budget = self._product.with_layer(requantize=None), self._sums, self._budget
        areas, errors = [area], Errors()
        if self.is_tested:
            areas = suspect_bands(self.tested, sums, area, self._subject.digest, budget, advance, right)
            advance = unreported
        for part in areas:
            found = sweep(product, part, budget, partial(compare, claim=sums), advance, sums)
            errors = merge_errors([errors, *found], sums.shape)
        return errors
