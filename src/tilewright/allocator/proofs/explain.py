"""Why buffers do not fit, and what would make them."""

from collections.abc import Iterator

from tilewright.allocator.problem import Problem
from tilewright.allocator.proofs.checker import check_addresses, count_is_valid
from tilewright.allocator.proofs.counting import bytes_held, large_enough_to_drop
from tilewright.allocator.result import MAX_LISTED, Count, Proof, listing, plural
from tilewright.allocator.solvers.model import Model, stretches
from tilewright.allocator.solvers.portfolio import decide
from tilewright.allocator.solvers.quota import MILLISECOND, Quota
from tilewright.allocator.solvers.verdict import Impossible, Verdict
from tilewright.errors import VerificationError

_WORK_TO_CHECK_A_BUFFER = 15_000


def verified(problem: Problem, addresses: list[int]) -> list[int]:
    """The same addresses, once the checker has accepted them."""
    if violations := check_addresses(problem, addresses):
        raise VerificationError(f"The solver's placement is wrong, which is a bug. {violations[0].message}")
    return addresses


def prove(problem: Problem, impossible: Impossible, quota: Quota) -> Proof:
    """Leave out buffers for as long as the others still do not fit, and put the reason into words."""
    buffers, count = impossible.buffers, impossible.count
    suspects = [] if count and _merely_stack(problem, buffers) else buffers
    untested = set(suspects)
    smallest_first = sorted(suspects, key=lambda index: problem.buffers[index].size)
    for index, turn in _turns(smallest_first, untested, len(buffers), quota):
        verdict = _decide_without(problem, buffers, index, turn)
        if isinstance(verdict, Impossible):
            buffers, count = verdict.buffers, verdict.count or count
            untested.intersection_update(buffers)
        elif verdict is not None:
            untested.remove(index)
    irreducible = not untested or len(buffers) == 1
    names = listing([problem.name(index) for index in buffers])
    by_search = f"buffers {names} cannot be placed together, even with no others."
    if count is None:
        return Proof("search", buffers, irreducible, f"A complete search shows that {by_search}", None)
    if not count_is_valid(problem, count):
        raise VerificationError(f"The checker refused the solver's proof, which is a bug: {count}")
    explanation = _in_words(problem, count)
    if buffers != count.buffers:
        explanation += f" A complete search also shows that {by_search}"
    return Proof("counting", buffers, irreducible, explanation, count)


def single_drops(
    problem: Problem, suspects: list[int], near: list[int] | None, quota: Quota
) -> tuple[list[int], list[int]]:
    """The suspects without which the rest fits, and those for which that stays undecided.

    `near` is a placement of them all in more memory, if there is one.
    """
    everyone = list(range(len(problem.buffers)))
    enough: list[int] = []
    if not quota.exhausted():
        quota.spend(_WORK_TO_CHECK_A_BUFFER * len(everyone))
        suspects = large_enough_to_drop(Model(problem), suspects)
    undecided = set(suspects)
    largest_first = sorted(suspects, key=lambda index: -problem.buffers[index].size)
    for index, turn in _turns(largest_first, undecided, len(everyone), quota):
        verdict = _decide_without(problem, everyone, index, turn, near)
        if isinstance(verdict, Impossible):
            # A repair must break up every set that cannot be placed.
            undecided.intersection_update(verdict.buffers)
        elif verdict is not None:
            undecided.remove(index)
            enough.append(index)
    return sorted(enough), sorted(undecided)


def _turns(order: list[int], pending: set[int], size: int, quota: Quota) -> Iterator[tuple[int, Quota]]:
    """Go round those still `pending`, so that each gets a little work before any gets more."""
    effort = (50 + size // 10) * MILLISECOND
    while pending:
        for index in filter(pending.__contains__, order):
            if quota.exhausted():
                return
            yield index, quota.part(effort)
        effort *= 4


def _decide_without(
    problem: Problem, buffers: list[int], dropped: int, quota: Quota, near: list[int] | None = None
) -> Verdict:
    rest = [index for index in buffers if index != dropped]
    subset = problem.subset(rest)
    verdict = decide(subset, quota, near and [near[index] for index in rest])
    if isinstance(verdict, Impossible):
        return verdict.renumbered(rest)
    quota.spend(_WORK_TO_CHECK_A_BUFFER * len(rest))
    return None if verdict is None else verified(subset, verdict)


def _merely_stack(problem: Problem, indices: list[int]) -> bool:
    """Whether all but any one of these buffers fit simply on top of each other."""
    buffers = [problem.buffers[index] for index in indices]
    if problem.tile or any(buffer.pin is not None for buffer in buffers):
        return False
    if len({buffer.alignment for buffer in buffers}) > 1:
        return False
    sizes = [buffer.size + -buffer.size % buffer.alignment for buffer in buffers]
    return sum(sizes) - min(sizes) <= problem.ranges[0][1]


def _in_words(problem: Problem, count: Count) -> str:
    if not count.memory:
        return _why_nowhere(problem, count.buffers[0])
    names = listing([problem.name(index) for index in count.buffers])
    memory = listing([f"[{start}, {end})" for start, end in count.memory])
    confined = f"their sizes, classes and lifetimes confine them to {memory}"
    if count.step is None:
        return (
            f"Buffers {names} all conflict with each other and need {count.needed:,} elements, "
            f"but {confined}, which touches only {count.available:,}."
        )
    model = Model(problem.subset(count.buffers))
    sizes = (bytes_held(model, position, count.step) for position in range(len(model)))
    if count.unit == "slots":
        return (
            f"At step {count.step}, the {count.needed:,} buffers {names} are alive together and each need "
            f"{min(sizes):,} unbroken bytes or more, but {confined}, which has room for {count.available:,}."
        )
    total = f"{count.needed:,} bytes"
    if len(model) <= MAX_LISTED:
        terms = list(sizes)
        padding = f" + {count.needed - sum(terms):,}" if count.alignment > 1 else ""
        total = f"{' + '.join(f'{size:,}' for size in terms)}{padding} = {total}"
    if count.alignment > 1:
        total += f" with the padding that aligns them to {count.alignment:,}"
    if all(buffer.pin is not None for buffer in model.problem.buffers):
        room = f"they are pinned within {memory}, which has"
    elif problem.tile:
        room = f"{confined}, which has"
    else:
        room = "the memory has"
    return (
        f"At step {count.step}, buffers {names} are alive together and need {total}, but {room} "
        f"{plural(count.available, 'byte')}: {count.needed - count.available:,} too few."
    )


def _why_nowhere(problem: Problem, index: int) -> str:
    buffer = problem.buffers[index]
    subject = f"Buffer {problem.name(index)}"
    if buffer.pin is not None:
        pinned = f"{subject} is pinned at {buffer.pin}"
        if buffer.pin % buffer.alignment:
            return f"{pinned}, which is not a multiple of its alignment, {buffer.alignment}."
        return f"{pinned} and so ends at {buffer.pin + buffer.size}, past the capacity."
    longest = max((end - start for start, end, _ in stretches(problem, buffer)), default=0)
    needs = plural(buffer.size, "byte")
    if buffer.region1_size is not None:
        needs += f" ({buffer.region1_size:,} in region 1) from the start of an element"
    elif buffer.size <= longest:
        needs += f" from a multiple of {buffer.alignment:,}"
    return f"{subject} fits nowhere: it needs {needs}, and the longest stretch open to it has {longest:,}."
