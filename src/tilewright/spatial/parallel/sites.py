"""A many-core program laid out for analysis: the phases that run, and how the loops move each operand.

A *counter* is a loop's variable less its start. A task's two variables count as loops.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

from tilewright.errors import TilewrightError
from tilewright.spatial.parallel.nodes import (
    DistributedRegion,
    ParallelNode,
    Phase,
    PhaseTask,
    member_tiles,
    show_tile,
)
from tilewright.spatial.parallel.sums import Footprint, footprint
from tilewright.spatial.program.nodes import Instruction, Loop, Node, Operand, Work, measure

READ, WRITE, RECEIVE, SEND = range(4)
WRITING = (WRITE, RECEIVE)


class RuleError(TilewrightError):
    """A broken rule. The message starts with the node's path, and the caller adds the program's name."""


class LoopRange(NamedTuple):
    variable: str
    start: int
    length: int


@dataclass(eq=False)
class PhaseSite:
    """A phase and the loops around it. Each pass through it is a *round*."""

    number: int
    path: str
    loops: tuple[LoopRange, ...]
    tasks: list["TaskSite"] = field(default_factory=list, repr=False)

    @cached_property
    def rounds(self) -> int:
        return prod(loop.length for loop in self.loops)

    @property
    def cores(self) -> int:
        return sum(site.task.cores.size for site in self.tasks)

    @property
    def uses(self) -> list["TaskUse"]:
        return [use for site in self.tasks for use in site.uses]


@dataclass(frozen=True, eq=False)
class Repeat:
    count: int
    body: list["TaskUse | Repeat"]

    @cached_property
    def accesses(self) -> int:
        return self.count * sum(step.accesses if isinstance(step, Repeat) else 1 for step in self.body)


@dataclass(eq=False)
class TaskSite:
    """A task that executes something. `steps` nests one core's accesses in a round, and `uses` lists them."""

    phase: PhaseSite = field(repr=False)
    path: str
    task: PhaseTask = field(repr=False)
    work: Work
    steps: Repeat = field(repr=False)
    uses: list["TaskUse"] = field(default_factory=list, repr=False)

    def find_access(self, index: int) -> tuple["TaskUse", list[int]]:
        """The operand of a core's access with this index, and the counters of the task's loops around it."""
        step: TaskUse | Repeat = self.steps
        counters = []
        while isinstance(step, Repeat):
            counter, index = divmod(index, step.accesses // step.count)
            counters.append(counter)
            for inner in step.body:
                if index < (accesses := inner.accesses if isinstance(inner, Repeat) else 1):
                    break
                index -= accesses
            step = inner
        return step, counters[1:]


class Motion:
    """The stride of each loop around an operand: the phase's, the task's `r` and `p`, then the task's own."""

    def __init__(self, site: TaskSite, loops: tuple[LoopRange, ...], coefficients: dict[str, int]) -> None:
        self.site, self.loops = site, loops
        self.shift = sum(coefficients.get(loop.variable, 0) * loop.start for loop in loops)
        self.strides = tuple(coefficients.get(loop.variable, 0) if loop.length > 1 else 0 for loop in loops)
        self.depth = depth = len(site.phase.loops)
        self.outer, self.inner = self.strides[:depth], self.strides[depth + 2 :]
        self.per_row, self.per_column = self.strides[depth : depth + 2]
        self.axes = [(stride, loop.length) for stride, loop in zip(self.strides, loops, strict=True)]
        self.whole = footprint(self.axes)

    @cached_property
    def of_core(self) -> Footprint:
        return footprint(self.axes[: self.depth] + self.axes[self.depth + 2 :])

    @cached_property
    def of_round(self) -> Footprint:
        return footprint(self.axes[self.depth :])

    @cached_property
    def of_core_in_round(self) -> Footprint:
        return footprint(self.axes[self.depth + 2 :])

    def moved(self, counters: Sequence[int]) -> int:
        """How far the outermost loops have moved the operand at these counters."""
        return sum(stride * counter for stride, counter in zip(self.strides, counters, strict=False))


class TaskUse(NamedTuple):
    """An operand of an instruction that executes. `first` is its word when every counter is 0."""

    number: int
    kind: int
    region: DistributedRegion
    first: int
    motion: Motion
    op: str
    path: str

    def describe(self, counters: Sequence[int]) -> str:
        """Names the core and the values of the loop variables, for a message."""
        cores, depth = self.motion.site.task.cores, self.motion.depth
        tile = member_tiles(counters[depth] * cores.shape[0] + counters[depth + 1], *cores.numbering)
        pairs = zip(self.motion.loops, counters, strict=True)
        values = [f"{loop.variable}={loop.start + counter}" for loop, counter in pairs]
        values[depth : depth + 2] = reversed(values[depth : depth + 2])
        return f"core {show_tile(tile)} at {', '.join(values)}"

    def describe_word(self, counters: Sequence[int]) -> str:
        return f"word {self.first + self.motion.moved(counters)} of region {self.region.name!r}"


def walk_phases(
    body: Sequence[ParallelNode], path: str = "body", loops: tuple[LoopRange, ...] = ()
) -> Iterator[tuple[str, tuple[LoopRange, ...], Phase]]:
    for index, node in enumerate(body):
        if isinstance(node, Phase):
            yield f"{path}[{index}]", loops, node
        else:
            inside = (*loops, LoopRange(node.variable, node.start, node.rounds))
            yield from walk_phases(node.body, f"{path}[{index}].body", inside)


def find_sites(regions: Sequence[DistributedRegion], body: Sequence[ParallelNode]) -> list[PhaseSite]:
    """The phases that execute anything, in the order of the text. Refuses an operand out of its region."""
    finder = _UseFinder(regions)
    phases: list[PhaseSite] = []
    for path, loops, node in walk_phases(body):
        phase = PhaseSite(len(phases), path, loops)
        for index, task in enumerate(node.tasks):
            if phase.rounds and (work := measure(task.body)).instructions:
                site = TaskSite(phase, f"{path}.phase[{index}]", task, work, Repeat(1, []))
                (p, r), (nx, ny) = task.variables, task.cores.shape
                around = (*loops, LoopRange(r, 0, ny), LoopRange(p, 0, nx))
                site.steps.body.extend(finder.visit(site, task.body, f"{site.path}.body", around))
                phase.tasks.append(site)
        if phase.tasks:
            phases.append(phase)
    return phases


class _UseFinder:
    def __init__(self, regions: Sequence[DistributedRegion]) -> None:
        self._regions = {region.name: region for region in regions}
        self._count = 0

    def visit(
        self, site: TaskSite, body: Sequence[Node], path: str, loops: tuple[LoopRange, ...]
    ) -> Iterator[TaskUse | Repeat]:
        motions: dict[tuple[tuple[str, int], ...], Motion] = {}
        for index, node in enumerate(body):
            if isinstance(node, Loop):
                if node.instructions:
                    inside = (*loops, LoopRange(node.variable, node.start, node.count))
                    yield Repeat(
                        node.count, list(self.visit(site, node.body, f"{path}[{index}].body", inside))
                    )
                continue
            for member, kind, (name, offset, coefficients) in _accesses(node):
                if coefficients not in motions:
                    motions[coefficients] = Motion(site, loops, dict(coefficients))
                motion, place = motions[coefficients], f"{path}[{index}].{member}"
                use = TaskUse(
                    self._count, kind, self._regions[name], offset + motion.shift, motion, node.op, place
                )
                _check_bounds(use)
                self._count += 1
                site.uses.append(use)
                yield use


def _accesses(instruction: Instruction) -> Iterator[tuple[str, int, Operand]]:
    for index, source in enumerate(instruction.src):
        yield f"src[{index}]", SEND if instruction.op == "send" else READ, source
    if instruction.dst is not None:
        yield "dst", RECEIVE if instruction.op == "recv" else WRITE, instruction.dst


def _check_bounds(use: TaskUse) -> None:
    lowest = use.first + use.motion.whole.shift
    if lowest < 0 or lowest + use.motion.whole.span > use.region.words:
        outward = -1 if lowest < 0 else 1
        corner = [length - 1 if stride * outward > 0 else 0 for stride, length in use.motion.axes]
        raise RuleError(
            f"{use.path}: {use.describe(corner)} reaches {use.describe_word(corner)}, whose words are 0 to "
            f"{use.region.words - 1}. Correct the offset, the coefficients or the loops, or enlarge the "
            "region."
        )
