#!/usr/bin/env python3
"""Time the allocator on the reference problems, beside first fit and a plain CP-SAT model.

Times are CPU seconds on one core, from the file to the checked answer, with compiled code loaded. A new
process is timed by the clock.
"""

import argparse
import random
import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from ortools.sat.python import cp_model

from tilewright import allocate
from tilewright.allocator.api import check_file
from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.problem import Problem
from tilewright.allocator.solvers.greedy import first_pass
from tilewright.allocator.solvers.instance import Instance
from tilewright.allocator.solvers.limits import Clock, WorkLimit

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "tile" / "reference"
CAPACITY = 1_048_576
# MiniMalloc's CPU seconds, recorded on an AMD EPYC core and not measured here. It was stopped at 10 s on
# the two largest.
MINIMALLOC = {"A": 6.9, "B": 4.8, "C": 0.9, "D": 3.7, "E": 5.0, "F": 8.5, "G": 1.7, "H": 2.9}
MINIMALLOC_LARGE = {"G_1": "1.8", "resnet50": "0.4", "pangu_2.6B": "> 10", "S_1": "> 10"}
# The published shortfall of each set of tiles.
TILES = {
    "seed-tile-92.json": 8272,
    "ipu/fragmented.json": None,
    "ipu/overcapacity.json": 40536,
    "lanes/lanes8-*": None,
    "lanes/lanes9-*": None,
}


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def greedy_height(problem: Problem) -> int:
    return problem.height(first_pass(Instance(problem.with_capacity(None)), WorkLimit(Clock(600))))


def plain_cpsat(problem: Problem, seconds: float) -> int:
    """One rectangle a buffer, in units of the sizes' common factor, and an element edge for each conflict."""
    instance, program = Instance(problem), cp_model.CpModel()
    granularity, starts, ends, lives, spans = instance.granularity, [], [], [], []
    for buffer, zones in zip(problem.buffers, instance.zones, strict=True):
        step, size = max(buffer.alignment, granularity), buffer.size // granularity
        domain = cp_model.Domain.from_intervals(
            [[zone.lowest // step, zone.highest // step] for zone in zones]
        )
        starts.append(program.new_int_var_from_domain(domain, "") * (step // granularity))
        ends.append(starts[-1] + size)
        spans.append(program.new_fixed_size_interval_var(starts[-1], size, ""))
        lives.append(program.new_fixed_size_interval_var(buffer.lower, buffer.upper - buffer.lower, ""))
    program.add_no_overlap_2d(lives, spans)
    for one, other in problem.conflicts:
        boundary, (small, large) = problem.tile.region_boundary, problem.tile.element_bytes
        edges = [*range(0, boundary, small), *range(boundary, problem.capacity + large, large)]
        edge = program.new_int_var_from_domain(
            cp_model.Domain.from_values([at // granularity for at in edges]), ""
        )
        below = program.new_bool_var("")
        for low, high, holds in ((one, other, below), (other, one, ~below)):
            program.add(ends[low] <= edge).only_enforce_if(holds)
            program.add(edge <= starts[high]).only_enforce_if(holds)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_time_in_seconds = seconds
    return solver.solve(program)


def cold_seconds(path: Path, capacity: int | None) -> list[float]:
    """The same allocation in a new process, from Python and as a command."""
    code = f"import tilewright; tilewright.allocate({str(path)!r}, {capacity})"
    command = ["-m", "tilewright", "allocate", path, *(["--capacity", str(capacity)] if capacity else [])]
    seconds = []
    for arguments in (["-c", code], command):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        seconds.append(time.perf_counter() - start)
    return seconds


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


COLD_COLUMNS = ("New process: Python, s", "New process: command, s")


def decided(path: Path, capacity: int | None, shortfall: int | None = None) -> float:
    result, seconds = timed(allocate, path, capacity)
    require(result.status == ("infeasible" if shortfall else "placed"), path)
    require(result.shortfall_bytes == shortfall, path)
    require(shortfall is not None or not check_file(read_buffers(path, capacity), result.addresses), path)
    return seconds


def peer(path: Path, capacity: int | None, limit: float, feasible: bool = True) -> tuple[bool, float]:
    """Whether plain CP-SAT decides the problem, and its seconds."""
    status, seconds = timed(plain_cpsat, read_buffers(path, capacity).problem, limit)
    require(status in (cp_model.UNKNOWN, cp_model.OPTIMAL if feasible else cp_model.INFEASIBLE), "CP-SAT")
    return status != cp_model.UNKNOWN, seconds


def ratio(finished: bool, theirs: float, ours: float) -> str:
    return f"{'' if finished else '> '}{theirs / ours:.1f}"


def minimalloc(limit: float) -> None:
    columns = ("Ours, s", *COLD_COLUMNS, "MiniMalloc (recorded), s", "CP-SAT ÷ ours")
    heading("MiniMalloc's hard cases", "Problem", *columns)
    table = []
    for name, recorded in MINIMALLOC.items():
        path = REFERENCE / f"minimalloc/{name}.{CAPACITY}.csv"
        table.append([ours := decided(path, CAPACITY), *cold_seconds(path, CAPACITY), recorded])
        row(name, *table[-1], ratio(*peer(path, CAPACITY, limit), ours))
    row("all", *map(sum, zip(*table, strict=True)), "")


def tiles(limit: float) -> None:
    columns = ("Ours, s", "Decided by CP-SAT", "CP-SAT ÷ ours")
    heading("Tiles (ours includes the proof and the repairs)", "Problems", *columns)
    for pattern, shortfall in TILES.items():
        paths = sorted(REFERENCE.glob(pattern))
        ours = sum(decided(path, None, shortfall) for path in paths)
        finished, theirs = zip(*(peer(path, None, limit, not shortfall) for path in paths), strict=True)
        row(f"`{pattern}`", ours, f"{sum(finished)} of {len(paths)}", ratio(all(finished), sum(theirs), ours))


def memories(_: float) -> None:
    columns = ("Buffers", "Ours, s", "Ours over the bound", "First fit over the bound")
    heading("A fast memory of half the peak, and a slow one at ten times the cost", "Problem", *columns)
    for name in ("minimalloc/A.1048576", "large/G_1", "large/resnet50", "large/pangu_2.6B"):
        path = REFERENCE / f"{name}.csv"
        peak = allocate(path, time_limit=0).peak.bytes
        two = [{"name": "fast", "capacity": peak // 2}, {"name": "slow", "capacity": 2 * peak, "cost": 10}]
        result, seconds = timed(partial(allocate, path, memories=two))
        costs = (result.cost, allocate(path, time_limit=0, memories=two).cost)
        row(
            path.stem,
            f"{result.buffer_count:,}",
            seconds,
            *(f"{cost / result.cost_bound - 1:.2%}" for cost in costs),
        )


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
    rng = random.Random(0)
    for count, long_lived in ((100_000, 0), (30_000, 0.3)):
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
    sets = {function.__name__: function for function in (minimalloc, tiles, memories, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=sets, help="run one set of problems")
    parser.add_argument("--peer-seconds", type=float, default=1, help="CP-SAT's limit a problem (default 1)")
    options = parser.parse_args()
    if not REFERENCE.is_dir():
        sys.exit(f"The reference problems are not in {REFERENCE}.")
    # Compile or load every kernel before anything is timed.
    allocate(REFERENCE / "large/pangu_2.6B.csv")
    allocate(REFERENCE / f"minimalloc/A.{CAPACITY}.csv", CAPACITY)
    for name in [options.only] if options.only else sets:
        sets[name](options.peer_seconds)


if __name__ == "__main__":
    main()
