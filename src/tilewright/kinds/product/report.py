"""The verdict on a product, and pictures of its blocks and its memory."""

import math
from collections.abc import Iterator
from typing import Any

from tilewright.formats.units import format_bytes
from tilewright.kinds.chip import report as chip
from tilewright.pipeline.outcome import Outcome
from tilewright.report.drawing import Bars, Picture
from tilewright.report.entry import Detail, Part, Verdict

_MAX_DRAWN_PER_SIDE = 64


def summarize(outcome: Outcome[Any]) -> Verdict:
    inputs, replay = outcome.document("manifest.json").get("inputs"), outcome.document("replay.json")
    if not inputs:
        return Verdict()
    shape = [*inputs["left"]["shape"], inputs["right"]["shape"][1]]
    figures = {"shape": shape, **{name: replay.get(name) for name in ("output_root", "verified", "overflow")}}
    on_chip = chip.summarize(outcome)
    return Verdict(
        findings=["{}×{}×{} verified".format(*shape)] * bool(replay.get("verified")) + on_chip.findings,
        warnings=[*input_warnings(inputs, replay.get("overflow")), *on_chip.warnings],
        figures=figures | on_chip.figures,
        result=outcome.first_of(*outcome.settings.matrix_results),
        attention=on_chip.attention,
    )


def illustrate(outcome: Outcome[Any], detail: Detail) -> Iterator[Part]:
    if root := outcome.document("replay.json").get("output_root"):
        yield f"Output root: {root}"
    if plan := outcome.document("plan.json"):
        yield from _plan_pictures(plan)
    yield from chip.illustrate(outcome, detail)


def input_warnings(inputs: dict[str, Any], overflow: str | None) -> Iterator[str]:
    for key, entry in inputs.items():
        yield from (f"{key}: {note}" for note in entry.get("notes", ()))
        if entry.get("modulo_2_32"):
            yield f"{key}: uint32 values were taken modulo 2^32"
    if overflow == "possible":
        yield "overflow is possible: the product is exact modulo 2^32, but may differ from the true integers"


def _plan_pictures(plan: dict[str, Any]) -> list[Picture | Bars]:
    peak, budget = plan["certified_peak_bytes"], plan["memory"]
    memory = Bars(
        f"Memory against the budget (threads: up to {plan['max_lanes']})",
        [
            ("certified peak", [("after", peak, format_bytes(peak))]),
            ("budget", [("before", budget, format_bytes(budget))]),
        ],
    )
    return [_blocks(plan), memory]


def _blocks(plan: dict[str, Any]) -> Picture:
    rows, _, columns = plan["shape"]
    tall, wide = plan["block_rows"], plan["block_columns"]
    title = f"Block plan: {plan['block_count']:,} of up to {tall:,}×{wide:,}, {plan['schedule']} schedule"
    picture = Picture(title, (0, columns), (rows, 0), 320, min(240, max(80, 320 * rows / columns)))
    row_step, column_step = (
        size * math.ceil(whole / size / _MAX_DRAWN_PER_SIDE)
        for whole, size in ((rows, tall), (columns, wide))
    )
    if (row_step, column_step) != (tall, wide):
        picture.title += f"; each box stands for {row_step // tall}×{column_step // wide} blocks"
    picture.boxes(
        "block",
        (
            (left, min(columns, left + column_step), top, min(rows, top + row_step))
            for top in range(0, rows, row_step)
            for left in range(0, columns, column_step)
        ),
    )
    picture.axes("column", [(0, "0"), (columns, f"{columns:,}")], "row", [(0, "0"), (rows, f"{rows:,}")])
    return picture
