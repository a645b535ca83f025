import json

import numpy as np
import pytest
from support.projects import random_matrix
from support.stages import read, run_all
from typer.testing import CliRunner

import tilewright
from tilewright.commands.app import make_app
from tilewright.spatial.parallel import timing

pytestmark = pytest.mark.usefixtures("here")

PROGRAM = "results/job/program.json.gz"


def call(*arguments):
    result = CliRunner().invoke(make_app(), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_many_core_product_in_the_workflow_the_commands_and_python(monkeypatch):
    np.save("a.npy", left := random_matrix(1, 13, 20))
    np.save("b.npy", right := random_matrix(2, 20, 11))
    row = run_all(job={"left": "a.npy", "right": "b.npy", "chip_cores": 4})["job"]
    assert (row["execution"], row["cores"]) == ("matched", 4)
    score = read("job/score.json")
    assert json.loads(call("score", PROGRAM, "--json")) == score == tilewright.score(PROGRAM).document()
    text = call("score", PROGRAM)
    for line in (
        f"Cycles       {score['cycles']:,}",
        "Cores        4, and 250",
        "Longest phases",
        "Hottest links",
    ):
        assert line in text
    call("tape", "a.npy", "b.npy", "--program", PROGRAM, "-o", "tape.npy")
    np.savetxt("a.csv", left, "%d", header="weights", comments="")
    titled = CliRunner().invoke(make_app(), ["tape", "a.csv", "b.npy", "--program", PROGRAM, "-o", "t.npy"])
    assert "a.csv: line 1 was skipped" in titled.stderr
    assert np.array_equal(np.load("t.npy"), np.load("tape.npy"))
    call("execute", PROGRAM, "tape.npy", "-o", "sent.npy")
    assert sorted(np.load("sent.npy").view("i4")) == sorted((left @ right).ravel())

    monkeypatch.setattr(timing, "MAX_TIMING_EFFORT", 1)
    assert "Cycles       unknown. Simulating body[0]" in call("score", PROGRAM)
    row = run_all(job={"left": "a.npy", "right": "b.npy", "chip_cores": 4})["job"]
    assert (row["status"], row["cycles"], row["attention"]) == ("ok", None, True)
    assert row["energy_fj"] == score["energy_fj"]
