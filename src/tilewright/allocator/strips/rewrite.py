"""The main subgraph of a model with some regions in strips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, pairwise

from tilewright.allocator.strips.costs import Cut
from tilewright.allocator.strips.region import Piece, Step
from tilewright.allocator.strips.rows import Padding
from tilewright.formats.models.tflite import Operator, TfliteFile


@dataclass(frozen=True)
class NewTensor:
    """It has the type and the quantization of the tensor `like`, or else it is a constant of int32s."""

    name: str
    shape: tuple[int, ...]
    like: int | None = None
    values: tuple[int, ...] = ()


@dataclass(frozen=True)
class NewOperator:
    step: Step
    inputs: list[int | None]
    output: int


@dataclass
class Graph:
    """`tensors` replace the old ones of the same index, or follow them. All others keep their index."""

    operators: list[Operator | NewOperator] = field(default_factory=list)
    tensors: dict[int, NewTensor] = field(default_factory=dict)

    @property
    def origins(self) -> list[int | None]:
        """For each operator, the number of the one that it is or copies."""
        origins = (each if isinstance(each, Operator) else each.step.origin for each in self.operators)
        return [None if origin is None else origin.number for origin in origins]


def rewrite(file: TfliteFile, cuts: Sequence[Cut]) -> Graph:
    main, starting = file.subgraphs[0], {cut.region.first: cut for cut in cuts}
    replaced = {number for cut in cuts for number in range(cut.region.first, cut.region.last + 1)}
    sequence: list[Operator | Step] = []
    for operator in main.operators:
        if operator.number in starting:
            sequence += _steps(starting[operator.number])
        elif operator.number not in replaced:
            sequence.append(operator)
    wholes = [
        cut.region.whole[tensor] for cut in cuts for tensor in (*cut.region.inputs, *cut.region.outputs)
    ]
    indices: dict[Piece | tuple[int, ...] | Padding, int] = {piece: piece.tensor for piece in wholes}
    used = {*main.inputs, *main.outputs, *indices.values()}
    for each in sequence:
        kept = [*each.inputs, *each.outputs] if isinstance(each, Operator) else _kept_inputs(each).values()
        used.update(index for index in kept if index is not None)
    old = {
        index
        for number in replaced
        for each in [main.operators[number]]
        for index in (*each.inputs, *each.outputs)
    }
    free = chain(sorted(index for index in old - used if index is not None), count(len(main.tensors)))
    graph = Graph()

    def index_of(operand: Piece | tuple[int, ...] | Padding) -> int:
        if operand not in indices:
            indices[operand] = next(free)
            graph.tensors[indices[operand]] = _tensor(operand)
        return indices[operand]

    for each in sequence:
        if isinstance(each, Operator):
            graph.operators.append(each)
            continue
        operands = {**each.inputs, **dict(enumerate(each.constants, 1))}
        inputs = _kept_inputs(each) | {at: index_of(operand) for at, operand in operands.items()}
        graph.operators.append(
            NewOperator(each, [inputs[at] for at in sorted(inputs)], index_of(each.output))
        )
    return graph


def _steps(cut: Cut) -> Iterator[Step]:
    region = cut.region
    saved: dict[int, Piece] = {}
    results: dict[int, list[Piece]] = {tensor: [] for tensor in region.outputs}
    for start, stop in pairwise((0, *cut.stops)):
        strip = region.strip(cut.style, start, stop)
        assert strip is not None
        handed_on = {piece: saved[tensor] for tensor, piece in strip.received.items()}
        for step in strip.steps:
            step.inputs = {at: handed_on.get(piece, piece) for at, piece in step.inputs.items()}
            yield step
        saved = strip.saved
        for tensor, piece in strip.results.items():
            results[tensor].append(piece)
    for tensor, pieces in results.items():
        yield from region.joins(tensor, pieces)


def _kept_inputs(step: Step) -> dict[int, int | None]:
    """The operands that a copy shares with its origin, such as weights."""
    return {
        at: index
        for at, index in enumerate(step.origin.inputs if step.origin else ())
        if at not in step.inputs and not 1 <= at <= len(step.constants)
    }


def _tensor(operand: Piece | tuple[int, ...] | Padding) -> NewTensor:
    if isinstance(operand, Piece):
        return NewTensor(
            f"tensor{operand.tensor}[{operand.start}:{operand.stop}]", operand.shape, operand.tensor
        )
    values = tuple(value for each in operand for value in (each if isinstance(each, tuple) else (each,)))
    shape = (len(operand),) if len(values) == len(operand) else (len(operand), 2)
    return NewTensor("", shape, values=values)
