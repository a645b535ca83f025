"""`report.html`: one self-contained page. Its script only adds sorting, searching and zooming."""

import base64
import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tilewright.report.entry import Detail, Entry, Part
from tilewright.report.summary import Row, label_of, urgency
from tilewright.report.sweeps import sweep_parts

# Beyond these a browser is slow to open the page. Jobs that need attention are served first.
MAX_ILLUSTRATED_JOBS = 100
_MAX_ITEMS = 8000

_TEMPLATES = Path(__file__).parent / "templates"
_FIGURES = {"energy_fj": "Energy, fJ", "height": "Height"}


@dataclass(frozen=True)
class _Section:
    row: Row
    label: str
    parts: list[Part]

    @property
    def is_shown(self) -> bool:
        return bool(self.parts or self.row["reason"] or self.row["warnings"])


def render_page(entries: list[Entry], rows: list[Row]) -> str:
    sweeps: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row["sweep"] is not None:
            sweeps[row["sweep"]].append(row)
    detail = Detail(_MAX_ITEMS)
    ordered = sorted(zip(entries, rows, strict=True), key=lambda pair: urgency(pair[1]))
    sections = [
        _Section(row, label_of(row), _parts(entry, detail) if rank < MAX_ILLUSTRATED_JOBS else [])
        for rank, (entry, row) in enumerate(ordered)
    ]
    templates = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda part: type(part).__name__
    script = (_TEMPLATES / "page.js").read_text()
    return templates.get_template("page.html").render(
        sections=sections,
        counts=Counter(section.label for section in sections),
        most_illustrated=MAX_ILLUSTRATED_JOBS,
        swept=sorted({key for row in rows for key in row["swept"]}),
        figures={key: name for key, name in _FIGURES.items() if all(row[key] is not None for row in rows)},
        sweeps=[parts for name, members in sweeps.items() if (parts := list(sweep_parts(name, members)))],
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _parts(entry: Entry, detail: Detail) -> list[Part]:
    stages: dict[str, list[str]] = defaultdict(list)
    for stage, reason in entry.skipped.items():
        stages[reason].append(stage)
    return [
        *(f"Skipped {', '.join(names)}. {reason}" for reason, names in stages.items()),
        *entry.illustrate(detail),
    ]
