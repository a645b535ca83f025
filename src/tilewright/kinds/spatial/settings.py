"""The settings and stages of program and `mlp` jobs."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from tilewright.kinds.spatial.stages import SpatialSettings, program_stages
from tilewright.pipeline.kind import Kind, Mistake, Needs, Stage
from tilewright.spatial.build.mlp_settings import MlpSettings

_MANIFEST = Stage("manifest", "tilewright.kinds.spatial.manifest:run", {"manifest.json": "manifest"})


@dataclass(frozen=True)
class _SpatialJob(Kind):
    spatial: SpatialSettings

    summarize = "tilewright.kinds.spatial.report:summarize"
    illustrate = "tilewright.kinds.spatial.report:illustrate"

    def settings_for(self, stage: str) -> Any:
        return self.spatial.settings_for(stage)

    def extras_wanted(self, paths: Mapping[str, Path]) -> Collection[str]:
        return self.spatial.extras_wanted()

    def needs(self, stage: str, paths: Mapping[str, Path]) -> Needs:
        return self.spatial.needs(stage)


@dataclass(frozen=True)
class ProgramJob(_SpatialJob):
    name = "program"
    marks = ("program",)
    input_keys = ("program", "tape", "labels")
    pattern_key = "program"
    chain = (_MANIFEST, *program_stages("tilewright.kinds.spatial.score:run_file"))

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        return cls(SpatialSettings.parse(config))


@dataclass(frozen=True)
class MlpJob(_SpatialJob):
    mlp: MlpSettings

    name = "mlp"
    marks = ("mlp",)
    input_keys = ("tape", "labels")
    chain = (_MANIFEST, *program_stages("tilewright.kinds.spatial.score_mlp:run"))

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        return cls(SpatialSettings.parse(config), MlpSettings(**config["mlp"]))

    def check(self) -> None:
        from tilewright.spatial.build.mlp import check_mlp
        from tilewright.spatial.build.parallel_mlp_plan import plan_learner

        check_mlp(self.mlp)
        if self.spatial.cores > 1:
            plan_learner(self.mlp, self.spatial.cores)

    @classmethod
    def mistakes(cls, config: dict[str, Any]) -> Iterator[Mistake]:
        yield from SpatialSettings.mistakes(config)
        if isinstance(mlp := config.get("mlp"), dict):
            train, batch = mlp["train"], mlp["batch"]
            if type(train) is type(batch) is int and batch > 0 and train % batch:
                yield ("mlp", "batch"), f"{batch} does not divide `train` ({train}). Change one of them."

    def settings_for(self, stage: str) -> Any:
        return asdict(self.mlp) if stage == "manifest" else super().settings_for(stage)
