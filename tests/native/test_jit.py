import os
import subprocess
import sys

import pytest

CALLEE = "from tilewright.native.jit import jit_inner\n@jit_inner\ndef inner():\n    return {}\n"
CALLER = """
import sys
import numpy as np
from callee import inner
from tilewright.native.jit import Compiled
@Compiled
def outer(pair):
    table, row = pair
    return inner() + table[row, 2]
print(outer((np.arange(0, 60, 10, dtype=np.int8).reshape(2, 3), 1)), "numba" in sys.modules)
"""


@pytest.fixture
def run(tmp_path):
    """Gives the program's result, and whether it had to compile."""
    source = tmp_path / "source"
    source.mkdir()
    (source / "caller.py").write_text(CALLER)

    def run(constant, **variables):
        (source / "callee.py").write_text(CALLEE.format(constant))
        environment = {**os.environ, "TILEWRIGHT_CACHE": str(tmp_path / "cache"), **variables}
        command = [sys.executable, "-B", source / "caller.py"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        value, compiled = done.stdout.split()
        assert ("Compiling 'outer'" in done.stderr) == (compiled == "True")
        assert {path.name for path in source.iterdir()} == {"caller.py", "callee.py"}
        return int(value), compiled == "True"

    return run


def test_cached_code_runs_without_numba_until_a_callee_in_another_file_changes(run):
    assert [run(1), run(1), run(2)] == [(51, True), (51, False), (52, True)]


@pytest.mark.slow
def test_a_damaged_or_unusable_cache_costs_only_time(run, tmp_path):
    assert run(1, NUMBA_DISABLE_JIT="1") == (51, True)
    [entry] = (path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [run(1), run(1)] == [(51, True), (51, False)]
    # The cache then lies in the temporary folder, where an earlier run must not have filled it.
    unusable = {"TILEWRIGHT_CACHE": str(entry / "beneath a file"), "TMPDIR": str(tmp_path)}
    assert [run(1, **unusable), run(1, **unusable)] == [(51, True), (51, False)]
