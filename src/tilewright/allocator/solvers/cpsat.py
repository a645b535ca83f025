"""The exact model of every rule, for OR-Tools' CP-SAT."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, product

from ortools.sat.python import cp_model

from tilewright.allocator.solvers.model import Model, Zone
from tilewright.allocator.solvers.quota import MILLISECOND, SECOND, Quota
from tilewright.allocator.solvers.verdict import Impossible, Verdict

# CP-SAT counts its work in "deterministic seconds", each of which takes many real ones on this model.
_WORK_PER_DETERMINISTIC_SECOND = 15 * SECOND
_WORK_PER_BUFFER = MILLISECOND // 4
_MAX_ENTRIES = 100_000


@dataclass(frozen=True)
class _Choice:
    """One way to place a buffer: in any of several zones that agree on its size and alignment."""

    chosen: cp_model.IntVar
    address: cp_model.LinearExprT
    zone: Zone
    highest: int


def _is_small(model: Model) -> bool:
    """Whether the program is small enough to be built and presolved in a fraction of a second."""
    lifetimes = [(piece.lower, piece.upper) for pieces in model.pieces for piece in pieces]
    entries = accumulate(map(len, _crowds(lifetimes)), initial=10 * len(model.problem.conflicts))
    return all(total <= _MAX_ENTRIES for total in entries)


def solve_with_cpsat(model: Model, quota: Quota) -> Verdict:
    if not _is_small(model):
        return None
    program = cp_model.CpModel()
    choices = [_choices(program, model, index) for index in range(len(model))]
    _keep_apart(program, model, choices)
    _separate_elements(program, model, choices)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = 0
    solver.parameters.catch_sigint_signal = False
    solver.parameters.max_deterministic_time = quota.left / _WORK_PER_DETERMINISTIC_SECOND
    solver.parameters.max_time_in_seconds = quota.clock.seconds_left()
    status = solver.solve(program)
    work = solver.deterministic_time * _WORK_PER_DETERMINISTIC_SECOND
    quota.spend(work + len(model) * _WORK_PER_BUFFER)
    if status == cp_model.INFEASIBLE:
        return Impossible(list(range(len(model))))
    if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        taken = [next(choice for choice in each if solver.value(choice.chosen)) for each in choices]
        return [solver.value(choice.address) * model.grain for choice in taken]
    # CP-SAT stops a little before its time is up.
    if status == cp_model.UNKNOWN and quota.left > 0:
        quota.clock.timed_out = True
    return None


def _choices(program: cp_model.CpModel, model: Model, index: int) -> list[_Choice]:
    """Addresses and sizes in the program are counted in grains."""
    grain = model.grain
    groups = defaultdict(list)
    for zone in model.zones[index]:
        groups[zone.alignment, zone.size, index in model.problem.rivals and zone.element].append(zone)
    choices = []
    for (alignment, _, _), zones in groups.items():
        step = max(alignment, grain)
        domain = cp_model.Domain.from_intervals(
            [[zone.lowest // step, zone.highest // step] for zone in zones]
        )
        address = program.new_int_var_from_domain(domain, "") * (step // grain)
        choices.append(_Choice(program.new_bool_var(""), address, zones[0], zones[-1].highest))
    program.add_exactly_one(choice.chosen for choice in choices)
    return choices


def _keep_apart(program: cp_model.CpModel, model: Model, choices: list[list[_Choice]]) -> None:
    grain = model.grain
    lifetimes, intervals = [], []
    for pieces, each in zip(model.pieces, choices, strict=True):
        for piece, choice in product(pieces, each):
            if size := (choice.zone.size - piece.head - piece.tail) // grain:
                start = choice.address + piece.head // grain
                intervals.append(program.new_optional_fixed_size_interval_var(start, size, choice.chosen, ""))
                lifetimes.append((piece.lower, piece.upper))
    for crowd in _crowds(lifetimes):
        program.add_no_overlap(intervals[number] for number in crowd)


def _crowds(lifetimes: list[tuple[int, int]]) -> Iterator[list[int]]:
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


def _separate_elements(program: cp_model.CpModel, model: Model, choices: list[list[_Choice]]) -> None:
    rounded = defaultdict(list)
    for index in model.problem.rivals:
        for choice in choices[index]:
            element, size = choice.zone.element // model.grain, choice.zone.size // model.grain
            if size:
                most = (choice.highest + choice.zone.size) // choice.zone.element + 1
                start, end = (program.new_int_var(0, most, "") * element for _ in range(2))
                program.add(start <= choice.address)
                program.add(end >= choice.address + size)
                rounded[index].append((choice.chosen, start, end))
    for one, other in model.problem.conflicts:
        for (chosen, start, end), (other_chosen, other_start, other_end) in product(
            rounded[one], rounded[other]
        ):
            below = program.new_bool_var("")
            program.add(end <= other_start).only_enforce_if(chosen, other_chosen, below)
            program.add(other_end <= start).only_enforce_if(chosen, other_chosen, ~below)
