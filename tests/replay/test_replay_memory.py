"""Measured memory and reading, held against the budget and an image's certificate."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from support.checks import checked, resources, subject_of
from support.layers import requantization
from support.products import operands, true_product

from tilewright.arithmetic.layer import Layer, Parameter
from tilewright.arithmetic.systems import EXACT, INT32, INT64, NumberSystem
from tilewright.formats.matrices.source import stored_shape
from tilewright.formats.units import MIB
from tilewright.gemm.mfenx.plan import striped_plan
from tilewright.replay.check import Subject, check
from tilewright.store.expression import Expression
from tilewright.store.tensors import Tensor

RESIDENT_GROWTH = """
import re, sys
from pathlib import Path
from tilewright.store.expression import Expression
from tilewright.replay.check import Resources, Subject, check
from tilewright.store.tensors import Store

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

method, folder, *roots = sys.argv[1:]
store = Store(Path(folder))
for each in (roots[:3], roots[3:]):
    base = peak()
    left, right, claim = map(store.open, each)
    subject = Subject(Expression.of(left, right), claim, method=method, claim_name="claim")
    check(subject, Resources(16 << 20, 2, store.directory), difference_store=store)
print(base, peak() - base)
"""
OFFSETS = Layer(*(Parameter(np.array([value], np.int32)) for value in (3, 5, 7)))
REQUANTIZED = Layer(requantize=requantization([1e-9], 0, "int8", "tflite"))


def traced_peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def noise(store, shape, dtype, system):
    count = int(np.prod(shape))
    values = np.frombuffer(np.random.default_rng(count).bytes(count * np.dtype(dtype).itemsize), dtype)
    if system.modulus and not system.wraps:
        values = values % system.modulus
    return store.put(stored_shape(shape), [values], dtype=dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left", "right", "system", "dtype", "layer", "method"),
    [
        ((1, 1), (1, 2_500_000), INT32, "<i4", None, "replay"),
        ((2_500_000, 1), (1, 1), INT32, "<i4", OFFSETS, "replay"),
        ((2, 600_000), (600_000, 2), INT64, "<i8", None, "replay"),
        ((1200, 300), (300, 1200), INT32, "<i4", None, "probabilistic"),
        ((140, 6000), (6000, 140), INT64, "<i8", OFFSETS, "probabilistic"),
        ((100_000, 3, 2), (100_000, 2, 3), INT32, "<i4", OFFSETS, "replay"),
        ((700, 9), (9, 700), NumberSystem(2**64 - 59), "<u8", OFFSETS, "replay"),
        ((270, 2), (2, 270), EXACT, "V32", OFFSETS, "replay"),
        ((1200, 2), (2, 1200), INT32, "<i4", REQUANTIZED, "replay"),
    ],
)
def test_a_wholly_wrong_claim_stays_within_the_budget(store, left, right, system, dtype, layer, method):
    tensors = noise(store, left, dtype, system), noise(store, right, dtype, system)
    expression = Expression.of(*tensors, system, left_shape=left, right_shape=right, layer=layer)
    results = [noise(store, expression.stacking.shape, dtype, system)]
    if layer is REQUANTIZED:
        sums = true_product(*(np.concatenate([*each.pieces()]).reshape(each.shape) for each in tensors))
        results.insert(0, store.put(sums.shape, [sums.ravel()]))
    subject = Subject(expression, *results, method=method, claim_name="claim")
    outcome, peak = traced_peak(lambda: checked(subject, threads=2, difference_store=store))
    assert outcome.diagnosis["box"] == [0, 0, *subject.shape]
    assert peak <= 16 * MIB


@pytest.mark.parametrize(("shape", "memory", "lanes"), [((3, 8, 1 << 20), 64, 2), ((1200, 300, 1100), 16, 1)])
def test_replay_keeps_to_an_images_certificate(store, monkeypatch, shape, memory, lanes):
    a, b = operands(shape, bits=9)
    subject = subject_of(store, a, b, true_product(a, b))
    plan = striped_plan(subject.expression, memory * MIB, lanes)
    reads, read_chunk = {"input": 0, "output": 0}, Tensor.read_chunk

    def counted(tensor, index, buffer):
        reads["output" if tensor is subject.sums else "input"] += tensor.chunk_length(index)
        return read_chunk(tensor, index, buffer)

    monkeypatch.setattr(Tensor, "read_chunk", counted)
    outcome, peak = traced_peak(lambda: check(subject, resources(subject, lanes, plan.certified_peak_bytes)))
    assert outcome.verified
    assert peak <= plan.certified_peak_bytes
    for kind, size in reads.items():
        assert (
            0
            < size
            <= plan.image["resource_certificate"][f"verification_authenticated_{kind}_bytes_upper_bound"]
        )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("shape", "method"),
    [((1700, 200, 1700), "probabilistic"), ((3, 5, 2_000_000), "replay")],
)
def test_resident_memory_stays_within_the_budget(store, shape, method):
    """The base is the same process after a right 1×1×1 product. The claim has a wrong row."""
    a, b = operands(shape)
    claim = true_product(a, b)
    claim[2] += 1
    subjects = subject_of(store, [[1]], [[1]]), subject_of(store, a, b, claim)
    roots = [tensor.root for subject in subjects for tensor in subject.tensors]
    command = [sys.executable, "-c", RESIDENT_GROWTH, method, store.directory, *roots]
    base, growth = map(int, subprocess.check_output(command).split())
    assert base <= 160 * MIB
    assert growth <= 16 * MIB
