"""What an allocation answers. The fields are those of `allocation.json`."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from tilewright.allocator.problem import Problem, Span

FORMAT = "tilewright.allocation/1"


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
    """The planned part of TFLite Micro's arena, as computed. `reason` is why no plan is `written`."""

    written: bool
    head_before: int
    head_after: int
    reason: str | None


@dataclass(frozen=True)
class Measurement:
    """The arena in the real interpreter, and in how many invocations the outputs were found the same."""

    head_before: int
    head_after: int
    total_before: int
    total_after: int
    invocations: int


@dataclass(frozen=True, kw_only=True)
class Allocation:
    """A placement, a proof that there is none, or the reason why neither was found.

    No placement has a height below `lower_bound`, or a cost below `cost_bound`. `optimal` says that this
    one meets the bound: that on the cost if there are several memories. Only an answer with `timed_out`
    can differ between two runs. Fields that do not apply are None.
    """

    status: Literal["placed", "infeasible", "unknown"]
    buffer_count: int
    capacity: int | None
    height: int | None = None
    lower_bound: int | None = None
    cost: float | None = None
    cost_bound: float | None = None
    optimal: bool | None = None
    timed_out: bool = False
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)
    shortfall_bytes: int | None = None
    shortfall_bounds: list[int] | None = None
    peak: Peak | None = None
    proof: Proof | None = None
    repairs: Repairs | None = None
    addresses: list[int] | None = None
    memories: list[str] | None = None
    arena: ArenaPlan | None = None
    # Not in the artifact, since it depends on what is installed. Text says why the arena was not measured.
    measured: Measurement | str | None = field(default=None, compare=False)
    # Not in the artifact. It lets `describe` call buffers by their ids.
    _problem: Problem = field(compare=False, repr=False)

    def document(self) -> dict[str, Any]:
        """The content of `allocation.json`."""
        document = {"format": FORMAT, **asdict(replace(self, _problem=Problem(())))}
        del document["_problem"], document["measured"]
        if self.arena is None:
            del document["arena"]
        if self.proof and self.proof.count:
            document["proof"]["count"]["memory"] = [list(span) for span in self.proof.count.memory]
        return document

    def measurement(self) -> dict[str, Any]:
        """`measured` as a member for a log or the terminal's JSON, if there is a model to measure."""
        if isinstance(self.measured, Measurement):
            return {"measured": asdict(self.measured)}
        return {"measured": self.measured} if self.measured else {}

    @staticmethod
    def from_document(document: dict[str, Any], problem: Problem) -> "Allocation":
        fields = {key: value for key, value in document.items() if key != "format"}
        if proof := fields["proof"]:
            count = proof["count"] and Count(
                **proof["count"] | {"memory": list(map(tuple, proof["count"]["memory"]))}
            )
            fields |= {"proof": Proof(**proof | {"count": count}), "repairs": Repairs(**fields["repairs"])}
        if peak := fields.get("peak"):
            fields["peak"] = Peak(**peak)
        if isinstance(measured := fields.get("measured"), dict):
            fields["measured"] = Measurement(**measured)
        if arena := fields.get("arena"):
            fields["arena"] = ArenaPlan(**arena)
        return Allocation(**fields, _problem=problem)

    def describe(self) -> list[str]:
        """The verdict, the peak, the proof and the repairs in plain sentences."""
        from tilewright.allocator.formats.models.sentences import describe_arena, describe_measurement
        from tilewright.allocator.sentences import describe

        sentences = describe(self, self._problem)
        sentences += describe_arena(self.arena) if self.arena else ()
        return sentences + ([describe_measurement(self.measured)] if self.measured else [])
