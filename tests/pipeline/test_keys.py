import os
import time
from pathlib import Path

from blake3 import blake3

from tilewright.pipeline import digests, meter
from tilewright.pipeline.digests import Digests

LARGE = 50_000


def test_digests_are_remembered_until_the_content_changes(here, monkeypatch):
    path = Path("input")
    path.write_bytes(b"one" * LARGE)
    time.sleep(2.1 if path.stat().st_ctime_ns % 10**9 == 0 else 0.1)
    first = Digests(Path("memory"))
    first.of_input(path)
    with monkeypatch.context() as patch:
        patch.delattr(digests, "digest_file")
        assert Digests(Path("memory")).of_input(path) == blake3(b"one" * LARGE).hexdigest()

    before = path.stat()
    remembering = Digests(Path("memory"))
    for content in (
        b"two" * LARGE,
        b"six" * LARGE,
        b"ten" * LARGE,
    ):  # Within one tick of the filesystem's clock.
        path.write_bytes(content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert remembering.of_input(path) == blake3(content).hexdigest()


def test_progress_shows_a_rate_and_the_time_left(monkeypatch):
    clock = iter([0, 1, 20, 21])
    monkeypatch.setattr(meter, "monotonic", lambda: next(clock))
    lines = []
    with meter.meter("gemm", meter.MULTIPLY_ADDS, lines.append) as progress:
        for done in (1, 25, 26):
            progress(done * 2 * 10**10, 2 * 10**12)
    assert lines == ["gemm: 25% at 50.0 GOP/s, 60 s left"]
