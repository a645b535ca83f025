"""A user's folder, run through the real Snakemake."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import numpy as np
import yaml

CHECKOUT = Path(__file__).resolve().parents[2]
EXAMPLES = CHECKOUT / "config/examples"
TIMEOUT = 400
MEASURED = re.compile(rb"<!--measured-->.*?<!--/measured-->", re.DOTALL)


def random_matrix(seed, rows, columns):
    return np.random.default_rng(seed).integers(-(2**31), 2**31, (rows, columns), dtype=np.int32)


def small_lists(folder, count):
    """List `n` needs n + 9 bytes."""
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.csv").write_text(f"id,lower,upper,size\na,0,2,{number + 1}\nb,1,3,8\n")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def artifacts_under(results):
    """The digests of all that must not differ between two runs."""
    files = (path for path in results.rglob("*") if path.is_file())
    named = {str(path.relative_to(results)): path for path in files}
    return {
        name: sha256(MEASURED.sub(b"", path.read_bytes())).hexdigest()
        for name, path in named.items()
        if not {"logs", "store"} & {*name.split("/")}
    }


class Project:
    def __init__(self, folder, command=None):
        self.folder = folder
        self.command = command or [sys.executable, "-m", "snakemake", "--snakefile", CHECKOUT / "Snakefile"]
        self.output = ""
        self.env = {}
        self.cores = ["--cores", "2"]
        (folder / "config").mkdir(parents=True, exist_ok=True)

    def __truediv__(self, name):
        return self.folder / name

    def configure(self, **jobs):
        (self / "config/config.yaml").write_text(yaml.safe_dump({"jobs": jobs}, sort_keys=False))

    def use_a_copy_of_the_checkout(self, copy):
        """Returns the copied package, for a test to edit."""
        for name in ("src", "workflow", "profiles"):
            shutil.copytree(CHECKOUT / name, copy / name)
        shutil.copy(CHECKOUT / "Snakefile", copy)
        self.command = [sys.executable, "-m", "snakemake", "--snakefile", copy / "Snakefile"]
        self.env = {"PYTHONPATH": str(copy / "src")}
        return copy / "src/tilewright"

    def run(self, *options, ok=True, env=None):
        """Run to the end, and return the steps that ran, as `job/stage`."""
        before = self.steps_logged()
        with self.started(*options, env=env) as process:
            self.output = process.communicate(timeout=TIMEOUT)[0]
        assert (process.returncode == 0) == ok, self.output
        assert "Traceback" not in self.output, self.output
        return {name for name, _ in self.steps_logged() - before}

    @contextmanager
    def started(self, *options, env=None):
        """A run in a process group of its own, of which nothing outlives the block."""
        process = subprocess.Popen(
            [*self.command, *self.cores, *options],
            cwd=self.folder,
            env=os.environ | self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A shell's background jobs inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        with process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def read(self, name):
        return json.loads((self / "results" / name).read_bytes())

    def product(self, job):
        return np.load(self / "results" / job / "product.npy")

    def summary(self):
        return {row["job"]: row for row in self.read("summary.json")["jobs"]}

    def artifacts(self):
        return artifacts_under(self / "results")

    def steps_logged(self):
        found = set()
        for log in self.folder.glob("results/*/logs/*.log"):
            with suppress(FileNotFoundError):
                found.add((f"{log.parents[1].name}/{log.stem}", log.stat().st_ctime_ns))
        return found
