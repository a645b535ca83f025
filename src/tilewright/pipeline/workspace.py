"""A results folder, and the state that goes with it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tilewright.pipeline.digests import Digests
from tilewright.pipeline.kind import Kinds, Stage
from tilewright.pipeline.layout import REPORT_FILES, REPORT_STAGE
from tilewright.pipeline.ownership import OwnFiles

_RUN_STAGES = (Stage(REPORT_STAGE, "", dict.fromkeys(REPORT_FILES)), Stage("batch", "", {}))


@dataclass(frozen=True)
class Workspace:
    """`state` holds what is worth keeping between runs but safe to lose."""

    results: Path
    state: Path
    kinds: Kinds

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.state / "digests")

    def own_files(self, job: str) -> OwnFiles:
        """Those in a job's folder, whatever kind of job left them."""
        return OwnFiles(self.results / job, (stage for kind in self.kinds for stage in kind.chain))

    @property
    def report_files(self) -> OwnFiles:
        return OwnFiles(self.results, _RUN_STAGES)
