"""Packing from the bottom up: the lowest ledge of the skyline takes the best box that fits on it.

The cost is close to n log n however many buffers meet. Gaps, pins and a tile's rules are not seen.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tilewright.allocator.solvers.compiled.arrays import Arrays, Integers, Outline, Records, ranking, record
from tilewright.allocator.solvers.compiled.kernels import call
from tilewright.allocator.solvers.limits import WorkLimit
from tilewright.native.jit import Compiled, jit_inner

_NONE = (1 << 63) - 1
# The boxes still to place, as the leaves of a tree. Inner nodes hold the extremes below them.
_NODE = record("best_rank", "latest_first", "earliest_end")
# A ledge is known by its first section.
_LEDGE = record("height", "previous", "end")
_WORK_PER_BOX = 3000


class Skyline:
    def __init__(self, arrays: Arrays, boxes: Outline) -> None:
        self._boxes = boxes
        self._section_count = arrays.section_count
        self._alignments = arrays.zones["alignment"][arrays.buffers["zone_start"]]
        # In Z-order a subtree's boxes are alike in both ends, so that a query skips most subtrees.
        alive = np.flatnonzero(boxes.first < boxes.end)
        code = np.zeros(len(alive), np.int64)
        for bit in range(arrays.section_count.bit_length()):
            code |= (boxes.first[alive] & 1 << bit) << bit | (boxes.end[alive] & 1 << bit) << bit + 1
        self._leaves = alive[code.argsort(kind="stable")]

    def rankings(self) -> Iterator[NDArray[np.float64]]:
        first, end, size, peak_load = self._boxes
        length = end - first
        area = length * size.astype(np.float64)
        yield ranking(peak_load, -first, end, size)
        yield ranking(peak_load, end, -first, size)
        yield ranking(area, size)
        yield ranking(length, size)
        yield ranking(size, length)
        yield ranking(peak_load, area, length)
        yield ranking(-first, end, size)
        yield ranking(end, -first, size)

    def pack(self, scores: NDArray[np.float64], limit: WorkLimit) -> Integers:
        """Addresses for all the boxes. Of those that fit on a ledge, the highest score goes first."""
        leaves, boxes = self._leaves, self._boxes
        width = 1 << len(leaves).bit_length()
        by_rank = (-scores[leaves]).argsort(kind="stable")
        tree = np.empty(2 * width, _NODE)
        tree[:] = (_NONE, -1, _NONE)
        tree["best_rank"][width + by_rank] = np.arange(len(leaves))
        tree["latest_first"][width : width + len(leaves)] = boxes.first[leaves]
        tree["earliest_end"][width : width + len(leaves)] = boxes.end[leaves]
        ledges = np.zeros(self._section_count + 1, _LEDGE)
        lowest = np.full(2 << self._section_count.bit_length(), _NONE)
        addresses = np.zeros(len(scores), np.int64)
        arguments = (tree, leaves, boxes.size, self._alignments, ledges, lowest, np.empty(64, np.int64))
        limit.spend(call(_pack_skyline, limit.clock, *arguments, addresses))
        return addresses


@Compiled
def _pack_skyline(
    tree: Records,
    leaves: Integers,
    sizes: Integers,
    alignments: Integers,
    ledges: Records,
    lowest: Integers,
    stack: Integers,
    addresses: Integers,
) -> int:
    """`lowest` is a tournament tree over the heights of the ledges. Returns the work done."""
    width, last = len(tree) // 2, len(ledges) - 1
    for node in range(width - 1, 0, -1):
        _gather(tree, node)
    ledges[last].height = _NONE
    _set_ledge(ledges, lowest, 0, last, 0)
    while tree[1].best_rank != _NONE:
        start = _lowest_ledge(ledges, lowest)
        height, stop = ledges[start].height, ledges[start].end
        node = _best_within(tree, stack, start, stop)
        if node == 0:
            left = ledges[ledges[start].previous].height if start else _NONE
            _set_ledge(ledges, lowest, start, stop, min(left, ledges[stop].height))
            continue
        index, leaf = leaves[node - width], tree[node]
        first, end = leaf.latest_first, leaf.earliest_end
        addresses[index] = height + -height % alignments[index]
        _set_ledge(ledges, lowest, start, first, height)
        _set_ledge(ledges, lowest, first, end, addresses[index] + sizes[index])
        _set_ledge(ledges, lowest, end, stop, height)
        leaf.best_rank, leaf.latest_first, leaf.earliest_end = _NONE, -1, _NONE
        while node > 1:
            node //= 2
            _gather(tree, node)
    return _WORK_PER_BOX * len(addresses)


@jit_inner
def _gather(tree: Records, number: int) -> None:
    node, left, right = tree[number], tree[2 * number], tree[2 * number + 1]
    node.best_rank = min(left.best_rank, right.best_rank)
    node.latest_first = max(left.latest_first, right.latest_first)
    node.earliest_end = min(left.earliest_end, right.earliest_end)


@jit_inner
def _best_within(tree: Records, stack: Integers, start: int, stop: int) -> int:
    """The leaf of the best box within sections `[start, stop)`, or 0."""
    best, best_rank = 0, _NONE
    stack[0], depth = 1, 1
    while depth:
        depth -= 1
        number = stack[depth]
        node = tree[number]
        if node.best_rank >= best_rank or node.latest_first < start or node.earliest_end > stop:
            continue
        if 2 * number >= len(tree):
            best, best_rank = number, node.best_rank
        else:
            better = 2 * number + (tree[2 * number + 1].best_rank == node.best_rank)
            stack[depth], stack[depth + 1] = better ^ 1, better
            depth += 2
    return best


@jit_inner
def _set_ledge(ledges: Records, lowest: Integers, start: int, stop: int, height: int) -> None:
    if start < stop:
        ledges[start].height, ledges[start].end, ledges[stop].previous = height, stop, start
        _enter(lowest, start, height)


@jit_inner
def _enter(lowest: Integers, start: int, height: int) -> None:
    node = len(lowest) // 2 + start
    lowest[node] = height
    while node > 1:
        node //= 2
        lowest[node] = min(lowest[2 * node], lowest[2 * node + 1])


@jit_inner
def _lowest_ledge(ledges: Records, lowest: Integers) -> int:
    """The leftmost of the lowest ledges, joined with those level with it on its right."""
    node = 1
    while node < len(lowest) // 2:
        node = 2 * node + int(lowest[2 * node] != lowest[1])
    start = node - len(lowest) // 2
    ledge = ledges[start]
    while ledges[ledge.end].height == ledge.height:
        _enter(lowest, ledge.end, _NONE)
        ledge.end = ledges[ledge.end].end
        ledges[ledge.end].previous = start
    return start
