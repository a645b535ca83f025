import io
from collections import Counter

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support.matrix_files import market, npz

from tilewright.arithmetic.systems import EXACT, INT64, number_system
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.sorting import Sorter


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("coordinate integer general", "2 3 3\n2 3 5\n1 1 -2\n2 3 1\n", [[-2, 0, 0], [0, 0, 6]]),
        ("coordinate real symmetric", "2 2 2\n1 1 1.0\n2 1 3e0\n", [[1, 3], [3, 0]]),
        ("coordinate pattern general", "2 2 1\n\n1 2\n", [[0, 1], [0, 0]]),
        ("coordinate integer general", "1 2 0\n", [[0, 0]]),
        ("array integer symmetric", "2 2\n1\n2\n3\n", [[1, 2], [2, 3]]),
        ("array integer skew-symmetric", "3 3\n1\n2\n3\n", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
    ],
)
def test_matrix_market(read, kind, body, expected):
    assert read(market(kind, body)) == read(market(kind, body), memory=64) == expected


@pytest.mark.parametrize(
    "banner",
    [
        "%MatrixMarket matrix coordinate integer general",
        "%% matrixmarket MATRIX coordinate integer general",
        "\ufeff\n  %%MatrixMarket matrix coordinate integer general",
        "% made by a tool\r%%MatrixMarket matrix coordinate integer general",
        "\x1b[32m%%MatrixMarket matrix coordinate integer general",
        "MatrixMarket matrix coordinate integer general",
        '"%%MatrixMarket matrix coordinate integer general",,',
        "%%MatrixMarket matrix coordinate unsigned-integer general",
    ],
)
def test_a_stray_banner_still_announces_matrix_market(read, banner):
    assert read(f"{banner}\n2 2 2\n1 1 3\n2 2 0.4D+01\n") == [[3, 0], [0, 4]]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("2 1 0.5", "row 1, column 0 .* not a whole number"),
        ("2 1", "does not have 3 fields"),
        ("2 x 1", "'x' is not a size"),
        ("2 0 1", "the entry lies outside"),
        ("1 2 1", "a symmetric file lists one triangle"),
    ],
)
def test_a_faulty_entry_far_into_a_file_is_named_by_its_line(read, entry, message):
    body = "2 2 12002\n" + "2 1 1\n\n" * 12_000 + f"{entry}\n1 1 1"
    with pytest.raises(TilewrightError, match=f"line 24004: {message}"):
        read(market("coordinate real symmetric", body))


def test_a_title_does_not_make_matrix_market_a_table(read):
    with pytest.raises(TilewrightError, match="line 1: stands above the Matrix Market banner"):
        read("Weights\n" + market("coordinate integer general", "2 2 2\n1 1 3\n2 2 4\n"))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("dtype", ["u4", "i8", "f8"])
def test_matrix_market_as_scipy_writes_it(read, form, dtype):
    array = np.array([[123_450_000, 0, 7], [0, 12_300, 1]], dtype)
    scipy.io.mmwrite(file := io.BytesIO(), form(array))
    assert read(file.getvalue()) == array.tolist()
    assert not read.notes


def test_wide_entries_add_up_exactly(read):
    body = f"2 2 5004\n1 1 {2**200}\n" + "2 1 1\n" * 5000 + f"1 1 {5 - 2**200}\n1 2 {2**62}\n1 2 {2**62}\n"
    assert read(market("coordinate integer general", body), system=EXACT) == [[5, 2**63], [5000, 0]]
    assert read.validator.dtype.itemsize == 16


def saved(matrix):
    scipy.sparse.save_npz(file := io.BytesIO(), matrix)
    return file.getvalue()


def random_values(shape, seed=0, density=0.2):
    generator = np.random.default_rng(seed)
    return generator.integers(-99, 99, shape, "i2") * (generator.random(shape) < density)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia", "bsr"])
@pytest.mark.parametrize(
    ("shape", "density"), [((2, 3), 1), ((6, 9), 0), ((12, 6), 0.2), ((400, 330), 0.4), ((34_000, 3), 0.001)]
)
def test_every_scipy_layout(read, layout, shape, density):
    array = random_values(shape, density=density)
    options = {"blocksize": (2, 3)} if layout == "bsr" else {}
    matrix = getattr(scipy.sparse, f"{layout}_array")(array, **options)
    assert read(saved(matrix)) == array.tolist()
    assert read(saved(matrix), transpose=True) == read(saved(matrix.T)) == array.T.tolist()


@pytest.mark.parametrize(("layout", "shape"), [("csr", (40,)), ("coo", (40,)), ("coo", (2, 3, 5, 4))])
def test_sparse_vectors_and_stacks(read, layout, shape):
    array = random_values(shape)
    content = saved(getattr(scipy.sparse, f"{layout}_array")(array))
    assert read(content) == array.tolist()
    assert read(content, transpose=True) == (array.mT if shape[1:] else array).tolist()


@pytest.mark.parametrize(
    ("values", "dtype", "system", "expected"),
    [
        ([100, 100], "i1", EXACT, 200),
        ([True, True], "?", EXACT, 1),
        ([0.5, 1.5], "f4", EXACT, 2),
        ([2.0**53, 1, 2], "f8", EXACT, 2**53 + 3),
        ([2**63 - 1] * 3, "i8", EXACT, 3 * (2**63 - 1)),
        ([2**31, 2**30], "u4", number_system(), -(2**30)),
        ([2**64 - 2, 1], "u8", INT64, -1),
        ([1] * 70_000, "u1", EXACT, 70_000),
        ([2**62] * 70_000, "u8", EXACT, 2**62 * 70_000),
    ],
    ids=range(9),
)
def test_repeated_entries_add_up_without_wrapping(read, values, dtype, system, expected):
    places = np.zeros(len(values), int)
    matrix = scipy.sparse.coo_array((np.array(values, dtype), (places, places + 1)), shape=(1, 2))
    assert read(saved(matrix), system=system) == [[0, expected]]


CSR = {"format": b"csr", "shape": [2, 3], "data": [4, 5], "indices": [2, 0], "indptr": [0, 1, 2]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": [3, 0]}, "outside"),
        ({"indices": [-1, 0]}, "outside"),
        ({"indices": [2]}, "'indices'"),
        ({"indptr": [0, 2, 1]}, "'indptr'"),
        ({"indptr": [0, 1, 3]}, "'indptr'"),
        ({"indptr": [1, 1, 2]}, "'indptr'"),
        ({"format": b"lil"}, "'format'"),
        ({"format": b"coo"}, "'row'"),
        ({"shape": [2, 0]}, "at least one row"),
        ({"data": [4, 0.5]}, "row 1, column 0 .* not a whole number"),
    ],
)
def test_a_faulty_sparse_file_is_refused(read, change, message):
    with pytest.raises(TilewrightError, match=message):
        read(npz(**CSR | change), transpose=True)


def test_sorting_merges_in_several_passes():
    random = np.random.default_rng(0)
    runs = [
        (random.integers(0, 500, size), random.integers(0, 9, size)) for size in random.integers(0, 40, 150)
    ]
    expected = Counter()
    for positions, values in runs:
        for position, value in zip(positions, values, strict=True):
            expected[position] += value
    found = Sorter(np.add.reduceat, 1000, None).in_order(runs)
    assert [pair for run in found for pair in zip(*run, strict=True)] == sorted(expected.items())
