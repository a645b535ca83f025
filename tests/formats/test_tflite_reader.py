"""The .tflite reader against the parser that is generated from the schema."""

import re

import numpy as np
import pytest
from support.models import Net, make, needs_runtime, pack, schema, unpack

from tilewright.formats.models.flatbuffer import DamagedError
from tilewright.formats.models.tflite import INT4, parse_tflite
from tilewright.formats.models.tflite_options import _FIELDS
from tilewright.formats.models.tflite_values import constant_values

pytestmark = needs_runtime


def camel(name):
    return re.sub("_(.)", lambda match: match[1].upper(), name)


@pytest.mark.parametrize("kind", _FIELDS)
def test_options_are_read_as_the_schema_writes_them(kind):
    member, fields = _FIELDS[kind]
    table = next(name for name, number in vars(schema().BuiltinOptions).items() if number == member)
    codes = dict(field.split(":") for field in fields.split())
    given = {
        name: {"B": 1, "f": 0.5, "s": name}.get(code, at + 2) for at, (name, code) in enumerate(codes.items())
    }
    net = Net()
    net.apply(kind, [], [1], table, **{camel(name): value for name, value in given.items()})
    net.apply(kind, [], [1], table)
    full, empty = parse_tflite(net.finish()).operators
    assert full.options == given
    assert empty.options == {name: getattr(make(table), camel(name)) for name in given}


def test_weights_and_their_quantization():
    net, values = Net("int8"), np.arange(-3, 3).reshape(2, 3)
    net.graph.tensors[net.constant(values)].quantization = make(
        "QuantizationParameters", scale=[0.5, 0.25, 2], zeroPoint=[0, -1, 2], quantizedDimension=1
    )
    file = parse_tflite(net.finish())
    (tensor,) = file.tensors
    assert (tensor.scales, tensor.zero_points, tensor.quantized_dimension) == ((0.5, 0.25, 2), (0, -1, 2), 1)
    assert np.array_equal(constant_values(file, tensor), values)


def test_int4_has_its_low_nibble_first_and_short_data_is_refused():
    net = Net("uint8")
    tensor = net.graph.tensors[net.constant([0x8F, 0x07])]
    tensor.type, tensor.shape = INT4, [3]
    file = parse_tflite(net.finish())
    assert constant_values(file, file.tensors[0]).tolist() == [-1, -8, 7]
    tensor.shape = [5]
    file = parse_tflite(net.finish())
    with pytest.raises(DamagedError, match="2 bytes, where its shape needs 3"):
        constant_values(file, file.tensors[0])


def test_weights_after_the_flatbuffer():
    net = Net("int8")
    net.constant([0, 0, 0])
    model = unpack(net.finish())
    model.buffers[1] = make("Buffer", offset=1024, size=3)
    file = parse_tflite(pack(model).ljust(1024, b"\0") + b"\1\2\3")
    assert constant_values(file, file.tensors[0]).tolist() == [1, 2, 3]
