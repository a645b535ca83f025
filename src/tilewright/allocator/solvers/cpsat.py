"""An exact model of every rule, for OR-Tools' CP-SAT."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, combinations, product
from typing import NamedTuple

from ortools.sat.python import cp_model

from tilewright.allocator.solvers.decision import Decision, Impossible
from tilewright.allocator.solvers.instance import Instance, Zone
from tilewright.allocator.solvers.limits import MILLISECOND, SECOND, WorkLimit

# CP-SAT counts its work in "deterministic seconds", each of which takes many real ones here.
_WORK_PER_DETERMINISTIC_SECOND = 15 * SECOND
_WORK_PER_BUFFER = MILLISECOND // 4
_MAX_ENTRIES = 100_000
_MAX_ORDERED_PAIRS = 2000


@dataclass(frozen=True)
class _Position:
    """One way to place a buffer: in any of several zones that agree on its size and alignment."""

    chosen: cp_model.IntVar
    address: cp_model.LinearExprT
    zone: Zone
    highest: int


class _Extent(NamedTuple):
    """The bytes that a buffer holds if one of its positions is chosen."""

    owner: int
    tier: int
    chosen: cp_model.IntVar
    start: cp_model.LinearExprT
    end: cp_model.LinearExprT


def is_small(instance: Instance) -> bool:
    """Whether the program is small enough to be built and presolved in a fraction of a second."""
    lifetimes = [(piece.lower, piece.upper) for pieces in instance.pieces for piece in pieces]
    entries = accumulate(map(len, maximal_cliques(lifetimes)), initial=10 * len(instance.problem.conflicts))
    return all(total <= _MAX_ENTRIES for total in entries)


def solve_with_cpsat(instance: Instance, limit: WorkLimit) -> Decision:
    if not is_small(instance):
        return None
    placement = PlacementProgram(instance)
    for choices in placement.choices:
        placement.program.add_exactly_one(choice.chosen for choice in choices)
    solver, status = run(placement.program, len(instance), limit)
    if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return [address for address in placement.addresses(solver) if address is not None]
    return Impossible(list(range(len(instance)))) if status == cp_model.INFEASIBLE else None


def run(
    program: cp_model.CpModel,
    buffers: int,
    limit: WorkLimit,
    work_per_second: int = _WORK_PER_DETERMINISTIC_SECOND,
    linear: bool = False,
) -> tuple[cp_model.CpSolver, cp_model.CpSolverStatus]:
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = int(linear)
    solver.parameters.catch_sigint_signal = False
    solver.parameters.absolute_gap_limit = 0
    solver.parameters.max_deterministic_time = max(limit.left, 0) / work_per_second
    solver.parameters.max_time_in_seconds = limit.clock.seconds_left()
    status = solver.solve(program)
    limit.spend(solver.deterministic_time * work_per_second + buffers * _WORK_PER_BUFFER)
    # CP-SAT stops a little before its time is up.
    if status in (cp_model.UNKNOWN, cp_model.FEASIBLE) and limit.left > 0:
        limit.clock.timed_out = True
    return solver, status


def maximal_cliques(lifetimes: list[tuple[int, int]]) -> Iterator[list[int]]:
    """The maximal sets of lifetimes that share a step."""
    events = [(lower, True, number) for number, (lower, _) in enumerate(lifetimes)]
    events += [(upper, False, number) for number, (_, upper) in enumerate(lifetimes)]
    live: set[int] = set()
    growing = False
    for _, begins, number in sorted(events):
        if growing and not begins:
            yield sorted(live)
        live ^= {number}
        growing = begins


class PlacementProgram:
    """A CP-SAT model in which the chosen `choices` break no rule. No choice spans two tiers.

    Addresses and sizes are in units of the instance's granularity.
    """

    def __init__(self, instance: Instance, tier_of: Callable[[int], int] = lambda address: 0) -> None:
        self.program = cp_model.CpModel()
        self._instance, self._tier_of = instance, tier_of
        self.choices = [list(self._choices(index)) for index in range(len(instance))]
        self._keep_apart()
        self._separate_elements()

    def addresses(self, solver: cp_model.CpSolver) -> list[int | None]:
        granularity = self._instance.granularity
        return [
            next(
                (
                    solver.value(choice.address) * granularity
                    for choice in each
                    if solver.value(choice.chosen)
                ),
                None,
            )
            for each in self.choices
        ]

    def _choices(self, index: int) -> Iterator[_Position]:
        instance, granularity = self._instance, self._instance.granularity
        groups = defaultdict(list)
        for zone in instance.zones[index]:
            element = index in instance.problem.conflicting and zone.element
            groups[zone.alignment, zone.size, element, self._tier_of(zone.lowest)].append(zone)
        for (alignment, *_), zones in groups.items():
            step = max(alignment, granularity)
            steps = [[zone.lowest // step, zone.highest // step] for zone in zones]
            multiple = self.program.new_int_var_from_domain(cp_model.Domain.from_intervals(steps), "")
            address = multiple * (step // granularity) + zones[0].lowest % step // granularity
            yield _Position(self.program.new_bool_var(""), address, zones[0], zones[-1].highest)

    def _keep_apart(self) -> None:
        program, granularity = self.program, self._instance.granularity
        lifetimes, blocks, intervals = [], [], []
        for index, (pieces, each) in enumerate(zip(self._instance.pieces, self.choices, strict=True)):
            for piece, choice in product(pieces, each):
                if size := (choice.zone.size - piece.head - piece.tail) // granularity:
                    start, tier = (
                        choice.address + piece.head // granularity,
                        self._tier_of(choice.zone.lowest),
                    )
                    blocks.append(_Extent(index, tier, choice.chosen, start, start + size))
                    intervals.append(
                        program.new_optional_fixed_size_interval_var(start, size, choice.chosen, "")
                    )
                    lifetimes.append((piece.lower, piece.upper))
        pairs: set[tuple[int, int]] = set()
        for group in maximal_cliques(lifetimes):
            for tier in sorted({blocks[number].tier for number in group}):
                together = [number for number in group if blocks[number].tier == tier]
                program.add_no_overlap(intervals[number] for number in together)
                if len(pairs) <= _MAX_ORDERED_PAIRS:
                    pairs.update(combinations(together[:100], 2))
        # Without ordering variables to branch on, propagation can raise two bounds a byte at a time.
        for one, other in sorted(pairs) if len(pairs) <= _MAX_ORDERED_PAIRS else ():
            self._order(blocks[one], blocks[other])

    def _order(self, one: _Extent, other: _Extent) -> None:
        if one.owner != other.owner:
            below, both = self.program.new_bool_var(""), (one.chosen, other.chosen)
            self.program.add(one.end <= other.start).only_enforce_if(*both, below)
            self.program.add(other.end <= one.start).only_enforce_if(*both, ~below)

    def _separate_elements(self) -> None:
        program, instance = self.program, self._instance
        rounded = defaultdict(list)
        for index in instance.problem.conflicting:
            for choice in self.choices[index]:
                element, size = (
                    choice.zone.element // instance.granularity,
                    choice.zone.size // instance.granularity,
                )
                if size:
                    most = (choice.highest + choice.zone.size) // choice.zone.element + 1
                    start, end = (program.new_int_var(0, most, "") * element for _ in range(2))
                    program.add(start <= choice.address)
                    program.add(end >= choice.address + size)
                    rounded[index].append(_Extent(index, 0, choice.chosen, start, end))
        for first, second in instance.problem.conflicts:
            for one, other in product(rounded[first], rounded[second]):
                self._order(one, other)
