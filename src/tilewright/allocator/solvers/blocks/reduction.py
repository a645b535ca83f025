"""A smaller problem of blocks. Its placements are the whole problem's too, but it may have none."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, count, cycle
from math import inf, lcm

from tilewright.allocator.problem import Buffer, Problem
from tilewright.allocator.solvers.blocks.block import Block
from tilewright.allocator.solvers.blocks.joining import join_blocks
from tilewright.allocator.solvers.model import Model, round_up
from tilewright.allocator.solvers.quota import Quota

# The most risk that a join may have, in each attempt in turn.
_DARING = (0.05, 0.002, inf, 0.0002, 0.01)
_MAX_PERIOD = 4096
_WORK_PER_BUFFER = 20_000


@dataclass(frozen=True)
class Reduction:
    """`problem` has a buffer for each of the `blocks`, and then those with the indices `others`."""

    problem: Problem
    blocks: list[Block]
    others: list[int]
    scale: int

    def expanded(self, addresses: list[int]) -> list[int]:
        """The whole problem's addresses, from the smaller one's."""
        places = dict(zip(self.others, addresses[len(self.blocks) :], strict=True))
        for block, address in zip(self.blocks, addresses, strict=False):
            places.update((index, at * self.scale) for index, at in block.addresses(address // self.scale))
        return [places[index] for index in range(len(places))]


class Reducer:
    """Gives another reduction each time. None of them depends on the capacity."""

    def __init__(self, model: Model) -> None:
        self._model, self._attempts = model, zip(count(), cycle(_DARING))
        # Blocks count in units of this many bytes.
        self._scale = max(model.unit, model.grain)

    def reduce(self, quota: Quota) -> Reduction | None:
        """None if too few buffers could be joined to be worth a search."""
        problem, scale = self._model.problem, self._scale
        quota.spend(_WORK_PER_BUFFER * len(self._model))
        simple = {index: each for index, each in enumerate(problem.buffers) if _is_simple(each)}
        period = lcm(*(each.alignment for each in simple.values()), scale) // scale
        if problem.tile or period > _MAX_PERIOD:
            return None
        blocks = [_block(each, index, scale, period) for index, each in simple.items()]
        peak, idle = _idle_memory(self._model, scale)
        blocks += [Block(*box, (1 << period) - 1, period) for box in idle]
        attempt, daring = next(self._attempts)
        blocks = join_blocks(blocks, daring, attempt // len(_DARING), quota)
        buffers = dict(_as_buffers(blocks, peak, scale))
        if 10 * len(buffers) > 9 * len(simple) or not simple:
            return None
        others = [index for index in range(len(self._model)) if index not in simple]
        smaller = replace(problem, buffers=(*buffers.values(), *(problem.buffers[index] for index in others)))
        return Reduction(smaller, list(buffers), others, scale)


def _is_simple(buffer: Buffer) -> bool:
    free = buffer.pin is None and buffer.within is None and not buffer.phase
    return free and not buffer.gaps and buffer.size > 0 and buffer.lower < buffer.upper


def _block(buffer: Buffer, index: int, scale: int, period: int) -> Block:
    starts = _multiples(max(buffer.alignment // scale, 1), period)
    return Block(buffer.lower, buffer.upper, round_up(buffer.size, scale) // scale, starts, period, index)


def _multiples(step: int, period: int) -> int:
    """The bits of the multiples of `step`, which divides `period`."""
    return ((1 << period) - 1) // ((1 << step) - 1)


def _idle_memory(model: Model, scale: int) -> tuple[int, list[tuple[int, int, int]]]:
    """The peak, and the (lower, upper, size) boxes that seem to lie idle below it.

    Where the load falls by some amount and later rises by just as much, one span was likely free all along.
    A block may take such a span in as if it were a buffer.
    """
    changes: Counter[int] = Counter()
    for buffer, pieces in zip(model.problem.buffers, model.pieces, strict=True):
        for lower, upper, head, tail in pieces:
            held = round_up(buffer.size - head - tail, scale) // scale
            changes[lower] += held
            changes[upper] -= held
    steps = sorted(changes)
    loads = list(accumulate(changes[step] for step in steps))[:-1]
    peak = max(loads, default=0)
    idle = [peak - load for load in loads]
    freed: defaultdict[int, list[int]] = defaultdict(list)
    boxes = []
    for end, (before, after) in enumerate(zip([0, *idle], [*idle, 0], strict=True)):
        if after > before:
            freed[after - before].append(end)
        elif freed[size := before - after] and min(idle[(first := freed[size].pop()) : end]) >= size:
            idle[first:end] = [each - size for each in idle[first:end]]
            boxes.append((steps[first], steps[end], size))
    return peak, boxes


def _as_buffers(blocks: list[Block], peak: int, scale: int) -> Iterator[tuple[Block, Buffer]]:
    """A block whose starts are not evenly spaced is no buffer, and falls back into its members."""
    for block in (pending := list(blocks)):
        # One as high as the peak loses nothing by lying at the bottom.
        starts = 1 if block.size == peak and block.starts & 1 else block.starts
        step, phase = block.period // starts.bit_count(), (starts & -starts).bit_length() - 1
        if block.period % step or starts != _multiples(step, block.period) << phase:
            pending += block.members
        elif block.members or block.buffer is not None:
            size = block.size * scale
            yield block, Buffer("", size, block.lower, block.upper, step * scale, phase=phase * scale)
