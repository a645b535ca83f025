"""The settings and stages of program and `mlp` jobs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tilewright.kinds.chip.stages import chip_needs, program_stages
from tilewright.pipeline.kind import Kind, Mistake, Needs, Stage

_MANIFEST = Stage("manifest", "tilewright.kinds.program.manifest:run", {"manifest.json": "manifest"})


class _OnTheChip(Kind):
    summarize = "tilewright.kinds.chip.report:summarize"
    illustrate = "tilewright.kinds.chip.report:illustrate"

    def needs(self, stage: str, paths: Mapping[str, Path]) -> Needs:
        return chip_needs(stage)


@dataclass(frozen=True)
class ProgramJob(_OnTheChip):
    name = "program"
    marks = ("program",)
    input_keys = ("program", "tape", "labels")
    pattern_key = "program"
    chain = (_MANIFEST, *program_stages("tilewright.kinds.program.score_file:run"))

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        return cls()


@dataclass(frozen=True)
class MlpJob(_OnTheChip):
    mlp: dict[str, Any]

    name = "mlp"
    marks = ("mlp",)
    input_keys = ("tape", "labels")
    chain = (_MANIFEST, *program_stages("tilewright.kinds.program.score_mlp:run"))

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        return cls(config["mlp"])

    def check(self) -> None:
        from tilewright.spatial.build.mlp import MlpSettings

        MlpSettings(**self.mlp)

    @classmethod
    def mistakes(cls, config: dict[str, Any]) -> Iterator[Mistake]:
        if isinstance(mlp := config.get("mlp"), dict):
            train, batch = mlp["train"], mlp["batch"]
            if type(train) is type(batch) is int and batch > 0 and train % batch:
                yield ("mlp", "batch"), f"{batch} does not divide `train` ({train}). Change one of them."

    def settings_for(self, stage: str) -> Any:
        return self.mlp if stage == "manifest" else None
