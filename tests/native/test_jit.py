import os
import subprocess
import sys

CALLEE = "from tilewright.native.jit import jit\n@jit\ndef inner():\n    return {}\n"
CALLER = """
from callee import inner
from tilewright.native.jit import jit
@jit
def outer():
    return inner()
print(outer(), len(outer.stats.cache_hits))
"""


def test_cached_code_is_reused_until_a_callee_in_another_file_changes(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "caller.py").write_text(CALLER)
    environment = {**os.environ, "TILEWRIGHT_CACHE": str(tmp_path / "cache")}

    def value_and_cache_hits():
        return subprocess.check_output([sys.executable, "-B", source / "caller.py"], env=environment).split()

    (source / "callee.py").write_text(CALLEE.format(1))
    assert value_and_cache_hits() == [b"1", b"0"]
    assert value_and_cache_hits() == [b"1", b"1"]
    (source / "callee.py").write_text(CALLEE.format(2))
    assert value_and_cache_hits() == [b"2", b"0"]
    assert {path.name for path in source.iterdir()} == {"caller.py", "callee.py"}
