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
