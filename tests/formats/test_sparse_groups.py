"""anndata.tar.xz was written by anndata 0.12.19, whose pins conflict with ours. With V for VALUES:

one.h5ad has V as CSR. layers.h5ad, and layers2.zarr and layers3.zarr in those versions of zarr, have a dense
X of V, the layer `counts` of 2V as CSC, and `raw` of 3V as CSR.
"""

import tarfile
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from support.matrix_files import VALUES

from tilewright.arithmetic.validation import SystemValidator
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import open_matrix, peek_shape
from tilewright.formats.matrices.source import MatrixSource
from tilewright.formats.units import MIB

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def anndata(here):
    with tarfile.open(Path(__file__).with_name("anndata.tar.xz")) as archive:
        archive.extractall(filter="data")


def group(matrix, name="matrix", attributes=None, options=None, **members):
    """A member that is None is left out."""
    parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": matrix.shape}
    with h5py.File("m.h5", "w") as file:
        file.require_group(name).attrs.update(attributes or {})
        for part, values in (parts | members).items():
            if isinstance(values, h5py.ExternalLink):
                file[name][part] = values
            elif values is not None:
                file[name].create_dataset(
                    part, data=values, **(options or {}) if part in ("data", "indices") else {}
                )
    return Path("m.h5")


def test_the_only_matrix_of_an_anndata_file_needs_no_name(read, anndata):
    assert read(Path("one.h5ad")) == read(Path("one.h5ad"), array="/X") == VALUES.tolist()
    assert not read.notes
    assert peek_shape(MatrixSource("one.h5ad", transpose=True)) == (3, 4)


@pytest.mark.parametrize("path", [*map(Path, ["layers.h5ad", "layers2.zarr", "layers3.zarr"])], ids=str)
def test_anndata_layers(read, anndata, path):
    for times, array in enumerate(["X", "layers/counts", "raw/X"], 1):
        assert read(path, array=array) == (times * VALUES).tolist()
        assert read(path, array=array, transpose=True) == (times * VALUES.T).tolist()
    with pytest.raises(TilewrightError, match=r"one of 'X', 'layers/counts', 'raw/X'\.$"):
        read(path)
    assert len(read(path, array="raw/X/data")) == 11
    assert "set `array: raw/X`" in read.notes[0]


@pytest.mark.parametrize("values", [VALUES, VALUES[:3]])
@pytest.mark.parametrize("layout", [scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_each_writers_layout(read, layout, values):
    matrix = layout(values)
    early = {"h5sparse_format": matrix.format, "h5sparse_shape": values.shape}
    assert read(group(matrix, "X", early, shape=None)) == values.tolist()
    if matrix.format == "csc":
        labels = {"barcodes": [b"a"] * 3, "features/id": [b"g"] * len(values)}
        assert (read(group(matrix, **labels)), read.notes) == (values.tolist(), [])
    is_square = len(values) == 3
    found = read(group(matrix, "/"), transpose=is_square and matrix.format == "csr")
    assert (found, bool(read.notes)) == (values.tolist(), is_square)


def test_matlab_variables(read):
    def saved(values, **members):
        matrix, marks = (
            scipy.sparse.csc_array(values),
            {"MATLAB_class": b"double", "MATLAB_sparse": np.uint64(4)},
        )
        own = {"ir": matrix.indices.astype("u8"), "jc": matrix.indptr.astype("u8")}
        return group(matrix, "s", marks, indices=None, indptr=None, shape=None, **own | members)

    assert read(saved(VALUES * 1.0)) == VALUES.tolist()
    with pytest.raises(TilewrightError, match="only a part of a sparse matrix"):
        read(saved(VALUES), array="s/data")
    assert read(saved(0 * VALUES, data=None, ir=None)) == (0 * VALUES).tolist()
    with pytest.raises(TilewrightError, match="holds values of type"):
        read(saved(VALUES, data=np.zeros(11, [("real", "f8"), ("imag", "f8")])))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"data": np.full(11, 0.5)}, r"array 'X', row 0, column 0 .* 0.5 is not a whole number"),
        ({"data": np.ones((11, 1))}, "its data: is not a vector"),
        ({"data": h5py.ExternalLink("other.h5", "a")}, "keeps its values in other files"),
        ({"indices": np.full(11, 3)}, "lies outside"),
        ({"indices": None}, "its indices: is missing"),
        ({"indptr": [0, 5, 3, 8, 11]}, "its indptr: is missing or does not suit"),
        ({"indptr": [0, 3, 5, 8]}, "its indptr: is missing or does not suit"),
    ],
)
def test_faulty_groups(read, members, message):
    marks = {"encoding-type": "csr_matrix", "shape": VALUES.shape}
    with pytest.raises(TilewrightError, match=message):
        read(group(scipy.sparse.csr_array(VALUES), "X", marks, shape=None, **members))


def test_a_large_group_is_read_within_the_budget(read):
    values = np.random.default_rng(0).integers(0, 9, (1500, 1400))
    matrix = scipy.sparse.csc_array(values)
    path = group(matrix, options={"chunks": (50_001,), "compression": "lzf"})
    tracemalloc.start()
    with open_matrix(MatrixSource(str(path)), None, 16 * MIB, SystemValidator()) as stream:
        start = 0
        for piece in stream.pieces:
            assert np.array_equal(piece, values.ravel()[start : (start := start + len(piece))])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert start == values.size
    assert peak < 16 * MIB < matrix.data.nbytes + matrix.indices.nbytes
    with pytest.raises(TilewrightError, match=r"Raise `memory` to over 3\.1 MiB"):
        read(path, memory=3 * MIB)
