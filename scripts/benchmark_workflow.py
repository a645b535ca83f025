#!/usr/bin/env python3
"""Time the workflow's own costs beside plain peers: ingesting, nothing to do, and many small jobs."""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
from blake3 import blake3

SNAKEMAKE = [sys.executable, "-m", "snakemake", "--cores", "2"]
TILEWRIGHT = [*SNAKEMAKE, "--snakefile", str(Path(__file__).resolve().parents[1] / "Snakefile")]
SIDE = 16384


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def run(command: list[str], folder: Path, expect: str = "") -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode or expect not in done.stderr:
        sys.exit(done.stderr)


def configure(folder: Path, jobs: dict[str, object]) -> None:
    (folder / "config").mkdir(exist_ok=True)
    (folder / "config/config.yaml").write_text(json.dumps({"jobs": jobs}))


def stage_seconds(folder: Path, stage: str) -> float:
    logs = folder.glob(f"results/*/logs/{stage}.metrics.json")
    return sum(json.loads(log.read_bytes())["seconds"] for log in logs)


def hash_and_copy(folder: Path) -> None:
    for name in ("a", "b"):
        hasher = blake3()
        with (folder / f"{name}.npy").open("rb") as source, (folder / f"{name}.copy").open("wb") as copy:
            while piece := source.read(1 << 20):
                hasher.update(piece)
                copy.write(piece)


def large_inputs(folder: Path, repeats: int) -> None:
    for seed, name in enumerate(("a", "b")):
        np.save(folder / name, np.random.default_rng(seed).integers(-(2**31), 2**31, (SIDE, SIDE), np.int32))
    configure(folder, {"large": {"left": "a.npy", "right": "b.npy", "until": "manifest"}})
    ours, plain = [], []
    for _ in range(repeats):
        shutil.rmtree(folder / "results", ignore_errors=True)
        subprocess.run("sync")
        run(TILEWRIGHT, folder)
        ours.append(stage_seconds(folder, "manifest"))
        subprocess.run("sync")
        plain.append(seconds(lambda: hash_and_copy(folder)))
        for copy in folder.glob("*.copy"):
            copy.unlink()
    report("manifest stage, two 1 GiB `.npy` files", median(ours), "hash and copy", median(plain))

    (peer := folder / "peer").mkdir()
    (peer / "Snakefile").write_text('rule one:\n    output: "done"\n    shell: "touch done"\n')
    run(SNAKEMAKE, peer)
    subprocess.run("sync")
    ours, plain = [], []
    for _ in range(2 * repeats + 1):
        ours.append(seconds(lambda: run(TILEWRIGHT, folder, "Nothing to be done")))
        plain.append(seconds(lambda: run(SNAKEMAKE, peer, "Nothing to be done")))
    report("nothing to do, with those inputs", median(ours), "a one-rule workflow", median(plain))


def small_dump(tile: int) -> dict[str, object]:
    generator = random.Random(tile)
    requests = []
    for root in range(40):
        first = generator.randrange(1, 60)
        requests.append(
            {
                "bytes": generator.randrange(64, 20_000),
                "alignment": generator.choice([8, 32]),
                "class": generator.choice(["Ipu21Standard", "Ipu21Interleaved"]),
                "lifetime": {"first": first, "last": first + generator.randrange(10), "seen": True},
                "assignments": [[root, 0]],
                "conflicts": [],
                "region1_stride": None,
            }
        )
    return {"version": 1, "tile": tile, "ranges": [[475136, 949168]], "requests": requests}


def many_dumps(folder: Path, count: int) -> None:
    for tile in range(count):
        (folder / f"tile-{tile}.json").write_text(json.dumps(small_dump(tile)))
    configure(folder, {"chip": {"buffers": "tile-*.json"}})
    ours = seconds(lambda: run(TILEWRIGHT, folder))
    rows = json.loads((folder / "results/summary.json").read_bytes())["jobs"]
    if [row["allocation"] for row in rows] != ["placed"] * count:
        sys.exit("not every dump was placed")

    (peer := folder / "peer").mkdir()
    (peer / "Snakefile").write_text(
        f'rule all:\n    input: expand("{{n}}.done", n=range({2 * count}))\n'
        f'rule one:\n    output: "{{n}}.done"\n    shell: "\'{sys.executable}\' -c pass; touch {{output}}"\n'
    )
    plain = seconds(lambda: run([*SNAKEMAKE, "--scheduler", "greedy"], peer))
    report(
        f"{count} dumps of 40 buffers, solving included, for each",
        ours / count,
        "two empty Python jobs",
        plain / count,
    )


def report(case: str, ours: float, peer: str, theirs: float) -> None:
    print(f"| {case} | {ours:.2f} | {peer} | {theirs:.2f} | {ours / theirs:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--dumps", type=int, default=200)
    options = parser.parse_args()
    print("| Case | Ours, s | Peer | Peer, s | Ours / peer |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        large_inputs(Path(folder), options.repeats)
    with tempfile.TemporaryDirectory() as folder:
        many_dumps(Path(folder), options.dumps)


if __name__ == "__main__":
    main()
