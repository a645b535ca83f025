"""One row for each job, as JSON and as CSV."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilewright.report.entry import Entry
from tilewright.schemas import load_schema

Row = dict[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def summary_row(entry: Entry) -> Row:
    """Every row has all of the schema's columns, in its order."""
    standing, verdict = entry.standing, entry.verdict
    columns = load_schema("summary")["properties"]["jobs"]["items"]["properties"]
    return dict.fromkeys(columns) | {
        "job": entry.name,
        "kind": entry.kind,
        "status": standing.status,
        "stage": standing.stage,
        "reason": standing.reason,
        "verdict": "; ".join(_findings(entry)) or f"done up to {standing.stage}",
        "warnings": verdict.warnings,
        "skipped": entry.skipped,
        "sweep": entry.sweep,
        "swept": entry.swept,
        "result": verdict.result and f"{entry.name}/{verdict.result}",
        "attention": standing.status != "ok" or verdict.attention,
        **verdict.figures,
    }


def label_of(row: Row) -> str:
    """The status in the word that people see: an infeasible tile is an answer, but not an `ok` one."""
    if row["status"] == "ok" and row["attention"]:
        return str(row["allocation"]) if row["allocation"] in ("infeasible", "unknown") else "attention"
    if row["status"] == "pending":
        return "not run" if row["stage"] == "manifest" else "unfinished"
    return "unchecked" if (row["status"], row["stage"]) == ("ok", "gemm") else str(row["status"])


def verdict_after_label(row: Row) -> str:
    label = label_of(row)
    return str(row["verdict"]).removeprefix(label).removesuffix(f" and {label}").lstrip(", ")


class Cost(NamedTuple):
    energy: int
    cycles: int | None
    when: str


def final_cost(row: Row) -> Cost:
    """That of the last program that the job wrote."""
    for prefix, when in (("optimized_", "once optimized"), ("placed_", "once placed")):
        if row[f"{prefix}energy_fj"] is not None:
            return Cost(row[f"{prefix}energy_fj"], row[f"{prefix}cycles"], when)
    return Cost(row["energy_fj"], row["cycles"], "as written")


def setting_text(value: Any) -> str:
    """As a config has it."""
    match value:
        case list():
            return f"[{', '.join(map(setting_text, value))}]"
        case dict():
            return "{" + ", ".join(f"{key}: {setting_text(item)}" for key, item in value.items()) + "}"
    return value if isinstance(value, str) else json.dumps(value)


def urgency(row: Row) -> tuple[bool, ...]:
    """A sort key that puts first the jobs that need attention."""
    return row["status"] != "failed", row["status"] == "ok", label_of(row) == "ok", not row["warnings"]


def _findings(entry: Entry) -> Iterator[str]:
    standing = entry.standing
    stage = entry.verdict.stage_titles.get(standing.stage, standing.stage)
    if standing.status == "failed":
        yield f"failed at {stage}"
    elif standing.status == "pending":
        yield from ["not run"] if standing.reason else [*entry.verdict.findings, f"{stage} has not run"]
    else:
        yield from entry.verdict.findings
        if entry.skipped:
            yield f"{', '.join(entry.skipped)} skipped"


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
            return _cell("; ".join(map(setting_text, value)))
        case dict():
            return _cell([f"{key}: {setting_text(item)}" for key, item in value.items()])
    return json.dumps(value)
