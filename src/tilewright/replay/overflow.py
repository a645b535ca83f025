"""Whether any sum wrapped. A product did not wrap exactly when it is also right in the true integers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from tilewright.arithmetic.elements import I64, U64, Elements, convert, limits
from tilewright.arithmetic.layer import Parameter
from tilewright.arithmetic.systems import EXACT, INT32, NumberSystem
from tilewright.formats.words import to_integers
from tilewright.replay.areas import Rectangle
from tilewright.replay.norms import norms_of, proves_no_overflow
from tilewright.replay.probabilistic import saves_work, suspect_bands
from tilewright.replay.product import Product
from tilewright.replay.sources import Source
from tilewright.replay.subject import Subject
from tilewright.replay.sweep import Pieces, sweep
from tilewright.replay.tiles import Budget
from tilewright.replay.values import differ
from tilewright.replay.verdict import ReplayVerdict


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


def find_overflow(
    subject: Subject, product: Product, verdict: ReplayVerdict, sums: Source, budget: Budget
) -> Overflow:
    """`sums` must be right."""
    if not product.system.wraps:
        return Overflow(True)
    largest, limit = _largest_sum(product, verdict), limits(product.dtype)[1]
    if largest <= limit and not subject.reduced:
        return Overflow(True)
    exact = in_true_integers(product, subject.reduced)
    is_likely = largest > limit * isqrt(product.stacking.depth)
    for band in _bands_to_search(exact, sums, subject.digest, is_likely, budget):
        found = sweep(exact, band, budget, partial(_first_wrap, product=product, top=band.row_start))
        if first := min(filter(None, found), default=None):
            return Overflow(False, first)
    if product.system != INT32 or subject.reduced or product.layer.has_offsets:
        return Overflow(False)
    left, right = norms_of(product.left, True, budget.room()), norms_of(product.right, False, budget.room())
    return Overflow(proves_no_overflow(left, right))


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


def _unsigned(words: Elements) -> Elements:
    return words.view(U64) if words.itemsize == 8 else words.view(np.uint32).astype(I64)


def _largest_sum(product: Product, verdict: ReplayVerdict) -> int:
    layer = product.layer
    left = _distance(verdict.left_range, layer.left_zero)
    right = _distance(verdict.right_range, layer.right_zero)
    return product.stacking.depth * left * right + _distance((0, 0), layer.bias)


def _distance(values: tuple[int, int], zero: Parameter) -> int:
    return max(values[1] - int(zero.values.min()), int(zero.values.max()) - values[0])


def _bands_to_search(
    exact: Product, sums: Source, seed: bytes, is_likely: bool, budget: Budget
) -> Iterator[Rectangle]:
    """Bands that may hold a wrapped sum, from the top. If many sums wrap, the first row will show one."""
    whole, top = Rectangle.whole(exact.shape), int(is_likely)
    if is_likely:
        yield whole.with_rows(0, 1)
    if saves_work(exact):
        for band in suspect_bands(exact, sums, whole, seed, budget):
            yield band.with_rows(band.row_start, band.row_start + 1)
        return
    while top < whole.row_stop:
        yield (band := whole.with_rows(top, min(max(4096, 16 * top), whole.row_stop)))
        top = band.row_stop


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
