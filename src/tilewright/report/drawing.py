"""Shapes on scaled axes, which the page's template turns into SVG."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

Box = tuple[float, float, float, float]
Ticks = Iterable[tuple[float, str]]

_LEFT, _TOP, _RIGHT, _BOTTOM = 84, 12, 28, 42


class Shape(NamedTuple):
    """An SVG element. `text` is the content of a text element, and any other's tooltip."""

    tag: str
    style: str
    attributes: dict[str, object]
    text: str = ""


@dataclass
class Picture:
    """A plot of the area `x` by `y`, each given from its start to its end. Boxes are (x0, x1, y0, y1)."""

    title: str
    x: tuple[float, float]
    y: tuple[float, float]
    plot_width: float = 800
    plot_height: float = 320
    shapes: list[Shape] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)

    @property
    def size(self) -> tuple[int, int]:
        return round(_LEFT + self.plot_width + _RIGHT), round(_TOP + self.plot_height + _BOTTOM)

    def at(self, x: float, y: float) -> tuple[float, float]:
        across = (x - self.x[0]) / ((self.x[1] - self.x[0]) or 1)
        up = (y - self.y[0]) / ((self.y[1] - self.y[0]) or 1)
        return round(_LEFT + across * self.plot_width, 1), round(_TOP + (1 - up) * self.plot_height, 1)

    def boxes(self, style: str, boxes: Iterable[Box], tooltip: str = "") -> None:
        """Any number of boxes as one element, which keeps large pictures quick."""
        if outlines := dict.fromkeys(map(self._outline, boxes)):
            self.shapes.append(Shape("path", style, {"d": "".join(outlines)}, tooltip))

    def level(self, style: str, y: float, label: str) -> None:
        (left, height), (right, _) = self.at(self.x[0], y), self.at(self.x[1], y)
        self.shapes.append(Shape("path", style, {"d": f"M{left:g} {height:g}H{right:g}"}))
        self._text("note", right - 4, height + 13, label)

    def dot(self, x: float, y: float, tooltip: str, label: str) -> None:
        across, down = self.at(x, y)
        self.shapes.append(Shape("circle", "dot", {"cx": across, "cy": down, "r": 5}, tooltip))
        if label:
            self._text("middle", across, down - 9, label)

    def axes(self, x_name: str, x_ticks: Ticks, y_name: str, y_ticks: Ticks) -> None:
        self.boxes("frame", [(*self.x, *self.y)])
        bottom = _TOP + self.plot_height
        for x, label in x_ticks:
            self._text("middle", self.at(x, 0)[0], bottom + 16, label)
        taken: list[float] = []
        for y, label in y_ticks:
            height = self.at(0, y)[1]
            if all(abs(height - other) > 13 for other in taken):
                taken.append(height)
                self._text("end", _LEFT - 6, height + 4, label)
        self._text("middle", _LEFT + self.plot_width / 2, bottom + 35, x_name)
        turned: dict[str, object] = {
            "transform": f"translate(11 {_TOP + self.plot_height / 2:g}) rotate(-90)"
        }
        self.shapes.append(Shape("text", "middle", turned, y_name))

    def _text(self, style: str, x: float, y: float, text: str) -> None:
        self.shapes.append(Shape("text", style, {"x": round(x, 1), "y": round(y, 1)}, text))

    def _outline(self, box: Box) -> str:
        (left, bottom), (right, top) = self.at(box[0], box[2]), self.at(box[1], box[3])
        return f"M{left:g} {top:g}H{right:g}V{bottom:g}H{left:g}z"


@dataclass(frozen=True)
class Bars:
    """A bar chart. Each row is a label and a (style, value, text) for each of its bars."""

    title: str
    rows: list[tuple[str, list[tuple[str, int, str]]]]
    legend: dict[str, str] = field(default_factory=dict)

    @property
    def longest(self) -> int:
        return max((value for _, bars in self.rows for _, value, _ in bars), default=0) or 1


def spread(start: float, end: float, count: int = 5) -> list[float]:
    return [start + (end - start) * step / (count - 1) for step in range(count)]
