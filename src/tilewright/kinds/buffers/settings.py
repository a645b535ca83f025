"""The settings and stages of a buffers job."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tilewright.errors import suppress_bad_input
from tilewright.formats.units import MIB, parse_size
from tilewright.pipeline.kind import Kind, Mistake, Needs, Stage

if TYPE_CHECKING:
    from tilewright.allocator.formats.models.settings import ModelSettings

_MOST_SMALL_BYTES = MIB


@dataclass(frozen=True)
class BuffersJob(Kind):
    """The command and `tilewright.allocate` use these settings too."""

    capacity: int | str | None
    time_limit: float
    memories: Sequence[Mapping[str, Any]] | None = None
    in_place: bool = False
    shapes: Mapping[str, int | Sequence[int]] | None = None
    scratch: Mapping[str, int | str] | None = None
    encoding: str | None = None
    fuse_qdq: bool = False
    split: bool = False
    max_extra_work: float | str | None = None

    name = "buffers"
    marks = input_keys = ("buffers",)
    pattern_key = "buffers"
    chain = (
        Stage("manifest", "tilewright.kinds.buffers.manifest:run", {"manifest.json": "manifest"}),
        Stage(
            "allocate",
            "tilewright.kinds.buffers.allocate:run",
            {"allocation.json": "allocation", "placed.csv": None, "placed.json": "tile-dump"},
            extras={"placed.tflite": None},
        ),
    )
    summarize = "tilewright.kinds.buffers.report:summarize"
    illustrate = "tilewright.kinds.buffers.report:illustrate"

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        capacity = parse_size(config["capacity"]) if "capacity" in config else None
        optional = {each.name: config[each.name] for each in fields(cls)[2:] if each.name in config}
        return cls(capacity, float(config["time_limit"]), **optional)

    @classmethod
    def mistakes(cls, config: dict[str, Any]) -> Iterator[Mistake]:
        if "capacity" in config and "memories" in config:
            yield ("capacity",), "each of the memories has its own. Give a capacity or memories, not both."

    def check(self) -> None:
        if self.memories is not None:
            from tilewright.allocator.formats.memories import parse_memories

            parse_memories(self.memories)
        if self.shapes or self.scratch or self.max_extra_work:
            self.for_model()

    def for_model(self) -> "ModelSettings":
        from tilewright.allocator.formats.models.settings import parse_settings

        return parse_settings(
            self.in_place, self.shapes, self.scratch, self.fuse_qdq, self.split, self.max_extra_work
        )

    def settings_for(self, stage: str) -> Any:
        return asdict(self) if stage == "allocate" else None

    def extras_wanted(self, paths: Mapping[str, Path]) -> Collection[str]:
        return ["placed.tflite"] if any(".tflite" in path.suffixes for path in paths.values()) else []

    def companions(self, key: str, path: Path) -> Mapping[str, Path]:
        from tilewright.allocator.formats.models.detection import model_format
        from tilewright.allocator.formats.models.onnx.external import data_files

        with suppress_bad_input():  # Reading the model reports it.
            return data_files(path) if model_format(path) == "onnx" else {}
        return {}

    def needs(self, stage: str, paths: Mapping[str, Path]) -> Needs:
        return Needs(minutes=10 + math.ceil(self.time_limit / 60))

    def is_small(self, paths: Mapping[str, Path]) -> bool:
        with suppress(OSError):
            return paths["buffers"].stat().st_size <= _MOST_SMALL_BYTES
        return False
