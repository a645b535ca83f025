"""What TFLite Micro takes from its arena besides the head: the tail, and temporary memory while it loads.

The sizes are those of a 64-bit build with the reference kernels and the recording allocator.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

from tilewright.allocator.formats.models.tflite.arena import ALIGNMENT, aligned
from tilewright.formats.models.tflite import INT8, INT16, Operator, Tensor, TfliteFile

TENSOR_BYTES = 24

_POINTER = 8
_ALLOCATOR_BYTES = 464
_SUBGRAPH_BYTES = 24
_NODE_BYTES = 64
_RESOURCE_TABLE_BYTES, _RESOURCE_BYTES = 16, 40
# Kernels and callers see a fuller record of a tensor than the one that every tensor has.
_FULL_TENSOR_BYTES, _QUANTIZATION_BYTES = 64, 24
_REQUEST_BYTES, _SPARE_REQUESTS = 16, 12
_LIFETIME_BYTES, _PLANNED_BUFFER_BYTES = 32, 40
_SOFTMAX_TABLE_BYTES = 2 * 513

# The bytes of an operator's parsed options, and of its kernel's state.
_KINDS_BY_BYTES = {
    (0, 0): """ADD_N BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO CEIL COS DYNAMIC_UPDATE_SLICE
        EMBEDDING_LOOKUP EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND LOG LOGICAL_AND LOGICAL_NOT
        LOGICAL_OR LOG_SOFTMAX MAXIMUM MINIMUM NEG READ_VARIABLE REVERSE_V2 ROUND SIN SLICE SQRT SQUARE
        TRANSPOSE ZEROS_LIKE""",
    (0, 1): "SELECT_V2",
    (0, 4): "ASSIGN_VARIABLE SPACE_TO_BATCH_ND",
    (0, 8): "RELU6",
    (0, 16): "LOGISTIC TANH",
    (0, 20): "HARD_SWISH",
    (0, 28): "ABS PRELU RELU RSQRT",
    (0, 32): "DEQUANTIZE EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL QUANTIZE",
    (0, 56): "PAD PADV2",
    (0, 112): "SQUARED_DIFFERENCE",
    (0, 256): "ELU",
    (1, 44): "MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM",
    (2, 0): "CUMSUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
    (3, 32): "BATCH_MATMUL",
    (4, 0): "ARG_MAX ARG_MIN DEPTH_TO_SPACE SHAPE SPACE_TO_DEPTH SPLIT SPLIT_V",
    (4, 4): "L2_NORMALIZATION",
    (4, 8): "CALL_ONCE",
    (4, 20): "MIRROR_PAD",
    (4, 24): "LEAKY_RELU",
    (4, 28): "DIV",
    (4, 36): "MUL",
    (4, 80): "SOFTMAX",
    (8, 0): "CAST GATHER PACK UNPACK",
    (8, 8): "IF WHILE",
    (8, 52): "SUB",
    (8, 60): "ADD",
    (8, 80): "CONCATENATION",
    (12, 36): "SVDF",
    (16, 4): "VAR_HANDLE",
    (16, 688): "UNIDIRECTIONAL_SEQUENCE_LSTM",
    (20, 88): "TRANSPOSE_CONV",
    (24, 84): "STRIDED_SLICE",
    (28, 80): "CONV_2D DEPTHWISE_CONV_2D",
    (32, 72): "FULLY_CONNECTED",
    (36, 0): "RESHAPE SQUEEZE",
    (40, 0): "L2_POOL_2D",
    (40, 32): "AVERAGE_POOL_2D MAX_POOL_2D",
}
_KERNEL_BYTES = {kind: sizes for sizes, kinds in _KINDS_BY_BYTES.items() for kind in kinds.split()}
# Models for phones often have these input types, with which they load in no arena.
_MISSING_KERNELS = {"DEQUANTIZE": "float16", "CONV_2D": "uint8"}
_OPTIONS_WITH_POINTERS = ("FULLY_CONNECTED", "VAR_HANDLE")


@dataclass(frozen=True)
class Footprint:
    """`loading` is the most that is in use before the head is. Kernels that are `unknown` count as empty."""

    tail: int
    loading: int
    unknown: list[str]

    def arena(self, head: int) -> int:
        """The least arena in which the model loads, if it has this head."""
        return aligned(max(head + self.tail, self.loading))


class _Tail:
    def __init__(self) -> None:
        self.size = 0

    def take(self, size: int, alignment: int = ALIGNMENT) -> None:
        self.size += size
        self.size += -self.size % alignment


def footprint(file: TfliteFile, head_tensors: int, requests: Sequence[int]) -> Footprint:
    """Follows the runtime's allocations in order. `requests` counts each operator's scratch buffers."""
    tail = _records(file)
    loading, asked = 0, 0
    resources = _resource_bytes(file)
    for operator, count in zip(file.operators, requests, strict=True):
        for size in (*_prepared(operator, file.tensors), resources.get(operator.number, 0)):
            if size:
                tail.take(size)
        temporary = _REQUEST_BYTES * (asked + _SPARE_REQUESTS) + _inspected(operator, file.tensors)
        loading, asked = max(loading, tail.size + temporary), asked + count
    tail.take(_POINTER * asked, _POINTER)
    for tensor in file.tensors:
        if tensor.is_variable:
            tail.take(tensor.elements * tensor.element_bytes)
    lifetimes = _POINTER * len(file.subgraphs) + _LIFETIME_BYTES * (len(file.tensors) + asked)
    planner = aligned(_PLANNED_BUFFER_BYTES * (head_tensors + asked))
    planning = aligned(_REQUEST_BYTES * (asked + _SPARE_REQUESTS) + lifetimes) + planner
    loading = max(loading, aligned(tail.size) + planning)
    for indices in (file.subgraphs[0].inputs, file.subgraphs[0].outputs):
        tail.take(_POINTER * len(indices))
        for index in indices:
            tail.take(_full_record(file.tensors[index]), _POINTER)
    unknown = {operator.kind for operator in file.operators} - _KERNEL_BYTES.keys()
    unknown |= {
        f"{operator.kind} of {source.type_name}"
        for operator in file.operators
        for source in _operands(operator, file.tensors)[:1]
        if _MISSING_KERNELS.get(operator.kind) == source.type_name
    }
    return Footprint(tail.size, loading, sorted(unknown))


def operator_bytes(kind: str) -> int:
    """What one more operator adds to the tail, without what its kernel derives from its operands."""
    options, state = _KERNEL_BYTES[kind]
    return _NODE_BYTES + options + aligned(state)


def prepared_bytes(operator: Operator, tensors: Sequence[Tensor]) -> int:
    """What its kernel derives from its operands, and keeps."""
    return sum(map(aligned, _prepared(operator, tensors)))


def _records(file: TfliteFile) -> _Tail:
    """The tail before any kernel has seen its operands."""
    tail, operators = _Tail(), file.operators
    tail.take(_ALLOCATOR_BYTES)
    if names := {each.options["shared_name"] for each in operators if each.kind == "VAR_HANDLE"}:
        tail.take(_RESOURCE_TABLE_BYTES + _RESOURCE_BYTES * len(names))
    tail.take(_SUBGRAPH_BYTES * len(file.subgraphs), _POINTER)
    tail.take(TENSOR_BYTES * len(file.tensors) + _NODE_BYTES * len(operators), _POINTER)
    sizes = [_KERNEL_BYTES.get(operator.kind, (0, 0)) for operator in operators]
    for operator, (options, _) in zip(operators, sizes, strict=True):
        tail.take(options, _POINTER if operator.kind in _OPTIONS_WITH_POINTERS else 4 if options >= 4 else 1)
    for _, state in sizes:
        if state:
            tail.take(state)
    return tail


def _resource_bytes(file: TfliteFile) -> dict[int, int]:
    """The size of each resource variable, by the number of the first operator that assigns it."""
    names: dict[int | None, str] = {}
    first: dict[str | int | None, tuple[int, int]] = {}
    for operator in file.operators:
        if operator.kind == "VAR_HANDLE":
            names.update((index, operator.options["shared_name"]) for index in operator.outputs)
        elif operator.kind == "ASSIGN_VARIABLE":
            for value in _operands(operator, file.tensors)[1:2]:
                variable = names.get(operator.inputs[0], operator.inputs[0])
                first.setdefault(variable, (operator.number, value.elements * value.element_bytes))
    return dict(first.values())


def _operands(operator: Operator, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensors[index] for index in (*operator.inputs, *operator.outputs) if index is not None]


def _prepared(operator: Operator, tensors: Sequence[Tensor]) -> Iterator[int]:
    if len(operands := _operands(operator, tensors)) < 2:
        return
    output = operands[-1]
    is_quantized = output.type in (INT8, INT16)
    # A multiplier and a shift for each channel.
    rescaling = [4 * channels for channels in output.shape[-1:]] * 2
    shape_copy = 4 + 4 * len(output.shape)
    match operator.kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "TRANSPOSE_CONV":
            yield from rescaling
        case "FULLY_CONNECTED" if len(operands[1].scales) > 1:
            yield from rescaling
        case "SOFTMAX" if operands[0].type == INT16:
            yield from [_SOFTMAX_TABLE_BYTES] * 2
        case "LOG_SOFTMAX" if is_quantized:
            yield 40
        case "CUMSUM" if is_quantized:
            yield 36
        case "ADD_N" if is_quantized:
            yield 40
        case "EMBEDDING_LOOKUP":
            yield from (16, shape_copy)
        case "BATCH_MATMUL":
            yield 28 * is_quantized
            is_transposed = (operator.options["adj_x"], not operator.options["adj_y"])
            for copied in compress(operands, is_transposed):
                yield from (TENSOR_BYTES, 4 + 4 * len(copied.shape), copied.elements * copied.element_bytes)
            yield shape_copy
        case "DEPTH_TO_SPACE" | "GATHER" | "GATHER_ND" | "L2_POOL_2D" | "SPACE_TO_DEPTH":
            yield shape_copy


def _inspected(operator: Operator, tensors: Sequence[Tensor]) -> int:
    """A bound on the records of operands that a kernel holds while it prepares: two of each at most."""
    records = [_full_record(tensor) for tensor in _operands(operator, tensors)]
    match operator.kind:
        case "FULLY_CONNECTED" | "SVDF" | "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return sum(records)
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            return 2 * sum(records) - sum(records[2:-1])
    return 2 * sum(records)


def _full_record(tensor: Tensor) -> int:
    if not (tensor.scales and tensor.zero_points):
        return _FULL_TENSOR_BYTES
    zero_points = 4 + 4 * len(tensor.scales)
    return _FULL_TENSOR_BYTES + _QUANTIZATION_BYTES + zero_points + zero_points % _POINTER
