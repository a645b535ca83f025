"""The step at which the most bytes are held."""

from tilewright.allocator.problem import Problem
from tilewright.allocator.result import Peak
from tilewright.allocator.solvers.counting import heaviest_step
from tilewright.allocator.solvers.normalize import Normalized


def find_peak(normalized: Normalized) -> Peak:
    busiest, most = heaviest_step(
        (lower, upper, buffer.size - head - tail)
        for buffer in normalized.problem.buffers
        for lower, upper, head, tail in buffer.pieces()
    )
    source = normalized.source
    held = {
        index: size
        for root, buffer in zip(source.roots, normalized.problem.buffers, strict=True)
        if buffer.lower <= busiest < buffer.upper
        for index, size in _outermost(source, root, busiest).items()
    }
    return Peak(busiest, most, sorted(held, key=lambda index: (-held[index], index)))


def _outermost(problem: Problem, root: int, step: int) -> dict[int, int]:
    """The bytes that a family's members hold at a step, less the members that another one covers."""
    spans = sorted(
        (offset + head, -(offset + problem.buffers[index].size - tail), position, index)
        for position, (index, offset) in enumerate(problem.family(root))
        for lower, upper, head, tail in problem.buffers[index].pieces()
        if lower <= step < upper
    )
    held, reach = {}, 0
    for start, negative_end, _, index in spans:
        if -negative_end > reach:
            reach = -negative_end
            held[index] = reach - start
    return held
