"""Why buffers do not fit, and what would make them. Indices are the flat problem's until returned."""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.allocator.problem import Placement
from tilewright.allocator.proofs.checker import check_addresses
from tilewright.allocator.proofs.count_checker import count_is_valid
from tilewright.allocator.proofs.words import in_words
from tilewright.allocator.result import Proof, Repairs
from tilewright.allocator.sentences import names
from tilewright.allocator.solvers.costs.cheapest import cheapest
from tilewright.allocator.solvers.costs.pricing import price_spills
from tilewright.allocator.solvers.counting import large_enough_to_drop
from tilewright.allocator.solvers.flat import Flat
from tilewright.allocator.solvers.model import Model
from tilewright.allocator.solvers.portfolio import decide
from tilewright.allocator.solvers.quota import MILLISECOND, Quota
from tilewright.allocator.solvers.verdict import Impossible, Verdict
from tilewright.errors import VerificationError

_WORK_TO_CHECK_A_BUFFER = 15_000


def verified(flat: Flat, addresses: list[int]) -> Placement:
    """The source's placement for these addresses, once the checker has accepted it."""
    placement = flat.placement(addresses)
    if violations := check_addresses(flat.source, *placement):
        raise VerificationError(f"The solver's placement is wrong, which is a bug. {violations[0].message}")
    return placement


def shrink(flat: Flat, impossible: Impossible, quota: Quota) -> tuple[Impossible, bool]:
    """Leave out buffers for as long as the others still do not fit. Also says whether no more can go."""
    if not all(map(flat.is_pinned, impossible.buffers)):
        # No repair removes a pin, so pins that fail by themselves are the thing to say.
        pinned, verdict = _pins_alone(flat, quota)
        impossible = verdict.renumbered(pinned) if isinstance(verdict, Impossible) else impossible
    buffers, count = impossible.buffers, impossible.count
    suspects = [] if count and _merely_stack(flat, buffers) else buffers
    untested = set(suspects)
    smallest_first = sorted(suspects, key=lambda index: flat.problem.buffers[index].size)
    for index, turn in _turns(smallest_first, untested, len(buffers), quota):
        verdict = _decide_without(flat, buffers, index, turn)
        if isinstance(verdict, Impossible):
            buffers, count = verdict.buffers, verdict.count or count
            untested.intersection_update(buffers)
        elif verdict is not None:
            untested.remove(index)
    return Impossible(buffers, count), not untested or len(buffers) == 1


def prove(flat: Flat, impossible: Impossible, irreducible: bool, shortfall: int | None) -> Proof:
    """Check the count if there is one, and put the reason into words."""
    members = flat.members(impossible.buffers)
    by_search = f"buffers {names(flat.source, members)} cannot be placed together, even with no others."
    if impossible.count is None:
        return Proof("search", members, irreducible, f"A complete search shows that {by_search}", None)
    if not count_is_valid(flat.source, count := flat.count(impossible.count)):
        raise VerificationError(f"The checker refused the solver's proof, which is a bug: {count}")
    explanation = in_words(flat, impossible.count, shortfall)
    if impossible.buffers != impossible.count.buffers:
        explanation += f" A complete search also shows that {by_search}"
    return Proof("counting", members, irreducible, explanation, count)


def drops(flat: Flat, suspects: list[int], near: list[int] | None, quota: Quota) -> Repairs:
    """The repairs that remove buffers. `near` is a placement of them all in more memory, if there is one."""
    suspects = [index for index in suspects if not flat.is_pinned(index)]
    if not suspects:
        return Repairs(drop_one=[], drop_undecided=[])
    enough, undecided = _single_drops(flat, suspects, near, quota.part(quota.left / 2))
    repairs = Repairs(drop_one=flat.roots(enough), drop_undecided=flat.roots(undecided))
    return repairs if enough else _with_spill(flat, repairs, quota.part(quota.left / 2))


def _single_drops(
    flat: Flat, suspects: list[int], near: list[int] | None, quota: Quota
) -> tuple[list[int], list[int]]:
    """The suspects without which the rest fits, and those for which that stays undecided."""
    problem = flat.problem
    everyone = list(range(len(problem.buffers)))
    enough: list[int] = []
    if not quota.exhausted():
        quota.spend(_WORK_TO_CHECK_A_BUFFER * len(everyone))
        suspects = large_enough_to_drop(Model(problem), suspects)
    undecided = set(suspects)
    largest_first = sorted(suspects, key=lambda index: -problem.buffers[index].size)
    for index, turn in _turns(largest_first, undecided, len(everyone), quota):
        verdict = _decide_without(flat, everyone, index, turn, near)
        if isinstance(verdict, Impossible):
            # A repair must break up every set that cannot be placed.
            undecided.intersection_update(verdict.buffers)
        elif verdict is not None:
            undecided.remove(index)
            enough.append(index)
    return sorted(enough), sorted(undecided)


def _pins_alone(flat: Flat, quota: Quota) -> tuple[list[int], Verdict]:
    pinned = [index for index in range(len(flat.problem.buffers)) if flat.is_pinned(index)]
    return pinned, decide(flat.problem.subset(pinned), quota) if pinned else []


def _with_spill(flat: Flat, repairs: Repairs, quota: Quota) -> Repairs:
    pinned, verdict = _pins_alone(flat, quota)
    if not isinstance(verdict, list):
        return repairs
    only_pinned = dict(zip(pinned, verdict, strict=True))
    # What fits nowhere is spilled whatever it costs.
    able = [index for index, own in enumerate(Model(flat.problem).zones) if own]
    addresses, _ = cheapest(price_spills(flat.subset(able)), list(map(only_pinned.get, able)), quota)
    kept = [index for index, address in zip(able, addresses, strict=True) if address is not None]
    placement = verified(flat.subset(kept), [address for address in addresses if address is not None])
    members, everyone = flat.members(kept), range(len(flat.source.buffers))
    places = dict(zip(members, placement.addresses, strict=True))
    homes = dict(zip(members, placement.memories or (), strict=False))
    return replace(
        repairs,
        spill=[index for index in everyone if index not in places],
        spill_addresses=[places.get(index) for index in everyone],
        spill_memories=[homes.get(index) for index in everyone] if flat.extents else None,
    )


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
    flat: Flat, buffers: list[int], dropped: int, quota: Quota, near: list[int] | None = None
) -> Verdict:
    rest = [index for index in buffers if index != dropped]
    subset = flat.subset(rest)
    verdict = decide(subset.problem, quota, near and [near[index] for index in rest])
    if isinstance(verdict, Impossible):
        return verdict.renumbered(rest)
    quota.spend(_WORK_TO_CHECK_A_BUFFER * len(rest))
    if verdict is not None:
        verified(subset, verdict)
    return verdict


def _merely_stack(flat: Flat, indices: list[int]) -> bool:
    """Whether all but any one of these buffers fit simply on top of each other."""
    problem = flat.problem.subset(indices)
    if not Model(problem).is_plain or len({buffer.alignment for buffer in problem.buffers}) > 1:
        return False
    sizes = [buffer.size + -buffer.size % buffer.alignment for buffer in problem.buffers]
    return sum(sizes) - min(sizes) <= problem.ranges[0][1]
