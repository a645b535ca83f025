"""One row for each job, as JSON and as CSV."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from tilewright.formats.units import format_energy
from tilewright.report.results import JobResult

Row = dict[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def summary_row(result: JobResult) -> Row:
    field = result.field
    inputs = field("manifest.json", "inputs") or {}
    correct, total = field("execution.json", "correct"), field("execution.json", "total")
    figures = {
        "shape": [*inputs["left"]["shape"], inputs["right"]["shape"][1]] if "left" in inputs else None,
        "output_root": field("replay.json", "output_root"),
        "verified": field("replay.json", "verified"),
        "overflow": field("replay.json", "overflow"),
        "energy_fj": field("score.json", "energy_fj"),
        "cycles": field("score.json", "cycles"),
        "placed_energy_fj": field("placed-score.json", "energy_fj"),
        "placed_cycles": field("placed-score.json", "cycles"),
        "energy_bound_fj": field("profile.json", "lower_bound_fj"),
        "naive_energy_fj": field("lowering.json", "naive_energy_fj"),
        "allocation": field("allocation.json", "status"),
        "height": field("allocation.json", "height"),
        "lower_bound": field("allocation.json", "lower_bound"),
        "shortfall_bytes": field("allocation.json", "shortfall_bytes"),
        "timed_out": field("allocation.json", "timed_out"),
        "execution": field("execution.json", "status"),
        "correct": correct,
        "total": total,
        "accuracy": correct / total if total else None,
    }
    return {
        "job": result.name,
        "kind": result.kind,
        "status": result.status,
        "stage": result.stage,
        "reason": result.reason,
        "verdict": "; ".join(_findings(result, figures)) or f"done up to {result.stage}",
        "warnings": list(input_warnings(inputs, figures["overflow"])),
        "skipped": result.skipped,
        "sweep": result.sweep,
        "swept": result.swept,
        **figures,
    }


def input_warnings(inputs: dict[str, Any], overflow: str | None) -> Iterator[str]:
    for key, entry in inputs.items():
        yield from (f"{key}: {note}" for note in entry.get("notes", ()))
        if entry.get("modulo_2_32"):
            yield f"{key}: uint32 values were taken modulo 2^32"
    if overflow == "possible":
        yield "overflow is possible: the product is exact modulo 2^32, but may differ from the true integers"


def _findings(result: JobResult, figures: Row) -> Iterator[str]:
    if result.status != "ok":
        yield f"failed at {result.stage}" if result.status == "failed" else f"{result.stage} has not run"
        return
    if figures["verified"]:
        yield "{}×{}×{} verified".format(*figures["shape"])
    if figures["energy_fj"] is not None:
        before, after = figures["energy_fj"], figures["placed_energy_fj"]
        saving = after is not None and format_energy(after) != format_energy(before)
        yield format_energy(before) + (f", {format_energy(after)} once placed" if saving else "")
    if result.kind == "buffers" and figures["allocation"]:
        yield _allocation_verdict(result.artifacts["allocation.json"])
    if figures["execution"] == "matched":
        yield "execution matched"
    if figures["total"]:
        yield f"{figures['correct']:,} of {figures['total']:,} correct"
    if result.skipped:
        yield f"{', '.join(result.skipped)} skipped"


def _allocation_verdict(allocation: dict[str, Any]) -> str:
    if allocation["status"] == "placed":
        return f"placed, height {allocation['height']:,}" + (
            " (least possible)" if allocation["optimal"] else ""
        )
    if allocation["shortfall_bytes"] is not None:
        return f"infeasible, {allocation['shortfall_bytes']:,} bytes short"
    if allocation["shortfall_bounds"]:
        return "infeasible, {:,} to {:,} bytes short".format(*allocation["shortfall_bounds"])
    return "infeasible" if allocation["status"] == "infeasible" else "unknown within the time limit"


def summary_csv(rows: list[Row]) -> str:
    """The rows with a column for each swept setting, safe to open in a spreadsheet."""
    swept = sorted({key for row in rows for key in row["swept"]})
    fields = [field for field in rows[0] if field != "swept"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, [fields[0], *swept, *fields[1:]]))
    for row in rows:
        values = [row["job"], *map(row["swept"].get, swept), *(row[field] for field in fields[1:])]
        writer.writerow(map(_cell, values))
    return text.getvalue()


def _cell(value: Any) -> str:
    match value:
        case None:
            return ""
        case str():
            return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
        case [int(), *_]:
            return "x".join(map(str, value))
        case list():
            return _cell("; ".join(map(str, value)))
        case dict():
            return _cell([f"{key}: {item}" for key, item in value.items()])
    return json.dumps(value)
