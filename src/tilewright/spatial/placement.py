"""What the allocate stage says of any program."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class PlacementFigures:
    """The fields of allocation.json. Regions lie end to end, so the height always meets its bound."""

    status: str = "placed"
    addresses: list[int]
    height: int
    lower_bound: int
    timed_out: bool = False
    energy_before_fj: int
    energy_after_fj: int
    saving_fj: int
    energy_bound_fj: int

    def document(self) -> dict[str, Any]:
        members = {member.name: getattr(self, member.name) for member in fields(PlacementFigures)}
        return {"format": "tilewright.program-allocation/1", **members}
