"""A product's block plan, and its memory against the budget."""

import math
from typing import Any

from tilewright.formats.units import format_bytes
from tilewright.report.drawing import Bars, Picture

_MAX_DRAWN_PER_SIDE = 64


def product_pictures(plan: dict[str, Any]) -> list[Picture | Bars]:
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
