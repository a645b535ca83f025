"""Resident memory of the real step processes, against the budget."""

import shlex
import subprocess

import numpy as np
import pytest
from scipy import sparse
from support.stages import prepare, read

from tilewright.formats.units import MIB
from tilewright.pipeline.planner import Planner

STAGES = ("manifest", "gemm", "replay")


def peaks(left, right, **settings):
    job = {"left": left, "right": right, "memory": "16MiB", "until": "replay", **settings}
    workspace, [task] = prepare(job=job)
    planner = Planner([task.job], workspace)
    for stage in STAGES:
        command = shlex.split(planner.command(stage, ["job"], "--threads=2"))
        subprocess.run(command, check=True)
    return {stage: read(f"job/logs/{stage}.metrics.json")["peak_rss_bytes"] for stage in STAGES}


def fill(*shape):
    return {"fill": "sequence", "shape": list(shape)}


@pytest.mark.parametrize("shape", [(3, 56, 1_500_000), (1, 9_000_000, 1), (3000, 3000, 3000)])
def test_stages_stay_within_the_budget_and_the_base(here, monkeypatch, shape):
    monkeypatch.setenv("TILEWRIGHT_CACHE", "empty")  # Compiling must not break the budget either.
    rows, inner, columns = shape
    np.save("left.npy", np.random.default_rng(1).integers(-(2**31), 2**31, (inner, rows), np.int32).T)
    base = peaks(fill(1, 1), fill(1, 1))
    found = peaks("left.npy", fill(inner, columns))
    for stage in STAGES:
        assert base[stage] <= 160 * MIB
        assert found[stage] <= base[stage] + 16 * MIB, stage
    assert found["gemm"] <= base["gemm"] + read("job/plan.json")["certified_peak_bytes"]


@pytest.mark.slow
def test_layers_and_wide_numbers_stay_within_the_budget(here):
    np.save("wide.npy", np.random.default_rng(2).integers(-(2**63), 2**63, (1000, 64)))
    base = peaks(fill(1, 1), fill(1, 1))
    layer = peaks(
        fill(2, 2) | {"zero_point": 3},
        fill(2, 5_000_000) | {"zero_point": 2},
        requantize={"scale": 0.001, "dtype": "int8", "rounding": "tflite"},
    )
    exact = peaks("wide.npy", {"path": "wide.npy", "transpose": True}, arithmetic="exact", bias=1)
    np.save("tall.npy", np.random.default_rng(3).integers(-128, 128, (300, 400), np.int8))
    wide = peaks({"path": "tall.npy", "zero_point": 1}, fill(400, 20), modulus="2^1024-105")
    for stage in STAGES:
        assert max(layer[stage], exact[stage], wide[stage]) <= base[stage] + 16 * MIB, stage


@pytest.mark.slow
def test_sparse_products_stay_within_the_budget(here):
    random = np.random.default_rng(3)
    for name, rows, count in (("graph", 500_000, 1_500_000), ("row", 1, 900_000)):
        places = random.integers(0, rows, count), random.integers(0, 500_000, count)
        sparse.save_npz(name, sparse.coo_array((random.integers(-99, 99, count), places), (rows, 500_000)))
    base = peaks(fill(1, 1), fill(1, 1), result="sparse")
    for left, settings in (("graph.npz", {}), ("row.npz", {"modulus": "2^127-1"})):
        found = peaks(left, "graph.npz", result="sparse", **settings)
        for stage in STAGES:
            assert found[stage] <= base[stage] + 16 * MIB, stage
