"""The solvers take turns on one part, with more work for each in every round."""

from tilewright.allocator.solvers.compiled.search import Search
from tilewright.allocator.solvers.counting import counted_out
from tilewright.allocator.solvers.model import Model, round_down
from tilewright.allocator.solvers.quota import MILLISECOND, Quota
from tilewright.allocator.solvers.verdict import Verdict

_MAX_SEARCHED = 4000
# Beside a search that covers every rule, CP-SAT pays its way only on small problems.
_MAX_SHARED_WITH_CPSAT = 64
_FIRST_EFFORT = 300 * MILLISECOND


def take_turns(model: Model, quota: Quota, bound: int) -> Verdict:
    """Our search is much the quicker, but CP-SAT knows every rule and is better at some proofs.

    The search also runs at the smaller capacity `bound`, where it prunes sooner. So a problem that it can
    place there is no harder to place in a larger memory.
    """
    if len(model) > _MAX_SEARCHED or model.bulk > 4 * _MAX_SEARCHED:
        return None
    search, smaller, effort = Search(model), _SmallerCapacity(model, bound), _FIRST_EFFORT
    while not quota.exhausted():
        if (verdict := search.run(quota.part(effort))) is not None:
            return verdict
        if search.finished:
            return _ask_cpsat(model, quota)
        if addresses := smaller.run(quota.part(effort)):
            return addresses
        wanted = len(model) <= _MAX_SHARED_WITH_CPSAT or not search.exact
        if wanted and (verdict := _ask_cpsat(model, quota.part(effort))) is not None:
            return verdict
        effort *= 2
    return None


class _SmallerCapacity:
    """The search at a capacity below the real one. It can find a placement, but a failure proves nothing."""

    def __init__(self, model: Model, bound: int) -> None:
        self._model = model
        start, self._real = model.problem.ranges[-1]
        self._capacity = min(max(bound, start), self._real)
        self._search: Search | None = None

    def run(self, quota: Quota) -> list[int] | None:
        """Each time the capacity proves too small, it moves halfway to the real one."""
        while self._capacity < self._real and not quota.exhausted():
            if self._search is None:
                smaller = Model(self._model.problem.with_capacity(self._capacity))
                self._search = None if counted_out(smaller, quota) else Search(smaller)
            if search := self._search:
                if isinstance(verdict := search.run(quota), list):
                    return verdict
                if not search.finished:
                    break
            step = round_down((self._real - self._capacity) // 2, self._model.grain)
            self._capacity, self._search = self._capacity + step if step else self._real, None
        return None


def _ask_cpsat(model: Model, quota: Quota) -> Verdict:
    if quota.exhausted():
        return None
    with quota.clock.paused():
        from tilewright.allocator.solvers.cpsat import solve_with_cpsat

    return solve_with_cpsat(model, quota)
