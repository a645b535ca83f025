"""When a model's tensors live, whatever its format, and the buffers that follow from that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tilewright.allocator.problem import Alias, Buffer, Problem
from tilewright.allocator.sentences import listing


@dataclass(frozen=True)
class Lifetime:
    """A tensor holds `size` bytes from step `first` through step `last`. An output is read after that."""

    label: str
    size: int
    first: int
    last: int
    is_output: bool = False


@dataclass(frozen=True)
class Reuse:
    """At `step`, the tensor `output` could take the place of any of `inputs`, which have its size.

    A view leaves those bytes as they are. Any other operator overwrites them.
    """

    step: int
    output: int
    inputs: tuple[int, ...]
    is_view: bool


@dataclass(frozen=True)
class Call:
    """An operator runs from step `first` through step `last`. `number` is its position in the file."""

    kind: str
    number: int
    first: int
    last: int

    @property
    def label(self) -> str:
        return f"{self.kind}@{self.number}"

    def stated(self, scratch: Mapping[str, int]) -> int | None:
        return scratch.get(self.label, scratch.get(self.kind))

    def scratch_buffer(self, size: int, alignment: int) -> Buffer:
        return Buffer(f"scratch:{self.label}", size, self.first, self.last + 1, alignment)


@dataclass(frozen=True)
class Timeline:
    """`reuses` are in the order of their steps, and name tensors by their position in `tensors`."""

    tensors: Sequence[Lifetime]
    calls: Sequence[Call]
    reuses: Sequence[Reuse]
    notes: Sequence[str] = ()

    def buffers(self, alignment: int, in_place: bool) -> list[Buffer]:
        aliases = self._aliases() if in_place else {}
        return [
            Buffer(each.label, each.size, each.first, each.last + 1, alignment, alias=aliases.get(index))
            for index, each in enumerate(self.tensors)
        ]

    def unapplied(self, scratch: Mapping[str, int]) -> Iterator[str]:
        known = {name for call in self.calls for name in (call.kind, call.label)}
        kinds = listing(sorted({call.kind for call in self.calls}) or ["none"])
        for name in sorted(scratch.keys() - known):
            yield f"The scratch for {name} is not applied: no operator has that name. The model has {kinds}."

    def _aliases(self) -> dict[int, Alias]:
        roots = list(range(len(self.tensors)))
        # The last step at which anything reads the bytes of each family.
        needed = [each.last + each.is_output for each in self.tensors]
        aliases = {}
        for reuse in self.reuses:
            for index in reuse.inputs:
                root = roots[index]
                if reuse.is_view or needed[root] == reuse.step:
                    roots[reuse.output], aliases[reuse.output] = root, Alias(index)
                    needed[root] = max(needed[root], needed[reuse.output])
                    break
        return aliases


def with_aliases_used(problem: Problem, places: Sequence[object]) -> Problem:
    """Drop the aliases that a placement does not use. In a model, reusing an input's bytes is optional."""
    buffers = (
        replace(buffer, alias=None) if buffer.alias and places[buffer.alias.host] != place else buffer
        for buffer, place in zip(problem.buffers, places, strict=True)
    )
    return replace(problem, buffers=tuple(buffers))
