"""A run of operators, and the steps that compute one strip of its results."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.allocator.formats.models.tflite.kernels import VIEWS
from tilewright.allocator.strips.rows import PADS, Padding, Reader, reader
from tilewright.formats.models.tflite import Operator, TfliteFile

# The most inputs that TFLite Micro's CONCATENATION takes.
_MOST_JOINED = 10

Rows = dict[int, int]


class Style(NamedTuple):
    """How a region deals with the rows at a strip's edges. Each set holds the numbers of operators.

    - `padded`: a PAD goes before the convolution, which becomes VALID. Otherwise it stays SAME, and so also
      computes rows at the edges that are wrong, and that no result depends on.
    - `trimmed`: such rows are sliced off the operator's inputs, and not computed further.
    - `kept`: the rows of its output that the next strip needs too are saved, and not computed again.
    """

    padded: frozenset[int] = frozenset()
    trimmed: frozenset[int] = frozenset()
    kept: frozenset[int] = frozenset()


@dataclass(eq=False, slots=True)
class Piece:
    """The rows from `start` to `stop` of one of the model's tensors, or those with padding around them."""

    tensor: int
    start: int
    stop: int
    shape: tuple[int, ...]


@dataclass(slots=True)
class Step:
    """An operator of the new model: a copy of `origin` with these `inputs` replaced, or a new one.

    `constants` are its int32 operands, from the second on. `axis` is that of a new CONCATENATION.
    """

    kind: str
    inputs: dict[int, Piece]
    output: Piece
    origin: Operator | None = None
    constants: tuple[tuple[int, ...] | Padding, ...] = ()
    is_made_valid: bool = False
    axis: int = 0


@dataclass
class Strip:
    """By tensor: what the strip before `saved` is `received`, and `results` are parts of the outputs."""

    steps: list[Step] = field(default_factory=list)
    received: dict[int, Piece] = field(default_factory=dict)
    saved: dict[int, Piece] = field(default_factory=dict)
    results: dict[int, Piece] = field(default_factory=dict)


class _Boundary(NamedTuple):
    """For each tensor: where the rows of the strip before end, and where the next one's needs begin."""

    stops: Rows
    starts: Rows


class Region:
    """Consecutive operators that can run in strips. Boundaries count the `rows` of the last one's output."""

    def __init__(self, file: TfliteFile, readers: list[Reader], axes: dict[int, int], outputs: list[int]):
        self.file, self.readers, self.axes, self.outputs = file, readers, axes, outputs
        self.first, self.last = readers[0].operator.number, readers[-1].operator.number
        self.sides = {tensor: file.tensors[tensor].shape[axis] for tensor, axis in axes.items()}
        self.whole = {
            tensor: Piece(tensor, 0, side, file.tensors[tensor].shape) for tensor, side in self.sides.items()
        }
        self.inputs = sorted(axes.keys() - {each.operator.outputs[0] for each in readers})
        self.axis = readers[-1].axis
        self.rows = self.sides[readers[-1].operator.outputs[0]]
        self._cut_inputs = [
            {
                at: tensor
                for at, tensor in enumerate(each.operator.inputs)
                if at in each.axes and tensor is not None
            }
            for each in readers
        ]
        self._boundaries: dict[tuple[frozenset[int], frozenset[int], int], _Boundary] = {}

    def share(self, tensor: int, row: int) -> int:
        """How many rows of an output the strips before this boundary give."""
        return row * self.sides[tensor] // self.rows

    def is_inside(self, style: Style, start: int, stop: int) -> bool:
        """Whether a strip touches no tensor's edge, so that others of its height cost as much."""
        starts, stops = self._boundary(style, start).starts, self._boundary(style, stop).stops
        return all(starts[tensor] > 0 and stops[tensor] < side for tensor, side in self.sides.items())

    def can_cut_at(self, style: Style, row: int) -> bool:
        """Whether every operator has rows left to compute after this boundary."""
        before, end = self._boundary(style, row), self._boundary(style, self.rows)
        return all(
            self._first_computed(each.operator, style, before) < end.stops[each.operator.outputs[0]]
            for each in self.readers
        )

    def strip(self, style: Style, start: int, stop: int) -> Strip | None:
        """None if some operator would have no rows to read or to compute."""
        before, after = self._boundary(style, start), self._boundary(style, stop)
        strip, held = Strip(), {tensor: self.whole[tensor] for tensor in self.inputs}
        for each, inputs in zip(self.readers, self._cut_inputs, strict=True):
            operator, tensor = each.operator, each.operator.outputs[0]
            first, end = self._first_computed(operator, style, before), after.stops[tensor]
            if first >= end or self._input_start(each, style, first) >= self._input_stop(each, style, end):
                return None
            piece = self._apply(strip, each, style, {at: held[one] for at, one in inputs.items()}, first, end)
            if before.starts[tensor] < first:
                earlier = strip.received[tensor] = self._piece(tensor, before.starts[tensor], first)
                piece = self._join(strip.steps, [earlier, self._slice(strip, piece, first, end)])
            if operator.number in style.kept and stop < self.rows and after.starts[tensor] < end:
                strip.saved[tensor] = self._slice(strip, piece, after.starts[tensor], end)
            held[tensor] = piece
        for tensor in self.outputs:
            if (first := self.share(tensor, start)) == (end := self.share(tensor, stop)):
                return None
            strip.results[tensor] = self._slice(strip, held[tensor], first, end)
        return strip

    def joins(self, tensor: int, pieces: list[Piece]) -> list[Step]:
        """The steps that make an output of its parts."""
        steps: list[Step] = []
        while len(pieces) > _MOST_JOINED:
            count = min(_MOST_JOINED, len(pieces) - _MOST_JOINED + 1)
            pieces = [self._join(steps, pieces[:count]), *pieces[count:]]
        self._join(steps, pieces)
        steps[-1].output = self.whole[tensor]
        return steps

    def _boundary(self, style: Style, row: int) -> _Boundary:
        if (key := (style.padded, style.kept, row)) not in self._boundaries:
            shares = {tensor: self.share(tensor, row) for tensor in self.outputs}
            boundary = self._boundaries[key] = _Boundary(dict(shares), dict(shares))
            stops, starts = boundary
            for each, inputs in zip(reversed(self.readers), reversed(self._cut_inputs), strict=True):
                done = stops[each.operator.outputs[0]]
                stop = self._input_stop(each, style, done) if done else 0
                start = self._input_start(each, style, self._first_computed(each.operator, style, boundary))
                for tensor in inputs.values():
                    stops[tensor] = max(stop, stops.get(tensor, stop))
                    starts[tensor] = min(start, starts.get(tensor, start))
        return self._boundaries[key]

    @staticmethod
    def _first_computed(operator: Operator, style: Style, before: _Boundary) -> int:
        start = before.starts[tensor := operator.outputs[0]]
        return max(start, before.stops[tensor]) if operator.number in style.kept else start

    @staticmethod
    def _stays_same(each: Reader, style: Style) -> bool:
        return each.window.is_same and each.operator.number not in style.padded

    def _input_start(self, each: Reader, style: Style, output_start: int) -> int:
        row = max(each.window.start(output_start), 0)
        return each.window.aligned_start(row) if self._stays_same(each, style) else row

    def _input_stop(self, each: Reader, style: Style, output_stop: int) -> int:
        row = min(max(each.window.stop(output_stop), 0), each.window.rows)
        return each.window.aligned_stop(row) if self._stays_same(each, style) else row

    def _apply(
        self, strip: Strip, each: Reader, style: Style, held: dict[int, Piece], first: int, end: int
    ) -> Piece:
        """Run an operator for its rows from `first` to `end`. The result may have other rows around them."""
        operator, window = each.operator, each.window
        start, stop = self._input_start(each, style, first), self._input_stop(each, style, end)
        pads_itself = self._stays_same(each, style) or not window.padding
        spans = {(piece.start, piece.stop) for piece in held.values()}
        is_input = any(piece.tensor in self.inputs for piece in held.values())
        if pads_itself and len(spans) == 1 and not is_input and operator.number not in style.trimmed:
            [(low, high)] = spans
            if (window.aligned_start(low), window.aligned_stop(high)) == (low, high):
                start, stop = low, high
        inputs = {at: self._slice(strip, piece, start, stop) for at, piece in held.items()}
        if pads_itself:
            first = start // window.stride
            end = first + -(-(stop - start) // window.stride)
        step = Step(operator.kind, inputs, self._piece(operator.outputs[0], first, end), operator)
        if operator.kind in VIEWS:
            step.kind, step.constants = "RESHAPE", (step.output.shape,)
        elif not pads_itself:
            edges = (start - window.start(first), window.stop(end) - stop)
            padding = (*window.padding[: each.axis], edges, *window.padding[each.axis + 1 :])
            step.is_made_valid = window.is_same
            if operator.kind in PADS:
                step.constants = (padding,)
            elif any(map(any, padding)):
                inputs[0] = self._pad(strip, inputs[0], padding)
        strip.steps.append(step)
        return step.output

    def _piece(self, tensor: int, start: int, stop: int) -> Piece:
        shape, axis = self.whole[tensor].shape, self.axes[tensor]
        return Piece(tensor, start, stop, (*shape[:axis], stop - start, *shape[axis + 1 :]))

    def _slice(self, strip: Strip, piece: Piece, start: int, stop: int) -> Piece:
        if (start, stop) == (piece.start, piece.stop):
            return piece
        assert piece.start <= start < stop <= piece.stop
        axis = self.axes[piece.tensor]
        after = len(piece.shape) - axis - 1
        # A size of -1 takes the whole axis, so that slices of different tensors can share their constants.
        begin = (0,) * axis + (start - piece.start,) + (0,) * after
        size = (-1,) * axis + (stop - start,) + (-1,) * after
        output = self._piece(piece.tensor, start, stop)
        strip.steps.append(Step("SLICE", {0: piece}, output, constants=(begin, size)))
        return output

    @staticmethod
    def _pad(strip: Strip, piece: Piece, padding: Padding) -> Piece:
        shape = tuple(side + sum(pair) for side, pair in zip(piece.shape, padding, strict=True))
        output = Piece(piece.tensor, piece.start, piece.stop, shape)
        strip.steps.append(Step("PAD", {0: piece}, output, constants=(padding,)))
        return output

    def _join(self, steps: list[Step], pieces: Sequence[Piece]) -> Piece:
        tensor = pieces[0].tensor
        output = self._piece(tensor, pieces[0].start, pieces[-1].stop)
        steps.append(Step("CONCATENATION", dict(enumerate(pieces)), output, axis=self.axes[tensor]))
        return output


class Readers:
    """Makes the regions of a model's main subgraph."""

    def __init__(self, file: TfliteFile) -> None:
        self._file = file
        self._known: dict[tuple[int, int], Reader | None] = {}

    def axes(self, operator: Operator) -> Iterator[int]:
        """Those of its output along which it can run in strips, longest first."""
        shape = self._file.tensors[operator.outputs[0]].shape if operator.outputs else ()
        longest_first = sorted(range(len(shape)), key=lambda axis: -shape[axis])
        return (axis for axis in longest_first if self._reader(operator, axis))

    def region(self, operators: Sequence[Operator], read_later: Collection[int]) -> Region | None:
        regions = (self._along(operators, read_later, axis) for axis in self.axes(operators[-1]))
        return next(filter(None, regions), None)

    def _along(self, operators: Sequence[Operator], read_later: Collection[int], axis: int) -> Region | None:
        axes: dict[int, int] = {}
        readers, outputs = [], []
        uncut: set[int | None] = set()
        for operator in reversed(operators):
            tensor = operator.outputs[0]
            if tensor in read_later or tensor not in axes:
                outputs.append(tensor)
            if tensor in uncut or not (each := self._reader(operator, axes.setdefault(tensor, axis))):
                return None
            for at, index in enumerate(operator.inputs):
                if index is None or at not in each.axes:
                    uncut.add(index)
                elif axes.setdefault(index, each.axes[at]) != each.axes[at]:
                    return None
            readers.append(each)
        return Region(self._file, readers[::-1], axes, outputs)

    def _reader(self, operator: Operator, axis: int) -> Reader | None:
        if (key := (operator.number, axis)) not in self._known:
            self._known[key] = reader(self._file, operator, axis)
        return self._known[key]
