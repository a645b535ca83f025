"""Quick placements in a memory without end. They fit a capacity if their height does.

Pins must not collide, which counting finds out beforehand.
"""

from collections.abc import Iterator

from tilewright.allocator.solvers.first_fit import first_fit, orders
from tilewright.allocator.solvers.model import Model
from tilewright.allocator.solvers.quota import Quota

# Up to here plain Python is done before compiled code would have loaded.
_MAX_PLAIN = 1000


def first_pass(model: Model, quota: Quota, near: list[int] | None = None) -> list[int] | None:
    """First fit by falling size, or from the bottom of the placement `near`. None if the quota runs out."""
    if near is None:
        return first_fit_in(model, next(orders(model)), quota)
    buffers = model.problem.buffers
    return first_fit_in(
        model, sorted(range(len(model)), key=lambda i: (buffers[i].pin is None, near[i])), quota
    )


def improve(model: Model, best: list[int], enough: int, quota: Quota) -> list[int]:
    """The lowest of `best` and some other quick placements. Stops at a height of `enough`."""
    height = model.problem.height(best)
    candidates = _candidates(model, quota)
    while height > enough and not quota.exhausted() and (addresses := next(candidates, None)):
        if (other := model.problem.height(addresses)) < height:
            best, height = addresses, other
    return best


def _candidates(model: Model, quota: Quota) -> Iterator[list[int] | None]:
    if model.bulk > _MAX_PLAIN and model.problem.tile is None:
        with quota.clock.paused():
            from tilewright.allocator.solvers.compiled.large import skyline_placements
        yield from skyline_placements(model, quota)
        return
    others = orders(model)
    next(others)
    for order in others:
        yield first_fit_in(model, order, quota)


def first_fit_in(model: Model, order: list[int], quota: Quota) -> list[int] | None:
    """First fit in this order, plain or compiled. None if the quota runs out."""
    if model.bulk <= _MAX_PLAIN:
        quota.spend(model.bulk * (10_000 + 100 * model.bulk))
        return first_fit(model, order)
    with quota.clock.paused():
        from tilewright.allocator.solvers.compiled.large import fit_in_order
    return fit_in_order(model, order, quota)
