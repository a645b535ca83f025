"""The settings and stages of product and image jobs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tilewright.errors import TilewrightError
from tilewright.formats.text import read_json
from tilewright.formats.units import MIB, parse_size
from tilewright.kinds.chip.stages import PRODUCT_STAGES, chip_needs
from tilewright.pipeline.kind import Kind, Mistake, Needs, Stage
from tilewright.pipeline.layout import LOGS

MATRIX_KEYS = ("left", "right", "claimed")
# Tells `tilewright gc` what an interrupted product will resume from.
PLANNED_CHECKPOINTS = f"{LOGS}/gemm.checkpoints"

_DEFAULT_MEMORY = 512 * MIB
# A step's base, and the Snakemake processes that wrap it on a cluster.
_OVERHEAD_BYTES = 512 * MIB


class _Multiplying(Kind):
    chain = (
        Stage("manifest", "tilewright.kinds.product.manifest:run", {"manifest.json": "manifest"}),
        Stage(
            "gemm",
            "tilewright.kinds.product.gemm:run",
            {"plan.json": "plan", "image.json": "image", "gemm.json": "gemm"},
        ),
        Stage(
            "replay", "tilewright.kinds.product.replay:run", {"replay.json": "replay", "product.npy": None}
        ),
        *PRODUCT_STAGES,
    )
    matrix_results = ("product.npy",)
    store_records = ("manifest.json", "gemm.json", "replay.json", PLANNED_CHECKPOINTS)
    summarize = "tilewright.kinds.product.report:summarize"
    illustrate = "tilewright.kinds.product.report:illustrate"
    audit = "tilewright.kinds.product.audit:check_product"


@dataclass(frozen=True)
class ProductJob(_Multiplying):
    """`matrices` has each matrix's options, without its `path` or `job`."""

    matrices: dict[str, dict[str, Any]]
    memory: int
    schedule: str
    lanes: int
    shards: int

    name = "product"
    marks = ("left", "right")
    input_keys = MATRIX_KEYS

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        matrices = {key: _options(config[key]) for key in MATRIX_KEYS if key in config}
        return cls(
            matrices, parse_size(config["memory"]), config["schedule"], config["lanes"], config["shards"]
        )

    @classmethod
    def mistakes(cls, config: dict[str, Any]) -> Iterator[Mistake]:
        for key in MATRIX_KEYS:
            if isinstance(source := config.get(key), dict):
                yield from _matrix_mistakes(key, source)
        if config["lanes"] != 1 and config["schedule"] == "grid":
            yield (
                ("lanes",),
                "the grid schedule chooses its own lanes. Remove it, or set `schedule: striped`.",
            )
        if "claimed" in config and config.get("until") == "gemm":
            yield ("until",), "a job with `claimed` has no gemm stage. Give replay or a later stage."

    def stages(self) -> Sequence[Stage]:
        return [stage for stage in self.chain if stage.name != "gemm" or "claimed" not in self.matrices]

    def settings_for(self, stage: str) -> Any:
        gemm = {"memory": self.memory, "schedule": self.schedule, "lanes": self.lanes}
        return {"manifest": self.matrices, "gemm": gemm}.get(stage)

    def needs(self, stage: str, paths: Mapping[str, Path]) -> Needs:
        return _needs(stage, self.memory, self.lanes if self.schedule == "striped" else None, self.shards)


@dataclass(frozen=True)
class ImageJob(_Multiplying):
    store: Path
    shards: int
    memory: int = _DEFAULT_MEMORY

    name = "image"
    marks = input_keys = ("image",)

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        return cls(Path(config["store"]), config["shards"])

    @classmethod
    def mistakes(cls, config: dict[str, Any]) -> Iterator[Mistake]:
        if isinstance(store := config.get("store"), str) and not os.path.isdir(store):  # noqa: PTH112
            yield (
                ("store",),
                f"there is no folder {store}. Paths start from the working directory, {Path.cwd()}.",
            )

    def needs(self, stage: str, paths: Mapping[str, Path]) -> Needs:
        memory = self.memory
        # A faulty image is for the manifest stage to refuse.
        with suppress(TilewrightError, LookupError, TypeError, ValueError):
            memory = int(read_json(paths["image"])["resource_certificate"]["max_managed_bytes"])
        return _needs(stage, memory, None, self.shards)


def _options(source: str | dict[str, Any]) -> dict[str, Any]:
    return (
        {} if isinstance(source, str) else {key: source[key] for key in source if key not in ("path", "job")}
    )


def _matrix_mistakes(key: str, source: dict[str, Any]) -> Iterator[Mistake]:
    origins = [origin for origin in ("path", "job", "fill") if origin in source]
    if len(origins) != 1:
        yield (key,), "needs one of `path`, `job` and `fill`. Give exactly one."
    elif origins != ["path"]:
        allowed = {"fill", "shape", "transpose"} if "fill" in source else {"job", "transpose"}
        for option in sorted(map(str, source.keys() - allowed)):
            yield (key, option), f"applies to files, not to a {origins[0]}. Remove it."
    elif "shape" in source and "dtype" not in source:
        yield (key, "shape"), "only raw binary files take a shape. Add `dtype`, or remove it."


def _needs(stage: str, memory: int, threads: int | None, shards: int) -> Needs:
    if stage in ("gemm", "replay"):
        return Needs(threads, memory + _OVERHEAD_BYTES, shards=shards)
    return Needs(memory_bytes=memory + _OVERHEAD_BYTES) if stage == "manifest" else chip_needs(stage)
