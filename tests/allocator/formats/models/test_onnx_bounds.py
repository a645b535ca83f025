"""Shapes that the data decides: a plan must hold for every run of onnxruntime."""

import random

import numpy as np
import pytest
from support.onnx_models import parse, produced, sizes, survives

from tilewright import TilewrightError
from tilewright.allocator.formats.models.onnx.model import trace
from tilewright.allocator.problem import Problem
from tilewright.allocator.solve import solve

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64[1] at0 = {0}, int64[1] at1 = {1}, int64[1] two = {2},
    int64[1] five = {5}, int64[1] less = {-1}, int64[1] back = {-3}, int64[1] end = {9223372036854775807}>"""


def after_nonzero(nodes, length=8):
    """`picked` has the `n` elements of `x` that are not zero."""
    return parse(
        f"""g (float[{length}] x) => (y) {CONSTANTS} {{
            idx = NonZero(x) \n flat = Squeeze(idx, at0) \n picked = Gather(x, flat) \n n = Shape(picked)
            {nodes} }}""",
        version=18,
    )


def with_nonzeros(count, length=8):
    return {"x": np.float32(np.arange(1, length + 1) * (np.arange(length) < count))}


def test_a_bound_decides_no_branch():
    model = after_nonzero(
        """kept = Neg(x) \n count = Size(idx) \n none = Equal(count, zero)
        y = If(none) <then_branch = a () => (t) { t = Neg(kept) },
                      else_branch = b () => (e) { e = Neg(picked) }>"""
    )
    found = {each.label: each for each in trace(model.SerializeToString(), {"idx": (1, 5)}).tensors}
    assert found["kept"].last == found["picked"].last == found["y"].last
    assert [found[name].size for name in "tey"] == [32, 20, 32]
    assert [produced(model, with_nonzeros(count))["y"].nbytes for count in (0, 5)] == [32, 20]


def test_the_rest_after_a_bounded_length_may_be_everything():
    model = after_nonzero("y = Slice(x, n, end)", 1024)
    assert sizes(model, idx=(1, 1024))["y"] == produced(model, with_nonzeros(0, 1024))["y"].nbytes == 4096


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice(x, at0, n)",
        "y = Slice(picked, back, five)",
        "y = Slice(picked, at1, less)",
        "y = Slice(picked, less, back, at0, less) \n z = Neg(y)",
        "m = Sub(five, n) \n k = Max(m, at0) \n y = ConstantOfShape(k)",
        "s = Concat <axis = 0> (n, two) \n c = ConstantOfShape(s) \n"
        "t = Concat <axis = 0> (n, less) \n y = Reshape(c, t)",
        "s = Concat <axis = 0> (two, n) \n e = Equal(s, less) \n"
        "w = Where(e, at1, s) \n y = Expand(picked, w)",
        "k = Squeeze(n) \n y = Range(zero, k, one)",
        "k = Squeeze(n) \n f = Squeeze(five) \n y = Range(k, f, one)",
        "y = Tile(x, n)",
        "k = Min(n, two) \n y, places = TopK(picked, k)",
        "f = Cast <to = 1> (n) \n h = Add(f, f) \n k = Cast <to = 7> (h) \n y = ConstantOfShape(k)",
        "y = Concat <axis = 0> (picked, x, picked)",
    ],
)
def test_a_bound_is_reached_and_never_passed(nodes):
    model = after_nonzero(nodes)
    runs = [produced(model, with_nonzeros(count)) for count in range(1 if "Reshape" in nodes else 0, 7)]
    planned = sizes(model, idx=(1, 6))
    most = {name: max(run[name].nbytes for run in runs) for name in planned}
    assert all(planned[name] >= most[name] for name in planned)
    assert planned["y"] == most["y"] or "less, back" in nodes


def test_random_programs_fit_their_arena_in_every_run():
    chance = random.Random(0)
    for _ in range(25):
        vectors, lengths, nodes = ["x", "picked"], ["n", "n", "two", "five", "back"], []
        for step in range(8):
            a, b, i, j = (*chance.choices(vectors, k=2), *chance.choices(lengths, k=2))
            vector = [
                f"Slice({a}, {i}, {j})",
                f"Slice({a}, {i}, end)",
                f"Concat <axis = 0> ({a}, {b})",
                f"Neg({a})",
            ]
            length = [f"Shape({a})", f"Sub({i}, {j})", f"Mul({i}, {j})", f"Div({i}, two)", f"Mod({i}, five)"]
            nodes += [f"v{step} = {chance.choice(vector)}", f"l{step} = {chance.choice(length)}"]
            vectors.append(f"v{step}")
            lengths.append(f"l{step}")
        model = after_nonzero("\n".join([*nodes, f"y = Concat <axis = 0> ({', '.join(vectors[-3:])})"]))
        buffers = trace(model.SerializeToString(), {"idx": (1, 6)}).buffers(1, in_place=True)
        addresses = solve(Problem(tuple(buffers)), 0).addresses
        for count in (0, 1, 3, 6):
            values = produced(model, with_nonzeros(count))
            assert all(each.size >= values[each.label].nbytes for each in buffers), nodes
            assert survives(model, values, buffers, addresses), nodes


def test_an_input_that_may_be_broadcast_is_not_overwritten():
    timeline = trace(after_nonzero("y = Add(picked, x)").SerializeToString(), {"idx": (1, 8)})
    buffers = timeline.buffers(64, in_place=True)
    assert buffers[buffers[-1].alias.host].label == "x"


def test_the_shape_of_one_run_is_no_bound():
    text = "g (float[8] x) => (int64[1, {}] y) {{ y = NonZero(x) }}"
    with pytest.raises(TilewrightError, match=r"for y \(an output of NonZero@0\)"):
        sizes(parse(text.format(3)))
    assert sizes(parse(text.format("found")), found=[5])["y"] == 40


def test_a_symbol_that_no_input_has_is_a_bound():
    model = parse(
        """g (float[8] x) => (int64[1, found] idx, y) <int64[1] end = {8}> {
            idx = NonZero(x) \n n = Shape <start = 1> (idx) \n y = Slice(x, n, end) }"""
    )
    assert sizes(model, found=[8])["y"] == 32


def test_a_value_that_grows_in_a_loop_needs_its_largest_shape():
    model = parse(
        """g (float[2] x) => (y) <int64 k = {3}> {
            y = Loop(k, , x) <body = b (int64 i, bool go, float[?] v) => (bool on, r) {
                r = Concat <axis = 0> (v, x) \n on = Identity(go) }> }"""
    )
    with pytest.raises(TilewrightError, match=r"for v \(which a turn of b changes to \[4\]\)"):
        sizes(model)
    assert sizes(model, v=[6])["y"] == produced(model, {"x": np.ones(2, np.float32)})["y"].nbytes == 32


DEFAULT = "g (float[1] x, int64[1] wanted) => (float[2] y) <int64[1] wanted = {2}> { y = Expand(x, wanted) }"


def test_an_initializer_that_is_an_input_decides_no_shape():
    model = parse(DEFAULT)
    assert produced(model, {"x": np.ones(1, np.float32), "wanted": np.int64([9])})["y"].nbytes == 36
    with pytest.raises(
        TilewrightError, match="wanted is also an input, so its initializer is only a default"
    ):
        sizes(model)
    assert sizes(model, y=[9]) == {"x": 4, "y": 36}
    assert sizes(parse(DEFAULT, version=8, ir_version=3)) == {"x": 4, "y": 8}


def test_what_follows_from_a_default_has_a_row():
    text = "g (float[{}] w) => (y) <float[2] w = {{1, 2}}> {{ y = Neg(w) }}"
    timeline = trace(parse(text.format(2)).SerializeToString(), {})
    assert [each.label for each in timeline.tensors] == ["y"]
    assert "also inputs have no rows, like other weights: w." in timeline.notes[0]
    assert sizes(parse(text.format(2)), w=[2]) == {"w": 8, "y": 8}
    assert sizes(parse(text.format("n")), n=[7]) == {"w": 28, "y": 28}
