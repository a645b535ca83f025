"""Why buffers do not fit, and what would make them fit. Inputs use the normalized problem's indices."""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.allocator.problem import Placement
from tilewright.allocator.proofs.checker import check_addresses
from tilewright.allocator.proofs.count_checker import count_is_valid
from tilewright.allocator.proofs.count_text import describe_count
from tilewright.allocator.result import Proof, Repairs
from tilewright.allocator.sentences import names
from tilewright.allocator.solvers.costs.cheapest import cheapest
from tilewright.allocator.solvers.costs.pricing import price_spills
from tilewright.allocator.solvers.counting import large_enough_to_drop
from tilewright.allocator.solvers.decision import Decision, Impossible
from tilewright.allocator.solvers.instance import Instance
from tilewright.allocator.solvers.limits import MILLISECOND, WorkLimit
from tilewright.allocator.solvers.normalize import Normalized
from tilewright.allocator.solvers.portfolio import decide
from tilewright.errors import VerificationError

_WORK_TO_CHECK_A_BUFFER = 15_000


def verified(normalized: Normalized, addresses: list[int]) -> Placement:
    """The source's placement for these addresses, once the checker has accepted it."""
    placement = normalized.placement(addresses)
    if violations := check_addresses(normalized.source, *placement):
        raise VerificationError(f"The solver's placement is wrong, which is a bug. {violations[0].message}")
    return placement


def shrink(normalized: Normalized, impossible: Impossible, limit: WorkLimit) -> tuple[Impossible, bool]:
    """Remove buffers while the others still do not fit. Also returns whether the set is irreducible."""
    if not all(map(normalized.is_pinned, impossible.buffers)):
        # No repair removes a pin, so prefer a proof that uses only pinned buffers.
        pinned, verdict = _pins_alone(normalized, limit)
        impossible = verdict.renumbered(pinned) if isinstance(verdict, Impossible) else impossible
    buffers, count = impossible.buffers, impossible.count
    suspects = [] if count and _fit_when_stacked(normalized, buffers) else buffers
    untested = set(suspects)
    smallest_first = sorted(suspects, key=lambda index: normalized.problem.buffers[index].size)
    for index, turn in _round_robin(smallest_first, untested, len(buffers), limit):
        verdict = _decide_without(normalized, buffers, index, turn)
        if isinstance(verdict, Impossible):
            buffers, count = verdict.buffers, verdict.count or count
            untested.intersection_update(buffers)
        elif verdict is not None:
            untested.remove(index)
    return Impossible(buffers, count), not untested or len(buffers) == 1


def prove(normalized: Normalized, impossible: Impossible, irreducible: bool, shortfall: int | None) -> Proof:
    """Check the count if there is one, and put the reason into words."""
    members = normalized.members(impossible.buffers)
    by_search = f"buffers {names(normalized.source, members)} cannot be placed together, even with no others."
    if impossible.count is None:
        return Proof("search", members, irreducible, f"A complete search shows that {by_search}", None)
    if not count_is_valid(normalized.source, count := normalized.count(impossible.count)):
        raise VerificationError(f"The checker refused the solver's proof, which is a bug: {count}")
    explanation = describe_count(normalized, impossible.count, shortfall)
    if impossible.buffers != impossible.count.buffers:
        explanation += f" A complete search also shows that {by_search}"
    return Proof("counting", members, irreducible, explanation, count)


def find_repairs(
    normalized: Normalized, suspects: list[int], near: list[int] | None, limit: WorkLimit
) -> Repairs:
    """The repairs that remove buffers. `near` is a placement of them all in more memory, if there is one."""
    suspects = [index for index in suspects if not normalized.is_pinned(index)]
    if not suspects:
        return Repairs(drop_one=[], drop_undecided=[])
    enough, undecided = _single_drops(normalized, suspects, near, limit.part(limit.left / 2))
    repairs = Repairs(drop_one=normalized.roots(enough), drop_undecided=normalized.roots(undecided))
    return repairs if enough else _with_spill(normalized, repairs, limit.part(limit.left / 2))


def _single_drops(
    normalized: Normalized, suspects: list[int], near: list[int] | None, limit: WorkLimit
) -> tuple[list[int], list[int]]:
    """The suspects without which the rest fits, and those for which that stays undecided."""
    problem = normalized.problem
    everyone = list(range(len(problem.buffers)))
    enough: list[int] = []
    if not limit.exhausted():
        limit.spend(_WORK_TO_CHECK_A_BUFFER * len(everyone))
        suspects = large_enough_to_drop(Instance(problem), suspects)
    undecided = set(suspects)
    largest_first = sorted(suspects, key=lambda index: -problem.buffers[index].size)
    for index, turn in _round_robin(largest_first, undecided, len(everyone), limit):
        verdict = _decide_without(normalized, everyone, index, turn, near)
        if isinstance(verdict, Impossible):
            # A repair must break up every set that cannot be placed.
            undecided.intersection_update(verdict.buffers)
        elif verdict is not None:
            undecided.remove(index)
            enough.append(index)
    return sorted(enough), sorted(undecided)


def _pins_alone(normalized: Normalized, limit: WorkLimit) -> tuple[list[int], Decision]:
    pinned = [index for index in range(len(normalized.problem.buffers)) if normalized.is_pinned(index)]
    return pinned, decide(normalized.problem.subset(pinned), limit) if pinned else []


def _with_spill(normalized: Normalized, repairs: Repairs, limit: WorkLimit) -> Repairs:
    pinned, verdict = _pins_alone(normalized, limit)
    if not isinstance(verdict, list):
        return repairs
    only_pinned = dict(zip(pinned, verdict, strict=True))
    # A buffer with no legal address is spilled whatever it costs.
    able = [index for index, own in enumerate(Instance(normalized.problem).zones) if own]
    addresses, _ = cheapest(price_spills(normalized.subset(able)), list(map(only_pinned.get, able)), limit)
    kept = [index for index, address in zip(able, addresses, strict=True) if address is not None]
    placement = verified(normalized.subset(kept), [address for address in addresses if address is not None])
    members, everyone = normalized.members(kept), range(len(normalized.source.buffers))
    places = dict(zip(members, placement.addresses, strict=True))
    memory_names = dict(zip(members, placement.memories or (), strict=False))
    return replace(
        repairs,
        spill=[index for index in everyone if index not in places],
        spill_addresses=[places.get(index) for index in everyone],
        spill_memories=[memory_names.get(index) for index in everyone] if normalized.extents else None,
    )


def _round_robin(
    order: list[int], pending: set[int], size: int, limit: WorkLimit
) -> Iterator[tuple[int, WorkLimit]]:
    """Cycle through those still `pending`, with four times the work for each in every round."""
    effort = (50 + size // 10) * MILLISECOND
    while pending:
        for index in filter(pending.__contains__, order):
            if limit.exhausted():
                return
            yield index, limit.part(effort)
        effort *= 4


def _decide_without(
    normalized: Normalized, buffers: list[int], dropped: int, limit: WorkLimit, near: list[int] | None = None
) -> Decision:
    rest = [index for index in buffers if index != dropped]
    subset = normalized.subset(rest)
    verdict = decide(subset.problem, limit, near and [near[index] for index in rest])
    if isinstance(verdict, Impossible):
        return verdict.renumbered(rest)
    limit.spend(_WORK_TO_CHECK_A_BUFFER * len(rest))
    if verdict is not None:
        verified(subset, verdict)
    return verdict


def _fit_when_stacked(normalized: Normalized, indices: list[int]) -> bool:
    """Whether all but any one of these buffers fit simply on top of each other."""
    problem = normalized.problem.subset(indices)
    if not Instance(problem).is_plain or len({buffer.alignment for buffer in problem.buffers}) > 1:
        return False
    sizes = [buffer.size + -buffer.size % buffer.alignment for buffer in problem.buffers]
    return sum(sizes) - min(sizes) <= problem.ranges[0][1]
