"""`tilewright run` in awkward folders."""

import os
import shutil
import sys

import pytest
from support.projects import CHECKOUT, Project


def test_a_folder_called_default_is_no_profile(project):
    (project / "default").mkdir()
    project.configure(m={"buffers": "buffers.csv"})
    project.command = [sys.executable, "-m", "tilewright", "run"]
    project.run("--dry-run")
    assert str(CHECKOUT / "profiles/default") in project.output


def test_a_read_only_home_and_folder(project, tmp_path):
    # Root ignores permissions for as long as it has its capabilities.
    as_a_user = ["setpriv", "--bounding-set", "-all", "--inh-caps", "-all"] if os.geteuid() == 0 else []
    if as_a_user and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to be bound by permissions")
    project.configure(m={"buffers": "buffers.csv"})
    home = Project(tmp_path / "home", [*as_a_user, sys.executable, "-m", "tilewright", "run"])
    home.env = {"HOME": str(home.folder), "XDG_CACHE_HOME": str(home / ".cache")}
    home.folder.chmod(0o555)
    for options in ([], ["-d", home / "below"]):
        home.run(*options, ok=False)
        assert "cannot be written" in home.output
    home.run("--dry-run", f"--directory={project.folder}")
    assert "rule allocate" in home.output
