#!/usr/bin/env python3
"""Times large products from files to a file, and prints Markdown tables. Run it on a quiet Linux machine."""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np

import tilewright

RANDOM = np.random.default_rng(0)
# M, K and N, where None makes the product X·Xᵀ, and the budget.
PRODUCTS = [((8192, 8192, 8192), "512MiB"), ((8192, 8192, None), "512MiB"), ((4096, 2048, 65536), "128MiB")]


def save_operands(rows, depth, columns):
    a = RANDOM.integers(-128, 128, (rows, depth), np.int8)
    b = RANDOM.integers(-128, 128, (depth, columns), np.int8) if columns else np.ascontiguousarray(a.T)
    np.save("a.npy", a)
    np.save("b.npy", b)
    os.sync()
    return a, b


def timed(work, *arguments, **options):
    start = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - start, result


def command(*arguments):
    return subprocess.run(["tilewright", *arguments], check=True, capture_output=True, text=True).stdout


def bytes_read():
    """It includes that of finished children. Tilewright maps no data file."""
    return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])


def against_matmul(runs):
    print("| int8, M×K×N | `memory` | `matmul`, s | `multiply`, s | ÷ `matmul` | GB read |")
    print("| --- | --- | --- | --- | --- | --- |")
    for (rows, depth, columns), memory in PRODUCTS:
        a, b = save_operands(rows, depth, columns)
        right = "b.npy" if columns else "{path: a.npy, transpose: true}"
        options = "--check", "probabilistic", "--threads", "1", "--memory", memory, "--output", "c.npy"
        times = []
        for _ in range(runs):
            alone, expected = timed(tilewright.matmul, a, b, threads=1)
            before = bytes_read()
            times.append((alone, timed(command, "multiply", "a.npy", right, *options)[0]))
            read = bytes_read() - before
            assert np.array_equal(np.load("c.npy", mmap_mode="r"), expected)
            Path("c.npy").unlink()
        alone, whole = np.min(times, axis=0)
        name = f"{rows}×{depth}×{columns or rows}" + ("" if columns else ", X·Xᵀ")
        print(f"| {name} | {memory} | {alone:.1f} | {whole:.1f} | {whole / alone:.2f} | {read / 1e9:.1f} |")


def unsharded_steps(runs):
    print("| int8, M×K×N | manifest, s | gemm, s | replay, s | report, s | All, s | The shards, s |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    job = {"left": "a.npy", "right": "b.npy", "check": "probabilistic", "shards": 8, "result": "zarr"}
    for shape in (2, 2, 2), (16384, 2048, 16384):
        times = []
        for _ in range(runs):
            with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
                save_operands(*shape)
                Path("config.json").write_text(json.dumps({"jobs": {"p": job | {"until": "replay"}}}))
                command("run", "--cores", "2", "--configfile", "config.json")
                steps = {
                    path.name.removesuffix(".metrics.json"): json.loads(path.read_text())["seconds"]
                    for path in Path("results").rglob("logs/*.metrics.json")
                }
                whole = [steps.pop(stage) for stage in ("manifest", "gemm", "replay", "report")]
                times.append([*whole, sum(whole), sum(steps.values())])
        cells = " | ".join(f"{seconds:.2f}" for seconds in np.min(times, axis=0))
        print(f"| {'×'.join(map(str, shape))} | {cells} |")


def plan_for_a_cluster(runs):
    x = "{fill: sequence, shape: [200000, 500000]%s}"
    options = "--memory", "8GiB", "--shards", "100", "--check", "probabilistic", "--output", "c.zarr"
    arguments = "plan", x % "", x % ", transpose: true", *options, "--json"
    seconds, answer = min(timed(command, *arguments) for _ in range(runs))
    cost = json.loads(answer)
    print("| TB read | TB written | Files | Core-hours | Planned in, s |\n| --- | --- | --- | --- | --- |")
    figures = cost["bytes_read"] / 1e12, cost["bytes_written"] / 1e12, cost["files"], cost["core_hours"]
    print("| {:.2f} | {:.2f} | {:,} | {:.0f} | {:.1f} |".format(*figures, seconds))


TABLES = {"matmul": against_matmul, "steps": unsharded_steps, "plan": plan_for_a_cluster}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TABLES)
    parser.add_argument("--runs", type=int, default=3, help="the best of so many counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in [options.only] if options.only else TABLES:
            TABLES[name](options.runs)
            print(flush=True)


if __name__ == "__main__":
    main()
