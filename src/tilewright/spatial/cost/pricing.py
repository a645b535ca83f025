"""The exact energy and cycles of a program's accesses and of its tape."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.spatial import machine
from tilewright.spatial.cost.histograms import TileTotals, effort_of_runs, effort_of_sweep, follow_runs, sweep
from tilewright.spatial.machine import PORTS, Integers
from tilewright.spatial.program.model import SerialProgram
from tilewright.spatial.program.nests import Nest
from tilewright.spatial.program.trace import IS_WRITE, Shape

MAX_EFFORT = 1 << 38


@dataclass
class Cost:
    accesses: int = 0
    energy_fj: int = 0
    cycles: int = 0

    def add(self, other: "Cost") -> None:
        self.accesses += other.accesses
        self.energy_fj += other.energy_fj
        self.cycles += other.cycles


class Account(NamedTuple):
    """The key under which costs are added up. Every breakdown is a sum of accounts."""

    region: str
    nest: int
    component: int


@dataclass(frozen=True)
class Ledger:
    """`tile_energy_fj` is indexed by the tile that holds the word, and `inputs` and `outputs` by nest."""

    accounts: dict[Account, Cost]
    tile_energy_fj: list[int]
    inputs: list[Cost]
    outputs: list[Cost]

    @property
    def energy_fj(self) -> int:
        return total([*self.accounts.values(), *self.inputs, *self.outputs]).energy_fj


class _PricingBatch(NamedTuple):
    """Accesses of one shape, as (start, weight, account number), and the method that suits them."""

    method: Callable[[Shape, Integers, NDArray[Any]], Iterator[TileTotals]]
    shape: Shape
    entries: list[tuple[int, int, int]]


def price_program(program: SerialProgram) -> Ledger:
    accounts, groups = _gather(program)
    tiles = len(machine.words_per_tile(program.words))
    dearest = machine.HOP_FJ * int(machine.TILE_HOPS[tiles - 1]) + int(machine.CELL_FJ[-1])
    fits = dearest * sum(cost.accesses for cost in accounts.values()) < 1 << 63
    dtype = np.int64 if fits else object
    energy, cycles, tile_energy = (np.zeros(size, dtype) for size in (len(accounts), len(accounts), tiles))
    writes = np.array([IS_WRITE[account.component] for account in accounts])
    for method, shape, entries in _plan(groups, program.name):
        starts, weights, owners = np.array(entries, np.int64).T
        for origin, tile, accesses, cell_fj in method(shape, starts, weights.astype(dtype)):
            owner = owners[origin]
            spent = cell_fj + accesses * (machine.HOP_FJ * machine.TILE_HOPS[tile])
            latency = np.where(writes[owner], machine.WRITE_CYCLES[tile], machine.READ_CYCLES[tile])
            np.add.at(energy, owner, spent)
            np.add.at(tile_energy, tile, spent)
            np.add.at(cycles, owner, accesses * latency)
    for cost, energy_fj, time in zip(accounts.values(), energy.tolist(), cycles.tolist(), strict=True):
        cost.energy_fj, cost.cycles = energy_fj, time
    inputs = [_price_tape(nest, "input_words", machine.INPUT_CYCLES) for nest in program.nests]
    outputs = [_price_tape(nest, "output_words", machine.OUTPUT_CYCLES) for nest in program.nests]
    return Ledger(accounts, tile_energy.tolist(), inputs, outputs)


def _gather(program: SerialProgram) -> tuple[dict[Account, Cost], dict[tuple[Shape, int], dict[int, int]]]:
    """The accounts with their numbers of accesses, and by shape and account how often each start is used."""
    accounts: dict[Account, Cost] = {}
    groups: dict[tuple[Shape, int], dict[int, int]] = defaultdict(dict)
    for region, position in program.positions().items():
        opened: dict[tuple[int, int], tuple[int, Cost]] = {}
        for lowest, pattern, _, component, nest, _, _ in program.trace[region]:
            if (nest, component) not in opened:
                opened[nest, component] = (len(accounts), Cost())
                accounts[Account(region, nest, component)] = opened[nest, component][1]
            number, cost = opened[nest, component]
            cost.accesses += pattern.executions
            weights = groups[pattern.shape, number]
            weights[position + lowest] = weights.get(position + lowest, 0) + pattern.repeats
    return accounts, groups


def _plan(groups: dict[tuple[Shape, int], dict[int, int]], name: str) -> list[_PricingBatch]:
    """Runs of one shape are followed together, whatever their accounts. A sweep serves one account."""
    sweeps = []
    runs: dict[Shape, list[tuple[int, int, int]]] = defaultdict(list)
    effort = 0.0
    for (shape, account), weights in groups.items():
        entries = [(start, weight, account) for start, weight in weights.items()]
        following = effort_of_runs(shape, len(entries))
        sweeping = effort_of_sweep(shape, len(entries), max(weights) - min(weights))
        effort += min(following, sweeping)
        if following <= sweeping:
            runs[shape] += entries
        else:
            sweeps.append(_PricingBatch(sweep, shape, entries))
    if effort > MAX_EFFORT:
        raise TilewrightError(
            f"{name}: has so many different overlapping strides over so many words that scoring it would "
            "pass the limit on work. Use fewer distinct access patterns on its largest regions."
        )
    return sweeps + [_PricingBatch(follow_runs, shape, entries) for shape, entries in runs.items()]


def _price_tape(nest: Nest, direction: str, port_cycles: Integers) -> Cost:
    """A nest's words take the ports in turn, from wherever the tape stands each time it is reached."""
    words: int = getattr(nest.work, direction)
    if not words:
        return Cost()
    per_port = np.roll(machine.words_per_port(words), getattr(nest.before, direction) % PORTS)
    for loop in nest.enclosing:
        shifts = np.zeros(PORTS, np.int64)
        advance = getattr(loop.iteration, direction) % PORTS
        np.add.at(shifts, np.arange(PORTS) * advance % PORTS, machine.words_per_port(loop.count))
        per_port = np.append(np.convolve(per_port, shifts), 0).reshape(2, PORTS).sum(axis=0)
    energy, cycles = (machine.port_total(per_port, prices) for prices in (machine.PORT_FJ, port_cycles))
    return Cost(int(per_port.sum()), energy, cycles)


def total(costs: Iterable[Cost]) -> Cost:
    result = Cost()
    for cost in costs:
        result.add(cost)
    return result
