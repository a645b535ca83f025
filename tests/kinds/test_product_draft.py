"""The .npy file that `multiply` writes while it hashes a tiled result."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest
from support.stages import run_job
from support.tiles import SYSTEMS, count_reads, reduced, save, shrink

from tilewright import multiply
from tilewright.errors import TilewrightError
from tilewright.store.notes import NoteFolder


@pytest.fixture(autouse=True)
def small_tiles(here, monkeypatch):
    shrink(monkeypatch)


@pytest.mark.parametrize("system", SYSTEMS[:5])
def test_the_command_reads_its_result_only_for_the_root_and_the_check(system, monkeypatch):
    tiles_read = count_reads(monkeypatch)
    left, right = save("a", (70, 40)), save("b", (40, 50))
    Path("old.npy").touch(0o600), Path("c.npy").symlink_to("old.npy")
    multiply("a.npy", "b.npy", "c.csv", threads=2, **system)
    with_a_pass_of_its_own = tiles_read.copy()
    tiles_read.clear()
    multiply("a.npy", "b.npy", "c.npy", threads=2, **system)
    assert set((with_a_pass_of_its_own - tiles_read).values()) == {1}
    assert (np.load("old.npy") == reduced(left @ right, system)).all()
    assert Path("old.npy").stat().st_mode & 0o777 == 0o600
    run_job({"left": "a.npy", "right": "b.npy", "until": "replay"} | system)
    assert Path("c.npy").read_bytes() == Path("results/job/product.npy").read_bytes()


@pytest.mark.parametrize("loses_a_note", [False, True])
def test_a_command_that_was_stopped_while_hashing_its_result_writes_every_row(loses_a_note, monkeypatch):
    left, right = save("a", (64, 40)), save("b", (40, 50))
    pwrite, save_note, sections = os.pwrite, NoteFolder.save, []

    def unreliable(self, key, data):
        """A section whose note is lost is hashed twice, which must not make up for the first run's."""
        if list(Path().rglob("unpublished.npy")):
            sections.append(key)
            if len(sections) == 2:
                raise KeyboardInterrupt
            if len(sections) == 3 and loses_a_note:
                return
        save_note(self, key, data)

    monkeypatch.setattr(NoteFolder, "save", unreliable)
    monkeypatch.setattr(os, "pwrite", lambda file, data, position: pwrite(file, data[:100], position))
    with pytest.raises(KeyboardInterrupt):
        multiply("a.npy", "b.npy", "c.npy", threads=1)
    assert not Path("c.npy").exists()
    multiply("a.npy", "b.npy", "c.npy", threads=1)
    assert (np.load("c.npy") == left @ right).all()


def test_an_output_that_cannot_be_replaced_is_named_and_kept(monkeypatch):
    save("a", (70, 40)), save("b", (40, 50))
    Path("c.npy").write_text("mine")
    replace = Path.replace

    def refused(self, target):
        if target.name == "c.npy":
            raise PermissionError(errno.EPERM, "Operation not permitted", str(self), None, str(target))
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", refused)
    with pytest.raises(TilewrightError, match=r"^c\.npy: Operation not permitted"):
        multiply("a.npy", "b.npy", "c.npy")
    assert Path("c.npy").read_text() == "mine"
