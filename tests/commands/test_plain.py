"""The quick reading of a command line, against Typer's."""

import inspect
import random
import shlex
import subprocess
import sys
from functools import wraps

import pytest
import typer

from tilewright.commands import buffers
from tilewright.commands.plain import plain_arguments

WORDS = shlex.split(
    "a.csv b.csv --capacity=1MiB --capacity 64 --memory a=1 --memory=b=2,cost=3 -o -o=x --output --json "
    "--json=1 --in-place --shape --shapes=x=1 --scratch --time-limit --time-limit=.5 --time-limit=-1 "
    "--time-limit=1.2.3 --require-placed --cap --capacity= - --"
)


@pytest.mark.parametrize("command", [buffers.allocate, buffers.check])
def test_what_is_read_quickly_is_read_as_typer_does(command):
    app = typer.Typer()
    app.command()(wraps(command)(lambda **arguments: arguments))
    by_typer, rng, read = typer.main.get_command(app), random.Random(0), 0
    for _ in range(1000):
        words = rng.choices(WORDS, k=rng.randrange(6))
        if (arguments := plain_arguments(command, words)) is not None:
            call = inspect.signature(command).bind(**arguments)
            call.apply_defaults()
            assert call.arguments == by_typer.main(words, standalone_mode=False), words
            read += 1
    assert read > 30


@pytest.mark.parametrize(("capacity", "code"), [("4", 0), ("3", 1), ("much", 2)])
def test_a_plain_call_has_its_exit_code_and_sets_up_no_parser(capacity, code, here):
    (here / "in.csv").write_text("id,lower,upper,size\na,0,1,4\n")
    script = "from tilewright.commands import app; del app.make_app; app.main()"
    words = ["allocate", "in.csv", "--capacity", capacity, "--require-placed"]
    result = subprocess.run(
        [sys.executable, "-c", script, *words], capture_output=True, text=True, check=False
    )
    assert (result.returncode, "Traceback" in result.stderr) == (code, False)
