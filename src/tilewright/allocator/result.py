"""What an allocation answers. The fields are those of `allocation.json`."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from tilewright.allocator.problem import CHIP_TOP, Span

FORMAT = "tilewright.allocation/1"
MAX_LISTED = 12


@dataclass(frozen=True)
class Count:
    """These buffers, which can lie only in `memory`, need more of some `unit` than it has.

    - bytes: those they hold at `step`, with their padding to `alignment` if that is above 1.
    - slots: one each at `step`, a slot being unbroken room for the smallest of them.
    - elements: they all conflict with each other, so that `step` does not matter and is None.
    """

    unit: Literal["bytes", "slots", "elements"]
    step: int | None
    buffers: list[int]
    memory: list[Span]
    alignment: int
    needed: int
    available: int


@dataclass(frozen=True)
class Proof:
    """`buffers` cannot be placed even alone. They are `irreducible` if, less any one, they can."""

    kind: Literal["counting", "search"]
    buffers: list[int]
    irreducible: bool
    explanation: str
    count: Count | None


@dataclass(frozen=True)
class Repairs:
    """Changes that make the buffers fit, each verified by a placement.

    `least_capacity` is the least found, and `addresses` fit it. It is proved least when the allocation
    has `shortfall_bytes`. Dropping any one buffer of `drop_one` is enough; for `drop_undecided` it is open.
    """

    least_capacity: int | None
    addresses: list[int] | None
    exceeds_chip: bool
    drop_one: list[int]
    drop_undecided: list[int]


@dataclass(frozen=True, kw_only=True)
class Allocation:
    """A placement, a proof that there is none, or the reason why neither was found.

    No placement has a height below `lower_bound`; `optimal` says that this one meets it. Only an answer
    with `timed_out` can differ between two runs. Fields that do not apply are None.
    """

    status: Literal["placed", "infeasible", "unknown"]
    buffer_count: int
    capacity: int | None
    height: int | None = None
    lower_bound: int | None = None
    optimal: bool | None = None
    timed_out: bool = False
    reason: str | None = None
    shortfall_bytes: int | None = None
    shortfall_bounds: list[int] | None = None
    proof: Proof | None = None
    repairs: Repairs | None = None
    addresses: list[int] | None = None

    def document(self) -> dict[str, Any]:
        """The content of `allocation.json`."""
        document = {"format": FORMAT, **asdict(self)}
        if self.proof and self.proof.count:
            document["proof"]["count"]["memory"] = [list(span) for span in self.proof.count.memory]
        return document

    @staticmethod
    def from_document(document: dict[str, Any]) -> "Allocation":
        fields = {key: value for key, value in document.items() if key != "format"}
        if proof := fields["proof"]:
            count = proof["count"] and Count(
                **proof["count"] | {"memory": list(map(tuple, proof["count"]["memory"]))}
            )
            fields |= {"proof": Proof(**proof | {"count": count}), "repairs": Repairs(**fields["repairs"])}
        return Allocation(**fields)

    def describe(self) -> list[str]:
        """The verdict, the proof and the repairs in plain sentences."""
        if self.status == "placed":
            sentences = self._describe_placement()
        elif self.proof and self.repairs:
            sentences = [*self._describe_proof(self.proof), *self._describe_repairs(self.repairs)]
        else:
            return [f"Unknown. {self.reason}"]
        if self.timed_out:
            sentences.append("The time limit cut the search short; a longer one may find more.")
        return sentences

    def _describe_placement(self) -> list[str]:
        verdict = f"Placed {plural(self.buffer_count, 'buffer')} with a height of {self.height:,}"
        if self.capacity is not None:
            return [f"{verdict}, within the capacity of {self.capacity:,}."]
        if self.height is None or self.lower_bound is None or self.optimal:
            return [f"{verdict}, which is the least possible."]
        excess = plural(self.height - self.lower_bound, "byte")
        return [f"{verdict}.", f"That is {excess} above the proved lower bound of {self.lower_bound:,}."]

    def _describe_proof(self, proof: Proof) -> list[str]:
        if self.shortfall_bytes is not None:
            verdict = f"Infeasible: {plural(self.shortfall_bytes, 'byte')} short."
        elif self.shortfall_bounds:
            verdict = "Infeasible: between {:,} and {:,} bytes short.".format(*self.shortfall_bounds)
        else:
            verdict = "Infeasible at any capacity."
        sentences = [verdict, proof.explanation]
        if not proof.irreducible:
            sentences.append("Fewer of these buffers may be enough to show it.")
        elif len(proof.buffers) > 1:
            sentences.append(f"Without any one of these {len(proof.buffers):,}, the others fit.")
        return sentences

    def _describe_repairs(self, repairs: Repairs) -> list[str]:
        sentences = []
        if (capacity := repairs.least_capacity) is not None:
            found = "" if self.shortfall_bytes is not None else " found"
            beyond = f", but the chip's memory ends at {CHIP_TOP:,}" if repairs.exceeds_chip else ""
            sentences.append(f"The least capacity{found} that fits is {capacity:,}{beyond}.")
        if repairs.drop_one:
            sentences.append(f"The rest fits if buffer {listing(repairs.drop_one, 'or')} is dropped.")
        if repairs.drop_undecided:
            sentences.append(
                f"Whether dropping buffer {listing(repairs.drop_undecided, 'or')} helps is open."
            )
        if not repairs.drop_one and not repairs.drop_undecided:
            sentences.append("Dropping a single buffer is not enough.")
        return sentences


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: list[Any], conjunction: str = "and") -> str:
    """Items as a sentence lists them, with a count in place of the end of a long list."""
    words = [str(item) for item in items[:MAX_LISTED]]
    if len(items) > MAX_LISTED:
        words.append(f"{len(items) - MAX_LISTED:,} more")
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else words[0]
