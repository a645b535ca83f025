"""`report.html`: one self-contained page, with no scripts."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tilewright.report.drawing import Bars, Picture
from tilewright.report.entry import Detail, Entry
from tilewright.report.summary import Row
from tilewright.report.sweeps import sweep_picture

# A tooltip takes an element for each buffer, and a browser slows down beyond some ten thousand.
_MAX_TOOLTIPS = 8000


@dataclass(frozen=True)
class Section:
    row: Row
    sentences: list[str]
    figures: list[Picture | Bars]


def render_page(entries: list[Entry], rows: list[Row]) -> str:
    sweeps: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row["sweep"] is not None:
            sweeps[row["sweep"]].append(row)
    detail = Detail(_MAX_TOOLTIPS)
    sections = [_section(entry, row, detail) for entry, row in zip(entries, rows, strict=True)]
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        sections=sections,
        swept=sorted({key for row in rows for key in row["swept"]}),
        sweeps=[picture for name, members in sweeps.items() if (picture := sweep_picture(name, members))],
    )


def _section(entry: Entry, row: Row, detail: Detail) -> Section:
    skips = [
        f"Skipped {', '.join(entry.skipped)}. {reason}" for reason in dict.fromkeys(entry.skipped.values())
    ]
    parts = [*skips, *entry.illustrate(detail)]
    sentences = [part for part in parts if isinstance(part, str)]
    return Section(row, sentences, [part for part in parts if not isinstance(part, str)])
