import gzip
import io
import json
import pickle
import random
import tracemalloc

import numpy as np
import pytest
import zstandard

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import gather, open_matrix
from tilewright.formats.matrices.source import MatrixSource
from tilewright.formats.units import MIB

VALUES = np.array([[5, -7, 100], [0, 12, -128], [3, 1, 127], [9, 8, 4]])


@pytest.fixture
def read(tmp_path):
    def read(content, name="matrix", memory=16 * MIB, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_matrix(MatrixSource(str(path), **options), tmp_path, memory) as matrix:
            read.matrix = matrix
            return gather(matrix.shape, matrix.pieces).tolist()

    return read


def npy(array, save=np.save):
    save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def safetensors(**arrays):
    header, data = {"__metadata__": {"by": "test"}}, b""
    for name, (kind, array) in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": kind, "shape": list(array.shape), "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def table(rows=VALUES, delimiter=",", cell=str):
    return "".join(delimiter.join(map(cell, row)) + "\n" for row in np.asarray(rows).tolist())


def indexed():
    return "".join(f"{number},{line}\n" for number, line in enumerate(table().splitlines()))


def market(kind, body):
    return f"%%MatrixMarket matrix {kind}\n% a comment\n{body}"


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
    assert read.matrix.modulo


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


def test_raw_values_that_look_like_gzip(read):
    assert read(b"\x1f\x8b\x08\x00", dtype="uint8", shape=[2, 2]) == [[31, 139], [8, 0]]


def test_npz(read):
    assert read(npz(only=VALUES)) == read(npz(a=VALUES.T, b=VALUES), array="b") == VALUES.tolist()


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


def test_transposing_in_any_budget(read):
    generator = np.random.default_rng(1)
    for _ in range(150):
        array = generator.integers(-99, 99, generator.integers(1, 30, 2))
        assert (
            read(npy(array), transpose=True, memory=32 * int(generator.integers(1, 200))) == array.T.tolist()
        )


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (700, 900), (900, 700), (2, 300_000)])
def test_fills(shape):
    sequence = (np.arange(shape[0] * shape[1]) % 251 - 125).reshape(shape)
    for fill, expected in (("sequence", sequence), ("identity", np.eye(*shape))):
        with open_matrix(MatrixSource(fill=fill, shape=shape), None, MIB) as matrix:
            assert np.array_equal(gather(matrix.shape, matrix.pieces), expected)


SAVED_BY_PEOPLE = {
    "bom": "\ufeff" + table(),
    "utf-16": table(delimiter="\t").encode("utf-16"),
    "utf-16-no-bom": table().encode("utf-16-le"),
    "crlf": table().replace("\n", "\r\n"),
    "cr": table().replace("\n", "\r"),
    "no-final-newline": table().rstrip(),
    "semicolons": table(delimiter=";"),
    "decimal-commas": table(delimiter=";", cell="{},00".format),
    "declared-delimiter": "sep=;\n" + table(delimiter=";"),
    "spaces": table(delimiter="  ", cell="{:>6}".format),
    "padded": table(delimiter=", "),
    "quotes": table(cell='"{}"'.format),
    "blank-lines": "\n\n" + table().replace("\n", "\n\n"),
    "trailing-delimiters": table().replace("\n", ",,\n"),
    "savetxt": npy(VALUES, np.savetxt),
    "minus-signs": table().replace("-", "−"),
}
WITH_HEADINGS = {
    "header": "a,b,c\n" + table(),
    "windows-1252-header": ("größe;b;c\n" + table(delimiter=";")).encode("cp1252"),
    "title": "Weights of layer 3\n\n" + table(),
    "padded-title-and-header": "Weights,,\nA,B,C\n" + table(),
    "title-in-spaces": "Weights for layer 3 of 12\n" + table(delimiter=" "),
    "comments": "# made by savetxt\n" + table() + "# the end\n",
    "padded-with-empty-rows": ",,\n" + table() + ",,\n,,\n",
    "pandas": ",0,1,2\n" + indexed(),
    "pandas-named": ",a,b,c\n" + indexed(),
    "pandas-twice": "Unnamed: 0,a,b,c\n" + indexed(),
}


@pytest.mark.parametrize("variant", SAVED_BY_PEOPLE)
def test_text_as_people_save_it(read, variant):
    assert read(SAVED_BY_PEOPLE[variant]) == VALUES.tolist()
    assert not read.matrix.notes


@pytest.mark.parametrize("variant", WITH_HEADINGS)
def test_whatever_is_skipped_is_noted(read, variant):
    assert read(WITH_HEADINGS[variant]) == VALUES.tolist()
    assert "skipped" in read.matrix.notes[0]


@pytest.mark.parametrize(
    ("content", "setting", "value", "expected"),
    [
        ("0,1,2\n7,8,9\n", "header", True, [[7, 8, 9]]),
        ("0,1,2\n7,8,9\n", "header", False, [[0, 1, 2], [7, 8, 9]]),
        ("Title\n0,1,2\n7,8,9\n", "header", True, [[7, 8, 9]]),
        ("x,2024,2025\n7,8,9\n", "header", True, [[7, 8, 9]]),
        ("Layer 3 weights\n7 8 9\n", "skip_rows", 1, [[7, 8, 9]]),
        ("id,a,b\n1,8,9\n", "index", True, [[8, 9]]),
        ("id,a,b\n1,8,9\n", "index", False, [[1, 8, 9]]),
        ("name,a,b\nfirst,8,9\n", "index", True, [[8, 9]]),
        ("first,8,9\nsecond,6,7\n", "index", True, [[8, 9], [6, 7]]),
        ('"1,000",2\n', "decimal", ".", [[1000, 2]]),
        ("1.000;2\n", "decimal", ",", [[1000, 2]]),
        ("1.000;2\n", "decimal", ".", [[1, 2]]),
    ],
)
def test_ambiguous_text_names_the_setting_that_settles_it(read, content, setting, value, expected):
    with pytest.raises(TilewrightError, match=f"matrix, line .*`{setting}"):
        read(content)
    assert read(content, **{setting: value}) == expected


def test_counting_matrices_are_data(read):
    assert read("0,1,2\n3,4,5\n") == [[0, 1, 2], [3, 4, 5]]
    assert read("0,1\n1,0\n") == [[0, 1], [1, 0]]
    assert "read as data" in read.matrix.notes[0]


@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize("cell", [str, '"{}"'.format, "{:.18e}".format])
def test_rows_longer_than_a_fragment(read, delimiter, cell):
    array = np.random.default_rng(2).integers(-(2**31), 2**31, (2, 9000))
    header = delimiter.join(f"c{column}" for column in range(9000)) + "\n"
    assert (
        read(header + table(array, delimiter, cell)) == read(table(array, delimiter, cell)) == array.tolist()
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2\n3,2147483648\n", "line 2, row 1, column 1 .* not a whole number"),
        ("1,2\n3,1.00000000000000000001\n", "row 1, column 1 .* not a whole number"),
        ("1,2\n3,1e-999999999\n", "not a whole number"),
        ("1,2\n3,1e99999999999999999999\n", "over 4,000 digits"),
        ("1,2\n3,1_0\n", "not a whole number"),
        ("1,2,3\n4,,6\n", "row 1, column 1 .* empty"),
        ("1,2,3\n4,5\n", "line 2: has 2 values, but line 1 has 3"),
        ("nan,nan\n1,2\n", "row 0, column 0"),
        ("#N/A,2\n1,2\n", "row 0, column 0"),
        ("1,2,x\n4,5,6\n", "could be a header or data"),
        ("1,2\nTotal,3\n", "line 2"),
        ("a,b,c\n1,2,\n3,4,\n", "the column 'c' has no value"),
        ("", "holds no numbers"),
        ("a,b\n", "no row of numbers"),
        (pickle.dumps(VALUES), "pickles are never loaded"),
        (npy(np.array([[None]])), "never loaded"),
        (npy(np.ones(3, int)), "two dimensions"),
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


@pytest.mark.parametrize("start", ["", "1,2\n" * 30, market("array integer general", "1 1\n")], ids=len)
def test_endless_empty_lines_are_refused(read, monkeypatch, start):
    monkeypatch.setattr("tilewright.formats.matrices.source.MAX_EMPTY_LINES", 100)
    with pytest.raises(TilewrightError, match="lines with no values"):
        read(start + "\n" * 200)


def test_any_bytes_give_a_matrix_or_our_own_error(read):
    generator = random.Random(3)
    samples = [
        npy(VALUES),
        npz(a=VALUES),
        safetensors(w=("I64", VALUES)),
        gzip.compress(table().encode()),
        zstandard.compress(npy(VALUES)),
        market("coordinate integer symmetric", "3 3 2\n2 1 5\n3 3 1\n").encode(),
        *(
            text if isinstance(text, bytes) else text.encode()
            for text in (SAVED_BY_PEOPLE | WITH_HEADINGS).values()
        ),
    ]
    outcomes = set()
    for sample in samples[:6] * 400 + samples[6:] * 60:
        data = bytearray(sample)
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(data))
            patch = generator.choice([b"", b'"', b"\n", b"-", b"9", b"[", generator.randbytes(1)])
            data[at : at + generator.randint(0, 2)] = patch
        try:
            outcomes.add(type(read(bytes(data))))
        except TilewrightError:
            outcomes.add(TilewrightError)
    assert outcomes == {list, TilewrightError}


@pytest.mark.parametrize("kind", ["fortran", "wide-transposed", "long-line", "sparse"])
def test_reading_stays_within_the_budget(tmp_path, kind):
    content = {
        "fortran": lambda: npy(np.ones((2500, 2500), "i1", "F")),
        "wide-transposed": lambda: npy(np.ones((2, 3_000_000), "i1")),
        "long-line": lambda: b"1," * 1_200_000,
        "sparse": lambda: market("coordinate integer general", "2500 2500 1\n7 7 7\n").encode(),
    }
    (tmp_path / "m").write_bytes(content[kind]())
    tracemalloc.start()
    with open_matrix(
        MatrixSource(str(tmp_path / "m"), transpose="transposed" in kind), None, 8 * MIB
    ) as matrix:
        assert sum(map(len, matrix.pieces)) > 1_000_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * MIB
