"""A whole program, known to be valid."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.spatial.machine import CAPACITY_WORDS
from tilewright.spatial.program.initialization import prove_initialized
from tilewright.spatial.program.nests import Nest, find_nests
from tilewright.spatial.program.nodes import Node, NodeError, Region, Work, measure, walk
from tilewright.spatial.program.trace import Trace, trace_accesses

FORMAT = "sutro-serial-spatial-affine-v4/1"
MODEL_SPEC_COMMIT = "01a0bd5e0d2564825b0f53dd766f763c82dbc7c0"
PLACEMENT = "nearest-tile-nearest-legal-cell; reserve-bottom-stage"
BINARY32 = "fp32-rne; cmp=lt; select=raw-word"
I32_WRAP = "i32-wrap"

MAX_INSTRUCTIONS = (1 << 60) - 1


@dataclass(frozen=True)
class Program:
    """What serial and many-core programs have in common. `spatial.api` has the operations on them.

    `name` is for messages, and `extras` holds a file's further top-level members. Nothing else depends on the
    order of the regions, so `dataclasses.replace` can change it.
    """

    arithmetic: str
    regions: tuple[Any, ...]
    body: tuple[Any, ...] = field(repr=False)
    metadata: Any
    extras: Mapping[str, Any]
    name: str = field(compare=False)
    work: Work = field(compare=False)

    @property
    def input_words(self) -> int:
        return self.work.input_words

    @property
    def output_words(self) -> int:
        return self.work.output_words

    @property
    def instruction_count(self) -> int:
        """Instructions executed, as the program states them: a tape word counts once."""
        return self.work.instructions

    @property
    def words(self) -> int:
        return sum(region.words for region in self.regions)


@dataclass(frozen=True)
class SerialProgram(Program):
    regions: tuple[Region, ...]
    body: tuple[Node, ...] = field(repr=False)
    initialized_words: int = field(compare=False)
    nests: list[Nest] = field(repr=False, compare=False)
    trace: Trace = field(repr=False, compare=False)

    def positions(self) -> dict[str, int]:
        """Where each region starts, counted from 0."""
        starts = accumulate((region.words for region in self.regions), initial=0)
        return {region.name: start for region, start in zip(self.regions, starts, strict=False)}


def make_program(
    arithmetic: str,
    regions: Iterable[Region],
    body: Iterable[Node],
    metadata: Any,
    *,
    name: str,
    extras: Mapping[str, Any] | None = None,
) -> SerialProgram:
    """Check the rules that concern well-formed nodes as a whole: sizes, bounds and initialization."""
    regions, body = tuple(regions), tuple(body)
    if (words := sum(region.words for region in regions)) > CAPACITY_WORDS:
        raise TilewrightError(
            f"{name}, regions: hold {words:,} words, and the chip has {CAPACITY_WORDS:,}. Make them smaller."
        )
    if measure(body).instructions > MAX_INSTRUCTIONS:
        longest = max(range(len(body)), key=lambda index: measure([body[index]]).instructions)
        raise TilewrightError(
            f"{name}, body[{longest}]: the program executes 2^60 instructions or more, most of them here. "
            "Shorten the loops."
        )
    try:
        return prove_program(arithmetic, regions, body, metadata, name, extras or {})
    except NodeError as error:
        raise TilewrightError(f"{name}, {_locate(error, body)}: {error}") from None


def prove_program(
    arithmetic: str,
    regions: tuple[Region, ...],
    body: tuple[Node, ...],
    metadata: Any,
    name: str,
    extras: Mapping[str, Any],
) -> SerialProgram:
    """Check bounds and initialization. A fault is a `NodeError`, for the caller to locate."""
    work = measure(body)
    nests = find_nests(body, work)
    trace = trace_accesses(regions, nests)
    return SerialProgram(
        arithmetic, regions, body, metadata, extras, name, work, prove_initialized(trace), nests, trace
    )


def _locate(error: NodeError, body: tuple[Node, ...]) -> str:
    path = next(path for path, node in walk(body) if node is error.instruction)
    for index, source in enumerate(error.instruction.src):
        if source is error.operand:
            return f"{path}.src[{index}]"
    return f"{path}.dst"
