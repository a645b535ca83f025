import numpy as np
import pytest
from support.products import operands, random_matrix, true_product

import tilewright
from tilewright import TilewrightError


def test_sums_wrap_as_in_the_worked_example():
    product = tilewright.matmul([[2147483647, -2147483648], [65536, -7]], [[3, -1], [65536, 1]])
    assert product.dtype == np.int32
    assert product.tolist() == [[2147483645, 1], [-262144, -65543]]


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@pytest.mark.parametrize(
    "shape", [(301, 299, 303), (3, 56, 100_003), (1, 3001, 3001), (3001, 3001, 1), (17, 100_001, 19)]
)
def test_the_result_does_not_depend_on_threads(shape, threads):
    left, right = operands(shape)
    assert np.array_equal(tilewright.matmul(left, right, threads), true_product(left, right))


@pytest.mark.parametrize("bits", [31, 15, 7])
def test_a_product_large_enough_for_strassen(bits):
    left, right = operands((1703, 1705, 1707), bits)
    probes = random_matrix(9, 1707, 32)  # Each misses a wrong product with probability 1/2 at most.
    assert np.array_equal(
        true_product(tilewright.matmul(left, right, threads=1), probes),
        true_product(left, true_product(right, probes)),
    )


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "<i2", ">u2", ">i4", "u4", "i8", "u8", "f2", "f4", "f8", "O"]
)
def test_any_type_that_holds_whole_numbers(dtype):
    left, right = (abs(matrix).astype(dtype) for matrix in operands((9, 8, 7), bits=5))
    assert np.array_equal(tilewright.matmul(left, right), left.astype(int) @ right.astype(int))


def test_uint32_is_taken_modulo_2_to_the_32():
    assert tilewright.matmul(np.array([[2**32 - 1]], np.uint32), [[5]]).item() == -5


def _misaligned(matrix):
    return np.frombuffer(b"." + matrix.tobytes(), np.int32, offset=1).reshape(matrix.shape)


LAYOUTS = [
    np.asfortranarray,
    _misaligned,
    lambda matrix: matrix,
    lambda matrix: matrix[::-1],
    lambda matrix: matrix[:, ::-1],
    lambda matrix: np.repeat(matrix, 2, axis=0)[::2],
    lambda matrix: np.repeat(matrix, 2, axis=1)[:, ::2],
    lambda matrix: np.broadcast_to(matrix[:1], matrix.shape),
    lambda matrix: np.broadcast_to(matrix[:, :1], matrix.shape),
]


@pytest.mark.parametrize("shape", [(50, 150, 49), (1, 140, 130), (131, 129, 1), (7, 1, 7)])
def test_any_strides(shape):
    left, right = operands(shape)
    for arrange_left in LAYOUTS:
        for arrange_right in LAYOUTS:
            a, b = arrange_left(left), arrange_right(right)
            product = tilewright.matmul(a, b)
            assert product.flags.c_contiguous
            assert np.array_equal(product, true_product(a, b))


@pytest.mark.parametrize(
    ("left", "right"),
    [((0, 3), (3, 2)), ((2, 0), (0, 9)), ((9, 3), (3, 0)), ((3,), (3, 2)), ((2, 3), (3,)), ((3,), (3,))],
)
def test_empty_shapes_and_vectors_are_as_in_numpy(left, right):
    a, b = np.full(left, 2), np.full(right, 3)
    assert np.array_equal(tilewright.matmul(a, b), a @ b)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ([[1, 2**31]], [[1], [1]], "a, row 0, column 1"),
        ([[1, 1]], [[1], [0.5]], "b, row 1, column 0"),
        ([[1, 10**30]], [[1], [1]], "a, row 0, column 1"),
        ([[float("nan")]], [[1]], "nan is not a whole number"),
        ([["1"]], [[1]], "array of integers"),
        ([[None]], [[1]], "array of integers"),
        ([[1j]], [[1]], "array of integers"),
        ([[1, 2], [3]], [[1]], "rows differ in length"),
        ([[1, 2]], [[1, 2]], r"\(1, 2\) and b has shape \(1, 2\)"),
        (1, [[1]], "0 dimensions"),
        ([[1]], [[[1]]], "3 dimensions"),
    ],
)
def test_bad_operands_are_refused(a, b, message):
    with pytest.raises(TilewrightError, match=message):
        tilewright.matmul(a, b)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_bad_thread_counts_are_refused(threads):
    with pytest.raises(TilewrightError, match="threads"):
        tilewright.matmul([[1]], [[1]], threads)
