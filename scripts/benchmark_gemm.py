#!/usr/bin/env python3
"""Times Tilewright's products beside their peers, checks the results and prints Markdown tables.

Rates are 2·M·K·N per second of CPU time on one core, the best of several runs taken in turn. The tables of
threads and of the stage are in wall time, and need a quiet machine. gemm_peers.py has the peers.
"""

import argparse
import os
import random
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")  # Read on import.

import numpy as np
from gemm_peers import peers

import tilewright
from tilewright.arithmetic.systems import number_system
from tilewright.formats.units import MIB
from tilewright.gemm.engine import compute_product
from tilewright.gemm.plan import make_plan
from tilewright.native.llvm import Target
from tilewright.native.vectors import host_unit
from tilewright.store.expression import Expression
from tilewright.store.tensors import Store

OURS, YARDSTICK = "Tilewright", "OpenBLAS float32"
RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Numbers:
    """Random values over the whole of so many bits, or else of a modulus."""

    name: str
    bits: int = 0
    arithmetic: str | None = None
    modulus: int | None = None

    @property
    def system(self):
        return number_system(self.arithmetic, self.modulus)

    def matrix(self, *shape):
        least, end = (0, self.modulus) if self.modulus else (-(1 << self.bits - 1), 1 << self.bits - 1)
        if end > 1 << 63:
            draw = random.Random(int(RANDOM.integers(1 << 32)))
            return np.array([draw.randrange(least, end) for _ in range(prod(shape))], object).reshape(shape)
        return RANDOM.integers(least, end, shape, f"i{self.bits // 8 or 8}")

    def operands(self, shape):
        *stack, rows, depth, columns = shape
        return self.matrix(*stack, rows, depth), self.matrix(*stack, depth, columns)

    def multiply(self, a, b, threads=1):
        return tilewright.matmul(a, b, threads, arithmetic=self.arithmetic, modulus=self.modulus)


INT32, BYTES = Numbers("int32", 32), Numbers("int32 from 8 bits", 8)
MERSENNE_61 = Numbers("modulo 2^61 − 1", modulus=2**61 - 1)
SYSTEMS = [
    INT32,
    Numbers("int32 from 16 bits", 16),
    BYTES,
    Numbers("modulo 251", modulus=251),
    Numbers("modulo 65,521", modulus=65521),
    Numbers("modulo 2^31 − 1", modulus=2**31 - 1),
    MERSENNE_61,
    Numbers("int64", 64, "int64"),
    Numbers("exact from 64 bits", 64, "exact"),
]
OTHER_CASES = [
    (Numbers("exact from 1,024 bits", 1024, "exact"), (128, 128, 128)),
    (Numbers("modulo 2^127 − 1", modulus=2**127 - 1), (512, 512, 512)),
    (Numbers("modulo 2^255 − 19", modulus=2**255 - 19), (512, 512, 512)),
    (Numbers("modulo 2^1024 − 105", modulus=2**1024 - 105), (512, 512, 512)),
    (INT32, (3, 56, 262144)),
    (INT32, (1, 4096, 4096)),
    (INT32, (4096, 4096, 1)),
    (INT32, (64, 65536, 64)),
    (INT32, (100_000, 4, 4, 4)),
    (INT32, (10_000, 12, 12, 12)),
    (INT32, (8, 8, 8)),
    (MERSENNE_61, (1024, 1024, 1)),
    (MERSENNE_61, (64, 64, 64)),
    (MERSENNE_61, (8, 8, 8)),
]


def timed(work, clock=time.perf_counter):
    start = clock()
    result = work()
    return clock() - start, result


def race(contenders, shape, seconds, clock=time.process_time):
    """The GOP/s and the result of each. They run in turn for about so long, and at least twice."""
    best, results, start, runs = dict.fromkeys(contenders, np.inf), {}, time.perf_counter(), 0
    while runs < 2 or time.perf_counter() - start < seconds:
        for name, multiply in contenders.items():
            results[name] = None  # Or the memory of the last would not be there to reuse.
            elapsed, results[name] = timed(multiply, clock)
            best[name] = min(best[name], elapsed)
        runs += 1
    return {name: 2e-9 * prod(shape) / least for name, least in best.items()}, results


def check(numbers, a, b, first_row, name):
    """Some of the first row, against Python's own integers."""
    row, right = a.reshape(-1, a.shape[-1])[0], b.reshape(-1, *b.shape[-2:])[0]
    step = -(-len(first_row) // 16)
    expected = row.astype(object) @ right[:, ::step].astype(object)
    if any(
        numbers.system.reduce(int(found) - true)
        for found, true in zip(first_row[::step], expected, strict=True)
    ):
        raise SystemExit(f"{name} gave a wrong product ({numbers.name}).")


def ours(numbers, a, b):
    """A call to time. The first is checked, and also compiles what is not yet cached."""
    check(numbers, a, b, numbers.multiply(a, b).reshape(-1, b.shape[-1])[0], OURS)
    return lambda: numbers.multiply(a, b)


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


def figure(value):
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def print_table(title, rows):
    print(f"\n## {title}\n")
    for cells in (rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(
            "|",
            " | ".join(figure(cell) if isinstance(cell, float) else cell for cell in cells),
            "|",
            flush=True,
        )


def case(numbers, shape):
    *stack, rows, depth, columns = shape
    name = f"{rows}³" if rows == depth == columns else f"{rows}×{depth}×{columns}"
    return {"Numbers": numbers.name, "M×K×N": f"{stack[0]:,} of {name}" if stack else name}


def against_peers(options):
    rows = []
    for numbers, shape in [*((each, (options.side // 2,) * 3) for each in SYSTEMS), *OTHER_CASES]:
        if options.case not in " ".join(case(numbers, shape).values()):
            continue
        a, b = numbers.operands(shape)
        rivals = peers(a, b, numbers.system)
        contenders = {OURS: ours(numbers, a, b)} | {name: multiply for name, (multiply, _) in rivals.items()}
        rates, results = race(contenders, shape, options.seconds)
        for name, (_, first_row) in rivals.items():
            check(numbers, a, b, first_row(results[name]), name)
        ranked = sorted(rivals, key=rates.get, reverse=True)
        listed = ", ".join(f"{name} {figure(rates[name])}" for name in ranked)
        ratio = rates[OURS] / rates[ranked[0]] if ranked else ""
        rows.append(case(numbers, shape) | {OURS: rates[OURS], "Peers": listed, "÷ the strongest": ratio})
    print_table("Against the strongest peer, GOP/s", rows)


def against_float32(options):
    rows = []
    for numbers, side in [*((each, options.side) for each in SYSTEMS), (INT32, 256), (INT32, 64)]:
        shape = (side,) * 3
        a, b = numbers.operands(shape)
        left, right = (each.astype(np.float32) for each in BYTES.operands(shape))
        contenders = {OURS: ours(numbers, a, b), YARDSTICK: partial(np.matmul, left, right)}
        rates, _ = race(contenders, shape, options.seconds)
        rows.append(case(numbers, shape) | rates | {"÷ float32": rates[OURS] / rates[YARDSTICK]})
    print_table("Against float32, GOP/s", rows)


def two_threads(options):
    rows = []
    for numbers, shape in (
        (INT32, (options.side,) * 3),
        (MERSENNE_61, (options.side // 2,) * 3),
        (INT32, (64, 262144, 64)),
    ):
        a, b = numbers.operands(shape)
        contenders = {"One thread": ours(numbers, a, b), "Two threads": partial(numbers.multiply, a, b, 2)}
        rates, _ = race(contenders, shape, options.seconds, time.perf_counter)
        rows.append(case(numbers, shape) | rates | {"Gain": rates["Two threads"] / rates["One thread"]})
    print_table("On two threads, GOP/s", rows)


def from_the_store(options):
    rows, side = [], options.side
    for numbers, shape in ((INT32, (4 * side,) * 3), (INT32, (side,) * 3), (MERSENNE_61, (side,) * 3)):
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            seconds, sustained = stage_seconds(Store(Path(folder)), numbers, shape, side)
        rate = 2e-9 * prod(shape) / seconds
        rows.append(
            case(numbers, shape) | {"Seconds": seconds, "GOP/s": rate, "÷ sustained matmul": rate / sustained}
        )
    print_table("The gemm stage under 64 MiB, with hashing, checkpoints and syncs", rows)


def stage_seconds(store, numbers, shape, side):
    a, b = numbers.operands(shape)
    left, right = (store.put(matrix.shape, [matrix.ravel()], dtype=matrix.dtype) for matrix in (a, b))
    os.sync()  # The inputs' own writing belongs to the manifest stage.
    multiply = ours(numbers, *numbers.operands((side,) * 3))
    before = sustained_rate(multiply, side)
    expression = Expression.of(left, right, numbers.system)
    seconds, product = timed(lambda: compute_product(make_plan(expression, 64 * MIB), store, threads=1))
    check(numbers, a, b, next(iter(product.tensor.pieces()))[: shape[-1]], "The gemm stage")
    return seconds, (before + sustained_rate(multiply, side)) / 2


def sustained_rate(multiply, side):
    """A stage is one long run, which cannot pick the machine's best moment. Neither can this."""
    start, runs = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < 3:
        multiply()
        runs += 1
    return 2e-9 * runs * side**3 / seconds


TABLES = {"peers": against_peers, "float32": against_float32, "threads": two_threads, "stage": from_the_store}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TABLES, help="print this table alone")
    parser.add_argument(
        "--side", type=int, default=2048, help="the base cube; half and four times it run too"
    )
    parser.add_argument("--case", default="", help="of the peers' rows, only those that have this text")
    parser.add_argument("--seconds", type=float, default=0.3, help="the least time to spend on a row")
    parser.add_argument("--scratch", type=Path, help="where to put the store (1 GiB at the default side)")
    options = parser.parse_args()
    print(f"Processor: {Target.host().cpu}, with {host_unit().name}.")
    for name in [options.only] if options.only else TABLES:
        with on_cores(2 if name == "threads" else 1):
            TABLES[name](options)


if __name__ == "__main__":
    main()
