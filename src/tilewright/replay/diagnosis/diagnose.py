"""The diagnosis of a wrong claim, as replay.json has it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tilewright.arithmetic.elements import Elements, convert, narrowest_type, value_range
from tilewright.arithmetic.systems import NumberSystem
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis import orders
from tilewright.replay.diagnosis.case import Case, Claim
from tilewright.replay.diagnosis.causes import explain, other_reading
from tilewright.replay.diagnosis.pattern import empty_map, side_by_side, survey
from tilewright.replay.diagnosis.rule import Suspect
from tilewright.replay.diagnosis.samples import sampled
from tilewright.replay.diagnosis.sentences import set_bits, worded_difference, worded_lines, worded_place
from tilewright.replay.product import Product
from tilewright.replay.sources import Derived, Source, scratch_matrix, stored
from tilewright.replay.subject import Subject
from tilewright.replay.sweep import write_out
from tilewright.replay.tiles import Budget
from tilewright.replay.values import common_type, subtract
from tilewright.replay.verdict import Errors, bands_around, box_around, cell_size, cells
from tilewright.store.tensors import Store, Tensor


@contextmanager
def corrected(product: Product, claim: Source, errors: Errors, budget: Budget) -> Iterator[Source]:
    """The true sums: the claimed ones, with any wrong parts computed again."""
    if not errors.total:
        yield claim
        return
    with scratch_matrix(budget.scratch, claim.shape, common_type(product.dtype, claim.dtype)) as sheet:
        for piece, values in claim.pieces(Rectangle.whole(claim.shape)):
            sheet.save(values, piece)
        for band in bands_around(errors):
            write_out(product, band, sheet, budget)
        yield sheet


def with_undefined(expected: Source, claim: Source, undefined: Source) -> Source:
    """The claim with every bit of its undefined words wrong."""
    dtype = common_type(expected.dtype, claim.dtype)

    def marked(area: Rectangle) -> Elements:
        inverted = (~convert(expected.read(area), dtype).view(np.uint8)).view(dtype)
        return np.where(undefined.read(area), inverted, convert(claim.read(area), dtype))

    return Derived(claim.shape, dtype, marked)


def diagnose(
    subject: Subject, product: Product, sums: Source, found: Source, errors: Errors, budget: Budget
) -> dict[str, Any]:
    """`sums` are the true ones."""
    box, (height, width), stacking = box_around(errors.rectangles), found.shape, product.stacking
    how = product.layer.requantize
    expected, dtype = (sums.mapped(product.finish), np.dtype(how.dtype)) if how else (sums, None)
    undefined = sum(int(piece.sum()) for piece in subject.undefined.pieces()) if subject.undefined else 0
    turned = stored(subject.result, (stacking.count * stacking.columns, stacking.rows))
    with (
        survey(expected, found, dtype, budget.scratch) as pattern,
        sampled(product, pattern.samples, budget.scratch) as samples,
    ):
        nouns = "row", "column"
        claim = Claim(expected, found, errors, pattern, budget, product.system, stacking.rows, dtype, nouns)
        first = (Suspect(claim, fault) for fault in orders.transposed(claim, turned))
        fields = explain(claim, Case(claim, product, sums, samples, subject.reduced), undefined, first)
        advice = other_reading(claim, subject.other_dtype) if subject.other_dtype else []
        rows, columns = pattern.rows.summary(box.rows), pattern.columns.summary(box.columns)
    bits = set_bits(pattern.bits)
    place = (
        f"{worded_lines('row', rows, box.row_stop, height)}, "
        f"and in {worded_lines('column', columns, box.column_stop, width)}"
    )
    unexplained = f"None of the usual causes explains {'it' if errors.total == 1 else 'them all'}."
    lines = [
        *([*fields["lines"], *advice] or [unexplained]),
        worded_place(errors.total, place),
        *([] if undefined else [worded_difference(errors.total, bits)]),
        *_stack_lines(product, box),
    ]
    return _document(found.shape, box, rows, columns, bits, pattern.counts) | fields | {"lines": lines}


def diagnose_shape(subject: Subject, expected: Source, budget: Budget) -> dict[str, Any]:
    """Of a claim with the transposed shape, in which no element is in its place."""
    claim, whole = stored(subject.result), Rectangle.whole(subject.shape)
    if not orders.is_transpose(expected, claim, subject.expression.stacking.rows, budget.room()):
        raise subject.shape_error()
    rows, columns = ({"count": count, "ranges": [[0, count]], "stride": None} for count in subject.shape)
    counts = empty_map(subject.shape)
    counts.flat[:] = [cell.size for cell in cells(whole, subject.shape)]
    cause = {"cause": "transposed", "lines": [orders.TRANSPOSED]}
    return _document(subject.shape, whole, rows, columns, [], counts) | cause


def store_difference(
    expected: Source, claim: Source, system: NumberSystem, shape: tuple[int, int], store: Store
) -> Tensor:
    """claimed − expected, in the number system."""

    def pieces() -> Iterator[Elements]:
        return (subtract(found, right, system) for _, right, found in side_by_side(expected, claim))

    dtype = system.dtype or max(
        (narrowest_type(*value_range(piece)) for piece in pieces()), key=lambda each: each.itemsize
    )
    return store.put(shape, (convert(piece, dtype) for piece in pieces()), dtype=dtype)


def _stack_lines(product: Product, box: Rectangle) -> list[str]:
    stacking = product.stacking
    if stacking.count == 1:
        return []
    first, last = box.row_start // stacking.rows, (box.row_stop - 1) // stacking.rows
    which = f"matrix {first}" if first == last else f"matrices {first} to {last}"
    return [f"Rows count on through the stack, {stacking.rows:,} to a matrix: these are in {which}."]


def _document(
    shape: tuple[int, int],
    box: Rectangle,
    rows: dict[str, Any],
    columns: dict[str, Any],
    bits: list[int],
    counts: Elements,
) -> dict[str, Any]:
    return {
        "box": [box.row_start, box.column_start, box.row_stop, box.column_stop],
        "rows": rows,
        "columns": columns,
        "bits": bits,
        "map": {
            "cell_rows": cell_size(shape[0]),
            "cell_columns": cell_size(shape[1]),
            "counts": counts.tolist(),
        },
    }
