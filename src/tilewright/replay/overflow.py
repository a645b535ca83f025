"""Whether any sum wrapped. A product did not wrap exactly when it is also right in the true integers."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, reduce
from math import isqrt, prod
from typing import Any, NamedTuple

import numpy as np

from tilewright.arithmetic.elements import I64, U64, Elements, convert, limits
from tilewright.arithmetic.layer import Parameter
from tilewright.arithmetic.systems import EXACT, INT32, NumberSystem
from tilewright.formats.words import to_integers
from tilewright.replay.areas import Rectangle
from tilewright.replay.norms import Norms, norms_of, proves_no_overflow
from tilewright.replay.probabilistic import saves_work, shared_right, suspect_bands
from tilewright.replay.product import Product
from tilewright.replay.sections import Sections
from tilewright.replay.sources import Source, Tiled
from tilewright.replay.subject import Subject
from tilewright.replay.sweep import Pieces, sweep
from tilewright.replay.tiles import Budget
from tilewright.replay.values import differ
from tilewright.replay.verdict import ReplayVerdict

_GLANCED_COLUMNS = 256


class Wrap(NamedTuple):
    row: int
    column: int
    true_value: int
    value: int


@dataclass(frozen=True)
class Overflow:
    is_ruled_out: bool  # By a bound, which leaves nothing to chance.
    first: Wrap | None = None

    def fields(self, system: NumberSystem) -> dict[str, Any]:
        """Those of replay.json."""
        fields: dict[str, Any] = {"overflow": "none" if self.is_ruled_out else "possible"}
        if system.wraps:
            fields["wrapped"] = self.first is not None
        if self.first:
            fields["first_wrapped"] = self.first._asdict()
        return fields


class OverflowSearch:
    """`sums` must be right, and the verdict must have the ranges of both whole operands."""

    def __init__(
        self,
        subject: Subject,
        product: Product,
        verdict: ReplayVerdict,
        sums: Source,
        budget: Budget,
        sections: Sections,
    ) -> None:
        self._subject, self._product, self._verdict, self._sums = subject, product, verdict, sums
        self._budget, self._sections = budget, sections

    def prepare(self, shard: int) -> None:
        """Do a shard's part of what all need for `search`."""
        if self._at_a_glance is None:
            own = self._sections.of_shard(shard)
            self._is_ruled_out(own)
            with self._shared_right(own):
                pass

    def search(self, shard: int) -> None:
        """Leave `result` nothing to read in a shard's rows."""
        if self._at_a_glance is None and not self._is_ruled_out(self._sections):
            self._first_row(self._sections.of_shard(shard))

    def result(self) -> Overflow:
        if self._at_a_glance:
            return self._at_a_glance
        if self._is_ruled_out(self._sections):
            return Overflow(True)
        row = self._first_row(self._sections)
        return Overflow(False, None if row is None else self._first_in(self._whole.with_rows(row, row + 1)))

    @cached_property
    def _whole(self) -> Rectangle:
        return Rectangle.whole(self._product.shape)

    @cached_property
    def _exact(self) -> Product:
        return in_true_integers(self._product, self._subject.reduced)

    @cached_property
    def _at_a_glance(self) -> Overflow | None:
        """Most products are settled by their ranges. If many sums wrap, the first few will show one."""
        product = self._product
        if not product.system.wraps:
            return Overflow(True)
        largest = _largest_sum(product, self._verdict.left_range, self._verdict.right_range)
        limit = limits(product.dtype)[1]
        if largest <= limit and not self._subject.reduced:
            return Overflow(True)
        is_likely = largest > limit * isqrt(product.stacking.depth)
        first = self._first_in(next(self._whole.cut(1, _GLANCED_COLUMNS))) if is_likely else None
        return Overflow(False, first) if first else None

    def _is_ruled_out(self, sections: Sections) -> bool:
        product = self._product
        if product.system != INT32 or self._subject.reduced or product.layer.has_offsets:
            return False

        def largest(matrix: Source, of_rows: bool) -> Norms:
            def measure(area: Rectangle) -> bytes:
                return json.dumps(norms_of(matrix, area, of_rows, self._budget.room())).encode()

            whole = Rectangle.whole(matrix.shape)
            cut = whole.bands if of_rows else whole.strips
            areas = cut(sections.count(whole.size), matrix.side(not of_rows))
            found = sections.results("row norms" if of_rows else "column norms", areas, measure)
            return reduce(Norms.joined, (Norms(*json.loads(note)) for _, note in found), Norms())

        rows = largest(product.left, True)
        return proves_no_overflow(rows, rows if _is_gram(product) else largest(product.right, False))

    def _shared_right(self, sections: Sections) -> AbstractContextManager[Source | None]:
        if not saves_work(self._exact):
            return nullcontext()
        return shared_right(self._exact, self._subject.digest, self._budget, sections)

    def _first_row(self, sections: Sections) -> int | None:
        """The first that has a wrapped sum."""
        with ExitStack() as stack:
            right = cache(lambda: stack.enter_context(self._shared_right(self._sections)))

            def search(band: Rectangle) -> bytes:
                return json.dumps(next(self._wrapped_rows(band, right()), None)).encode()

            count = sections.count(self._whole.size + prod(self._product.left.shape))
            found = sections.results("wraps", self._whole.bands(count, self._product.left.side(0)), search)
            rows = (json.loads(note) for _, note in found)
            return next((row for row in rows if row is not None), None)

    def _wrapped_rows(self, band: Rectangle, right: Source | None) -> Iterator[int]:
        """Some of them, from the first on."""
        if saves_work(self._exact):
            suspects = suspect_bands(
                self._exact, self._sums, band, self._subject.digest, self._budget, right=right
            )
            yield from (suspect.row_start for suspect in suspects)
            return
        top = band.row_start
        while top < band.row_stop:
            part = band.with_rows(top, min(top + max(4096, 15 * (top - band.row_start)), band.row_stop))
            if first := self._first_in(part):
                yield first.row
            top = part.row_stop

    def _first_in(self, area: Rectangle) -> Wrap | None:
        first_wrap = partial(_first_wrap, product=self._product, top=area.row_start)
        return min(filter(None, sweep(self._exact, area, self._budget, first_wrap)), default=None)


def readings_of_search(product: Product, largest_sum: int) -> tuple[int, int, int]:
    """How often it will read left, right and the sums, if values are spread evenly over their ranges."""
    limit = limits(product.dtype)[1]
    if not (product.system.wraps and limit < largest_sum <= limit * isqrt(product.stacking.depth)):
        return 0, 0, 0
    is_tested = largest_sum > 3 * limit  # Norms give a third of the largest.
    return 1 + is_tested, (not _is_gram(product)) + is_tested, int(is_tested)


def _is_gram(product: Product) -> bool:
    left, right = product.left, product.right
    return isinstance(left, Tiled) and isinstance(right, Tiled) and left.tensor.is_transpose_of(right.tensor)


def in_true_integers(product: Product, reduced: frozenset[str]) -> Product:
    """The sums as they would be without wrapping, of the inputs as they were given."""
    operands = {
        name: operand.mapped(lambda values, _: _unsigned(values), U64 if operand.dtype == I64 else I64)
        for name, operand in (("left", product.left), ("right", product.right))
        if name in reduced
    }
    parameters = {
        name: Parameter(_unsigned(getattr(product.layer, name).values))
        for name in reduced & {"left_zero", "right_zero", "bias"}
    }
    left, right = operands.get("left", product.left), operands.get("right", product.right)
    return replace(product, left=left, right=right, system=EXACT).with_layer(requantize=None, **parameters)


def unwrapped(product: Product) -> Product:
    """In true integers, which take the fewest vectors to test, if its tiles' ranges leave no room to wrap.

    What is right in those is right in words too, so the verdict does not rest on the ranges.
    """
    left, right = product.left, product.right
    if not (product.system.wraps and isinstance(left, Tiled) and isinstance(right, Tiled)):
        return product
    fits = _largest_sum(product, left.range, right.range) <= limits(product.dtype)[1]
    return in_true_integers(product, frozenset()) if fits else product


def _unsigned(words: Elements) -> Elements:
    return words.view(U64) if words.itemsize == 8 else words.view(np.uint32).astype(I64)


def _largest_sum(product: Product, left_range: tuple[int, int], right_range: tuple[int, int]) -> int:
    layer = product.layer
    left = _distance(left_range, layer.left_zero)
    right = _distance(right_range, layer.right_zero)
    return product.stacking.depth * left * right + _distance((0, 0), layer.bias)


def _distance(values: tuple[int, int], zero: Parameter) -> int:
    return max(values[1] - int(zero.values.min()), int(zero.values.max()) - values[0])


def _first_wrap(pieces: Pieces, product: Product, top: int) -> Wrap | None:
    first = None
    for piece, values in pieces:
        has_wrapped = differ(values, convert(values, product.dtype))
        if has_wrapped.any():
            row, column = divmod(int(has_wrapped.argmax()), len(piece.columns))
            [value] = to_integers(values[row, column : column + 1])
            wrap = Wrap(
                piece.row_start + row, piece.column_start + column, value, product.system.reduce(value)
            )
            first = min(first or wrap, wrap)
            if first.row == top:
                break
    return first
