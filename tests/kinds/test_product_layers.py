"""The ways to give a layer's parameters, what is exported for a device, and directed operands."""

from pathlib import Path

import numpy as np
import pytest
from support.layers import true_fixed_point, true_requantized, true_sums
from support.stages import run_all

from tilewright import TilewrightError, multiply, verify

GENERATOR = np.random.default_rng(8)
X = GENERATOR.integers(0, 256, (2, 3, 5, 9), np.uint8)
W = GENERATOR.integers(-128, 128, (3, 9, 4), np.int8)
INT8 = -128, 127
pytestmark = pytest.mark.usefixtures("here")


def words(path, dtype):
    return np.frombuffer(bytes.fromhex(Path(path).read_text()), np.dtype(dtype).newbyteorder(">")).tolist()


@pytest.mark.parametrize("right", [W, W[0]], ids=["stacked", "shared"])
@pytest.mark.parametrize("shape", [(2, 3, 1, 4), (3, 1, 1), (2, 1, 1, 4)])
def test_each_matrix_of_a_stack_has_its_own_parameters(right, shape):
    bias, zero = GENERATOR.integers(-9999, 9999, shape), GENERATOR.integers(-9, 9, shape)
    scale, right_zero = (
        GENERATOR.uniform(0.001, 0.004, shape),
        GENERATOR.integers(-9, 9, right[..., :1, :].shape),
    )
    operands = {"values": X, "zero_point": 128}, {"values": right, "zero_point": right_zero}
    scaling = {"scale": scale, "zero_point": zero, "dtype": "int8", "rounding": "single"}
    layer = multiply(*operands, bias=bias, requantize=scaling)
    sums = true_sums(X, right, 128, right_zero, bias)
    assert layer.product.tolist() == sums.tolist()
    assert layer.requantized.tolist() == true_requantized(sums, scale, zero, INT8, "single").tolist()


def test_the_probabilistic_check_takes_each_matrixs_bias():
    left, right = GENERATOR.integers(-9, 9, (2, 2, 200, 200))
    bias = GENERATOR.integers(-99, 99, (2, 1, 200))
    options = {"bias": bias, "check": "probabilistic"}
    assert verify(left, right[0], left @ right[0] + bias, **options)
    assert verify(left, right[0], left @ right[0] + bias[0], **options).diagnosis["box"][0] == 200


@pytest.mark.parametrize("shape", [(3, 4), (12,)])
def test_parameters_without_a_stacks_axes_lie_in_order(shape):
    bias = np.arange(12)
    expected = true_sums(X[0], W, bias=bias.reshape(3, 1, 4))
    assert multiply(X[0], W, bias=bias.reshape(shape)).product.tolist() == expected.tolist()


def test_a_multiplier_and_a_shift_round_as_tflite_unless_told_otherwise():
    multiplier, shift, sums = [2**30, 1_518_500_250, 12345 << 8, 2**31 - 1], [-8, -9, 0, -7], true_sums(X, W)
    scaling = {"multiplier": multiplier, "shift": shift, "dtype": "int16"}
    for rounding, more in (("tflite", {}), ("ties-up", {"rounding": "ties-up"})):
        expected = true_requantized(sums, multiplier, 0, (-32768, 32767), rounding, shift)
        assert multiply(X, W, requantize=scaling | more).requantized.tolist() == expected.tolist()


def test_three_scales_equal_onnxruntime():
    import onnx.parser
    import onnxruntime

    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        layer (uint8[M, K] a, float sa, uint8 za, uint8[K, N] b, float[N] sb, uint8[N] zb, float sy, uint8 zy)
        => (uint8[M, N] y) { y = QLinearMatMul(a, sa, za, b, sb, zb, sy, zy) }""")
    a, b = GENERATOR.integers(0, 256, (100, 8), np.uint8), GENERATOR.integers(0, 256, (8, 50), np.uint8)
    sa, sb, sy = np.float32(0.1), np.float32(0.007 * np.arange(1, 51)), np.float32(0.7)
    given = {"a": a, "sa": sa, "b": b, "sb": sb, "sy": sy, "zb": np.full(50, 128, np.uint8)}
    given |= dict.fromkeys(("za", "zy"), np.uint8(128))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    [expected] = session.run(None, {name: np.asarray(values) for name, values in given.items()})
    operands = [{"values": values, "zero_point": 128} for values in (a, b)]
    result = {"zero_point": 128, "dtype": "uint8"}
    three = {"left_scale": 0.1, "right_scale": sb, "output_scale": 0.7}
    assert verify(*operands, expected, requantize=result | three)
    assert not verify(*operands, expected, requantize=result | {"scale": 0.1 * sb.astype(float) / 0.7})


def test_16x8_takes_its_sums_in_int64():
    left, right = np.full((2, 2000), -32768, np.int16), GENERATOR.integers(0, 128, (2000, 3), np.int8)
    np.savez("layer.npz", left=left, right=right, bias=[2**35, 0, -5])
    job = {key: {"path": "layer.npz", "array": key} for key in ("left", "right", "bias")}
    job |= {"requantize": {"scale": 7e-7, "dtype": "int16", "rounding": "16x8"}, "export": "hex"}
    rows = run_all(layer=job, claim=job | {"claimed": "results/layer/requantized.hex"})
    expected = true_requantized(true_sums(left, right, bias=[2**35, 0, -5]), 7e-7, 0, (-32768, 32767), "16x8")
    assert np.load("results/layer/requantized.npy").tolist() == expected.tolist()
    assert words("results/layer/bias.hex", "i8") == [2**35, 0, -5]
    assert (rows["layer"]["wrapped"], rows["claim"]["verified"]) == (False, True)


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ({}, "needs its scale in exactly one way"),
        ({"scale": 1, "shift": 0}, "needs its scale in exactly one way"),
        ({"multiplier": 5}, "requantize.shift: missing, but `multiplier` needs it"),
        ({"multiplier": 2**31, "shift": 0}, "from 0 to 2147483647"),
        ({"multiplier": 2**30, "shift": [0, 38, 0, 0]}, r"element 1 .* 38 .* multiplier·2\^\(shift − 31\)"),
        ({"scale": 1, "zero_point": [0, 0, 0, 200]}, "from -128 to 127"),
        ({"left_scale": [1, 2, 3, 4], "right_scale": 1, "output_scale": 1}, "one value for each matrix"),
        ({"left_scale": 1e30, "right_scale": 1e30, "output_scale": 1}, "beyond float32"),
    ],
)
def test_mistakes_in_a_scale_are_named(scaling, message):
    with pytest.raises(TilewrightError, match=message):
        multiply(X, W, requantize=scaling | {"dtype": "int8"})


def test_inputs_are_exported_at_their_own_widths():
    Path("w.csv").write_text("1,-2\n7,-8\n0,3\n")
    left, right = X[0, 0, :2, :3], {"path": "w.csv", "format": "csv", "dtype": "int4"}
    scaling = {"scale": [0.3, 0.002], "zero_point": -3, "dtype": "int8"}
    layer = {"bias": np.int16([5, -6]), "requantize": scaling}
    multiply({"values": left, "zero_point": 200}, right, "out", export=["hex", "raw"], **layer)
    assert words("out/left.hex", "u1") == left.ravel().tolist()
    assert Path("out/right.hex").read_text().split() == list("1e7803")
    assert Path("out/right.raw").read_bytes() == np.int8([1, -2, 7, -8, 0, 3]).tobytes()
    assert (words("out/left_zero_point.hex", "u1"), words("out/zero_point.hex", "i1")) == ([200], [-3])
    assert words("out/bias.hex", "i2") == [5, -6]
    pairs = zip(words("out/multiplier.hex", "i4"), words("out/shift.hex", "i1"), strict=True)
    assert list(pairs) == [true_fixed_point(0.3), true_fixed_point(0.002)]
    assert words("out/scale.hex", "f4") == np.float32([0.3, 0.002]).tolist()
    assert words("out/requantized.hex", "i1") == np.load("out/requantized.npy").ravel().tolist()


def test_exports_go_to_a_folder_and_replace_no_input():
    Path("left.hex").write_text("01\n")
    left = {"path": "left.hex", "dtype": "int8", "shape": [1, 1]}
    for output, message in ((None, "Name a folder"), ("p.npy", "Name a folder"), (".", "is also an input")):
        with pytest.raises(TilewrightError, match=message):
            multiply(left, [[2]], output, export="hex")


def test_one_setting_packs_the_exports_and_unpacks_the_claim():
    np.save("w.npy", W[0])
    job = {
        "left": {"fill": "sequence", "shape": [3, 9]},
        "right": "w.npy",
        "words_per_line": 4,
        "until": "replay",
    }
    rows = run_all(made=job | {"export": "hex"}, checked=job | {"claimed": "results/made/product.hex"})
    assert words("results/made/right.hex", "u4") == W[0].view("<u4").ravel().tolist()
    assert rows["checked"]["verified"]


def corners(rows, depth, columns, **left):
    return {"fill": "corners", "shape": [rows, depth], **left}, {"fill": "corners", "shape": [depth, columns]}


def test_corners_reach_the_greatest_and_the_least_sum():
    sums = multiply(*corners(4, 1024, 4)).product
    assert (sums.max(), sums.min()) == (1024 * 128 * 128, -1024 * 128 * 127)
    assert (abs(sums[:2]) > 2**23).all()
    assert multiply(*corners(4, 64, 4, dtype="uint16")).product.min() == -64 * 65535 * 128
    assert multiply(*corners(1, 1, 1)).product.tolist() == [[128 * 128]]


@pytest.mark.parametrize("scale", [2.0**-9, 0.0042, 1.37e-5, np.geomspace(1e-4, 0.02, 8)], ids=range(4))
def test_corners_tell_roundings_apart_at_any_scale(scale):
    operands, bias = corners(8, 1024, 8, zero_point=-128), GENERATOR.integers(-20000, 20000, 8)
    scaling = {"scale": scale, "dtype": "int8", "zero_point": -5, "clamp": [-5, 127], "rounding": "tflite"}
    layer = multiply(*operands, bias=bias, requantize=scaling)
    once = true_requantized(layer.product, scale, -5, (-5, 127), "single")
    assert np.count_nonzero(once != layer.requantized) >= 6


@pytest.mark.parametrize(("scale", "zero_point"), [(0.01, 0), (1.0, 3), (0.01, -128)])
def test_saturated_values_are_counted(scale, zero_point):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 40, 40))
    layer = multiply(a, b, requantize={"scale": scale, "zero_point": zero_point, "dtype": "int8"})
    count = np.isin(layer.requantized, [127] if zero_point == -128 else [-128, 127]).sum()
    assert layer.saturated == count > 0
    assert any(f"{count:,} of 1,600" in warning for warning in layer.warnings) == (count > 1200)
