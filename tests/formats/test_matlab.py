"""MATLAB's files before version 7.3, written by SciPy, and by MATLAB itself for SciPy's own tests."""

import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support.matrix_files import VALUES

import tilewright
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import peek, peek_shape, read_header
from tilewright.formats.matrices.source import MatrixSource

pytestmark = pytest.mark.usefixtures("here")

FROM_MATLAB = Path(scipy.io.matlab.__file__).parent / "tests/data"


def saved(variables, **options):
    scipy.io.savemat("m.mat", variables, **options)
    return Path("m.mat")


@pytest.mark.parametrize("options", [{"format": "4"}, {}, {"do_compression": True}])
def test_full_and_sparse_variables(read, options):
    path = saved({"title": "text", "a": VALUES * 1.0, "s": scipy.sparse.csc_array(VALUES * 2.0)}, **options)
    assert read(path, array="a") == VALUES.tolist()
    assert read(path, array="s", transpose=True) == (2 * VALUES.T).tolist()
    assert peek_shape(MatrixSource("m.mat", array="s")) == (4, 3)
    for array, message in [(None, "one of 'a', 's', 'title'"), ("title", "has the MATLAB class 'char'")]:
        with pytest.raises(TilewrightError, match=message):
            read(path, array=array)


@pytest.mark.parametrize("name", ["testmatrix_4.2c_SOL2", "testsparse_6.1_SOL2", "testmatrix_7.4_GLNX86"])
def test_files_that_matlab_wrote(read, name):
    assert read(FROM_MATLAB / f"{name}.mat") == [[1, 2, 3, 4, 5], [2, 0, 0, 0, 0], [3, 0, 0, 0, 0]]


def test_values_have_their_class_however_they_are_stored(read):
    path = FROM_MATLAB / "test3dmatrix_7.4_GLNX86.mat"  # Doubles, stored as uint8.
    assert read(path) == np.arange(1, 25).reshape((2, 3, 4), order="F").tolist()
    assert peek(MatrixSource(str(path))).word is None
    assert (
        tilewright.multiply(saved({"a": np.array([[2**62 + 1]])}), [[1]], arithmetic="int64").product
        == 2**62 + 1
    )


def test_a_structs_field(read):
    path = saved({"Problem": {"name": "text", "A": scipy.sparse.csc_array(VALUES), "aux": {"b": VALUES.T}}})
    assert read_header(MatrixSource("m.mat", array="Problem.A")) is None
    assert read(path, array="Problem.A") == VALUES.tolist()
    assert read(path, array="Problem/aux/b") == VALUES.T.tolist()
    with pytest.raises(TilewrightError, match=r"one of 'Problem/A', 'Problem/aux/b'\."):
        read(path)


def test_an_object_does_not_hide_the_other_variables(read):
    """Such as a table or a string: its flags, its name, and then what only MATLAB reads."""
    content = struct.pack("<4I2H4s2H4s", 6, 8, 17, 0, 1, 1, b"t", 1, 4, b"MCOS")
    data = saved({"a": VALUES}).read_bytes() + struct.pack("<2I", 14, len(content)) + content
    with pytest.raises(TilewrightError, match="one of 'a', 't'"):
        read(data)
    assert read(data, array="a") == VALUES.tolist()


def test_refusals(read):
    data = saved({"a": VALUES}).read_bytes()
    assert data[176] == 12  # The type of the values. SciPy looks it up unchecked.
    for content, message in [
        (data[:176] + b"\0" + data[177:], "cannot be read as MATLAB"),
        (data[:-8], "cannot be read as MATLAB"),
        (data[:133], "cannot be read as MATLAB"),
        (saved({"a": VALUES * 1j}).read_bytes(), "complex128"),
    ]:
        with pytest.raises(TilewrightError, match=message):
            read(content)
    zeros = np.zeros((1000, 800))
    for variable in (zeros, {"field": zeros}, scipy.sparse.csc_array(zeros + 1)):
        with pytest.raises(TilewrightError, match=r"Raise `memory` to over (18|27)\.\d MiB"):
            read(saved({"a": variable}, do_compression=True))


def test_text_may_be_named_mat(read):
    assert read("   1.0000000e+00   2.0000000e+00\n   3.0000000e+00   4.0000000e+00\n", "m.mat") == [
        [1, 2],
        [3, 4],
    ]
