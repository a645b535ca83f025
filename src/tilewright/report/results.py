"""What the report is told about a job."""

from dataclasses import dataclass
from typing import Any

from tilewright.allocator.problem import Problem


@dataclass(frozen=True)
class JobResult:
    """`artifacts` holds the JSON files of the stages that are current, by file name, and no others."""

    name: str
    kind: str
    status: str
    stage: str
    reason: str | None
    skipped: dict[str, str]
    sweep: str | None
    swept: dict[str, Any]
    artifacts: dict[str, Any]
    problem: Problem | None

    def field(self, artifact: str, name: str) -> Any:
        return self.artifacts.get(artifact, {}).get(name)
