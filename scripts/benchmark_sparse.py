#!/usr/bin/env python3
"""Prints the table of docs/benchmarks/sparse.md: whole commands, from files to a checked file, against SciPy.

Give some words of a case's name to run only that case.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

SIDE = 200_000
# SciPy takes the files' own int32 in every case, and checks nothing.
PEER = """
import sys
import numpy as np
from scipy import sparse
left, right = (np.load(name) if name.endswith(".npy") else sparse.load_npz(name) for name in sys.argv[1:])
product = sparse.csr_array(left @ right)
product.sort_indices()
sparse.save_npz("peer.npz", product, compressed=False)
"""
# A process inherits the peak memory of the one that starts it, so a small one does that.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
# The operands, the budget in MiB, and further options.
CASES = {
    "Graph squared": ("graph.npz", "graph.npz", 256, "--check probabilistic"),
    "Graph squared, exact replay": ("graph.npz", "graph.npz", 256, ""),
    "Graph squared, least budget": ("graph.npz", "graph.npz", 16, "--check probabilistic"),
    "Residues modulo 2^31 − 1 squared": ("words.npz", "words.npz", 256, "--modulus 2^31-1"),
    "Residues modulo 2^61 − 1 squared": ("words.npz", "words.npz", 256, "--modulus 2^61-1"),
    "Graph × 32 dense columns": ("graph.npz", "dense.npy", 256, "--check probabilistic"),
    "Cells × genes, XᵀX": ("genes.npz", "cells.npz", 256, "--check probabilistic"),
}


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def random_rows(random, shape, per_row, greatest):
    count = shape[0] * per_row
    rows = np.repeat(np.arange(shape[0], dtype=np.int32), per_row)
    values = random.integers(1, greatest, count, np.int32)
    return sparse.csr_array((values, (rows, random.integers(0, shape[1], count, np.int32))), shape)


def write_inputs(folder):
    random = np.random.default_rng(0)
    cells = random_rows(random, (20_000, 2_000), 100, 20)
    matrices = {
        "graph": random_rows(random, (SIDE, SIDE), 10, 100),
        "words": random_rows(random, (SIDE, SIDE), 10, 2**30),
        "cells": cells,
        "genes": cells.T.tocsr(),
        "one": sparse.csr_array([[1]]),
    }
    for name, matrix in matrices.items():
        sparse.save_npz(folder / name, matrix, compressed=False)
    np.save(folder / "dense.npy", random.integers(-100, 100, (SIDE, 32), np.int32))


def measure(folder, *arguments):
    """Seconds, CPU seconds and peak MiB."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *arguments]
    return [*map(float, subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout.split())]


def multiply(folder, left, right, memory, options):
    arguments = f"{left} {right} --output ours.npz --memory {memory}MiB --threads 1 {options}"
    return measure(folder, "-m", "tilewright", "multiply", *arguments.split())


def main():
    row(
        "Case",
        "Entries",
        "Time",
        "Time / SciPy",
        "CPU / SciPy",
        "Memory above base",
        "Budget",
        "SciPy's memory",
    )
    row("---", *["---:"] * 7)
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        base = multiply(folder, "one.npz", "one.npz", 16, "")[2]
        for case, (left, right, memory, options) in CASES.items():
            if " ".join(sys.argv[1:]) not in case:
                continue
            theirs = measure(folder, "-c", PEER, left, right)
            ours = multiply(folder, left, right, memory, options)
            found = sparse.load_npz(folder / "ours.npz")
            assert "--modulus" in options or not (found != sparse.load_npz(folder / "peer.npz")).nnz
            ratios = (f"{ours[index] / theirs[index]:.1f}" for index in (0, 1))
            sizes = (f"{size:,.0f} MiB" for size in (ours[2] - base, memory, theirs[2]))
            row(case, f"{found.nnz:,}", f"{ours[0]:.1f} s", *ratios, *sizes)


if __name__ == "__main__":
    main()
