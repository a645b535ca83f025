"""A job, its stages, and the settings that each stage's result depends on."""

from dataclasses import dataclass, field
from typing import Any

from tilewright.formats.units import MIB

STAGES = ("manifest", "gemm", "replay", "lower", "score", "allocate", "execute")
MATRIX_KEYS = ("left", "right", "claimed")
FILE_KEYS = ("image", "program", "tape", "labels", "buffers")

_PROGRAM_STAGES = ("manifest", "score", "allocate", "execute")
_CHAINS = {
    "product": STAGES,
    "image": STAGES,
    "program": _PROGRAM_STAGES,
    "mlp": _PROGRAM_STAGES,
    "buffers": ("manifest", "allocate"),
}


@dataclass(frozen=True)
class Job:
    """A checked job with its defaults filled in. `inputs` maps a config key to a path and its options."""

    name: str
    kind: str
    inputs: dict[str, dict[str, Any]]
    memory: int = 512 * MIB
    schedule: str = "grid"
    lanes: int = 1
    shards: int = 1
    store: str | None = None
    mlp: dict[str, Any] | None = None
    capacity: int | None = None
    time_limit: float = 20
    until: str | None = None
    sweep: str | None = None
    swept: dict[str, Any] = field(default_factory=dict)

    @property
    def stages(self) -> tuple[str, ...]:
        chain = _CHAINS[self.kind]
        if self.until is not None:
            chain = chain[: chain.index(self.until) + 1]
        return tuple(stage for stage in chain if stage != "gemm" or "claimed" not in self.inputs)

    def stages_before(self, stage: str) -> tuple[str, ...]:
        return self.stages[: self.stages.index(stage)]

    def step_module(self, stage: str) -> str:
        step = "place" if stage == "allocate" and self.kind != "buffers" else stage
        return f"tilewright.pipeline.steps.{step}"

    def settings_for(self, stage: str) -> dict[str, Any]:
        """What shapes a stage's artifacts besides file contents and earlier stages. Never a path."""
        match stage:
            case "manifest":
                options = {key: {**source, "path": None} for key, source in self.inputs.items()}
                return {"kind": self.kind, "inputs": options, "mlp": self.mlp}
            case "gemm":
                return {"memory": self.memory, "schedule": self.schedule, "lanes": self.lanes}
            case "allocate":
                return {"capacity": self.capacity, "time_limit": float(self.time_limit)}
        return {}
