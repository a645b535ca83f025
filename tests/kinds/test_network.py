"""A network as a job, as a command and in Python."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import operators
from support.models import needs_runtime
from support.operators import NETWORK, Case
from support.projects import Project
from support.stages import read, run_all
from typer.testing import CliRunner

import tilewright
from tilewright import TilewrightError, network
from tilewright.commands.app import make_app
from tilewright.kinds.network import evaluation
from tilewright.kinds.table import KINDS
from tilewright.pipeline.audit import audit
from tilewright.pipeline.config.load import ConfigError, parse_jobs

IMAGE = np.random.default_rng(1).integers(-128, 128, (1, 24, 24, 3), np.int8)
JOB = {"network": "net.tflite", "input": "x.npy"}


@pytest.fixture(scope="module")
def golden():
    return network(NETWORK, IMAGE)


@pytest.fixture(autouse=True)
def files(here):
    shutil.copy(NETWORK, "net.tflite")
    np.save("x.npy", IMAGE)
    Path("device").mkdir()


def call(command, code=0):
    result = CliRunner().invoke(
        make_app(["network", "audit"]), ["network", *command.split()], catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in command else result.output


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).glob("[0-9]*/*")}


def saved(net, *outputs):
    Path("own.tflite").write_bytes(net.finish(*outputs))
    return "own.tflite"


def test_the_job_and_the_command_write_the_same_files(golden):
    row = run_all(net=JOB | {"export": ["hex"]})["net"]
    document = call("net.tflite x.npy -o out --export hex --json")
    assert (
        document
        == read("net/network.json")
        == json.loads(Path("out/network.json").read_text())
        == golden.document
    )
    assert contents("out") == contents("results/net/layers")
    assert {path.stem for path in Path("out/000").iterdir()} == {
        *("input", "weights", "bias", "sums", "multiplier", "shift", "output")
    }
    assert np.array_equal(np.load("out/003/input_1.npy"), golden.arrays[2]["output"])
    assert Path("out/000/input.hex").read_text().split() == [
        f"{value:02x}" for value in IMAGE.view("u1").flat
    ]
    assert (row["status"], row["multiply_adds"], row["first_wrong_layer"]) == (
        "ok",
        document["multiply_adds"],
        None,
    )
    assert audit(Path("results"), KINDS).problems == []
    np.save("results/net/layers/000/sums.npy", IMAGE)
    assert "000/sums.npy: does not hold the values" in audit(Path("results"), KINDS).problems[1]


def test_a_layers_files_give_its_output_as_a_single_product(golden):
    arrays, layer = golden.arrays[2], golden.layers[2]
    left = {"values": arrays["input"].reshape(-1, 16), "zero_point": layer["arrays"]["input"]["zero_point"]}
    how = {name: arrays[name] for name in ("multiplier", "shift")} | {
        "dtype": "int8",
        "clamp": layer["clamp"],
    }
    how |= {"rounding": layer["rounding"], "zero_point": layer["arrays"]["output"]["zero_point"]}
    product = tilewright.multiply(
        left, arrays["weights"].reshape(16, 16).T, bias=arrays["bias"], requantize=how
    )
    assert np.array_equal(product.product.ravel(), arrays["sums"].ravel())
    assert np.array_equal(product.requantized.ravel(), arrays["output"].ravel())


def test_costs_are_those_of_the_products_and_of_the_plan(golden):
    fills = {
        side: {"fill": "sequence", "shape": shape} for side, shape in (("left", [144, 9]), ("right", [9, 1]))
    }
    channel = run_all(channel=fills | {"until": "allocate"})["channel"]
    depthwise = golden.layers[1]
    assert (depthwise["multiply_adds"], depthwise["energy_fj"]) == (
        16 * 144 * 9,
        16 * channel["placed_energy_fj"],
    )
    assert [layer["live_bytes"] for layer in golden.layers[:4]] == [1728 + 2304, 2 * 2304, 3 * 2304, 3 * 2304]
    assert golden.height == tilewright.allocate(NETWORK).height
    assert [layer["index"] for layer in golden.layers if layer["replayed"]] == [0, 1, 2, 6]


def test_a_faulty_kernel_publishes_nothing(monkeypatch):
    monkeypatch.setattr(evaluation, "matmul", lambda *args, **more: tilewright.matmul(*args, **more) | 1)
    assert "layer 0 (CONV_2D): replay disagrees" in call("net.tflite -o out", code=1)
    assert not Path("out").exists()


@pytest.mark.parametrize("words", [1, 16])
def test_our_exports_pass_as_dumps_and_inputs(words):
    call(f"net.tflite -o out --export hex --export raw --export csv --words-per-line {words}")
    for index, name in enumerate(["0.npy", "001.hex", "2.raw", "03.csv", "4.hex", "5.raw", "6.hex"]):
        shutil.copy(f"out/{index:03}/output{Path(name).suffix}", f"device/{name}")
    Path("device/notes.txt").touch()
    shutil.copytree("out/007", "device/007")
    document = call(f"net.tflite out/000/input.hex --dumps device --words-per-line {words} --json")
    assert [layer["matches"] for layer in document["layers"]] == [*[True] * 7, None]
    assert document["warnings"] == ["not read as dumps, whose names are like 7.npy: 007/, notes.txt"]


def test_only_the_faulty_layer_is_blamed_though_all_after_it_differ(golden):
    device = network(NETWORK, IMAGE, rounding={"DEPTHWISE_CONV_2D": "single"}).arrays
    assert not np.array_equal(device[3]["output"], golden.arrays[3]["output"])
    for index, arrays in enumerate(device):
        np.save(f"device/{index}.npy", arrays["output"])
    document = call("net.tflite x.npy --dumps device -o out --json", code=1)
    assert document["first_wrong_layer"] == 1
    assert document["layers"][1]["diagnosis"].items() >= {"cause": "rounding", "rounding": "single"}.items()
    assert [layer["index"] for layer in document["layers"] if not layer["matches"]] == [1]
    assert np.array_equal(np.load("out/003/output.npy"), golden.arrays[3]["output"])
    call("net.tflite x.npy --dumps device --rounding DEPTHWISE_CONV_2D=single")

    row = run_all(net=JOB | {"dumps": "device"})["net"]
    assert (row["status"], row["first_wrong_layer"], row["result"]) == ("failed", 1, "net/network.json")
    assert "first wrong layer: 1" in Path("results/report.html").read_text()
    assert audit(Path("results"), KINDS).problems == []


def test_a_fault_is_placed_in_rows_columns_and_channels(golden):
    dump = golden.arrays[3]["output"].copy()
    dump[0, 2:4, 11, 1::4] ^= 0x55
    result = network(NETWORK, IMAGE, dumps={0: golden.arrays[0]["output"], 3: dump})
    layer = result.layers[3]
    assert (bool(result), layer["mismatch_count"], layer["first_mismatches"][0]["position"]) == (
        False,
        8,
        [0, 2, 11, 1],
    )
    assert "rows 2 to 3; column 11; channels 1, 5 and so on up to 13 (a stride of 4)" in result.message
    assert layer["diagnosis"]["undumped_layers"] == [1, 2]


def diagnosis_of(model, inputs, index, dump):
    return network(model, inputs, dumps={index: dump}).layers[index]["diagnosis"]


def test_a_convolution_that_is_padded_wrongly(golden):
    """Layer 0 has 3×3 filters and a stride of 2, so that it has one line of padding, after the image."""
    arrays, layer = golden.arrays[0], golden.layers[0]
    zero, weights = layer["arrays"]["input"]["zero_point"], arrays["weights"].reshape(16, -1).T
    how = {name: arrays[name] for name in ("multiplier", "shift")} | {
        "dtype": "int8",
        "clamp": layer["clamp"],
    }
    how["zero_point"] = layer["arrays"]["output"]["zero_point"]

    def device(margins, fill, used_zero=zero):
        image = np.pad(IMAGE[0], [margins, margins, (0, 0)], constant_values=fill)
        patches = [image[y : y + 3, x : x + 3].ravel() for y in range(0, 24, 2) for x in range(0, 24, 2)]
        left = {"values": np.array(patches), "zero_point": used_zero}
        return tilewright.multiply(left, weights, bias=arrays["bias"], requantize=how).requantized

    assert network(NETWORK, IMAGE, dumps={0: device((0, 1), zero)})
    for dump, cause, sentence in [
        (device((0, 1), 0), "padding", "padded with 0, and not with its zero point of -10"),
        (device((1, 0), zero), "padding", "padded with the larger half first"),
        (device((0, 1), zero, 0), "zero-point", "The dump is what comes of an input zero point of 0."),
    ]:
        found = diagnosis_of(NETWORK, IMAGE, 0, dump)
        assert (found["cause"], sentence in found["lines"][0]) == (cause, True)


@needs_runtime
def test_a_rounding_or_a_clamp_outside_the_products():
    def model(activation):
        net = Case("int8", 1)
        inputs = [net.input([40, 50], scale=0.125) for _ in range(2)]
        output = net.tensor([40, 50], scale=0.7)
        return saved(net, net.apply("MUL", inputs, output, "MulOptions", fusedActivationFunction=activation))

    unclamped = network(model(0)).arrays[0]["output"]
    single = network(model(1), rounding={"MUL": "single"}).arrays[0]["output"]
    assert diagnosis_of(model(1), None, 0, unclamped)["cause"] == "activation"
    assert diagnosis_of(model(1), None, 0, single)["rounding"] == "single"


def test_dumps_take_the_options_that_messages_advise(golden):
    words = golden.arrays[2]["output"].view("u1").reshape(-1, 2)
    Path("device/2.mem").write_text("".join(f"{high:08b}{low:08b}\n" for low, high in words))
    assert "Set `format: memb`" in call("net.tflite x.npy --dumps device --words-per-line 2", code=2)
    dumps = {"path": "device", "format": "memb", "words_per_line": 2}
    assert run_all(net=JOB | {"dumps": dumps})["net"]["verified"]
    document = call(f"net.tflite x.npy --dumps {json.dumps(dumps, separators=(',', ':'))} --json")
    assert document == read("net/network.json") == network(NETWORK, IMAGE, dumps=dumps).document


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dumps": {"2": IMAGE}}, "there is no layer '2'"),
        ({"dumps": [1]}, "dumps: .*the path of a folder"),
        ({"rounding": "single"}, "rounding: .*such as {CONV_2D: single}"),
    ],
)
def test_bad_keywords(settings, message):
    with pytest.raises(TilewrightError, match=message):
        network(NETWORK, **settings)


def test_undefined_words_are_wrong_elements():
    call("net.tflite x.npy -o out --export hex")
    words = Path("out/006/output.hex").read_text().split()
    Path("device/6.hex").write_text("\n".join([*words[:8], "xx", "xx"]))
    shutil.copy("out/007/output.npy", "device/7.npy")
    *_, wrong, after = call("net.tflite x.npy --dumps device --json", code=1)["layers"]
    assert (wrong["diagnosis"]["channels"]["ranges"], wrong["first_mismatches"][0]["found"]) == (
        [[8, 10]],
        None,
    )
    assert (wrong["diagnosis"]["cause"], after["matches"]) == ("undefined", True)
    Path("device/6.hex").write_text("x\n" * 10)
    assert "x or z bits in 10 elements" in call("net.tflite x.npy --dumps device", code=1)


@needs_runtime
@pytest.mark.parametrize("suffix", ["npy", "hex", "raw", "csv"])
def test_floats_at_both_ends_and_several_inputs(suffix):
    net = Case("int8", 1)
    first = net.apply("QUANTIZE", [net.input([3, 5], "float32")], [3, 5])
    difference = net.apply("SUB", [first, net.input([5])], [3, 5], "SubOptions")
    model = saved(net, net.apply("DEQUANTIZE", [difference], net.tensor([3, 5], "float32")))
    call(f"{model} -o out --export hex --export raw --export csv")
    assert len(np.unique(np.load("out/000/output.npy"))) > 10
    shutil.copy(f"out/002/output.{suffix}", f"device/2.{suffix}")
    inputs = [f"out/000/input.{suffix}", f"out/001/input_1.{suffix}"]
    assert run_all(net={"network": model, "input": inputs, "dumps": "device"})["net"]["verified"]
    assert "has 2 inputs, not 1. Give one for each, in this order: t0, t2" in call(
        f"{model} {inputs[0]}", code=2
    )


@needs_runtime
def test_int4_weights_are_exported_as_nibbles():
    net = Case("int8", 1)
    weights = network(saved(net, operators.dense(net, "int4")), output="out", export="hex").arrays[0][
        "weights"
    ]
    assert Path("out/000/weights.hex").read_text().split() == [f"{value & 15:x}" for value in weights.flat]


@needs_runtime
def test_an_operator_without_a_rule():
    net = Case("int8", 1)
    middle = net.apply("TANH", [net.dense(net.input([1, 4]), 4)], [1, 4])
    model = saved(net, net.apply("ARG_MAX", [net.dense(middle, 3)], net.tensor([1], "int32")))
    assert "TANH (layer 1); ARG_MAX (layer 3). To go on" in call(f"{model} -o out", code=2)
    assert not Path("out").exists()
    np.save("device/1.npy", [[1, 2, 3, 4]])
    assert "Warning: not computed, and so not checked: TANH" in call(f"{model} -o out --dumps device")
    assert np.load("out/002/input.npy").tolist() == [[1, 2, 3, 4]]
    assert sorted(path.name for path in Path("out").glob("0*")) == ["000", "002"]


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("x.npy", IMAGE / 7, r"x.npy, .*is not a whole number. Give int8 values: .* / 0.05\d*\) − 10"),
        ("x.npy", IMAGE.view("u1"), r"x.npy, .*is not a value of int8"),
        ("x.npy", IMAGE.transpose(0, 3, 1, 2), "Transpose it, so that channels come last"),
        ("x.npy", IMAGE[:, 1:], "is 1×23×24×3, but the model's tensor is 1×24×24×3"),
        ("device/8.npy", [1], "there is no layer 8"),
        ("device/07.npy", [1], "7.npy: is a dump of the same layer as 07.npy"),
        ("device/6.npy", [1], "6.npy: is a vector of 1, but"),
        ("device/6_1.npy", [1], "has no such output"),
    ],
)
def test_bad_tensors_are_named(name, values, message):
    np.save("device/7.npy", np.zeros(10))
    np.save(name, values)
    with pytest.raises(TilewrightError, match=message):
        network("net.tflite", "x.npy", dumps="device")


@pytest.mark.parametrize(
    "values", [IMAGE[0], IMAGE.ravel(), IMAGE.reshape(-1, 3).astype(float), IMAGE.tolist()]
)
def test_an_input_may_merge_its_axes(golden, values):
    assert network(NETWORK, values).document == golden.document


@pytest.mark.parametrize(
    "described",
    [{"path": "two.npz", "array": "image"}, {"path": "x.dat", "dtype": ">i2", "shape": [24, 24, 3]}],
)
def test_an_input_takes_a_matrixs_options(golden, described):
    np.savez("two.npz", other=-IMAGE, image=IMAGE)
    IMAGE.astype(">i2").tofile("x.dat")
    run_all(net=JOB | {"input": described})
    assert read("net/network.json") == network(NETWORK, described).document == golden.document
    assert call(f"net.tflite {json.dumps(described, separators=(',', ':'))} --json") == golden.document
    with pytest.raises(TilewrightError, match=r"aray: unknown key\. Did you mean `array`"):
        network(NETWORK, described | {"aray": "image"})


def test_an_inputs_options_are_in_the_key():
    np.savez("two.npz", other=-IMAGE, image=IMAGE)
    keys = set()
    for name in ("image", "other"):
        run_all(net=JOB | {"input": {"path": "two.npz", "array": name}})
        keys.add(read("net/network.receipt.json")["key"])
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("x.npy", "is not a .tflite model"),
        ("net.tflite --dumps device", "holds no dumps"),
        ("net.tflite --dumps x.npy", "is not a folder"),
        ("net.tflite -o x.npy", "is not a folder"),
        ("net.tflite --runtime xnnpack", "Give one of: tflite-micro, litert-reference"),
        ("net.tflite --rounding CONV2D=single", "rounding.CONV2D: unknown key. Use one of: CONV_2D,"),
        ("net.tflite --rounding single", "as in CONV_2D=single"),
        ("net.tflite --export hex", "export: has nowhere to write"),
    ],
)
def test_bad_usage(command, message):
    assert message in call(command, code=2)


@pytest.mark.filterwarnings("ignore:not computed")
def test_a_damaged_model_never_gives_a_traceback():
    random, data, refused = np.random.default_rng(2), np.frombuffer(NETWORK.read_bytes(), np.uint8), 0
    for _ in range(120):
        damaged = data.copy()
        damaged[random.integers(8, len(data), 2)] = random.choice([0, 1, 2, 3, 127, 255], 2)
        damaged.tofile("damaged.tflite")
        try:
            network("damaged.tflite")
        except TilewrightError as error:
            refused += str(error).startswith("damaged.tflite")
    assert refused > 15


def test_a_folder_loses_an_earlier_runs_files_and_keeps_the_users():
    call("net.tflite -o out --export hex")
    Path("out/007/notes.txt").write_text("mine")
    call("net.tflite out/000/input.npy -o out")
    with pytest.raises(TilewrightError, match="is an input, which this run would replace"):
        network(NETWORK, IMAGE, "out", dumps={0: "out/000/output.npy"})
    call(f"{NETWORK.with_stem('model')} -o out")
    assert sorted(path.name for path in Path("out").glob("0*")) == ["000", "001", "002", "003", "007"]
    assert [path.name for path in Path("out").glob("*/*") if path.suffix != ".npy"] == ["notes.txt"]
    Path("out/007/output.npy").write_text("mine too")
    before = contents("out")
    assert "007/output.npy: would be replaced" in call("net.tflite -o out", code=2)
    assert contents("out") == before


@pytest.mark.parametrize("dumps", [".", "results/net", "results/net/layers/000"])
def test_dumps_cannot_lie_among_the_results(dumps):
    Path("results/net/layers/000").mkdir(parents=True)
    with pytest.raises(ConfigError, match="holds files that a run replaces"):
        parse_jobs({"jobs": {"net": JOB | {"dumps": dumps}}}, KINDS)


@pytest.mark.slow
def test_the_workflow_follows_the_dumps_and_the_layers_files(here, golden):
    project = Project(here)
    weights = "results/net/layers/006/weights.npy"
    gram = {"left": weights, "right": {"path": weights, "transpose": True}, "until": "gemm"}
    project.configure(net=JOB | {"dumps": "device"}, gram=gram)
    np.save("device/1.npy", golden.arrays[1]["output"])
    assert project.run() == {"net/manifest", "net/network", "gram/manifest", "gram/gemm"}
    assert project.run("results/net/layers/007/output.npy") == set()
    assert audit(here / "results", KINDS).problems == []
    Path("device/1.npy").rename("device/2.npy")
    project.run(ok=False)
    assert project.summary()["net"]["first_wrong_layer"] == 2
    project.run("--delete-all-output")
    assert not list(here.glob("results/net/layers/*/*"))
