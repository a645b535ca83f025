#!/usr/bin/env python3
"""Score the many-core programs that Tilewright writes, and time the scorer beside a plain simulator."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tilewright.spatial.api import place_program, program_bytes, score_program
from tilewright.spatial.build.lower import lower_product
from tilewright.spatial.build.mlp import MlpSettings, build_mlp
from tilewright.spatial.build.parallel_mlp import build_parallel_mlp
from tilewright.spatial.build.parallel_product import lower_parallel

ROOT = Path(__file__).resolve().parents[1]
ADAM = MlpSettings(sqrt_steps=8)
MEDIUM = MlpSettings("sgd", features=81, width=512, epochs=200, train=10_000, test=10_000, rate=0.1)
WORKLOADS = {
    "512³ product": ((512, 512, 512), [1, 4, 16, 64, 256, 1024]),
    "1001×999×1003 product": ((1001, 999, 1003), [1, 256]),
    "Adam learner of the demo": (ADAM, [1, 2, 8, 32]),
    "Medium SGD learner": (MEDIUM, [1, 64]),
}


def write(workload, cores):
    if isinstance(workload, MlpSettings):
        return build_mlp(workload) if cores == 1 else build_parallel_mlp(workload, cores)
    return lower_product(*workload) if cores == 1 else lower_parallel(*workload, cores)


def print_table(title, header, rows):
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def score_rows():
    for name, (workload, counts) in WORKLOADS.items():
        serial = place_program(write(workload, 1)).score
        for cores in counts:
            score = serial if cores == 1 else score_program(write(workload, cores))
            ratios = f"{score.energy_fj / serial.energy_fj:.2f}×", f"{serial.cycles / score.cycles:.1f}×"
            yield (
                name,
                cores,
                getattr(score, "cores", 1),
                f"{score.energy_fj:,}",
                f"{score.cycles:,}",
                *ratios,
            )


def seconds_to_score(path, cache):
    command = [sys.executable, "-m", "tilewright", "score", "--json", str(path)]
    start = time.perf_counter()
    done = subprocess.run(
        command, env=os.environ | {"TILEWRIGHT_CACHE": cache}, capture_output=True, check=True
    )
    return time.perf_counter() - start, json.loads(done.stdout)


def timing_rows():
    sys.path.insert(0, str(ROOT / "tests"))
    from support.parallel_oracle import simulate

    with tempfile.TemporaryDirectory() as folder:
        programs = {
            "48³ product, 16 cores": ((48, 48, 48), 16),
            "512³ product, 256 cores": ((512, 512, 512), 256),
            "Adam learner of the demo, 8 cores": (ADAM, 8),
            "Medium SGD learner, 64 cores": (MEDIUM, 64),
        }
        for index, (name, (workload, cores)) in enumerate(programs.items()):
            (path := Path(folder, f"{index}.json")).write_bytes(program_bytes(write(workload, cores)))
            (cold, score), (warm, _) = (seconds_to_score(path, f"{folder}/cache{index}") for _ in range(2))
            plain = ""
            if index == 0:
                start = time.perf_counter()
                if simulate(json.loads(path.read_bytes()))[:2] != (score["energy_fj"], score["cycles"]):
                    raise SystemExit(f"wrong result: {name}")
                plain = f"{time.perf_counter() - start:.1f}"
            instructions = f"{score['total_executed_instructions']:,}"
            yield name, f"{path.stat().st_size:,}", instructions, f"{cold:.1f}", f"{warm:.1f}", plain


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    header = ["Program", "`chip_cores`", "Cores used", "fJ", "Cycles", "Energy over one core's", "Speed-up"]
    print_table("Written programs, once placed", header, score_rows())
    header = ["Program", "Bytes", "Instructions", "Seconds, empty code cache", "Seconds", "Plain simulator"]
    print_table("Checking and scoring", header, timing_rows())


if __name__ == "__main__":
    main()
