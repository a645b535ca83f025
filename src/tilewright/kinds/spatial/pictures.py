"""Bars of what a program's parts cost, and maps of the chip."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilewright.formats.units import format_count, format_energy, format_share, plural
from tilewright.report.drawing import Bars, Box, Picture

Fields = dict[str, Any]

# Stands for the tape, whose bar is always shown. No region has an empty name.
TAPE = ""

_MAX_BARS = 10
_MAX_FOLDED_BARS = 200
# Stalls are shaded against this share of the time at least, so that a trifling one looks trifling.
_SERIOUS_STALL = 0.1
_SHADES = 6
# From the corner of the tile that it leaves: a link runs from that tile's middle to the next one's.
_LINK_BOXES = {
    "east": (0.5, 1.5, 0.15, 0.45),
    "west": (-0.5, 0.5, 0.55, 0.85),
    "north": (0.55, 0.85, 0.5, 1.5),
    "south": (0.15, 0.45, -0.5, 0.5),
}


def breakdown(
    title: str,
    series: dict[str, list[tuple[str, int]]],
    legend: dict[str, str],
    show: Callable[[float], str] = format_energy,
    shares: bool = False,
) -> Bars:
    """`series` has (label, value) for each style. Equal labels add up; the first style sets the order."""
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for style, entries in series.items():
        for label, value in entries:
            sums[label][style] += value
    totals = sum(sums.values(), Counter[str]())

    def row(label: str, members: list[str]) -> tuple[str, list[tuple[str, int, str]]]:
        bars = []
        for style in series:
            value = sum(sums[member][style] for member in members)
            bars.append((style, value, show(value) + f" ({value / (totals[style] or 1):.1%})" * shares))
        return label or "the tape", bars

    labels = sorted(sums, key=lambda label: -sums[label][next(iter(series))])
    rest = [label for label in labels[_MAX_BARS:] if label != TAPE]
    rows = [row(label, [label]) for label in (*labels[:_MAX_BARS], *{TAPE} & {*labels[_MAX_BARS:]})]
    if rest:
        rows.append(row(f"the other {len(rest):,} together", rest))
    folded = [row(label, [label]) for label in rest[:_MAX_FOLDED_BARS]]
    if unnamed := rest[_MAX_FOLDED_BARS:]:
        folded.append(row(f"the last {len(unnamed):,}, in profile.json", unnamed))
    return Bars(title, rows + folded, legend, len(rows))


def energies(profiles: dict[str, Fields], part: str, key: str, label: str) -> dict[str, Any]:
    """The series for `breakdown` of one part of each profile. Placement can change a label, but not a key."""
    labels = {entry[key]: entry[label] for profile in profiles.values() for entry in profile[part]}
    return {
        style: [(labels[entry[key]], entry["energy_fj"]) for entry in profile[part]]
        for style, profile in profiles.items()
    }


def tile_energy_map(tiles: Sequence[Fields], placed: bool) -> Picture:
    title = "Energy by tile, after placement" if placed else "Energy by tile"
    return _map(title, _tile_boxes(tiles, "energy_fj"), format_energy)


def many_core_pictures(profile: Fields, at_ports: int) -> Iterator[Bars | Picture]:
    """`at_ports` cores only receive or send. Being nearly idle, they would leave the rest one shade."""

    def by_label(field: str) -> list[tuple[str, int]]:
        return [(phase["label"], phase[field] or 0) for phase in profile["phases"]]

    def share(cycles: float) -> str:
        return format_share(cycles / profile["cycles"])

    if profile["phases"]:
        yield breakdown("Energy by phase", {"after": by_label("energy_fj")}, {})
    if profile["cycles"]:
        yield breakdown("Cycles by phase", {"after": by_label("cycles")}, {}, format_count)
        title, cores = "The share of the time that each core is busy", profile["cores"]
        if 0 < at_ports < len(cores):
            title += f", without the {at_ports:,} least busy at the ports"
            cores = sorted(cores, key=lambda core: (core["row"] > 0, core["busy_cycles"]))[at_ports:]
            cores.sort(key=lambda core: (core["row"], core["column"]))
        yield _map(title, _tile_boxes(cores, "busy_cycles"), share)
        if stalled := _tile_boxes(profile["cores"], "stall_cycles"):
            yield _map(
                "The share of the time that each core is stalled",
                stalled,
                share,
                _SERIOUS_STALL * profile["cycles"],
            )
    if links := profile["links"]:
        boxes = [(_moved(_LINK_BOXES[link["direction"]], link), link["words"]) for link in links]
        yield _map(f"The {plural(len(links), 'hottest link')}, in words", boxes, format_count)


def _moved(box: Box, tile: Fields) -> Box:
    return box[0] + tile["column"], box[1] + tile["column"], box[2] + tile["row"], box[3] + tile["row"]


def _tile_boxes(tiles: Sequence[Fields], field: str) -> list[tuple[Box, int]]:
    return [(_moved((0, 1, 0, 1), tile), tile[field]) for tile in tiles if tile[field]]


def _map(
    title: str, boxes: Sequence[tuple[Box, int]], show: Callable[[float], str], serious: float = 0
) -> Picture:
    """The part of the chip that has the boxes. Shades go by equal ratios, up to `serious` at least."""
    columns = [edge for box, _ in boxes for edge in (math.floor(box[0]), math.ceil(box[1]) - 1)] or [125]
    rows = [edge for box, _ in boxes for edge in (math.floor(box[2]), math.ceil(box[3]) - 1)] or [0]
    left, right, bottom, top = min(columns) - 2, max(columns) + 3, min(0, *rows), max(rows) + 2
    width = 320 if right - left < 40 else 800
    height = min(320, max(70, width * (top - bottom) / (right - left)))
    picture = Picture(title, (left, right), (bottom, top), width, height)
    _shade(picture, boxes, show, serious)
    column_ticks = [(column + 0.5, str(column)) for column in sorted({min(columns), max(columns)})]
    picture.axes(
        "tile column", column_ticks, "tile row", [(row + 0.5, str(row)) for row in sorted({0, max(rows)})]
    )
    return picture


def _shade(
    picture: Picture, boxes: Sequence[tuple[Box, int]], show: Callable[[float], str], serious: float
) -> None:
    least = min((value for _, value in boxes), default=1)
    worst, most = max(boxes, key=lambda each: each[1], default=((0, 0, 0, 0), 1))
    spread = math.log(max(most, serious) / least)
    shades: dict[int, list[Box]] = defaultdict(list)
    values: dict[int, set[int]] = defaultdict(set)
    for box, value in boxes:
        shade = (
            max(0, _SHADES - 1 - int(_SHADES * math.log(value / least) / spread)) if spread else _SHADES // 2
        )
        values[shade].add(value)
        # One box for neighbours in a row keeps the map of a whole chip small.
        joins = (alike := shades[shade]) and alike[-1][1:] == (box[0], *box[2:])
        alike.append((alike.pop()[0], *box[1:]) if joins else box)
    for shade, alike in sorted(shades.items()):
        picture.boxes(f"heat{shade}", alike)
        ends = dict.fromkeys(map(show, (min(values[shade]), max(values[shade]))))
        picture.legend[f"heat{shade}"] = " to ".join(ends)
    if most > least:
        picture.boxes("worst", [worst])
        is_tile = worst[1] - worst[0] == worst[3] - worst[2] == 1
        picture.legend["worst"] = f"the most: {show(most)}" + f" at ({worst[0]}, {worst[2]})" * is_tile
