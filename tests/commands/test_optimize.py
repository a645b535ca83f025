import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.spatial_programs import reference_path
from typer.testing import CliRunner

import tilewright
from tilewright.commands.app import make_app


def call(*arguments, code=0):
    result = CliRunner().invoke(make_app(), ["optimize", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture
def learner(shared, here):
    return reference_path(shared, "tiny-sgd")


def test_the_command_writes_what_python_does_and_says_what_each_pass_saved(learner):
    printed = call(learner, "--output", "command.json.gz").stdout
    result = tilewright.optimize(learner)
    result.save("python.json.gz")
    assert Path("command.json.gz").read_bytes() == Path("python.json.gz").read_bytes()
    assert tilewright.score("command.json.gz").energy_fj == result.energy_after_fj < result.energy_before_fj
    for text in ("dead_stores", "Proved by expansion", "in full on 3 seeded tapes", "Wrote command.json.gz"):
        assert text in printed


def test_the_input_is_never_the_output(learner):
    Path("mine.json.gz").write_bytes(learner.read_bytes())
    assert "is also an input" in call("mine.json.gz", "--output", "mine.json.gz", code=2).output
    assert Path("mine.json.gz").read_bytes() == learner.read_bytes()


def test_a_time_limit_and_a_tape_of_ones_own(learner):
    words = tilewright.score(learner).input_tape_words
    np.save("tape.npy", np.linspace(0, 1, words, dtype=np.float32))
    printed = call(learner, "--time-limit", 0, "--tape", "tape.npy").stdout
    assert "stopped at its time limit" in printed
    assert "in full on your tape (3 words sent" in printed
    result = tilewright.optimize(learner, 0, tape=np.load("tape.npy"))
    assert (result.timed_out, result.saving_fj, result.execution.trials[-1].tape) == (True, 0, "own")
    np.save("tape.npy", np.zeros(words + 1, np.float32))
    assert "tape.npy: is too long" in call(learner, "--tape", "tape.npy", code=2).output


def test_a_many_core_program_is_refused(shared, here):
    output = call(shared / "spatial/reference/parallel/2-squares.json", "-o", "new.json", code=2).output
    assert "serial" in output
    assert not Path("new.json").exists()


@pytest.mark.slow
def test_the_result_does_not_depend_on_the_order_of_sets(shared, here):
    def optimize(seed):
        command = [Path(sys.executable).with_name("tilewright"), "optimize", "--json", "-o", "new.json"]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        program = reference_path(shared, "tiny-adam-k2")
        printed = subprocess.run([*command, program], env=environment, check=True, capture_output=True).stdout
        return json.loads(printed), Path("new.json").read_bytes()

    assert optimize("1") == optimize("2")
