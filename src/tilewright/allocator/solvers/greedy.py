"""Heuristic placements in unbounded memory. They fit a capacity if their height does.

Pins must not collide, which `find_count` checks beforehand.
"""

from collections.abc import Iterator

from tilewright.allocator.solvers.first_fit import first_fit, orders
from tilewright.allocator.solvers.instance import Instance
from tilewright.allocator.solvers.limits import WorkLimit

# Up to this many pieces, Python finishes before compiled code would have loaded.
_MAX_PLAIN = 1000


def first_pass(instance: Instance, limit: WorkLimit, near: list[int] | None = None) -> list[int] | None:
    """First fit by falling size, or in the address order of `near`. None if the work runs out."""
    if near is None:
        return first_fit_in(instance, next(orders(instance)), limit)
    buffers = instance.problem.buffers
    return first_fit_in(
        instance, sorted(range(len(instance)), key=lambda i: (buffers[i].pin is None, near[i])), limit
    )


def improve(instance: Instance, best: list[int], enough: int, limit: WorkLimit) -> list[int]:
    """The lowest of `best` and some other quick placements. Stops at a height of `enough`."""
    height = instance.problem.height(best)
    candidates = _candidates(instance, limit)
    while height > enough and not limit.exhausted() and (addresses := next(candidates, None)):
        if (other := instance.problem.height(addresses)) < height:
            best, height = addresses, other
    return best


def _candidates(instance: Instance, limit: WorkLimit) -> Iterator[list[int] | None]:
    if instance.piece_count > _MAX_PLAIN and instance.problem.tile is None:
        with limit.clock.paused():
            from tilewright.allocator.solvers.compiled.large import skyline_placements
        yield from skyline_placements(instance, limit)
        return
    others = orders(instance)
    next(others)
    for order in others:
        yield first_fit_in(instance, order, limit)


def first_fit_in(instance: Instance, order: list[int], limit: WorkLimit) -> list[int] | None:
    """First fit in this order, in Python or compiled. None if the work runs out."""
    if instance.piece_count <= _MAX_PLAIN:
        limit.spend(instance.piece_count * (10_000 + 100 * instance.piece_count))
        return first_fit(instance, order)
    with limit.clock.paused():
        from tilewright.allocator.solvers.compiled.large import fit_in_order
    return fit_in_order(instance, order, limit)
