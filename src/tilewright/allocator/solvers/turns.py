"""The solvers take turns on one part, with more work for each in every round."""

from itertools import count

from tilewright.allocator.proofs.counting import counted_out
from tilewright.allocator.solvers.blocks.reduction import Reducer
from tilewright.allocator.solvers.compiled.search import Search
from tilewright.allocator.solvers.model import Model, round_down
from tilewright.allocator.solvers.quota import MILLISECOND, Quota
from tilewright.allocator.solvers.verdict import Verdict

_MAX_SEARCHED = 4000
# Beside a search that covers every rule, CP-SAT pays its way only on small problems.
_MAX_SHARED_WITH_CPSAT = 64
_FIRST_EFFORT = 300 * MILLISECOND
# The work to search one reduction to blocks at one capacity.
_FIRST_SHARE = 75 * MILLISECOND
_ATTEMPTS_PER_DOUBLING = 5
_SHARES_TO_REDUCE = 8


def take_turns(model: Model, quota: Quota, bound: int) -> Verdict:
    """Our search is much the quicker, but CP-SAT knows every rule and is better at some proofs.

    Spare room lets a search go far astray before it fails. So it also runs as if memory ended at `bound`,
    which makes what can be placed there no harder to place in more.
    """
    if len(model) > _MAX_SEARCHED or model.bulk > 4 * _MAX_SEARCHED:
        return None
    search, shortcuts, effort = Search(model), _Shortcuts(model, bound), _FIRST_EFFORT
    while not quota.exhausted():
        if (verdict := search.run(quota.part(effort))) is not None:
            return verdict
        if search.finished:
            return _ask_cpsat(model, quota)
        if addresses := shortcuts.by_blocks(quota, effort) or shortcuts.in_less_room(quota.part(effort)):
            return addresses
        wanted = len(model) <= _MAX_SHARED_WITH_CPSAT or not search.exact
        if wanted and (verdict := _ask_cpsat(model, quota.part(effort))) is not None:
            return verdict
        effort *= 2
    return None


class _Shortcuts:
    """Searches of stricter problems. They can find a placement, but their failures prove nothing."""

    def __init__(self, model: Model, bound: int) -> None:
        self._model, self._reducer = model, Reducer(model)
        start, self._capacity = model.problem.ranges[-1]
        self._tight = min(max(bound, start), self._capacity)
        self._tight_search: Search | None = None
        self._shares = (_FIRST_SHARE << attempt // _ATTEMPTS_PER_DOUBLING for attempt in count())

    def by_blocks(self, quota: Quota, effort: float) -> list[int] | None:
        """An attempt may overrun the `effort`. Cut short, it would end differently at each capacity."""
        until = quota.spent + effort
        while quota.spent < until and not quota.exhausted():
            share = next(self._shares)
            if not (reduction := self._reducer.reduce(quota.part(_SHARES_TO_REDUCE * share))):
                break
            for capacity in sorted({self._tight, self._capacity}):
                smaller = Model(reduction.problem.with_capacity(capacity))
                verdict = counted_out(smaller, quota) or Search(smaller).run(quota.part(share))
                if isinstance(verdict, list):
                    return reduction.expanded(verdict)
        return None

    def in_less_room(self, quota: Quota) -> list[int] | None:
        """Once the tight capacity has proved too small, it moves halfway to the real one."""
        while self._tight < self._capacity and not quota.exhausted():
            if self._tight_search is None:
                tighter = Model(self._model.problem.with_capacity(self._tight))
                self._tight_search = None if counted_out(tighter, quota) else Search(tighter)
            if search := self._tight_search:
                if isinstance(verdict := search.run(quota), list):
                    return verdict
                if not search.finished:
                    break
            step = round_down((self._capacity - self._tight) // 2, self._model.grain)
            self._tight, self._tight_search = self._tight + step if step else self._capacity, None
        return None


def _ask_cpsat(model: Model, quota: Quota) -> Verdict:
    if quota.exhausted():
        return None
    with quota.clock.paused():
        from tilewright.allocator.solvers.cpsat import solve_with_cpsat

    return solve_with_cpsat(model, quota)
