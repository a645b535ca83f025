"""Buffers that live throughout, such as weights, often are all that ties a problem together.

They can go at the bottom with nothing lost, and what lies above them then falls into parts.
"""

from dataclasses import dataclass
from math import lcm

from tilewright.allocator.solvers.model import Model
from tilewright.allocator.solvers.verdict import Impossible, Verdict


@dataclass(frozen=True)
class Split:
    whole: Model
    base: list[int]
    above: list[int]
    rest: Model
    thickness: int

    def lifted(self, verdict: Verdict) -> Verdict:
        """The verdict on the whole, from one on the rest in a memory smaller by `thickness`."""
        if not isinstance(verdict, list):
            return verdict and Impossible(sorted(self.base + verdict.renumbered(self.above).buffers))
        addresses, top = [0] * len(self.whole), 0
        for index in self.base:
            addresses[index] = top
            top += self.whole.problem.buffers[index].size
        for index, address in zip(self.above, verdict, strict=True):
            addresses[index] = top + address
        return addresses


def split_on_base(model: Model) -> Split | None:
    """None unless taking the base away leaves only much smaller parts."""
    buffers = model.problem.buffers
    if not model.is_plain or any(each.gaps or each.lower == each.upper for each in buffers):
        return None
    life = (min(buffer.lower for buffer in buffers), max(buffer.upper for buffer in buffers))
    unit = lcm(*{buffer.alignment for buffer in buffers})
    lasts = [(buffer.lower, buffer.upper) == life and buffer.size % unit == 0 for buffer in buffers]
    base = [index for index, lasting in enumerate(lasts) if lasting]
    above = [index for index, lasting in enumerate(lasts) if not lasting]
    rest = model.subset(above)
    if not base or any(4 * len(part) > 3 * len(model) for part in rest.parts):
        return None
    return Split(model, base, above, rest, sum(buffers[index].size for index in base))
