"""Problems with too many buffers to search among them all."""

from collections.abc import Callable, Iterator

import numpy as np

from tilewright.allocator.solvers.compiled.arrays import outline, to_arrays
from tilewright.allocator.solvers.compiled.first_fit import UNPLACED, first_fit
from tilewright.allocator.solvers.compiled.skyline import Skyline
from tilewright.allocator.solvers.model import Model
from tilewright.allocator.solvers.quota import Quota
from tilewright.allocator.solvers.verdict import Impossible, Verdict

_FIRST_CORE = 1000


def fit_in_order(model: Model, order: list[int], quota: Quota) -> list[int] | None:
    addresses = first_fit(to_arrays(model), np.array(order), quota)
    return None if addresses is None else addresses.tolist()


def skyline_placements(model: Model, quota: Quota) -> Iterator[list[int] | None]:
    arrays = to_arrays(model)
    skyline = Skyline(arrays, outline(arrays))
    free = np.array([buffer.pin is None for buffer in model.problem.buffers])
    plain = model.is_plain and not any(buffer.gaps for buffer in model.problem.buffers)
    for scores in skyline.rankings():
        addresses = skyline.pack(scores, quota)
        # First fit from the bottom up sees the pins, ranges and gaps that the skyline does not.
        yield (
            addresses.tolist()
            if plain
            else fit_in_order(model, np.lexsort((addresses, free)).tolist(), quota)
        )


def solve_by_core(model: Model, capacity: int, solve: Callable[[Model], Verdict], quota: Quota) -> Verdict:
    """Search only among the buffers that are large for the room left beside them, and first-fit the rest.

    Those that then do not fit join the core. If the core cannot be placed, neither can the whole.
    """
    arrays, problem = to_arrays(model), model.problem.with_capacity(capacity)
    boxes = outline(arrays)
    spare = np.maximum(sum(end - start for start, end in problem.ranges) - boxes.crowding, 0)
    by_risk = (-boxes.size / (spare + 1.0)).argsort(kind="stable")
    by_size = np.lexsort((boxes.first, -boxes.size))
    pinned = np.array([buffer.pin is not None for buffer in problem.buffers])
    largest = np.maximum.reduceat(arrays.zones["size"], arrays.buffers["zone_start"])
    in_core = pinned.copy()
    risky = _FIRST_CORE
    while not quota.exhausted():
        in_core[by_risk[:risky]] = True
        core = np.flatnonzero(in_core).tolist()
        verdict = solve(Model(problem.subset(core)))
        if not isinstance(verdict, list):
            return verdict.renumbered(core) if isinstance(verdict, Impossible) else None
        fixed = np.full(len(model), UNPLACED)
        fixed[core] = verdict
        order = np.concatenate([fixed.argsort(kind="stable")[-len(core) :], by_size[~in_core[by_size]]])
        if (addresses := first_fit(arrays, order, quota, fixed)) is None:
            break
        if problem.height(placement := addresses.tolist()) <= capacity:
            return list(placement)
        in_core |= addresses + largest > capacity
        risky += risky // 4
    return None
