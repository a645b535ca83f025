#!/usr/bin/env python3
"""Time scoring, execution, placement and lowering of spatial programs, and check their results.

Each of our timings is CPU time in a fresh process with an empty code cache, after imports and file reading.
The peers run here too: pricing by dense NumPy arrays, and the same programs as C if there is a compiler.
"""

import argparse
import ctypes
import hashlib
import json
import math
import os
import resource
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from tilewright.formats.text import read_json
from tilewright.spatial.api import load_program, program_bytes, score, score_program
from tilewright.spatial.build.lower import lower_product, naive_product
from tilewright.spatial.build.tape_order import is_product, product_tape
from tilewright.spatial.optimize.place import place
from tilewright.spatial.program.model import BINARY32, make_program
from tilewright.spatial.program.nodes import Loop, Region, assign, at, compute, receive, repeat, send
from tilewright.spatial.run.execute import execute
from tilewright.spatial.run.tape import mnist_draw

REFERENCE = Path(__file__).resolve().parents[2] / "shared/spatial/reference"
ADAM, QDA, SGD, MEDIUM = "seed-adam-w32-e100-k8", "qda-small", "sgd-w32-e300", "medium-sgd-w512-e200"
LARGE = "generated, with strides"
# Recorded elsewhere, since upstream's scorer is not a package. The last is for a published program as large.
UPSTREAM_SECONDS = {ADAM: "0.3–0.6", MEDIUM: "6.5", LARGE: "676, in 89 GB"}
SHAPES = [(512, 512, 512), (1001, 999, 1003), (3, 56, 1048576), (64, 1048576, 64), (8192, 8192, 8192)]
C_EXPRESSIONS = {
    "copy": "{d}.u = {0}.u",
    "recv": "{d}.u = *in++",
    "send": "*out++ = {0}.u",
    "select": "{d}.u = {0}.u ? {1}.u : {2}.u",
    "lt": "{d}.u = {0}.f < {1}.f",
    "eq": "{d}.u = {0}.u == {1}.u",
    **{
        op: f"{{d}}.f = {{0}}.f {sign} {{1}}.f"
        for op, sign in zip(("add", "sub", "mul", "div"), "+-*/", strict=True)
    },
}


def require(holds, what):
    if not holds:
        raise SystemExit(f"wrong result: {what}")


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def fresh(function, *arguments):
    """Call a function of this file in a new process, with nothing compiled."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILEWRIGHT_CACHE"] = cache
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()


def print_table(title, header, rows):
    print(f"### {title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def strided_program(side=10_000):
    """Three hundred million words, all used and none cleared first, so initialization takes a real proof."""
    cells, total = side * side, at("s")

    def each_cell(*body):
        return repeat("i", side, repeat("j", side, *body))

    def add(term):
        return compute("add", total, total, term)

    column, diagonal = at("b", i=1, j=side), at("a", i=side + 1)
    recurrence = compute("sub", at("pairs", 3, i=2), at("pairs", 2, i=2), at("pairs", 1, i=2))
    body = [
        assign(total, 0),
        each_cell(receive(at("a", i=side, j=1))),
        each_cell(compute("copy", column, at("a", i=side, j=1))),
        repeat("i", cells // 2, receive(at("pairs", i=2))),
        assign(at("pairs", 1), 0),
        repeat("i", cells // 2 - 1, recurrence),
        repeat("i", side, compute("mul", diagonal, diagonal, total)),
        repeat("round", 1000, repeat("i", cells // 3, add(at("pairs", 1, i=3))), each_cell(add(column))),
        repeat(
            "i",
            side // 2 - 1,
            repeat(
                "j", side // 2 - 1, repeat("u", 3, repeat("v", 3, add(at("a", i=2 * side, j=2, u=side, v=1))))
            ),
        ),
        repeat("i", cells - 7, repeat("tap", 8, add(at("b", i=1, tap=1)))),
        send(total),
    ]
    regions = [Region("s", 1), Region("a", cells), Region("b", cells), Region("pairs", cells)]
    return json.loads(program_bytes(make_program(BINARY32, regions, body, {}, name=LARGE)))


def document_of(name):
    return strided_program() if name == LARGE else read_json(REFERENCE / f"programs/{name}.program.json.gz")


def our_score(name):
    seconds, result = timed(score, document_of(name))
    return seconds, peak_mib(), result.energy_fj - result.profile.tape_energy_fj, result.document()


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def dense_energy(document):
    """The energy of the accesses alone, from a table of every word's price. It validates nothing."""
    u, v = np.divmod(np.arange(128 * 128), 128)
    cells = np.sort(2 * (abs(u - 64) + abs(v - 63))[(u < 32) | (u > 95) | (v < 32) | (v > 95)]).astype(
        np.uint16
    )
    starts = list(accumulate((region["words"] for region in document["regions"]), initial=0))
    first = {region["name"]: start for region, start in zip(document["regions"], starts, strict=False)}
    tiles = sorted((abs(i - 125) + j, j, i) for i in range(250) for j in range(125))[
        : starts[-1] // 12287 + 1
    ]
    prices = np.concatenate([cells[row == 0 :] + np.uint16(256 * hops) for hops, row, _ in tiles])

    def price(operand, loops):
        strides = [operand["coefficients"].get(loop["loop"], 0) for loop in loops]
        counts = [loop["count"] if stride else 1 for loop, stride in zip(loops, strides, strict=True)]
        repeats = math.prod(loop["count"] for loop in loops) // math.prod(counts)
        start = first[operand["region"]] + operand["offset"]
        touched = np.lib.stride_tricks.as_strided(prices[start:], counts, [2 * stride for stride in strides])
        return repeats * int(touched.sum(dtype=np.int64))

    def total(body, loops):
        return sum(
            total(node["body"], [*loops, node])
            if "loop" in node
            else sum(price(each, loops) for each in [*node.get("src", []), node.get("dst")] if each)
            for node in body
        )

    return total(document["body"], [])


def dense_score(name):
    return *timed(dense_energy, document_of(name)), peak_mib()


def scoring_rows():
    for name in (ADAM, QDA, MEDIUM, LARGE):
        seconds, mib, energy, document = min(
            (fresh(our_score, name) for _ in range(1 if name == LARGE else 3)), key=lambda run: run[0]
        )
        peer_seconds, peer_energy, peer_mib = fresh(dense_score, name)
        require(energy == peer_energy, f"the energy of {name}")
        if name != LARGE:
            published = read_json(REFERENCE / f"programs/{name}.score.json")
            require(document.items() <= published.items(), f"the score of {name}")
        words = f"{document['program_scratch_words']:,}"
        peer = f"{peer_seconds:.3f}", peer_mib, f"{peer_seconds / seconds:.1f}×"
        yield name, words, f"{seconds:.3f}", mib, *peer, UPSTREAM_SECONDS.get(name, "")


def draw():
    return mnist_draw(REFERENCE / "mnist-train-3x3.npz", None, seed=20261201)[0]


def our_execution(name):
    program, tape = load_program(document_of(name)), draw()
    (first, result), (again, _) = timed(execute, program, tape), timed(execute, program, tape)
    return first, again, result.output


def c_source(program):
    names = {region.name: f"r{index}" for index, region in enumerate(program.regions)}

    def word(operand):
        terms = "".join(f" + {stride} * v_{variable}" for variable, stride in operand.coefficients)
        return f"{names[operand.region]}[{operand.offset}{terms}]"

    def statement(node):
        if isinstance(node, Loop):
            v, body = f"v_{node.variable}", "\n".join(map(statement, node.body))
            return f"for (long {v} = {node.start}; {v} < {node.start + node.count}; {v}++) {{ {body} }}"
        if node.op == "set":
            return f"{word(node.dst)}.u = {node.imm}u;"
        template = C_EXPRESSIONS[(node.predicate or "lt") if node.op == "cmp" else node.op]
        return template.format(*map(word, node.src), d=node.dst and word(node.dst)) + ";"

    arrays = ", ".join(f"{names[name]}[{words}]" for name, words in program.regions)
    body = "\n".join(map(statement, program.body))
    memory = f"static union {{ unsigned u; float f; }} {arrays};"
    return f"{memory}\nvoid run(unsigned *in, unsigned *out) {{ {body} }}"


def c_execution(name):
    program, tape = load_program(document_of(name)), draw()
    output = np.empty(program.output_words, np.uint32)
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-O2", "-march=native", "-ffp-contract=off", "-shared", "-fPIC", "-xc", "-", "-o"]
        subprocess.run([*command, f"{folder}/program.so"], input=c_source(program).encode(), check=True)
        running, _ = timed(ctypes.CDLL(f"{folder}/program.so").run, tape.ctypes, output.ctypes)
    return running + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), running, output


def execution_rows():
    expected = read_json(REFERENCE / "mnist-executions.json")
    for name in (ADAM, SGD, QDA):
        first, again, output = fresh(our_execution, name)
        digest = hashlib.sha256(output.astype("<i8")).hexdigest()
        require(digest == expected[name][0]["predictions_int64_sha256"], f"the predictions of {name}")
        peer = ["no compiler", "", ""]
        if shutil.which("cc"):
            c_first, c_again, c_output = fresh(c_execution, name)
            require(np.array_equal(output, c_output), f"{name} as C")
            peer = [f"{c_first:.2f}", f"{c_again:.2f}", f"{c_first / first:.1f}×"]
        yield name, f"{first:.2f}", f"{again:.2f}", *peer


def placement_rows():
    for name in (ADAM, SGD, QDA, MEDIUM):
        program = load_program(document_of(name))
        seconds, placement = timed(place, program)
        before, after = placement.energy_before_fj, placement.score.energy_fj
        placed = json.loads(program_bytes(placement.program))
        require(dense_energy(placed) + placement.score.profile.tape_energy_fj == after, f"placed {name}")
        bound = placement.score.profile.lower_bound_fj
        yield (
            name,
            f"{before:,}",
            f"{after:,}",
            f"{1 - after / before:.1%}",
            f"{after / bound:.2f}×",
            f"{seconds:.2f}",
        )


def lower_score_and_place(shape):
    program = lower_product(*shape)
    score_program(program)
    return place(program)


def our_lowering(shape):
    m, k, n = shape
    seconds, placement = timed(lower_score_and_place, shape)
    floor = 6 * 64 * m * k * n + placement.score.profile.tape_energy_fj
    plain = place(naive_product(*shape)).score.energy_fj
    running = ""
    if m * k * n <= 1 << 30:
        random = np.random.default_rng(0)
        left, right = (random.integers(-(2**31), 2**31, size, np.int32) for size in ((m, k), (k, n)))
        program = placement.program
        taken, result = timed(lambda: execute(program, product_tape(program, left, right)))
        require(is_product(program, [result.output], left @ right), f"the product {shape}")
        running = f"{taken:.2f}"
    ratios = f"{placement.score.energy_fj / floor:.3f}×", f"{plain / floor:.3f}×"
    return "×".join(map(str, shape)), *ratios, f"{seconds:.2f}", running


PARTS = {
    "score": (
        "Scoring: validation, energy, cycles, profile and hashes",
        [
            "Program",
            "Words",
            "Seconds",
            "Peak MiB",
            "Dense NumPy, energy only: seconds",
            "Its MiB",
            "Its time over ours",
            "Upstream, recorded: seconds",
        ],
        scoring_rows,
    ),
    "execute": (
        "Executing one MNIST draw",
        [
            "Program",
            "Seconds with compiling",
            "Next draw",
            "C at -O2 with compiling",
            "C, next draw",
            "C's time over ours",
        ],
        execution_rows,
    ),
    "place": (
        "Placing",
        ["Program", "fJ before", "fJ after", "Saving", "Over the bound", "Seconds"],
        placement_rows,
    ),
    "lower": (
        "Lowering: placed energy over the floor of six 64 fJ accesses per multiply-add, plus the tape",
        [
            "M×K×N",
            "Blocked",
            "Plain loop",
            "Seconds to lower, score and place",
            "Seconds to build the tape and run",
        ],
        lambda: (fresh(our_lowering, shape) for shape in SHAPES),
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="run one part instead of all")
    only = parser.parse_args().only
    if not REFERENCE.is_dir():
        parser.error("the reference data in ../shared is absent")
    for part, (title, header, rows) in PARTS.items():
        if only in (None, part):
            print_table(title, header, rows())


if __name__ == "__main__":
    main()
