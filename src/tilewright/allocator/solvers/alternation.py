"""Alternating between the complete solvers on one part, with twice the work in each round."""

from tilewright.allocator.solvers.compiled.search import Search
from tilewright.allocator.solvers.counting import refute_by_counting
from tilewright.allocator.solvers.decision import Decision
from tilewright.allocator.solvers.instance import Instance, round_down
from tilewright.allocator.solvers.limits import MILLISECOND, WorkLimit

_MAX_SEARCHED = 4000
# Where the search models every rule, CP-SAT is worth its time only up to this many buffers.
_MAX_SHARED_WITH_CPSAT = 64
_FIRST_EFFORT = 300 * MILLISECOND


def alternate_solvers(instance: Instance, limit: WorkLimit, bound: int) -> Decision:
    """The compiled search is much faster, but CP-SAT models every rule and is better at some proofs.

    The search also runs at the smaller capacity `bound`, where it prunes sooner. So a problem that it can
    place there is no harder to place in a larger memory.
    """
    if len(instance) > _MAX_SEARCHED or instance.piece_count > 4 * _MAX_SEARCHED:
        return None
    search, smaller, effort = Search(instance), _SmallerCapacity(instance, bound), _FIRST_EFFORT
    while not limit.exhausted():
        if (verdict := search.run(limit.part(effort))) is not None:
            return verdict
        if search.finished:
            return _ask_cpsat(instance, limit)
        if addresses := smaller.run(limit.part(effort)):
            return addresses
        wanted = len(instance) <= _MAX_SHARED_WITH_CPSAT or not search.exact
        if wanted and (verdict := _ask_cpsat(instance, limit.part(effort))) is not None:
            return verdict
        effort *= 2
    return None


class _SmallerCapacity:
    """The search at a capacity below the real one. It can find a placement, but a failure proves nothing."""

    def __init__(self, instance: Instance, bound: int) -> None:
        self._instance = instance
        start, self._real = instance.problem.ranges[-1]
        self._capacity = min(max(bound, start), self._real)
        self._search: Search | None = None

    def run(self, limit: WorkLimit) -> list[int] | None:
        """Each time the capacity proves too small, it moves halfway to the real one."""
        while self._capacity < self._real and not limit.exhausted():
            if self._search is None:
                smaller = Instance(self._instance.problem.with_capacity(self._capacity))
                self._search = None if refute_by_counting(smaller, limit) else Search(smaller)
            if search := self._search:
                if isinstance(verdict := search.run(limit), list):
                    return verdict
                if not search.finished:
                    break
            step = round_down((self._real - self._capacity) // 2, self._instance.granularity)
            self._capacity, self._search = self._capacity + step if step else self._real, None
        return None


def _ask_cpsat(instance: Instance, limit: WorkLimit) -> Decision:
    if limit.exhausted():
        return None
    with limit.clock.paused():
        from tilewright.allocator.solvers.cpsat import solve_with_cpsat

    return solve_with_cpsat(instance, limit)
