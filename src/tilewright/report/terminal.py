"""The table that ends a run."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tilewright.formats.text import printable

MAX_ROWS = 20

_STYLES = {"ok": "green", "failed": "bold red", "pending": "yellow"}
_PIPED_WIDTH = 200


def print_summary(rows: list[dict[str, Any]], results: Path) -> None:
    shown = sorted(rows, key=_urgency)[:MAX_ROWS] if len(rows) > MAX_ROWS else rows
    table = Table("Job", "Status", "Verdict", box=box.SIMPLE_HEAD)
    table.columns[0].overflow = "fold"
    for row in shown:
        table.add_row(Text(row["job"]), Text(row["status"], _STYLES[row["status"]]), Text(row["verdict"]))
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    console.print(table)

    lines = [f"and {len(rows) - len(shown):,} more jobs"] if len(rows) > len(shown) else []
    lines += [f"Warning for {row['job']}: {warning}" for row in shown for warning in row["warnings"]]
    lines += [f"{row['job']} {_fate(row)}: {row['reason']}" for row in shown if row["reason"]]
    for line in [*lines, f"Details: {results / 'report.html'} and {results / 'summary.csv'}"]:
        console.print(printable(line), soft_wrap=True)


def _fate(row: dict[str, Any]) -> str:
    return f"failed at {row['stage']}" if row["status"] == "failed" else "was not run"


def _urgency(row: dict[str, Any]) -> tuple[bool, ...]:
    return (
        row["status"] != "failed",
        row["status"] == "ok",
        row["allocation"] == "placed",
        not row["warnings"],
    )
