"""What a check found. Merging the verdicts of any division of the work gives the same result."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import Elements
from tilewright.formats.words import to_integers
from tilewright.replay.areas import Rectangle
from tilewright.replay.sources import Source
from tilewright.replay.values import differ

LISTED_MISMATCHES = 10
CELLS_PER_SIDE = 32
_LEAST_GAP = 256  # Rows that take as long to compute as the right matrix takes to read again.


class Mismatch(NamedTuple):
    row: int
    column: int
    expected: int
    found: int


class Errors(NamedTuple):
    """The wrong elements of one matrix. `rectangles` has the box around those of each cell."""

    total: int = 0
    first: tuple[Mismatch, ...] = ()
    rectangles: tuple[Rectangle, ...] = ()


@dataclass(frozen=True)
class ReplayVerdict:
    """`checked` has neighbouring rectangles joined. The ranges are those of the operands that were read."""

    checked: tuple[Rectangle, ...] = ()
    sums: Errors = Errors()  # noqa: RUF009 (it is immutable)
    requantized: Errors = Errors()  # noqa: RUF009
    left_range: tuple[int, int] = (0, 0)
    right_range: tuple[int, int] = (0, 0)
    saturated: int = 0

    @property
    def errors(self) -> Errors:
        """Requantized values are compared with the sums, so their errors count only if the sums are right."""
        return self.sums if self.sums.total else self.requantized

    def as_json(self) -> Any:
        return {name: _as_lists(value) for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        sums, requantized = (
            Errors(total, tuple(map(Mismatch._make, first)), tuple(map(Rectangle._make, rectangles)))
            for total, first, rectangles in (document["sums"], document["requantized"])
        )
        checked = tuple(map(Rectangle._make, document["checked"]))
        left, right = (tuple(document[f"{side}_range"]) for side in ("left", "right"))
        return cls(checked, sums, requantized, left, right, document["saturated"])


def compare(expected: Iterable[tuple[Rectangle, Elements]], claim: Source) -> Errors:
    total = 0
    first: list[Mismatch] = []
    boxes = _CellBoxes(claim.shape)
    for area, values in expected:
        for piece, found in claim.pieces(area):
            right = values[piece.within(area)]
            is_wrong = differ(right, found)
            if not (count := np.count_nonzero(is_wrong)):
                continue
            total += int(count)
            if len(first) < LISTED_MISMATCHES or (piece.row_start, piece.column_start) < first[-1][:2]:
                places = np.flatnonzero(is_wrong)[:LISTED_MISMATCHES]
                first = sorted(first + mismatches_at(places, piece, right, found))[:LISTED_MISMATCHES]
            for cell in cells(piece, claim.shape):
                if (flags := is_wrong[cell.within(piece)]).any():
                    boxes.add(_box_of(flags, cell))
    return Errors(total, tuple(first), boxes.rectangles)


def mismatches_at(
    places: NDArray[np.intp], area: Rectangle, expected: Elements, found: Elements
) -> list[Mismatch]:
    """`places` are row-major indices into the area."""
    rows, columns = np.divmod(places, len(area.columns))
    fields = rows + area.row_start, columns + area.column_start, expected[rows, columns], found[rows, columns]
    return list(map(Mismatch, *map(to_integers, fields)))


def cell_size(length: int) -> int:
    """The side of a cell in the fixed grid by which errors are located."""
    return -(-length // CELLS_PER_SIDE)


def cells(area: Rectangle, shape: tuple[int, int]) -> Iterator[Rectangle]:
    """The part of the area in each cell that it meets."""
    return area.split(*map(cell_size, shape))


def box_around(rectangles: Iterable[Rectangle]) -> Rectangle:
    tops, bottoms, starts, stops = zip(*rectangles, strict=True)
    return Rectangle(min(tops), max(bottoms), min(starts), max(stops))


def bands_around(errors: Errors) -> list[Rectangle]:
    """Boxes that hold every wrong element, from the top down, and are worth computing apart."""
    bands: list[Rectangle] = []
    for part in errors.rectangles:
        is_near = bands and part.row_start - bands[-1].row_stop < _LEAST_GAP
        bands.append(box_around([bands.pop(), part]) if is_near else part)
    return bands


def merge_errors(parts: Sequence[Errors], shape: tuple[int, int]) -> Errors:
    boxes = _CellBoxes(shape)
    for part in parts:
        for rectangle in part.rectangles:
            boxes.add(rectangle)
    first = sorted(mismatch for part in parts for mismatch in part.first)[:LISTED_MISMATCHES]
    return Errors(sum(part.total for part in parts), tuple(first), boxes.rectangles)


def merge_verdicts(verdicts: Sequence[ReplayVerdict], shape: tuple[int, int]) -> ReplayVerdict:
    return ReplayVerdict(
        _joined(part for each in verdicts for part in each.checked),
        merge_errors([each.sums for each in verdicts], shape),
        merge_errors([each.requantized for each in verdicts], shape),
        _spanning([each.left_range for each in verdicts]),
        _spanning([each.right_range for each in verdicts]),
        sum(each.saturated for each in verdicts),
    )


class _CellBoxes:
    def __init__(self, shape: tuple[int, int]) -> None:
        self._height, self._width = map(cell_size, shape)
        self._boxes: dict[tuple[int, int], Rectangle] = {}

    def add(self, part: Rectangle) -> None:
        cell = part.row_start // self._height, part.column_start // self._width
        self._boxes[cell] = box_around([part, self._boxes.get(cell, part)])

    @property
    def rectangles(self) -> tuple[Rectangle, ...]:
        return tuple(sorted(self._boxes.values()))


def _joined(rectangles: Iterable[Rectangle]) -> tuple[Rectangle, ...]:
    """Join neighbours that share a whole side. Overlapping rectangles never become one."""
    joined: list[Rectangle] = []
    for part in sorted(rectangles):
        while joined:
            last = joined[-1]
            if last[:2] == part[:2] and last.column_stop == part.column_start:
                part = part._replace(column_start=last.column_start)
            elif last[2:] == part[2:] and last.row_stop == part.row_start:
                part = part._replace(row_start=last.row_start)
            else:
                break
            joined.pop()
        joined.append(part)
    return tuple(joined)


def _spanning(ranges: list[tuple[int, int]]) -> tuple[int, int]:
    return min(least for least, _ in ranges), max(greatest for _, greatest in ranges)


def _box_of(flags: NDArray[np.bool_], area: Rectangle) -> Rectangle:
    rows, columns = flags.any(axis=1), flags.any(axis=0)
    return Rectangle(*_true_span(rows, area.row_start), *_true_span(columns, area.column_start))


def _true_span(flags: Any, origin: int) -> tuple[int, int]:
    return origin + int(flags.argmax()), origin + len(flags) - int(flags[::-1].argmax())


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, tuple) else value
