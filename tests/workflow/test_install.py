"""Installs of the checkout's last commit, in new environments elsewhere."""

import subprocess
import sys
import sysconfig
import venv

import pytest
from support.projects import CHECKOUT, Project


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_init_and_run_from_an_install(tmp_path, origin):
    if origin == "git":
        if not (CHECKOUT / ".git").exists():
            pytest.skip("not a git checkout")
        package = f"git+{CHECKOUT.as_uri()}"
    else:
        subprocess.run(
            [sys.executable, "-m", "build", "--outdir", tmp_path, CHECKOUT], check=True, capture_output=True
        )
        [package] = tmp_path.glob("*.whl")

    # The dependencies are borrowed, as installing them takes a minute. The checkout's own code is not.
    environment = tmp_path / "new environment"
    venv.create(environment)
    python = environment / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", package], check=True)
    [site_packages] = environment.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    project = Project(tmp_path / "a user's folder", [environment / "bin/tilewright", "run"])
    subprocess.run([environment / "bin/tilewright", "init"], cwd=project.folder, check=True)
    project.run("--printshellcmds")
    assert str(site_packages / "tilewright/_bundle/Snakefile") in project.output
    statuses = {job: row["status"] for job, row in project.summary().items()}
    jobs = ["buffers", "learner-mlp.width=16", "learner-mlp.width=32", "product", "program"]
    assert statuses == dict.fromkeys(jobs, "ok")
