"""ONNX models as exporters and quantizers ship them, through the command, Python and a job."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization
from support.onnx_models import assert_exact, parse, produced, session_of, sizes
from support.stages import prepare, read, run_all
from typer.testing import CliRunner

import tilewright
from tilewright import TilewrightError
from tilewright.allocator.formats.models.onnx.external import data_files
from tilewright.allocator.formats.models.onnx.model import trace
from tilewright.commands.app import make_app
from tilewright.pipeline.inputs import hash_inputs

pytestmark = pytest.mark.usefixtures("here")

IMAGE = {"x": np.random.default_rng(0).normal(size=(1, 3, 16, 16)).astype(np.float32)}


def quantized(form):
    model = parse(
        """g (float[1, 3, 16, 16] x) => (float[1, 10] y) {
            c = Conv <pads = [1, 1, 1, 1]> (x, w1) \n r = Relu(c) \n d = Conv(r, w2) \n s = Sigmoid(d)
            m = Mul(d, s) \n a = Add(m, r) \n j = Concat <axis = 1> (a, r)
            p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (j) \n g = GlobalAveragePool(p)
            f = Flatten(g) \n e = Erf(f) \n l = Gemm(e, w3, b3) \n y = Softmax(l) }"""
    )
    for name, shape in {"w1": (8, 3, 3, 3), "w2": (8, 8, 1, 1), "w3": (16, 10), "b3": (10,)}.items():
        weights = np.random.default_rng(1).normal(size=shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    onnx.save(model, "floats.onnx")
    samples = iter([IMAGE])
    reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
    quantization.quantize_static(
        "floats.onnx", "m.onnx", reader, form, activation_type=quantization.QuantType.QUInt8
    )
    return onnx.load("m.onnx")


def test_a_model_of_quantized_operators():
    model = quantized(quantization.QuantFormat.QOperator)
    del model.graph.value_info[:]
    assert {"QLinearAdd", "QLinearConcat", "QGemm"} <= {node.op_type for node in model.graph.node}
    assert_exact(model, IMAGE)


def test_a_fused_plan_holds_the_graph_that_onnxruntime_runs():
    model = quantized(quantization.QuantFormat.QDQ)
    assert_exact(model, IMAGE)
    session_of(model, "fused.onnx")
    fused = onnx.load("fused.onnx")
    values = produced(fused, IMAGE)
    planned = sizes(model, fuse_qdq=True)
    assert planned.keys() >= values.keys() - {"p", "f"}
    assert all(planned[name] == values[name].nbytes for name in planned.keys() & values.keys())
    assert planned["e"] == 64  # Erf has no integer form.
    assert max(planned.values()) * 4 == max(sizes(model).values())


def test_a_fused_operator_reads_and_writes_at_its_own_step():
    text = """g (uint8[64] x) => (uint8[64] q, float[64] other) <float s = {0.5}, uint8 z = {0}> {
        d = DequantizeLinear(x, s, z) \n shared = DequantizeLinear(x, s, z) \n a = Add(d, shared)
        other = Erf(shared) \n r = Relu(a) \n q = QuantizeLinear(r, s, z) }"""
    timeline = trace(parse(text).SerializeToString(), {}, {}, True)
    found = {each.label: (each.size, each.first, each.last) for each in timeline.tensors}
    assert found == {"x": (64, 0, 3), "shared": (256, 2, 4), "other": (256, 4, 6), "q": (64, 3, 6)}
    assert [each.alias is not None for each in timeline.buffers(64, in_place=True)] == [
        False,
        False,
        True,
        True,
    ]
    assert "a" in sizes(parse(text.replace("float[64] other", "float[64] a")), fuse_qdq=True)


def test_fuse_qdq_in_the_command_python_and_a_job():
    quantized(quantization.QuantFormat.QDQ)
    with pytest.warns(UserWarning, match=r"set fuse_qdq \(--fuse-qdq\)"):
        written = tilewright.allocate("m.onnx")
    result = CliRunner().invoke(make_app(), ["allocate", "m.onnx", "--fuse-qdq", "--json"])
    fused = json.loads(result.stdout)
    assert fused["height"] * 3 < written.height
    run_all(job={"buffers": "m.onnx", "fuse_qdq": True})
    assert read("job/allocation.json") == fused


def save_with_data_file(length):
    model = parse("g (float[1] x) => (y) { y = Expand(x, wanted) }")
    model.graph.initializer.append(numpy_helper.from_array(np.int64([length]), "wanted"))
    Path("m.data").unlink(missing_ok=True)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)


def test_a_shape_in_a_data_file_is_part_of_the_jobs_key():
    def key():
        workspace, [task] = prepare(job={"buffers": "m.onnx"})
        return task.keys(hash_inputs(task.job, workspace))["allocate"]

    save_with_data_file(100)
    model, first = Path("m.onnx").read_bytes(), key()
    assert run_all(job={"buffers": "m.onnx"})["job"]["height"] >= 400
    assert read("job/allocate.receipt.json")["key"] == first
    save_with_data_file(200)
    assert Path("m.onnx").read_bytes() == model
    second = key()
    Path("m.data").unlink()
    assert len({first, second, key()}) == 3


def test_a_data_file_is_never_the_output():
    save_with_data_file(100)
    with pytest.raises(TilewrightError, match="is also an input"):
        tilewright.allocate("m.onnx", output="m.data")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "not in the model's folder"),
        (b"1234", "too short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
    ],
)
def test_a_faulty_data_file_is_named(content, complaint):
    save_with_data_file(100)
    Path("m.data").unlink() if content is None else Path("m.data").write_bytes(content)
    with pytest.raises(TilewrightError, match=f"wanted is in m.data, which is {complaint}"):
        trace(Path("m.onnx").read_bytes(), {}, data_files(Path("m.onnx")))


def test_no_file_outside_the_models_folder_is_read():
    save_with_data_file(100)
    model = onnx.load("m.onnx", load_external_data=False)
    Path("inner").mkdir()
    for location in ("../m.data", str(Path("m.data").absolute())):
        model.graph.initializer[0].external_data[0].value = location
        Path("inner/m.onnx").write_bytes(model.SerializeToString())
        assert data_files(Path("inner/m.onnx")) == {}


SYMBOLS = """g (float[batch, sequence] a, float[batch, sequence] b, float[batch, "sequence + past"] mask,
    float[past] cache, float[count] count) => (y) { y = Neg(a) }"""


def test_a_symbol_is_set_once():
    model, given = parse(SYMBOLS), {"batch": [2], "sequence": [8], "past": [3], "count": [5]}
    assert sizes(model, **given) == {"a": 64, "b": 64, "mask": 88, "cache": 12, "count": 20, "y": 64}
    assert sizes(model, **given, b=[1, 3])["b"] == 12
    with pytest.raises(TilewrightError, match=r"\(--shape sequence=N --shape past=N\)"):
        sizes(model, batch=[2])
    with pytest.raises(TilewrightError, match=r"no tensor named seqence\. .* symbols include .*sequence"):
        sizes(model, seqence=[2])
    with pytest.raises(TilewrightError, match="batch: is a symbol, which stands for one length"):
        sizes(model, batch=[2, 2])


def test_a_tensors_name_wins_over_a_symbol():
    model = parse("g (float[n] x, float[?, ?] n) => (y) { y = Neg(x) }")
    assert sizes(model, n=[2, 3], x=[4]) == {"x": 16, "n": 24, "y": 16}


def test_a_symbol_in_a_job():
    onnx.save(parse("g (float[n] x, float[n] w) => (y) { y = Add(x, w) }"), "m.onnx")
    assert run_all(job={"buffers": "m.onnx", "shapes": {"n": 16}})["job"]["height"] == 192


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("g (seq(float[2]) y) => (n) { n = SequenceLength(y) }", r"y \(an input\) is of sequence type"),
        ("g (float[2] x) => (y) { y = SplitToSequence(x) }", r"SplitToSequence@0\) is of sequence type"),
        ("g (float[2] x) => (seq(map(int64, float)) y) { y = mine.Op(x) }", "is of sequence type"),
        ("g (float[2] x) => (y) { y = Optional(x) }", "is of optional type"),
        ("g (float[2] x) => (y) { y = Cast <to = 8> (x) }", "is of string type"),
    ],
)
def test_a_type_without_a_size_is_refused_as_such(text, complaint):
    for shapes in ({}, {"y": [2]}):
        with pytest.raises(TilewrightError, match=complaint):
            sizes(parse(text), **shapes)
