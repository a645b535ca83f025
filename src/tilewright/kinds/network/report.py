"""The verdict and the report section of a network job."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

from tilewright.formats.npy import shape_text
from tilewright.formats.units import format_bytes, format_count, format_energy, plural
from tilewright.kinds.network.sentences import describe
from tilewright.kinds.network.settings import DOCUMENT, NetworkJob
from tilewright.pipeline.outcome import Outcome
from tilewright.report.drawing import Picture, Table
from tilewright.report.entry import Detail, Part, Verdict


class _Measure(NamedTuple):
    field: str
    name: str
    style: str
    show: Callable[[int], str]


_MEASURES = (
    _Measure("multiply_adds", "Multiply-adds", "buffer0", format_count),
    _Measure("energy_fj", "Energy", "buffer1", format_energy),
    _Measure("live_bytes", "Live memory", "buffer3", format_bytes),
)
# The share of its band that a measure's tallest bar takes.
_BAR_HEIGHT = 0.75
_MOST_TICKS = 8


def summarize(outcome: Outcome[NetworkJob]) -> Verdict:
    if not (document := outcome.document(DOCUMENT)):
        return Verdict()
    layers, wrong = document["layers"], document["first_wrong_layer"]
    compared = sum(layer["matches"] is not None for layer in layers)
    findings = [
        f"{plural(len(layers), 'layer')}, {sum(layer['replayed'] for layer in layers):,} replayed",
        *([format_energy(document["energy_fj"])] if document["energy_fj"] else []),
        *([f"device right in {plural(compared, 'layer')}"] if compared else []),
    ]
    figures = {name: document[name] for name in ("multiply_adds", "energy_fj", "height", "timed_out")}
    figures |= {"first_wrong_layer": wrong, "verified": wrong is None if compared else None}
    titles = (
        {} if wrong is None else {"network": f"layer {wrong} ({layers[wrong]['operator']}) of the device"}
    )
    return Verdict(findings, document["warnings"], figures, DOCUMENT, stage_titles=titles)


def illustrate(outcome: Outcome[NetworkJob], detail: Detail) -> Iterator[Part]:
    if document := outcome.document(DOCUMENT):
        yield from describe(document)
        wrong = [layer["index"] for layer in document["layers"] if layer["matches"] is False]
        yield _picture(document["layers"], wrong)
        yield _table(document["layers"], wrong)


def _picture(layers: list[dict[str, Any]], wrong: list[int]) -> Picture:
    """A band of bars for each measure, over the same layers."""
    bands = len(_MEASURES)
    picture = Picture("What each layer costs", (-0.5, len(layers) - 0.5), (0, bands), 880, 300)
    ticks = []
    picture.boxes("wrong", [(index - 0.5, index + 0.5, 0, bands) for index in wrong])
    for base, measure in enumerate(reversed(_MEASURES)):
        most = max(layer[measure.field] or 0 for layer in layers)
        bars = [
            (index - 0.42, index + 0.42, base, base + _BAR_HEIGHT * value / most)
            for index, layer in enumerate(layers)
            if (value := layer[measure.field])
        ]
        picture.boxes(measure.style, bars)
        ticks += [(base, "0"), *([(base + _BAR_HEIGHT, measure.show(most))] if most else [])]
    picture.legend = {measure.style: measure.name for measure in _MEASURES}
    if wrong:
        picture.upright(wrong[0], f"first wrong layer: {wrong[0]}")
        picture.legend["wrong"] = "The device is wrong"
    steps = (digit * 10**exponent for exponent in count() for digit in (1, 2, 5))
    step = next(step for step in steps if len(layers) <= _MOST_TICKS * step)
    across = [(index, str(index)) for index in range(0, len(layers), step)]
    picture.axes("layer", across, "each measure in a band of its own", ticks)
    return picture


def _table(layers: list[dict[str, Any]], wrong: list[int]) -> Table:
    has_dumps = any(layer["matches"] is not None for layer in layers)
    columns = ["Layer", "Operator", "Output", *(measure.name for measure in _MEASURES), "Golden data"]
    rows = [
        [
            str(layer["index"]),
            layer["operator"],
            shape_text(layer["arrays"]["output"]["shape"]) if layer["computed"] else "",
            *(each.show(layer[each.field]) if layer[each.field] else "" for each in _MEASURES),
            "replayed" if layer["replayed"] else "computed" if layer["computed"] else "none",
            *([_device(layer)] if has_dumps else []),
        ]
        for layer in layers
    ]
    return Table("Layers", [*columns, *["Device"] * has_dumps], rows, wrong=wrong)


def _device(layer: dict[str, Any]) -> str:
    if layer["matches"] is not False:
        return "right" if layer["matches"] else "no dump"
    share = f"{layer['mismatch_count']:,} of {layer['elements_checked']:,}"
    cause = layer["diagnosis"]["cause"]
    return f"wrong in {share}: {cause}" if cause else f"wrong in {share}"
