import numpy as np
import pytest
from support.matrix_files import VALUES, market, npy, table

from tilewright.arithmetic.systems import EXACT, INT64, number_system
from tilewright.errors import TilewrightError


def indexed():
    return "".join(f"{number},{line}\n" for number, line in enumerate(table().splitlines()))


SAVED_BY_PEOPLE = {
    "bom": "\ufeff" + table(),
    "utf-16": table(delimiter="\t").encode("utf-16"),
    "utf-32": table().encode("utf-32"),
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
    "floats": table(cell="{:.1f}".format),
    "dashes": table().replace("-", "–"),
    "fortran": table(delimiter=" ", cell="{:.3E}".format).replace("E", "D"),
    "prefixed-hex": table(cell=hex),
}
WITH_HEADINGS = {
    "header": "a,b,c\n" + table(),
    "windows-1252-header": ("größe;b;c\n" + table(delimiter=";")).encode("cp1252"),
    "title": "Weights of layer 3\n\n" + table(),
    "padded-title-and-header": "Weights,,\nA,B,C\n" + table(),
    "title-in-spaces": "Weights for layer 3 of 12\n" + table(delimiter=" "),
    "comments": "# made by savetxt\n" + table() + "# the end\n",
    "padded-with-empty-rows": ",,\n" + table() + ",,\n,,\n",
    "ruled-comments": "######\n#weights\n### layer 1 ###\n#a,b,c\n# 1,2,3\n" + table(),
    "other-comments": "*****\n% by MATLAB\n// and C\n" + table(delimiter=" "),
    "underlined-title": "Weights\n=======\n" + table(),
    "pandas": ",0,1,2\n" + indexed(),
    "pandas-named": ",a,b,c\n" + indexed(),
    "pandas-twice": "Unnamed: 0,a,b,c\n" + indexed(),
}


@pytest.mark.parametrize("variant", SAVED_BY_PEOPLE)
def test_text_as_people_save_it(read, variant):
    assert read(SAVED_BY_PEOPLE[variant]) == VALUES.tolist()
    assert not read.notes


@pytest.mark.parametrize("variant", WITH_HEADINGS)
def test_whatever_is_skipped_is_noted(read, variant):
    assert read(WITH_HEADINGS[variant]) == VALUES.tolist()
    assert "skipped" in read.notes[-1]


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
        ("12,00\n45,00\n", "decimal", ",", [[12], [45]]),
        ("1,000\n2,500\n", "decimal", ".", [[1000], [2500]]),
        ("1,000\n2,500\n", "delimiter", ",", [[1, 0], [2, 500]]),
        ("Count\n1,000\n25\n", "decimal", ".", [[1000], [25]]),
        ("1,200\n" * 30 + "2,000\n", "decimal", ".", [[1200]] * 30 + [[2000]]),
        ("1 000\n2 500\n", "decimal", ",", [[1000], [2500]]),
        ("1\xa0200\n2\xa0500\n", "decimal", ",", [[1200], [2500]]),
        ('"2019","2020"\n5,6\n7,8\n', "header", True, [[5, 6], [7, 8]]),
        ('"2019","2020"\n5,6\n', "header", False, [[2019, 2020], [5, 6]]),
        ('"2019"\n5\n7\n', "header", True, [[5], [7]]),
        ('"","2019","2020"\n"1",5,6\n"2",7,8\n', "header", True, [[5, 6], [7, 8]]),
        (",2019,2020\n1,5,6\n2,7,8\n", "header", True, [[5, 6], [7, 8]]),
        ('"2019",5,6\n"2020",7,8\n', "index", True, [[5, 6], [7, 8]]),
        ('"a" "b"\n"2019" 5 6\n"2020" 7 8\n', "index", True, [[5, 6], [7, 8]]),
        ("1'200;3\n", "decimal", ".", [[1200, 3]]),
    ],
)
def test_ambiguous_text_names_the_setting_that_settles_it(read, content, setting, value, expected):
    with pytest.raises(TilewrightError, match=f"matrix, line .*`{setting}"):
        read(content)
    assert read(content, **{setting: value}) == expected


@pytest.mark.parametrize(
    "content",
    ["True,0,1\n0,5,6\n1,7,8\n", "row_0,0,1\n0,5,6\n1,7,8\n", "True,False,True\nFalse,5,6\nTrue,7,8\n"],
)
def test_the_labels_of_a_confusion_matrix_are_never_data(read, content):
    with pytest.raises(TilewrightError, match="`header`"):
        read(content)
    with pytest.raises(TilewrightError, match="`index`"):
        read(content, header=True)
    assert read(content, header=True, index=True) == [[5, 6], [7, 8]]


@pytest.mark.parametrize(
    ("top", "delimiter", "width"),
    [
        *((top, " ", width) for top in ("--", "P1", "P4", "#DATA") for width in (1, 2, 3)),
        ("missing,present", ",", 2),
        ("[,1] [,2]", " ", 2),
        ("[,1] [,2]", ",", 2),
        ("[1],[2],[3]", ",", 3),
        ("$,€,£", ",", 3),
        ("a1 b1", " ", 2),
        ("n,mass,length\n-,kg,m", ",", 3),
        ("a,b,c\n-,-,-", ",", 3),
        ("a,b\n--,--", ",", 2),
        ("mass,n\nkg,-", ",", 2),
    ],
)
def test_headings_that_the_first_release_skipped(read, top, delimiter, width):
    values = np.arange(10, 10 + 3 * width).reshape(3, width)
    assert read(f"{top}\n{table(values, delimiter)}") == values.tolist()
    assert "skipped" in read.notes[-1]


@pytest.mark.parametrize(("title", "first"), [("P1", [100, 0]), ("P2", [7, 3]), ("P5", [7, 3])])
def test_a_title_above_small_numbers_is_no_image(read, title, first):
    assert read(f"{title}\n{first[0]} {first[1]}\n1 1\n0 1\n") == [first, [1, 1], [0, 1]]


def test_counting_matrices_are_data(read):
    assert read("0,1,2\n3,4,5\n") == [[0, 1, 2], [3, 4, 5]]
    assert read("0,1\n1,0\n") == [[0, 1], [1, 0]]
    assert "read as data" in read.notes[0]


@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize("cell", [str, '"{}"'.format, "{:.18e}".format])
def test_rows_longer_than_a_fragment(read, delimiter, cell):
    array = np.random.default_rng(2).integers(-(2**31), 2**31, (2, 4000))
    header = delimiter.join(f"c{column}" for column in range(4000)) + "\n"
    assert (
        read(header + table(array, delimiter, cell)) == read(table(array, delimiter, cell)) == array.tolist()
    )


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,200\n2,500\n", {}, [[1, 200], [2, 500]]),
        ("1,0\n2,0\n", {}, [[1, 0], [2, 0]]),
        ("1,0\n2,0\n", {"decimal": ","}, [[1], [2]]),
        ("1,0 2,0\n3,0 4,0\n", {"decimal": ","}, [[1, 2], [3, 4]]),
        ("12,00\n45,00\n", {"decimal": "."}, [[12, 0], [45, 0]]),
        ("True,0,1\nFalse,5,6\n", {}, [[1, 0, 1], [0, 5, 6]]),
        ("True,False\nTrue,True\n", {}, [[1, 0], [1, 1]]),
        ('"1,000",2\n3,4\n', {"decimal": "."}, [[1000, 2], [3, 4]]),
        ("2 2\n1 2\n3 4\n", {"skip_rows": 1}, [[1, 2], [3, 4]]),
        ("2 2\n1 2\n3 4\n", {"header": False}, [[2, 2], [1, 2], [3, 4]]),
        ("1,2,3\n", {"decimal": ","}, [[1, 2, 3]]),
        ("–1,–2\n3,4\n", {}, [[-1, -2], [3, 4]]),
        ("1e+05,1.5e3,1.234567890000000000e+09\n", {}, [[100_000, 1500, 1_234_567_890]]),
        ("1,2\n3,4\n5,6\n7,8\n", {"shape": [2, 2, 2]}, [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]),
        ("1\n2\n3\n4\n", {"shape": [2, 2], "transpose": True}, [[1, 3], [2, 4]]),
    ],
)
def test_text_with_one_reading_needs_no_warning(read, content, options, expected):
    assert read(content, **options) == expected
    assert not read.notes


@pytest.mark.parametrize(
    ("content", "expected", "warning"),
    [
        (
            "1,2\n4.10E+03,1E+09\n",
            [[1, 2], [4100, 10**9]],
            "column 0 (counted from 0): 4.10E+03 may have been rounded",
        ),
        ("1.234500e+07\n", [[12345000]], "may have been rounded"),
        ("08 02\n49 99\n", [[8, 2], [49, 99]], "read as decimal"),
        ("0001,0020\n", [[1, 20]], "read as decimal"),
        ("1e3\n2e3\n", [[1000], [2000]], "read as decimal"),
        *(
            (f"{top}\n10\n20\n", [[10], [20]], "skipped")
            for top in ("Layer 3", "fc1", "x1", "#====", "#layer 3", "#LAYER 3", "####\n# bias\n####")
        ),
        *(
            (f"{top}\n10 20\n30 40\n", [[10, 20], [30, 40]], "skipped")
            for top in ("c0 c1", "rs12 rs34", "#TITLE", "#1 2", "% 2 2", "P2")
        ),
        ("2 2\n1 2\n3 4\n", [[2, 2], [1, 2], [3, 4]], "line 1 was read as data; if it is the shape"),
        ("2\n7\n8\n", [[2], [7], [8]], "line 1 was read as data; if it is the shape"),
        ("a1 b1\n10 20\n", [[10, 20]], "`format: hex`"),
        ("1\n2\n\n3\n", [[1], [2], [3]], "blank lines in its one column"),
        ("bias\n\n2\n3\n", [[2], [3]], "blank lines in its one column"),
    ],
)
def test_doubtful_text_is_read_with_a_warning(read, content, expected, warning):
    assert read(content) == expected
    assert warning in read.notes[-1]


def test_text_of_any_width_is_exact(read):
    rows = [[2**1024 - 1, -(2**1024) + 1, 0], [2**63, -(2**63) - 1, 7]]
    text = table(np.array(rows, object))
    assert read(text, system=EXACT) == rows
    assert read(text, system=EXACT, transpose=True, memory=4096) == np.array(rows, object).T.tolist()
    assert read(text, system=number_system(modulus=97)) == [[value % 97 for value in row] for row in rows]
    assert read("9007199254740993.0,1e18\n", system=INT64) == [[2**53 + 1, 10**18]]


def test_a_value_that_is_not_valid_is_named_by_its_line(read):
    with pytest.raises(TilewrightError, match="line 5003, row 5000, column 1 "):
        read("a,b\n\n" + "1,2\n" * 5000 + "3,4000000000\n1,2\n")


@pytest.mark.parametrize(
    ("content", "claim", "expected"),
    [
        ("4294967295,2\n", ((1, 2), "i4"), [[-1, 2]]),
        ("255,2\n128,127\n", ((2, 2), "i1"), [[-1, 2], [-128, 127]]),
        ("255,-2\n", ((1, 2), "i1"), [[255, -2]]),
        ("255,256\n", ((1, 2), "i1"), [[255, 256]]),
        ("255,2\n", ((1, 2), "u1"), [[255, 2]]),
        ("1\n2\n3\n4\n", ((2, 2), "i4"), [[1, 2], [3, 4]]),
        ("1,2\n", ((2,), "i4"), [1, 2]),
        ("7\n", ((), "i4"), 7),
        ("0,1,2\n7,8,9\n", ((2, 3), "i4"), [[0, 1, 2], [7, 8, 9]]),
        ("1,2\n3,4\n5,6\n", ((2, 3), "i4"), [[1, 2], [3, 4], [5, 6]]),
    ],
)
def test_a_claim_is_read_in_the_light_of_the_result(read, content, claim, expected):
    assert read(content, claim=claim) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2\n3,2147483648\n", "line 2, row 1, column 1 .* not a whole number"),
        ("1,2\n3,1.00000000000000000001\n", "row 1, column 1 .* not a whole number"),
        ("1.000000000000000001e+00\n", "not a whole number"),
        ("1.500000000000000000e+00\n", "not a whole number"),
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
        ("1,2\n########,4\n5,6\n", "line 2, row 1, column 0"),
        ("########,2\n3,4\n", "line 1, row 0, column 0"),
        ("1\n########\n5\n", "line 2: may be a number"),
        ("########\n5\n", "line 1: may be a number"),
        ("1 2\n#### ####\n5 6\n", "line 2"),
        ("1;2\n#NV;4\n", "line 2"),
        ("1;2\n#NV;#NV\n", "line 2"),
        ("1\n#¡VALOR!\n2\n", "line 2"),
        ("#Н/Д\n2\n", "line 1"),  # noqa: RUF001
        ('bias\n""\n5\n', "line 2: may be a number"),
        ("bias\nabout 12\n5\n", "line 2: .* could be a header or data"),
        ("**** ****\n3 4\n", "line 1"),
        ("1,2\n#NV\n3,4\n", "line 2"),
        ("1,2\n#N/A N/A,4\n", "line 2"),
        ("1,2\n#NV,x\n3,4\n", "line 2"),
        ("1,2\n#YOK,4\n", "line 2"),
        ("1\n#YOK\n2\n", "line 2"),
        ("1\n#Error\n2\n", "line 2"),
        ("####\n####\n2\n", "line 1"),
        ("c0\n10\n20\n", "line 1: could be a header or hex"),
        ("1,2\n,\n5,6\n", "line 2: every cell is empty"),
        ("1\t2\n\t\n5\t6\n", "line 2: every cell is empty"),
        ('1\n""\n5\n', "line 2: every cell is empty"),
        *((f"{cell},{cell}\n3,4\n", "line 1") for cell in ("$1", "€ 1", "R$1", "USD 1", "(1)", "'1", "=1")),
        *((f"{cell},{cell}\n3,4\n", "line 1") for cell in ("-", "?", "<NA>", "-Infinity", "WAHR", "Err:502")),
        ("missing,-\n3,4\n", "line 1"),
        ("a,b\n?,?\n3,4\n", "line 2"),
        ("a,b\n1,2\n-,-\n", "line 3"),
        ("#YOK\n2\n", "line 1"),
        ("1\n#BRAK\n2\n", "line 2"),
        ("P1\n2 2\n0 1\n1 0\n", "Netpbm"),
        ("P2\n2 2\n9\n0 1\n1 0\n", "Netpbm"),
        ("2 3\n5 6 7\n8 9 0\n", "line 2: .* `skip_rows`"),
        *(
            (f"{top}\n1 1 5\n2 3 -6\n0 0 0\n", "SMS")
            for top in ("3 3 M", "3 3 M ", "\n3\t3\tI\r", "% a\n3 3 m")
        ),
        ("[[1, 2],\n [3, 4]]\n", "line 1"),
        ("x,1,2\n3,4\n", "line 1: .* could be a header or data"),
        ("ff\n1\n20\n", "line 1: could be a header or hex"),
        ("1.23457E+09,2\n3,4\n", "line 1, .* looks rounded"),
        ("1.234568e+09,2\n3,4\n", "line 1, .* looks rounded"),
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
