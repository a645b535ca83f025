"""Where a many-core program's energy and time go: by phase, region, core and link."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.spatial.cost.profile import profile_document
from tilewright.spatial.machine import CHEAPEST_ACCESS_FJ, COLUMNS
from tilewright.spatial.parallel.model import ParallelProgram
from tilewright.spatial.parallel.nodes import TILES
from tilewright.spatial.parallel.sites import RECEIVE, SEND, WRITING, PhaseSite
from tilewright.spatial.parallel.timing import PhaseTime, Timing
from tilewright.spatial.parallel.traffic import DIRECTIONS
from tilewright.spatial.program.nests import describe_writes

MOST_LINKS = 256
_MOST_NAMES_SHOWN = 3


class PhaseCost(NamedTuple):
    path: str
    label: str
    rounds: int
    cores: int
    energy_fj: int
    cycles: int | None
    busy_cycles: int
    stall_cycles: int | None


class RegionEnergy(NamedTuple):
    name: str
    words: int
    accesses: int
    energy_fj: int


class CoreTime(NamedTuple):
    column: int
    row: int
    busy_cycles: int
    stall_cycles: int | None


class LinkLoad(NamedTuple):
    """The link that leaves a tile in a direction. Ports lie in row −1."""

    column: int
    row: int
    direction: str
    words: int


@dataclass(frozen=True)
class ParallelProfile:
    """The phases add up to the totals, and the regions to the energy less the tape's.

    `lower_bound_fj` is all the travel, plus every access in the cheapest cell. No order of regions goes below
    it.
    """

    energy_fj: int
    cycles: int | None
    lower_bound_fj: int
    tape_energy_fj: int
    phases: tuple[PhaseCost, ...] = field(repr=False)
    regions: tuple[RegionEnergy, ...] = field(repr=False)
    cores: tuple[CoreTime, ...] = field(repr=False)
    links: tuple[LinkLoad, ...] = field(repr=False)

    def document(self) -> dict[str, Any]:
        """profile.json."""
        return profile_document("tilewright.chip-profile/1", self)


def make_profile(program: ParallelProgram, cell_fj: NDArray[Any], timing: Timing) -> ParallelProfile:
    traffic = program.traffic
    cells, travel, accesses, busy = (
        totals.tolist() for totals in (cell_fj, traffic.travel_fj, traffic.accesses, traffic.busy_cycles)
    )
    region_accesses = dict.fromkeys((region.name for region in program.regions), 0)
    region_fj, tape_fj = dict(region_accesses), 0
    for use, count, in_cells, on_links in zip(program.uses, accesses, cells, travel, strict=True):
        region_accesses[use.region.name] += count
        on_tape = on_links if use.kind >= RECEIVE else 0
        region_fj[use.region.name] += in_cells + on_links - on_tape
        tape_fj += on_tape
    phases = []
    for phase, (cycles, stalls) in zip(program.phases, timing.phases, strict=True):
        own = slice(phase.tasks[0].uses[0].number, phase.tasks[-1].uses[-1].number + 1)
        energy = sum(cells[own]) + sum(travel[own])
        phases.append(
            PhaseCost(
                phase.path, _label(phase), phase.rounds, phase.cores, energy, cycles, sum(busy[own]), stalls
            )
        )
    total = known_sum([phase.cycles for phase in phases])
    stalled = timing.core_stall_cycles.tolist() if total is not None else [None] * TILES
    return ParallelProfile(
        energy_fj=sum(cells) + sum(travel),
        cycles=total,
        lower_bound_fj=CHEAPEST_ACCESS_FJ * sum(accesses) + sum(travel),
        tape_energy_fj=tape_fj,
        phases=tuple(phases),
        regions=tuple(
            RegionEnergy(name, words, region_accesses[name], region_fj[name])
            for name, words, _, _ in program.regions
        ),
        cores=tuple(
            CoreTime(tile % COLUMNS, tile // COLUMNS, int(traffic.core_busy_cycles[tile]), stalled[tile])
            for tile in np.flatnonzero(traffic.core_busy_cycles).tolist()
        ),
        links=_hottest_links(traffic.link_words),
    )


def recorded_timing(profile: dict[str, Any]) -> Timing:
    """The timing that a profile.json records. It holds for every order of the regions."""
    stalls = np.zeros(TILES, object)
    for core in profile["cores"]:
        stalls[core["row"] * COLUMNS + core["column"]] = core["stall_cycles"]
    return Timing([PhaseTime(phase["cycles"], phase["stall_cycles"]) for phase in profile["phases"]], stalls)


def known_sum(parts: Sequence[int | None]) -> int | None:
    return None if None in parts else sum(filter(None, parts))


def _label(phase: PhaseSite) -> str:
    """A phase's loops, its opcode if it has only one, and the regions that it writes, largest first."""
    uses = phase.uses
    written = sorted({(-use.region.words, use.region.name) for use in uses if use.kind in WRITING})
    names, ops = [name for _, name in written], {use.op for use in uses}
    parts = [*(loop.variable for loop in phase.loops), ops.pop() if len(ops) == 1 else "compute"]
    return describe_writes(parts, names, _MOST_NAMES_SHOWN, any(use.kind == SEND for use in uses))


def _hottest_links(words: NDArray[Any]) -> tuple[LinkLoad, ...]:
    used = np.flatnonzero(words)
    hottest = used[np.argsort(-words.ravel()[used], kind="stable")[:MOST_LINKS]]
    return tuple(
        LinkLoad(column, row - 1, DIRECTIONS[direction], int(words[direction, row, column]))
        for direction, row, column in np.transpose(np.unravel_index(hottest, words.shape)).tolist()
    )
