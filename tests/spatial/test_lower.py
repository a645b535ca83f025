import json
import tracemalloc
from dataclasses import replace
from itertools import product
from random import Random

import numpy as np
import pytest
from support import spatial_oracle as oracle

from tilewright import schemas
from tilewright.errors import TilewrightError
from tilewright.spatial.api import load_program, program_bytes, score_program
from tilewright.spatial.build import tape_order
from tilewright.spatial.build.blocking import Blocking, region_loads
from tilewright.spatial.build.lower import (
    TooLargeError,
    lower_product,
    lower_with,
    naive_product,
)
from tilewright.spatial.build.tape_order import is_product, product_tape
from tilewright.spatial.optimize.place import place
from tilewright.spatial.run import bytecode
from tilewright.spatial.run.execute import execute, stream


def operands(m, k, n):
    random = np.random.default_rng([m, k, n])
    return (random.integers(-(2**31), 2**31, shape, np.int32) for shape in ((m, k), (k, n)))


def assert_multiplies(program, m, k, n):
    program = load_program(json.loads(program_bytes(program)))
    left, right = operands(m, k, n)
    assert (program.input_words, program.output_words) == (m * k + k * n, m * n)
    output = execute(program, product_tape(program, left, right)).output
    assert is_product(program, [output], left @ right)


@pytest.mark.parametrize("lower", [lower_product, naive_product])
def test_every_tiny_shape(lower):
    for shape in product([0, 1, 2, 5], repeat=3):
        assert_multiplies(lower(*shape), *shape)


@pytest.mark.parametrize(
    "shape",
    [
        (211, 307, 199),
        (97, 101, 389),
        (3, 56, 70_001),
        (1, 4099, 1),
        (42, 7, 2464),
        (1009, 1, 997),
        (13, 20_011, 17),
        (1, 601, 607),
    ],
)
def test_placed_products_are_exact_and_no_dearer_than_the_plain_loop(shape):
    placement = place(lower_product(*shape))
    assert_multiplies(placement.program, *shape)
    assert placement.score.energy_fj <= place(naive_product(*shape)).score.energy_fj


def random_blocking(random, m, k, n):
    schedule = random.choice(["band", "sums"])
    columns = random.randint(1, min(m, n)) if schedule == "band" else min(m, n)
    stage_block = schedule == "band" and random.random() < 0.5
    rows = random.randint(1, max(m, n))
    return Blocking(schedule, rows, random.randint(1, k), columns, stage_block, random.random() < 0.5)


@pytest.mark.parametrize("seed", range(40))
def test_any_blocking_is_exact_and_costs_what_the_model_counts(seed):
    random = Random(seed)
    m, k, n = (random.randint(1, 14) for _ in range(3))
    blocking = random_blocking(random, m, k, n)
    program = lower_with(blocking, m, k, n)
    assert_multiplies(program, m, k, n)
    counted = {
        region.name: (region.words, region.accesses) for region in score_program(program).profile.regions
    }
    assert {"sums": (0, 0)} | counted == region_loads(max(m, n), k, min(m, n), blocking)


def in_stated_order(matrix, section):
    matrix = matrix.T if section["transposed"] else matrix
    height, width = section["block"]
    corners = product(range(0, matrix.shape[0], height), range(0, matrix.shape[1], width))
    return [int(value) % 2**32 for i, j in corners for value in matrix[i : i + height, j : j + width].flat]


@pytest.mark.parametrize("seed", range(10))
def test_the_metadata_is_enough_to_use_the_program(seed):
    random = Random(seed)
    m, k, n = (random.randint(2, 9) for _ in range(3))
    program = lower_with(random_blocking(random, m, k, n), m, k, n)
    document = json.loads(program_bytes(program))
    left, right = operands(m, k, n)
    stated = document["metadata"]["tape"]
    matrices = {"left": left, "right": right}
    tape = [
        word for section in stated["input"] for word in in_stated_order(matrices[section["matrix"]], section)
    ]
    assert product_tape(program, left, right).tolist() == tape
    assert oracle.interpret(document, tape)[0] == in_stated_order(left @ right, stated["output"])
    assert matrices[stated["input"][0]["matrix"]].size == min(left.size, right.size)


def test_512_cubed_is_near_the_floor():
    ours, plain = (place(lower(512, 512, 512)).score for lower in (lower_product, naive_product))
    floor = 6 * 64 * 512**3 + ours.profile.tape_energy_fj
    assert floor < ours.energy_fj < 1.12 * floor
    assert round(plain.energy_fj / floor, 2) == 2.61


def test_the_text_does_not_grow_with_the_sizes():
    for size in (509, 8192, 19_001):
        program = lower_product(size + 2, size, size - 2)
        assert program.work.nodes < 200
    assert lower_product(10**9, 500, 500).work.nodes < 200
    schemas.validate("program", json.loads(program_bytes(program)), "program")


def test_only_what_the_chip_cannot_hold_is_too_large():
    assert lower_product(1, 383_999_747, 1).words == 383_999_750
    assert lower_product(10**6, 1, 10**6).output_words == 10**12
    for shape in [(1, 383_999_748, 1), (20_000, 20_000, 20_000), (10**30, 10**30, 10**30)]:
        with pytest.raises(TooLargeError, match=r"smaller operand.*the chip has 383,999,750"):
            lower_product(*shape)
    with pytest.raises(TooLargeError, match="multiply-adds"):
        lower_product(10**12, 1000, 1000)
    with pytest.raises(TooLargeError, match="to work in"):
        naive_product(1, 200_000_000, 1)


def test_wrong_operands_and_foreign_programs_are_refused():
    program = lower_product(2, 3, 4)
    left, right = operands(2, 3, 4)
    with pytest.raises(TilewrightError, match="takes a right matrix of 3×4, not 4×3"):
        product_tape(program, left, right.T)
    output = execute(program, product_tape(program, left, right)).output
    assert not is_product(program, [output[:-1]], left @ right)
    assert not is_product(program, [output[::-1]], left @ right)
    stated = program.metadata["tape"]
    for tape in (None, stated | {"input": stated["input"][:1] * 2}, stated | {"output": {"block": [0, 0]}}):
        with pytest.raises(TilewrightError, match="does not state the tape order"):
            product_tape(replace(program, metadata={"tape": tape}), left, right)


@pytest.mark.parametrize("shape", [(1, 300_007, 1), (200_003, 1, 2), (2, 1, 200_003), (211, 307, 199)])
def test_a_streamed_product_holds_one_operand_and_neither_tape(monkeypatch, shape):
    monkeypatch.setattr(bytecode, "SLICE_INSTRUCTIONS", 5000)
    monkeypatch.setattr(tape_order, "_PIECE_WORDS", 1000)
    program = lower_product(*shape)
    matrices = dict(zip(("left", "right"), operands(*shape), strict=True))
    expected = matrices["left"] @ matrices["right"]

    def sends(matrix):
        tape = tape_order.tape_pieces(program, lambda name: matrices[name].copy())
        return tape_order.is_product(program, stream(program, tape), matrix)

    assert sends(expected)
    expected[-1, -1] ^= 1
    tracemalloc.start()
    try:
        assert not sends(expected)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * program.words + max(matrix.nbytes for matrix in matrices.values()) + 500_000
