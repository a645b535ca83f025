"""The size of each operator's outputs, against what onnxruntime writes."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import assert_exact, one_node, parse, produced, sizes

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def floats(*shape):
    return np.ones(shape, np.float32)


def bytes_of(*shape):
    return np.ones(shape, np.uint8)


def ids(*shape):
    return np.zeros(shape, np.int32)


def test_resize_scales_in_single_precision():
    model, feeds = one_node("Resize", [floats(1, 3, 320, 320), None, np.float32([1, 1, 0.7, 0.7])])
    assert sizes(model)["out0"] == produced(model, feeds)["out0"].nbytes == 602_112


def resize(chance):
    source, scales = (
        floats(1, 1, 10 * chance.randint(1, 32), 3),
        np.float32([1, 1, chance.randint(10, 30) / 10, 1]),
    )
    return chance.choice(
        [
            one_node("Upsample", [source], version=7, scales=scales.tolist()),
            one_node("Upsample", [source, scales], version=9),
            one_node("Resize", [source, scales], version=10),
            one_node("Resize", [source, floats(0), scales], version=11),
            one_node("Resize", [source, None, scales[:1:-1]], version=18, axes=[-1, 2]),
        ]
    )


def pool(chance):
    width = chance.randint(1, 4)
    return one_node(
        chance.choice(["MaxPool", "AveragePool"]),
        [floats(1, 1, chance.randint(4, 12))],
        version=chance.choice([10, 19, 22]),
        kernel_shape=[width],
        strides=[chance.randint(1, 4)],
        pads=[chance.randrange(width), chance.randrange(width)],
        ceil_mode=1,
    )


def transposed_convolution(chance):
    stride = chance.randint(1, 4)
    return one_node(
        "ConvTranspose",
        [floats(1, 2, chance.randint(3, 9)), floats(2, 3, chance.randint(1, 4))],
        strides=[stride],
        group=chance.randint(1, 2),
        **chance.choice(
            [{"output_shape": [2]}, {"auto_pad": "SAME_UPPER", "output_padding": [chance.randrange(stride)]}]
        ),
    )


def slicing(chance):
    start, end = (chance.choice([chance.randint(-9, 9), 2**63 - 1, -(2**63), 2**31 - 1]) for _ in range(2))
    limits = [np.int64([each]) for each in (start, end, 0, chance.choice([1, 2, -1, -2]))]
    return one_node("Slice", [floats(chance.randint(1, 8)), *limits])


@pytest.mark.parametrize("make", [resize, pool, transposed_convolution, slicing])
def test_where_inference_and_the_runtime_differ(make):
    chance = random.Random(0)
    for _ in range(40):
        assert_exact(*make(chance))


@pytest.mark.parametrize("version", [7, 10, 13])
def test_the_mask_of_dropout(version):
    assert_exact(*one_node("Dropout", [floats(3, 4)], 2, version))


@pytest.mark.parametrize("name", ["bvlc_alexnet", "squeezenet", "vgg19"])
def test_the_models_of_the_onnx_package(name):
    model = onnx.load(LIGHT / f"light_{name}.onnx")
    planned = sizes(model)
    [dropout, *_] = (node for node in model.graph.node if node.op_type == "Dropout")
    assert planned[dropout.output[1]] == planned[dropout.input[0]]
    assert planned[model.graph.output[0].name] == 4000
    if name == "squeezenet":
        assert_exact(model, {"data_0": floats(1, 3, 224, 224)})


SCALED = [floats(), bytes_of()]
IMAGE, TOKENS = bytes_of(1, 4, 7, 6), floats(2, 3, 16)
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2]}
TABLES = [floats(9, 16), floats(5, 16), floats(2, 16), floats(16), floats(16)]
OWN_OPERATORS = [
    ("QLinearAdd", [bytes_of(3, 1), *SCALED, bytes_of(2, 1, 5), *SCALED, *SCALED], 1, {}),
    ("QLinearMul", [bytes_of(5), *SCALED, bytes_of(2, 5), *SCALED, *SCALED], 1, {}),
    ("QLinearSigmoid", [IMAGE, *SCALED, *SCALED], 1, {}),
    ("QLinearLeakyRelu", [IMAGE, *SCALED, *SCALED], 1, {}),
    ("QLinearSoftmax", [IMAGE, *SCALED, *SCALED], 1, {"opset": 13}),
    ("QLinearAveragePool", [IMAGE, *SCALED, *SCALED], 1, WINDOW | {"ceil_mode": 1}),
    ("QLinearAveragePool", [IMAGE, *SCALED, *SCALED], 1, WINDOW | {"channels_last": 1}),
    ("QLinearGlobalAveragePool", [IMAGE, *SCALED, *SCALED], 1, {"channels_last": 1}),
    ("QLinearConcat", [*SCALED, IMAGE, *SCALED, bytes_of(1, 2, 7, 6), *SCALED], 1, {"axis": 1}),
    ("QLinearWhere", [np.ones((3, 1), bool), bytes_of(4), *SCALED, bytes_of(1), *SCALED, *SCALED], 1, {}),
    ("QLinearConv", [IMAGE, *SCALED, bytes_of(5, 6, 3, 2), *SCALED, *SCALED], 1, {"channels_last": 1}),
    ("NhwcMaxPool", [IMAGE], 1, WINDOW),
    ("QGemm", [bytes_of(2, 3), *SCALED, bytes_of(5, 3), *SCALED], 1, {"transB": 1}),
    ("QGemm", [bytes_of(2, 3), *SCALED, bytes_of(3, 5), *SCALED, None, *SCALED], 1, {}),
    ("QuantizeLinear", [TOKENS, floats(), np.int16(0)], 1, {}),
    ("DequantizeLinear", [IMAGE, *SCALED], 1, {}),
    (
        "MatMulNBits",
        [TOKENS, bytes_of(5, 1, 8), floats(5)],
        1,
        {"K": 16, "N": 5, "bits": 4, "block_size": 16},
    ),
    (
        "MatMulBnb4",
        [TOKENS, bytes_of(40), floats(5)],
        1,
        {"K": 16, "N": 5, "quant_type": 1, "block_size": 16},
    ),
    ("MatMulInteger16", [np.ones((2, 3), np.int16), np.ones((3, 5), np.int16)], 1, {}),
    ("MatMulIntegerToFloat", [bytes_of(2, 3), bytes_of(3, 5), floats(), floats()], 1, {}),
    ("DynamicQuantizeMatMul", [TOKENS, bytes_of(16, 5), floats()], 1, {}),
    ("GatherBlockQuantized", [bytes_of(9, 16), ids(2, 3), floats(9, 2)], 1, {"block_size": 16}),
    (
        "DynamicQuantizeLSTM",
        [TOKENS, bytes_of(1, 16, 20), bytes_of(1, 5, 20), *[None] * 5, *[floats(1), bytes_of(1)] * 2],
        3,
        {"hidden_size": 5},
    ),
    ("FusedConv", [floats(1, 4, 7, 6), floats(5, 4, 3, 2)], 1, WINDOW | {"activation": "Relu"}),
    ("FusedGemm", [floats(3, 2), floats(3, 5)], 1, {"transA": 1, "activation": "Relu"}),
    ("FusedMatMul", [floats(3, 2, 4), floats(2, 5, 3)], 1, {"transBatchA": 1, "transA": 1, "transB": 1}),
    ("BiasGelu", [TOKENS, floats(16)], 1, {}),
    ("QuickGelu", [TOKENS], 1, {}),
    ("RotaryEmbedding", [TOKENS, np.int64([0]), floats(8, 4), floats(8, 4)], 1, {}),
    ("SkipLayerNormalization", [TOKENS, TOKENS, floats(16)], 4, {}),
    ("SkipSimplifiedLayerNormalization", [TOKENS, TOKENS, floats(16)], 1, {}),
    ("EmbedLayerNormalization", [ids(2, 3), ids(2, 3), *TABLES], 3, {}),
    ("Attention", [TOKENS, floats(16, 20), floats(20)], 1, {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 4]}),
    ("Attention", [TOKENS, floats(16, 24), floats(24), None, floats(2, 2, 2, 5, 4)], 2, {"num_heads": 2}),
    (
        "QAttention",
        [bytes_of(2, 3, 16), bytes_of(16, 24), floats(24), floats(), floats()],
        1,
        {"num_heads": 2},
    ),
    ("MultiHeadAttention", [TOKENS, floats(2, 5, 16), floats(2, 5, 8)], 1, {"num_heads": 2}),
    (
        "MultiHeadAttention",
        [TOKENS, TOKENS, TOKENS, *[None] * 3, *[floats(2, 2, 4, 8)] * 2],
        3,
        {"num_heads": 2},
    ),
    *(
        (
            "GroupQueryAttention",
            [floats(1, 1, 64), None, None, *[floats(1, 2, past, 8)] * 2, np.int32([4]), np.int32(5)],
            3,
            {"num_heads": 4, "kv_num_heads": 2},
        )
        for past in (4, 9)
    ),
]


@pytest.mark.parametrize(("kind", "inputs", "outputs", "attributes"), OWN_OPERATORS)
def test_onnxruntimes_own_operators(kind, inputs, outputs, attributes):
    assert_exact(*one_node(f"com.microsoft.{kind}", inputs, outputs, **attributes))


@pytest.mark.parametrize("kind", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_its_operators_in_the_standard_domain(kind):
    assert_exact(*one_node(kind, [TOKENS, floats(16)], 2, version=11))


def test_loops_give_their_bodies_the_real_shapes():
    """The bodies declare the shapes of the export."""
    model = parse(
        """g (float[n, 4] x) => (float[?, ?] y, float[?, ?, ?] all, float[?, ?] turned) <int64 k = {3}> {
            y, all = Loop(k, , x) <body = b (int64 i, bool go, float[?, 4] v) => (bool on, r, s) {
                r = Neg(v) \n s = Abs(v) \n on = Identity(go) }>
            turned = Scan(x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
                body = c (float[?] column) => (twice) { twice = Concat <axis = 0> (column, column) }> }"""
    )
    assert_exact(model, {"x": floats(5, 4)}, n=[5])
    model.graph.node[0].attribute[0].g.input[2].type.tensor_type.shape.dim[0].dim_value = 1
    assert sizes(model, n=[5])["v"] == 80
