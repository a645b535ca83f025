"""A .tflite file with a new main subgraph.

The old file lies whole inside the new one, whose tables refer into it. So weights keep their alignment, and
nothing is lost that this module does not know.
"""

import struct
from collections.abc import Mapping, Sequence
from functools import cache

import flatbuffers

from tilewright.allocator.strips.rewrite import Graph, NewOperator, NewTensor
from tilewright.formats.models.flatbuffer import FlatBuffer, FlatBufferTable
from tilewright.formats.models.tflite import PLAN_NAME, Operator, TfliteFile
from tilewright.formats.models.tflite_operators import BUILTINS
from tilewright.formats.models.tflite_options import VALID

_ALIGNMENT = 64
_INT32 = 2
_CONCATENATION_OPTIONS = 10
_CODES = {name: code for code, name in BUILTINS.items()}
# The `struct` code of each field of a convolution's options. The first is its padding.
_OPTION_CODES = {"CONV_2D": "biibiib", "DEPTHWISE_CONV_2D": "biiibii"}
_SCALARS = {"b": "Int8", "B": "Uint8", "i": "Int32", "I": "Uint32"}

# A field of a table is the builder's offset of another object, or a `struct` code and a number.
Field = int | tuple[str, int]


def write_model(file: TfliteFile, graph: Graph) -> bytes:
    """Any memory plan is left out, since it is for the old subgraph."""
    return _Writer(file).write(graph)


class _Writer:
    def __init__(self, file: TfliteFile) -> None:
        self._builder = flatbuffers.Builder(2 * len(file.data))
        self._builder.Prep(_ALIGNMENT, len(file.data))
        self._start = self._builder.CreateByteVector(file.data) - 4
        self._root = FlatBuffer(file.data).root()
        self._main = self._root.tables(2)[0]
        self._tensors, self._operators = self._main.tables(0), self._main.tables(3)
        self._codes = self._old_tables(self._root, 1)
        self._code_numbers = {
            operator.kind: table.number(0, "I")
            for operator, table in zip(file.subgraphs[0].operators, self._operators, strict=True)
        }
        self._empty_buffer = len(self._root.tables(4))
        self._buffers = [*self._old_tables(self._root, 4), self._table({})]
        self._integers = cache(self._new_integers)

    def write(self, graph: Graph) -> bytes:
        tensors = dict(enumerate(self._old_tables(self._main, 0)))
        tensors |= {index: self._tensor(tensor) for index, tensor in graph.tensors.items()}
        operators = [self._operator(operator) for operator in graph.operators]
        lists = {0: self._list([tensors[index] for index in sorted(tensors)]), 3: self._list(operators)}
        main = self._table(self._references(self._main, (1, 2, 4)) | lists)
        metadata = [self._old(each.position) for each in self._root.tables(6) if each.text(0) != PLAN_NAME]
        fields = self._references(self._root, self._root.fields[1:])
        fields |= {
            0: ("I", self._root.number(0, "I")),
            1: self._list(self._codes),
            2: self._list([main, *self._old_tables(self._root, 2)[1:]]),
            4: self._list(self._buffers),
            6: self._list(metadata),
        }
        self._builder.Finish(self._table(fields), b"TFL3")
        return bytes(self._builder.Output())

    def _tensor(self, tensor: NewTensor) -> int:
        fields: dict[int, Field] = {
            0: self._integers(tensor.shape),
            3: self._builder.CreateSharedString(tensor.name),
        }
        if tensor.like is not None:
            old = self._tensors[tensor.like]
            own = {1: ("b", old.number(1, "b")), 2: ("I", self._empty_buffer)}
            return self._table(fields | own | self._references(old, (4,)))
        content = struct.pack(f"<{len(tensor.values)}i", *tensor.values)
        self._builder.Prep(16, len(content))
        self._buffers.append(self._table({0: self._builder.CreateByteVector(content)}))
        return self._table(fields | {1: ("b", _INT32), 2: ("I", len(self._buffers) - 1)})

    def _operator(self, operator: Operator | NewOperator) -> int:
        if isinstance(operator, Operator):
            return self._old(self._operators[operator.number].position)
        step = operator.step
        fields: dict[int, Field] = {
            0: ("I", self._code(step.kind)),
            1: self._integers(tuple(-1 if index is None else index for index in operator.inputs)),
            2: self._integers((operator.output,)),
        }
        if step.origin and step.kind != "RESHAPE":
            old = self._operators[step.origin.number]
            fields |= {
                0: ("I", old.number(0, "I")),
                3: ("B", old.number(3, "B")),
                **self._references(old, (4,)),
            }
            if step.is_made_valid and (options := old.table(4)):
                codes = _OPTION_CODES[step.kind]
                numbers = {
                    at: (code, options.number(at, code))
                    for at, code in enumerate(codes)
                    if at in options.fields
                }
                fields[4] = self._table(numbers | {0: ("b", VALID)})
        elif step.kind == "CONCATENATION":
            fields |= {3: ("B", _CONCATENATION_OPTIONS), 4: self._table({0: ("i", step.axis)})}
        return self._table(fields)

    def _code(self, kind: str) -> int:
        if kind not in self._code_numbers:
            self._code_numbers[kind] = len(self._codes)
            self._codes.append(self._table({0: ("b", _CODES[kind]), 3: ("i", _CODES[kind])}))
        return self._code_numbers[kind]

    def _old(self, position: int) -> int:
        """The builder's offset of an object in the old file."""
        return int(self._start - position)

    def _old_tables(self, table: FlatBufferTable, field: int) -> list[int]:
        return [self._old(each.position) for each in table.tables(field)]

    def _references(self, table: FlatBufferTable, fields: Sequence[int]) -> dict[int, Field]:
        return {field: self._old(target) for field in fields if (target := table.target(field)) is not None}

    def _table(self, fields: Mapping[int, Field]) -> int:
        builder = self._builder
        builder.StartObject(max(fields, default=-1) + 1)
        for number, field in fields.items():
            if isinstance(field, int):
                builder.PrependUOffsetTRelativeSlot(number, field, 0)
            else:
                getattr(builder, f"Prepend{_SCALARS[field[0]]}Slot")(number, field[1], None)
        return int(builder.EndObject())

    def _list(self, tables: Sequence[int]) -> int:
        self._builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        return int(self._builder.EndVector())

    def _new_integers(self, values: tuple[int, ...]) -> int:
        self._builder.StartVector(4, len(values), 4)
        for value in reversed(values):
            self._builder.PrependInt32(value)
        return int(self._builder.EndVector())
