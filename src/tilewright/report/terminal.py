"""The table that ends a run. It stays short however many jobs there are."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from tilewright.formats.text import printable
from tilewright.formats.units import plural
from tilewright.report.summary import Row, label_of, urgency, verdict_after_label

MAX_ROWS = 16
MAX_WARNINGS = 6
MAX_REASON_LINES = 18

_STYLES = {"ok": "green", "failed": "bold red"}
_WIDEST_ALIGNED_NAME = 40
_WIDEST_ALIGNED_VERDICT = 90


def terminal() -> Console:
    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_summary(rows: list[Row], results: Path) -> None:
    console = terminal()
    rows = sorted(rows, key=urgency)
    counts = ", ".join(f"{count:,} {label}" for label, count in Counter(map(label_of, rows)).items())
    console.print(f"{plural(len(rows), 'job')}: {counts}", style="bold")
    for line in _table(rows[:MAX_ROWS], results, console.width if console.is_terminal else None):
        console.print(line)
    if len(rows) > MAX_ROWS:
        console.print(f"and {plural(len(rows) - MAX_ROWS, 'more job')}")
    for note in (*_warnings(rows), *_reasons(rows)):
        console.print(printable(note))
    console.print(printable(f"Details: {results / 'report.html'} and {results / 'summary.csv'}"))


def _table(rows: list[Row], results: Path, width: int | None) -> Iterator[Text]:
    """A line for each job, or two where the terminal is too narrow for its result file beside its verdict."""
    cells = [
        (
            row["job"],
            label_of(row),
            printable(verdict_after_label(row)),
            str(results / row["result"]) if row["result"] else "",
        )
        for row in rows
    ]
    names, labels, verdicts, files = (max(map(cell_len, column)) for column in zip(*cells, strict=True))
    names, verdicts = min(names, _WIDEST_ALIGNED_NAME), min(verdicts, _WIDEST_ALIGNED_VERDICT)
    fits = width is None or names + labels + verdicts + files + 6 <= width
    for name, label, verdict, file in cells:
        line = Text.assemble(_padded(name, names), (_padded(label, labels), _STYLES.get(label, "yellow")))
        indent = line.cell_len
        if fits:
            line.append(_padded(verdict, verdicts) if file else verdict).append(file, "dim")
            yield line
            continue
        line.append(verdict).truncate(max(width or 0, indent + 20), overflow="ellipsis")
        yield line
        if file:
            yield Text(" " * max(2, min(indent, (width or 0) - cell_len(file))) + file, "dim")


def _padded(text: str, width: int) -> str:
    return set_cell_size(text, max(width, cell_len(text)) + 2)


def _warnings(rows: list[Row]) -> Iterator[str]:
    jobs: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for warning in row["warnings"]:
            jobs[warning].append(row["job"])
    for warning, names in list(jobs.items())[:MAX_WARNINGS]:
        yield f"Warning for {_some(names)}: {warning}"
    if len(jobs) > MAX_WARNINGS:
        yield f"and {plural(len(jobs) - MAX_WARNINGS, 'more warning')}"


def _reasons(rows: list[Row]) -> Iterator[str]:
    jobs: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in rows:
        if row["reason"]:
            jobs[row["verdict"], row["reason"]].append(row["job"])
    room = MAX_REASON_LINES
    for shown, ((fate, reason), names) in enumerate(jobs.items()):
        lines = f"{_some(names)} {fate}: {reason}".splitlines()[:MAX_REASON_LINES]
        if (room := room - len(lines)) < 0:
            yield f"and {plural(len(jobs) - shown, 'more reason')}"
            return
        yield from lines


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} more"
