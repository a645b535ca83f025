"""How the jobs of a sweep compare."""

from tilewright.formats.units import format_count, format_energy
from tilewright.report.drawing import Picture, spread
from tilewright.report.summary import Row

_MAX_LABELLED_DOTS = 12


def sweep_picture(name: str, rows: list[Row]) -> Picture | None:
    """Energy against accuracy where every job has one and the learners differ, else against cycles."""
    rows = [row for row in rows if row["energy_fj"] is not None]
    by_accuracy = all(row["accuracy"] is not None and "chip_cores" not in row["swept"] for row in rows)
    measure = "accuracy" if by_accuracy else "cycles"
    if len(rows := [row for row in rows if row[measure] is not None]) < 2:
        return None
    show = "{:.1%}".format if measure == "accuracy" else format_count
    xs = [row["accuracy"] if measure == "accuracy" else row["placed_cycles"] or row["cycles"] for row in rows]
    ys = [row["placed_energy_fj"] or row["energy_fj"] for row in rows]
    keys = f" ({', '.join(rows[0]['swept'])})" if rows[0]["swept"] else ""
    picture = Picture(
        f"Sweep {name}{keys}: energy against {measure}", _padded(xs), _padded(ys), plot_height=260
    )
    for row, x, y in zip(rows, xs, ys, strict=True):
        label = ", ".join(map(str, row["swept"].values())) or row["job"].removeprefix(f"{name}-")
        tooltip = f"{row['job']}: {format_energy(y)}, {measure} {show(x)}"
        picture.dot(x, y, tooltip, label if len(rows) <= _MAX_LABELLED_DOTS else "")
    x_ticks = [(x, show(x)) for x in spread(min(xs), max(xs))]
    picture.axes(measure, x_ticks, "energy", [(y, format_energy(y)) for y in spread(min(ys), max(ys))])
    return picture


def _padded(values: list[float]) -> tuple[float, float]:
    margin = (max(values) - min(values)) / 10 or 1
    return min(values) - margin, max(values) + margin
