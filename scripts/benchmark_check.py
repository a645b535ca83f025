#!/usr/bin/env python3
"""Times replay, the probabilistic check, `wrapped` and the diagnosis, and prints Markdown tables.

Everything is in CPU time, on one thread. The checks run under 64 MiB, from a store in the page cache.
"""

import argparse
import json
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import tilewright
from tilewright.arithmetic.elements import OBJECT, convert
from tilewright.arithmetic.systems import EXACT, INT32, INT64, number_system
from tilewright.files import write_bytes
from tilewright.formats.units import MIB
from tilewright.gemm.engine import compute_product
from tilewright.gemm.plan import make_plan
from tilewright.replay.check import Notes, Resources, Subject, check, check_shard
from tilewright.store.expression import Expression
from tilewright.store.tensors import Store

MEMORY = 64 * MIB
RANDOM = np.random.default_rng(0)
SYSTEMS = [
    ("int32", INT32, 32, 2048),
    ("exact, from 8 bits", EXACT, 8, 2048),
    *((f"modulo {each}", number_system(modulus=each), 0, 2048) for each in ("251", "65521", "2^31-1")),
    ("modulo 2^61-1", number_system(modulus="2^61-1"), 0, 1536),
    ("modulo 2^255-19", number_system(modulus="2^255-19"), 0, 512),
    ("int64", INT64, 64, 2048),
    ("exact, from 64 bits", EXACT, 64, 1024),
    ("exact, from 1,024 bits", EXACT, 1024, 192),
]


def random_matrix(side, system, bits):
    if system.has_wide_residues:
        wider = random_matrix(side, EXACT, 8 * system.dtype.itemsize + 64)
        return convert(convert(wider, OBJECT) % system.modulus, system.dtype)
    if not bits:
        return RANDOM.integers(0, system.modulus, (side, side), system.dtype)
    if bits > 64:
        return np.frombuffer(RANDOM.bytes(side * side * bits // 8), f"V{bits // 8}").reshape(side, side)
    return RANDOM.integers(-(1 << bits - 1), 1 << bits - 1, (side, side), "<i4" if bits <= 32 else "<i8")


def put(store, matrix):
    return store.put(matrix.shape, [matrix.ravel()], dtype=matrix.dtype)


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


@contextmanager
def temporary_store():
    with tempfile.TemporaryDirectory() as folder:
        yield Store(Path(folder))


def time_check(subject, is_right=True):
    """The seconds to a verdict, the further seconds to the outcome, and the outcome."""
    folder = subject.sums.store.directory
    notes = Notes(folder, "", 1, lambda path, note: write_bytes(path, json.dumps(note).encode()))
    resources = Resources(MEMORY, 1, folder)
    checking, _ = timed(lambda: check_shard(subject, resources, notes, 0))
    concluding, outcome = timed(lambda: check(subject, resources, notes))
    if outcome.verified != is_right:
        raise SystemExit("The check gave the wrong answer.")
    return checking, concluding, outcome


def time_system(system, bits, side):
    with temporary_store() as store:
        expression = Expression.of(*(put(store, random_matrix(side, system, bits)) for _ in range(2)), system)
        gemm, product = timed(lambda: compute_product(make_plan(expression, MEMORY), store, threads=1))
        subject = Subject(expression, product.tensor)
        return gemm, time_check(subject)[0], time_check(replace(subject, method="probabilistic"))[0]


def systems_table(shrink):
    print("## Every number system\n")
    print(
        "| Numbers | Side | Replay, GOP/s | Replay ÷ gemm | Probabilistic ÷ replay |\n" + "| --- " * 5 + "|"
    )
    for name, system, bits, side in SYSTEMS:
        time_system(system, bits, 128)  # Compiles the code.
        side //= shrink
        gemm, replay, test = time_system(system, bits, side)
        print(
            f"| {name} | {side} | {2e-9 * side**3 / replay:.3g} | {replay / gemm:.2f} | {test / replay:.2f} |"
        )


def whole_table(shrink):
    """From arrays to an array, with the default budget. Each time is the best of three, taken in turn."""
    print("\n## `multiply` with exact replay, over `matmul`\n")
    print("| Numbers | Side | `matmul`, seconds | `multiply`, seconds | Ratio |\n" + "| --- " * 5 + "|")
    for modulus, side in ((None, 4096), ("65521", 4096), ("2^61-1", 2048)):
        system, side = number_system(modulus=modulus), side // shrink
        a, b = (random_matrix(side, system, 0 if modulus else 32) for _ in range(2))
        calls = [
            partial(call, a, b, modulus=modulus, threads=1)
            for call in (tilewright.matmul, tilewright.multiply)
        ]
        name = f"modulo {modulus}" if modulus else "int32"
        plain, checked = np.min([[timed(call)[0] for call in calls] for _ in range(3)], axis=0)
        print(f"| {name} | {side} | {plain:.2f} | {checked:.2f} | {checked / plain:.2f} |")


def large_table(side):
    with temporary_store() as store:
        a, b = random_matrix(side, INT32, 32), random_matrix(side, INT32, 32)
        product = tilewright.matmul(a, b)
        subject = Subject(
            Expression.of(put(store, a), put(store, b)), put(store, product), claim_name="claim"
        )
        tested = replace(subject, method="probabilistic")
        times = {"Replay": time_check(subject)[0]}
        times["Reading and hashing the three matrices"], _ = timed(
            lambda: sum(len(piece) for tensor in subject.tensors for piece in tensor.pieces())
        )
        times["The probabilistic check"], times["Finding that it wrapped"], _ = time_check(tested)
        product[64:128, :64] -= tilewright.matmul(a[64:128, 32:96], b[32:96, :64])
        *parts, outcome = time_check(replace(tested, sums=put(store, product)), is_right=False)
        if outcome.diagnosis.get("terms") != [32, 96]:
            raise SystemExit("The diagnosis is wrong.")
        times["The check, `wrapped` and the diagnosis of a dropped tile"] = sum(parts)
        a, b = a >> 21, b >> 21
        tested = Subject(
            Expression.of(put(store, a), put(store, b)),
            put(store, tilewright.matmul(a, b)),
            method=tested.method,
        )
        times["Finding that 11-bit values, which no bound clears, did not wrap"] = time_check(tested)[1]
    replay, reading = list(times.values())[:2]
    print(
        f"\n## Full-range int32 at {side}³\n\n| Work | Seconds | ÷ replay | ÷ reading |\n"
        + "| --- " * 4
        + "|"
    )
    for name, seconds in times.items():
        print(f"| {name} | {seconds:.2f} | {seconds / replay:.3f} | {seconds / reading:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["systems", "whole", "large"])
    parser.add_argument("--shrink", type=int, default=1, help="divide every side by this")
    options = parser.parse_args()
    if options.only in (None, "systems"):
        systems_table(options.shrink)
    if options.only in (None, "whole"):
        whole_table(options.shrink)
    if options.only in (None, "large"):
        large_table(8192 // options.shrink)


if __name__ == "__main__":
    main()
