"""Liveness: the words that part of a draft reads from earlier code, and those that it surely overwrites."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tilewright.spatial.optimize.draft import Draft, Strides, reach
from tilewright.spatial.program.nodes import Instruction, Loop, Node, Operand


class WordRange(NamedTuple):
    """The words from `start` up to `end` of an array. The enclosing loops move them by `strides`."""

    array: str
    strides: Strides
    start: int
    end: int

    @staticmethod
    def of(operand: Operand) -> "WordRange":
        return WordRange(operand.region, operand.coefficients, operand.offset, operand.offset + 1)

    def across(self, loop: Loop) -> "WordRange":
        """The range from the lowest word of any iteration of the loop to the highest."""
        low, high = reach(self.strides, {loop.variable: loop.count})
        strides = tuple(term for term in self.strides if term[0] != loop.variable)
        return WordRange(self.array, strides, self.start + low, self.end + high)

    def leaves_gaps(self, loop: Loop) -> bool:
        return abs(dict(self.strides).get(loop.variable, 0)) > self.end - self.start


class WordSet:
    """A set of word ranges. Only ranges with equal strides are merged with or subtracted from each other."""

    def __init__(self, runs: Iterable[WordRange] = ()) -> None:
        self._edges: dict[str, dict[Strides, list[int]]] = {}
        for run in runs:
            self.add(run)

    def __contains__(self, array: str) -> bool:
        return array in self._edges

    def runs(self, arrays: Iterable[str] | None = None) -> Iterator[WordRange]:
        for array in self._edges if arrays is None else arrays:
            for strides, edges in self._edges.get(array, {}).items():
                for start, end in zip(edges[::2], edges[1::2], strict=True):
                    yield WordRange(array, strides, start, end)

    def add(self, run: WordRange) -> None:
        self._mark(run, present=True)

    def remove(self, run: WordRange) -> None:
        self._mark(run, present=False)

    def _mark(self, run: WordRange, present: bool) -> None:
        by_strides = self._edges.setdefault(run.array, {})
        edges = by_strides.setdefault(run.strides, [])
        left, right = bisect_left(edges, run.start), bisect_right(edges, run.end)
        ends = (run.start, left), (run.end, right)
        edges[left:right] = [word for word, index in ends if index % 2 != present]
        if not edges:
            del by_strides[run.strides]
        if not by_strides:
            del self._edges[run.array]

    def may_hold(self, operand: Operand, counts: Mapping[str, int]) -> bool:
        """Whether the operand can be one of the words, in any iteration of the loops in `counts`."""
        for strides, edges in self._edges.get(operand.region, {}).items():
            drift = dict(operand.coefficients)
            for variable, stride in strides:
                drift[variable] = drift.get(variable, 0) - stride
            low, high = reach(drift.items(), counts)
            index = bisect_right(edges, operand.offset + low)
            if index % 2 or (index < len(edges) and edges[index] <= operand.offset + high):
                return True
        return False


class Flow(NamedTuple):
    """The analysis is conservative: `needs` may have too many words, and `overwrites` too few."""

    needs: list[WordRange]
    overwrites: list[WordRange]

    def across(self, loop: Loop) -> "Flow":
        """The flow of a whole loop, where this is the flow of one iteration."""
        return Flow(
            [run.across(loop) for run in self.needs],
            [run.across(loop) for run in self.overwrites if not run.leaves_gaps(loop)],
        )

    def step_back(self, live: WordSet) -> None:
        """Turn the words that are needed after this flow into those needed before it."""
        for run in self.overwrites:
            live.remove(run)
        for run in self.needs:
            live.add(run)


def flow_of_node(node: Node) -> Flow:
    if isinstance(node, Instruction):
        return Flow(
            [WordRange.of(source) for source in node.src], [WordRange.of(node.dst)] if node.dst else []
        )
    return flow_of(node.body).across(node)


def flow_of(body: Draft) -> Flow:
    needs, overwrites = WordSet(), WordSet()
    for node in reversed(body):
        flow = flow_of_node(node)
        flow.step_back(needs)
        for run in flow.overwrites:
            overwrites.add(run)
    return Flow(list(needs.runs()), list(overwrites.runs()))
