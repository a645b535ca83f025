"""Allocation for a many-core program. Its tiles are given, so what is left is the order of cells in each."""

from collections import Counter
from dataclasses import dataclass, field, replace
from fractions import Fraction

from tilewright.spatial.chip.cells import hand_out
from tilewright.spatial.chip.model import ChipProgram
from tilewright.spatial.chip.score import ChipScore, cell_energy, make_score
from tilewright.spatial.chip.timing import time_program
from tilewright.spatial.placement import PlacementFigures


@dataclass(frozen=True, kw_only=True)
class ChipPlacement(PlacementFigures):
    """With the placed program and its score.

    `addresses` follow the original's regions: each is the cell of word 0 in its tile, counted from 1.
    `height` is just past the last cell of the fullest tile.
    """

    program: ChipProgram = field(repr=False)
    score: ChipScore = field(repr=False)


def hottest_first(program: ChipProgram) -> ChipProgram:
    """With the regions in order of accesses per word. Tiles, and so all times, stay as they are."""
    accesses: Counter[str] = Counter()
    for use, count in zip(program.uses, program.traffic.accesses.tolist(), strict=True):
        accesses[use.region.name] += count
    regions = sorted(program.regions, key=lambda region: -Fraction(accesses[region.name], region.words))
    return replace(program, regions=tuple(regions))


def place_on_chip(program: ChipProgram) -> ChipPlacement:
    """Without a saving, the order stays as it is."""
    placed, cell_fj, saving = program, cell_energy(program), 0
    if (reordered := hottest_first(program)).regions != program.regions:
        reordered_fj = cell_energy(reordered)
        if (saving := max(0, int(cell_fj.sum() - reordered_fj.sum()))) > 0:
            placed, cell_fj = reordered, reordered_fj
    score = make_score(placed, cell_fj, time_program(placed))
    cells = {
        region.name: int(firsts[0])
        for region, firsts in zip(placed.regions, hand_out(placed.regions), strict=True)
    }
    return ChipPlacement(
        addresses=[cells[region.name] + 1 for region in program.regions],
        height=score.max_tile_scratch_words + 1,
        lower_bound=score.max_tile_scratch_words + 1,
        energy_before_fj=score.energy_fj + saving,
        energy_after_fj=score.energy_fj,
        saving_fj=saving,
        energy_bound_fj=score.profile.lower_bound_fj,
        program=placed,
        score=score,
    )
