"""Each operator's rule against the real runtimes."""

import numpy as np
import pytest
from support import operators
from support.operators import Case
from support.runtimes import LITERT, MICRO, RUNTIMES, needs_runtimes, our_tensors, real_tensors

from tilewright.errors import TilewrightError
from tilewright.networks.model import read_network

pytestmark = needs_runtimes

EVERYWHERE = [*((dtype, runtime) for dtype in ("int8", "int16") for runtime in RUNTIMES), ("uint8", LITERT)]
BYTES = [each for each in EVERYWHERE if each[0] != "int16"]
INT8, INT16 = ([(dtype, runtime) for runtime in RUNTIMES] for dtype in ("int8", "int16"))
MOVES = "PAD PADV2 TRANSPOSE CONCATENATION PACK SLICE STRIDED_SLICE RESIZE_NEAREST_NEIGHBOR EXPAND_DIMS"
# Where a runtime is missing, it refuses such an operator.
CASES = {
    **{(name, None): EVERYWHERE for name in ("convolution", "depthwise", "dense", "mean", "dequantize")},
    ("convolution", "groups"): EVERYWHERE,
    ("convolution", "int4"): [*INT8, ("int16", LITERT)],
    ("depthwise", "int4"): INT8,
    ("dense", "int4"): [("int8", LITERT), ("int16", LITERT)],
    ("convolution", "no bias"): [("int8", MICRO), ("int16", MICRO)],
    **{(name, "no bias"): EVERYWHERE for name in ("depthwise", "dense")},
    **{(name, "int32 bias"): INT16 for name in ("convolution", "dense")},
    **{("binary", name): EVERYWHERE for name in ("ADD", "SUB", "MUL")},
    **{("pool", name): EVERYWHERE for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D")},
    **dict.fromkeys(
        [("softmax", None), ("softmax", "int16"), ("logistic", None), ("quantize", "uint8")], BYTES
    ),
    **{("quantize", dtype): EVERYWHERE for dtype in ("float32", "int8", "int16")},
    ("quantize", "int32"): [*INT16, ("int8", MICRO)],
    **{("move", name): EVERYWHERE for name in MOVES.split()},
}


def assert_same(net, output, runtime):
    data = net.finish(output)
    real, ours = real_tensors(data, runtime, net.feed)(output), our_tensors(data, runtime, net.feed)[output]
    np.testing.assert_array_equal(ours, real, strict=True)


@pytest.mark.parametrize(("builder", "variant"), CASES)
def test_random_operators_give_the_runtimes_bits(builder, variant):
    for place, (dtype, runtime) in enumerate(CASES[builder, variant]):
        for seed in range(12 * place, 12 * place + 12):
            net = Case(dtype, seed)
            assert_same(net, getattr(operators, builder)(net, variant), runtime)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("seed", [1, 2, 4, 5])
def test_scales_are_combined_in_the_runtimes_precision(runtime, seed):
    """The last bits of a multiplier show in a few of 100,000 outputs, and only in int16."""
    net, shapes = Case("int16", seed), ([1000, 8], [64, 8], [1000, 64])
    assert_same(
        net, net.product("FULLY_CONNECTED", shapes, 0, "FullyConnectedOptions", {}, "int32 bias"), runtime
    )
    net = Case("int16", seed)
    inputs = [net.fed([50_000], **net.quantized(0.03)) for _ in range(2)]
    assert_same(
        net, net.apply("MUL", inputs, net.tensor([50_000], **net.quantized(0.1)), "MulOptions"), runtime
    )


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("seed", [1, 2, 4, 5])
def test_sums_next_to_a_rounding_step_show_a_multipliers_last_bits(runtime, seed):
    net = Case("int8", seed)
    left, right, scale = net.scale(2**-12), net.scale(2**-12), net.scale(0.5)
    sums = (np.round(np.arange(20.5, 40) * scale / (left * right))[:, None] + np.arange(-20, 20)).ravel()
    weights = net.constant(np.zeros((len(sums), 1)), scale=right)
    inputs = [net.fed([1, 1], scale=left), weights, net.constant(sums, "int32", scale=left * right)]
    output = net.tensor([1, len(sums)], scale=scale)
    assert_same(net, net.apply("FULLY_CONNECTED", inputs, output, "FullyConnectedOptions"), runtime)


def test_the_slices_that_only_litert_has():
    net = Case("int8", 1)
    inputs = [net.fed([2, 3, 4, 5]), *map(net.indices, ([0, 0, 1], [0, 0, 3], [1, 1, 1]))]
    options = {"ellipsisMask": 1, "newAxisMask": 2}
    assert_same(
        net, net.apply("STRIDED_SLICE", inputs, [2, 3, 4, 1, 2], "StridedSliceOptions", **options), LITERT
    )
    net = Case("int8", 1)
    inputs = [net.fed([9]), *map(net.indices, ([2], [3], [1]))]
    assert_same(net, net.apply("STRIDED_SLICE", inputs, [3], "StridedSliceOptions", offset=True), LITERT)


def test_flattening_as_keras_writes_it():
    net = Case("int8", 1)
    sides = net.apply(
        "SHAPE", [image := net.fed([2, 3, 4])], net.tensor([3], "int32"), "ShapeOptions", outType=2
    )
    inputs = [sides, *map(net.indices, ([0], [1], [1]))]
    first = net.apply(
        "STRIDED_SLICE", inputs, net.tensor([], "int32"), "StridedSliceOptions", shrinkAxisMask=1
    )
    shape = net.apply(
        "PACK", [first, net.indices(12)], net.tensor([2], "int32"), "PackOptions", valuesCount=2
    )
    data = net.finish(net.apply("RESHAPE", [image, shape], [2, 12]))
    real = real_tensors(data, LITERT, net.feed)
    for number, ours in our_tensors(data, LITERT, net.feed).items():
        np.testing.assert_array_equal(ours, real(number), strict=True)


def test_a_rounding_replaces_the_runtimes_own():
    net = Case("int8", 3)
    output = net.product("FULLY_CONNECTED", ([500, 2], [40, 2], [500, 40]), 0, "FullyConnectedOptions", {})
    data = net.finish(output)
    micro, litert = (real_tensors(data, runtime, net.feed)(output) for runtime in RUNTIMES)
    assert (micro != litert).any()
    assert np.array_equal(our_tensors(data, MICRO, net.feed, FULLY_CONNECTED="float64")[output], litert)
    assert np.array_equal(our_tensors(data, LITERT, net.feed, FULLY_CONNECTED="tflite")[output], micro)


def test_wide_sums_refuse_a_narrow_rounding():
    net = Case("int16", 1)
    with pytest.raises(TilewrightError, match=r"layer 0 \(CONV_2D\): its sums have 64 bits.*16x8"):
        read_network(net.finish(operators.convolution(net)), "m", MICRO, {"CONV_2D": "single"})


def float_dense(net):
    return net.dense(net.input([1, 4], "float32"), 2, dtype="float32")


def computed_weights(net):
    return net.apply(
        "FULLY_CONNECTED", [net.input([1, 4]), net.input([2, 4])], [1, 2], "FullyConnectedOptions"
    )


def fused_tanh(net):
    return net.apply("ADD", [net.input([4])] * 2, [4], "AddOptions", fusedActivationFunction=4)


def unlike_parts(net):
    return net.apply("CONCATENATION", [net.input([2]), net.input([2], scale=1)], [4], "ConcatenationOptions")


@pytest.mark.parametrize(
    ("build", "label"),
    [
        (float_dense, "FULLY_CONNECTED with float32 values"),
        (computed_weights, "FULLY_CONNECTED with computed weights"),
        (fused_tanh, "ADD with a fused TANH"),
        (unlike_parts, "CONCATENATION with inputs of different scales"),
        (
            lambda net: net.apply("RESHAPE", [net.tensor([4], isVariable=True)], [4]),
            "RESHAPE with a variable input",
        ),
        (lambda net: net.apply("TRANSPOSE_CONV", [net.input([4])], [4]), "TRANSPOSE_CONV"),
    ],
)
def test_what_has_no_rule_is_named(build, label):
    net = Case("int8", 1)
    [layer] = read_network(net.finish(build(net)), "m", MICRO, {}).layers
    assert (layer.rule, layer.label) == (None, label)
