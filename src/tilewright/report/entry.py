"""What the report is told about a job."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tilewright.report.drawing import Bars, Picture, Table


@dataclass(frozen=True)
class Measured:
    """Parts that can differ between two runs. The page's digest leaves them out."""

    parts: Sequence["Part"]


Part = str | Picture | Bars | Table | Measured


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
    an answer that is not the one hoped for. `stage_titles` replace stages' names where those would mislead.
    """

    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    result: str | None = None
    attention: bool = False
    stage_titles: dict[str, str] = field(default_factory=dict)


@dataclass
class Detail:
    """How many more items the page's pictures can hold before a browser slows down."""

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
