"""How the jobs of a sweep compare."""

import math
from collections.abc import Callable, Iterator, Sequence

from tilewright.formats.units import format_count, format_energy
from tilewright.report.drawing import Picture, Table, Ticks, spread
from tilewright.report.summary import Row, final_cost, setting_text

_MOST_LABELLED_JOBS = 26
# Dots this near, in percent across and upwards, share a label.
_NEAR = 7, 10
_WIDEST_LINEAR = 20


def sweep_parts(name: str, rows: list[Row]) -> Iterator[Picture | Table]:
    """Energy against accuracy where every job has one and the learners differ, else against cycles."""
    rows = [row for row in rows if row["energy_fj"] is not None]
    by_accuracy = all(row["accuracy"] is not None and "chip_cores" not in row["swept"] for row in rows)
    measure = "accuracy" if by_accuracy else "cycles"
    if len(rows := [row for row in rows if row[measure] is not None]) < 2:
        return
    show = "{:.1%}".format if by_accuracy else format_count
    costs = [final_cost(row) for row in rows]
    xs = [row["accuracy"] if by_accuracy else cost.cycles or 0 for row, cost in zip(rows, costs, strict=True)]
    ys = [cost.energy for cost in costs]
    energy = "energy " + " or ".join(dict.fromkeys(cost.when for cost in costs))
    across, up = _Scale(xs), _Scale(ys)
    picture = Picture(f"Sweep {name}: {energy} against {measure}", across.span, up.span, plot_height=260)
    labelled: list[tuple[float, float]] = []
    key = []
    for row, x, (y, _, when) in zip(rows, xs, costs, strict=True):
        at = picture.at(across.of(x), up.of(y))
        near = [
            all(abs(a - b) < most for a, b, most in zip(at, other, _NEAR, strict=True)) for other in labelled
        ]
        number = near.index(True) + 1 if any(near) else len(labelled) + 1
        labelled += [] if any(near) else [at]
        label = "" if any(near) or len(rows) > _MOST_LABELLED_JOBS else _letter(number)
        spent = f"{format_energy(y)} {when}"
        picture.dot(across.of(x), up.of(y), f"{row['job']}: {spent}, {measure} {show(x)}", label)
        settings = ", ".join(f"{key} {setting_text(value)}" for key, value in row["swept"].items())
        key.append((_letter(number), settings or row["job"], spent, show(x)))
    picture.axes(across.titled(measure), across.ticks(show), up.titled(energy), up.ticks(format_energy))
    yield picture
    if len(rows) <= _MOST_LABELLED_JOBS:
        title = "The dots" if len(labelled) == len(rows) else "Dots that lie together share a letter"
        yield Table(title, ("Dot", "Job", "Energy", measure.capitalize()), key)


def _letter(number: int) -> str:
    return chr(ord("A") + number - 1)


class _Scale:
    """Logarithmic where the values span so much that the small ones would fall on one spot."""

    def __init__(self, values: Sequence[float]) -> None:
        self._is_log = 0 < _WIDEST_LINEAR * min(values) < max(values)
        self._least, self._most = self.of(min(values)), self.of(max(values))
        margin = (self._most - self._least) / 7 or 1
        self.span = self._least - margin, self._most + margin

    def of(self, value: float) -> float:
        return math.log(value) if self._is_log else value

    def titled(self, name: str) -> str:
        return f"{name}, on a log scale" if self._is_log else name

    def ticks(self, show: Callable[[float], str]) -> Ticks:
        return [(at, show(math.exp(at) if self._is_log else at)) for at in spread(self._least, self._most)]
