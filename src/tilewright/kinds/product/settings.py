"""The settings and stages of product and image jobs."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from tilewright.errors import suppress_bad_input
from tilewright.formats.matrices.source import plink_companions
from tilewright.formats.text import read_json
from tilewright.formats.units import MIB, parse_size
from tilewright.kinds.product.mistakes import product_mistakes
from tilewright.kinds.product.sizes import (
    check_operand_headers,
    has_large_input,
    may_be_large,
    suggested_shards,
    suggested_sparse_shards,
)
from tilewright.kinds.product.sources import (
    DEVICE_EXPORTS,
    EXPORTED_INPUTS,
    EXPORTED_SCALING,
    MATRIX_KEYS,
    OPERAND_KEYS,
    PARAMETER_KEYS,
    reading_options,
    sources_of,
)
from tilewright.kinds.spatial.stages import PLACE, SCORE_LOWERED, SpatialSettings
from tilewright.pipeline.kind import Kind, Mistake, Needs, Stage
from tilewright.pipeline.layout import LOGS

if TYPE_CHECKING:
    from tilewright.arithmetic.layer import Rounding
    from tilewright.arithmetic.systems import NumberSystem

# Tells `tilewright gc` what an interrupted product will resume from.
PLANNED_CHECKPOINTS = f"{LOGS}/gemm.checkpoints"

_DEFAULT_MEMORY = 512 * MIB
# A step's base, and the Snakemake processes that wrap it on a cluster.
_OVERHEAD_BYTES = 512 * MIB
_TILED_PASSES = {"manifest": ("", "roots"), "gemm": ("", "roots"), "replay": ("vectors", "")}
_ZARR_RESULTS = ("product.zarr", "requantized.zarr")
_SPARSE_RESULTS = ("product.npz", "product.mtx")
_OTHER_RESULTS = [
    f"{result}.{suffix}"
    for result in ("product", "requantized", "diff")
    for suffix in ("npy", "csv", "hex", "raw", *(("npz", "mtx") if result != "requantized" else ()))
    if (result, suffix) != ("product", "npy")
] + [f"{stem}.{suffix}" for stem in (*EXPORTED_INPUTS, *EXPORTED_SCALING) for suffix in DEVICE_EXPORTS]


@dataclass(frozen=True)
class Requantize:
    """The settings under `requantize` that are not inputs."""

    dtype: str
    rounding: "Rounding"
    clamp: Sequence[int] | None = None

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        usual = "tflite" if "multiplier" in config else "onnx"
        return cls(config["dtype"], config.get("rounding", usual), config.get("clamp"))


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
    shards: int | Literal["auto"]
    method: Literal["replay", "probabilistic"]
    result: Literal["npy", "zarr", "sparse"]
    export: tuple[str, ...]
    words_per_line: int = 1
    diff: bool = False
    spatial: SpatialSettings = field(default_factory=SpatialSettings)

    chain: ClassVar[tuple[Stage, ...]] = (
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
            extras=dict.fromkeys([*_OTHER_RESULTS, *(f"{name}/zarr.json" for name in _ZARR_RESULTS)]),
            subfolders=_ZARR_RESULTS,
        ),
        Stage(
            "lower",
            "tilewright.kinds.product.lower:run",
            {"program.json.gz": "program", "lowering.json": "lowering"},
        ),
        SCORE_LOWERED,
        PLACE,
        Stage("execute", "tilewright.kinds.product.execute:run", {"execution.json": "execution"}),
    )
    matrix_results: ClassVar[tuple[str, ...]] = (
        "requantized.npy",
        "requantized.zarr",
        "product.npy",
        "product.zarr",
        "product.csv",
        *_SPARSE_RESULTS,
    )
    store_records: ClassVar[tuple[str, ...]] = (
        "manifest.json",
        "gemm.json",
        "replay.json",
        PLANNED_CHECKPOINTS,
    )
    summarize = "tilewright.kinds.product.report:summarize"
    illustrate = "tilewright.kinds.product.report:illustrate"
    audit = "tilewright.kinds.product.audit:check_product"
    # What a command calls in place of the last stage, as `module:function`.
    deliver: ClassVar[str] = "tilewright.kinds.product.direct:deliver"

    @property
    def system(self) -> "NumberSystem":
        from tilewright.arithmetic.systems import number_system

        return number_system(self.arithmetic, self.modulus)

    @property
    def has_corners(self) -> bool:
        return any(self.sources.get(key, {}).get("fill") == "corners" for key in ("left", "right"))

    @property
    def is_plain(self) -> bool:
        """Whether the job has two operands and nothing more, so that they are tiled if they are large."""
        is_dense_grid = self.schedule == "grid" and self.result != "sparse"
        return is_dense_grid and self.sources.keys() == {*OPERAND_KEYS} and not self.has_corners

    @property
    def exported_inputs(self) -> list[str]:
        """The stems of the files that `DEVICE_EXPORTS` add to those of the results."""
        stems = [stem for stem, key in EXPORTED_INPUTS.items() if key in self.sources]
        if not self.requantize:
            return stems
        has_real_scale = self.requantize.rounding in ("onnx", "float64")
        return [*stems, *(stem for stem in EXPORTED_SCALING if stem != "scale" or has_real_scale)]

    def stages(self) -> Sequence[Stage]:
        # A requantized claim does not hold the sums, so they are still computed.
        has_gemm = "claimed" not in self.sources or self.requantize
        return [stage for stage in self.chain if stage.name != "gemm" or has_gemm]

    def companions(self, key: str, path: Path) -> Mapping[str, Path]:
        return {file.name: file for file in plink_companions(path) if file.is_file()}

    def extras_wanted(self, paths: Mapping[str, Path]) -> Collection[str]:
        results = {"product": True, "requantized": self.requantize, "diff": self.diff}
        names = [f"{name}.{suffix}" for name in results if results[name] for suffix in ("npy", *self.export)]
        if self.result == "zarr":
            names = [
                name if name == "diff.npy" else name.replace(".npy", ".zarr/zarr.json") for name in names
            ]
        elif self.result == "sparse":
            names = [name.replace(".npy", ".npz") for name in names]
        suffixes = [suffix for suffix in self.export if suffix in DEVICE_EXPORTS]
        names += [f"{stem}.{suffix}" for stem in self.exported_inputs for suffix in suffixes]
        return [*names, *self.spatial.extras_wanted()]

    def settings_for(self, stage: str) -> Any:
        return {
            "manifest": {
                "sources": self.sources,
                "system": [self.arithmetic, str(self.modulus)],
                "result_dtype": self.requantize and self.requantize.dtype,
                "schedule": self.schedule,
                # That fill aims at the layer's ties.
                "requantize": self.has_corners and self.requantize and asdict(self.requantize),
            },
            "gemm": {
                "memory": self.memory,
                "lanes": self.lanes,
                "requantize": self.requantize and asdict(self.requantize),
            },
            "replay": {
                "check": self.method,
                "result": self.result,
                "export": [*self.export, self.words_per_line],
                "diff": self.diff,
            },
        }.get(stage, self.spatial.settings_for(stage))


@dataclass(frozen=True, kw_only=True)
class ProductJob(Multiplying):
    name = "product"
    marks = ("left", "right")
    input_keys = (*MATRIX_KEYS, *PARAMETER_KEYS)

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        requantize = Requantize.parse(config["requantize"]) if "requantize" in config else None
        sources = {key: reading_options(source) for key, source in sources_of(config).items()}
        if "claimed" in sources and config["words_per_line"] > 1:
            sources["claimed"].setdefault("words_per_line", config["words_per_line"])
        for key in sources.keys() & MATRIX_KEYS if config["result"] == "sparse" else ():
            sources[key]["stays_sparse"] = True
        has_wide_sums = requantize and requantize.rounding == "16x8"
        return cls(
            sources=sources,
            arithmetic=config.get("arithmetic", "int64" if has_wide_sums else None),
            modulus=config.get("modulus"),
            requantize=requantize,
            memory=parse_size(config["memory"]),
            schedule=config["schedule"],
            lanes=config["lanes"],
            words_per_line=config["words_per_line"],
            diff=config["diff"],
            spatial=SpatialSettings.parse(config),
            **shared_settings(config),
        )

    @classmethod
    def mistakes(cls, config: dict[str, Any]) -> Iterator[Mistake]:
        yield from product_mistakes(config)
        yield from SpatialSettings.mistakes(config)

    def check_headers(self, paths: Mapping[str, Path]) -> None:
        check_operand_headers(self.sources, paths)

    def suggested_shards(self, paths: Mapping[str, Path]) -> int:
        if self.result == "sparse":
            return suggested_sparse_shards(paths)
        return suggested_shards(self.sources, paths, self.system, self.method)

    def needs(self, stage: str, paths: Mapping[str, Path]) -> Needs:
        if stage not in _TILED_PASSES:
            return self.spatial.needs(stage)
        shards = self.suggested_shards(paths) if self.shards == "auto" else self.shards
        needs = stage_needs(stage, self.memory, self.lanes if self.schedule == "striped" else None, shards)
        if stage != "manifest":
            is_tiled = shards > 1 and self.is_plain and may_be_large(self.sources, paths)
            return replace(needs, passes=_TILED_PASSES[stage]) if is_tiled else needs
        if not has_large_input(self.sources, paths):
            return needs
        if self.is_plain:
            return replace(needs, threads=None, shards=shards, passes=_TILED_PASSES[stage])
        return replace(needs, passes=("",))


@dataclass(frozen=True, kw_only=True)
class ImageJob(Multiplying):
    store: Path

    name = "image"
    marks = input_keys = ("image",)

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        return cls(store=Path(config["store"]), **shared_settings(config))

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
        with suppress_bad_input(LookupError, TypeError, ValueError):
            memory = int(read_json(paths["image"])["resource_certificate"]["max_managed_bytes"])
        return stage_needs(stage, memory, None, 1 if self.shards == "auto" else self.shards)


def shared_settings(config: dict[str, Any]) -> dict[str, Any]:
    export = [config["export"]] if isinstance(config["export"], str) else config["export"]
    return {
        "shards": config["shards"],
        "method": config["check"],
        "result": config["result"],
        "export": tuple(sorted({*export})),
    }


def stage_needs(stage: str, memory: int, threads: int | None, shards: int) -> Needs:
    if stage in ("gemm", "replay"):
        return Needs(threads, memory + _OVERHEAD_BYTES, shards=shards, passes=("",))
    return Needs(memory_bytes=memory + _OVERHEAD_BYTES) if stage == "manifest" else Needs()
