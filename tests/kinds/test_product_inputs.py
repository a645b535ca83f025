"""A product's inputs are read in one way, and any other that is likely is named."""

import numpy as np
import pytest

import tilewright
from tilewright import TilewrightError

LEFT, RIGHT = np.array([[1, 2], [3, 4]]), np.array([[5, 6], [7, 8]])


@pytest.mark.parametrize("arithmetic", ["int32", "int64", "exact"])
def test_an_overflowed_register_is_wrong(tmp_path, arithmetic):
    (dump := tmp_path / "dump.hex").write_text("895440\n84c060\n")
    answer = tilewright.verify([[3000]], [[3000, 2900]], dump, arithmetic=arithmetic)
    assert not answer
    assert "24 bits wide and signed" in answer.warnings[0]
    assert "`dtype: uint24`" in answer.message
    assert "overflowed 24 bits" in answer.message
    assert tilewright.verify(
        [[3000]], [[3000, 2900]], {"path": dump, "dtype": "uint24"}, arithmetic=arithmetic
    )
    dump.write_text("f02000\n")
    assert tilewright.verify([[-1016]], [[1024]], dump, arithmetic=arithmetic)


@pytest.mark.parametrize(
    ("name", "content", "product", "dtype"),
    [
        ("dump.hex", b"3fffe\n1ffff\n", [-2, 2**17 - 1], "int18"),
        ("dump.hex", b"f02000\n10\n", [-1040384, 16], "int24"),
        ("dump.raw", b"\xc8\x07", [200, 7], "uint8"),
        ("dump.hex", b"c8\n96\n", [200, -106], None),
        ("dump.hex", b"ffffffc8\n00000007\n", [200, 7], None),
    ],
)
def test_another_dtype_is_named_only_if_all_would_match(tmp_path, name, content, product, dtype):
    (dump := tmp_path / name).write_bytes(content)
    answer = tilewright.verify([[1]], [product], dump)
    assert not answer
    assert (f"`dtype: {dtype}`" in answer.message) if dtype else ("`dtype:" not in answer.message)
    if dtype:
        assert tilewright.verify([[1]], [product], {"path": dump, "dtype": dtype})


@pytest.mark.parametrize(
    "changes",
    [
        {"bias": [[1], [2]]},
        {"bias": [[[1], [2]]]},
        {"requantize": {"scale": [[1.0], [2.0]], "dtype": "int8"}},
        {"left": {"values": LEFT, "zero_point": [[1, 2]]}},
        {"right": {"values": RIGHT, "zero_point": [[1], [2]]}},
        {"left": {"values": LEFT, "zero_point": [[1, 2]]}, "right": RIGHT[:, :1]},
    ],
)
def test_a_parameter_along_the_other_axis_is_refused(changes):
    with pytest.raises(TilewrightError, match="Give a vector, or a shape that broadcasts to"):
        tilewright.multiply(**{"left": LEFT, "right": RIGHT} | changes)


def test_parameters_that_have_one_meaning_keep_it(tmp_path):
    (column := tmp_path / "column.csv").write_text("1\n2\n")
    (row := tmp_path / "row.csv").write_text("1,2\n")
    expected = (LEFT - [[1], [2]]) @ RIGHT + [1, 2]
    for zero_point, bias in (([1, 2], [1, 2]), ([[1], [2]], [[1, 2]]), (row, column)):
        answer = tilewright.multiply({"values": LEFT, "zero_point": zero_point}, RIGHT, bias=bias)
        assert np.array_equal(answer.product, expected)
    assert np.array_equal(tilewright.multiply(LEFT[:1], RIGHT, bias=[[1], [2]]).product, [[20, 24]])


def test_a_modulus_reduces_integers_up_to_the_limit():
    answer = tilewright.multiply([[2**2200, 1 - 10**4000]], [[3], [1]], modulus=251)
    assert answer.product.tolist() == [[(3 * 2**2200 + 1 - 10**4000) % 251]]
    with pytest.raises(TilewrightError, match=r"left, row 0, column 1 .* 4,000 digits.* Reduce it first.$"):
        tilewright.multiply([[1, 10**4000]], [[3], [1]], modulus=251)


@pytest.mark.parametrize("stack", [2**24, 2**31])
def test_a_result_too_large_to_hold(stack):
    left, right = (np.broadcast_to(np.int32(1), shape) for shape in ((stack, 1, 1, 1), (1, stack, 1, 1)))
    with pytest.raises(TilewrightError, match=f"is {stack}×{stack}×1×1, .* not enough memory") as caught:
        tilewright.matmul(left, right)
    assert isinstance(caught.value, MemoryError)
