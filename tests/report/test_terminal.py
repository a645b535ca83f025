from pathlib import Path

import pytest

from tilewright.report.terminal import MAX_ROWS, print_summary

FINE = {"status": "ok", "stage": "allocate", "verdict": "placed", "allocation": "placed", "warnings": []}
FINE |= {"reason": None, "attention": False}


def row(name, **changes):
    return FINE | {"job": name, "result": f"{name}/placed.csv"} | changes


def test_jobs_that_need_attention_come_first_and_results_are_named(capsys):
    rows = [row(f"tile-{number}") for number in range(100)]
    rows.append(row("full", attention=True, allocation="infeasible"))
    rows.append(
        row("last", status="failed", verdict="failed at allocate", reason="[red]\x1b[2J", result=None)
    )
    print_summary(rows, Path("results"))
    printed = capsys.readouterr().err
    assert printed.startswith("102 jobs: 1 failed, 1 infeasible, 100 ok")
    assert printed.index("last") < printed.index("full") < printed.index("results/tile-0/placed.csv")
    assert "last failed at allocate: [red]\\x1b[2J" in printed


@pytest.mark.parametrize("columns", [None, 60])
def test_the_table_stays_short_whatever_goes_wrong(capsys, monkeypatch, columns):
    if columns:
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("COLUMNS", str(columns))
    rows = [
        row(f"job-{n}", status="failed", reason=f"line\n{n}", warnings=[f"odd {n}"], verdict="long " * 30)
        for n in range(2000)
    ]
    print_summary(rows, Path("results"))
    assert len(capsys.readouterr().err.splitlines()) <= 62


def test_one_job_beyond_the_table_is_not_a_plural(capsys):
    print_summary([row(f"job-{n}") for n in range(MAX_ROWS + 1)], Path("results"))
    assert "and 1 more job\n" in capsys.readouterr().err
