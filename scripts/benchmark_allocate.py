#!/usr/bin/env python3
"""Time the allocator on the reference problems, beside first fit and a plain CP-SAT model.

Times are CPU seconds on one core, from the file to the checked answer, with compiled code loaded.
"""

import argparse
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

from ortools.sat.python import cp_model

from tilewright import allocate
from tilewright.allocator.api import check_file
from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.problem import Problem
from tilewright.allocator.solvers.greedy import first_pass
from tilewright.allocator.solvers.model import Model
from tilewright.allocator.solvers.quota import Clock, Quota

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "tile" / "reference"
CAPACITY = 1_048_576
# MiniMalloc's CPU seconds, recorded on an AMD EPYC core and not measured here. It was stopped at 10 s on
# the two largest.
MINIMALLOC = {"A": 6.9, "B": 4.8, "C": 0.9, "D": 3.7, "E": 5.0, "F": 8.5, "G": 1.7, "H": 2.9}
MINIMALLOC_LARGE = {"G_1": "1.8", "resnet50": "0.4", "pangu_2.6B": "> 10", "S_1": "> 10"}
SHORTFALLS = {"seed-tile-92.json": 8272, "ipu/fragmented.json": None, "ipu/overcapacity.json": 40536}


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def greedy_height(problem: Problem) -> int:
    return problem.height(first_pass(Model(problem.with_capacity(None)), Quota(Clock(600))))


def plain_cpsat(problem: Problem, seconds: float) -> int:
    """One rectangle a buffer, in units of the sizes' common factor, and an element edge for each conflict."""
    model, program = Model(problem), cp_model.CpModel()
    grain, starts, ends, lives, spans = model.grain, [], [], [], []
    for buffer, zones in zip(problem.buffers, model.zones, strict=True):
        step, size = max(buffer.alignment, grain), buffer.size // grain
        domain = cp_model.Domain.from_intervals(
            [[zone.lowest // step, zone.highest // step] for zone in zones]
        )
        starts.append(program.new_int_var_from_domain(domain, "") * (step // grain))
        ends.append(starts[-1] + size)
        spans.append(program.new_fixed_size_interval_var(starts[-1], size, ""))
        lives.append(program.new_fixed_size_interval_var(buffer.lower, buffer.upper - buffer.lower, ""))
    program.add_no_overlap_2d(lives, spans)
    for one, other in problem.conflicts:
        boundary, (small, large) = problem.tile.region_boundary, problem.tile.element_bytes
        edges = [*range(0, boundary, small), *range(boundary, problem.capacity + large, large)]
        edge = program.new_int_var_from_domain(cp_model.Domain.from_values([at // grain for at in edges]), "")
        below = program.new_bool_var("")
        for low, high, holds in ((one, other, below), (other, one, ~below)):
            program.add(ends[low] <= edge).only_enforce_if(holds)
            program.add(edge <= starts[high]).only_enforce_if(holds)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_time_in_seconds = seconds
    return solver.solve(program)


def cold_seconds(path: Path, capacity: int | None) -> float:
    """The same allocation in a new process, which pays for imports and for loading compiled code."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    code = f"import tilewright; tilewright.allocate({str(path)!r}, {capacity})"
    subprocess.run([sys.executable, "-c", code], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def require(condition: bool, what: object) -> None:
    if not condition:
        sys.exit(f"Wrong result: {what}")


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row("---", *["---:"] * (len(columns) - 1))


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


VERDICT_COLUMNS = (
    "Problem",
    "Verdict",
    "Ours, s",
    "In a new process, s",
    "First fit",
    "CP-SAT, s",
    "CP-SAT ÷ ours",
)


def verdict_cells(path: Path, capacity: int | None, shortfall: int | None, peer_seconds: float) -> list:
    result, seconds = timed(allocate, path, capacity)
    require(result.status == ("infeasible" if shortfall else "placed"), path)
    require(result.shortfall_bytes == shortfall, path)
    require(shortfall is not None or not check_file(read_buffers(path, capacity), result.addresses), path)
    problem = read_buffers(path, capacity).problem
    status, theirs = timed(plain_cpsat, problem, peer_seconds)
    require(status in (cp_model.UNKNOWN, cp_model.INFEASIBLE if shortfall else cp_model.OPTIMAL), "CP-SAT")
    over = "> " if status == cp_model.UNKNOWN else ""
    greedy = "fits" if greedy_height(problem) <= problem.capacity else "fails"
    peers = [greedy, f"{over}{theirs:.2f}", f"{over}{theirs / seconds:.1f}"]
    return [path.stem, result.status, seconds, cold_seconds(path, capacity), *peers]


def minimalloc(peer_seconds: float) -> None:
    heading("MiniMalloc's hard cases", *VERDICT_COLUMNS, "MiniMalloc (recorded), s", "MiniMalloc ÷ ours")
    ours = cold = 0.0
    for name, recorded in MINIMALLOC.items():
        cells = verdict_cells(REFERENCE / f"minimalloc/{name}.{CAPACITY}.csv", CAPACITY, None, peer_seconds)
        ours, cold = ours + cells[2], cold + cells[3]
        row(*cells, recorded, round(recorded / cells[2]))
    recorded = sum(MINIMALLOC.values())
    row("all", "", ours, cold, "", "", "", recorded, round(recorded / ours))


def lanes(peer_seconds: float) -> None:
    heading("Synthetic tiles", *VERDICT_COLUMNS)
    for path in sorted(REFERENCE.glob("lanes/*.json")):
        row(*verdict_cells(path, None, None, peer_seconds))


def dumps(peer_seconds: float) -> None:
    heading("Real tiles (ours includes the proof and the repairs)", *VERDICT_COLUMNS)
    for name, shortfall in SHORTFALLS.items():
        row(*verdict_cells(REFERENCE / name, None, shortfall, peer_seconds))


def height_cells(source) -> list:
    result, seconds = timed(allocate, source)
    require(not check_file(read_buffers(source), result.addresses), "a large placement")
    heights = (result.height, greedy_height(read_buffers(source).problem))
    return [
        f"{result.buffer_count:,}",
        seconds,
        *(f"{height / result.lower_bound - 1:.3%}" for height in heights),
    ]


def large(_: float) -> None:
    columns = ("Buffers", "Ours, s", "Ours over the peak", "First fit over the peak")
    heading("Large problems without a capacity", "Problem", *columns, "MiniMalloc (recorded), s")
    for name, recorded in MINIMALLOC_LARGE.items():
        row(name, *height_cells(REFERENCE / f"large/{name}.csv"), recorded)
    rng, count = random.Random(0), 100_000
    for long_lived in (0, 0.3):
        rows = []
        for number in range(count):
            length = rng.randint(1, count if rng.random() < long_lived else 40)
            lower, size = rng.randint(0, count - length), int(2 ** rng.uniform(4, 20))
            rows.append({"id": number, "lower": lower, "upper": lower + length, "size": size})
        row(f"random, {long_lived:.0%} long-lived", *height_cells(rows), "")
    print(
        f"\nPeak memory of this whole run: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB."
    )


def main() -> None:
    sets = {function.__name__: function for function in (minimalloc, lanes, dumps, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=sets, help="run one set of problems")
    parser.add_argument("--peer-seconds", type=float, default=8, help="CP-SAT's limit a problem (default 8)")
    options = parser.parse_args()
    if not REFERENCE.is_dir():
        sys.exit(f"The reference problems are not in {REFERENCE}.")
    # Compile or load every kernel before anything is timed.
    allocate(REFERENCE / "large/pangu_2.6B.csv")
    for name in [options.only] if options.only else sets:
        sets[name](options.peer_seconds)


if __name__ == "__main__":
    main()
