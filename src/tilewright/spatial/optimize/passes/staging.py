"""Rebuild a band in a given nesting, with given data copied into buffers at given depths."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from math import prod
from typing import NamedTuple

from tilewright.spatial.optimize.draft import (
    Draft,
    FreshNames,
    OperandUse,
    looped,
    make_operand,
    origin,
    reach,
    substitute,
    uses,
)
from tilewright.spatial.optimize.passes.bands import Band, Nesting, never_overlap, outer_strides
from tilewright.spatial.program.nodes import Loop, Operand, compute, map_operands


class Stream(NamedTuple):
    """Operands of a band that touch the same words in each iteration. `members` index `Band.uses`."""

    members: tuple[int, ...]
    loads: bool
    stores: bool


class BufferShape(NamedTuple):
    """The words that some loops take an operand through, and how a buffer holds them without gaps.

    `sides` are (stride, length) in the array, by rising stride. `strides` are the loops' in the buffer.
    """

    sides: list[tuple[int, int]]
    strides: dict[str, int]

    @property
    def words(self) -> int:
        return prod(length for _, length in self.sides)


def box_of(use: OperandUse, extents: Mapping[str, int]) -> BufferShape:
    counts = _counts(use, extents)
    axes = [(abs(stride), counts.get(name, 1), name, stride) for name, stride in use.operand.coefficients]
    sides: list[tuple[int, int]] = []
    strides = {}
    pitch = 1
    for size, steps, variable, stride in sorted(axes):
        if steps == 1:
            continue
        unit, length = sides[-1] if sides else (1, 0)
        if size % unit == 0 and size // unit <= length:
            # It carries on along the last side, as the next row does, or a sliding window.
            sides[-1] = (unit, length + size // unit * (steps - 1))
        else:
            pitch *= max(length, 1)
            unit = size
            sides.append((size, steps))
        strides[variable] = stride // unit * pitch
    return BufferShape(sides, strides)


def _counts(use: OperandUse, extents: Mapping[str, int]) -> dict[str, int]:
    return {**extents, **{loop.variable: loop.count for loop in use.loops}}


def find_streams(band: Band) -> list[Stream]:
    """An array that the band writes is one stream or none, since a written word must have only one copy."""
    written = {use.operand.region for use in band.uses if use.writes}
    groups: dict[str, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, use in enumerate(band.uses):
        strides = dict(use.operand.coefficients)
        axes = [(strides[loop.variable], loop.count) for loop in use.loops if loop.variable in strides]
        shape = (use.bounds, outer_strides(use), *sorted((abs(stride), steps) for stride, steps in axes))
        array = use.operand.region
        groups[array][shape, use.operand if array in written else None].append(index)
    streams = []
    for array, by_shape in groups.items():
        for members in by_shape.values():
            first = band.uses[members[0]]
            counts = _counts(first, band.counts)
            axes = [(stride, counts[name]) for name, stride in first.operand.coefficients if name in counts]
            if array not in written or (len(by_shape) == 1 and never_overlap(axes)):
                streams.append(Stream(tuple(members), loads=not first.writes, stores=array in written))
    return streams


def rebuild(band: Band, nesting: Nesting, depths: Mapping[Stream, int], names: FreshNames) -> Draft:
    """A stream's buffer is filled inside as many parts of the nesting as its depth says."""
    buffers = {stream: names.array(origin(band.uses[stream.members[0]].operand.region)) for stream in depths}

    def inside(depth: int, body: Draft, extents: dict[str, int]) -> Iterator[Draft]:
        afterwards = []
        for stream in (stream for stream in depths if depths[stream] == depth):
            body, array, buffer, sides = _redirect(body, stream, extents, buffers[stream], names)
            if stream.loads:
                yield _copy(buffer, array, sides)
            if stream.stores:
                afterwards.append(_copy(array, buffer, sides))
        yield body if depth == len(nesting) else part(depth, body, extents)
        yield from afterwards

    def part(depth: int, body: Draft, extents: dict[str, int]) -> Draft:
        def deeper(inner: Draft, extent: int) -> Draft:
            return sum(inside(depth + 1, inner, extents | {variable: extent}), ())

        variable, step = nesting[depth]
        if step == 1:
            return looped(variable, extents[variable], deeper(body, 1))
        tile = names.variable(f"{variable}_tile")
        whole, rest = divmod(extents[variable], step)
        nodes = looped(tile, whole, deeper(substitute(body, variable, 0, {tile: step, variable: 1}), step))
        if rest:
            # A variable with one value left is gone at once: copies ahead of its loop could not name it.
            edge = substitute(body, variable, whole * step, {variable: 1} if rest > 1 else {})
            nodes += deeper(edge, rest)
        return nodes

    return sum(inside(0, band.body, dict(band.counts)), ())


def _redirect(
    body: Draft, stream: Stream, extents: Mapping[str, int], buffer: str, names: FreshNames
) -> tuple[Draft, Operand, Operand, list[tuple[str, int]]]:
    """The body with the stream in its buffer, the two ends of the copy, and its loops, innermost first."""
    found = list(uses(body))
    moved = {}
    for index in stream.members:
        strides = box_of(found[index], extents).strides
        lowest, _ = reach(strides.items(), _counts(found[index], extents))
        moved[index] = make_operand(buffer, -lowest, strides)
    indices = count()
    body = map_operands(body, lambda operand: moved.get(next(indices), operand))

    first = found[stream.members[0]]
    box = box_of(first, extents)
    array, offset, coefficients = first.operand
    in_array = {variable: stride for variable, stride in coefficients if variable not in box.strides}
    in_buffer = {}
    loops: list[tuple[str, int]] = []
    for index, (stride, length) in enumerate(box.sides):
        variable = names.variable(f"copy{index}")
        in_array[variable], in_buffer[variable] = stride, prod(steps for _, steps in loops)
        loops.append((variable, length))
    corner = offset + reach(coefficients, _counts(first, extents))[0]
    return body, make_operand(array, corner, in_array), make_operand(buffer, 0, in_buffer), loops


def _copy(destination: Operand, source: Operand, loops: Sequence[tuple[str, int]]) -> Draft:
    nodes: Draft = (compute("copy", destination, source),)
    for variable, length in loops:
        nodes = (Loop(variable, 0, length, nodes),)
    return nodes
