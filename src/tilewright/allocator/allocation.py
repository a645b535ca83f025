"""The answer to an allocation problem, as `allocation.json` and as sentences."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from tilewright.allocator.problem import CHIP_TOP, Problem
from tilewright.allocator.result import (
    ArenaPlan,
    Count,
    Measurement,
    Peak,
    Proof,
    Repairs,
    Split,
    SplitRegion,
)
from tilewright.allocator.sentences import (
    describe_arena,
    describe_drops,
    describe_measurement,
    describe_peak,
    describe_proof_size,
    describe_split,
)
from tilewright.formats.units import plural

FORMAT = "tilewright.allocation/1"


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
    split: Split | None = None
    # Not in the artifact, since it depends on what is installed. Text says why the arena was not measured.
    measured: Measurement | str | None = field(default=None, compare=False)
    # Not in the artifact. It lets `describe` call buffers by their ids.
    _problem: Problem = field(compare=False, repr=False)

    def document(self) -> dict[str, Any]:
        """The content of `allocation.json`."""
        document = {"format": FORMAT, **asdict(replace(self, _problem=Problem(())))}
        del document["_problem"], document["measured"]
        for name in ("arena", "split"):
            if document[name] is None:
                del document[name]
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
        if split := fields.get("split"):
            fields["split"] = Split(**split | {"regions": [SplitRegion(**each) for each in split["regions"]]})
        return Allocation(**fields, _problem=problem)

    def describe(self) -> list[str]:
        """The verdict, the peak, the proof and the repairs in plain sentences."""
        sentences = _describe(self, self._problem)
        sentences += describe_split(self.split) if self.split else ()
        sentences += describe_arena(self.arena) if self.arena else ()
        if self.measured:
            is_split = bool(self.split and self.split.regions)
            sentences.append(describe_measurement(self.measured, self.arena, is_split))
        return sentences


def _describe(answer: Allocation, problem: Problem) -> list[str]:
    peak = [describe_peak(answer.peak, problem)] if answer.peak and answer.peak.bytes else []
    if answer.proof and answer.repairs:
        proof, repairs = answer.proof, answer.repairs
        reason = [proof.explanation, *describe_proof_size(proof, repairs, problem)]
        amount = [*peak, *_more_memory(answer, repairs)]
        argument = (
            [*amount, "Part of the shortfall can be checked by hand.", *reason]
            if _counts_only_part(proof, answer)
            else [*reason, *amount]
        )
        sentences = [_shortfall(answer, problem), *argument, *describe_drops(proof, repairs, problem)]
    elif answer.status == "placed":
        sentences = [*(_cost(answer, problem) if len(problem.memories) > 1 else _height(answer)), *peak]
    else:
        return [f"Unknown. {answer.reason}", *peak]
    if answer.timed_out:
        sentences.append("The time limit cut the search short; a longer one may find more.")
    return sentences


def _height(answer: Allocation) -> list[str]:
    verdict = f"Placed {plural(answer.buffer_count, 'buffer')} with a height of {answer.height:,}"
    if answer.capacity is not None:
        return [f"{verdict}, within the capacity of {answer.capacity:,}."]
    if answer.height is None or answer.lower_bound is None or answer.optimal:
        return [f"{verdict}, which is the least possible."]
    excess = plural(answer.height - answer.lower_bound, "byte")
    return [f"{verdict}.", f"That is {excess} above the proved lower bound of {answer.lower_bound:,}."]


def _cost(answer: Allocation, problem: Problem) -> Iterator[str]:
    verdict = f"Placed {plural(answer.buffer_count, 'buffer')} at a cost of {answer.cost:,}"
    if answer.optimal:
        yield f"{verdict}, which is the least possible."
    else:
        yield f"{verdict}. No placement costs less than {answer.cost_bound:,}."
    places = list(zip(problem.buffers, answer.addresses or (), answer.memories or (), strict=True))
    for memory in problem.memories:
        ends = [address + buffer.size for buffer, address, name in places if name == memory.name]
        height = f", with a height of {max(ends):,} out of {memory.capacity:,}" if ends else ""
        yield f"Memory {memory.name} has {plural(len(ends), 'buffer')}{height}."


def _shortfall(answer: Allocation, problem: Problem) -> str:
    if answer.shortfall_bytes is not None:
        return f"Infeasible: {plural(answer.shortfall_bytes, 'byte')} short."
    if answer.shortfall_bounds:
        return "Infeasible: between {:,} and {:,} bytes short.".format(*answer.shortfall_bounds)
    return "Infeasible in these memories." if len(problem.memories) > 1 else "Infeasible at any capacity."


def _counts_only_part(proof: Proof, answer: Allocation) -> bool:
    count, shortfall = proof.count, answer.shortfall_bytes or min(answer.shortfall_bounds or [0])
    return bool(
        count and count.memory and count.unit == "bytes" and count.needed - count.available < shortfall
    )


def _more_memory(answer: Allocation, repairs: Repairs) -> Iterator[str]:
    if (capacity := repairs.least_capacity) is not None:
        found = "" if answer.shortfall_bytes is not None else " found"
        beyond = f", but the chip's memory ends at {CHIP_TOP:,}" if repairs.exceeds_chip else ""
        yield f"The least capacity{found} that fits is {capacity:,}{beyond}."
