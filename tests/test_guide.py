"""Each page of the guide is followed from top to bottom, and its commands print what it shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import CHECKOUT

BLOCK = re.compile(r"^```(?:console|\w+ file=(\S+))\n(.*?)^```", re.M | re.S)
SEPARATOR = "-- next command --"


def steps_of(page):
    """Each shell command with the lines that it should print. A block that names a file is written to it."""
    for name, text in BLOCK.findall(page.read_text()):
        if name:
            yield f"mkdir -p {Path(name).parent}; printf %s {shlex.quote(text)} > {name}", []
        for command, *shown in (step.splitlines() for step in re.split(r"^\$ ", text, flags=re.M)[1:]):
            yield command, shown


def outputs_of(commands):
    script = "".join(f"{command}\necho '{SEPARATOR}'\n" for command in commands)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", f"exec 2>&1\n{script}"],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stdout.split(f"{SEPARATOR}\n")[:-1]


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(CHECKOUT.glob("docs/guide/*.md")), ids=lambda page: page.stem)
def test_the_commands_print_what_the_page_shows(here, request, page):
    if "iverilog" in page.read_text() and not (shutil.which("iverilog") or os.environ.get("CI")):
        pytest.skip("needs Icarus Verilog")
    if "person_detect.tflite" in page.read_text():
        shutil.copy(request.getfixturevalue("shared") / "tile/reference/models/person_detect.tflite", here)
    commands, expected = zip(*steps_of(page), strict=True)
    for command, shown, output in zip(commands, expected, outputs_of(commands), strict=True):
        # An ellipsis stands for any text. Progress, which depends on the machine, may come first.
        pattern = ".*".join(r"\s+".join(map(re.escape, part.split())) for part in "\n".join(shown).split("…"))
        assert re.search(rf"{pattern}\s*\Z" if shown else r"\A\Z", output, re.S), f"{command}\n{output}"
