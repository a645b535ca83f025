#!/usr/bin/env python3
"""Optimize the published programs and other learners, beside ordering their regions alone.

Each time is the CPU time of a whole command, start-up and checks included, with the code cache warm.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tilewright.files import write_bytes
from tilewright.spatial.api import program_bytes
from tilewright.spatial.build.lower import naive_product
from tilewright.spatial.build.mlp import MlpSettings, build_mlp

REFERENCE = Path(__file__).resolve().parents[2] / "shared/spatial/reference"
PROGRAMS = REFERENCE / "programs"
PUBLISHED = ["qda-small", "seed-adam-w32-e100-k8", "medium-sgd-w512-e200"]
LARGE = ["pca-qda.json.gz", "cg-pair.json.gz", "nearest-200.json", "nearest-10000.json"]
GENERATED = {
    "SGD, 784 features, width 37, batch 20": lambda: build_mlp(
        MlpSettings("sgd", features=784, width=37, batch=20)
    ),
    "Adam, 49 features, width 100, batch 50": lambda: build_mlp(
        MlpSettings("adam", features=49, width=100, batch=50)
    ),
    "plain 200³ product": lambda: naive_product(200, 200, 200),
}


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(command, program):
    started = cpu_seconds()
    call = [Path(sys.executable).with_name("tilewright"), command, program, "--json"]
    printed = subprocess.run(call, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(printed) | {"seconds": cpu_seconds() - started}


def table(title, header, rows):
    print(f"\n## {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")


def energy_row(name, placed, optimized):
    after = optimized["energy_after_fj"]
    return [
        name,
        *(f"{energy:,}" for energy in (optimized["energy_before_fj"], placed["energy_after_fj"], after)),
        f"{after / placed['energy_after_fj']:.3f}",
        f"{after / placed['energy_bound_fj']:.2f}",
        f"{optimized['cycles_after'] / optimized['cycles_before']:.3f}",
    ]


def savings_row(name, _, optimized):
    return [
        name,
        *(f"{each['saving_fj'] / optimized['energy_before_fj']:.2%}" for each in optimized["passes"]),
    ]


def check_row(name, placed, optimized):
    execution = optimized["execution"]
    return [
        name,
        optimized["proof"]["method"] or f"none; {optimized['evidence']} evidence",
        f"{execution['instructions']:,}" + (", shortened" if execution["shortened"] else ", all"),
        f"{optimized['initialization_proof_visits']:,} of {optimized['initialization_proof_limit']:,}",
        f"{optimized['seconds']:.1f}",
        f"{optimized['seconds'] / placed['seconds']:.0f}×",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--large", action="store_true", help="add the programs of record size, which take long"
    )
    large = LARGE if parser.parse_args().large else []
    run("optimize", PROGRAMS / "echo.program.json")
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: PROGRAMS / f"{name}.program.json.gz" for name in PUBLISHED}
        for index, (name, build) in enumerate(GENERATED.items()):
            paths[name] = Path(folder, f"{index}.json")
            write_bytes(paths[name], program_bytes(build()))
        paths |= {name.partition(".")[0]: REFERENCE / "large" / name for name in large}
        results = [(name, run("allocate", path), run("optimize", path)) for name, path in paths.items()]
    passes = [f"`{each['name']}`" for each in results[0][2]["passes"]]
    energies = [
        "fJ as given",
        "Regions ordered",
        "Optimized",
        "Over ordered",
        "Over the bound",
        "Cycles over given",
    ]
    checks = ["Proof", "Instructions per tape", "Upstream's visits", "CPU seconds", "Over `allocate`'s"]
    for title, header, make_row in (
        ("Energy", energies, energy_row),
        ("Saved by each pass, of the energy as given", passes, savings_row),
        ("Checks and time", checks, check_row),
    ):
        table(title, ["Program", *header], [make_row(*result) for result in results])


if __name__ == "__main__":
    main()
