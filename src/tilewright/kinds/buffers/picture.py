"""Buffers over time and address."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

from tilewright.allocator.problem import Buffer, Problem
from tilewright.allocator.result import Allocation
from tilewright.allocator.solvers.model import pieces_of
from tilewright.formats.units import format_bytes
from tilewright.report.drawing import Box, Picture, spread

_COLOURS = 5
_FOREVER = 1 << 32


def memory_picture(problem: Problem, allocation: Allocation, tooltips: bool) -> Picture | None:
    guilty = set(allocation.proof.buffers if allocation.proof else ())
    title, addresses = _layout(problem, allocation)
    if not addresses:
        return None
    pieces = {
        index: list(_pieces(problem.buffers[index], at, problem.size_at(index, at)))
        for index, at in addresses.items()
    }
    # Steps are drawn evenly in order, since a lifetime may run to 2^32.
    steps = sorted({step for boxes in pieces.values() for box in boxes for step in box[:2]}) or [0]
    rank = {step: position for position, step in enumerate(steps)}
    floor = min(problem.ranges[0][0], *addresses.values())
    height = max(at + problem.size_at(index, at) for index, at in addresses.items())
    ceiling = max(height, problem.capacity or 0)
    picture = Picture(title, (0, len(steps) - 1), (floor, ceiling))
    _draw_memory(picture, problem)

    by_style: dict[str, list[Box]] = defaultdict(list)
    for index in sorted(pieces, key=guilty.__contains__):
        style = "guilty" if index in guilty else "other" if guilty else f"buffer{index % _COLOURS}"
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
    if problem.capacity is not None:
        picture.level("limit", problem.capacity, f"capacity {problem.capacity:,}")
    positions = sorted({round(position) for position in spread(0, len(steps) - 1, 7)})
    marks = [edge for span in problem.ranges for edge in span] if problem.tile else spread(floor, ceiling)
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


def _layout(problem: Problem, allocation: Allocation) -> tuple[str, dict[int, int]]:
    if allocation.addresses is not None:
        return "Placement", dict(enumerate(allocation.addresses))
    if allocation.repairs and allocation.repairs.addresses:
        title = f"The repair: a placement at a capacity of {allocation.repairs.least_capacity:,}"
        return title, dict(enumerate(allocation.repairs.addresses))
    guilty = allocation.proof.buffers if allocation.proof else []
    starts = accumulate((problem.buffers[index].size for index in guilty), initial=problem.ranges[0][0])
    pins = (problem.buffers[index].pin for index in guilty)
    stacked = {
        index: start if pin is None else pin for index, start, pin in zip(guilty, starts, pins, strict=False)
    }
    return "The buffers that fit at no capacity, stacked or at their pins", stacked


def _pieces(buffer: Buffer, address: int, size: int) -> Iterator[tuple[int, int, int, int]]:
    """The (first step, end step, start, end) boxes that a buffer holds."""
    for lower, upper, below, above in pieces_of(buffer):
        if below + above < size:
            yield lower, upper, address + below, address + size - above


def _draw_memory(picture: Picture, problem: Problem) -> None:
    if problem.tile:
        start, end = problem.tile.host_scratch_range
        if picture.y[0] <= start < end <= picture.y[1]:
            picture.boxes("scratch", [(*picture.x, start, end)])
            picture.legend["scratch"] = "host scratch"
    if reserved := [(*picture.x, below[1], above[0]) for below, above in pairwise(problem.ranges)]:
        picture.boxes("reserved", reserved)
        picture.legend["reserved"] = "reserved"


def _describe(problem: Problem, index: int, address: int) -> str:
    buffer = problem.buffers[index]
    size = problem.size_at(index, address)
    steps = f"steps {buffer.lower} to {buffer.upper - 1}"
    return f"buffer {problem.name(index)}: {size:,} bytes at {address:,}, {steps}"
