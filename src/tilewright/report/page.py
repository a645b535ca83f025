"""`report.html`: one self-contained page. Its script only adds sorting, searching and zooming."""

import base64
import hashlib
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from tilewright.arithmetic.systems import MAX_MODULUS, evaluate
from tilewright.errors import TilewrightError
from tilewright.formats.units import parse_size, plural
from tilewright.report.entry import Detail, Entry, Part
from tilewright.report.summary import Row, final_cost, label_of, setting_text, urgency, verdict_after_label
from tilewright.report.sweeps import sweep_parts

# Beyond these a browser is slow to open the page. Jobs that need attention are served first.
MAX_ILLUSTRATED_JOBS = 100
_MAX_ITEMS = 8000

_TEMPLATES = Path(__file__).parent / "templates"
# A line may break within a long name: after a separator, or after 65 characters, which leaves a digest whole.
_LONG_WORD = re.compile(r"\S{25,}")
_BREAKS = re.compile(r"[=/+_;]|[^=/+_;,-]{65}")

# Its text, and the number by which it sorts.
_Cell = tuple[str, int | None]


@dataclass(frozen=True)
class _Section:
    row: Row
    label: str
    parts: list[Part]

    @property
    def verdict(self) -> str:
        return verdict_after_label(self.row)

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
    templates.globals["plural"] = plural
    templates.filters["kind"] = lambda part: type(part).__name__
    templates.filters["breakable"] = _breakable
    script = (_TEMPLATES / "page.js").read_text()
    return templates.get_template("page.html").render(
        sections=sections,
        counts=Counter(section.label for section in sections),
        most_illustrated=MAX_ILLUSTRATED_JOBS,
        columns=_columns(rows),
        sweeps=[parts for name, members in sweeps.items() if (parts := list(sweep_parts(name, members)))],
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _columns(rows: list[Row]) -> dict[str, dict[str, _Cell]]:
    """The swept settings, and the figures that every job has, by heading and then by job."""
    columns = {
        key: {row["job"]: _setting(row["swept"][key]) if key in row["swept"] else ("", None) for row in rows}
        for key in sorted({key for row in rows for key in row["swept"]})
    }
    if all(row["energy_fj"] is not None for row in rows):
        costs = {row["job"]: final_cost(row) for row in rows}
        columns["Energy"] = {
            job: (f"{cost.energy:,} fJ {cost.when}", cost.energy) for job, cost in costs.items()
        }
    if all(row["height"] is not None for row in rows):
        columns["Height"] = {row["job"]: (f"{row['height']:,}", row["height"]) for row in rows}
    return columns


def _setting(value: Any) -> _Cell:
    if isinstance(value, str):
        if "^" in value and (number := evaluate(value)) and abs(number) <= MAX_MODULUS:
            return value, number
        with suppress(TilewrightError):
            return value, parse_size(value)
    return setting_text(value), None


def _breakable(text: str) -> Markup:
    ends = [
        match.end()
        for word in _LONG_WORD.finditer(text)
        for match in _BREAKS.finditer(text, word.start(), word.end())
    ]
    return Markup("<wbr>").join(text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))


def _parts(entry: Entry, detail: Detail) -> list[Part]:
    stages: dict[str, list[str]] = defaultdict(list)
    for stage, reason in entry.skipped.items():
        stages[reason].append(stage)
    return [
        *(f"Skipped {', '.join(names)}. {reason}" for reason, names in stages.items()),
        *entry.illustrate(detail),
    ]
