"""The parts of an allocation. Their fields are those of `allocation.json`."""

from dataclasses import dataclass
from typing import Literal

from tilewright.allocator.problem import Span


@dataclass(frozen=True)
class Count:
    """These buffers and their aliases, which can lie only in `memory`, need more of a `unit` than it has.

    - bytes: those they hold at `step`, with their padding to `alignment` if that is above 1.
    - slots: one each at `step`, a slot being unbroken room for the smallest of them.
    - elements: they all conflict with each other, so that `step` does not matter and is None.

    If the problem has named memories, `memories` says in which each span of `memory` lies.
    """

    unit: Literal["bytes", "slots", "elements"]
    step: int | None
    buffers: list[int]
    memory: list[Span]
    alignment: int
    needed: int
    available: int
    memories: list[str] | None = None


@dataclass(frozen=True)
class Proof:
    """`buffers` cannot be placed even alone. They are `irreducible` if, less any one family, they can."""

    kind: Literal["counting", "search"]
    buffers: list[int]
    irreducible: bool
    explanation: str
    count: Count | None


@dataclass(frozen=True, kw_only=True)
class Repairs:
    """Changes that make the buffers fit, each verified by a placement. None drops a pinned buffer.

    `least_capacity` is the least found, and `addresses` fit it. It is proved least when the allocation
    has `shortfall_bytes`. Dropping any one buffer of `drop_one`, with its aliases, is enough; for
    `drop_undecided` it is open. Failing that, dropping all of `spill` is enough, as `spill_addresses` and
    `spill_memories` show.
    """

    least_capacity: int | None = None
    addresses: list[int] | None = None
    exceeds_chip: bool = False
    drop_one: list[int]
    drop_undecided: list[int]
    spill: list[int] | None = None
    spill_addresses: list[int | None] | None = None
    spill_memories: list[str | None] | None = None


@dataclass(frozen=True)
class Peak:
    """The first step at which the most bytes are held, and the buffers that hold them, largest first."""

    step: int
    bytes: int
    buffers: list[int]


@dataclass(frozen=True)
class ArenaPlan:
    """TFLite Micro's arena, as computed. `reason` is why no plan is `written`.

    The head is its planned part. A total is the least arena in which the model loads, if that is known.
    """

    written: bool
    head_before: int
    head_after: int
    reason: str | None
    total_before: int | None = None
    total_after: int | None = None


@dataclass(frozen=True)
class SplitRegion:
    """The original's operators from `first` through `last` run in `strips`, along `axis` of their result."""

    first: int
    last: int
    axis: int
    strips: int


@dataclass(frozen=True, kw_only=True)
class Split:
    """Where a model runs in strips and what that costs, or the `reason` why it has no `regions`.

    `origins` has, for each operator of the new main subgraph, the number of the one that it is or copies.
    """

    regions: list[SplitRegion]
    reason: str | None
    extra_work: float
    multiply_adds_before: int
    multiply_adds_after: int
    operators_before: int
    operators_after: int
    file_bytes_before: int
    file_bytes_after: int
    new_operators: list[str]
    origins: list[int | None] | None


@dataclass(frozen=True)
class Measurement:
    """The arena in the real interpreter, and in how many invocations the outputs were found the same.

    A total is the least arena in which the model loads.
    """

    head_before: int
    head_after: int
    total_before: int
    total_after: int
    invocations: int
