"""The settings and stages of product and image jobs."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from tilewright.errors import TilewrightError
from tilewright.formats.text import read_json
from tilewright.formats.units import MIB, parse_size
from tilewright.kinds.product.mistakes import product_mistakes
from tilewright.kinds.product.sources import MATRIX_KEYS, PARAMETER_KEYS, reading_options, sources_of
from tilewright.kinds.spatial.stages import PRODUCT_STAGES, SpatialSettings, spatial_needs
from tilewright.pipeline.kind import Kind, Mistake, Needs, Stage
from tilewright.pipeline.layout import LOGS

if TYPE_CHECKING:
    from tilewright.arithmetic.systems import NumberSystem

# Tells `tilewright gc` what an interrupted product will resume from.
PLANNED_CHECKPOINTS = f"{LOGS}/gemm.checkpoints"

_DEFAULT_MEMORY = 512 * MIB
# A step's base, and the Snakemake processes that wrap it on a cluster.
_OVERHEAD_BYTES = 512 * MIB
_OTHER_RESULTS = [
    f"{result}.{suffix}"
    for result in ("product", "requantized", "diff")
    for suffix in ("npy", "csv", "hex", "raw")
    if (result, suffix) != ("product", "npy")
]


@dataclass(frozen=True)
class Requantize:
    """The settings under `requantize` but `scale`, which is an input."""

    dtype: str
    zero_point: int
    rounding: Literal["onnx", "tflite"]
    clamp: Sequence[int] | None = None


@dataclass(frozen=True, kw_only=True)
class Multiplying(Kind):
    """Inputs go by their dotted keys. `sources` has each one's reading options, or the number that it is."""

    sources: dict[str, Any] = field(default_factory=dict)
    arithmetic: str | None = None
    modulus: int | str | None = None
    requantize: Requantize | None = None
    memory: int = _DEFAULT_MEMORY
    schedule: str = "striped"
    lanes: int = 1
    shards: int
    method: Literal["replay", "probabilistic"]
    export: tuple[str, ...]
    diff: bool = False
    spatial: SpatialSettings = field(default_factory=SpatialSettings)

    chain = (
        Stage("manifest", "tilewright.kinds.product.manifest:run", {"manifest.json": "manifest"}),
        Stage(
            "gemm",
            "tilewright.kinds.product.gemm:run",
            {"plan.json": "plan", "image.json": "image", "gemm.json": "gemm"},
        ),
        Stage(
            "replay",
            "tilewright.kinds.product.replay:run",
            {"replay.json": "replay", "product.npy": None},
            extras=dict.fromkeys(_OTHER_RESULTS),
        ),
        *PRODUCT_STAGES,
    )
    matrix_results = ("requantized.npy", "product.npy", "product.csv")
    store_records = ("manifest.json", "gemm.json", "replay.json", PLANNED_CHECKPOINTS)
    summarize = "tilewright.kinds.product.report:summarize"
    illustrate = "tilewright.kinds.product.report:illustrate"
    audit = "tilewright.kinds.product.audit:check_product"

    @property
    def system(self) -> "NumberSystem":
        from tilewright.arithmetic.systems import number_system

        return number_system(self.arithmetic, self.modulus)

    def stages(self) -> Sequence[Stage]:
        # A requantized claim does not hold the sums, so they are still computed.
        has_gemm = "claimed" not in self.sources or self.requantize
        return [stage for stage in self.chain if stage.name != "gemm" or has_gemm]

    def extras_wanted(self, paths: Mapping[str, Path]) -> Collection[str]:
        results = {"product": True, "requantized": self.requantize, "diff": self.diff}
        names = [f"{name}.{suffix}" for name in results if results[name] for suffix in ("npy", *self.export)]
        return [*names, *self.spatial.extras_wanted()]

    def settings_for(self, stage: str) -> Any:
        return {
            "manifest": {
                "sources": self.sources,
                "system": [self.arithmetic, str(self.modulus)],
                "result_dtype": self.requantize and self.requantize.dtype,
                "schedule": self.schedule,
            },
            "gemm": {
                "memory": self.memory,
                "lanes": self.lanes,
                "requantize": self.requantize and asdict(self.requantize),
            },
            "replay": {"check": self.method, "export": self.export, "diff": self.diff},
        }.get(stage, self.spatial.settings_for(stage))


@dataclass(frozen=True, kw_only=True)
class ProductJob(Multiplying):
    name = "product"
    marks = ("left", "right")
    input_keys = (*MATRIX_KEYS, *PARAMETER_KEYS)

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        scaling = {key: value for key, value in config.get("requantize", {}).items() if key != "scale"}
        return cls(
            sources={key: reading_options(source) for key, source in sources_of(config).items()},
            arithmetic=config.get("arithmetic"),
            modulus=config.get("modulus"),
            requantize=Requantize(**scaling) if scaling else None,
            memory=parse_size(config["memory"]),
            schedule=config["schedule"],
            lanes=config["lanes"],
            diff=config["diff"],
            spatial=SpatialSettings.parse(config),
            **_shared_settings(config),
        )

    @classmethod
    def mistakes(cls, config: dict[str, Any]) -> Iterator[Mistake]:
        yield from product_mistakes(config)
        yield from SpatialSettings.mistakes(config)

    def needs(self, stage: str, paths: Mapping[str, Path]) -> Needs:
        return _needs(stage, self.memory, self.lanes if self.schedule == "striped" else None, self.shards)


@dataclass(frozen=True, kw_only=True)
class ImageJob(Multiplying):
    store: Path

    name = "image"
    marks = input_keys = ("image",)

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        return cls(store=Path(config["store"]), **_shared_settings(config))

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


def _shared_settings(config: dict[str, Any]) -> dict[str, Any]:
    export = [config["export"]] if isinstance(config["export"], str) else config["export"]
    return {"shards": config["shards"], "method": config["check"], "export": tuple(sorted({*export}))}


def _needs(stage: str, memory: int, threads: int | None, shards: int) -> Needs:
    if stage in ("gemm", "replay"):
        return Needs(threads, memory + _OVERHEAD_BYTES, shards=shards, passes=("",))
    return Needs(memory_bytes=memory + _OVERHEAD_BYTES) if stage == "manifest" else spatial_needs(stage)
