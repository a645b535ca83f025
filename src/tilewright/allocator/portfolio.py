"""Deciding whether buffers fit, and how low: cheap answers first, then the solvers in turn."""

from collections.abc import Iterator

from tilewright.allocator.budget import MILLISECOND, Budget
from tilewright.allocator.counting import find_count
from tilewright.allocator.greedy import first_pass, improve
from tilewright.allocator.model import Model, round_down, round_up
from tilewright.allocator.problem import Problem
from tilewright.allocator.verdict import Impossible, Verdict

# A step of the search costs time in proportion to the buffers, so larger parts are searched by their core.
_MAX_DIRECT = 1500
_MAX_SEARCHED = 4000
_FIRST_EFFORT = 300 * MILLISECOND
_SETUP_PER_BUFFER = 20_000
_MISSES_PER_ROUND = 3


def decide(problem: Problem, budget: Budget) -> Verdict:
    """Whether the buffers fit their memory."""
    budget.spend(_SETUP_PER_BUFFER * len(problem.buffers))
    if count := find_count(Model(problem)):
        return Impossible(count.buffers, count)
    unbounded = Model(problem.with_capacity(None))
    if budget.clock.expired() or (best := first_pass(unbounded, budget)) is None:
        return None
    return repair(problem, improve(unbounded, best, problem.ranges[-1][1], budget), budget)


def repair(problem: Problem, addresses: list[int], budget: Budget, limit: int = _MAX_DIRECT) -> Verdict:
    """Search again in each independent part in which a valid placement passes the capacity."""
    addresses, capacity = list(addresses), problem.ranges[-1][1]
    budget.spend(_SETUP_PER_BUFFER // 10 * len(addresses))
    for indices in _parts(problem):
        if all(addresses[index] + problem.size_at(index, addresses[index]) <= capacity for index in indices):
            continue
        if budget.exhausted():
            return None
        verdict = _solve_part(problem.subset(indices), budget, limit)
        if not isinstance(verdict, list):
            return verdict and verdict.renumbered(indices)
        for index, address in zip(indices, verdict, strict=True):
            addresses[index] = address
    return addresses


def minimize(model: Model, bound: int, best: list[int], budget: Budget) -> tuple[int, list[int]]:
    """Close the gap between a proved `bound` and the height of `best`, from both sides.

    Each round tries the bound itself and then bisects, with twice the effort of the round before.
    """
    problem, grain = model.problem, model.grain
    height = problem.height(best)
    effort = _FIRST_EFFORT + 3 * _SETUP_PER_BUFFER * len(model)
    while bound < height and not budget.exhausted():
        target = untried = bound
        misses, last_shaved = 0, None
        while untried < height and misses < _MISSES_PER_ROUND and not budget.exhausted():
            verdict = repair(problem.with_capacity(target), best, budget.part(effort))
            if isinstance(verdict, list):
                best, height = verdict, problem.height(verdict)
            else:
                untried = round_up(target + 1, grain)
                misses += verdict is None
            target = max(round_down((untried + height - 1) // 2, grain), untried)
            if isinstance(verdict, Impossible):
                bound = untried
                # The best is often the least already, and then one more proof saves a whole bisection.
                if last_shaved != height:
                    target, last_shaved = height - 1, height
        effort *= 2
    return bound, best


def _parts(problem: Problem) -> Iterator[list[int]]:
    """Sets of buffers that neither meet nor conflict with those of any other set."""
    buffers = problem.buffers
    order = sorted(range(len(buffers)), key=lambda index: buffers[index].lower)
    reach = [buffer.upper for buffer in buffers]
    for one, other in problem.conflicts:
        reach[one] = max(reach[one], buffers[other].lower + 1)
        reach[other] = max(reach[other], buffers[one].lower + 1)
    part: list[int] = []
    horizon = 0
    for index in order:
        if part and buffers[index].lower >= horizon:
            yield sorted(part)
            part = []
        horizon = max(horizon, reach[index]) if part else reach[index]
        part.append(index)
    yield sorted(part)


def _solve_part(problem: Problem, budget: Budget, limit: int) -> Verdict:
    budget.spend(_SETUP_PER_BUFFER * len(problem.buffers))
    model = Model(problem)
    if count := find_count(model):
        return Impossible(count.buffers, count)
    if len(model) <= limit:
        return _take_turns(model, budget)
    if limit == _MAX_SEARCHED or budget.exhausted():
        return None
    with budget.clock.paused():
        from tilewright.allocator.compiled.large import solve_by_core

    def solve_core(core: Problem) -> Verdict:
        return repair(core, [core.ranges[-1][1] + 1] * len(core.buffers), budget, _MAX_SEARCHED)

    return solve_by_core(problem, Model(problem.with_capacity(None)), solve_core, budget)


def _take_turns(model: Model, budget: Budget) -> Verdict:
    """Our search finds placements far sooner; CP-SAT is better at some proofs and knows every rule."""
    with budget.clock.paused():
        from tilewright.allocator.compiled.search import Search

    search = Search(model)
    effort = _FIRST_EFFORT
    while not budget.exhausted():
        if (verdict := search.run(budget.part(effort))) is not None or budget.exhausted():
            return verdict
        with budget.clock.paused():
            from tilewright.allocator.cpsat import solve_with_cpsat, suits_cpsat
        if suits_cpsat(model):
            turn = budget.left if search.finished else effort if model.problem.tile else effort / 4
            if (verdict := solve_with_cpsat(model, budget.part(turn))) is not None:
                return verdict
        if search.finished:
            break
        effort *= 4
    return None
