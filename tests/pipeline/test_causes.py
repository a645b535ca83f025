import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import zarr
from support.projects import random_matrix
from support.stages import prepare, run_all
from support.tiles import shrink

from tilewright.pipeline import digests
from tilewright.pipeline.causes import Cause, cause_of
from tilewright.pipeline.graph import Graph, Survey
from tilewright.urls.url import files_under

JOB = {"left": "a.npy", "right": "b.npy", "until": "replay"}


@pytest.fixture(autouse=True)
def finished(here):
    for seed, name in enumerate(("a.npy", "b.npy")):
        np.save(name, random_matrix(seed, 4, 4))
    run_all(p=JOB, q=JOB | {"left": {"job": "p"}})


def cause(name="p", recipes=None, **changes):
    workspace, [p, q] = prepare(p=JOB | changes, q=JOB | {"left": {"job": "p"}})
    return cause_of(
        Survey(Graph.of_tasks([replace(p, recipes=p.recipes | (recipes or {})), q]), workspace), name
    )


def test_settings_are_told_from_code():
    assert cause(memory="32MiB") == Cause("`memory` changed", "params")
    assert cause(recipes={"gemm": "other"}, shards=2) == Cause("the code of gemm changed", "code")
    shutil.copy("a.npy", "a.NPZ")
    assert cause(left="a.NPZ") == Cause("`left` changed", "params")
    shutil.rmtree("results/p/logs")
    assert cause(memory="32MiB") == Cause("the settings or the code of gemm changed", "params")


def test_files():
    Path("results/p/product.npy").write_text("edited")
    assert cause() == Cause("results/p/product.npy changed")
    assert cause("q") == Cause("it reads job p, which is not current", "input")
    Path("results/p/plan.json").unlink()
    assert cause() == Cause("results/p/plan.json is missing")
    Path("results/p/gemm.receipt.json").write_text("{}")
    assert cause() == Cause("results/p/gemm.receipt.json is damaged")
    Path("results/p/gemm.receipt.json").unlink()
    assert cause() == Cause("gemm has not run to its end")
    np.save("a.npy", random_matrix(9, 4, 4))
    assert cause() == Cause("the content of a.npy changed", "input")


def test_a_zarr_result_is_named_once():
    run_all(p=JOB | {"result": "zarr"})
    shutil.rmtree("results/p/product.zarr")
    assert cause(result="zarr") == Cause("results/p/product.zarr is missing")


@pytest.mark.parametrize("left", ["a.npy", "a.zarr"])
def test_a_submitting_host_leaves_only_what_is_slow_to_hash_to_the_shards(left, monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(digests, "_LEAST_REMEMBERED_BYTES", 10)
    monkeypatch.setattr(digests, "_LARGEST_WHOLE_BYTES", 1000)
    np.save("a.npy", values := random_matrix(0, 200, 4))
    zarr.create_array("a.zarr", data=values, chunks=(10, 4))
    files = files_under(Path(left)) or [Path(left)]
    digests.wait_for_tick(Path(left))
    run_all(p=JOB | {"left": left})
    workspace, tasks = prepare(p=JOB | {"left": left})

    def survey():
        survey = Survey(Graph.of_tasks(tasks), workspace)
        survey.spares_host = lambda: True
        return survey

    assert survey().is_finished("p")
    files[0].touch()
    assert survey().is_finished("p") == (len(files) > 1)
    for file in files:
        file.touch()
    assert cause_of(survey(), "p").text == f"{left} may have changed, and is too large to hash on this host"
    assert Survey(Graph.of_tasks(tasks), workspace).is_finished("p")
