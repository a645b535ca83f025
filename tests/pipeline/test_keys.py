import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from blake3 import blake3

from tilewright.pipeline import code, digests, meter
from tilewright.pipeline.digests import Digests


def test_digests_are_remembered_until_the_content_changes(here, monkeypatch):
    path = Path("input")
    path.write_bytes(b"one")
    time.sleep(2.1 if path.stat().st_ctime_ns % 10**9 == 0 else 0.1)
    first = Digests(Path("memory"))
    first.of_input(path)
    first.save()
    with monkeypatch.context() as patch:
        patch.delattr(digests, "digest_file")
        assert Digests(Path("memory")).of_input(path) == blake3(b"one").hexdigest()

    before = path.stat()
    remembering = Digests(Path("memory"))
    for content in (b"two", b"six", b"ten"):  # Within one tick of the filesystem's clock.
        path.write_bytes(content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert remembering.of_input(path) == blake3(content).hexdigest()


@pytest.mark.parametrize(
    "step", ["manifest", "gemm", "replay", "lower", "score", "place", "allocate", "execute", "report"]
)
def test_a_stage_key_covers_every_module_that_python_imports(step):
    module = f"tilewright.pipeline.steps.{step}"
    script = f"import sys, tilewright.pipeline.runner, {module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    source = Path(code.__file__).parents[2]
    modules = {name for name in loaded if (source / f"{name.replace('.', '/')}.py").is_file()}
    assert module in modules
    assert modules <= code.modules_of(module).keys()


def test_progress_shows_a_rate_and_the_time_left(monkeypatch):
    clock = iter([0, 1, 20, 21])
    monkeypatch.setattr(meter, "monotonic", lambda: next(clock))
    lines = []
    with meter.meter("gemm", meter.MULTIPLY_ADDS, lines.append) as progress:
        for done in (1, 25, 26):
            progress(done * 2 * 10**10, 2 * 10**12)
    assert lines == ["gemm: 25% at 50.0 GOP/s, 60 s left"]
