"""What the report is told about a job."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from tilewright.report.drawing import Bars, Picture

# A sentence or a figure.
Part = str | Picture | Bars


@dataclass(frozen=True)
class Standing:
    """`stage` is the last, or the one that failed or has yet to run. `reason` is what went wrong."""

    status: Literal["ok", "failed", "pending"]
    stage: str
    reason: str | None = None


@dataclass(frozen=True)
class Verdict:
    """What a kind makes of a job's artifacts.

    `figures` are columns of the summary, and `result` is the main file in the job's folder. `attention` marks
    an answer that is not the one hoped for.
    """

    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    result: str | None = None
    attention: bool = False


@dataclass
class Detail:
    """How many more elements the page can hold before a browser slows down."""

    elements: int

    def spend(self, count: int) -> bool:
        affordable = count <= self.elements
        self.elements -= count * affordable
        return affordable


@dataclass(frozen=True, kw_only=True)
class Entry:
    name: str
    kind: str
    standing: Standing
    skipped: dict[str, str]
    sweep: str | None
    swept: dict[str, Any]
    verdict: Verdict
    illustrate: Callable[[Detail], Iterable[Part]]
