"""Buffers over time and address."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from tilewright.allocator.allocation import Allocation
from tilewright.allocator.formats.sources import BufferFile
from tilewright.allocator.problem import Buffer, Memory, Problem
from tilewright.formats.units import format_bytes
from tilewright.kinds.buffers.tables import FOREVER, keywords, label, tooltip
from tilewright.report.drawing import Box, Mark, Picture, spread

_COLOURS = 5


class _Drawn(NamedTuple):
    title: str
    addresses: Sequence[int | None]
    memories: Sequence[str | None] | None = None


def memory_pictures(file: BufferFile, allocation: Allocation, one_by_one: bool) -> Iterator[Picture]:
    """One for each memory that holds something. Only buffers drawn `one_by_one` have labels."""
    problem = file.problem
    title, addresses, memory_names = _what_to_draw(problem, allocation)
    in_proof = set(allocation.proof.buffers if allocation.proof else ())
    several = len(problem.memories) > 1
    memories: Sequence[Memory | None] = (
        problem.memories if problem.memories and (memory_names or not several) else [None]
    )
    absent = [index for index, address in enumerate(addresses) if address is None and one_by_one]
    for memory in memories:
        inside = {
            index: address
            for index, address in enumerate(addresses)
            if address is not None
            and (memory_names is None or memory is None or memory_names[index] == memory.name)
        }
        if inside:
            name = f"{title}: {memory.name}" if memory and several else title
            picture = _picture(
                name, file, memory, inside, in_proof & inside.keys(), _marked_step(allocation), one_by_one
            )
            picture.items += (_undrawn(file, index, None, None) for index in absent)
            absent = []
            yield picture


def _undrawn(file: BufferFile, index: int, address: int | None, memory: str | None) -> Mark:
    """For a search to find."""
    return Mark(
        "undrawn", (), label(file, index), tooltip(file, index, address, memory), keywords(file, index)
    )


def _picture(
    title: str,
    file: BufferFile,
    memory: Memory | None,
    addresses: dict[int, int],
    in_proof: set[int],
    marked_step: tuple[int, str] | None,
    one_by_one: bool,
) -> Picture:
    problem = file.problem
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
    picture = Picture(title, (0, len(steps) - 1), (floor, ceiling), 880, 420 if len(addresses) > 8 else 240)
    reserved = [(below[1], min(above[0], ceiling)) for below, above in pairwise(ranges) if below[1] < ceiling]
    _draw_memory(picture, problem, reserved)

    where = memory.name if memory and len(problem.memories) > 1 else None
    roots = {index: root for root in problem.roots for index, _ in problem.family(root)}
    by_style: dict[str, list[Box]] = defaultdict(list)
    for index in sorted(
        pieces, key=lambda index: (index in in_proof, roots[index] != index, -problem.buffers[index].size)
    ):
        style = "guilty" if index in in_proof else "other" if in_proof else f"buffer{roots[index] % _COLOURS}"
        boxes = [(rank[lower], rank[upper], start, end) for lower, upper, start, end in pieces[index]]
        for box in boxes if one_by_one else ():
            picture.item(
                style,
                box,
                label(file, index),
                tooltip(file, index, addresses[index], where),
                keywords(file, index),
            )
        if one_by_one and not boxes:
            picture.items.append(_undrawn(file, index, addresses[index], where))
        if boxes and index in in_proof:
            picture.callout(boxes[0], problem.name(index))
        by_style[style] += [] if one_by_one else boxes
    for style, merged in by_style.items():
        picture.boxes(f"{style} many", merged)
    if marked_step:
        picture.upright(min(bisect_right(steps, marked_step[0]) - 0.5, len(steps) - 1), marked_step[1])
    if in_proof:
        picture.legend["guilty"] = "cannot all fit"

    if problem.tile and floor < problem.tile.region_boundary < ceiling:
        picture.level(
            "boundary", problem.tile.region_boundary, f"region 1 starts at {problem.tile.region_boundary:,}"
        )
    if capacity is not None and capacity <= ceiling:
        picture.level("limit", capacity, f"capacity {capacity:,}")
    positions = sorted({round(position) for position in spread(0, len(steps) - 1, 7)})
    marks = [edge for span in ranges for edge in span] if problem.tile else spread(floor, ceiling)
    if one_by_one:
        picture.x_labels = list(map(_step_label, steps))
    picture.axes(
        "steps, evenly spaced by event",
        [(position, _step_label(steps[position])) for position in positions],
        "address",
        [
            (mark, f"{mark:,}" if problem.tile else format_bytes(round(mark)))
            for mark in marks
            if mark <= ceiling
        ],
    )
    return picture


def _step_label(step: int) -> str:
    return "end" if step == FOREVER else f"{step:,}"


def _what_to_draw(problem: Problem, allocation: Allocation) -> _Drawn:
    repairs = allocation.repairs
    if allocation.addresses is not None:
        return _Drawn("Placement", allocation.addresses, allocation.memories)
    if repairs and repairs.addresses:
        return _Drawn(
            f"The repair: a placement at a capacity of {repairs.least_capacity:,}", repairs.addresses
        )
    if repairs and repairs.spill_addresses and any(at is not None for at in repairs.spill_addresses):
        return _Drawn("The repair: what is not spilled", repairs.spill_addresses, repairs.spill_memories)
    in_proof = [
        i for i in (allocation.proof.buffers if allocation.proof else ()) if not problem.buffers[i].alias
    ]
    starts = accumulate((problem.buffers[root].size for root in in_proof), initial=problem.ranges[0][0])
    addresses: list[int | None] = [None] * len(problem.buffers)
    for root, start in zip(in_proof, starts, strict=False):
        for index, offset in problem.family(root):
            addresses[index] = (start if (pin := problem.buffers[root].pin) is None else pin) + offset
    return _Drawn("The buffers that cannot all fit, stacked or at their pins", addresses)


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


def _marked_step(allocation: Allocation) -> tuple[int, str] | None:
    """The step to mark, and why."""
    count = allocation.proof.count if allocation.proof else None
    if count and count.step is not None:
        return count.step, f"too full at step {count.step:,}"
    peak = allocation.peak
    return (peak.step, f"peak at step {peak.step:,}") if peak else None
