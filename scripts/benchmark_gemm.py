#!/usr/bin/env python3
"""Times Tilewright's int32 product beside its peers, checks every result and prints Markdown tables.

PyTorch and JAX take part if they are installed. Rates are 2·M·K·N per second of wall time, the best of
several runs taken in turn, on one core unless a row says otherwise. Run it on a quiet machine.
"""

import argparse
import os
import tempfile
import time
from contextlib import contextmanager
from importlib.util import find_spec
from math import prod
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")  # Read on import.

import numpy as np
from tilewright.replay.verify import replay

import tilewright
from tilewright.arithmetic.expression import Expression
from tilewright.formats.units import MIB
from tilewright.gemm.engine import compute_product
from tilewright.gemm.plan import make_plan
from tilewright.native.emit import Function, Variable
from tilewright.native.llvm import Target
from tilewright.native.threads import Team
from tilewright.native.vectors import host_unit
from tilewright.store.tensors import Store

OURS, YARDSTICK = "Tilewright", "OpenBLAS float32"
ODD_SHAPES = [(3, 56, 1048576), (1, 8192, 8192), (8192, 8192, 1), (64, 1048576, 64), (1001, 999, 1003)]
NUMPY_VOLUME = 1 << 28  # NumPy's integer loop is timed on as many rows as make up this much work.
SECONDS_PER_CONTENDER = 3
RANDOM = np.random.default_rng(0)


def random_matrix(rows, columns, bits=31):
    matrix = RANDOM.integers(-(1 << bits), 1 << bits, (rows, columns), dtype=np.int32)
    matrix[0, 0] = -(1 << bits)
    return matrix


def split_float64(a, b):
    """Three float64 products of signed 16-bit halves, which are exact while K is below 2^23."""
    a_low, b_low = a.astype(np.int16), b.astype(np.int16)
    a_high, b_high = (((whole - low) >> 16).astype(np.float64) for whole, low in ((a, a_low), (b, b_low)))
    a_low, b_low = a_low.astype(np.float64), b_low.astype(np.float64)
    cross = (a_low @ b_high + a_high @ b_low).astype(np.int64)
    return ((a_low @ b_low).astype(np.int64) + (cross << 16)).astype(np.int32)


def int32_peers(a, b):
    """Each peer as a call on operands that are already in its own form."""
    rows = max(1, NUMPY_VOLUME // b.size)
    peers = {"NumPy": lambda: a[:rows] @ b, "split float64": lambda: split_float64(a, b)}
    if find_spec("torch"):
        import torch

        peers["PyTorch"] = lambda: torch.from_numpy(a) @ torch.from_numpy(b)
    if find_spec("jax"):
        import jax

        on_device = jax.device_put(a), jax.device_put(b)
        compiled = jax.jit(jax.numpy.matmul).lower(*on_device).compile()
        peers["JAX"] = lambda: compiled(*on_device).block_until_ready()
    return peers


def yardstick(a, b):
    a, b = a.astype(np.float32), b.astype(np.float32)
    return {YARDSTICK: lambda: a @ b}


def race(a, b, rivals, runs):
    """GOP/s of `tilewright.matmul` and of each rival. All integer results must agree."""
    expected = tilewright.matmul(a, b, threads=1)
    probes = random_matrix(b.shape[1], 4)
    check(np.array_equal(expected @ probes, a @ (b @ probes)), OURS)
    contenders = {OURS: lambda: tilewright.matmul(a, b, threads=1), **rivals}
    rates, spent = dict.fromkeys(contenders, 0.0), dict.fromkeys(contenders, 0.0)
    for run in range(3 * runs):
        if run >= runs and spent[OURS] > SECONDS_PER_CONTENDER:
            break
        for name, multiply in contenders.items():
            if spent[name] < SECONDS_PER_CONTENDER or name in (OURS, YARDSTICK):
                seconds, result = timed(multiply)
                check(name == YARDSTICK or np.array_equal(result, expected[: len(result)]), name)
                rates[name] = max(rates[name], 2e-9 * len(result) * b.size / seconds)
                spent[name] += seconds
    return rates


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def check(condition, name):
    if not condition:
        raise SystemExit(f"{name} gave a wrong product.")


def multiply_peak(threads=1):
    """GOP/s if every cycle issued all the int32 vector multiplies that it can, and additions were free."""
    unit, chains, steps = host_unit(), 12, 1 << 22
    code = Function("multiply_peak")
    [values] = code.pointers("values")
    products = [Variable((values + chain * unit.elements).load(unit.elements)) for chain in range(chains)]
    factor = values.load(unit.elements)
    with code.loop(0, steps):
        for product in products:
            product.value *= factor
    for chain, product in enumerate(products):
        (values + chain * unit.elements).store(product.value)
    run, array = unit.load(code), random_matrix(threads, chains * unit.elements)
    with Team(threads) as team:
        seconds = min(
            timed(lambda: team.run(lambda _, row: run(row.ctypes.data), array))[0] for _ in range(20)
        )
    return 2e-9 * array.size * steps / seconds


@contextmanager
def on_cores(cores):
    """Threads started meanwhile keep these cores, which is the only way to hold JAX to one."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(before)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def print_table(title, rows):
    print(f"\n### {title}\n")
    for cells in (rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(
            "|",
            " | ".join(f"{cell:.2f}" if isinstance(cell, float) else cell for cell in cells),
            "|",
            flush=True,
        )


def name_of(shape):
    return "×".join(map(str, shape))


def operands(shape, bits=31):
    return random_matrix(*shape[:2], bits), random_matrix(*shape[1:], bits)


def against_peers(shapes, runs):
    rows = []
    for shape in shapes:
        a, b = operands(shape)
        rates = race(a, b, int32_peers(a, b), runs)
        fastest = max(rate for name, rate in rates.items() if name != OURS)
        ratios = {"÷ fastest peer": rates[OURS] / fastest, "÷ NumPy": rates[OURS] / rates["NumPy"]}
        rows.append({"M×K×N": name_of(shape), **rates, **ratios})
    print_table("Full-range int32 against its peers, GOP/s", rows)


def against_float32(side, runs):
    """Returns the full-range rate at `side`."""
    rows, peak = [], multiply_peak()
    for size, bits in ((side, 31), (2 * side, 31), (side, 15), (side, 7)):
        a, b = operands((size,) * 3, bits)
        rates = race(a, b, yardstick(a, b), runs if size == side else max(1, runs // 2))
        ratios = {"÷ float32": rates[OURS] / rates[YARDSTICK], "÷ multiply peak": rates[OURS] / peak}
        rows.append({"Case": f"{size}³, {bits + 1}-bit values", **rates, **ratios})
    print_table(f"Against float32 and the int32 multiply peak of {peak:.0f}, GOP/s", rows)
    return rows[0][OURS]


def two_threads(shapes, runs):
    rows = []
    for shape in shapes:
        a, b = operands(shape)
        rates = race(a, b, {"Two threads": lambda a=a, b=b: tilewright.matmul(a, b, threads=2)}, runs)
        rows.append({"M×K×N": name_of(shape), **rates, "÷ one thread": rates["Two threads"] / rates[OURS]})
    scaling = multiply_peak(2) / multiply_peak(1)
    print_table(f"Two threads, where a bare multiply loop gains {scaling:.2f} times, GOP/s", rows)


def stages(shapes, side, matmul_rate, scratch):
    rows = []
    for shape in shapes:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            gemm, check_again, sustained = stage_seconds(Store(Path(folder)), shape, 64 * MIB, side)
        rate = 2e-9 * prod(shape) / gemm
        ratios = {
            "÷ matmul's best": rate / matmul_rate,
            "÷ matmul sustained": rate / sustained,
            "replay, s": check_again,
            "÷ gemm": check_again / gemm,
        }
        rows.append({"M×K×N": name_of(shape), "gemm, s": gemm, "GOP/s": rate, **ratios})
    print_table("From the store under 64 MiB, with hashing, checkpoints and syncs", rows)


def sustained_rate(side, runs=10):
    """A stage is one long run, which cannot pick the machine's best moment. Neither can this."""
    a, b = operands((side,) * 3)
    seconds, _ = timed(lambda: [tilewright.matmul(a, b, threads=1).size for _ in range(runs)])
    return 2e-9 * runs * side**3 / seconds


def stage_seconds(store, shape, memory, side):
    left, right = (store.put(matrix.shape, [matrix.ravel()]) for matrix in operands(shape))
    os.sync()  # The inputs' own writing belongs to the manifest stage.
    before = sustained_rate(side)
    gemm, product = timed(
        lambda: compute_product(make_plan(Expression.of(left, right), memory), store, threads=1)
    )
    sustained = (before + sustained_rate(side)) / 2
    seconds, verdict = timed(lambda: replay(left, right, product.tensor, memory=memory, threads=1))
    check(verdict.verified, "The gemm stage")
    return gemm, seconds, sustained


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--side", type=int, default=2048, help="the base cube; twice and four times it run too"
    )
    parser.add_argument("--runs", type=int, default=7, help="runs to take the best of; short ones get more")
    parser.add_argument("--scratch", type=Path, help="where to put the store (1 GiB at the default side)")
    options = parser.parse_args()
    cube, large_cube, stored_cube = ((factor * options.side,) * 3 for factor in (1, 2, 4))
    print(f"Processor: {Target.host().cpu}, with {host_unit().name}.")
    with on_cores(1):
        matmul_rate = against_float32(options.side, options.runs)
        against_peers([cube, *ODD_SHAPES], options.runs)
        stages([stored_cube, cube, ODD_SHAPES[0], ODD_SHAPES[3]], options.side, matmul_rate, options.scratch)
    with on_cores(2):
        two_threads([cube, large_cube, ODD_SHAPES[3]], options.runs)


if __name__ == "__main__":
    main()
