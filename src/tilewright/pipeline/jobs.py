"""A checked job: its settings, its stages, and where its inputs come from."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from tilewright.pipeline.digests import digest_value
from tilewright.pipeline.kind import Kind, Needs, Stage
from tilewright.pipeline.layout import receipt_name

Settings = TypeVar("Settings", bound=Kind, covariant=True)


@dataclass(frozen=True)
class Edge:
    """An input that is another job's result: the first of `files` that its `stage` wrote."""

    job: str
    stage: str
    files: tuple[str, ...]


@dataclass(frozen=True)
class Job(Generic[Settings]):
    """`settings` were parsed from `config`. Each input is in `paths` or in `edges`, by its dotted key."""

    name: str
    settings: Settings
    config: dict[str, Any]
    paths: dict[str, Path]
    edges: dict[str, Edge] = field(default_factory=dict)
    sweep: str | None = None
    swept: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def stages(self) -> dict[str, Stage]:
        stages = {}
        for stage in self.settings.stages():
            stages[stage.name] = stage
            if stage.name == self.config.get("until"):
                break
        return stages

    @property
    def last_stage(self) -> str:
        return next(reversed(self.stages))

    def stages_before(self, stage: str) -> list[str]:
        names = list(self.stages)
        return names[: names.index(stage)]

    def writer_of(self, file: str) -> str | None:
        return next((name for name, stage in self.stages.items() if stage.may_write(file)), None)

    def planned_files(self) -> list[str]:
        """The receipts and artifacts that a run of the job is expected to write."""
        extras = self.settings.extras_wanted(self.paths)
        return [
            name
            for stage in self.stages.values()
            for name in (receipt_name(stage.name), *stage.writes, *(stage.extras.keys() & extras))
        ]

    def setting_digests(self, stage: str) -> dict[str, str]:
        """One for each config key, and under "" one for all that shapes the stage."""
        settings = self.config | {"": self.settings.settings_for(stage)}
        return {key: digest_value(value)[:16] for key, value in settings.items()}

    def has_input(self, key: str) -> bool:
        return key in self.paths or key in self.edges

    def needs(self, stage: str) -> Needs:
        return self.settings.needs(stage, self.paths)
