"""The placement of a serial or a many-core program, which is an order of its regions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from tilewright.spatial.cost.score import Score
from tilewright.spatial.parallel.score import ParallelScore
from tilewright.spatial.placement_check import check_placement
from tilewright.spatial.program.model import Program


@dataclass(frozen=True, kw_only=True)
class RegionOrder:
    """The fields of allocation.json, then the placed program and its score.

    `addresses` follow the original's regions, and count from 1. On many cores each is the cell of word 0 in
    its tile, and `height` is that of the fullest tile. Regions lie end to end, so it always meets its bound.
    """

    status: str = "placed"
    addresses: list[int]
    height: int
    lower_bound: int
    timed_out: bool = False
    energy_before_fj: int
    energy_after_fj: int
    saving_fj: int
    energy_bound_fj: int
    program: Program = field(repr=False)
    score: Score | ParallelScore = field(repr=False)

    @classmethod
    def checked(
        cls,
        original: Program,
        placed: Program,
        score: Score | ParallelScore,
        *,
        energy_before_fj: int,
        positions: Mapping[str, int],
        words: int,
    ) -> Self:
        """`positions` say where the placed regions start, counted from 0, and `words` where the last ends."""
        order = cls(
            addresses=[positions[region.name] + 1 for region in original.regions],
            height=words + 1,
            lower_bound=words + 1,
            energy_before_fj=energy_before_fj,
            energy_after_fj=score.energy_fj,
            saving_fj=energy_before_fj - score.energy_fj,
            energy_bound_fj=score.profile.lower_bound_fj,
            program=placed,
            score=score,
        )
        check_placement(original, placed, order.document())
        return order

    def describe(self) -> list[str]:
        before, after = self.energy_before_fj, self.energy_after_fj
        return [
            f"Placed {len(self.addresses):,} regions: {before:,} fJ becomes {after:,} fJ.",
            f"That saves {(before - after) / (before or 1):.2%}.",
            f"No {self.score.bound_scope} costs less than {self.energy_bound_fj:,} fJ.",
        ]

    def document(self) -> dict[str, Any]:
        members = {member.name: getattr(self, member.name) for member in fields(self) if member.repr}
        return {"format": "tilewright.program-allocation/1", **members}
