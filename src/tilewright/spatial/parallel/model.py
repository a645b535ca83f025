"""A many-core program, validated against every rule that does not depend on timing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.spatial.parallel.cells import words_held
from tilewright.spatial.parallel.nodes import DistributedRegion, ParallelNode, one_core_at_a_time, show_tile
from tilewright.spatial.parallel.ports import check_ports, check_tape_operands
from tilewright.spatial.parallel.races import check_races
from tilewright.spatial.parallel.sites import PhaseSite, RuleError, TaskUse, find_sites, walk_phases
from tilewright.spatial.parallel.sums import WorkBudget, WorkLimitError
from tilewright.spatial.parallel.traffic import Traffic, total_traffic
from tilewright.spatial.program.initialization import EarlyReadError
from tilewright.spatial.program.model import MAX_INSTRUCTIONS, Program, SerialProgram, prove_program
from tilewright.spatial.program.nodes import Loop, Node, NodeError, Region, executed, measure

PARALLEL_FORMAT_FAMILY = "tilewright-parallel-spatial"
PARALLEL_FORMAT = f"{PARALLEL_FORMAT_FAMILY}-affine-v4/1"
BLOCK_CYCLIC = "block-cyclic"
STALL, REJECT = "stall", "reject"

MAX_PRICING_EFFORT = 1 << 32
MAX_RACE_EFFORT = 1 << 31
TOO_MANY_PATTERNS = (
    "body: has so many different patterns of access, over so many words and cores, that its energy is "
    "unknown within the limit on work. Use fewer distinct patterns on its largest regions."
)


@dataclass(frozen=True)
class ParallelProgram(Program):
    """`serial` runs the same instructions on one core at a time, so its tapes have another order."""

    regions: tuple[DistributedRegion, ...]
    body: tuple[ParallelNode, ...] = field(repr=False)
    contention: str
    serial: SerialProgram = field(repr=False, compare=False)
    phases: list[PhaseSite] = field(repr=False, compare=False)
    uses: list[TaskUse] = field(repr=False, compare=False)
    traffic: Traffic = field(repr=False, compare=False)


def make_parallel_program(
    arithmetic: str,
    regions: Iterable[DistributedRegion],
    body: Iterable[ParallelNode],
    metadata: Any,
    *,
    tape: tuple[int, int],
    name: str,
    contention: str = STALL,
    extras: Mapping[str, Any] | None = None,
) -> ParallelProgram:
    """Check well-formed nodes as a whole. `tape` declares the words of input and of output."""
    regions, body = tuple(regions), tuple(body)
    in_turn = one_core_at_a_time(body)
    try:
        if measure(in_turn).instructions > MAX_INSTRUCTIONS:
            raise RuleError("body: the program executes 2^60 instructions or more. Shorten the loops.")
        words_held(regions)
        _check_tasks(body)
        phases = find_sites(regions, body)
        uses = [use for phase in phases for use in phase.uses]
        traffic = total_traffic(uses, WorkBudget(MAX_PRICING_EFFORT))
        check_tape_operands(uses, traffic)
        _check_races(phases, traffic)
        for direction, words in zip(("input", "output"), tape, strict=True):
            check_ports(phases, direction, words)
        try:
            sizes = tuple(Region(region.name, region.words) for region in regions)
            serial = prove_program(arithmetic, sizes, in_turn, metadata, name, {})
        except NodeError as error:
            raise _in_its_task(error, in_turn, uses) from None
    except WorkLimitError:
        raise TilewrightError(f"{name}, {TOO_MANY_PATTERNS}") from None
    except RuleError as error:
        raise TilewrightError(f"{name}, {error}") from None
    common = arithmetic, regions, body, metadata, extras or {}, name, serial.work
    return ParallelProgram(*common, contention, serial, phases, uses, traffic)


def _check_tasks(body: Sequence[ParallelNode]) -> None:
    for path, _, phase in walk_phases(body):
        if len(phase.tasks) > 1:
            taken: dict[int, int] = {}
            for index, task in enumerate(phase.tasks):
                tiles = task.cores.tiles().tolist()
                if shared := taken.keys() & tiles:
                    raise RuleError(
                        f"{path}.phase[{index}].cores: core {show_tile(min(shared))} is in "
                        f"{path}.phase[{taken[min(shared)]}] too. Give a core one task in each phase."
                    )
                taken |= dict.fromkeys(tiles, index)


def _check_races(phases: Sequence[PhaseSite], traffic: Traffic) -> None:
    effort = WorkBudget(MAX_RACE_EFFORT)
    for phase in phases:
        try:
            check_races(phase, traffic, effort)
        except WorkLimitError:
            raise RuleError(
                f"{phase.path}: whether this phase has a race is unknown within the limit on work. "
                "Let it write other regions than those that it reads from other tiles."
            ) from None


def _in_its_task(error: NodeError, in_turn: Sequence[Node], uses: Sequence[TaskUse]) -> RuleError:
    """Restates an error of the serial form with its path and core in the many-core program."""
    pairs = zip((operand for node in executed(in_turn) for operand in node.operands), uses, strict=True)
    use = next(use for operand, use in pairs if operand is error.operand)
    core = f"{use.describe(_counters_at(in_turn, error.time))} " if isinstance(error, EarlyReadError) else ""
    return RuleError(f"{use.path}: {core}{error}")


def _counters_at(body: Sequence[Node], time: int) -> list[int]:
    """The counters of the loops around the instruction that executes after `time` others."""
    for node in body:
        if time < (instructions := node.instructions if isinstance(node, Loop) else 1):
            break
        time -= instructions
    if not isinstance(node, Loop):
        return []
    counter, time = divmod(time, node.iteration.instructions)
    return [counter, *_counters_at(node.body, time)]
