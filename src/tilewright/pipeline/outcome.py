"""How a job ended, as its kind is told in order to word a verdict and draw a report section."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from tilewright.errors import suppress_bad_input
from tilewright.pipeline.inputs import Inputs, hash_input
from tilewright.pipeline.jobs import Job, Settings
from tilewright.pipeline.layout import FIRST_STAGE, LOGS
from tilewright.pipeline.receipts import Receipt
from tilewright.pipeline.workspace import Workspace

Content = TypeVar("Content")


@dataclass(frozen=True)
class Outcome(Generic[Settings]):
    """It has the files of the job's current stages and the `evidence` that a failed check left; no others."""

    job: Job[Settings]
    workspace: Workspace
    receipts: dict[str, Receipt]
    evidence: tuple[str, ...] = ()
    _documents: dict[str, Any] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.job.settings

    @property
    def folder(self) -> Path:
        return self.workspace.results / self.job.name

    @property
    def skipped(self) -> dict[str, str]:
        return {stage: receipt.skipped for stage, receipt in self.receipts.items() if receipt.skipped}

    def has(self, name: str) -> bool:
        return name in self.evidence or any(receipt.files_in(name) for receipt in self.receipts.values())

    def first_of(self, *names: str) -> str | None:
        return next(filter(self.has, names), None)

    def document(self, name: str) -> dict[str, Any]:
        """A JSON artifact, or an empty dict."""
        if name not in self._documents:
            self._documents[name] = json.loads((self.folder / name).read_bytes()) if self.has(name) else {}
        document: dict[str, Any] = self._documents[name]
        return document

    def metrics(self, stage: str) -> list[dict[str, Any]]:
        """What the processes that ran a current stage measured, shards included. It differs between runs."""
        found = map(read_metrics, sorted((self.folder / LOGS).glob(f"{stage}[.-]*metrics.json")))
        key = self.receipts[stage].key if stage in self.receipts else None
        return [metrics for metrics in found if metrics and metrics.get("key") == key]

    def read_input(self, key: str, read: Callable[[Path], Content]) -> Content | None:
        """What `read` makes of an input, unless that has changed since the job ran."""
        if first := self.receipts.get(FIRST_STAGE):
            path = Inputs(first.inputs, first.upstream).path(self.job, self.workspace.results, key)
            with suppress_bad_input():
                content = read(path)
                if hash_input(self.job, key, path, self.workspace) == first.inputs[key]:
                    return content
        return None


def read_metrics(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        if isinstance(metrics := json.loads(path.read_bytes()), dict):
            return metrics
    return None
