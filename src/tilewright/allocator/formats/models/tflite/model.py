"""A TFLite Micro model as a problem, and whether a placement is worth writing into it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilewright.allocator.formats.models.detection import ModelFile
from tilewright.allocator.formats.models.settings import ModelSettings
from tilewright.allocator.formats.models.tflite.arena import (
    ALIGNMENT,
    NEVER,
    aligned,
    head_tensors,
    runtime_offsets,
    trace,
)
from tilewright.allocator.formats.models.tflite.footprint import Footprint, footprint
from tilewright.allocator.formats.models.tflite.kernels import POSITION_BOUND, RESIZING, scratch_requests
from tilewright.allocator.formats.models.timeline import Call, Timeline, with_aliases_used
from tilewright.allocator.problem import Buffer, Problem, Span
from tilewright.allocator.proofs.checker import Violation, check_spans
from tilewright.allocator.result import ArenaPlan
from tilewright.allocator.sentences import listing
from tilewright.errors import TilewrightError
from tilewright.formats.models.flatbuffer import DamagedError
from tilewright.formats.models.tflite import UNPLANNED, TfliteFile, parse_tflite

# The runtime counts bytes in 32-bit integers.
_ARENA_LIMIT = 1 << 31
MOST_BUFFERS = 5_000

Offsets = Sequence[int | None]


@dataclass(frozen=True)
class TfliteModel(ModelFile):
    """The problem has a buffer for each tensor of `indices`, and then one for each operator's scratch."""

    file: TfliteFile
    indices: Sequence[int]
    timeline: Timeline
    settings: ModelSettings
    capacity: int | None
    placed_name = "placed.tflite"

    @cached_property
    def problem(self) -> Problem:
        sizes = zip(self.timeline.calls, self.scratch_bytes, strict=True)
        scratch = [call.scratch_buffer(size, ALIGNMENT) for call, size in sizes if size]
        return Problem((*self._tensors, *scratch)).with_capacity(self.capacity)

    @property
    def warnings(self) -> list[str]:
        is_unused = self.settings.max_extra_work is not None and not self.settings.split
        unused = ["max_extra_work is not applied, since split is not set."] if is_unused else []
        return [*self.timeline.unapplied(self.settings.scratch), *unused]

    @property
    def lacks_plan(self) -> bool:
        return self.file.plan is None

    def evaluate_plan(self, addresses: Sequence[int]) -> ArenaPlan:
        """What writing this placement would do to the arena."""
        before, before_with_reference = self.heads(None)
        (after, after_with_reference), reason = self.heads(addresses), self.obstacle
        if reason is None and after >= before:
            own = "runtime's own plan" if self.lacks_plan else "plan that it already carries"
            reason = f"There is nothing to gain: no plan was found that is smaller than the {own}."
        if reason is None and after_with_reference > before_with_reference:
            reason = "With the reference kernels in place of the stated scratch, the arena would grow."
        after = before if reason else after
        return ArenaPlan(not reason, before, after, reason, self.whole_arena(before), self.whole_arena(after))

    def heads(self, addresses: Sequence[int] | None) -> tuple[int, int]:
        """With this placement or as the model is: on the user's target, and with the reference kernels."""
        return self._heads_before if addresses is None else self._heads(self._offsets(addresses))

    def whole_arena(self, head: int) -> int | None:
        """The least arena in which the model loads with this head, if all its kernels are known."""
        return None if self.footprint.unknown else self.footprint.arena(head)

    @cached_property
    def footprint(self) -> Footprint:
        requests = [0] * len(self.file.operators)
        for call, own, target in zip(self.timeline.calls, self._reference, self._target, strict=True):
            requests[call.number] = max(len(own), len(target))
        return footprint(self.file, len(self.indices), requests)

    @cached_property
    def scratch_bytes(self) -> list[int]:
        """For each operator. The runtime finds room for all its requests in one gap of their total size."""
        return [max(sum(own), sum(target)) for own, target in zip(self._reference, self._target, strict=True)]

    def placed_bytes(self, addresses: Sequence[int], memories: Sequence[str] | None = None) -> bytes:
        if not self.evaluate_plan(addresses).written:
            return self.file.data
        plan = [UNPLANNED] * len(self.file.tensors)
        for index, offset in zip(self.indices, self._offsets(addresses), strict=True):
            plan[index] = UNPLANNED if offset is None else offset
        return self.file.with_plan(plan)

    def recorded_spans(self) -> list[set[Span]]:
        """Where the runtime puts each buffer, given the plan that the model carries."""
        buffers = self.problem.buffers
        offsets = runtime_offsets(buffers, self._existing_offsets)
        return [{(offset, offset + each.size)} for each, offset in zip(buffers, offsets, strict=True)]

    @property
    def _existing_offsets(self) -> list[int | None]:
        plan = self.file.plan
        return [None if plan is None or plan[index] == UNPLANNED else plan[index] for index in self.indices]

    def violations(self) -> list[Violation]:
        """The rules that the model's own plan breaks."""
        spans = self.recorded_spans()[: len(self._tensors)]
        tensors = with_aliases_used(Problem(self._tensors).with_capacity(self.capacity), spans)
        found = check_spans(tensors, spans)
        head, _ = self._heads_before
        if self.capacity is not None and not found and head > self.capacity:
            message = f"With scratch, the head takes {head} bytes, over the capacity of {self.capacity}."
            found.append(Violation("range", (), message))
        for name in self._planned_variables():
            message = (
                f"The variable {name} has an offset, so its state may be overwritten between invocations."
            )
            found.append(Violation("variable", (), message))
        return found

    @cached_property
    def _tensors(self) -> tuple[Buffer, ...]:
        return tuple(self.timeline.buffers(ALIGNMENT, self.settings.in_place))

    @cached_property
    def _known(self) -> list[list[int] | None]:
        operators = self.file.operators
        return [scratch_requests(operators[call.number], self.file.tensors) for call in self.timeline.calls]

    @cached_property
    def _reference(self) -> list[list[int]]:
        """Each operator's requests with the reference kernels, or as stated if it has none."""
        return [
            [aligned(size) for size in (self._stated(call) or [] if known is None else known) if size > 0]
            for call, known in zip(self.timeline.calls, self._known, strict=True)
        ]

    @cached_property
    def _target(self) -> list[list[int]]:
        """Each operator's requests on the user's target: as stated, or else the reference kernel's."""
        return [
            requests if (stated := self._stated(call)) is None else stated
            for call, requests in zip(self.timeline.calls, self._reference, strict=True)
        ]

    @cached_property
    def _heads_before(self) -> tuple[int, int]:
        return self._heads(self._existing_offsets)

    def _heads(self, offsets: Offsets) -> tuple[int, int]:
        target = self._head(offsets, self._target)
        return target, target if self._target == self._reference else self._head(offsets, self._reference)

    @cached_property
    def obstacle(self) -> str | None:
        """Why no plan may be written."""
        return next(self._obstacles(), None)

    def _stated(self, call: Call) -> list[int] | None:
        size = call.stated(self.settings.scratch)
        if size is None:
            return None
        return [aligned(size)] if size else []

    def _head(self, offsets: Offsets, requests: list[list[int]]) -> int:
        scratch = [
            call.scratch_buffer(size, ALIGNMENT)
            for call, sizes in zip(self.timeline.calls, requests, strict=True)
            for size in sizes
        ]
        everything = Problem((*self._tensors, *scratch))
        return everything.height(runtime_offsets(everything.buffers, offsets))

    def _offsets(self, addresses: Sequence[int]) -> list[int | None]:
        """The offsets to write, with None for those that the runtime is to choose.

        Older runtimes read every subgraph's offsets from the start of the list. So that a plan means the same
        to old and new, any entry that either would read for a later subgraph is left unplanned.
        """
        later = self.file.subgraphs[0].tensors.stop
        in_head = set(self.indices)
        left_open = {
            index - subgraph.tensors.start
            for subgraph in self.file.subgraphs[1:]
            for index in subgraph.tensors
            if index in in_head or self.file.tensors[index].is_variable
        }
        return [
            None if index >= later or index in left_open else address
            for index, address in zip(self.indices, addresses, strict=False)
        ]

    def _planned_variables(self) -> list[str]:
        offsets = zip(self.file.tensors, self.file.plan or (), strict=False)
        return [tensor.name for tensor, offset in offsets if tensor.is_variable and offset != UNPLANNED]

    def _obstacles(self) -> Iterator[str]:
        """Why no plan can be shown to be safe."""
        file, calls = self.file, self.timeline.calls
        if not file.is_movable:
            yield "It holds data outside its FlatBuffer, or parts too new to know, which cannot be moved."
        if "COMPRESSION_METADATA" in file.metadata:
            yield "Its weights are compressed, and the scratch for unpacking them is not known."
        if bound := sorted({call.kind for call in calls} & POSITION_BOUND):
            yield f"The operator {bound[0]} relies on where its tensors lie."
        unknown = {
            call.kind
            for call, known in zip(calls, self._known, strict=True)
            if known is None and self._stated(call) is None
        }
        if unknown:
            yield (
                f"The scratch of {listing(sorted(unknown))} is not known, so a plan could grow the arena. "
                f"State it with scratch, as in --scratch {min(unknown)}=0 for none."
            )
        for tensor in self.timeline.tensors:
            if tensor.first == NEVER < tensor.last:
                yield f"The tensor {tensor.label} is read before it is written, so its place may matter."
        for operator in file.operators:
            for output in map(
                file.tensors.__getitem__, operator.outputs if operator.kind in RESIZING else ()
            ):
                if -1 in output.signature[1:] or not output.elements:
                    yield f"The size of the tensor {output.name} is settled only at run time."
        if not self.lacks_plan and self._is_plan_unsound():
            yield "The plan that it carries shares memory in unknown ways, which `check` lists."

    def _is_plan_unsound(self) -> bool:
        lenient = replace(self, settings=replace(self.settings, in_place=True), capacity=None)
        return bool(lenient.violations())


def read_tflite(data: bytes, name: str, capacity: int | None, settings: ModelSettings) -> TfliteModel:
    if settings.shapes:
        raise TilewrightError(f"{name}: TFLite Micro uses the shapes in the file. Leave the shapes out.")
    if settings.fuse_qdq:
        raise TilewrightError(f"{name}: TFLite Micro runs each operator as it stands. Leave fuse_qdq out.")
    try:
        file = parse_tflite(data)
        indices = head_tensors(file)
        model = TfliteModel(file, indices, trace(file, indices), settings, capacity)
    except DamagedError as error:
        raise TilewrightError(
            f"{name}: is not a usable TFLite model: {error}. Copy or convert it again."
        ) from None
    if any(operator.kind == "ethos-u" for operator in file.operators):
        raise TilewrightError(
            f"{name}: was compiled for an Ethos-U, whose commands depend on the plan that Vela made. "
            "Use it as it is, or give the model from before Vela."
        )
    for index, lifetime in zip(indices, model.timeline.tensors, strict=True):
        if not lifetime.size or min(file.tensors[index].shape, default=0) < 0:
            raise TilewrightError(
                f"{name}, tensor {lifetime.label}: its shape or its type gives it no fixed size. "
                "Convert the model with fixed shapes and numeric types."
            )
    buffers = model.problem.buffers
    if len(buffers) > MOST_BUFFERS:
        raise TilewrightError(
            f"{name}: has {len(buffers):,} buffers, and the limit is {MOST_BUFFERS:,}. "
            "Divide it into smaller models."
        )
    if sum(buffer.size for buffer in buffers) >= _ARENA_LIMIT:
        largest = max(buffers, key=lambda buffer: buffer.size)
        raise TilewrightError(
            f"{name}: its tensors and scratch add up to 2 GiB or more, which TFLite Micro cannot count. "
            f"Check the size of the largest, {largest.label}."
        )
    return model
