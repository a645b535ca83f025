"""Estimates of what a region costs in strips: bytes of the head, bytes of the tail, and multiply-adds."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from tilewright.allocator.formats.models.tflite.arena import ALIGNMENT, aligned
from tilewright.allocator.formats.models.tflite.footprint import TENSOR_BYTES, operator_bytes, prepared_bytes
from tilewright.allocator.formats.models.tflite.kernels import ELEMENTWISE, VIEWS
from tilewright.allocator.formats.models.tflite.model import TfliteModel
from tilewright.allocator.solvers.limits import WorkLimit
from tilewright.allocator.strips.region import Piece, Readers, Region, Step, Strip, Style
from tilewright.allocator.strips.rows import multiply_adds

_MOST_STRIPS = 48
# For the rows that strips share, and the operators that cut and pad them.
_GUESS_MARGIN = 1.5
_WORK_PER_OPERATOR = 20_000
_WORK_PER_LOOKUP = 5_000


class Cut(NamedTuple):
    """A region in strips that end at `stops`. `tail` and `work` are what it adds to the model's."""

    region: Region
    style: Style
    stops: tuple[int, ...]
    peak: int
    tail: int
    work: int


class _StripCost(NamedTuple):
    """`peak` leaves out what was alive before the region, and the results of earlier strips."""

    peak: int
    tail: int
    work: int
    constants: frozenset[object]


class Costs:
    """For each operator of the main subgraph: the bytes alive while it runs, and those it starts with."""

    def __init__(self, model: TfliteModel, limit: WorkLimit) -> None:
        self.file, self.operators = model.file, model.file.subgraphs[0].operators
        self.limit, self._in_place = limit, model.settings.in_place
        self._scratch = model.scratch_bytes
        self._calls = model.timeline.calls
        self._lifetimes = dict(zip(model.indices, model.timeline.tensors, strict=True))
        self.loads, self.entering = _loads(model)
        self.work = [multiply_adds(self.file, operator) for operator in self.file.operators]
        self._prepared = [prepared_bytes(operator, self.file.tensors) for operator in self.operators]
        self._readers = Readers(self.file)
        writes = Counter(index for operator in self.operators for index in operator.outputs)
        self.can_split = [
            any(True for _ in self._readers.axes(operator))
            and operator.outputs[0] in self._lifetimes
            and writes[operator.outputs[0]] == 1
            and operator.outputs[0] not in self.file.subgraphs[0].inputs
            for operator in self.operators
        ]
        copies = (
            self._step_bytes(each.kind, each.number) if can else 0
            for each, can in zip(self.operators, self.can_split, strict=True)
        )
        self._copy_bytes = list(accumulate(copies, initial=0))
        self._regions: dict[tuple[int, int], Region | None] = {}
        self._strips: dict[tuple[Region, Style], dict[tuple[int | None, int], _StripCost | None]] = {}
        self._seen: dict[tuple[Region, Style], dict[tuple[int, int], _StripCost | None]] = {}

    def region(self, first: int, last: int) -> Region | None:
        if (first, last) not in self._regions:
            operators = self.operators[first : last + 1]
            self.limit.spend(_WORK_PER_OPERATOR * len(operators))
            read_later = {each.outputs[0] for each in operators if self._outlives(each.outputs[0], last)}
            self._regions[first, last] = self._readers.region(operators, read_later)
        return self._regions[first, last]

    @property
    def least_head(self) -> int:
        """No strips lead below this."""
        fixed = (load for load, can in zip(self.loads, self.can_split, strict=True) if not can)
        return max(ALIGNMENT, self.entering[0], self.entering[-1], *fixed)

    def guessed_tail(self, first: int, last: int, head: int) -> float:
        """About what a region adds to the tail, without working out its strips."""
        held = self.entering[first]
        strips = max(2, (max(self.loads[first : last + 1]) - held) / max(head - held, 1))
        copy = self._copy_bytes[last + 1] - self._copy_bytes[first]
        return _GUESS_MARGIN * (strips * (copy + self._step_bytes("SLICE", None)) - copy)

    def joining(self, last: int) -> int:
        """The bytes alive when the strips of this operator's output are joined."""
        return self.entering[last + 1] + self._lifetimes[self.operators[last].outputs[0]].size

    def cut(self, region: Region, style: Style, head: int, most_tail: int, most_work: int) -> Cut | None:
        """The fewest strips that fit in `head`, each as tall as it can be. None if they cost too much."""
        sizes = [self._lifetimes[tensor].size for tensor in region.outputs]
        peak = self.entering[region.last + 1] + max(sizes)
        tail = self._copy_bytes[region.first] - self._copy_bytes[region.last + 1]
        work = -sum(self.work[region.first : region.last + 1])
        stops: list[int] = []
        constants: set[object] = set()
        start, height = 0, region.rows // 4
        while start < region.rows:
            done = sum(
                size * region.share(tensor, start) // region.sides[tensor]
                for tensor, size in zip(region.outputs, sizes, strict=True)
            )
            held = self.entering[region.first] + done
            if (
                self.limit.exhausted()
                or peak > head
                or not (found := self._tallest(region, style, start, height, head - held))
            ):
                return None
            stop, cost = found
            peak, tail, work = max(peak, held + cost.peak), tail + cost.tail, work + cost.work
            constants |= cost.constants
            stops.append(stop)
            start, height = stop, stop - start
            if tail > most_tail or work > most_work or len(stops) > _MOST_STRIPS:
                return None
        for tensor in region.outputs:
            joins = region.joins(tensor, [region.whole[tensor]] * len(stops))
            tail += len(joins) * self._step_bytes("CONCATENATION", None)
        return Cut(region, style, tuple(stops), peak, tail + TENSOR_BYTES * len(constants), work)

    def _tallest(
        self, region: Region, style: Style, start: int, guess: int, room: int
    ) -> tuple[int, _StripCost] | None:
        """Where the tallest strip from `start` that fits in `room` ends. It looks near a `guess` first."""
        if start and (cost := self._cost(region, style, start, region.rows)) and cost.peak <= room:
            return region.rows, cost
        best, low, high = None, start, region.rows
        stop, stride = start + guess, 1
        while high - low > 1:
            stop = stop if low < stop < high else (low + high) // 2
            if (cost := self._cost(region, style, start, stop)) and cost.peak <= room:
                best, low, stop = (stop, cost), stop, stop + stride
            else:
                high, stop = stop, stop - stride
            stride *= 2
        return best

    def _cost(self, region: Region, style: Style, start: int, stop: int) -> _StripCost | None:
        self.limit.spend(_WORK_PER_LOOKUP)
        seen = self._seen.setdefault((region, style), {})
        if (start, stop) not in seen:
            self.limit.spend(_WORK_PER_OPERATOR // 3 * len(region.readers))
            is_usable = stop == region.rows or region.can_cut_at(style, stop)
            seen[start, stop] = self._shared_cost(region, style, start, stop) if is_usable else None
        return seen[start, stop]

    def _shared_cost(self, region: Region, style: Style, start: int, stop: int) -> _StripCost | None:
        is_like_others = len(region.outputs) == 1 and region.is_inside(style, start, stop)
        key = (None if is_like_others else start, stop - start)
        if key not in (known := self._strips.setdefault((region, style), {})):
            self.limit.spend(_WORK_PER_OPERATOR * len(region.readers))
            strip = region.strip(style, start, stop)
            known[key] = self._measure(region, strip, is_last=stop == region.rows) if strip else None
        return known[key]

    def _measure(self, region: Region, strip: Strip, is_last: bool) -> _StripCost:
        """Walks the steps backward, with the pieces that are still to be read."""
        inputs = [region.whole[tensor] for tensor in region.inputs]
        freed = [each for each in inputs if is_last and not self._outlives(each.tensor, region.last)]
        alive = {piece: self._size(piece) for piece in (*strip.results.values(), *strip.saved.values())}
        load = sum(alive.values()) - sum(map(self._size, freed))
        alive |= {piece: 0 for piece in inputs if piece not in freed}
        peak = tail = work = 0
        constants: set[object] = set()
        for step in reversed(strip.steps):
            read = {piece: self._size(piece) for piece in step.inputs.values() if piece not in alive}
            alive |= read
            load += sum(read.values())
            size, number = alive.pop(step.output), step.origin.number if step.origin else None
            is_shared = self._in_place and step.kind in ELEMENTWISE | VIEWS and size in read.values()
            scratch = 0 if number is None else self._scratch[number]
            peak, load = max(peak, load + scratch - (size if is_shared else 0)), load - size
            tail += self._step_bytes(step.kind, number)
            work += self._step_work(region, step)
            # No two strips begin at the same row of an input, so they cannot share that constant.
            own = step.kind == "SLICE" and step.inputs[0] in inputs
            tail += TENSOR_BYTES * own
            constants.update(step.constants[1:] if own else step.constants)
        return _StripCost(peak, tail, work, frozenset(constants))

    def _size(self, piece: Piece) -> int:
        return aligned(math.prod(piece.shape) * self.file.tensors[piece.tensor].element_bytes)

    def _step_bytes(self, kind: str, origin: int | None) -> int:
        return operator_bytes(kind) + TENSOR_BYTES + (0 if origin is None else self._prepared[origin])

    def _step_work(self, region: Region, step: Step) -> int:
        if step.origin is None:
            return 0
        rows = step.output.stop - step.output.start
        return self.work[step.origin.number] * rows // region.sides[step.output.tensor]

    def _outlives(self, tensor: int, number: int) -> bool:
        """Whether anything reads the tensor after this operator. A constant never leaves."""
        lifetime = self._lifetimes.get(tensor)
        return lifetime is None or lifetime.is_output or lifetime.last > self._calls[number].last


def _loads(model: TfliteModel) -> tuple[list[int], list[int]]:
    problem, lifetimes = model.problem, model.timeline.tensors
    calls = model.timeline.calls[: len(model.file.subgraphs[0].operators)]
    end = max((call.last for call in calls), default=0) + 1
    during, before = [0] * (end + 2), [0] * (end + 2)
    for root in problem.roots:
        buffer = problem.buffers[root]
        upper = max(problem.buffers[index].upper for index, _ in problem.family(root))
        _add(during, max(buffer.lower, 0), upper, buffer.size)
        if root < len(lifetimes):
            is_output = any(lifetimes[index].is_output for index, _ in problem.family(root))
            _add(before, buffer.lower + 1, upper + is_output, buffer.size)
    loads, entering = list(accumulate(during)), list(accumulate(before))
    steps: Sequence[int] = [*(call.first for call in calls), end]
    return [max(loads[call.first : call.last + 1]) for call in calls], [entering[step] for step in steps]


def _add(changes: list[int], lower: int, upper: int, size: int) -> None:
    changes[lower] += size
    changes[upper] -= size
