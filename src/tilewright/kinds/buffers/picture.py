"""Buffers over time and address."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from tilewright.allocator.problem import Buffer, Memory, Problem
from tilewright.allocator.result import Allocation
from tilewright.formats.units import format_bytes
from tilewright.report.drawing import Box, Picture, spread

_COLOURS = 5
_FOREVER = 1 << 32


class _Layout(NamedTuple):
    title: str
    addresses: Sequence[int | None]
    memories: Sequence[str | None] | None = None


def memory_pictures(problem: Problem, allocation: Allocation, tooltips: bool) -> Iterator[Picture]:
    """One for each memory that holds something."""
    title, addresses, homes = _layout(problem, allocation)
    guilty = set(allocation.proof.buffers if allocation.proof else ())
    several = len(problem.memories) > 1
    memories: Sequence[Memory | None] = (
        problem.memories if problem.memories and (homes or not several) else [None]
    )
    for memory in memories:
        inside = {
            index: address
            for index, address in enumerate(addresses)
            if address is not None and (homes is None or memory is None or homes[index] == memory.name)
        }
        if inside:
            name = f"{title}: {memory.name}" if memory and several else title
            yield _picture(name, problem, memory, inside, guilty & inside.keys(), tooltips)


def _picture(
    title: str,
    problem: Problem,
    memory: Memory | None,
    addresses: dict[int, int],
    guilty: set[int],
    tooltips: bool,
) -> Picture:
    ranges, capacity = (memory.ranges, memory.capacity) if memory else (problem.ranges, problem.capacity)
    pieces = {
        index: list(_pieces(problem.buffers[index], at, problem.size_at(index, at)))
        for index, at in addresses.items()
    }
    # Steps are drawn evenly in order, since a lifetime may run to 2^32. All memories share them.
    steps = sorted(
        {step for buffer in problem.buffers for piece in buffer.pieces() for step in piece[:2]}
    ) or [0]
    rank = {step: position for position, step in enumerate(steps)}
    floor = min(ranges[0][0], *addresses.values())
    height = max(at + problem.size_at(index, at) for index, at in addresses.items())
    # A nearly empty memory would flatten its buffers to nothing.
    ceiling = max(height, capacity) if capacity and capacity - floor <= 8 * (height - floor) else height
    picture = Picture(title, (0, len(steps) - 1), (floor, ceiling))
    reserved = [(below[1], min(above[0], ceiling)) for below, above in pairwise(ranges) if below[1] < ceiling]
    _draw_memory(picture, problem, reserved)

    roots = {index: root for root in problem.roots for index, _ in problem.family(root)}
    by_style: dict[str, list[Box]] = defaultdict(list)
    for index in sorted(pieces, key=lambda index: (index in guilty, roots[index] != index)):
        style = "guilty" if index in guilty else "other" if guilty else f"buffer{roots[index] % _COLOURS}"
        boxes = [(rank[lower], rank[upper], start, end) for lower, upper, start, end in pieces[index]]
        if tooltips:
            picture.boxes(f"{style} outlined", boxes, _describe(problem, index, addresses[index]))
        else:
            by_style[style] += boxes
    for style, merged in by_style.items():
        picture.boxes(style, merged)
    if guilty:
        picture.legend["guilty"] = "cannot all fit"

    if problem.tile and floor < problem.tile.region_boundary < ceiling:
        picture.level("boundary", problem.tile.region_boundary, "region 0 below, region 1 above")
    if capacity is not None and capacity <= ceiling:
        picture.level("limit", capacity, f"capacity {capacity:,}")
    positions = sorted({round(position) for position in spread(0, len(steps) - 1, 7)})
    marks = [edge for span in ranges for edge in span] if problem.tile else spread(floor, ceiling)
    picture.axes(
        "step (evenly spaced by event)",
        [
            (position, "end" if steps[position] == _FOREVER else f"{steps[position]:,}")
            for position in positions
        ],
        "address",
        [
            (mark, f"{mark:,}" if problem.tile else format_bytes(round(mark)))
            for mark in marks
            if mark <= ceiling
        ],
    )
    return picture


def _layout(problem: Problem, allocation: Allocation) -> _Layout:
    repairs = allocation.repairs
    if allocation.addresses is not None:
        return _Layout("Placement", allocation.addresses, allocation.memories)
    if repairs and repairs.addresses:
        return _Layout(
            f"The repair: a placement at a capacity of {repairs.least_capacity:,}", repairs.addresses
        )
    if repairs and repairs.spill_addresses and any(at is not None for at in repairs.spill_addresses):
        return _Layout("The repair: what is not spilled", repairs.spill_addresses, repairs.spill_memories)
    guilty = [
        i for i in (allocation.proof.buffers if allocation.proof else ()) if not problem.buffers[i].alias
    ]
    starts = accumulate((problem.buffers[root].size for root in guilty), initial=problem.ranges[0][0])
    addresses: list[int | None] = [None] * len(problem.buffers)
    for root, start in zip(guilty, starts, strict=False):
        for index, offset in problem.family(root):
            addresses[index] = (start if (pin := problem.buffers[root].pin) is None else pin) + offset
    return _Layout("The buffers that cannot all fit, stacked or at their pins", addresses)


def _pieces(buffer: Buffer, address: int, size: int) -> Iterator[tuple[int, int, int, int]]:
    """The (first step, end step, start, end) boxes that a buffer holds."""
    for lower, upper, below, above in buffer.pieces():
        if below + above < size:
            yield lower, upper, address + below, address + size - above


def _draw_memory(picture: Picture, problem: Problem, reserved: list[tuple[int, int]]) -> None:
    if problem.tile:
        start, end = problem.tile.host_scratch_range
        if picture.y[0] <= start < end <= picture.y[1]:
            picture.boxes("scratch", [(*picture.x, start, end)])
            picture.legend["scratch"] = "host scratch"
    if reserved:
        picture.boxes("reserved", [(*picture.x, *span) for span in reserved])
        picture.legend["reserved"] = "reserved"


def _describe(problem: Problem, index: int, address: int) -> str:
    buffer = problem.buffers[index]
    size = problem.size_at(index, address)
    steps = f"steps {buffer.lower} to {buffer.upper - 1}"
    inside = f", inside {problem.name(buffer.alias.host)}" if buffer.alias else ""
    return f"buffer {problem.name(index)}: {size:,} bytes at {address:,}, {steps}{inside}"
