import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tilewright.native import llvm
from tilewright.native.emit import Function
from tilewright.native.llvm import Target
from tilewright.native.vectors import AVX2, AVX512, NEON, PORTABLE, SSE2, host_unit, unit_of

MULTIPLY = "import tilewright; print(tilewright.matmul([[2, 3]], [[5], [7]]).item())"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(llvm, "cache_directory", lambda: tmp_path)
    return tmp_path / "llvm"


def add_constant(constant, unit=PORTABLE):
    code = Function("add_constant")
    [values] = code.pointers("values")
    for offset, mask in code.spans(code.constant(7), 4):
        (values + offset).add(code.zeros(4) + constant, mask)
    array = np.zeros(8, np.int32)
    unit.load(code)(array.ctypes.data)
    return array.tolist()


def test_code_is_compiled_once(cache, monkeypatch):
    assert add_constant(5) == [5] * 7 + [0]
    monkeypatch.delattr(llvm, "compile_elsewhere")
    assert add_constant(5) == [5] * 7 + [0]


def test_other_code_and_other_processors_get_other_entries(cache):
    plain_processor = replace(PORTABLE, target=Target(Target.host().triple, "", ""))
    assert [add_constant(5)[0], add_constant(6)[0], add_constant(6, plain_processor)[0]] == [5, 6, 6]
    assert len(list(cache.iterdir())) == 3


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-1] + b"?", lambda data: b""])
def test_a_damaged_entry_is_replaced_and_never_run(cache, damage):
    add_constant(5)
    [entry] = cache.iterdir()
    sound = entry.read_bytes()
    entry.write_bytes(damage(sound))
    assert add_constant(5)[0] == 5
    assert entry.read_bytes() == sound


def start_multiplying(cache_folder):
    environment = {**os.environ, "TILEWRIGHT_CACHE": str(cache_folder)}
    return subprocess.Popen([sys.executable, "-c", MULTIPLY], env=environment, stdout=subprocess.PIPE)


def test_processes_may_fill_one_cache_at_once(tmp_path):
    processes = [start_multiplying(tmp_path) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == [b"31\n"] * 3
    assert len(list((tmp_path / "llvm").iterdir())) == 1


@pytest.mark.parametrize("blocked", ["cache", "cache/llvm"])
def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, blocked):
    # A file in a folder's place stops root as well, which permissions would not.
    (tmp_path / blocked).parent.mkdir(exist_ok=True)
    (tmp_path / blocked).touch()
    assert start_multiplying(tmp_path / "cache").communicate()[0] == b"31\n"


@pytest.mark.parametrize(
    ("triple", "features", "unit"),
    [
        ("x86_64-unknown-linux-gnu", "+sse2,-avx2,-avx512bw", SSE2),
        ("x86_64-unknown-linux-gnu", "+avx2,+avx512f,-avx512bw", AVX2),
        ("x86_64-unknown-linux-gnu", "+avx2,+avx512f,+avx512bw", AVX512),
        ("arm64-apple-darwin23", "", NEON),
        ("powerpc64le-unknown-linux-gnu", "+vsx", PORTABLE),
    ],
)
def test_the_widest_usable_unit_is_chosen(triple, features, unit):
    assert unit_of(Target(triple, "", features)) == unit


def test_the_host_can_run_its_own_unit(cache):
    assert add_constant(-1, host_unit()) == [-1] * 7 + [0]
