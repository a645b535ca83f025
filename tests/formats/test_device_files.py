"""Hex and raw words, exports, and vectors."""

import gzip
import io
import random

import numpy as np
import pytest
from support.matrix_files import market, npy, npz

from tilewright.arithmetic.systems import EXACT, INT32, INT64, number_system
from tilewright.arithmetic.validation import SystemValidator
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.export import EXPORTS, export_pieces
from tilewright.formats.matrices.source import MatrixSource
from tilewright.formats.matrices.vectors import Floats, read_vector
from tilewright.formats.words import Word, to_words


def exported(name, array, dtype):
    return b"".join(export_pieces(name, array.shape, dtype, np.array_split(array.ravel(), 5)))


def read_integers(source):
    return read_vector(source, SystemValidator()).values


def read_floats(source):
    return read_vector(source, Floats()).values


def test_exports_are_what_other_tools_expect():
    array = np.array([[1, -2], [127, -128]], "i4")
    assert exported("hex", array, "i4") == b"00000001\nfffffffe\n0000007f\nffffff80\n"
    assert exported("hex", array, "i1") == b"01\nfe\n7f\n80\n"
    assert exported("raw", array, "i2") == b"\x01\x00\xfe\xff\x7f\x00\x80\xff"
    assert exported("csv", array, "i4") == b"1,-2\n127,-128\n"
    assert exported("npy", array, "i1") == npy(array.astype("i1"))
    large = np.arange(3 * 70 * 501).reshape(3, 70, 501)
    assert np.array_equal(
        np.loadtxt(io.BytesIO(exported("csv", large, "i8")), delimiter=","), np.vstack(large)
    )


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("shape", [(), (3,), (3, 1), (2, 3, 4), (150, 120)])
@pytest.mark.parametrize(
    ("dtype", "system"),
    [("i1", INT32), ("u1", INT32), ("i4", INT32), ("i8", INT64), ("u8", number_system(modulus=2**64))],
)
def test_an_export_is_read_back_as_a_claim_with_no_options(read, name, shape, dtype, system):
    limits = np.iinfo(dtype)
    array = np.asarray(np.random.default_rng(1).integers(limits.min, limits.max, shape, dtype, endpoint=True))
    assert (
        read(exported(name, array, dtype), f"m.{name}", system=system, claim=(shape, dtype)) == array.tolist()
    )
    assert not read.notes


@pytest.mark.parametrize("name", ["csv", "hex", "raw"])
def test_wide_exports_are_read_back(read, name):
    rows = [[2**2047, -(2**2047)], [-1, 5]]
    words = to_words([*rows[0], *rows[1]], np.dtype("V264")).reshape(2, 2)
    assert read(exported(name, words, words.dtype), f"m.{name}", system=EXACT, claim=((2, 2), "V16")) == rows


@pytest.mark.parametrize(
    ("content", "name", "options", "expected"),
    [
        ("10\n20\n", "m.hex", {"dtype": "int8"}, [16, 32]),
        (gzip.compress(b"10\n20\n", mtime=0), "m.mem.gz", {"dtype": "int8"}, [16, 32]),
        ("10\n20\n", "m.txt", {"dtype": "int8", "format": "hex"}, [16, 32]),
        ("10\n20\n", "m.hex", {"format": "csv"}, [10, 20]),
        ("FF\r\n01", "m.txt", {"dtype": "int8"}, [-1, 1]),
        ("ff 01".encode("utf-16"), "m.hex", {"dtype": "uint8"}, [255, 1]),
        ("// 0x00000000\n@10 ffff_fffe /* a\nb */ @11 0x1e3 // c", "m.hex", {"dtype": "int32"}, [-2, 483]),
        ("3ffff\n1ffff\n", "m.hex", {"dtype": "int18"}, [-1, 2**17 - 1]),
        ("Title\n10\n20\n", "m.hex", {"dtype": "int8", "skip_rows": 1}, [16, 32]),
        ("c8\n7f\n", "m.hex", {"dtype": "int32"}, [200, 127]),
        ("f" * 32 + " 1", "m.hex", {"dtype": "int128"}, [-1, 1]),
        ("f" * 32 + " 1", "m.hex", {"dtype": "uint128", "system": EXACT}, [2**128 - 1, 1]),
    ],
)
def test_hex_operands(read, content, name, options, expected):
    assert read(content, name, shape=[2], **options) == expected


def test_hex_comments_and_words_may_straddle_blocks(read, monkeypatch):
    generator = random.Random(2)
    fillers = [" ", "\n", " // 12 /* 34\n", "/* 56\n// 78 **/", "/**/", "//\n", " /*/ 9 */ "]
    for size in range(1, 25):
        monkeypatch.setattr("tilewright.formats.matrices.readmemh_words._BLOCK_CHARACTERS", size)
        values = [generator.randrange(2**16) for _ in range(40)]
        text = "".join(f"{value:04x}{generator.choice(fillers)}" for value in values)
        assert read(text, "m.hex", dtype="uint16", shape=[40]) == values
        with pytest.raises(TilewrightError, match=f"line {text.count(chr(10)) + 1}: 'g'"):
            read(text + "g", "m.hex", dtype="uint16", shape=[41])


@pytest.mark.parametrize(
    ("content", "name", "expected", "is_noted"),
    [
        ("00000010\n00000020\n", "dump.txt", [16, 32], True),
        ("// 0x00000000\nfffffffe\n12345678\n", "dump.txt", [-2, 0x12345678], False),
        ("fffffffe\n10\n", "m.hex", [-2, 16], True),
        ("895440\n84c060\n", "m.hex", [9000000 - 2**24, 8700000 - 2**24], True),
        ("c8\n96\n", "m.hex", [-56, -106], True),
        ("0xfffffffe\n0x00000010\n", "m.hex", [-2, 16], False),
        ("// 0x00000000\n1110\n0111\n", "m.memb", [-2, 7], True),
        ("fffffe\n000010\n", "m.hex", [-2, 16], True),
        ("fffffffffffffffe\n0000000000000010\n", "m.hex", [-2, 16], True),
        ("12345678\n87654321\n", "dump.txt", [12345678, 87654321], False),
        (b"\xfe\xff\x10\x00", "m.bin", [-2, 16], True),
        ("-2,16\n", "m.bin", [-2, 16], False),
    ],
)
def test_a_claim_shows_the_width_of_its_words(read, content, name, expected, is_noted):
    assert read(content, name, claim=((2,), "i4")) == expected
    assert bool(read.notes) == is_noted


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("00000005\n0x000002\n", "m.hex"),
        ("00000005\n0X000002\n", "dump.txt"),
        ("00000005\nxxxxxxxx\n", "dump.txt"),
        ("// 0x00000000\n000005\n00Z0fe\n", "m.hex"),
        ("5\nx\n", "m.hex"),
        ("0101\n0x01\n", "m.memb"),
    ],
)
def test_undefined_words_of_a_claim_are_marked(read, content, name):
    assert (read(content, name, claim=((2,), "i4"), dtype="int32"), read.undefined) == ([5, 0], [False, True])
    assert (read(content, name, claim=((2,), "i4")), read.undefined) == ([5, 0], [False, True])


def test_marks_follow_their_words_through_lanes_and_a_transposition(read):
    content = "04xx0201\nxxxx0605\n"
    assert read(content, "m.hex", claim=((3, 2), "i1"), words_per_line=4, transpose=True) == [
        [1, 4],
        [2, 5],
        [0, 6],
    ]
    assert np.flatnonzero(read.undefined).tolist() == [4]
    read("04030201\nxxxx0605\n", "m.hex", claim=((6,), "i1"), words_per_line=4)
    assert read.undefined is None


@pytest.mark.parametrize("comment", ["// 0x00000000", "// a second digit that is never driven"])
def test_a_second_digit_that_may_be_undefined_is_no_prefix(read, comment):
    with pytest.raises(TilewrightError, match="line 2: '0x000002' has undefined bits"):
        read(f"{comment}\n0x000002\n0x000005\n", "m.hex", claim=((2,), "i4"))


@pytest.mark.parametrize(("zeros", "dtype"), [(5, "int24"), (13, "int56")])
def test_a_dump_in_which_every_second_digit_may_be_undefined_is_no_table(read, zeros, dtype):
    dump = "".join(f"0x{'0' * zeros}{digit}\n" for digit in (2, 5))
    with pytest.raises(TilewrightError, match=r"line 1: .* has undefined bits"):
        read(dump, "dump.txt", claim=((2,), "i8"))
    assert read(dump, "dump.txt", claim=((2,), "i8"), dtype=dtype) == [2, 5]


def test_a_bus_word_has_its_first_value_in_the_low_bits():
    def lines(values, *packing):
        return b"".join(export_pieces("hex", (len(values),), "i1", [np.array(values)], *packing)).split()

    assert lines([1, -2, 3, 4, 5], 4) == [b"0403fe01", b"00000005"]
    assert lines([1, -2, 3], 3, 4) == [b"3e1"]
    assert lines([-1, 1], 2, 5) == [b"03f"]


@pytest.mark.parametrize(
    ("dtype", "lanes"), [("int8", 16), ("uint4", 3), ("int18", 5), ("int64", 2), ("int7", 1)]
)
def test_packed_words_are_read_back(read, dtype, lanes):
    word = Word.named(dtype)
    array = np.random.default_rng(lanes).integers(*word.limits, (131, 151), endpoint=True)
    content = b"".join(export_pieces("hex", array.shape, word.dtype, array, lanes, word.bits))
    options = {"words_per_line": lanes, "system": INT64}
    assert read(content, "m.hex", dtype=dtype, shape=array.shape, **options) == array.tolist()
    if word.bits % 8 == 0:
        assert read(content, "m.txt", claim=(array.shape, "i8"), **options) == array.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int8"}, "set `words_per_line`"),
        ({"dtype": "int16", "words_per_line": 2}, "not 2 values of 16"),
    ],
)
def test_a_bus_of_another_width_is_refused(read, options, message):
    with pytest.raises(TilewrightError, match=message):
        read("0201\n0403\n", "m.hex", shape=[4], **options)


def test_prefixes_are_read_where_they_cannot_be_digits(read):
    assert read("0x000002\n0xfffffe\n", "m.hex", claim=((2,), "i4"), dtype="int24") == [2, -2]
    assert read("0x2\n0x123456\n", "m.hex", claim=((2,), "i4")) == [2, 0x123456]


def test_binary_digits_are_never_hex_in_silence(read):
    dump = "// 0x00000000\n100010010101010001000000\n// 0x00000001\n@1 0000_0000_0000_0000_0000_0101\n"
    assert read(dump, "m.mem", claim=((2,), "i4"), format="memb") == [9000000 - 2**24, 5]
    assert read(dump, "m.mem", shape=[2], dtype="uint24", format="memb") == [9000000, 5]
    for options in ({"claim": ((2,), "i4")}, {"shape": [2], "dtype": "int24"}):
        with pytest.raises(TilewrightError, match="Set `format: memb`"):
            read(dump, "m.mem", **options)
    assert read("00000010\n00000011\n", "m.mem", claim=((2,), "i4")) == [16, 17]
    assert "`format: memb`" in read.notes[0]
    for content, options in (("00000010\n00000011\n", {"format": "hex"}), ("00000001\n00000000\n", {})):
        read(content, "m.mem", claim=((2,), "i4"), **options)
        assert not read.notes
    with pytest.raises(TilewrightError, match="line 2: '12' is not a binary word"):
        read("10\n12\n", claim=((2,), "i4"), format="memb")


@pytest.mark.parametrize("values", [[1, -2, 10, 4], [65, 66, 67, 68], [-1, -2, 10, 50], [0, 0, 0, 0]])
@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_raw_binary_may_be_named_mem(read, values, dtype):
    assert read(np.array(values, dtype).tobytes(), "m.mem", dtype=dtype, shape=[4]) == values


def test_hex_as_long_as_raw_binary_is_still_hex(read):
    assert read("123\n456\n", "m.mem", dtype="int32", shape=[2]) == [0x123, 0x456]
    with pytest.raises(TilewrightError, match="is not a hex word"):
        read("123\n45g\n", "m.mem", dtype="int32", shape=[2])


@pytest.mark.parametrize(
    "start",
    [b"PK\x03\x04", b"\x93NUMPY", b"\x89HDF\r\n\x1a\n", b"%%MatrixMarket", b"\x1f\x8b\x08", b"%PDF-1"],
)
def test_a_stated_format_wins_over_a_magic_number(read, start):
    content = start.ljust(16, b"\1")
    options, expected = {"format": "raw", "dtype": "uint8", "shape": [16]}, list(content)
    assert read(content, **options) == read(gzip.compress(content), "m.gz", **options) == expected


def test_a_raw_claim_may_start_like_a_zip_archive(read):
    assert read(b"PK\x03\x04\5\0\0\0", "m.raw", claim=((2,), "i4")) == [0x04034B50, 5]


@pytest.mark.parametrize(
    "content",
    [
        "00000010\n00000020\n",
        "deadbeef\n12345678\n",
        "xxxxxxxx\n12345678\n",
        "Output of the device\n00000010\n00000020\n",
        "00e1,0020\n",
        "1f 10\n20 30\n",
        "@0\n1\n",
        "// 0x0000\n10\n20\n",
    ],
)
def test_hex_digits_are_never_read_as_decimal(read, content):
    with pytest.raises(TilewrightError, match="Set `format` to hex or csv"):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("10\n20\n", {}, "Set `shape`, and `dtype`"),
        ("10\n", {"dtype": "int8"}, "has 1 words, but 2 values"),
        ("10\nxx\n", {"dtype": "int8"}, "line 2: 'xx' has undefined bits"),
        ("10\n-2\n", {"dtype": "int8"}, "line 2: '-2' is not a hex word"),
        ("10\n120\n", {"dtype": "int8"}, "line 2: a word has 9 bits"),
        ("0010\nfffe\n", {"dtype": "int32"}, "line 2: .* int16 or uint16"),
        ("10\n@4\n20\n", {"dtype": "int8"}, "line 2: jumps to address 4"),
        ("10 /* 20\n", {"dtype": "int8"}, "never ends"),
        ("10\n20\n", {"dtype": "float32"}, "are integers"),
    ],
)
def test_doubtful_hex_is_refused(read, content, options, message):
    with pytest.raises(TilewrightError, match=message):
        read(content, "m.hex", shape=[2], **options)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (npy(np.array([3, -4, 0], "i1")), {}),
        (npz(zero=np.array([[[3.0], [-4], [0]]])), {}),
        ("3,-4,0\n", {}),
        ("3\n-4\n0\n", {}),
        ("03\nfc\n00\n", {"dtype": "int8"}),
        (b"\x03\x00\xfc\xff\0\0", {"dtype": "int16"}),
        (market("coordinate real general", "3 1 2\n1 1 3\n2 1 -4\n"), {}),
    ],
    ids=range(7),
)
def test_vectors_in_any_format(read, content, options):
    source = MatrixSource(read.save(content), **options)
    assert read_integers(source).ravel().tolist() == read_floats(source).ravel().tolist() == [3, -4, 0]


def test_floats_keep_their_fractions(read):
    scales, notes, _ = read_vector(MatrixSource(read.save("scale\n0.0042\n1.23457E-05\n1.5D+00\n")), Floats())
    assert (scales.ravel().tolist(), notes) == (
        [0.0042, 1.23457e-05, 1.5],
        ("line 1 was skipped as a title or header",),
    )
    assert read_floats(MatrixSource(read.save("0,5;0,25\n"))).tolist() == [0.5, 0.25]
    assert read_floats(MatrixSource(read.save(npy(np.float32(0.1))))).tolist() == [float(np.float32(0.1))]


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (read_integers, npy(np.array([1, 0.5])), "element 1 .* 0.5 is not a whole number"),
        (read_integers, f"1\n{2**64}\n", "line 2, .* is not a whole number from"),
        (read_floats, npy(np.array([1, np.nan])), "nan is not a finite number"),
        (read_floats, "1.0e999\n", "not a finite number"),
    ],
    ids=range(4),
)
def test_unfit_vectors_are_refused(read, reader, content, message):
    with pytest.raises(TilewrightError, match=message):
        reader(MatrixSource(read.save(content)))
