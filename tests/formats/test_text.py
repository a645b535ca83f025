"""Encodings, in matrices and in buffer lists."""

import gzip
import subprocess
import sys

import pytest
from support.matrix_files import market
from support.stages import prepare, run_all
from typer.testing import CliRunner

import tilewright
from tilewright.allocator.formats.sources import read_buffers
from tilewright.commands.app import make_app
from tilewright.errors import TilewrightError
from tilewright.formats.foreign import START_BYTES
from tilewright.formats.text import decode

NAME = "вход"
BUFFERS = f"id,lower,upper,size\n{NAME},0,3,4\n"


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ("größe €".encode("cp1252"), "größe €"),
        (b'<?xml encoding="koi8-r"?>\xe9', '<?xml encoding="koi8-r"?>é'),
        (b'<?xml encoding="koi8-r"?>\x81\xe9', '<?xml encoding="koi8-r"?>\x81é'),
    ],
)
def test_neither_statistics_nor_a_declaration_decide(monkeypatch, data, text):
    monkeypatch.setattr("bs4.dammit._chardet_dammit", lambda _: pytest.fail("a detector was asked"))
    decoded = decode(data, "file")
    assert decoded.text == text
    assert "`encoding`" in decoded.warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251-x", "hex", "a\0", 7])
def test_an_encoding_that_does_not_fit_is_refused(encoding):
    with pytest.raises(TilewrightError, match=r"file: .*`encoding`"):
        decode(NAME.encode("cp1251"), "file", encoding)


def test_a_mark_wins():
    assert decode(NAME.encode("utf-16"), "file", "cp1251").text == NAME


@pytest.mark.parametrize("rows", [0, START_BYTES // 2])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_windows_1252_is_found_anywhere_in_a_matrix(read, rows, pack):
    content = pack(("1;2\n" * rows + "–3;4\xa0000\n").encode("cp1252"))
    assert read(content, decimal=",") == [[1, 2]] * rows + [[-3, 4000]]
    assert "windows-1252" in read.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(4))
def test_a_character_may_lie_across_the_end_of_a_block(read, encoding, shift):
    content = " " * shift + "−1\n" + "# \U0001f600\n−1\n" * (START_BYTES // 8)
    assert read(content.encode(encoding)) == [[-1]] * (START_BYTES // 8 + 1)
    assert not any("encoding" in note for note in read.notes)


def test_labels_in_another_encoding_do_not_stop_a_matrix(read):
    assert read("重み、一,列\n5,6\n".encode("shift_jis")) == [[5, 6]]
    assert "`encoding`" in read.notes[0]
    assert read("−5,6\n".encode("shift_jis"), encoding="shift_jis") == [[-5, 6]]
    assert not read.notes
    assert read(market("array integer general", "% é\n1 1\n7\n").encode("cp1252")) == [[7]]
    assert "`encoding`" in read.notes[0]


@pytest.mark.parametrize("encoding", ["utf-16le", "utf-16be"])
def test_utf_16_without_a_mark_needs_the_option(read, encoding):
    with pytest.raises(TilewrightError, match="`encoding"):
        read("5,6\n".encode(encoding))
    assert read("5,6\n".encode(encoding), encoding=encoding) == [[5, 6]]
    path = read.save(BUFFERS.encode(encoding))
    with pytest.raises(TilewrightError, match="`encoding`"):
        read_buffers(path)
    assert read_buffers(path, encoding=encoding).problem.buffers[0].label == NAME


def test_buffers_in_windows_1251(read, tmp_path):
    path, placed = read.save(BUFFERS.encode("cp1251")), tmp_path / "placed.csv"
    with pytest.warns(UserWarning, match="`encoding`"):
        tilewright.allocate(path)
    assert not tilewright.allocate(path, encoding="cp1251", output=placed).warnings
    assert placed.read_bytes() == f"id,lower,upper,size,offset\n{NAME},0,3,4,0\n".encode()
    theirs = read.save(placed.read_bytes().decode().encode("cp1251"), "theirs.csv")
    for arguments in (["allocate", path], ["check", path, str(placed)], ["check", path, theirs]):
        result = CliRunner().invoke(make_app(), [*arguments, "--encoding", "cp1251"])
        assert (result.exit_code, result.stderr) == (0, "")


def test_the_encoding_is_a_setting_of_a_job(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    buffers = {"buffers": read.save(BUFFERS.encode("cp1251"))}
    matrix = {"path": read.save("−5\n".encode("shift_jis"), "m.csv"), "encoding": "shift_jis"}
    run_all(
        a=buffers | {"encoding": "cp1251"},
        b={"left": matrix, "right": matrix, "export": ["csv"], "until": "replay"},
    )
    assert NAME.encode() in (tmp_path / "results/a/placed.csv").read_bytes()
    assert (tmp_path / "results/b/product.csv").read_text() == "25\n"
    _, tasks = prepare(a=buffers, b=buffers | {"encoding": "cp1251"})
    assert len({repr(task.job.settings.settings_for("allocate")) for task in tasks}) == 2


def test_ascii_loads_no_decoder():
    script = "import sys, tilewright.formats.text as t; t.decode(b'1,2', ''); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "bs4" not in loaded.split()
