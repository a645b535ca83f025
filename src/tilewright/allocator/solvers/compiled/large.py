"""Problems with too many buffers to search among them all."""

from collections.abc import Callable, Iterator

import numpy as np

from tilewright.allocator.solvers.compiled.arrays import outline, to_arrays
from tilewright.allocator.solvers.compiled.first_fit import UNPLACED, first_fit
from tilewright.allocator.solvers.compiled.skyline import Skyline
from tilewright.allocator.solvers.decision import Decision, Impossible
from tilewright.allocator.solvers.instance import Instance
from tilewright.allocator.solvers.limits import WorkLimit

_FIRST_CORE = 1000


def fit_in_order(instance: Instance, order: list[int], limit: WorkLimit) -> list[int] | None:
    addresses = first_fit(to_arrays(instance), np.array(order), limit)
    return None if addresses is None else addresses.tolist()


def skyline_placements(instance: Instance, limit: WorkLimit) -> Iterator[list[int] | None]:
    arrays = to_arrays(instance)
    skyline = Skyline(arrays, outline(arrays))
    free = np.array([buffer.pin is None for buffer in instance.problem.buffers])
    plain = instance.is_plain and not any(buffer.gaps for buffer in instance.problem.buffers)
    for scores in skyline.rankings():
        addresses = skyline.pack(scores, limit)
        # First fit from the bottom up sees the pins, ranges and gaps that the skyline does not.
        yield (
            addresses.tolist()
            if plain
            else fit_in_order(instance, np.lexsort((addresses, free)).tolist(), limit)
        )


def solve_by_core(
    instance: Instance, capacity: int, solve: Callable[[Instance], Decision], limit: WorkLimit
) -> Decision:
    """Search only a core, the buffers that are large for the room left beside them. First-fit the rest.

    Those that then do not fit join the core. If the core cannot be placed, neither can the whole.
    """
    arrays, problem = to_arrays(instance), instance.problem.with_capacity(capacity)
    boxes = outline(arrays)
    spare = np.maximum(sum(end - start for start, end in problem.ranges) - boxes.peak_load, 0)
    by_risk = (-boxes.size / (spare + 1.0)).argsort(kind="stable")
    by_size = np.lexsort((boxes.first, -boxes.size))
    pinned = np.array([buffer.pin is not None for buffer in problem.buffers])
    largest = np.maximum.reduceat(arrays.zones["size"], arrays.buffers["zone_start"])
    in_core = pinned.copy()
    risky = _FIRST_CORE
    while not limit.exhausted():
        in_core[by_risk[:risky]] = True
        core = np.flatnonzero(in_core).tolist()
        verdict = solve(Instance(problem.subset(core)))
        if not isinstance(verdict, list):
            return verdict.renumbered(core) if isinstance(verdict, Impossible) else None
        fixed = np.full(len(instance), UNPLACED)
        fixed[core] = verdict
        order = np.concatenate([fixed.argsort(kind="stable")[-len(core) :], by_size[~in_core[by_size]]])
        if (addresses := first_fit(arrays, order, limit, fixed)) is None:
            break
        if problem.height(placement := addresses.tolist()) <= capacity:
            return list(placement)
        in_core |= addresses + largest > capacity
        risky += risky // 4
    return None
