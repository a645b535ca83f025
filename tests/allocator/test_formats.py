import csv
import gzip
import io
import json
import random

import numpy as np
import pytest
import zstandard
from support.buffers import check, request, tiny_dump

from tilewright import TilewrightError, allocate
from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.problem import Buffer, Gap
from tilewright.schemas import validate

CLEAN = "id,lower,upper,size\né,0,3,4000\nb,3,9,4\nc,0,9,12\n"
BUFFERS = (Buffer("é", 4000, 0, 3), Buffer("b", 4, 3, 9), Buffer("c", 12, 0, 9))
DUMP = {"ranges": [[0, 64]], "requests": [request(7, 8, 1, 2, conflicts=[8, 99]), request(8, 8, 4, 5)]}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="input"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.strip(),
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,,\n", "\n  \n", ",\n")),
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ", "   ")),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "sep=:\n" + CLEAN.replace(",", ":"),
        "Buffers of model 7, by size\n\n" + CLEAN,
        "[draft] buffers\n" + CLEAN,
        "# " + CLEAN,
        CLEAN.replace("id,lower,upper,size", "Buffer ID,Start,UPPER, Size "),
        CLEAN.replace("4000", "4.000000000000000000e+03").replace("12", "12.0"),
        CLEAN.replace(",", ";").replace("4000", "4000,00"),
        '"id","lower","upper","size"\n"é","0","3","4000"\n"b","3","9","4"\n"c","0","9","12"\n',
        ",id,lower,upper,size\n0,é,0,3,4000\n1,b,3,9,4\n2,c,0,9,12\n",
        "size,end,begin,buffer,offset\n4000,2,0,é,\n4,8,3,b\n12,8,0,c,\n",
        gzip.compress(CLEAN.encode(), mtime=0),
        zstandard.compress(CLEAN.encode("utf-16")),
    ],
    ids=lambda content: repr(content)[:40],
)
def test_a_csv_reads_the_same_however_it_was_saved(saved, content):
    file = read_buffers(saved(content))
    assert file.problem.buffers == BUFFERS
    assert check(saved(file.placed_bytes([12, 12, 0]), "placed.csv")) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no line names the columns"),
        ("a,0,3,4\n", "no line names the columns"),
        ("id,lower,upper\na,0,3\n", "no column 'size'"),
        ("id,lower,upper,end,size\n", "'upper' and 'end' repeat"),
        ("z,0,3,4\n" + CLEAN, "line 1: looks like a buffer"),
        (CLEAN + "Total,,,4016\n", "line 5, column lower: '' is empty"),
        (CLEAN + "Total,3,21,4016\n", "line 5: looks like a row of totals"),
        ("// tile 7\n" + json.dumps(DUMP), "line 1, column 1: not valid JSON"),
        (CLEAN + "\n" + CLEAN, "line 6, column lower: 'lower' is not a whole number"),
        (CLEAN + "d,0,3,4,096\n", "line 5: has 5 cells"),
        (CLEAN + 'd,0,3,"4,096"\n', "thousands separator"),
        (CLEAN.replace(",", ";") + "d;0;3;4.000\n", "thousands separator"),
        (CLEAN + "d,0,3,1.23457E+11\n", "rounded by a spreadsheet"),
        (CLEAN + "d,0,3,4.5\n", "'4.5' is not a whole number"),
        (CLEAN + "d,0,3,-4\n", "is negative"),
        (CLEAN + "d,3,0,4\n", "before the first step"),
        (CLEAN + f"d,0,3,{2**62}\n", r"add up to 2\^62"),
        (CLEAN + '"d,0,3,4\ne,0,3,4\n', "line 5: cannot be read as CSV"),
        (CLEAN + '"d,0,3,4\ne",0,3,4\n', "runs on over further buffers"),
        ("id,lower,upper,size,alignment\na,0,3,4,0\n", "is not positive"),
        ("id,lower,upper,size,gaps\na,0,9,4,5-6 2-3\n", "out of order"),
        ("id,lower,upper,size,gaps\na,0,9,4,2-3@0:5\n", "window outside"),
        ("id,lower,upper,size,gaps\na,0,9,4,2-Mar\n", "not a list of gaps"),
    ],
)
def test_a_doubtful_csv_is_refused_with_the_place(saved, content, message):
    with pytest.raises(TilewrightError, match=f"input.*{message}"):
        read_buffers(saved(content))


def test_an_inclusive_end_applies_to_gaps_too():
    [buffer] = read_buffers(
        [{"id": 0, "start": 0, "end": 9, "size": 8, "gaps": "1-2 5-5@2:4"}]
    ).problem.buffers
    assert (buffer.upper, buffer.gaps) == (10, (Gap(1, 3), Gap(5, 6, 2, 4)))


def test_rows_may_come_from_numpy_or_pandas():
    row = {"id": "a", "lower": np.int64(0), "upper": 3.0, "size": "4", "offset": float("nan"), "gaps": None}
    assert read_buffers([row]).problem.buffers == (Buffer("a", 4, 0, 3),)


def test_a_placed_csv_keeps_unknown_columns(saved):
    text = 'id;Note;offset;lower;end;size;hint\na;"x, ""y""\rz";;0;2;4;-1\na;=1;4;0;2;4;7\n'
    file = read_buffers(saved(text))
    assert file.placed_name == "placed.csv"
    assert list(csv.reader(io.StringIO(file.placed_bytes([0, 4]).decode(), newline=""))) == [
        ["id", "Note", "offset", "lower", "end", "size", "hint"],
        ["a", 'x, "y"\rz', "0", "0", "2", "4", "-1"],
        ["a", "=1", "4", "0", "2", "4", "7"],
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dump_is_known_by_its_content(saved, encoding):
    text = "\r\n" + json.dumps(DUMP, indent=1).replace("\n", "\r\n").replace("64", "64.0")
    problem = read_buffers(saved(gzip.compress(text.encode(encoding)), "dump.csv")).problem
    assert problem == read_buffers(DUMP).problem
    assert (problem.conflicts, problem.buffers[0].upper, problem.capacity) == (((0, 1),), 3, 64)


def test_a_placed_dump_keeps_unknown_keys_and_checks_by_itself(saved):
    requests = [{**request(1, 40, 1, 2, members=2), "name": "w"}, request(2, 40, 2, 3, members=0)]
    dump = {"note": [1], "ranges": [[0, 64]], "requests": requests, "assigned_root_spans": {"5": [0, 1]}}
    file = read_buffers(dump, capacity=80)
    path = saved(file.placed_bytes([40, 0]), file.placed_name)
    placed = json.loads(path.read_text())
    validate("tile-dump", placed, path.name)
    assert (placed["note"], placed["requests"][0], placed["placed"]) == ([1], requests[0], True)
    assert placed["assigned_root_spans"] == {"1": [40, 80], "1001": [40, 80]}
    assert check(path) == []
    assert dump["ranges"] == [[0, 64]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2 is not known"),
        ({"ranges": None}, "has no 'ranges'"),
        ({"ranges": [[0, 8], [4, 12]]}, r"ranges\[1\]: starts before"),
        ({"ranges": [[0, 2**32]]}, r"ranges\[0\]\[1\]: 4294967296 is out of range"),
        ({"region0_element_bytes": 0}, "out of range"),
        ({"requests": [request(0, 1.5, 1, 2)]}, r"requests\[0\].bytes: 1.5 is not a whole number"),
        ({"requests": [request(0, True, 1, 2)]}, "True is not a whole number"),
        ({"requests": [request(0, 8, 1, 2, alignment=3)]}, "not a power of two"),
        ({"requests": [request(0, 8, 5, 2)]}, "before it starts"),
        ({"requests": [request(0, 8, 1, 2)] * 2}, "root 0 belongs to request 0"),
        ({"requests": [{**request(0, 8, 1, 2), "class": "Fast"}]}, "not a known class"),
    ],
)
def test_a_bad_dump_is_refused_with_the_place(change, message):
    with pytest.raises(TilewrightError, match=message):
        read_buffers(DUMP | change)


@pytest.mark.parametrize(
    "arguments",
    [
        (7,),
        ("no such file",),
        ([1, 2],),
        ([], -1),
        ([], "big"),
        ([], True),
        ([], None, -1),
        ([], None, "20"),
        ([], None, float("nan")),
        ({"ranges": [[100, 200]], "requests": []}, 50),
    ],
)
def test_bad_arguments(arguments):
    with pytest.raises(TilewrightError):
        allocate(*arguments)


def outcome(source):
    try:
        file = read_buffers(source)
        result = allocate(source, time_limit=1)
        check(source)
    except TilewrightError as error:
        assert type(error) is TilewrightError  # noqa: PT017
        return "refused"
    if result.addresses is not None:
        assert file.placed_bytes(result.addresses)
    return "read"


@pytest.mark.filterwarnings("ignore:.*is not applied")
def test_any_bytes_give_a_result_or_our_error(saved):
    rng, outcomes = random.Random(0), set()
    samples = [b"id,lower,upper,size,alignment,gaps,offset\na,0,9,8,2,1-2 4-5@2:4,\nb,3,9,4,1,,8\n"]
    samples += [json.dumps(DUMP).encode(), gzip.compress(CLEAN.encode(), mtime=0)]
    splices = [b'"', b",", b"\n", b"\r", b"\0", b"-", b"9" * 19, b"e99", b"\xff", b"[", b"null", b"sep=", b""]
    for _ in range(1500):
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 2)] = rng.choice([*splices, rng.randbytes(1)])
        outcomes.add(outcome(saved(bytes(data))))
    assert outcomes == {"read", "refused"}


def test_any_value_in_a_dump_gives_a_result_or_our_error():
    rng, outcomes = random.Random(0), set()
    for _ in range(800):
        parent = dump = tiny_dump(rng)
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not (isinstance(parent[key], dict | list) and parent[key]) or rng.random() < 0.2:
                break
            parent = parent[key]
        parent[key] = rng.choice(
            [None, -1, 0, 2**32 - 1, 10**5000, 0.5, float("inf"), "x", [], [[]], {}, True]
        )
        outcomes.add(outcome(dump))
    assert outcomes == {"read", "refused"}
