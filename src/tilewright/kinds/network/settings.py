"""The settings and stages of a network job."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from tilewright.formats.units import GIB, MIB
from tilewright.pipeline.kind import Kind, Needs, Stage

DOCUMENT, LAYERS = "network.json", "layers"

_MOST_SMALL_BYTES = MIB


@dataclass(frozen=True)
class NetworkJob(Kind):
    """The command and `tilewright.network` use these settings too.

    `reading` has the options of each input that is given, and `dump_reading` those of all dumps.
    `rounding` goes by kind of operator.
    """

    reading: tuple[Mapping[str, Any], ...]
    dump_reading: Mapping[str, Any]
    runtime: Any
    rounding: Mapping[str, Any]
    export: tuple[str, ...]
    words_per_line: int

    name = "network"
    marks = ("network",)
    input_keys = ("network", "input", "dumps")
    folder_keys = ("dumps",)
    pattern_key = "network"
    chain = (
        Stage("manifest", "tilewright.kinds.network.steps:manifest", {"manifest.json": "manifest"}),
        Stage("network", "tilewright.kinds.network.steps:run", {DOCUMENT: "network"}, subfolders=(LAYERS,)),
    )
    summarize = "tilewright.kinds.network.report:summarize"
    illustrate = "tilewright.kinds.network.report:illustrate"
    audit = "tilewright.kinds.network.audit:check_network"

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        reading = tuple(map(_options, _listed(config.get("input", [])))), _options(config.get("dumps"))
        export = tuple(sorted({*_listed(config["export"])}))
        return cls(*reading, config["runtime"], config["rounding"], export, config["words_per_line"])

    def settings_for(self, stage: str) -> Any:
        return asdict(self) if stage == "network" else None

    def needs(self, stage: str, paths: Mapping[str, Path]) -> Needs:
        return Needs(memory_bytes=4 * GIB) if stage == "network" else Needs()

    def is_small(self, paths: Mapping[str, Path]) -> bool:
        with suppress(OSError, KeyError):
            return paths["network"].stat().st_size <= _MOST_SMALL_BYTES
        return False


def _options(source: Any) -> dict[str, Any]:
    return {key: value for key, value in source.items() if key != "path"} if isinstance(source, dict) else {}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
