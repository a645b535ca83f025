"""Measured memory and reading, held against the plan, the image's certificate and the budget."""

import subprocess
import sys
import tracemalloc
from math import prod

import numpy as np
import pytest
from support.products import operands, stored

from tilewright.arithmetic.systems import EXACT, INT32, INT64, NumberSystem
from tilewright.formats.matrices.source import stored_shape
from tilewright.formats.units import MIB
from tilewright.gemm.engine import compute_product
from tilewright.gemm.mfenx.plan import striped_plan
from tilewright.gemm.plan import make_plan
from tilewright.store.expression import Expression
from tilewright.store.tensors import Store

RESIDENT_GROWTH = """
import re, sys
from pathlib import Path
from tilewright.store.expression import Expression
from tilewright.gemm.engine import compute_product
from tilewright.gemm.plan import make_plan
from tilewright.store.tensors import Store

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

folder, *roots = sys.argv[1:]
for pair in (roots[:2], roots[2:]):
    base = peak()
    plan = make_plan(Expression.of(*map(Store(Path(folder)).open, pair)), 16 << 20)
    compute_product(plan, Store(Path(folder, "out")), threads=2)
print(base, peak() - base)
"""


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def run_within_bounds(plan, store):
    tracemalloc.start()
    try:
        metrics = compute_product(plan, store, threads=64).metrics
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert plan.tiling.memory_bytes < peak <= plan.certified_peak_bytes <= plan.memory
    assert plan.operands.right.byte_length <= metrics.bytes_read <= plan.bytes_read_bound


def random_tensor(store, shape, dtype, greatest):
    """Wide elements get a random value in each word."""
    word = np.dtype("<i8" if dtype.kind == "V" else dtype)
    count = prod(shape) * dtype.itemsize // word.itemsize
    words = np.random.default_rng(count).integers(0, greatest, count, word)
    return store.put(stored_shape(shape), [words.view(dtype)], dtype=dtype)


@pytest.mark.parametrize(
    ("left_shape", "right_shape", "system", "dtype", "greatest"),
    [
        ((1500, 1500), (1500, 1500), INT32, "<i4", 2**31),
        ((2, 2), (2, 5_000_000), INT32, "<i4", 100),
        ((2, 5_000_000), (5_000_000,), INT32, "<i4", 2**31),
        ((2_000_000, 3), (3, 2), INT32, "<i4", 2**31),
        ((300, 1, 16, 16), (1, 40, 16, 16), INT32, "<i4", 100),
        ((1200, 8), (8, 1200), INT64, "<i8", 2**63),
        ((6, 200_000), (200_000, 6), NumberSystem(2**64 - 59), "<u8", 2**64 - 59),
        ((1200, 3), (3, 1200), EXACT, "<i4", 2**31),
        ((250, 2), (2, 250), EXACT, "V128", 2**63),
    ],
    ids=str,
)
def test_allocations_and_reads_stay_within_the_plan(store, left_shape, right_shape, system, dtype, greatest):
    left, right = (
        random_tensor(store, each, np.dtype(dtype), greatest) for each in (left_shape, right_shape)
    )
    expression = Expression.of(left, right, system, left_shape=left_shape, right_shape=right_shape)
    run_within_bounds(make_plan(expression, 16 * MIB), store)


@pytest.mark.parametrize(("rows", "columns"), [(100_000, 35), (4200, 520)])
def test_so_does_a_gram_product(store, rows, columns):
    x, _ = operands((rows, columns, 1))
    plan = make_plan(Expression.of(stored(store, x.T), stored(store, x)), 16 * MIB, gram=True)
    assert "first_block_depth" in plan.document()
    run_within_bounds(plan, store)


@pytest.mark.parametrize(
    ("shape", "memory", "lanes"), [((3, 8, 1 << 20), 64, 2), ((1200, 1000, 1100), 16, 1)]
)
def test_a_striped_job_stays_within_its_certificate(store, shape, memory, lanes):
    expression = Expression.of(*(stored(store, matrix) for matrix in operands(shape)))
    plan = striped_plan(expression, memory * MIB, lanes)
    run_within_bounds(plan, store)
    kept = sum(path.stat().st_size for path in store.directory.rglob("*.block"))
    assert kept <= plan.image["resource_certificate"]["retained_checkpoint_storage_upper_bound_bytes"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("shape", "bits"), [((2000, 2000, 2000), 31), ((3, 5, 3_000_000), 5)])
def test_resident_memory_stays_within_the_budget(store, shape, bits):
    """The base is the same process after a 1×1×1 product, with all compiled code cached."""
    roots = []
    for size in ((1, 1, 1), shape):
        left, right = (stored(store, matrix) for matrix in operands(size, bits))
        compute_product(make_plan(Expression.of(left, right), 16 * MIB), store, threads=2)
        roots += [left.root, right.root]
    command = [sys.executable, "-c", RESIDENT_GROWTH, store.directory, *roots]
    base, growth = map(int, subprocess.check_output(command).split())
    assert base <= 160 * MIB
    assert growth <= 16 * MIB
