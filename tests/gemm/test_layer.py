import importlib
import os
import random

import numpy as np
import pytest
from support.layers import requantization, true_requantized, true_sums

from tilewright.arithmetic.elements import OBJECT, convert
from tilewright.arithmetic.layer import Layer, Parameter
from tilewright.arithmetic.systems import EXACT, INT32, INT64, number_system
from tilewright.arithmetic.validation import with_validator
from tilewright.formats.matrices.source import stored_shape
from tilewright.gemm import layer as layers
from tilewright.store.expression import Expression
from tilewright.store.tensors import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def put(store, values, system, chunk_bytes=None):
    def read(validator):
        elements = validator.validate(values.ravel(), str)
        return store.put(stored_shape(values.shape), [elements], chunk_bytes, dtype=validator.dtype)

    return with_validator(system, read, claim=system == EXACT)[0]


def parameter(values, system=INT32):
    return Parameter(with_validator(system, lambda validator: validator.validate(np.ravel(values), str))[0])


def reduced(values, system):
    return np.asarray(np.frompyfunc(system.reduce, 1, 1)(values), object)


def run_layer(store, left, right, layer, system=INT32, chunk_bytes=None):
    """The sums' tensor, and the layer's final values."""
    expression = Expression.of(
        put(store, left, system, chunk_bytes),
        put(store, right, system, chunk_bytes),
        system,
        left_shape=left.shape,
        right_shape=right.shape,
        layer=layer,
    )
    product = put(store, reduced(true_sums(left, right), system), system, chunk_bytes)
    result = sums = layers.layer_sums(expression, product.pieces, store)
    if layer.requantize:
        result = layers.requantized(sums, expression.stacking, layer.requantize, store)
    return sums, convert(np.concatenate(list(result.pieces())), OBJECT).reshape(expression.stacking.shape)


SYSTEMS = [
    (INT32, 31),
    (INT64, 63),
    (number_system(modulus=2**31), 40),
    (number_system(modulus=251), 10),
    (number_system(modulus=2**64 - 59), 70),
    (EXACT, 7),
    (EXACT, 28),
    (EXACT, 200),
]
SHAPES = [((5, 7), (7, 30)), ((2, 1, 3, 4), (3, 4, 2)), ((6,), (4, 6, 3)), ((3, 2, 9), (9,)), ((40,), (40,))]


@pytest.mark.parametrize(("system", "bits"), SYSTEMS, ids=lambda value: getattr(value, "name", value))
def test_zero_points_and_bias_hold_in_every_system_and_shape(store, system, bits):
    generator = random.Random(bits)

    def draw(shape, bits):
        values = [generator.randrange(-(1 << bits), 1 << bits) for _ in range(np.prod(shape, dtype=int))]
        return np.array(values, object).reshape(shape)

    for case, (left_shape, right_shape) in enumerate(SHAPES * 2):
        left, right = draw(left_shape, bits), draw(right_shape, bits)
        columns = right_shape[1:][-1:]
        rows = generator.choice([(), (*left_shape[-2:-1], 1), (*left_shape[:-1], 1)])
        shapes = (rows, generator.choice([(), columns]), columns)
        offsets = [draw(shape, min(bits, 63)) * (generator.random() < 0.8) for shape in shapes]
        layer = Layer(*(parameter(np.array(values, object), system) for values in offsets))
        expected = reduced(true_sums(left, right, *offsets), system)

        # Small chunks end in the middle of rows and of matrices.
        sums, found = run_layer(store, left, right, layer, system, 100 if case < len(SHAPES) else None)

        assert found.tolist() == expected.tolist()
        assert sums.root == put(store, expected, system).root


def test_each_column_keeps_its_scale_in_rows_longer_than_a_tile(store, monkeypatch):
    monkeypatch.setattr(layers, "_TILE_ELEMENTS", 16)
    generator = np.random.default_rng(1)
    left, right = generator.integers(0, 256, (3, 9)), generator.integers(-128, 128, (9, 50))
    scale, bias = generator.uniform(0.001, 0.01, 50), generator.integers(-9999, 9999, 50)
    how = requantization(scale, -3, "int8", clamp=(-3, 100))
    layer = Layer(parameter(128), bias=parameter(bias), requantize=how)
    expected = true_requantized(true_sums(left, right, 128, 0, bias), scale, -3, (-3, 100), "onnx")
    assert run_layer(store, left, right, layer)[1].tolist() == expected.tolist()


def test_the_onnx_packages_own_cases(store):
    for operator in ("matmulinteger", "qlinearmatmul"):
        importlib.import_module(f"onnx.backend.test.case.node.{operator}")
    cases = importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
    assert len(cases) >= 3
    for case in cases:
        [(inputs, [expected])] = case.data_sets
        how = None
        if case.name.startswith("test_matmulinteger"):
            left, right, left_zero, right_zero = inputs
        else:
            left, left_scale, left_zero, right, right_scale, right_zero, scale, zero = inputs
            scale = left_scale.astype(np.float32) * right_scale / scale
            how = requantization(scale.astype(float), zero.item(), zero.dtype.name)
        layer = Layer(parameter(left_zero), parameter(right_zero), requantize=how)
        assert run_layer(store, left, right, layer)[1].tolist() == expected.tolist(), case.name


@pytest.fixture
def micro():
    """TFLite Micro's interpreter. CI must have it."""
    load = importlib.import_module if os.environ.get("CI") else pytest.importorskip
    return load("tflite_micro.python.tflite_micro.runtime")


def fully_connected_layers(micro, path):
    """Each such layer of a model, as a model of its own that takes a batch of rows."""
    model = micro.convert_bytearray_to_object(path.read_bytes())
    graph, codes, buffers = model.subgraphs[0], model.operatorCodes, model.buffers
    tensors = graph.tensors
    for operator in graph.operators:
        code = codes[operator.opcodeIndex]
        if micro.get_builtin_code_from_operator_code(code) != micro.schema_fb.BuiltinOperator.FULLY_CONNECTED:
            continue
        graph.tensors = [tensors[index] for index in (*operator.inputs, *operator.outputs)]
        rows, weights, bias, result = graph.tensors
        model.buffers = [micro.schema_fb.BufferT(), buffers[weights.buffer], buffers[bias.buffer]]
        rows.buffer, weights.buffer, bias.buffer, result.buffer = 0, 1, 2, 0
        rows.shape, result.shape = [8, weights.shape[1]], [8, weights.shape[0]]
        operator.opcodeIndex, operator.inputs, operator.outputs = 0, [0, 1, 2], [3]
        graph.operators, graph.inputs, graph.outputs = [operator], [0], [3]
        model.subgraphs, model.operatorCodes, model.metadata, model.signatureDefs = [graph], [code], [], []
        yield model


def compare_with_micro(micro, store, model, generator):
    """Returns how many of the outputs are not saturated."""
    import flatbuffers

    graph = model.subgraphs[0]
    rows, weights, _, result = (tensor.quantization for tensor in graph.tensors)
    zero, result_zero = int(rows.zeroPoint[0]), int(result.zeroPoint[0])
    spreads = 2 ** np.arange(8)[:, None]
    left = (zero + generator.normal(0, spreads, graph.tensors[0].shape)).clip(-128, 127).astype(np.int8)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = micro.Interpreter.from_bytes(bytes(builder.Output()), arena_size=1 << 20)
    interpreter.set_input(left, 0)
    interpreter.invoke()
    expected = interpreter.get_output(0)

    has_relu = graph.operators[0].builtinOptions.fusedActivationFunction
    clamp = (result_zero, 127) if has_relu else None
    scale = rows.scale.astype(float) * weights.scale / result.scale
    layer = Layer(
        parameter(zero),
        bias=parameter(model.buffers[2].data.view("<i4")),
        requantize=requantization(scale, result_zero, "int8", "tflite", clamp),
    )
    right = model.buffers[1].data.view(np.int8).reshape(graph.tensors[1].shape).T
    assert run_layer(store, left, right, layer)[1].tolist() == expected.tolist()
    return np.count_nonzero(~np.isin(expected, layer.requantize.limits))


def test_the_fully_connected_layers_of_real_models_match_tflite_micro(micro, store, shared):
    generator = np.random.default_rng(3)
    unsaturated = [
        compare_with_micro(micro, store, model, generator)
        for path in sorted((shared / "tile/reference/models").glob("*.tflite"))
        for model in fully_connected_layers(micro, path)
    ]
    assert len(unsaturated) >= 25
    assert sum(unsaturated) > 5000


def test_a_scale_for_each_channel_matches_tflite_micro(micro, store, shared):
    generator = np.random.default_rng(4)
    *_, model = fully_connected_layers(micro, shared / "tile/reference/models/ad01_int8.tflite")
    rows, weights, bias, result = (tensor.quantization for tensor in model.subgraphs[0].tensors)
    # Powers of two make ties, and the largest need a shift to the left.
    rows.scale = result.scale = np.ones(1, np.float32)
    for channels in (weights, bias):
        channels.scale = np.resize(2.0 ** np.arange(-12, 2, 0.5), 640).astype(np.float32)
        channels.zeroPoint = np.zeros(640, np.int64)
    assert compare_with_micro(micro, store, model, generator) > 1000
