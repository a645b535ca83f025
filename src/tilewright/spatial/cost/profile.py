"""Where a program's energy and time go: by region, by loop nest and by tile."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilewright.spatial import machine
from tilewright.spatial.cost.pricing import Cost, Ledger, total
from tilewright.spatial.program.model import SerialProgram
from tilewright.spatial.program.trace import IS_WRITE


class RegionCost(NamedTuple):
    name: str
    words: int
    accesses: int
    energy_fj: int
    cycles: int


class NestCost(NamedTuple):
    path: str
    label: str
    energy_fj: int
    cycles: int


class TileCost(NamedTuple):
    column: int
    row: int
    energy_fj: int


@dataclass(frozen=True)
class Profile:
    """The nests add up to the totals. The regions, and the tiles, add up to the energy less the tape's.

    `lower_bound_fj` is the tape's energy plus every access at the cheapest price. No placement goes below it.
    """

    energy_fj: int
    cycles: int
    lower_bound_fj: int
    tape_energy_fj: int
    regions: tuple[RegionCost, ...] = field(repr=False)
    nests: tuple[NestCost, ...] = field(repr=False)
    tiles: tuple[TileCost, ...] = field(repr=False)

    def document(self) -> dict[str, Any]:
        """profile.json."""
        return profile_document("tilewright.profile/1", self)


def profile_document(format_name: str, profile: object) -> dict[str, Any]:
    members = {
        name: [entry._asdict() for entry in value] if isinstance(value, tuple) else value
        for name, value in vars(profile).items()
    }
    return {"format": format_name, **members}


def make_profile(program: SerialProgram, ledger: Ledger) -> Profile:
    memory, tape = total(ledger.accounts.values()), total(ledger.inputs + ledger.outputs)
    tiles = zip(machine.TILE_COLUMN, machine.TILE_ROW, ledger.tile_energy_fj, strict=False)
    return Profile(
        energy_fj=memory.energy_fj + tape.energy_fj,
        cycles=memory.cycles + tape.cycles,
        lower_bound_fj=machine.CHEAPEST_ACCESS_FJ * memory.accesses + tape.energy_fj,
        tape_energy_fj=tape.energy_fj,
        regions=_by_region(program, ledger),
        nests=_by_nest(program, ledger),
        tiles=tuple(TileCost(int(column), int(row), energy) for column, row, energy in tiles),
    )


def _by_region(program: SerialProgram, ledger: Ledger) -> tuple[RegionCost, ...]:
    costs = {region.name: Cost() for region in program.regions}
    for account, cost in ledger.accounts.items():
        costs[account.region].add(cost)
    return tuple(
        RegionCost(region.name, region.words, cost.accesses, cost.energy_fj, cost.cycles)
        for region, cost in zip(program.regions, costs.values(), strict=True)
    )


def _by_nest(program: SerialProgram, ledger: Ledger) -> tuple[NestCost, ...]:
    costs = [total(tape) for tape in zip(ledger.inputs, ledger.outputs, strict=True)]
    written: list[set[str]] = [set() for _ in costs]
    for account, cost in ledger.accounts.items():
        costs[account.nest].add(cost)
        if IS_WRITE[account.component]:
            written[account.nest].add(account.region)
    # The largest region that a nest writes is usually its purpose, and the smallest its scratch.
    rank = {region.name: (-region.words, len(region.name), region.name) for region in program.regions}
    return tuple(
        NestCost(nest.path, nest.label(sorted(names, key=rank.__getitem__)), cost.energy_fj, cost.cycles)
        for nest, names, cost in zip(program.nests, written, costs, strict=True)
    )
