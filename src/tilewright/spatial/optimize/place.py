"""Placement: the order of a program's regions, which is the only control that the format gives."""

from dataclasses import replace

from tilewright.spatial.cost.pricing import price_program
from tilewright.spatial.cost.score import score_ledger
from tilewright.spatial.optimize.ordering import find_order
from tilewright.spatial.placement import RegionOrder
from tilewright.spatial.program.model import SerialProgram


def place(program: SerialProgram) -> RegionOrder:
    """Reorder the regions so that hot words get cheap cells. Without a saving, the order stays as it is."""
    placed, ledger = program, price_program(program)
    energy_before = ledger.energy_fj
    reordered = replace(program, regions=tuple(program.regions[index] for index in find_order(program)))
    if reordered.regions != program.regions:
        reordered_ledger = price_program(reordered)
        if reordered_ledger.energy_fj < energy_before:
            placed, ledger = reordered, reordered_ledger
    score = score_ledger(placed, ledger)
    return RegionOrder.checked(
        program,
        placed,
        score,
        energy_before_fj=energy_before,
        positions=placed.positions(),
        words=placed.words,
    )
