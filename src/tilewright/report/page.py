"""`report.html`: one self-contained page, with no scripts."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tilewright.allocator.result import Allocation
from tilewright.report.drawing import Bars, Picture
from tilewright.report.memory_picture import memory_picture
from tilewright.report.product_pictures import product_pictures
from tilewright.report.program_pictures import program_pictures, sweep_picture
from tilewright.report.results import JobResult
from tilewright.report.summary import Row

# A tooltip takes an element for each buffer, and a browser slows down beyond some ten thousand.
_MAX_TOOLTIPS = 8000


@dataclass(frozen=True)
class Section:
    row: Row
    sentences: list[str]
    figures: list[Picture | Bars]


def render_page(results: list[JobResult], rows: list[Row]) -> str:
    sweeps: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row["sweep"] is not None:
            sweeps[row["sweep"]].append(row)
    sections = []
    tooltips_left = _MAX_TOOLTIPS
    for result, row in zip(results, rows, strict=True):
        buffer_count = len(result.problem.buffers) if result.problem else 0
        tooltips = buffer_count <= tooltips_left
        tooltips_left -= buffer_count * tooltips
        sections.append(_section(result, row, tooltips))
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


def _section(result: JobResult, row: Row, tooltips: bool) -> Section:
    sentences = [
        f"Skipped {', '.join(result.skipped)}. {reason}" for reason in dict.fromkeys(result.skipped.values())
    ]
    figures: list[Picture | Bars] = []
    if "plan.json" in result.artifacts:
        figures += product_pictures(result.artifacts["plan.json"])
    if "profile.json" in result.artifacts:
        figures += program_pictures(result, row)
    if result.kind == "buffers" and "allocation.json" in result.artifacts:
        allocation = Allocation.from_document(result.artifacts["allocation.json"])
        sentences += allocation.describe()
        if result.problem and (picture := memory_picture(result.problem, allocation, tooltips)):
            figures.append(picture)
    return Section(row, sentences, figures)
