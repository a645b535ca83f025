import random
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import onnx_models
from support.onnx_models import produced, survives

import tilewright
from tilewright import TilewrightError
from tilewright.allocator.api import check_file
from tilewright.allocator.formats.models.onnx.model import trace
from tilewright.allocator.formats.models.settings import parse_settings
from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.problem import Problem
from tilewright.allocator.solve import solve

OCR = "tile/reference/models/ch_ppocr_mobile_v2.0_cls_infer.onnx"
VOICE = "tile/reference/models/silero_vad_16k_op15.onnx"


def parse(text):
    return onnx_models.parse(text).SerializeToString()


def lifetimes(text, **shapes):
    return {each.label: (each.size, each.first, each.last) for each in trace(parse(text), shapes).tensors}


def aliases(text):
    buffers = trace(parse(text), {}).buffers(64, in_place=True)
    return {each.label: buffers[each.alias.host].label for each in buffers if each.alias}


def test_the_ocr_model(shared, here):
    shapes = {"x": [1, 3, 48, 192]}
    apart = trace((shared / OCR).read_bytes(), shapes).buffers(64, in_place=False)
    assert (len(apart), solve(Problem(tuple(apart)), 5).height) == (240, 485_376)
    answer = tilewright.allocate(shared / OCR, shapes=shapes, in_place=True, output="placed.csv")
    assert answer.height == 331_776
    assert Path("placed.csv").read_text().startswith("id,lower,upper,size,alignment,alias_of,offset\nx,0,")
    assert check_file(read_buffers("placed.csv", 331_776)) == []
    model = read_buffers(shared / OCR, settings=parse_settings(True, shapes))
    assert check_file(model, "placed.csv") == []
    assert check_file(model, solve(Problem(tuple(apart)), 5).addresses) == []
    assert {violation.rule for violation in check_file(model, [0] * 240)} == {"overlap"}


def test_the_ocr_model_runs_in_its_arena(shared):
    model, shape = onnx.load(shared / OCR), (1, 3, 48, 16)
    buffers = trace(model.SerializeToString(), {"x": shape}).buffers(64, in_place=True)
    source = np.random.default_rng(0).random(shape, np.float32)
    values = produced(model, {"x": source})
    assert {each.label: each.size for each in buffers} == {
        each.label: values[each.label].nbytes for each in buffers
    }

    assert survives(model, values, buffers, solve(Problem(tuple(buffers)), 5).addresses)
    assert not survives(model, values, buffers, [0] * len(buffers))


def test_the_voice_model_takes_the_branches_that_its_shapes_decide(shared):
    data, shapes = (shared / VOICE).read_bytes(), {"input": (1, 576), "state": (2, 1, 128)}
    sizes = {each.label: each.size for each in trace(data, shapes).tensors}
    feeds = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()} | {"sr": np.array(16000)}
    values = produced(onnx.load_model_from_string(data), feeds)
    outermost = sizes.keys() & values.keys()
    assert len(outermost) > 30
    assert all(sizes[name] == values[name].nbytes for name in outermost)
    with pytest.raises(TilewrightError, match=r"input \(an input of shape \[batch, sequence\]\) and state"):
        trace(data, {})
    with pytest.raises(TilewrightError, match="makes batch 2, but another input makes it 1"):
        trace(data, shapes | {"state": (2, 2, 128)})


def test_unknown_sizes_are_named_and_can_be_bounded():
    text = "g (float[n] x, float[n] y) => (int64[?, ?] z) { s = Add(x, y) \n i = NonZero(s) \n z = Neg(i) }"
    with pytest.raises(TilewrightError, match=r"for i \(an output of NonZero@1\), nor for 1 later tensor\."):
        lifetimes(text, x=[6])
    assert lifetimes(text, x=[6], i=[1, 5]) == {
        "x": (24, 0, 1),
        "y": (24, 0, 1),
        "s": (24, 1, 2),
        "i": (40, 2, 3),
        "z": (40, 3, 3),
    }
    with pytest.raises(TilewrightError, match=r"no tensor named w\. Its inputs are x and y"):
        lifetimes(text, w=[6])
    with pytest.raises(TilewrightError, match=r"\[2, 5\] does not match the model's \[1, "):
        lifetimes(text, x=[6], i=[2, 5])


def test_a_declared_shape_counts_unless_it_may_be_stale():
    assert lifetimes("g (float[2] x) => (float[7] y) { y = mine.Op(x) }")["y"][0] == 28
    assert lifetimes("g (float[n] x) => (float[n, 2] y) { y = mine.Op(x) }", x=[3])["y"][0] == 24
    assert lifetimes("g (float[n] x) => (float[1] y) { y = Neg(x) }", x=[3])["y"][0] == 12
    with pytest.raises(TilewrightError, match=r"for y \(an output of Op@0\)"):
        lifetimes("g (float[n] x) => (float[1] y) { y = mine.Op(x) }", x=[3])
    with pytest.raises(TilewrightError, match=r"ONNX says: .*[Ii]ncompatible"):
        lifetimes("g (float[2] x, float[3] w) => (float[3] y) { y = Add(x, w) }")


def test_bodies_keep_the_outer_tensors_that_they_read():
    found = lifetimes(
        """g (bool c, float[4] x, float[4] w) => (float[4] y) {
            y = If(c) <then_branch = a () => (float[4] t) { u = Neg(x) \n t = Neg(u) },
                       else_branch = b () => (float[4] t) { t = Neg(w) }> }"""
    )
    assert found["x"] == found["w"] == (16, 0, 7)
    assert (found["y"], found["u"], found["t"], found["t#5"]) == (
        (16, 1, 7),
        (16, 3, 4),
        (16, 4, 4),
        (16, 6, 6),
    )
    loop = """g (int64 n, float[4] x, float[4] w) => (float[4] y) {
        y = Loop(n, , x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] r) {
            u = Add(v, w) \n r = Neg(u) \n on = Identity(go) }> }"""
    assert (lifetimes(loop)["w"], lifetimes(loop)["v"]) == ((16, 0, 6), (16, 2, 5))
    assert aliases(loop) == {}


def test_in_place_never_overwrites_what_is_still_needed():
    def among(outputs, nodes):
        return aliases(f"g (float[4] x, float[1] b) => ({outputs}) {{ {nodes} }}")

    assert among("float[4] y", "v = Identity(x) \n y = Add(b, v)") == {"v": "x", "y": "v"}
    assert among("float[4] y", "v = Identity(x) \n r = Relu(v) \n y = Sub(r, x)") == {"v": "x", "y": "r"}
    assert among("float[4] r, float[4] y", "r = Relu(x) \n y = Neg(r)") == {"r": "x"}
    assert among("float[4] y", "y = Softmax(x)") == among("float[4] y", "y = mine.Relu(x)") == {}


def test_scratch_and_memories(here):
    Path("m.onnx").write_bytes(parse("g (float[64] x) => (float[64] y) { y = Softmax(x) }"))
    memories = [{"name": "fast", "capacity": 512}, {"name": "slow", "capacity": 4096, "cost": 5}]
    answer = tilewright.allocate("m.onnx", memories=memories, scratch={"Softmax": "1KiB"}, output="out.csv")
    assert answer.memories == ["fast", "fast", "slow"]
    assert "scratch:Softmax@0,1,2,1024,64,slow,0" in Path("out.csv").read_text()


def test_the_missing_extra_is_named(here, monkeypatch):
    Path("m.onnx").write_bytes(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }"))
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(TilewrightError, match=r"tilewright\[onnx\]"):
        tilewright.allocate("m.onnx")


def test_an_oversized_model_is_refused(here):
    huge = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1 << 40, 1 << 40])
    onnx.save(helper.make_model(helper.make_graph([], "g", [huge], [huge])), "m.onnx")
    with pytest.raises(TilewrightError, match=r"m\.onnx: its tensors add up to 2\^62"):
        tilewright.allocate("m.onnx")


def test_damage_gives_an_answer_or_a_clear_error():
    data = parse(
        """g (bool c, float[n, 4] x) => (float[?] z) <int64[1] k = {-1}> {
            s = Shape(x) \n p = ReduceProd(s) \n m = Min(p, k) \n f = Reshape(x, m) \n r = Relu(f)
            z = If(c) <then_branch = a () => (float[?] t) { t = Neg(r) },
                       else_branch = b () => (float[?] t) { t = Add(r, f) }> }"""
    )
    assert len(trace(data, {"x": (2, 4)}).tensors) == 10
    chance, refused = random.Random(0), 0
    for _ in range(1000):
        damaged = bytearray(data)
        for _ in range(chance.randint(1, 2)):
            damaged[chance.randrange(len(data))] = chance.choice([0, 1, 127, 255, chance.randrange(256)])
        try:
            timeline = trace(bytes(damaged), {"x": (2, 4)})
        except TilewrightError:
            refused += 1
        else:
            assert all(isinstance(each.label, str) and each.size >= 0 for each in timeline.tensors)
    assert 0 < refused < 1000
