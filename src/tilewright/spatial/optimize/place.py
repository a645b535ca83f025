"""Placement: the order of a program's regions, which is the only control that the format gives."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from tilewright.spatial.cost.pricing import price_program
from tilewright.spatial.cost.score import Score, score_ledger
from tilewright.spatial.optimize.ordering import find_order
from tilewright.spatial.optimize.placement_check import check_placement
from tilewright.spatial.program.model import Program


@dataclass(frozen=True, kw_only=True)
class RegionOrder:
    """The fields of allocation.json, then the placed program and its score.

    `addresses` follow the original's regions and count words from 1. Regions lie end to end, so the height
    always meets its bound.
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
    score: Score = field(repr=False)

    def document(self) -> dict[str, Any]:
        members = {member.name: getattr(self, member.name) for member in fields(self) if member.repr}
        return {"format": "tilewright.program-allocation/1", **members}


def place(program: Program) -> RegionOrder:
    """Reorder the regions so that hot words get cheap cells. Without a saving, the order stays as it is."""
    placed, ledger = program, price_program(program)
    energy_before = ledger.energy_fj
    reordered = replace(program, regions=tuple(program.regions[index] for index in find_order(program)))
    if reordered.regions != program.regions:
        reordered_ledger = price_program(reordered)
        if reordered_ledger.energy_fj < energy_before:
            placed, ledger = reordered, reordered_ledger
    positions = placed.positions()
    score = score_ledger(placed, ledger)
    placement = RegionOrder(
        addresses=[positions[region.name] + 1 for region in program.regions],
        height=placed.words + 1,
        lower_bound=placed.words + 1,
        energy_before_fj=energy_before,
        energy_after_fj=score.energy_fj,
        saving_fj=energy_before - score.energy_fj,
        energy_bound_fj=score.profile.lower_bound_fj,
        program=placed,
        score=score,
    )
    check_placement(program, placed, placement.document())
    return placement
