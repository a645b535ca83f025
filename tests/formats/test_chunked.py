import sys

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from support.matrix_files import VALUES

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import peek_shape
from tilewright.formats.matrices.source import MatrixSource
from tilewright.formats.units import KIB


def hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, options in datasets.items():
            file.create_dataset(name, **options)
    return path


def test_hdf5_in_any_shape_chunks_and_budget(read, tmp_path):
    generator = np.random.default_rng(5)
    for _ in range(70):
        rank = int(generator.integers(1, 5))
        shape = generator.integers(1, 25 if rank < 3 else 7, rank)
        array = generator.integers(-99, 99, shape).astype(">i2")
        chunks = tuple(generator.integers(1, shape + 1).tolist())
        path = hdf5(tmp_path / "m", a={"data": array, "chunks": chunks, "compression": "lzf"})
        memory = 12 * int(np.prod(chunks)) * int(generator.integers(1, 30))
        assert read(path, memory=memory) == array.tolist()
        assert read(path, memory=memory, transpose=True) == (array.mT if rank > 1 else array).tolist()


def test_array_picks_an_hdf5_dataset(read, tmp_path):
    path = hdf5(tmp_path / "m", **{"layer/w": {"data": VALUES}, "names": {"data": [b"a"]}})
    assert read(path, array="layer/w") == read(path, array="/layer/w", memory=64) == VALUES.tolist()
    assert peek_shape(MatrixSource(str(path), array="layer/w", transpose=True)) == (3, 4)
    for array, message in [(None, "one of 'layer/w', 'names'"), ("layer", "has no array"), ("names", "text")]:
        with pytest.raises(TilewrightError, match=message):
            read(path, array=array)


def test_matlab_arrays_have_their_axes_reversed(read, tmp_path):
    with h5py.File(tmp_path / "m.mat", "w", userblock_size=512) as file:
        file.create_dataset("a", data=VALUES.T).attrs["MATLAB_class"] = b"double"
        stack = np.arange(24).reshape(2, 3, 4)
        file.create_dataset("b", data=stack.T, chunks=(2, 2, 1)).attrs["MATLAB_class"] = b"int64"
    assert read(tmp_path / "m.mat", array="a") == VALUES.tolist()
    assert read(tmp_path / "m.mat", array="b", transpose=True, memory=256) == stack.mT.tolist()


@pytest.mark.parametrize("kind", ["char", "table", "datetime", "string", "categorical"])
def test_matlab_classes_that_are_not_numbers_are_refused(read, tmp_path, kind):
    with h5py.File(tmp_path / "m.mat", "w", userblock_size=512) as file:
        file.create_dataset("t", data=np.ones((1, 6), "u4")).attrs["MATLAB_class"] = np.bytes_(kind)
        file.create_dataset("#refs#/b", data=VALUES).attrs["MATLAB_class"] = b"double"
    with pytest.raises(TilewrightError, match=f"array 't': has the MATLAB class '{kind}'"):
        read(tmp_path / "m.mat")


@pytest.mark.parametrize(
    "header", [b"HDF5-based Julia Data Format, version 0.1.1", b"Julia data file (HDF5)"]
)
def test_julia_arrays_have_their_axes_reversed(read, tmp_path, header):
    with h5py.File(tmp_path / "m.jld2", "w", userblock_size=512) as file:
        file["a"] = VALUES.T
    with (tmp_path / "m.jld2").open("r+b") as file:
        file.write(header)
    assert read(tmp_path / "m.jld2") == VALUES.tolist()


def test_octave_variables(read, tmp_path):
    def saved(kind, member="value", **marks):
        with h5py.File(tmp_path / "m.h5", "w") as file:
            file["a/type"], file[f"a/{member}"] = np.bytes_(kind), VALUES.T
            file["a"].attrs.update(OCTAVE_NEW_FORMAT=1, **marks)
        return tmp_path / "m.h5"

    for array in (None, "a", "a/value"):
        assert read(saved("int64 matrix"), array=array) == VALUES.tolist()
    with pytest.raises(TilewrightError, match="Octave class 'string'"):
        read(saved("string"))
    with pytest.raises(TilewrightError, match="Octave class 'sparse matrix'"):
        read(saved("sparse matrix", "value/data"), array="a/value/data")
    with pytest.raises(TilewrightError, match="is empty"):
        read(saved("matrix", OCTAVE_EMPTY_MATRIX=1))


@pytest.fixture(params=["hdf5", "zarr"])
def with_attributes(request, tmp_path):
    def save(values, dtype, **attributes):
        path, data = tmp_path / "m", np.array([values], dtype)
        if request.param == "zarr":
            zarr.create_array(path, data=data, attributes=attributes, overwrite=True)
            return path
        with h5py.File(path, "w") as file:
            file.create_dataset("a", data=data).attrs.update(attributes)
        return path

    return save


def test_cf_attributes_give_the_values(read, with_attributes):
    assert read(with_attributes([-56, 1], "i1", _Unsigned="true", _FillValue=-1)) == [[200, 1]]
    assert read(with_attributes([200, 1], "u1", _Unsigned="false", scale_factor=1.0)) == [[-56, 1]]
    assert not read.notes
    assert read(with_attributes([-56, 2], "i1", _Unsigned="true", scale_factor=0.5, add_offset=7)) == [
        [107, 8]
    ]
    assert "`scale_factor`" in read.notes[0]
    with pytest.raises(TilewrightError, match=r"column 1 .* `scale_factor` .* 1.5 is not a whole number"):
        read(with_attributes([2, 3], "i2", scale_factor=0.5))


@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("i2", {"_FillValue": -9, "scale_factor": 2}),
        ("f4", {"missing_value": [-8, -9]}),
        ("i1", {"_FillValue": -9, "_Unsigned": "true"}),
        ("i2", {"valid_min": 0}),
        ("i1", {"valid_range": [0, -56], "_Unsigned": "true"}),
    ],
)
def test_a_missing_cell_is_refused(read, with_attributes, dtype, attributes):
    with pytest.raises(TilewrightError, match=r"row 0, column 1 .*: is missing"):
        read(with_attributes([5, -9], dtype, **attributes))


@pytest.mark.parametrize(
    ("value", "attributes"),
    [(2**53 + 1, {"add_offset": -5}), (2**53 - 1, {"add_offset": 2}), (2**53 + 1, {"scale_factor": 0.5})],
)
def test_packed_values_are_never_rounded(read, with_attributes, value, attributes):
    with pytest.raises(TilewrightError, match=r"column 1 .* reaches 2\^53"):
        read(with_attributes([2, value], "i8", **attributes))


def test_attributes_that_are_not_numbers_are_named(read, with_attributes):
    assert read(with_attributes([1, 2], "i2", missing_value="NA")) == [[1, 2]]
    assert "`missing_value` is not a number" in read.notes[0]
    for scale in ("two", [1, 2]):
        with pytest.raises(TilewrightError, match="`scale_factor` or `add_offset` is not one number"):
            read(with_attributes([1, 2], "i2", scale_factor=scale))


def test_missing_cells_as_xarray_marks_them_in_zarr(read, tmp_path):
    data, dimensions = np.array([0.0, -9999.0]), {"_ARRAY_DIMENSIONS": ["x"]}
    zarr.create_array(tmp_path / "2", data=data, zarr_format=2, fill_value=-9999, attributes=dimensions)
    zarr.create_array(tmp_path / "3", data=data, attributes={"_FillValue": "AAAAAICHw8A="})
    zarr.create_array(tmp_path / "plain", data=data, zarr_format=2, fill_value=-9999)
    for name in "23":
        with pytest.raises(TilewrightError, match=r"element 1 .*: is missing"):
            read(tmp_path / name)
    assert (read(tmp_path / "plain"), read.notes) == ([0, -9999], [])
    zarr.create_array(tmp_path / "zero", data=data, zarr_format=2, fill_value=0, attributes=dimensions)
    assert read(tmp_path / "zero") == [0, -9999]
    assert "fills empty cells" in read.notes[0]


def test_netcdf_cells_that_were_never_written(read, tmp_path):
    def saved(dtype, fill):
        with h5py.File(tmp_path / "m.nc", "w") as file:
            file.attrs["_NCProperties"] = b"version=2"
            file.create_dataset("a", (2,), dtype, fillvalue=fill)[0] = 5
            dimension = file.create_dataset("x", (2,), "f4")
            dimension.make_scale("This is a netCDF dimension but not a netCDF variable.         2")
        return tmp_path / "m.nc"

    with pytest.raises(TilewrightError, match=r"element 1 .*: is missing"):
        read(saved("i4", -2147483647))
    assert read(saved("i2", -32767)) == [5, -32767]
    assert "fills empty cells" in read.notes[0]


@pytest.mark.parametrize("array", ["link", "virtual", "external"])
def test_hdf5_values_in_other_files_are_refused(read, tmp_path, array):
    other = str(hdf5(tmp_path / "other", a={"data": VALUES}))
    with h5py.File(tmp_path / "m", "w") as file:
        file["link"] = h5py.ExternalLink(other, "a")
        layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        layout[:] = h5py.VirtualSource(other, "a", VALUES.shape)
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("external", data=VALUES, external=[(tmp_path / "raw", 0, VALUES.nbytes)])
    with pytest.raises(TilewrightError, match="keeps its values in other files"):
        read(tmp_path / "m", array=array)
    with h5py.File(tmp_path / "m", "r+") as file:
        for other_array in set(file) - {array}:
            del file[other_array]
    with pytest.raises(TilewrightError, match="keeps its values in other files"):
        read(tmp_path / "m")


@pytest.mark.parametrize("array", ["group/a", "/inner/soft", "back", "broken"])
def test_no_path_may_cross_an_external_link(read, tmp_path, array):
    with h5py.File(hdf5(tmp_path / "other", a={"data": VALUES}), "r+") as other:
        other["back"] = h5py.ExternalLink(tmp_path / "m", "own")
    with h5py.File(hdf5(tmp_path / "m", own={"data": VALUES}), "r+") as file:
        file["group"] = h5py.ExternalLink(tmp_path / "other", "/")
        file["inner/soft"] = h5py.SoftLink("/group/a")
        file["inner/own"] = h5py.SoftLink("/own")
        file["back"] = h5py.ExternalLink(tmp_path / "other", "back")
        file["broken"] = h5py.ExternalLink(tmp_path / "missing", "a")
    with pytest.raises(TilewrightError, match="keeps its values in other files"):
        read(tmp_path / "m", array=array)
    assert read(tmp_path / "m", array="inner/own") == VALUES.tolist()
    assert not read.notes
    assert read(tmp_path / "m") == VALUES.tolist()
    assert "'own' was read, not what the file links to" in read.notes[0]


def test_a_compressed_chunk_must_fit_the_budget(read, tmp_path):
    whole = {"data": np.ones((64, 64), "i4"), "chunks": (64, 64)}
    path = hdf5(tmp_path / "m", plain=whole, packed=whole | {"compression": "gzip"})
    assert read(path, array="plain", memory=16 * KIB) == read(path, array="packed", memory=96 * KIB)
    with pytest.raises(TilewrightError, match=r"chunks of 64×64 values \(16 KiB\).* over 96 KiB"):
        read(path, array="packed", memory=16 * KIB)


@pytest.mark.parametrize(
    "options", [{"zarr_format": 3}, {"zarr_format": 3, "shards": (4, 2)}, {"zarr_format": 2, "order": "F"}]
)
def test_zarr_arrays(read, tmp_path, options):
    array = zarr.create_array(
        tmp_path / "m", shape=(6, 3), dtype="i2", chunks=(2, 2), fill_value=3, **options
    )
    array[:4] = VALUES
    expected = [*VALUES.tolist(), [3] * 3, [3] * 3]
    assert read(tmp_path / "m") == read(tmp_path / "m", memory=64) == expected
    with pytest.raises(TilewrightError, match="Remove `array`"):
        read(tmp_path / "m", array="a")


@pytest.mark.parametrize("version", [2, 3])
def test_array_picks_from_a_zarr_group(read, tmp_path, version):
    group = zarr.open_group(tmp_path / "m", mode="w", zarr_format=version)
    group.create_array("layer/w", data=VALUES)
    assert read(tmp_path / "m") == VALUES.tolist()
    group.create_array("b", data=VALUES.T)
    assert read(tmp_path / "m", array="b", transpose=True) == VALUES.tolist()
    with pytest.raises(TilewrightError, match="one of 'b', 'layer/w'"):
        read(tmp_path / "m")


def test_a_pickle_in_zarr_is_never_loaded(read, tmp_path):
    zarr.create_array(tmp_path / "m", data=VALUES, zarr_format=2, compressors=numcodecs.Pickle())
    with pytest.raises(TilewrightError, match=r"m: .*pickle"):
        read(tmp_path / "m")


def test_damage_and_missing_libraries_are_explained(read, tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "z", data=VALUES)
    (tmp_path / "z/c/0/0").write_bytes(b"damaged")
    path = hdf5(tmp_path / "h", a={"data": VALUES})
    path.write_bytes(path.read_bytes()[:-20])
    for name, module, kind in [("z", "zarr", "zarr"), ("h", "h5py", "HDF5")]:
        with pytest.raises(TilewrightError, match=f"cannot be read as {kind}"):
            read(tmp_path / name)
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(TilewrightError, match=rf"tilewright\[{kind.lower()}\]"):
            read(tmp_path / name)
