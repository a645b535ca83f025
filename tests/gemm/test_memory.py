"""Measured memory and reading, held against the plan, the image's certificate and the budget."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.products import operands, stored

from tilewright.formats.units import MIB
from tilewright.gemm.engine import compute_product
from tilewright.gemm.plan import make_plan
from tilewright.replay.verify import replay
from tilewright.store.tensors import Store, Tensor

RESIDENT_GROWTH = """
import re, sys
from pathlib import Path
from tilewright.gemm.engine import compute_product
from tilewright.gemm.plan import make_plan
from tilewright.replay.verify import replay
from tilewright.store.tensors import Store

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

stage, folder, *roots = sys.argv[1:]
store = Store(Path(folder))
for left, right, product in (roots[:3], roots[3:]):
    base = peak()
    left, right = store.open(left), store.open(right)
    if stage == "gemm":
        compute_product(make_plan(left, right, 16 << 20), left, right, Store(Path(folder, "out")), threads=2)
    else:
        replay(left, right, store.open(product), memory=16 << 20, threads=2)
print(base, peak() - base)
"""


def traced_peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "memory", "settings"),
    [
        ((1500, 1500, 1500), 16, ["grid"]),
        ((2, 2, 5_000_000), 16, ["grid"]),
        ((2, 5_000_000, 1), 16, ["grid"]),
        ((2_000_000, 3, 2), 16, ["grid"]),
        ((33, 100_000, 35), 16, ["grid"]),
        ((3, 8, 1 << 20), 64, ["striped", 2]),
        ((1200, 1000, 1100), 16, ["striped", 1]),
    ],
)
def test_allocations_and_reads_stay_within_what_is_certified(tmp_path, monkeypatch, shape, memory, settings):
    store = Store(tmp_path / "store")
    left, right = (stored(store, matrix) for matrix in operands(shape))
    plan = make_plan(left, right, memory * MIB, *settings)
    product, peak = traced_peak(lambda: compute_product(plan, left, right, store, threads=64))
    assert plan.tiling.memory_bytes < peak <= plan.certified_peak_bytes <= memory * MIB
    assert left.byte_length + right.byte_length <= product.metrics.bytes_read <= plan.bytes_read_bound

    reads, read_chunk = [], Tensor.read_chunk

    def counted(tensor, index, buffer):
        reads.append((tensor is product.tensor, tensor.chunk_length(index)))
        return read_chunk(tensor, index, buffer)

    monkeypatch.setattr(Tensor, "read_chunk", counted)
    budget = plan.certified_peak_bytes if plan.image else plan.memory
    verdict, peak = traced_peak(
        lambda: replay(left, right, product.tensor, memory=budget, threads=plan.max_lanes)
    )
    assert verdict.verified
    assert peak <= budget
    if plan.image:
        certificate = plan.image["resource_certificate"]
        inputs, output = (
            sum(size for kind, size in reads if kind == is_output) for is_output in (False, True)
        )
        assert inputs <= certificate["verification_authenticated_input_bytes_upper_bound"]
        assert output <= certificate["verification_authenticated_output_bytes_upper_bound"]
        kept = sum(path.stat().st_size for path in store.directory.rglob("*.block"))
        assert kept <= certificate["retained_checkpoint_storage_upper_bound_bytes"]


def test_replay_of_a_wholly_wrong_product_stays_within_the_budget(tmp_path):
    store = Store(tmp_path)
    for shape in [(1, 1, 3_000_000), (3_000_000, 1, 1), (1700, 1, 1700)]:
        tensors = [stored(store, matrix) for matrix in (*operands(shape), np.zeros(shape[::2], np.int32))]
        verdict, peak = traced_peak(lambda t=tensors: replay(*t, memory=16 * MIB, threads=1))
        assert verdict.mismatch_count == shape[0] * shape[2]
        assert peak <= 16 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("stage", ["gemm", "replay"])
@pytest.mark.parametrize("shape", [(2000, 2000, 2000), (3, 5, 3_000_000)])
def test_resident_memory_stays_within_the_budget(tmp_path, stage, shape):
    """The base is the same process after a 1×1×1 product, with all compiled code cached."""
    store = Store(tmp_path)
    roots = []
    for size in ((1, 1, 1), shape):
        left, right = (stored(store, matrix) for matrix in operands(size))
        product = compute_product(make_plan(left, right, 16 * MIB), left, right, store, threads=2).tensor
        roots += [left.root, right.root, product.root]
    assert replay(*map(store.open, roots[:3]), memory=16 * MIB, threads=1).verified
    command = [sys.executable, "-c", RESIDENT_GROWTH, stage, Path(tmp_path), *roots]
    base, growth = map(int, subprocess.check_output(command).split())
    assert base <= 160 * MIB
    assert growth <= 16 * MIB
