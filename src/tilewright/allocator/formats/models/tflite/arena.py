"""The head of TFLite Micro's arena: when each tensor lives there, and where the runtime puts it."""

from bisect import insort
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.allocator.formats.models.tflite.kernels import ELEMENTWISE, VIEWS
from tilewright.allocator.formats.models.timeline import Call, Lifetime, Reuse, Timeline
from tilewright.allocator.problem import Buffer
from tilewright.formats.models.flatbuffer import DamagedError
from tilewright.formats.models.tflite import RESOURCE, Operator, TfliteFile

ALIGNMENT = 16
# The runtime's step for a tensor that nothing writes.
NEVER = -1

_MOST_WORK = 500_000
_MOST_NESTING = 64


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def head_tensors(file: TfliteFile) -> list[int]:
    """Constants stay in the file, and variables and resources lie in the arena's tail."""
    return [
        index
        for index, tensor in enumerate(file.tensors)
        if tensor.elements and not (tensor.is_constant or tensor.is_variable or tensor.type == RESOURCE)
    ]


def trace(file: TfliteFile, indices: Sequence[int]) -> Timeline:
    """The lifetimes of these tensors, in the runtime's own steps."""
    walk = _LifetimeTracer(file)
    walk.subgraph(0, depth=0)
    names = Counter(file.tensors[index].name for index in indices)
    outputs = {index for subgraph in file.subgraphs for index in subgraph.outputs}
    lifetimes = []
    for index in indices:
        tensor = file.tensors[index]
        label = tensor.name if tensor.name and names[tensor.name] == 1 else f"{tensor.name}#{index}"
        size = aligned(tensor.elements * tensor.element_bytes)
        first, last = walk.first.get(index, NEVER), walk.last.get(index, NEVER)
        lifetimes.append(Lifetime(label, size, first, last, index in outputs))
    rows = {index: row for row, index in enumerate(indices)}
    writes = Counter(index for operator in file.operators for index in operator.outputs)
    writes.update(file.subgraphs[0].inputs)
    written_once = {index: row for index, row in rows.items() if writes[index] == 1}
    reuses = [
        reuse
        for operator in file.subgraphs[0].operators
        for reuse in _reuses(file, operator, walk.calls[operator.number].first, written_once)
    ]
    return Timeline(lifetimes, [call for _, call in sorted(walk.calls.items())], reuses)


class _LifetimeTracer:
    def __init__(self, file: TfliteFile) -> None:
        self.file = file
        self.step = self.work = 0
        self.first: dict[int, int] = {}
        self.last: dict[int, int] = {}
        self.calls: dict[int, Call] = {}

    def subgraph(self, index: int, depth: int) -> None:
        if depth > _MOST_NESTING:
            raise DamagedError("its subgraphs call each other without end")
        subgraph = self.file.subgraphs[index]
        self._touch(subgraph.inputs, is_write=True)
        for operator in subgraph.operators:
            self.step = start = self.step + 1
            self._touch(operator.outputs, is_write=True)
            for callee in operator.callees:
                self.step += 1
                self.subgraph(callee, depth + 1)
            self._touch((*operator.inputs, *operator.outputs), is_write=False)
            call = self.calls.get(operator.number) or Call(operator.kind, operator.number, start, start)
            self.calls[operator.number] = replace(call, last=self.step)
        self._touch(subgraph.outputs, is_write=False)

    def _touch(self, tensors: Sequence[int | None], is_write: bool) -> None:
        self.work += 1 + len(tensors)
        if self.work > _MOST_WORK:
            raise DamagedError("it runs far more operators than any model for a microcontroller")
        for index in tensors:
            if index is not None:
                if is_write:
                    self.first.setdefault(index, NEVER if index in self.last else self.step)
                self.last[index] = self.step


def _reuses(file: TfliteFile, operator: Operator, step: int, rows: dict[int, int]) -> Iterator[Reuse]:
    is_view = operator.kind in VIEWS
    if (is_view or operator.kind in ELEMENTWISE) and len(operator.outputs) == 1:
        output = file.tensors[written := operator.outputs[0]]
        inputs = tuple(
            rows[index]
            for index in operator.inputs[: 1 if is_view else 2]
            if index is not None and index != written and index in rows
            if (file.tensors[index].elements, file.tensors[index].type) == (output.elements, output.type)
        )
        if written in rows:
            yield Reuse(step, rows[written], inputs, is_view)


def runtime_offsets(buffers: Sequence[Buffer], planned: Sequence[int | None]) -> list[int]:
    """Where the runtime puts its tensors and then its scratch, of which the first few may be `planned`.

    It takes the others largest first, the later of two equals first, and gives each the lowest gap.
    """
    offsets = {index: offset for index, offset in enumerate(planned) if offset is not None}
    waiting = [index for index in reversed(range(len(buffers))) if index not in offsets]
    taken = sorted(_box(buffers[index], offset) for index, offset in offsets.items())
    for index in sorted(waiting, key=lambda index: -buffers[index].size):
        buffer, offset = buffers[index], 0
        size, lower, upper = buffer.size, buffer.lower, buffer.upper
        for start, end, other_lower, other_upper in taken:
            if other_lower < upper and lower < other_upper:
                if start - offset >= size:
                    break
                offset = max(offset, end)
        offsets[index] = offset
        insort(taken, _box(buffer, offset))
    return [offsets[index] for index in range(len(buffers))]


def _box(buffer: Buffer, offset: int) -> tuple[int, int, int, int]:
    return offset, offset + buffer.size, buffer.lower, buffer.upper
