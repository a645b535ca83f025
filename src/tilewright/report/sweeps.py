"""How the jobs of a sweep compare."""

from collections.abc import Iterator

from tilewright.formats.units import format_count, format_energy
from tilewright.report.drawing import Picture, Table, spread
from tilewright.report.summary import Row

_MOST_LABELLED_JOBS = 26
# Dots this near, in percent across and upwards, share a label.
_NEAR = 7, 10


def sweep_parts(name: str, rows: list[Row]) -> Iterator[Picture | Table]:
    """Energy against accuracy where every job has one and the learners differ, else against cycles."""
    rows = [row for row in rows if row["energy_fj"] is not None]
    by_accuracy = all(row["accuracy"] is not None and "chip_cores" not in row["swept"] for row in rows)
    measure = "accuracy" if by_accuracy else "cycles"
    if len(rows := [row for row in rows if row[measure] is not None]) < 2:
        return
    show = "{:.1%}".format if by_accuracy else format_count
    xs = [row["accuracy"] if by_accuracy else row["placed_cycles"] or row["cycles"] for row in rows]
    ys = [row["placed_energy_fj"] or row["energy_fj"] for row in rows]
    picture = Picture(f"Sweep {name}: energy against {measure}", _padded(xs), _padded(ys), plot_height=260)
    labelled: list[tuple[float, float]] = []
    key = []
    for row, x, y in zip(rows, xs, ys, strict=True):
        at = picture.at(x, y)
        near = [
            all(abs(a - b) < most for a, b, most in zip(at, other, _NEAR, strict=True)) for other in labelled
        ]
        number = near.index(True) + 1 if any(near) else len(labelled) + 1
        labelled += [] if any(near) else [at]
        label = "" if any(near) or len(rows) > _MOST_LABELLED_JOBS else _letter(number)
        picture.dot(x, y, f"{row['job']}: {format_energy(y)}, {measure} {show(x)}", label)
        settings = ", ".join(f"{key} {value}" for key, value in row["swept"].items())
        key.append((_letter(number), settings or row["job"], format_energy(y), show(x)))
    x_ticks = [(x, show(x)) for x in spread(min(xs), max(xs))]
    picture.axes(measure, x_ticks, "energy", [(y, format_energy(y)) for y in spread(min(ys), max(ys))])
    yield picture
    if len(rows) <= _MOST_LABELLED_JOBS:
        yield Table(
            "Dots that lie together share a letter", ("Dot", "Job", "Energy", measure.capitalize()), key
        )


def _letter(number: int) -> str:
    return chr(ord("A") + number - 1)


def _padded(values: list[float]) -> tuple[float, float]:
    margin = (max(values) - min(values)) / 7 or 1
    return min(values) - margin, max(values) + margin
