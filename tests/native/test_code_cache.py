import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace

import numpy as np
import pytest

from tilewright.native import cache as code_cache
from tilewright.native import llvm
from tilewright.native.emit import Function
from tilewright.native.llvm import Target
from tilewright.native.vectors import PORTABLE, host_unit, units_of

MULTIPLY = "import tilewright; print(tilewright.matmul([[2, 3]], [[5], [7]]).item())"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(code_cache, "cache_directory", lambda: tmp_path)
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
    monkeypatch.delattr(llvm, "_compile_and_test")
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


def test_an_entry_under_another_name_is_never_run(cache):
    add_constant(5)
    [five] = cache.iterdir()
    add_constant(6)
    [six] = set(cache.iterdir()) - {five}
    six.write_bytes(five.read_bytes())
    assert add_constant(6)[0] == 6


def test_a_python_that_cannot_start_another_compiles_for_itself(cache, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("true"))
    assert add_constant(5)[0] == 5


def test_a_python_that_prints_as_it_starts_can_still_compile(cache, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('This site says hello', end='')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delattr(llvm.llvm, "create_pass_builder")  # So only the child can compile.
    assert add_constant(5)[0] == 5


def start_multiplying(**variables):
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment |= {name: str(value) for name, value in variables.items()}
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", MULTIPLY], env=environment, stdout=pipe, stderr=pipe)


def test_processes_may_fill_one_cache_at_once(tmp_path):
    processes = [start_multiplying(TILEWRIGHT_CACHE=tmp_path) for _ in range(2)]
    assert [process.communicate() for process in processes] == [(b"31\n", b"")] * 2
    assert len(list((tmp_path / "llvm").iterdir())) == 1


def test_a_home_that_cannot_be_written_costs_nothing_after_the_first_run(tmp_path):
    (tmp_path / "home").touch()  # A file in a folder's place stops root as well, which permissions would not.
    assert start_multiplying(HOME=tmp_path / "home", TMPDIR=tmp_path).communicate() == (b"31\n", b"")
    assert len(list(tmp_path.glob("tilewright-cache-*/llvm/*"))) == 1


def test_a_cache_whose_entries_cannot_be_written_costs_only_time(cache):
    cache.touch()
    assert add_constant(5)[0] == 5


def test_a_temporary_cache_that_others_could_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", os.devnull)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    private = code_cache.cache_directory.__wrapped__()
    assert code_cache.cache_directory.__wrapped__() == private
    private.chmod(0o777)
    assert code_cache.cache_directory.__wrapped__() != private


@pytest.mark.parametrize(
    ("triple", "features", "names"),
    [
        ("x86_64-unknown-linux-gnu", "+sse2,-avx2,-avx512bw", "SSE2"),
        ("x86_64-unknown-linux-gnu", "+avx2,+avx512f,-avx512bw,-avxvnni", "AVX2, SSE2"),
        ("x86_64-unknown-linux-gnu", "+avx2,+avxvnni", "AVX-VNNI, AVX2, SSE2"),
        ("x86_64-unknown-linux-gnu", "+avx2,+avx512bw,+avx512vnni", "AVX-512 VNNI, AVX-512, AVX2, SSE2"),
        ("aarch64-unknown-linux-gnu", "+neon", "NEON"),
        ("arm64-apple-darwin23", "+dotprod", "NEON with dot products, NEON"),
    ],
)
def test_the_best_usable_unit_comes_first(triple, features, names):
    assert ", ".join(unit.name for unit in units_of(Target(triple, "", features))) == f"{names}, portable"


def test_the_host_can_run_its_own_unit(cache):
    assert add_constant(-1, host_unit()) == [-1] * 7 + [0]
