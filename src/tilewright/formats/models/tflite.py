"""A .tflite file: its tensors and operators, and the same bytes with a plan added."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TypeVar

from tilewright.formats.models.flatbuffer import DamagedError, FlatBuffer, FlatBufferTable
from tilewright.formats.models.tflite_operators import BUILTINS
from tilewright.formats.models.tflite_options import Options, read_options

Item = TypeVar("Item")

# The offset of a tensor that the runtime is to place.
UNPLANNED = -1
INT8, INT16, INT4, RESOURCE = 9, 7, 17, 13

PLAN_NAME = "OfflineMemoryAllocation"
_SCHEMA_VERSION = 3
_MOST_DIMENSIONS = 64
_BUFFERS, _METADATA, _MODEL_FIELDS = 4, 6, 10
_ELEMENT_BYTES = {
    **dict.fromkeys((3, 6, INT8), 1),
    **dict.fromkeys((1, INT16, 16, 18), 2),
    **dict.fromkeys((0, 2, 15), 4),
    **dict.fromkeys((4, 8, 10, 12), 8),
    11: 16,
}
_TYPE_NAMES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource
    variant uint32 uint16 int4 bfloat16 int2 uint4
""".split()  # noqa: SIM905
# How many subgraphs an operator's options name.
_CALLEES = {"IF": 2, "WHILE": 2, "CALL_ONCE": 1}
# The weights move by a multiple of this, and so keep whatever alignment they have.
_SHIFT_UNIT = 256


@dataclass(frozen=True)
class Tensor:
    """`signature` is the shape with -1 for each dynamic side, or is empty.

    `content` is where a constant's bytes start in the file, and how many there are. A quantized tensor has
    one scale and zero point, or one for each index along `quantized_dimension`.
    """

    name: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    type: int
    content: tuple[int, int]
    is_variable: bool
    is_sparse: bool
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    quantized_dimension: int

    @property
    def is_constant(self) -> bool:
        return self.content[1] > 0

    @property
    def type_name(self) -> str:
        return _TYPE_NAMES[self.type] if 0 <= self.type < len(_TYPE_NAMES) else f"type {self.type}"

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def element_bytes(self) -> int:
        """0 for a type of no fixed size."""
        return _ELEMENT_BYTES.get(self.type, 0)


@dataclass(frozen=True)
class Operator:
    """Tensors and operators are numbered through all subgraphs. An omitted input is None."""

    kind: str
    number: int
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    callees: tuple[int, ...]
    options: Options


@dataclass(frozen=True)
class Subgraph:
    tensors: range
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: tuple[Operator, ...]


@dataclass(frozen=True)
class TfliteFile:
    """`plan` has an offset for each tensor. A file `is_movable` if it uses only relative offsets."""

    data: bytes
    tensors: tuple[Tensor, ...]
    subgraphs: tuple[Subgraph, ...]
    metadata: tuple[str, ...]
    plan: tuple[int, ...] | None
    is_movable: bool

    @property
    def operators(self) -> list[Operator]:
        return [operator for subgraph in self.subgraphs for operator in subgraph.operators]

    @property
    def structure(self) -> object:
        """The same for copies of a model, wherever in the file their constants lie."""
        return [replace(tensor, content=(0, tensor.content[1])) for tensor in self.tensors], self.subgraphs

    def with_plan(self, offsets: Sequence[int]) -> bytes:
        """A new root in front of the old file, which stays whole, so that nothing unknown is lost.

        References only point forward, which is why the new part comes first.
        """
        root = FlatBuffer(self.data).root()
        buffers = [table.position for table in root.tables(_BUFFERS)]
        metadata = [table.position for table in root.tables(_METADATA) if table.text(0) != PLAN_NAME]
        prefix = _Prefix()
        prefix.refer("root")
        prefix.data += b"TFL3"
        targets: dict[int, str | int] = {field: root.target(field) or 0 for field in root.fields[1:]}
        targets |= {_BUFFERS: "buffers", _METADATA: "metadata"}
        prefix.table("root", [0, *sorted(targets)])
        prefix.words(_SCHEMA_VERSION)
        for field in sorted(targets):
            prefix.refer(targets[field])
        prefix.vector("buffers", [*buffers, "buffer"])
        prefix.vector("metadata", [*metadata, "entry"])
        prefix.table("entry", [0, 1])
        prefix.refer("name")
        prefix.words(len(buffers))
        prefix.table("buffer", [0])
        prefix.refer("plan")
        prefix.string("name", PLAN_NAME.encode())
        words = (0, len(self.subgraphs), len(offsets), *offsets)
        prefix.string("plan", struct.pack(f"<{len(words)}i", *words))
        return prefix.finish() + self.data


class _Prefix:
    """New objects, which refer to each other by name and to the old file by position."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._positions: dict[str, int] = {}
        self._references: dict[int, str | int] = {}

    def words(self, *numbers: int) -> None:
        self.data += struct.pack(f"<{len(numbers)}I", *numbers)

    def refer(self, target: str | int) -> None:
        self._references[len(self.data)] = target
        self.words(0)

    def table(self, name: str, fields: list[int]) -> None:
        """Start a table. A word for each of its `fields` must follow."""
        offsets = [4 + 4 * fields.index(each) if each in fields else 0 for each in range(fields[-1] + 1)]
        vtable = len(self.data)
        self.data += struct.pack(f"<{2 + len(offsets)}H", 4 + 2 * len(offsets), 4 + 4 * len(fields), *offsets)
        self._start(name)
        self.words(len(self.data) - vtable)

    def vector(self, name: str, targets: Sequence[str | int]) -> None:
        self._start(name)
        self.words(len(targets))
        for target in targets:
            self.refer(target)

    def string(self, name: str, content: bytes) -> None:
        self.data += bytes(-(len(self.data) + 4) % 16)
        self._start(name)
        self.words(len(content))
        self.data += content + b"\0"

    def finish(self) -> bytes:
        self.data += bytes(-len(self.data) % _SHIFT_UNIT)
        for position, target in self._references.items():
            end = self._positions[target] if isinstance(target, str) else len(self.data) + target
            struct.pack_into("<I", self.data, position, end - position)
        return bytes(self.data)

    def _start(self, name: str) -> None:
        self.data += bytes(-len(self.data) % 4)
        self._positions[name] = len(self.data)


def parse_tflite(data: bytes) -> TfliteFile:
    root = FlatBuffer(data).root()
    if (version := root.number(0, "I")) != _SCHEMA_VERSION:
        raise DamagedError(f"its schema version is {version}, not {_SCHEMA_VERSION}")
    for field in root.fields[1:]:
        if field < _MODEL_FIELDS:
            root.vector(field, 1)
    kinds = [_kind(code) for code in root.tables(1)]
    buffers = root.tables(_BUFFERS)
    contents = [_content(buffer) for buffer in buffers]
    if not (graphs := root.tables(2)) or not buffers:
        raise DamagedError("it has no subgraph, or no buffers")
    tensor_tables, operator_tables = ([graph.tables(field) for graph in graphs] for field in (0, 3))
    tensors = tuple(_tensor(table, contents) for tables in tensor_tables for table in tables)
    starts = [*accumulate(map(len, tensor_tables), initial=0)]
    firsts = [*accumulate(map(len, operator_tables), initial=0)]
    subgraphs = []
    for index, graph in enumerate(graphs):
        own = range(starts[index], starts[index + 1])
        operators = tuple(
            _operator(table, number, own, kinds, len(graphs))
            for number, table in enumerate(operator_tables[index], firsts[index])
        )
        subgraphs.append(Subgraph(own, _tensors(graph, 1, own), _tensors(graph, 2, own), operators))
    entries = root.tables(_METADATA)
    names = tuple(entry.text(0) for entry in entries)
    plans = [
        _plan(root.file, *_item(contents, entry.number(1, "I"), "buffer"), len(tensors))
        for entry, name in zip(entries, names, strict=True)
        if name == PLAN_NAME
    ]
    is_movable = (
        root.fields[-1] < _MODEL_FIELDS
        and all(buffer.number(1, "Q") <= 1 for buffer in buffers)
        and all(table.number(9, "Q") <= 1 for tables in operator_tables for table in tables)
    )
    return TfliteFile(data, tensors, tuple(subgraphs), names, plans[-1] if plans else None, is_movable)


def has_added_plan(data: bytes) -> bool:
    """Whether `with_plan` made these bytes, as opposed to a converter or another planner."""
    starts = (at for at in range(_SHIFT_UNIT, len(data), _SHIFT_UNIT) if data[at + 4 : at + 8] == b"TFL3")
    try:
        plan, start = parse_tflite(data).plan, next(starts, None)
        return plan is not None and start is not None and parse_tflite(data[start:]).with_plan(plan) == data
    except DamagedError:
        return False


def _item(items: Sequence[Item], index: int, noun: str) -> Item:
    if not 0 <= index < len(items):
        raise DamagedError(f"it refers to {noun} {index:,} where there are {len(items):,}")
    return items[index]


def _kind(code: FlatBufferTable) -> str:
    number = max(code.number(0, "b"), code.number(3, "i"))
    name = BUILTINS.get(number, f"BUILTIN_{number}")
    if name != "CUSTOM":
        return name
    # A custom operator must not pass for the built-in one of the same name.
    return f"CUSTOM_{name}" if (name := code.text(1)) in BUILTINS.values() or not name else name


def _content(buffer: FlatBufferTable) -> tuple[int, int]:
    """Converters may put the bytes after the FlatBuffer, and always do for a large model."""
    if (start := buffer.number(1, "Q")) <= 1:
        return buffer.vector(0, 1)
    buffer.file.require(start, size := buffer.number(2, "Q"))
    return start, size


def _tensor(table: FlatBufferTable, contents: list[tuple[int, int]]) -> Tensor:
    if len(shape := table.integers(0)) > _MOST_DIMENSIONS:
        raise DamagedError(f"the tensor at byte {table.position:,} has {len(shape):,} dimensions")
    quantization = table.table(4)
    return Tensor(
        name=table.text(3),
        shape=shape,
        signature=table.integers(7),
        type=table.number(1, "b"),
        content=_item(contents, table.number(2, "I"), "buffer"),
        is_variable=bool(table.number(5, "B")),
        is_sparse=6 in table.fields,
        scales=quantization.numbers(2, "f") if quantization else (),
        zero_points=quantization.numbers(3, "q") if quantization else (),
        quantized_dimension=quantization.number(6, "i") if quantization else 0,
    )


def _tensors(table: FlatBufferTable, field: int, own: range) -> tuple[int, ...]:
    return tuple(_item(own, index, "tensor") for index in table.integers(field))


def _operator(table: FlatBufferTable, number: int, own: range, kinds: list[str], subgraphs: int) -> Operator:
    kind = _item(kinds, table.number(0, "I"), "operator code")
    options = table.table(4)
    if kind in _CALLEES and options is None:
        raise DamagedError(f"operator {number:,}, {kind}, names no subgraph")
    callees = [options.number(field, "i") for field in range(_CALLEES.get(kind, 0))] if options else []
    return Operator(
        kind,
        number,
        tuple(None if index == -1 else _item(own, index, "tensor") for index in table.integers(1)),
        _tensors(table, 2, own),
        tuple(_item(range(subgraphs), callee, "subgraph") for callee in callees),
        read_options(kind, table),
    )


def _plan(file: FlatBuffer, start: int, size: int, tensors: int) -> tuple[int, ...]:
    words = file.unpack("i", start, size // 4)
    offsets = words[3 : 3 + tensors]
    if words[2:3] != (tensors,) or len(offsets) < tensors or min(offsets, default=0) < UNPLANNED:
        raise DamagedError(f"its memory plan does not have one offset for each of its {tensors:,} tensors")
    return offsets
