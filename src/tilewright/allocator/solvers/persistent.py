"""Splitting off the buffers that live throughout, such as weights.

They can go at the bottom without loss, and the rest then often falls into independent parts.
"""

from dataclasses import dataclass
from math import lcm

from tilewright.allocator.solvers.decision import Decision, Impossible
from tilewright.allocator.solvers.instance import Instance


@dataclass(frozen=True)
class Split:
    whole: Instance
    persistent: list[int]
    above: list[int]
    rest: Instance
    persistent_bytes: int

    def lifted(self, verdict: Decision) -> Decision:
        """The decision on the whole, from one on the rest in a memory smaller by `persistent_bytes`."""
        if not isinstance(verdict, list):
            return verdict and Impossible(sorted(self.persistent + verdict.renumbered(self.above).buffers))
        addresses, top = [0] * len(self.whole), 0
        for index in self.persistent:
            addresses[index] = top
            top += self.whole.problem.buffers[index].size
        for index, address in zip(self.above, verdict, strict=True):
            addresses[index] = top + address
        return addresses


def split_off_persistent(instance: Instance) -> Split | None:
    """None unless removing the persistent buffers leaves only much smaller parts."""
    buffers = instance.problem.buffers
    if not instance.is_plain or any(each.gaps or each.lower == each.upper for each in buffers):
        return None
    life = (min(buffer.lower for buffer in buffers), max(buffer.upper for buffer in buffers))
    unit = lcm(*{buffer.alignment for buffer in buffers})
    lasts = [(buffer.lower, buffer.upper) == life and buffer.size % unit == 0 for buffer in buffers]
    persistent = [index for index, lasting in enumerate(lasts) if lasting]
    above = [index for index, lasting in enumerate(lasts) if not lasting]
    rest = instance.subset(above)
    if not persistent or any(4 * len(part) > 3 * len(instance) for part in rest.parts):
        return None
    return Split(instance, persistent, above, rest, sum(buffers[index].size for index in persistent))
