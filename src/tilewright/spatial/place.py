"""Placement: the order of a program's regions, which is the only control that the format gives."""

from dataclasses import dataclass, field, replace
from typing import Any

from tilewright.spatial.ordering import find_order
from tilewright.spatial.placement_check import check_placement
from tilewright.spatial.pricing import price_program
from tilewright.spatial.program import Program
from tilewright.spatial.score import Score, score_ledger


@dataclass(frozen=True)
class Placement:
    """The placed program and its score. `addresses` follow the original's regions and count words from 1."""

    program: Program = field(repr=False)
    score: Score
    addresses: tuple[int, ...]
    energy_before_fj: int

    def document(self) -> dict[str, Any]:
        """allocation.json. Regions lie end to end, so the height always meets its bound."""
        height = self.program.words + 1
        return {
            "format": "tilewright.program-allocation/1",
            "status": "placed",
            "addresses": list(self.addresses),
            "height": height,
            "lower_bound": height,
            "timed_out": False,
            "energy_before_fj": self.energy_before_fj,
            "energy_after_fj": self.score.energy_fj,
            "saving_fj": self.energy_before_fj - self.score.energy_fj,
            "energy_bound_fj": self.score.profile.lower_bound_fj,
        }


def place(program: Program) -> Placement:
    """Reorder the regions so that hot words get cheap cells. Without a saving, the order stays as it is."""
    placed, ledger = program, price_program(program)
    energy_before = ledger.energy_fj
    reordered = replace(program, regions=tuple(program.regions[index] for index in find_order(program)))
    if reordered.regions != program.regions:
        reordered_ledger = price_program(reordered)
        if reordered_ledger.energy_fj < energy_before:
            placed, ledger = reordered, reordered_ledger
    positions = placed.positions()
    addresses = tuple(positions[region.name] + 1 for region in program.regions)
    placement = Placement(placed, score_ledger(placed, ledger), addresses, energy_before)
    check_placement(program, placed, placement.document())
    return placement
