"""What buffer lists share with matrices: numerals, tables and kinds of file."""

import bz2
import random
import subprocess
import sys
from decimal import Decimal

import pytest

from tilewright.allocator.formats.sources import read_buffers
from tilewright.errors import TilewrightError
from tilewright.formats.numerals import NotWholeError, parse_integer

HEADER = "id,lower,upper,size\n"


def test_numerals_agree_with_decimal_arithmetic():
    generator = random.Random(4)
    for _ in range(3000):
        whole, fraction = ("".join(generator.choices("0017", k=generator.randint(0, 4))) for _ in "ab")
        text = f"{generator.choice('+-')}{whole}.{fraction or 0}e{generator.randint(-5, 30)}"
        if (value := Decimal(text)) == int(value):
            assert parse_integer(text) == value
        else:
            with pytest.raises(NotWholeError):
                parse_integer(text)


@pytest.mark.parametrize(
    "size", ["0x40", "0X0040", "6.4D+01", "6.400000000000000000e+01", "+64", "\uff16\uff14"]
)
def test_sizes_in_any_notation(read, size):
    [buffer] = read_buffers(read.save(f"{HEADER}a,–1,3,{size}\n")).problem.buffers
    assert (buffer.lower, buffer.size) == (-1, 64)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "a,0,3,4.10E+03\n", "line 2, .* looks rounded"),
        (HEADER + "a,0,3,1.23457e+09\n", "line 2, .* looks rounded"),
        (HEADER + "a,0,3,########\n", "line 2"),
        (HEADER + "a,0,3,40h\n", "line 2"),
        ("z,–1,$3,########\n" + HEADER, "line 1: looks like a buffer"),
        ("id,lower,upper,size,alignment\na,0,3,4,096\n", "line 2: 4,096 may be one number"),
        ("id lower upper size\na 0 3 4\xa0096\n", "line 2, .* thousands separator"),
        (bz2.compress(HEADER.encode()), "is compressed with bzip2"),
        (
            b"buffers.csv".ljust(257, b"\0") + b"ustar\0".ljust(255, b"\0") + HEADER.encode(),
            "is a tar archive",
        ),
    ],
    ids=range(9),
)
def test_doubtful_lists_are_refused(read, content, message):
    with pytest.raises(TilewrightError, match=message):
        read_buffers(read.save(content))


@pytest.mark.parametrize(
    ("names", "cells", "unapplied"),
    [
        ("alias_of", "the input of layer 2", ["alias_of"]),
        ("memory,Memory", "sram,fast", ["memory", "Memory"]),
        ("Accesses,accesses", "often,3", ["Accesses"]),
    ],
)
def test_columns_of_the_users_own_are_kept(read, names, cells, unapplied):
    file = read_buffers(read.save(f"id,lower,upper,size,{names}\na,0,3,4,{cells}\n"))
    assert file.placed_bytes([8]).decode() == f"id,lower,upper,size,{names},offset\na,0,3,4,{cells},8\n"
    assert [warning.split()[2] for warning in file.warnings] == unapplied


def test_a_folder_is_called_one(tmp_path):
    with pytest.raises(TilewrightError, match="is a folder"):
        read_buffers(tmp_path)


def test_reading_a_table_loads_no_matrix_code():
    script = "import sys, tilewright.allocator.formats.buffer_csv; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "tilewright.formats.tables" in loaded.split()
    assert not {"numpy", "tilewright.formats.matrices"} & set(loaded.split())
