"""What a solver says about one problem at one capacity."""

from dataclasses import dataclass, replace

from tilewright.allocator.result import Count


@dataclass(frozen=True)
class Impossible:
    """These buffers cannot be placed even alone. Without a `count`, a complete search showed it."""

    buffers: list[int]
    count: Count | None = None

    def renumbered(self, indices: list[int]) -> "Impossible":
        """The same verdict about the problem from which the subset `indices` was taken."""
        buffers = [indices[index] for index in self.buffers]
        return Impossible(buffers, self.count and replace(self.count, buffers=buffers))


# The addresses, or why there are none, or None if the work ran out first.
Decision = list[int] | Impossible | None
