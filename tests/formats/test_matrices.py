import bz2
import gzip
import io
import lzma
import pickle
import random
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import zstandard
from support.matrix_files import VALUES, market, npy, npz, safetensors, table

from tilewright.arithmetic.validation import SystemValidator
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import open_matrix, peek_shape
from tilewright.formats.matrices.source import MatrixSource
from tilewright.formats.units import MIB


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "<i2", ">u2", "<i4", ">i4", "<i8", ">u8", "f2", ">f4", "f8"]
)
def test_npy_of_any_type_and_order(read, dtype, order):
    array = np.abs(VALUES).clip(0, 100).astype(dtype, order=order)
    assert read(npy(array)) == array.astype(int).tolist()
    assert read(npy(array), transpose=True) == array.T.astype(int).tolist()


def test_uint32_is_taken_modulo_and_says_so(read):
    assert read(npy(np.array([[2**32 - 1, 2**31]], ">u4"))) == [[-1, -(2**31)]]
    assert read.validator.reduced


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("i8", 2**31),
        ("i8", -(2**31) - 1),
        ("u8", 2**32),
        ("f4", 2**31),
        ("f8", 0.5),
        ("f8", np.nan),
        ("f2", np.inf),
    ],
)
def test_values_beyond_int32_are_refused_with_their_place(read, dtype, value, order):
    array = np.zeros((700, 500), dtype, order)
    array[650, 480] = value
    with pytest.raises(TilewrightError, match="matrix, row 650, column 480"):
        read(npy(array))


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstandard.compress])
@pytest.mark.parametrize(
    ("content", "options"),
    [
        (npy(VALUES), {}),
        (table().encode(), {}),
        (VALUES.astype(">i2").tobytes(), {"dtype": ">i2", "shape": [4, 3]}),
        (VALUES.astype("i1").tobytes(), {"dtype": "int8", "shape": [4, 3]}),
        (safetensors(other=("I8", np.ones((2, 2), "i1")), w=("I64", VALUES)), {"array": "w"}),
        (safetensors(w=("BF16", (VALUES.astype("f4").view("u4") >> 16).astype("u2"))), {}),
        (market("array integer general", "4 3\n" + table(VALUES.T.reshape(-1, 1))).encode(), {}),
    ],
    ids=["npy", "csv", "raw-big-endian", "raw", "safetensors", "bfloat16", "matrix-market"],
)
def test_streamable_formats(read, content, options, compress):
    name = "m.bin" if compress is bytes else "m.gz"
    assert read(compress(content), name, **options) == VALUES.tolist()


@pytest.mark.parametrize("content", [b"\x1f\x8b\x08\x00", b"dddd", b"@A\nB", b"ab\ncd\n"])
def test_raw_values_that_look_like_gzip_or_hex(read, content):
    assert read(content, dtype="uint8", shape=[len(content)]) == list(content)


def test_npz(read):
    assert read(npz(only=VALUES)) == read(npz(a=VALUES.T, b=VALUES), array="b") == VALUES.tolist()


def test_any_shape_order_and_budget(read):
    generator = np.random.default_rng(1)
    for _ in range(200):
        rank = int(generator.integers(1, 5))
        array = generator.integers(-99, 99, generator.integers(1, 30 if rank < 3 else 7, rank), "i2")
        content = npy(np.asarray(array, order=generator.choice(["C", "F"])))
        memory = 32 * int(generator.integers(1, 200))
        assert read(content, memory=memory) == array.tolist()
        assert read(content, memory=memory, transpose=True) == (array.mT if rank > 1 else array).tolist()


@pytest.mark.parametrize("transpose", [False, True])
def test_a_place_in_a_stack_is_that_in_the_file(read, transpose):
    array = np.zeros((2, 3, 4, 5), order="F")
    array[1, 0, 3, 2] = 0.5
    with pytest.raises(TilewrightError, match="matrix 1, 0, row 3, column 2"):
        read(npy(array), transpose=transpose)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (500, 600), (600, 500), (2, 270_000), (3, 4, 2), (5,)])
def test_fills(read, shape):
    sequence = (np.arange(np.prod(shape)) % 251 - 125).reshape(shape)
    identity = np.broadcast_to(np.eye(*shape[-2:]) if shape[1:] else np.eye(*shape)[0], shape)
    assert read(None, fill="sequence", shape=shape) == sequence.tolist()
    assert read(None, fill="identity", shape=shape) == identity.tolist()


@pytest.mark.parametrize(
    ("content", "options", "shape"),
    [
        (npy(np.ones((2, 3, 4)))[:130], {"transpose": True}, (2, 4, 3)),
        (gzip.compress(npy(np.ones(5))), {}, (5,)),
        (npz(a=VALUES.T, b=VALUES), {"array": "b"}, (4, 3)),
        (safetensors(w=("I64", VALUES)), {}, (4, 3)),
        (market("coordinate integer general", "7 9 1\nnot read"), {"transpose": True}, (9, 7)),
        (b"\0\1", {"dtype": "int8", "shape": [1, 2]}, (1, 2)),
        (table(), {}, None),
        (npy(VALUES)[:40], {}, None),
        (npz(a=VALUES.T, b=VALUES), {}, None),
    ],
    ids=range(9),
)
def test_a_shape_is_peeked_from_the_header_alone(read, content, options, shape):
    assert peek_shape(MatrixSource(read.save(content), **options)) == shape


def test_a_missing_file_has_no_shape_and_a_fill_has_its_own(tmp_path):
    assert peek_shape(MatrixSource(str(tmp_path / "missing"))) is None
    assert peek_shape(MatrixSource(fill="identity", shape=[2, 3], transpose=True)) == (3, 2)


def test_zstd_in_several_frames_with_skippable_ones(read):
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0size"
    compress = zstandard.ZstdCompressor(write_checksum=True).compress
    content = npy(VALUES)
    assert read(skippable + compress(content[:3]) + skippable + compress(content[3:])) == VALUES.tolist()


@pytest.mark.parametrize(("window_log", "window"), [(27, "128 MiB"), (30, "1 GiB")])
def test_a_zstd_window_counts_against_the_budget_as_it_fills(read, window_log, window):
    def compress(array):
        parameters = zstandard.ZstdCompressionParameters(window_log=window_log, strategy=1)
        stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
        return stream.compress(npy(array)) + stream.flush()

    assert read(compress(VALUES)) == VALUES.tolist()
    large = MatrixSource(read.save(compress(np.ones((3000, 3000), "i1"))))
    with open_matrix(large, None, 32 * MIB, SystemValidator()) as stream:
        assert sum(piece.sum() for piece in stream.pieces) == 3000**2
    with (
        pytest.raises(TilewrightError, match=f"a window of {window}.*Raise `memory`"),
        open_matrix(large, None, 16 * MIB, SystemValidator()) as stream,
    ):
        sum(map(len, stream.pieces))


def tar(content):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("m/m.mtx")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def written(write, *arguments):
    write(file := io.BytesIO(), *arguments)
    return file.getvalue()


def zipped(file, member):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(member, "1,2\n")


def test_other_kinds_of_file_are_named(read, tmp_path):
    scipy.io.hb_write(tmp_path / "m.hb", scipy.sparse.csc_array(VALUES))
    for content, kind in [
        (gzip.compress(tar(market("array integer general", "1 1\n1\n").encode())), "a tar archive"),
        (tmp_path / "m.hb", "a Harwell-Boeing"),
        (tmp_path, "a folder"),
        (bz2.compress(b"1,2\n"), "compressed with bzip2"),
        (lzma.compress(b"1,2\n", preset=0), "compressed with xz"),
        (gzip.compress(gzip.compress(b"1,2\n")), "compressed twice"),
        (written(zipped, "[Content_Types].xml"), "a spreadsheet"),
        (written(zipped, "model/data.pkl"), "a PyTorch pickle"),
        (written(zipped, "m.csv"), "a zip archive"),
        ("P1\n2 2\n1 0\n0 1\n", "a Netpbm image"),
        ("# Created by Octave\n# name: a\n# type: sparse matrix\n# nnz: 1\n1 1 5\n", "an Octave file"),
        ("v2.0 raw\n10 20\n", "a Logisim"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", "a Git LFS pointer"),
    ]:
        with pytest.raises(TilewrightError, match=f": is {kind}"):
            read(content)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            npy(np.ones((2, 4), "i1")),
            {"dtype": "int8", "shape": [8, 17]},
            "is a .npy file.*`dtype` and `shape`",
        ),
        (npy(VALUES), {"array": "a"}, "Remove `array`"),
        (table(), {"shape": [3, 4]}, "has 4×3 values, but `shape` is 3×4"),
        (b"\0\1", {"dtype": "int8"}, "Set `shape`"),
        ("1 2\n3 4\n", {"dtype": "int16", "shape": [2, 2]}, "looks like text"),
        (table(), {"dtype": "int7", "format": "csv"}, "values that int7 cannot hold"),
        (b"\0\1", {"format": "raw"}, "Set `dtype`"),
        (b"\0\1\2", {"dtype": "int24", "shape": [1, 1]}, "cannot hold values of type int24"),
    ],
    ids=range(8),
)
def test_options_that_do_not_suit_the_file(read, content, options, message):
    with pytest.raises(TilewrightError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(VALUES), "pickles are never loaded"),
        (npy(np.array([[None]])), "never loaded"),
        (npy(np.array(3)), "a single number"),
        (npy(np.ones((0, 3), int)), "at least one row"),
        (npy(np.ones((2, 2), complex)), "complex128"),
        (npy(VALUES)[:-1], "too short"),
        (npy(VALUES) + npy(VALUES), "goes on after"),
        (gzip.compress(npy(VALUES))[:-9], "cut short"),
        (zstandard.compress(table().encode())[:-1], "cut short"),
        (npz(a=VALUES, b=VALUES), "Set `array` to one of 'a', 'b'"),
        (market("coordinate integer general", "2 2 1\n3 1 1\n"), "line 4: the entry lies outside"),
        (market("coordinate integer general", "2 2 2\n1 1 1\n"), "ends before"),
        (market("coordinate integer general", "1 1 2\n1 1 2147483647\n1 1 1\n"), "row 0, column 0"),
        (market("coordinate integer general", "9999999 9999999 0\n"), "over the limit"),
        (market("coordinate complex general", "1 1 0\n"), "banner"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(read, content, message):
    with pytest.raises(TilewrightError, match=message):
        read(content)


def test_any_bytes_give_a_matrix_or_our_own_error(read):
    generator = random.Random(3)
    samples = [
        npy(VALUES),
        npz(a=VALUES),
        safetensors(w=("I64", VALUES)),
        gzip.compress(table().encode()),
        zstandard.compress(npy(VALUES)),
        market("coordinate integer symmetric", "3 3 2\n2 1 5\n3 3 1\n").encode(),
        written(scipy.sparse.save_npz, scipy.sparse.csr_array(VALUES), False),
        (b"Title\n# note\n,a,b,c\n0,1,2,3\n1,4,5,6\n"),
        table(delimiter=";", cell='"{},0"'.format).encode("utf-16"),
        b"// words\n@0 0a ff /* and */ 1_0\n7f\n",
    ]
    outcomes = set()
    for sample in samples * 150:
        data = bytearray(sample)
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(data))
            patch = generator.choice([b"", b'"', b"\n", b"-", b"9", b"[", generator.randbytes(1)])
            data[at : at + generator.randint(0, 2)] = patch
        try:
            outcomes.add(type(read(bytes(data), claim=generator.choice([None, ((2, 2), "i1")]))))
        except TilewrightError:
            outcomes.add(TilewrightError)
    assert outcomes == {list, TilewrightError}


@pytest.mark.parametrize("kind", ["fortran", "stack", "wide-transposed", "long-line", "sparse-transposed"])
def test_reading_stays_within_the_budget(read, kind):
    content = {
        "fortran": lambda: npy(np.ones((2500, 2500), "i1", "F")),
        "stack": lambda: npy(np.ones((3, 2, 700, 800), "i2", "F")),
        "wide-transposed": lambda: npy(np.ones((2, 3_000_000), "i1")),
        "long-line": lambda: b"1," * 1_050_000,
        "sparse-transposed": lambda: written(
            scipy.sparse.save_npz, scipy.sparse.csr_array(np.ones((1000, 1100))), False
        ),
    }
    source = MatrixSource(read.save(content[kind]()), transpose="transposed" in kind)
    tracemalloc.start()
    with open_matrix(source, None, 8 * MIB, SystemValidator()) as stream:
        assert sum(map(len, stream.pieces)) > 1_000_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * MIB
