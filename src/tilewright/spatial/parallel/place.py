"""Allocation for a many-core program. Its tiles are given, so what is left is the order of cells in each."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from typing import Any

from tilewright.spatial.parallel.cells import assign_cells
from tilewright.spatial.parallel.model import ParallelProgram
from tilewright.spatial.parallel.profile import recorded_timing
from tilewright.spatial.parallel.score import cell_energy, make_score
from tilewright.spatial.parallel.timing import time_program
from tilewright.spatial.placement import RegionOrder


def hottest_first(program: ParallelProgram) -> ParallelProgram:
    """Sorts the regions by accesses per word. No word changes its tile, so the times stay the same."""
    accesses: Counter[str] = Counter()
    for use, count in zip(program.uses, program.traffic.accesses.tolist(), strict=True):
        accesses[use.region.name] += count
    regions = sorted(program.regions, key=lambda region: -Fraction(accesses[region.name], region.words))
    return replace(program, regions=tuple(regions))


def place_parallel(program: ParallelProgram, profile: dict[str, Any] | None = None) -> RegionOrder:
    """Keep the order unless the new one saves energy. The times come from `profile`, if it is given."""
    placed, cell_fj, saving = program, cell_energy(program), 0
    if (reordered := hottest_first(program)).regions != program.regions:
        reordered_fj = cell_energy(reordered)
        if (saving := max(0, int(cell_fj.sum() - reordered_fj.sum()))) > 0:
            placed, cell_fj = reordered, reordered_fj
    score = make_score(placed, cell_fj, recorded_timing(profile) if profile else time_program(program))
    firsts = zip(placed.regions, assign_cells(placed.regions), strict=True)
    return RegionOrder.checked(
        program,
        placed,
        score,
        energy_before_fj=score.energy_fj + saving,
        positions={region.name: int(cells[0]) for region, cells in firsts},
        words=score.max_tile_scratch_words,
    )
