"""Which words each operand touches and when, without expanding any loop.

A *time* is the number of instructions executed before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from tilewright.spatial.program.nests import Nest
from tilewright.spatial.program.nodes import Instruction, Loop, Node, NodeError, Operand, Region

COMPONENTS = ("reads", "writes", "input_destinations", "output_sources")
READS, WRITES, INPUT_DESTINATIONS, OUTPUT_SOURCES = range(4)
IS_WRITE = (False, True, True, False)

# Arithmetic progressions as (stride, length), by rising stride. Their sums are the words touched.
Shape = tuple[tuple[int, int], ...]


class Axis(NamedTuple):
    """A loop that moves an operand: each step up by `stride` words happens `delay` instructions later."""

    stride: int
    length: int
    delay: int


@dataclass(frozen=True)
class AccessPattern:
    """How enclosing loops move an operand."""

    axes: tuple[Axis, ...]
    shape: Shape
    # From the operand's offset to its lowest word, and from that to just past its highest.
    shift: int
    span: int
    has_gaps: bool
    # Loops that leave the operand in place repeat the pattern. This is how long its first round takes.
    duration: int
    repeats: int
    executions: int


class Access(NamedTuple):
    """One operand of an instruction that executes. `lowest` counts from the start of its region."""

    lowest: int
    pattern: AccessPattern
    time: int
    component: int
    nest: int
    instruction: Instruction
    operand: Operand


Trace = dict[str, list[Access]]


def trace_accesses(regions: Sequence[Region], nests: Sequence[Nest]) -> Trace:
    """The accesses to each region in the order of their first execution. Refuses any that leave it."""
    tracer = _Tracer(regions)
    for index, nest in enumerate(nests):
        tracer.visit(nest.nodes, nest.enclosing, nest.before.instructions, index)
    return tracer.trace


class _Tracer:
    def __init__(self, regions: Sequence[Region]) -> None:
        self.trace: Trace = {region.name: [] for region in regions}
        self._words = dict(regions)

    def visit(self, body: Sequence[Node], enclosing: tuple[Loop, ...], time: int, nest: int) -> None:
        patterns: dict[tuple[tuple[str, int], ...], AccessPattern] = {}

        def record(instruction: Instruction, operand: Operand, component: int, run: int = 1) -> None:
            region, offset, coefficients = operand
            if run > 1:
                # No variable of a program has an empty name.
                pattern = _find_pattern({"": 1}, (*enclosing, Loop("", 0, run, (instruction,))))
            elif coefficients in patterns:
                pattern = patterns[coefficients]
            else:
                pattern = patterns[coefficients] = _find_pattern(dict(coefficients), enclosing)
            lowest = offset + pattern.shift
            if lowest < 0 or lowest + pattern.span > self._words[region]:
                raise _out_of_bounds(instruction, operand, lowest, pattern, self._words[region])
            self.trace[region].append(Access(lowest, pattern, time, component, nest, instruction, operand))

        index = 0
        while index < len(body):
            node, run = body[index], 1
            if isinstance(node, Loop):
                if node.instructions:
                    self.visit(node.body, (*enclosing, node), time, nest)
                time += node.instructions
            else:
                op, destination, sources, _, _ = node
                for source in sources:
                    record(node, source, OUTPUT_SOURCES if op == "send" else READS)
                if destination is not None:
                    if op == "set" and not destination.coefficients:
                        run = self._count_literals(body, index, destination)
                    record(node, destination, INPUT_DESTINATIONS if op == "recv" else WRITES, run)
                time += run
            index += run

    def _count_literals(self, body: Sequence[Node], index: int, first: Operand) -> int:
        """How many nodes from `index` set consecutive words. Such tables are most of a typical text."""
        region, offset, _ = first
        most = min(len(body) - index, self._words[region] - offset)
        for run in range(1, most):
            node = body[index + run]
            if isinstance(node, Loop) or node.op != "set" or node.dst != (region, offset + run, ()):
                return run
        return max(most, 1)


def _out_of_bounds(
    node: Instruction, operand: Operand, lowest: int, pattern: AccessPattern, words: int
) -> NodeError:
    index = lowest if lowest < 0 else lowest + pattern.span - 1
    return NodeError(
        node,
        operand,
        f"reaches word {index} of region {operand.region!r}, whose words are 0 to {words - 1}. "
        "Correct the offset, the coefficients or the loops, or enlarge the region.",
    )


def _find_pattern(coefficients: dict[str, int], enclosing: tuple[Loop, ...]) -> AccessPattern:
    axes = []
    shift = 0
    repeats = 1
    for loop in enclosing:
        stride = coefficients.get(loop.variable, 0)
        shift += stride * (loop.start if stride > 0 else loop.start + loop.count - 1)
        if stride and loop.count > 1:
            period = loop.iteration.instructions
            axes.append(Axis(abs(stride), loop.count, period if stride > 0 else -period))
        else:
            repeats *= loop.count
    axes.sort()
    span = 1
    has_gaps = False
    for axis in axes:
        has_gaps |= axis.stride > span
        span += axis.stride * (axis.length - 1)
    return AccessPattern(
        axes=tuple(axes),
        shape=join_progressions(axes),
        shift=shift,
        span=span,
        has_gaps=has_gaps,
        duration=sum(abs(axis.delay) * (axis.length - 1) for axis in axes),
        repeats=repeats,
        executions=repeats * prod(axis.length for axis in axes),
    )


def join_progressions(axes: Sequence[Axis]) -> Shape:
    """An axis that carries on where another ends, as rows follow columns, makes one progression with it."""
    shape: list[tuple[int, int]] = []
    for axis in axes:
        for index, (stride, length) in enumerate(shape):
            if stride * length == axis.stride:
                shape[index] = (stride, length * axis.length)
                break
        else:
            shape.append((axis.stride, axis.length))
    return tuple(shape)
