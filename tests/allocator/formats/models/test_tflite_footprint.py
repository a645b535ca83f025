"""The computed arena is the least one in which the real interpreter loads the model."""

import numpy as np
import pytest
from support.models import Net, assert_least_arena, make, needs_runtime

from tilewright.allocator.formats.models.settings import ModelSettings
from tilewright.allocator.formats.models.tflite.footprint import _KERNEL_BYTES
from tilewright.allocator.formats.models.tflite.model import read_tflite
from tilewright.allocator.formats.models.tflite.runtime import loads

pytestmark = needs_runtime

IMAGE = (1, 4, 4, 4)
WINDOW = {"strideW": 1, "strideH": 1}
DEPTHWISE = {**WINDOW, "depthMultiplier": 1}
POOL = {**WINDOW, "filterWidth": 2, "filterHeight": 2}
# The kernels of control flow and state are in the models of test_tflite.py.
ELSEWHERE = "ASSIGN_VARIABLE CALL_ONCE IF READ_VARIABLE SVDF UNIDIRECTIONAL_SEQUENCE_LSTM VAR_HANDLE WHILE"


def cases(kinds, inputs, output=IMAGE, options=None, dtypes="float32 int8", **fields):
    """A tuple is the shape of an input, with its type in front if that differs. A list is a constant."""
    return [
        pytest.param(kind, dtype, inputs, output, options, fields, id=f"{kind}-{dtype}")
        for kind in kinds.split()
        for dtype in dtypes.split()
    ]


CASES = [
    *cases("CEIL COS EXP FLOOR LOG NEG ROUND SIN SQRT SQUARE", [IMAGE], dtypes="float32"),
    *cases("ABS ELU HARD_SWISH LOGISTIC LOG_SOFTMAX RELU RELU6 RSQRT TANH ZEROS_LIKE", [IMAGE]),
    *cases("LOGISTIC TANH RELU", [IMAGE], dtypes="int16"),
    *cases("FLOOR_DIV FLOOR_MOD", [IMAGE] * 2, dtypes="float32"),
    *cases("ADD_N MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE", [IMAGE] * 2),
    *cases("ADD", [IMAGE] * 2, options="AddOptions"),
    *cases("SUB", [IMAGE] * 2, options="SubOptions"),
    *cases("MUL", [IMAGE] * 2, options="MulOptions"),
    *cases("DIV", [IMAGE] * 2, options="DivOptions"),
    *cases("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL", [IMAGE] * 2, ("bool", *IMAGE)),
    *cases("LOGICAL_AND LOGICAL_OR", [IMAGE] * 2, dtypes="bool"),
    *cases("LOGICAL_NOT", [IMAGE], dtypes="bool"),
    *cases("SELECT_V2", [("bool", *IMAGE), IMAGE, IMAGE]),
    *cases("LEAKY_RELU", [IMAGE], options="LeakyReluOptions", alpha=0.5),
    *cases("SOFTMAX", [IMAGE], options="SoftmaxOptions", dtypes="float32 int8 int16", beta=1.0),
    *cases("L2_NORMALIZATION", [IMAGE], options="L2NormOptions"),
    *cases("QUANTIZE", [IMAGE], ("int8", *IMAGE)),
    *cases("DEQUANTIZE", [IMAGE], ("float32", *IMAGE), dtypes="int8"),
    *cases("CAST", [IMAGE], ("int32", *IMAGE), "CastOptions"),
    *cases("CONV_2D", [IMAGE, (7, 3, 3, 4), None], (1, 4, 4, 7), "Conv2DOptions", **WINDOW),
    *cases("DEPTHWISE_CONV_2D", [IMAGE, (1, 3, 3, 4)], IMAGE, "DepthwiseConv2DOptions", **DEPTHWISE),
    *cases("TRANSPOSE_CONV", [[*IMAGE], (4, 3, 3, 4), IMAGE], IMAGE, "TransposeConvOptions", **WINDOW),
    *cases("FULLY_CONNECTED", [(2, 8), (5, 8), None], (2, 5), "FullyConnectedOptions"),
    *cases("BATCH_MATMUL", [IMAGE] * 2, options="BatchMatMulOptions"),
    *cases("BATCH_MATMUL", [(3, 9), (5, 3)], (9, 5), "BatchMatMulOptions", "int16", adjX=True, adjY=True),
    *cases("AVERAGE_POOL_2D MAX_POOL_2D", [IMAGE], options="Pool2DOptions", **POOL),
    *cases("L2_POOL_2D", [IMAGE], options="Pool2DOptions", dtypes="float32", **POOL),
    *cases("MEAN REDUCE_MAX REDUCE_MIN SUM", [IMAGE, [1, 2]], (1, 4), "ReducerOptions"),
    *cases("REDUCE_ALL", [IMAGE, [1, 2]], (1, 4), "ReducerOptions", dtypes="bool"),
    *cases("ARG_MAX", [IMAGE, [3]], ("int32", 1, 4, 4), "ArgMaxOptions", outputType=2),
    *cases("ARG_MIN", [IMAGE, [3]], ("int32", 1, 4, 4), "ArgMinOptions", outputType=2),
    *cases("CUMSUM", [IMAGE, [1]], options="CumsumOptions"),
    *cases("PAD PADV2", [IMAGE, [[0, 0], [1, 1], [0, 0], [0, 0]]], (1, 6, 4, 4)),
    *cases("MIRROR_PAD", [(4, 4), [[1, 1], [0, 0]]], (6, 4), "MirrorPadOptions"),
    *cases("RESHAPE", [IMAGE, [64]], (64,)),
    *cases("SQUEEZE", [IMAGE], (4, 4, 4), "SqueezeOptions"),
    *cases("EXPAND_DIMS", [(4, 4, 4), [0]]),
    *cases("TRANSPOSE", [IMAGE, [0, 2, 1, 3]]),
    *cases("REVERSE_V2", [IMAGE, [1]]),
    *cases("SLICE", [(8,), [2], [4]], (4,)),
    *cases("STRIDED_SLICE", [(8,), [2], [6], [1]], (4,), "StridedSliceOptions"),
    *cases("CONCATENATION", [IMAGE] * 2, (2, 4, 4, 4), "ConcatenationOptions"),
    *cases("PACK", [(4, 4, 4)], options="PackOptions", valuesCount=1),
    *cases("UNPACK", [IMAGE], (4, 4, 4), "UnpackOptions", num=1),
    *cases("SPLIT", [[0], IMAGE], options="SplitOptions", numSplits=1),
    *cases("SPLIT_V", [IMAGE, [1], [0]], options="SplitVOptions", numSplits=1),
    *cases("SHAPE", [IMAGE], ("int32", 4), "ShapeOptions"),
    *cases("FILL", [[*IMAGE], ()]),
    *cases("BROADCAST_TO", [(4,), [*IMAGE]]),
    *cases("BROADCAST_ARGS", [[1, 4], [4, 1]], (2,), dtypes="int32"),
    *cases("GATHER", [IMAGE, [0]], options="GatherOptions"),
    *cases("GATHER_ND", [IMAGE, [[0]]]),
    *cases("EMBEDDING_LOOKUP", [[0], IMAGE]),
    *cases("DYNAMIC_UPDATE_SLICE", [(8,), (2,), [1]], (8,)),
    *cases("DEPTH_TO_SPACE", [IMAGE], (1, 8, 8, 1), "DepthToSpaceOptions", blockSize=2),
    *cases("SPACE_TO_DEPTH", [IMAGE], (1, 2, 2, 16), "SpaceToDepthOptions", blockSize=2),
    *cases("SPACE_TO_BATCH_ND", [IMAGE, [2, 2], [[0, 0], [0, 0]]], (4, 2, 2, 4)),
    *cases("BATCH_TO_SPACE_ND", [(4, 2, 2, 4), [2, 2], [[0, 0], [0, 0]]]),
    *cases("RESIZE_BILINEAR", [IMAGE, [8, 8]], (1, 8, 8, 4), "ResizeBilinearOptions"),
    *cases("RESIZE_NEAREST_NEIGHBOR", [IMAGE, [8, 8]], (1, 8, 8, 4), "ResizeNearestNeighborOptions"),
]
# The scale and the zero point that a kernel demands of its output.
FIXED = {
    ("LOGISTIC", "int8"): (1 / 256, -128),
    ("SOFTMAX", "int8"): (1 / 256, -128),
    ("LOG_SOFTMAX", "int8"): (1 / 16, 127),
    **dict.fromkeys([(kind, "int16") for kind in ("LOGISTIC", "SOFTMAX", "TANH")], (2**-15, 0)),
}


def typed(operand):
    return (operand[1:], operand[0]) if operand and isinstance(operand[0], str) else (operand, None)


def operand(net, given):
    if given is None:
        return -1
    return net.constant(given, "int32") if isinstance(given, list) else net.input(*typed(given))


def assert_computed_arena(data, slack=0):
    model = read_tflite(data, "model", None, ModelSettings())
    assert_least_arena(data, model.whole_arena(model.heads(None)[0]), slack)


@pytest.mark.parametrize(("kind", "dtype", "inputs", "output", "options", "fields"), CASES)
def test_each_kernel(kind, dtype, inputs, output, options, fields):
    net = Net(dtype)
    operands = [operand(net, each) for each in inputs]

    def apply():
        result = net.tensor(*typed(output), *FIXED.get((kind, dtype), ()))
        return net.apply(kind, operands, result, options, **fields)

    # Alone, its peak comes while it loads, for which there is only a bound.
    assert_computed_arena(net.finish(apply()), slack=1024)
    # Beside a large input, sixteen copies show an error of one byte in the tail.
    net.input([1 << 14])
    assert_computed_arena(net.finish([apply() for _ in range(15)][-1]))


@pytest.mark.parametrize("kind", ["DEQUANTIZE", "CONV_2D"])
def test_a_model_that_cannot_load_has_no_whole_arena(kind):
    net = Net("uint8" if kind == "CONV_2D" else "float32")
    if kind == "CONV_2D":
        inputs = [net.input(IMAGE), net.constant(np.ones((4, 1, 1, 4))), -1]
        data = net.finish(net.apply(kind, inputs, IMAGE, "Conv2DOptions", strideH=1, strideW=1))
    else:
        data = net.finish(net.apply(kind, [net.input(IMAGE, "float16")], IMAGE))
    assert not loads(data, 1 << 20)
    assert read_tflite(data, "model", None, ModelSettings()).whole_arena(0) is None


def test_no_kernel_is_left_out():
    assert {case.values[0] for case in CASES} | set(ELSEWHERE.split()) == _KERNEL_BYTES.keys()


@pytest.mark.parametrize("channels", [1, 3, 200])
def test_scales_for_each_channel_can_make_loading_take_the_most(channels):
    net = Net("int8")
    source, weights = net.input([1, 4]), net.weights(channels, 4)
    bias = net.constant(np.zeros(channels), "int32", scale=1 / 512)
    for tensor, scale in ((weights, 1 / 32), (bias, 1 / 512)):
        net.graph.tensors[tensor].quantization = make(
            "QuantizationParameters", scale=[scale] * channels, zeroPoint=[0] * channels
        )
    output = net.apply("FULLY_CONNECTED", [source, weights, bias], [1, channels], "FullyConnectedOptions")
    assert_computed_arena(net.finish(output), slack=16)
