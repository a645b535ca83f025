"""Placement: the order of a program's regions, which is the only control that the format gives."""

from dataclasses import dataclass, field, replace

from tilewright.spatial.cost.pricing import price_program
from tilewright.spatial.cost.score import Score, score_ledger
from tilewright.spatial.optimize.ordering import find_order
from tilewright.spatial.optimize.placement_check import check_placement
from tilewright.spatial.placement import PlacementFigures
from tilewright.spatial.program.model import Program


@dataclass(frozen=True, kw_only=True)
class RegionOrder(PlacementFigures):
    """With the placed program and its score. `addresses` follow the original's regions, and count from 1."""

    program: Program = field(repr=False)
    score: Score = field(repr=False)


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
