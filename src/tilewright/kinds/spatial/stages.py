"""The stages on the spatial computer, for the kinds that have them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from tilewright.formats.units import MIB
from tilewright.pipeline.kind import Mistake, Needs, Stage

_SCORES = {"score.json": "score", "profile.json": "profile"}
SCORE_LOWERED = Stage("score", "tilewright.kinds.spatial.score:run_lowered", _SCORES)
PLACE = Stage(
    "allocate",
    "tilewright.kinds.spatial.place:run",
    {
        "allocation.json": "program-allocation",
        "placed.json.gz": "program",
        "placed-score.json": "score",
        "placed-profile.json": "profile",
    },
    {"optimized.json.gz": "program", "optimized-score.json": "score", "optimization.json": "optimization"},
)


@dataclass(frozen=True)
class SpatialSettings:
    """The keys `chip_cores`, `optimize` and `time_limit`."""

    cores: int = 1
    optimize: bool = False
    time_limit: float = 120

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        return cls(int(config.get("chip_cores", 1)), config["optimize"], float(config["time_limit"]))

    @staticmethod
    def mistakes(config: dict[str, Any]) -> Iterator[Mistake]:
        if config["optimize"] is True and config["chip_cores"] != 1:
            yield ("optimize",), "applies to serial programs only. Remove it, or set `chip_cores: 1`."

    def extras_wanted(self) -> list[str]:
        return list(PLACE.extras) if self.optimize else []

    def settings_for(self, stage: str) -> Any:
        """The cores key both lower, which writes a product's program, and score, which writes a learner's."""
        search = {"time_limit": self.time_limit} if self.optimize else False
        return {"lower": self.cores, "score": self.cores, "allocate": search}.get(stage)

    def needs(self, stage: str) -> Needs:
        if stage == "allocate" and self.optimize:
            return Needs(memory_bytes=3072 * MIB, minutes=60 + math.ceil(self.time_limit / 30))
        return Needs(memory_bytes=3072 * MIB) if stage == "execute" else Needs()


def program_stages(score_step: str) -> tuple[Stage, ...]:
    """`score_step` reads or builds the program, and then scores it."""
    return (
        Stage("score", score_step, {"program.json.gz": "program", **_SCORES}),
        PLACE,
        Stage(
            "execute",
            "tilewright.kinds.spatial.execute_tape:run",
            {"execution.json": "execution", "output.npy": None},
        ),
    )
