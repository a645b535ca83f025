"""The parts of a report section. Pictures keep their text apart from their shapes, so it never shrinks."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Box = tuple[float, float, float, float]
Ticks = Iterable[tuple[float, str]]

# How far apart two ticks must be to be read on a phone: in pixels upwards, and in percent across.
_TICK_HEIGHT = 15
_PERCENT_PER_CHARACTER = 3
# page.css shows a box's name from this height on, in pixels.
_LABEL_HEIGHT = 14


class Mark(NamedTuple):
    """An element at `place`: its left and top edges and perhaps its width and height, in percent."""

    style: str
    place: tuple[float, ...]
    text: str = ""
    tooltip: str = ""
    keywords: str = ""  # More words by which a search finds it.


@dataclass
class Picture:
    """A plot of the area `x` by `y`, each given from its start to its end. Boxes are (x0, x1, y0, y1).

    It is at most `plot_width` pixels wide. One that has `items` can be searched and zoomed, and its
    `x_labels` name each whole x, for the ticks of a zoomed view.
    """

    title: str
    x: tuple[float, float]
    y: tuple[float, float]
    plot_width: float = 800
    plot_height: float = 320
    legend: dict[str, str] = field(default_factory=dict)
    paths: list[tuple[str, str]] = field(default_factory=list)
    items: list[Mark] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    x_labels: Sequence[str] = ()
    x_axis: tuple[str, Sequence[Mark]] = ("", ())
    y_axis: tuple[str, Sequence[Mark]] = ("", ())

    def at(self, x: float, y: float) -> tuple[float, float]:
        across = (x - self.x[0]) / ((self.x[1] - self.x[0]) or 1)
        up = (y - self.y[0]) / ((self.y[1] - self.y[0]) or 1)
        return round(100 * across, 4), round(100 * (1 - up), 4)

    def boxes(self, style: str, boxes: Iterable[Box]) -> None:
        """Any number of boxes as one element, which keeps large pictures quick."""
        if outlines := dict.fromkeys(map(self._outline, boxes)):
            self.paths.append((style, "".join(outlines)))

    def item(self, style: str, box: Box, name: str, tooltip: str, keywords: str) -> None:
        """One box that shows its name where that fits, and is never too thin to see."""
        (left, bottom), (right, top) = self.at(box[0], box[2]), self.at(box[1], box[3])
        self.items.append(
            Mark(style, (left, top, round(right - left, 4), round(bottom - top, 4)), name, tooltip, keywords)
        )

    def callout(self, box: Box, name: str) -> None:
        """Name a box that is too small to show its name, unless another callout is there."""
        (left, bottom), (right, top) = self.at(box[0], box[2]), self.at(box[1], box[3])
        if right - left > 15 and (bottom - top) * self.plot_height >= 100 * _LABEL_HEIGHT:
            return
        # It goes after the box, or before it, or on its end if neither side has room.
        side, across = ("early", right) if right < 70 else ("late", left if left > 30 else right)
        down = round((top + bottom) / 2, 4)
        taken = (mark.place[1] for mark in self.marks if mark.style.startswith("callout"))
        if all(abs(down - other) * self.plot_height > 100 * _TICK_HEIGHT for other in taken):
            self.marks.append(Mark(f"callout {side}", (across, down), name))

    def level(self, style: str, y: float, label: str) -> None:
        self.marks.append(Mark(f"level {style}", (0, self.at(0, y)[1]), label))

    def upright(self, x: float, label: str) -> None:
        across = self.at(x, 0)[0]
        self.marks.append(Mark(f"upright {'late' if across > 50 else 'early'}", (across, 0), label))

    def dot(self, x: float, y: float, tooltip: str, label: str) -> None:
        self.marks.append(Mark("dot", self.at(x, y), label, tooltip))

    def axes(self, x_name: str, x_ticks: Ticks, y_name: str, y_ticks: Ticks) -> None:
        """A tick that would touch an earlier one is left out."""
        across: list[Mark] = []
        for x, label in x_ticks:
            at = self.at(x, 0)[0]
            if all(abs(at - other.place[0]) > _room(label, other.text) for other in across):
                across.append(Mark("first" if at < 4 else "last" if at > 96 else "", (at, 0), label))
        up: list[Mark] = []
        for y, label in y_ticks:
            at = self.at(0, y)[1]
            if all(abs(at - other.place[1]) * self.plot_height > 100 * _TICK_HEIGHT for other in up):
                up.append(Mark("", (0, at), label))
        self.x_axis, self.y_axis = (x_name, across), (y_name, up)

    def _outline(self, box: Box) -> str:
        left, bottom, right, top = (round(at, 2) for at in (*self.at(*box[::2]), *self.at(*box[1::2])))
        return f"M{left:g} {top:g}H{right:g}V{bottom:g}H{left:g}z"


def _room(label: str, other: str) -> float:
    return _PERCENT_PER_CHARACTER * (max(len(label), len(other)) + min(len(label), len(other)) / 2)


@dataclass(frozen=True)
class Bars:
    """A bar chart. Each row is a label and a (style, value, text) for each of its bars.

    The rows after the first `shown` appear when the reader asks for them, and in print.
    """

    title: str
    rows: Sequence[tuple[str, list[tuple[str, int, str]]]]
    legend: dict[str, str] = field(default_factory=dict)
    shown: int | None = None

    @property
    def longest(self) -> int:
        return max((value for _, bars in self.rows for _, value, _ in bars), default=0) or 1


@dataclass(frozen=True)
class Table:
    """`shown` is as in `Bars`, and `wrong` has the indices of the rows that are marked in red."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    shown: int | None = None
    wrong: Container[int] = ()


def spread(start: float, end: float, count: int = 5) -> list[float]:
    return [start + (end - start) * step / (count - 1) for step in range(count)]
