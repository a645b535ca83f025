import numpy as np
import pytest
from scipy import sparse
from support.kernels import integers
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


@pytest.mark.parametrize("bits", [31, 7])
def test_a_product_large_enough_for_strassen(bits):
    left, right = operands((1703, 1705, 1707), bits)
    probes = random_matrix(9, 1707, 16)  # Each misses a wrong product with probability 1/2 at most.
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


SYSTEMS = [{}, {"arithmetic": "int64"}, {"arithmetic": "exact"}, {"modulus": 251}, {"modulus": "2^64-59"}]
every_system = pytest.mark.parametrize("settings", SYSTEMS, ids=str)


@pytest.mark.parametrize("modulus", [2, 251, 2**32, 2**40, 2**61 - 1, 2**64 - 59, 2**64, 2**127 - 1])
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_a_thin_product_takes_unreduced_values_as_they_are(modulus, dtype):
    for left, right in [((300, 130), (130,)), ((2, 5, 40), (2, 40, 8)), ((1, 5000), (5000, 3))]:
        a, b = integers(left, dtype), np.asfortranarray(integers(right, dtype))
        expected = a.astype(object) @ b.astype(object) % modulus
        assert tilewright.matmul(a, b, modulus=modulus).tolist() == expected.tolist()


def assert_is_product(found, a, b, settings):
    """Against Python's own integers."""
    true = np.array(np.asarray(a).astype(object) @ np.asarray(b).astype(object), object)
    bits = {None: 32, "int64": 64}.get(settings.get("arithmetic"))
    if modulus := settings.get("modulus"):
        true %= 251 if modulus == 251 else 2**64 - 59
    elif bits:
        true[...] = (true + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
    assert found.shape == true.shape
    assert found.tolist() == true.tolist()


@every_system
@pytest.mark.parametrize(
    ("left", "right"),
    [
        *[
            ((0, 3), (3, 2)),
            ((2, 0), (0, 9)),
            ((9, 3), (3, 0)),
            ((0, 2, 3), (1, 3, 2)),
            ((2, 2, 0), (2, 0, 2)),
        ],
        *[((3,), (3, 2)), ((2, 3), (3,)), ((3,), (3,)), ((3,), (4, 3, 2)), ((4, 2, 3), (3,))],
        *[
            ((4, 2, 3), (3, 5)),
            ((2, 3), (2, 4, 3, 5)),
            ((2, 4, 2, 3), (2, 4, 3, 5)),
            ((1, 2, 3), (1, 1, 3, 5)),
        ],
        *[((4, 1, 2, 3), (6, 3, 5)), ((7, 1, 3, 2, 3), (2, 1, 3, 5))],
    ],
)
def test_vectors_stacks_and_empty_shapes_are_as_in_numpy(left, right, settings):
    a, b = integers(left, "i4"), np.asfortranarray(integers(right, "i4"))
    assert_is_product(tilewright.matmul(a, b, **settings), a, b, settings)


@every_system
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", ">i2", "i4"])
def test_small_types_in_every_system(dtype, settings):
    a, b = (integers(shape, "i4").astype(dtype) for shape in ((5, 40), (40, 6)))
    assert_is_product(tilewright.matmul(a, b, **settings), a, b, settings)


@pytest.mark.parametrize("settings", SYSTEMS[1:], ids=str)
def test_int64_and_uint64_together(settings):
    a, b = integers((5, 40), "i8"), integers((40, 6), "u8")
    assert_is_product(tilewright.matmul(a, b, **settings), a, b, settings)


def test_many_wide_results():
    a, b = integers((131, 2), "i8"), integers((2, 127), "i8")
    assert_is_product(tilewright.matmul(a, b, arithmetic="exact"), a, b, {"arithmetic": "exact"})


def test_fibonacci_numbers():
    step = [[20365011074, 12586269025], [12586269025, 7778742049]]
    f101, f100, f99 = 573147844013817084101, 354224848179261915075, 218922995834555169026
    assert tilewright.matmul(step, step, arithmetic="exact").tolist() == [[f101, f100], [f100, f99]]


@pytest.mark.parametrize(
    ("modulus", "dtype", "value"), [(2**64 - 59, "u8", 2), (2, "i4", 0), ("2^61-1", "i8", 2)]
)
def test_negative_values_become_residues(modulus, dtype, value):
    product = tilewright.matmul([[-1, -1]], [[-1], [-1]], modulus=modulus)
    assert (product.dtype, product.tolist()) == (dtype, [[value]])


@pytest.mark.parametrize(
    ("row", "dtype"),
    [
        ([2**63, -1], np.int64),
        ([2**63, 0], object),
        ([-(2**63), 0], np.int64),
        ([-(2**63), -1], object),
        ([2**53 + 1, 2.0], np.int64),
        ([2**1024 - 1, 8 - 2**1024], np.int64),
        ([2**1024 - 1, 2**1023 + 1], object),
    ],
)
def test_big_integers_in_lists_are_never_rounded_and_int64_is_given_if_it_will_do(row, dtype):
    product = tilewright.matmul([row], [[1], [1]], arithmetic="exact")
    assert (product.dtype, product.tolist()) == (dtype, [[sum(map(int, row))]])
    assert tilewright.matmul([row], [[1], [1]], modulus=1009).item() == sum(map(int, row)) % 1009


def test_a_masked_array_with_nothing_masked_is_taken():
    assert tilewright.matmul(np.ma.masked_equal([[1, 2]], 0), [[3], [4]]).item() == 11


@every_system
@pytest.mark.parametrize("density", [0, 0.02, 0.6])
def test_sparse_matrices(density, settings):
    kept = np.random.default_rng(1).random((30, 30)) < density
    a, b = (integers((30, 30), "i8" if settings else "i4", seed=seed) for seed in (1, 2))
    for layout in (
        sparse.csr_array,
        sparse.csc_matrix,
        sparse.coo_array,
        sparse.dok_array,
        sparse.lil_matrix,
    ):
        thin = layout(a * kept)
        assert_is_product(tilewright.matmul(thin, b, **settings), a * kept, b, settings)
    assert_is_product(tilewright.matmul(b[0], thin, **settings), b[0], a * kept, settings)
    assert_is_product(tilewright.matmul(thin, b[0], **settings), a * kept, b[0], settings)
    assert_is_product(tilewright.matmul(thin, thin.T, **settings), a * kept, (a * kept).T, settings)
    assert_is_product(tilewright.matmul(thin, [b, a], **settings), a * kept, [b, a], settings)


def test_a_sparse_matrix_is_not_made_dense():
    """Dense, it would take 8 TB."""
    ones = np.ones(10**6, np.int8)
    assert (tilewright.matmul(sparse.eye_array(10**6, dtype=np.int64) * -3, ones, modulus=7) == 4).all()


def test_repeated_sparse_entries_add_up_beyond_their_type():
    repeated = sparse.coo_array((np.array([100, 7, 100], np.int8), ([0, 1, 0], [1, 0, 1])))
    assert tilewright.matmul(repeated, np.eye(2)).tolist() == [[0, 200], [7, 0]]
    assert repeated.nnz == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arithmetic": "exact"}, "a, row 0, column 0.*1,024 bits"),
        ({"arithmetic": "int64"}, "a, row 0, column 0.*`arithmetic: exact`"),
        ({"arithmetic": "float"}, "int32, int64 or exact"),
        ({"modulus": 1}, "from 2 to 2\\^1024"),
        ({"arithmetic": "exact", "modulus": 7}, "only one"),
    ],
)
def test_bad_settings_and_values_too_wide_for_them_are_refused(settings, message):
    with pytest.raises(TilewrightError, match=message):
        tilewright.matmul([[2**1024]], [[1]], **settings)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ([[1, 2**31]], [[1], [1]], "a, row 0, column 1"),
        ([[1, 1]], [[1], [0.5]], "b, row 1, column 0"),
        ([[1, 10**30]], [[1], [1]], "a, row 0, column 1"),
        ([[float("nan")]], [[1]], "nan is not a whole number"),
        ([["1"]], [[1]], "array of integers"),
        ([[None]], [[1]], "None is not a whole number"),
        ([[1j]], [[1]], "array of integers"),
        ([[1, 2], [3]], [[1]], "rows differ in length"),
        ([[1, 2]], [[1, 2]], "1×2 and the right is 1×2: the inner sizes differ"),
        (1, [[1]], "left matrix is a number"),
        (np.ones((2, 1, 1)), np.ones((3, 1, 1)), "the stacks differ"),
        ([[1]], [[[1]], [[2**31]]], "b, matrix 1, row 0, column 0.*`arithmetic: int64`"),
        (np.ma.masked_equal([[1, 2]], 2), [[1], [1]], "a: has masked values"),
        ([[1, 1]], [np.ma.masked_equal([1], 1), [2]], "b: has masked values"),
        ([[1, np.ma.masked]], [[1], [1]], "a: has masked values"),
        (sparse.csr_array([[0, 0], [0, 0.5]]), np.eye(2), "a, row 1, column 1"),
        (sparse.coo_array(([2**30] * 2, ([1, 1], [0, 0]))), [[1]], "a, row 1, column 0"),
    ],
)
def test_bad_operands_are_refused(a, b, message):
    with pytest.raises(TilewrightError, match=message):
        tilewright.matmul(a, b)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_bad_thread_counts_are_refused(threads):
    with pytest.raises(TilewrightError, match="threads"):
        tilewright.matmul([[1]], [[1]], threads)
