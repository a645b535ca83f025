"""The exact model of every rule, for OR-Tools' CP-SAT."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, combinations, product
from typing import NamedTuple

from ortools.sat.python import cp_model

from tilewright.allocator.solvers.model import Model, Zone
from tilewright.allocator.solvers.quota import MILLISECOND, SECOND, Quota
from tilewright.allocator.solvers.verdict import Impossible, Verdict

# CP-SAT counts its work in "deterministic seconds", each of which takes many real ones on this model.
_WORK_PER_DETERMINISTIC_SECOND = 15 * SECOND
_WORK_PER_BUFFER = MILLISECOND // 4
_MAX_ENTRIES = 100_000
_MAX_ORDERED_PAIRS = 2000


@dataclass(frozen=True)
class _Choice:
    """One way to place a buffer: in any of several zones that agree on its size and alignment."""

    chosen: cp_model.IntVar
    address: cp_model.LinearExprT
    zone: Zone
    highest: int


class _Block(NamedTuple):
    """What a buffer holds for a while, given one choice."""

    owner: int
    tier: int
    chosen: cp_model.IntVar
    start: cp_model.LinearExprT
    end: cp_model.LinearExprT


def is_small(model: Model) -> bool:
    """Whether the program is small enough to be built and presolved in a fraction of a second."""
    lifetimes = [(piece.lower, piece.upper) for pieces in model.pieces for piece in pieces]
    entries = accumulate(map(len, crowds(lifetimes)), initial=10 * len(model.problem.conflicts))
    return all(total <= _MAX_ENTRIES for total in entries)


def solve_with_cpsat(model: Model, quota: Quota) -> Verdict:
    if not is_small(model):
        return None
    layout = Layout(model)
    for choices in layout.choices:
        layout.program.add_exactly_one(choice.chosen for choice in choices)
    solver, status = run(layout.program, len(model), quota)
    if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return [address for address in layout.addresses(solver) if address is not None]
    return Impossible(list(range(len(model)))) if status == cp_model.INFEASIBLE else None


def run(
    program: cp_model.CpModel,
    buffers: int,
    quota: Quota,
    work_per_second: int = _WORK_PER_DETERMINISTIC_SECOND,
    linear: bool = False,
) -> tuple[cp_model.CpSolver, cp_model.CpSolverStatus]:
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = int(linear)
    solver.parameters.catch_sigint_signal = False
    solver.parameters.absolute_gap_limit = 0
    solver.parameters.max_deterministic_time = max(quota.left, 0) / work_per_second
    solver.parameters.max_time_in_seconds = quota.clock.seconds_left()
    status = solver.solve(program)
    quota.spend(solver.deterministic_time * work_per_second + buffers * _WORK_PER_BUFFER)
    # CP-SAT stops a little before its time is up.
    if status in (cp_model.UNKNOWN, cp_model.FEASIBLE) and quota.left > 0:
        quota.clock.timed_out = True
    return solver, status


def crowds(lifetimes: list[tuple[int, int]]) -> Iterator[list[int]]:
    """The largest sets of lifetimes that share a step."""
    events = [(lower, True, number) for number, (lower, _) in enumerate(lifetimes)]
    events += [(upper, False, number) for number, (_, upper) in enumerate(lifetimes)]
    live: set[int] = set()
    growing = False
    for _, begins, number in sorted(events):
        if growing and not begins:
            yield sorted(live)
        live ^= {number}
        growing = begins


class Layout:
    """A program in which the `choices` that are chosen break no rule. No choice spans two tiers.

    Addresses and sizes in the program are counted in grains.
    """

    def __init__(self, model: Model, tier_of: Callable[[int], int] = lambda address: 0) -> None:
        self.program = cp_model.CpModel()
        self._model, self._tier_of = model, tier_of
        self.choices = [list(self._choices(index)) for index in range(len(model))]
        self._keep_apart()
        self._separate_elements()

    def addresses(self, solver: cp_model.CpSolver) -> list[int | None]:
        grain = self._model.grain
        return [
            next(
                (solver.value(choice.address) * grain for choice in each if solver.value(choice.chosen)), None
            )
            for each in self.choices
        ]

    def _choices(self, index: int) -> Iterator[_Choice]:
        model, grain = self._model, self._model.grain
        groups = defaultdict(list)
        for zone in model.zones[index]:
            element = index in model.problem.rivals and zone.element
            groups[zone.alignment, zone.size, element, self._tier_of(zone.lowest)].append(zone)
        for (alignment, *_), zones in groups.items():
            step = max(alignment, grain)
            steps = [[zone.lowest // step, zone.highest // step] for zone in zones]
            multiple = self.program.new_int_var_from_domain(cp_model.Domain.from_intervals(steps), "")
            address = multiple * (step // grain) + zones[0].lowest % step // grain
            yield _Choice(self.program.new_bool_var(""), address, zones[0], zones[-1].highest)

    def _keep_apart(self) -> None:
        program, grain = self.program, self._model.grain
        lifetimes, blocks, intervals = [], [], []
        for index, (pieces, each) in enumerate(zip(self._model.pieces, self.choices, strict=True)):
            for piece, choice in product(pieces, each):
                if size := (choice.zone.size - piece.head - piece.tail) // grain:
                    start, tier = choice.address + piece.head // grain, self._tier_of(choice.zone.lowest)
                    blocks.append(_Block(index, tier, choice.chosen, start, start + size))
                    intervals.append(
                        program.new_optional_fixed_size_interval_var(start, size, choice.chosen, "")
                    )
                    lifetimes.append((piece.lower, piece.upper))
        pairs: set[tuple[int, int]] = set()
        for crowd in crowds(lifetimes):
            for tier in sorted({blocks[number].tier for number in crowd}):
                together = [number for number in crowd if blocks[number].tier == tier]
                program.add_no_overlap(intervals[number] for number in together)
                if len(pairs) <= _MAX_ORDERED_PAIRS:
                    pairs.update(combinations(together[:100], 2))
        # Without an order to branch on, bounds can chase each other up a large memory a byte at a time.
        for one, other in sorted(pairs) if len(pairs) <= _MAX_ORDERED_PAIRS else ():
            self._order(blocks[one], blocks[other])

    def _order(self, one: _Block, other: _Block) -> None:
        if one.owner != other.owner:
            below, both = self.program.new_bool_var(""), (one.chosen, other.chosen)
            self.program.add(one.end <= other.start).only_enforce_if(*both, below)
            self.program.add(other.end <= one.start).only_enforce_if(*both, ~below)

    def _separate_elements(self) -> None:
        program, model = self.program, self._model
        rounded = defaultdict(list)
        for index in model.problem.rivals:
            for choice in self.choices[index]:
                element, size = choice.zone.element // model.grain, choice.zone.size // model.grain
                if size:
                    most = (choice.highest + choice.zone.size) // choice.zone.element + 1
                    start, end = (program.new_int_var(0, most, "") * element for _ in range(2))
                    program.add(start <= choice.address)
                    program.add(end >= choice.address + size)
                    rounded[index].append(_Block(index, 0, choice.chosen, start, end))
        for first, second in model.problem.conflicts:
            for one, other in product(rounded[first], rounded[second]):
                self._order(one, other)
