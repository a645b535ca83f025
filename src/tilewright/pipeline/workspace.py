"""A results folder, and the state that goes with it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tilewright.pipeline.digests import Digests
from tilewright.pipeline.kind import Kinds, Stage
from tilewright.pipeline.layout import REMEMBERED, REPORT_FILES, REPORT_STAGE, STORE
from tilewright.pipeline.ownership import OwnFiles
from tilewright.urls.url import Url

_RUN_STAGES = (Stage(REPORT_STAGE, "", dict.fromkeys(REPORT_FILES)), Stage("batch", "", {}))


@dataclass(frozen=True)
class Workspace:
    """`state` holds what is worth keeping between runs but safe to lose."""

    results: Path
    state: Path
    kinds: Kinds

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.state / "digests", self.results / REMEMBERED if self.bucket else None)

    @property
    def bucket(self) -> Url | None:
        """`results`, if that is in one."""
        return self.results if isinstance(self.results, Url) else None

    @property
    def claims(self) -> Path:
        """The folder in which a run claims the results, where all of its jobs can see."""
        return self.results / STORE if self.bucket else self.state

    def own_files(self, job: str) -> OwnFiles:
        """Those in a job's folder, whatever kind of job left them."""
        return OwnFiles(self.results / job, (stage for kind in self.kinds for stage in kind.chain))

    @property
    def report_files(self) -> OwnFiles:
        return OwnFiles(self.results, _RUN_STAGES)
