"""The verdict on a job's program, and pictures of where its energy goes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tilewright.formats.units import format_energy
from tilewright.pipeline.outcome import Outcome
from tilewright.report.drawing import Bars, Box, Picture
from tilewright.report.entry import Detail, Part, Verdict

_MAX_BARS = 10
_SHADES = 6


_FIGURES = {
    "energy_fj": ("score.json", "energy_fj"),
    "cycles": ("score.json", "cycles"),
    "placed_energy_fj": ("placed-score.json", "energy_fj"),
    "placed_cycles": ("placed-score.json", "cycles"),
    "energy_bound_fj": ("profile.json", "lower_bound_fj"),
    "naive_energy_fj": ("lowering.json", "naive_energy_fj"),
    "allocation": ("allocation.json", "status"),
    "height": ("allocation.json", "height"),
    "lower_bound": ("allocation.json", "lower_bound"),
    "timed_out": ("allocation.json", "timed_out"),
    "execution": ("execution.json", "status"),
    "correct": ("execution.json", "correct"),
    "total": ("execution.json", "total"),
}


def summarize(outcome: Outcome[Any]) -> Verdict:
    figures = {name: outcome.document(file).get(field) for name, (file, field) in _FIGURES.items()}
    figures["accuracy"] = figures["correct"] / figures["total"] if figures["total"] else None
    result = outcome.first_of("output.npy", "placed.json.gz", "score.json")
    return Verdict(findings=list(_findings(figures)), figures=figures, result=result)


def illustrate(outcome: Outcome[Any], detail: Detail) -> Iterator[Part]:
    files = {"before": "profile.json", "after": "placed-profile.json"}
    if profiles := {style: outcome.document(file) for style, file in files.items() if outcome.has(file)}:
        yield _totals(summarize(outcome).figures)
        yield _heat_map(profiles.get("after", profiles["before"])["tiles"], "after" in profiles)
        yield _breakdown("Energy by region", profiles, "regions", "name", "name")
        yield _breakdown("Energy by loop nest", profiles, "nests", "path", "label")


def _findings(figures: dict[str, Any]) -> Iterator[str]:
    if figures["energy_fj"] is not None:
        before, after = figures["energy_fj"], figures["placed_energy_fj"]
        saving = after is not None and format_energy(after) != format_energy(before)
        yield format_energy(before) + (f", {format_energy(after)} once placed" if saving else "")
    if figures["execution"] == "matched":
        yield "execution matched"
    if figures["total"]:
        yield f"{figures['correct']:,} of {figures['total']:,} correct"


def _totals(row: dict[str, Any]) -> Bars:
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
