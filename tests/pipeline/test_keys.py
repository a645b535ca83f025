import os
import random
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from blake3 import blake3
from support.projects import EXAMPLES
from support.stages import prepare, run_job

from tilewright.kinds.table import KINDS
from tilewright.pipeline import code, digests, meter
from tilewright.pipeline.digests import Digests
from tilewright.pipeline.graph import Graph, Survey
from tilewright.pipeline.planner import Planner
from tilewright.schemas import load_schema

LARGE = 50_000


def test_digests_are_remembered_until_the_content_changes(here, monkeypatch):
    """The clock is the test's own, as a virtual machine's may stall or step back."""
    path, age = Path("input"), 3 * 10**9
    monkeypatch.setattr(digests, "time", SimpleNamespace(time_ns=lambda: path.stat().st_ctime_ns + age))

    def is_seen(content):
        before = path.stat()
        while path.stat().st_ctime_ns == before.st_ctime_ns:
            path.write_bytes(content)
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return Digests(Path("memory")).of_input(path) == blake3(content).hexdigest()

    path.touch()
    assert is_seen(b"one" * LARGE)
    with monkeypatch.context() as patch:
        patch.setattr(digests, "digest_file", lambda path: pytest.fail("the file was read again"))
        assert Digests(Path("memory")).of_input(path) == blake3(b"one" * LARGE).hexdigest()
    assert is_seen(b"two" * LARGE)

    # Within one tick of the filesystem's clock, a write leaves the times as they were.
    age = 10**6
    monkeypatch.setattr(digests, "_stamp", lambda status: [status.st_size])
    assert is_seen(b"six" * LARGE)
    assert is_seen(b"ten" * LARGE)


def test_an_edit_is_seen_through_a_filesystem_that_caches_attributes(here):
    if not (shutil.which("bindfs") and os.geteuid() == 0):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs root and Debian's bindfs")
    for folder in ("server", "client"):
        Path(folder).mkdir()
    subprocess.run(["bindfs", "-o", "attr_timeout=300,entry_timeout=300", "server", "client"], check=True)
    try:
        for content in (b"one" * LARGE, b"two" * LARGE):
            Path("server/input").write_bytes(content)
            time.sleep(0.1)
            for _ in range(2):
                assert Digests(Path("memory")).of_input(Path("client/input")) == blake3(content).hexdigest()
                Path("client/input").stat()
    finally:
        subprocess.run(["umount", "client"], check=True)


def test_a_files_suffix_is_in_the_key_and_the_rest_of_its_name_is_not(here):
    def is_current(name):
        Path(name).write_text("10,20\n30,40\n")
        workspace, tasks = prepare(job=job | {"claimed": name})
        return Survey(Graph.of_tasks(tasks), workspace).is_finished("job")

    Path("dump.txt").write_text("10,20\n30,40\n")
    job = {
        "left": shutil.copy("dump.txt", "a.csv"),
        "right": {"fill": "identity", "shape": [2, 2]},
        "until": "replay",
    }
    run_job(job | {"claimed": "dump.txt"})
    assert is_current("other.1.TXT")
    assert not any(map(is_current, ["dump.hex", "dump.txt.gz", "dump"]))


def test_progress_shows_a_rate_and_the_time_left(monkeypatch):
    clock = iter([0, 1, 20, 21])
    monkeypatch.setattr(meter, "monotonic", lambda: next(clock))
    lines = []
    with meter.meter("gemm", meter.MULTIPLY_ADDS, lines.append) as progress:
        for done in (1, 25, 26):
            progress(done * 2 * 10**10, 2 * 10**12)
    assert lines == ["gemm: 25% at 50.0 GOP/s, 60 s left"]


STEP_AND_ITS_MODULES = """
import sys
from tilewright.pipeline import runner

ours = set(sys.modules)
import tilewright.commands.step as step, tilewright.commands.worker
shared = set(sys.modules) - ours
assert step.main() == 0
print(*set(sys.modules) - shared)
"""


@pytest.mark.parametrize(
    "job",
    [
        {"left": "left.csv", "right": "right.csv"},
        {"program": "sum-of-squares.json", "tape": "tape.npy"},
        {"buffers": "buffers.csv", "capacity": 100},
    ],
    ids=["product", "program", "buffers"],
)
def test_a_key_covers_every_module_that_its_step_loads_however_late(here, job):
    shutil.copytree(EXAMPLES, here, dirs_exist_ok=True)
    workspace, [task] = prepare(job=job)
    for name, stage in task.job.stages.items():
        arguments = shlex.split(Planner([task.job], workspace).command(name, ["job"]))[4:]
        command = [sys.executable, "-c", STEP_AND_ITS_MODULES, *arguments]
        loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
        ours = {module for module in loaded if module.partition(".")[0] == "tilewright"}
        module = stage.step.partition(":")[0]
        assert module in ours
        assert ours <= code.modules_of([module, "tilewright.pipeline.runner"]).keys(), name


def test_a_key_leaves_out_the_code_of_other_kinds_and_of_the_report():
    [buffers] = [kind for kind in KINDS if kind.name == "buffers"]
    covered = code.modules_of(
        ["tilewright.pipeline.runner", *(s.step.partition(":")[0] for s in buffers.chain)]
    )
    unrelated = (
        "formats.matrices",
        "gemm",
        "replay",
        "spatial",
        "report",
        "kinds.product",
        "pipeline.config",
    )
    assert [name for name in covered if name.removeprefix("tilewright.").startswith(unrelated)] == []


def test_a_key_covers_the_schemas_of_what_its_stage_writes(monkeypatch):
    arguments = ("tilewright.kinds.manifest:run",), ("manifest",)
    before = code.code_digest.__wrapped__(*arguments)
    monkeypatch.setitem(load_schema("manifest"), "title", "edited")
    assert code.code_digest.__wrapped__(*arguments) != before


def test_a_very_large_input_is_hashed_in_pieces_that_others_need_not_read(here, monkeypatch):
    for name, value in {"_LARGEST_WHOLE_BYTES": 1000, "_PIECE_BYTES": 1 << 18}.items():
        monkeypatch.setattr(digests, name, value)
    path, starts, digest_piece = Path("large"), [], digests._digest_piece
    path.write_bytes(content := random.Random(0).randbytes(5 << 18))
    digests.wait_for_tick(path)

    def killed_at_the_fourth(path, start):
        starts.append(start)
        if len(starts) == 4:
            raise KeyboardInterrupt
        return digest_piece(path, start)

    monkeypatch.setattr(digests, "_digest_piece", killed_at_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        digests.Digests(Path("cache")).of_input(path)
    digest = digests.Digests(Path("cache")).of_input(path)
    assert len(starts) == 5 + 1
    assert digest == digests.Digests().of_input(path)
    for changed in (content[:-1] + b"x", content[1 << 18 :] + content[: 1 << 18], content + b"\0"):
        path.write_bytes(changed)
        assert digests.Digests(Path("cache")).of_input(path) != digest
