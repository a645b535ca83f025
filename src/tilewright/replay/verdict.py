"""What a replay found. Merging the verdicts of any division of the work gives the same result."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from tilewright.errors import TilewrightError
from tilewright.replay.norms import Norms, proves_no_overflow

LISTED_MISMATCHES = 10
CELLS_PER_SIDE = 32


class Mismatch(NamedTuple):
    row: int
    column: int
    expected: int
    found: int


class Rectangle(NamedTuple):
    row_start: int
    row_stop: int
    column_start: int
    column_stop: int


def cell_size(length: int) -> int:
    """The product is ruled into a fixed grid of cells, and each cell has one wrong rectangle at most."""
    return -(-length // CELLS_PER_SIDE)


@dataclass(frozen=True)
class Verdict:
    """`checked` is the part of the product that was recomputed, with neighbouring rectangles joined."""

    left_root: str
    right_root: str
    product_root: str
    shape: tuple[int, int]
    checked: tuple[Rectangle, ...] = ()
    mismatch_count: int = 0
    first_mismatches: tuple[Mismatch, ...] = ()
    wrong_rectangles: tuple[Rectangle, ...] = ()
    left_norms: Norms = Norms()  # noqa: RUF009 (it is immutable)
    right_norms: Norms = Norms()  # noqa: RUF009

    @property
    def complete(self) -> bool:
        """Whether every element was recomputed, and only once."""
        return self.checked == (Rectangle(0, self.shape[0], 0, self.shape[1]),)

    @property
    def verified(self) -> bool:
        return self.complete and self.mismatch_count == 0

    @property
    def overflow(self) -> str:
        """`none` when a bound proves that every true sum fits int32, and otherwise `possible`."""
        return (
            "none" if self.complete and proves_no_overflow(self.left_norms, self.right_norms) else "possible"
        )

    def document(self, output_root: str) -> dict[str, Any]:
        """replay.json. It says `verified` only of the very product that was replayed."""
        return {
            "format": "tilewright.replay/1",
            "verified": self.verified and output_root == self.product_root,
            "output_root": output_root,
            "overflow": self.overflow,
            "elements_checked": sum(
                (bottom - top) * (stop - start) for top, bottom, start, stop in self.checked
            ),
            "mismatch_count": self.mismatch_count,
            "first_mismatches": [mismatch._asdict() for mismatch in self.first_mismatches],
        }

    def as_json(self) -> dict[str, Any]:
        """The form in which a shard hands over its verdict."""
        return {name: _as_lists(value) for name, value in asdict(self).items()}

    @staticmethod
    def from_json(document: dict[str, Any]) -> "Verdict":
        return Verdict(
            left_root=document["left_root"],
            right_root=document["right_root"],
            product_root=document["product_root"],
            shape=tuple(document["shape"]),
            checked=tuple(map(Rectangle._make, document["checked"])),
            mismatch_count=document["mismatch_count"],
            first_mismatches=tuple(map(Mismatch._make, document["first_mismatches"])),
            wrong_rectangles=tuple(map(Rectangle._make, document["wrong_rectangles"])),
            left_norms=Norms(*document["left_norms"]),
            right_norms=Norms(*document["right_norms"]),
        )


def merge_verdicts(verdicts: Sequence[Verdict]) -> Verdict:
    """The verdict on all these shares together. See `complete` for whether they cover the product."""
    subjects = {(each.left_root, each.right_root, each.product_root, each.shape) for each in verdicts}
    if len(subjects) != 1:
        raise TilewrightError("The shards of this replay are not all about one product. Run them again.")
    [(left_root, right_root, product_root, shape)] = subjects
    return Verdict(
        left_root,
        right_root,
        product_root,
        shape,
        checked=_joined(part for each in verdicts for part in each.checked),
        mismatch_count=sum(each.mismatch_count for each in verdicts),
        first_mismatches=tuple(
            sorted(m for each in verdicts for m in each.first_mismatches)[:LISTED_MISMATCHES]
        ),
        wrong_rectangles=_bounded_by_cell(
            (part for each in verdicts for part in each.wrong_rectangles), shape
        ),
        left_norms=Norms(*map(max, zip(*(each.left_norms for each in verdicts), strict=True))),
        right_norms=Norms(*map(max, zip(*(each.right_norms for each in verdicts), strict=True))),
    )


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


def _bounded_by_cell(rectangles: Iterable[Rectangle], shape: tuple[int, int]) -> tuple[Rectangle, ...]:
    cells: dict[tuple[int, int], Rectangle] = {}
    for part in rectangles:
        cell = part.row_start // cell_size(shape[0]), part.column_start // cell_size(shape[1])
        tops, bottoms, starts, stops = zip(part, cells.get(cell, part), strict=True)
        cells[cell] = Rectangle(min(tops), max(bottoms), min(starts), max(stops))
    return tuple(sorted(cells.values()))


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, tuple) else value
