#!/usr/bin/env python3
"""Time the workflow's own costs beside plain peers: ingesting, nothing to do, small jobs, and a power."""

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
CAPACITY = 65536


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


def tight_list(seed: int) -> str:
    """A rectangle cut into 24 buffers, which fit its height with no byte to spare."""
    generator = random.Random(seed)
    boxes = [(0, 64, CAPACITY)]
    while len(boxes) < 24:
        lower, upper, size = boxes.pop(generator.randrange(len(boxes)))
        if upper - lower > 1 and generator.random() < 0.5:
            cut = generator.randrange(lower + 1, upper)
            boxes += [(lower, cut, size), (cut, upper, size)]
        else:
            cut = generator.randint(size // 4, size * 3 // 4)
            boxes += [(lower, upper, part) for part in (cut, size - cut) if part]
    return "id,lower,upper,size\n" + "".join(f"{n},{a},{b},{size}\n" for n, (a, b, size) in enumerate(boxes))


def seconds_to_place(files: dict[str, str], settings: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in files.items():
            (folder / file).write_text(text)
        configure(folder, {"chip": {"buffers": "tile-*", **settings}})
        taken = seconds(lambda: run(TILEWRIGHT, folder))
        rows = json.loads((folder / "results/summary.json").read_bytes())["jobs"]
    if [row["allocation"] for row in rows] != ["placed"] * len(files):
        sys.exit("not everything was placed")
    return taken


def many_jobs(case: str, files: dict[str, str], settings: dict[str, object]) -> None:
    first = dict([next(iter(files.items()))])
    one = median(seconds_to_place(first, settings) for _ in range(3))
    report(f"{len(files):,} {case}", seconds_to_place(files, settings), "one of them", one)


def power(folder: Path, repeats: int) -> None:
    np.save(folder / "a.npy", np.random.default_rng(0).integers(0, 2**61 - 1, (128, 128)))

    def command(*arguments: str) -> float:
        line = [sys.executable, "-m", "tilewright", *arguments, "--modulus", "2^61-1"]
        return median(seconds(lambda: run(line, folder)) for _ in range(2 * repeats + 1))

    ours, one = command("power", "a.npy", "1000"), command("multiply", "a.npy", "a.npy")
    report("`tilewright power`: 128×128 to the power 1,000, modulo 2^61 − 1", ours, "one product", one)


def report(case: str, ours: float, peer: str, theirs: float) -> None:
    print(f"| {case} | {ours:.2f} | {peer} | {theirs:.2f} | {ours / theirs:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Case | Ours, s | Peer | Peer, s | Ours / peer |\n| --- | --- | --- | --- | --- |")
    lists = {f"tile-{seed}.csv": tight_list(seed) for seed in range(300)}
    many_jobs("lists of 24 buffers with no byte to spare", lists, {"capacity": CAPACITY})
    dumps = {f"tile-{tile}.json": json.dumps(small_dump(tile)) for tile in range(1472)}
    many_jobs("dumps of 40 buffers", dumps, {})
    with tempfile.TemporaryDirectory() as folder:
        power(Path(folder), options.repeats)
        large_inputs(Path(folder), options.repeats)


if __name__ == "__main__":
    main()
