"""Tiled products at a size that suits a test, and their steps as a cluster would run them."""

from collections import Counter
from itertools import product

import numpy as np
from support.stages import prepare

from tilewright.gemm.tiled import plan
from tilewright.kinds.product import estimate, sizes, tiling
from tilewright.pipeline.runner import run_stage
from tilewright.store import grid, roots, tiled

SYSTEMS = [
    {},
    {"arithmetic": "int64"},
    {"arithmetic": "exact"},
    {"modulus": 7},
    {"modulus": 2**61 - 1},
    {"modulus": 2**255 - 19},
    {"modulus": 2**128 - 159},
]


def shrink(monkeypatch):
    """Tiles of 16×16 for any product with a matrix of over 100 elements."""
    for module in (sizes, tiling, estimate):
        monkeypatch.setattr(module, "LARGE_ELEMENTS", 100)
    monkeypatch.setattr(sizes, "_LARGE_FILE_BYTES", 100)
    monkeypatch.setattr(grid, "_LEAST_SIDE", 16)
    monkeypatch.setattr(tiling, "_LEAST_RUN_TILES", 2)
    monkeypatch.setattr(roots, "_LEAST_SECTION_BYTES", 1000)
    for name, value in {"_LEAST_SIDE": 8, "_EFFICIENT_ROWS": 16, "_WIDEST_TILE": 32}.items():
        monkeypatch.setattr(plan, name, value)


def steps_of(job, threads=2):
    """Each step's stage, shard and pass, with a function that runs it."""
    workspace, [task] = prepare(job=job)
    for stage in task.job.stages:
        needs = task.job.needs(stage)
        shards = product(needs.passes if needs.shards > 1 else (), range(needs.shards))
        for later, shard in [*shards, ("", None)]:
            yield (
                (stage, shard, later),
                lambda s=stage, n=shard, p=later: run_stage(
                    workspace, task, s, threads, n, quiet=True, later=p
                ),
            )


def run_sharded(job, threads=2):
    for _, run in steps_of(job, threads):
        run()


def count_reads(monkeypatch):
    """By each tile's digest."""
    counts, get_tile = Counter(), tiled.get_tile
    monkeypatch.setattr(tiled, "get_tile", lambda *given: counts.update([given[1]]) or get_tile(*given))
    return counts


def save(name, shape, dtype=np.int8, seed=0, order="C"):
    limits = np.iinfo(dtype)
    values = np.random.default_rng([seed, ord(name)]).integers(limits.min, limits.max, shape, dtype, True)
    np.save(f"{name}.npy", np.asarray(values, order=order))
    return values.astype(object)


def reduced(values, system):
    if "modulus" in system:
        return values % system["modulus"]
    half = {"int32": 2**31, "int64": 2**63}.get(system.get("arithmetic", "int32"))
    return (values + half) % (2 * half) - half if half else values
