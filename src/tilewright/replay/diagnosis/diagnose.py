"""The diagnosis of a wrong claim, as replay.json has it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilewright.arithmetic.elements import Elements, convert, narrowest_type, value_range
from tilewright.arithmetic.systems import NumberSystem
from tilewright.replay.areas import Rectangle
from tilewright.replay.diagnosis import conventions, outputs, saturation
from tilewright.replay.diagnosis.case import Case
from tilewright.replay.diagnosis.findings import finding, unreduced
from tilewright.replay.diagnosis.missing_terms import missing_terms
from tilewright.replay.diagnosis.pattern import empty_map, side_by_side, survey
from tilewright.replay.diagnosis.sentences import set_bits, worded_bits, worded_lines
from tilewright.replay.product import Product
from tilewright.replay.sources import Source, Stored, scratch_matrix
from tilewright.replay.subject import Subject
from tilewright.replay.sweep import write_out
from tilewright.replay.tiles import Budget
from tilewright.replay.values import common_type, subtract
from tilewright.replay.verdict import Errors, bands_around, box_around, cell_size, cells
from tilewright.store.tensors import Store, Tensor

# Those that must explain every element come first, since the others allow for a fault in one block.
_CAUSES = (
    unreduced,
    outputs.transposed,
    outputs.result_signedness,
    saturation.saturated_result,
    conventions.other_rounding,
    conventions.operand_signedness,
    conventions.transposed_operand,
    conventions.result_zero_point,
    conventions.operand_zero_point,
    conventions.wrapped_difference,
    saturation.saturated_sums,
    saturation.saturated_part,
    missing_terms,
    outputs.stuck_bits,
    finding,
)
_NO_CAUSE = "None of the usual causes explains them all."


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


def diagnose(
    subject: Subject, product: Product, expected: Source, claim: Source, errors: Errors, budget: Budget
) -> dict[str, Any]:
    box, (height, width) = box_around(errors.rectangles), claim.shape
    with survey(expected, claim, product.layer.requantize, budget.scratch) as pattern:
        case = Case(subject, product, expected, claim, errors, pattern, budget)
        cause = next(filter(None, (test(case) for test in _CAUSES)), None)
        explanation = [*filter(None, (cause.sentence if cause else None, outputs.other_reading(case)))]
        rows, columns = pattern.rows.summary(box.rows), pattern.columns.summary(box.columns)
    bits = set_bits(pattern.raised | pattern.lowered)
    lines = [
        *(explanation or [_NO_CAUSE]),
        f"The wrong elements lie in {worded_lines('row', rows, box.row_stop, height)}, "
        f"and in {worded_lines('column', columns, box.column_stop, width)}.",
        f"They differ in {worded_bits(bits)}.",
        *_stack_lines(product, box),
    ]
    fields = {"cause": cause.name, **cause.details} if cause else {"cause": None}
    return _document(claim.shape, box, rows, columns, bits, pattern.counts) | fields | {"lines": lines}


def diagnose_shape(subject: Subject, expected: Source, budget: Budget) -> dict[str, Any]:
    """Of a claim with the transposed shape, in which no element is in its place."""
    claim, whole = Stored(subject.result), Rectangle.whole(subject.shape)
    if not outputs.is_transpose(expected, claim, subject.expression.stacking.rows, budget.room()):
        raise subject.shape_error()
    rows, columns = ({"count": count, "ranges": [[0, count]], "stride": None} for count in subject.shape)
    counts = empty_map(subject.shape)
    counts.flat[:] = [cell.size for cell in cells(whole, subject.shape)]
    cause = {"cause": outputs.TRANSPOSED.name, "lines": [outputs.TRANSPOSED.sentence]}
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
