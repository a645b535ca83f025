"""Where a program's energy goes, and how the jobs of a sweep compare."""

import math
from collections import defaultdict
from typing import Any

from tilewright.formats.units import format_count, format_energy
from tilewright.report.drawing import Bars, Box, Picture, spread
from tilewright.report.results import JobResult
from tilewright.report.summary import Row

_MAX_BARS = 10
_MAX_LABELLED_DOTS = 12
_SHADES = 6


def program_pictures(result: JobResult, row: Row) -> list[Picture | Bars]:
    profiles = {"before": result.artifacts["profile.json"]}
    if "placed-profile.json" in result.artifacts:
        profiles["after"] = result.artifacts["placed-profile.json"]
    return [
        _totals(row),
        _heat_map(profiles.get("after", profiles["before"])["tiles"], "after" in profiles),
        _breakdown("Energy by region", profiles, "regions", "name", "name"),
        _breakdown("Energy by loop nest", profiles, "nests", "path", "label"),
    ]


def _totals(row: Row) -> Bars:
    bound = row["energy_bound_fj"]
    energies = (
        ("naive loop, placed", "naive", row["naive_energy_fj"]),
        ("before placement", "before", row["energy_fj"]),
        ("after placement", "after", row["placed_energy_fj"]),
        ("lower bound", "bound", bound),
    )
    return Bars(
        "Energy against the bound for these instructions",
        [
            (label, [(style, energy, format_energy(energy) + (f" ({energy / bound:.2f}×)" if bound else ""))])
            for label, style, energy in energies
            if energy is not None
        ],
    )


def _breakdown(title: str, profiles: dict[str, Any], part: str, key: str, label: str) -> Bars:
    entries = sorted(profiles["before"][part], key=lambda entry: -entry["energy_fj"])
    groups = [(entry[label], [entry[key]]) for entry in entries[:_MAX_BARS]]
    if rest := entries[_MAX_BARS:]:
        groups.append((f"{len(rest):,} more", [entry[key] for entry in rest]))
    energies = {
        style: {entry[key]: entry["energy_fj"] for entry in profile[part]}
        for style, profile in profiles.items()
    }
    rows = []
    for name, members in groups:
        sums = {style: sum(energy.get(member, 0) for member in members) for style, energy in energies.items()}
        rows.append((name, [(style, total, format_energy(total)) for style, total in sums.items()]))
    return Bars(title, rows, {style: f"{style} placement" for style in profiles})


def _heat_map(tiles: list[dict[str, int]], placed: bool) -> Picture:
    title = f"Energy by tile, {'after' if placed else 'before'} placement"
    tiles = [tile for tile in tiles if tile["energy_fj"]]
    columns = [tile["column"] for tile in tiles] or [125]
    left, right = min(columns) - 2, max(columns) + 3
    top = max((tile["row"] for tile in tiles), default=0) + 2
    picture = Picture(title, (left, right), (0, top), 320, min(200, max(70, 320 * top / (right - left))))
    hottest = max((tile["energy_fj"] for tile in tiles), default=1)
    shades: dict[int, list[Box]] = defaultdict(list)
    for tile in tiles:
        shade = min(_SHADES - 1, int(math.log10(hottest / tile["energy_fj"])))
        shades[shade].append((tile["column"], tile["column"] + 1, tile["row"], tile["row"] + 1))
    for shade, boxes in sorted(shades.items()):
        picture.boxes(f"heat{shade}", boxes)
        picture.legend[f"heat{shade}"] = f"up to {format_energy(hottest / 10**shade)}"
    column_ticks = [(column + 0.5, str(column)) for column in sorted({min(columns), max(columns)})]
    picture.axes("tile column", column_ticks, "tile row", [(row + 0.5, str(row)) for row in (0, top - 2)])
    return picture


def sweep_picture(name: str, rows: list[Row]) -> Picture | None:
    """Energy against accuracy where every job has one, else against cycles."""
    rows = [row for row in rows if row["energy_fj"] is not None]
    if len(rows) < 2:
        return None
    measure = "accuracy" if all(row["accuracy"] is not None for row in rows) else "cycles"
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
