import json
from dataclasses import replace

import numpy as np
import pytest
from support import parallel_oracle as oracle

from tilewright import schemas
from tilewright.errors import TilewrightError
from tilewright.spatial.api import load_program, program_bytes, score_program
from tilewright.spatial.build import floor, parallel_mlp_plan
from tilewright.spatial.build.lower import TooLargeError
from tilewright.spatial.build.mlp import MlpSettings, build_mlp
from tilewright.spatial.build.parallel_blocking import ParallelBlocking, choose_parallel_blocking
from tilewright.spatial.build.parallel_mlp import build_parallel_mlp, gather_parameters
from tilewright.spatial.build.parallel_product import lower_parallel, lower_parallel_with
from tilewright.spatial.build.tape_order import is_product, product_tape
from tilewright.spatial.parallel.ports import tape_positions
from tilewright.spatial.run.execute import execute

SMALL = MlpSettings(features=4, width=7, epochs=2, batch=3, train=12, test=8, sqrt_steps=2)
NEVER_COMPILE = 10**12


def assert_multiplies(program, m, k, n):
    random = np.random.default_rng([m, k, n])
    left, right = (random.integers(-(2**31), 2**31, shape, np.int32) for shape in ((m, k), (k, n)))
    output = execute(program, product_tape(program, left, right), hot_executions=NEVER_COMPILE).output
    assert is_product(program, [output], left @ right)
    assert tape_positions(program.body, "input") is tape_positions(program.body, "output") is None


@pytest.mark.parametrize(
    ("shape", "cores"),
    [
        ((1, 1, 1), 2),
        ((1, 700, 1), 9),
        ((2, 3, 5), 10**30),
        ((37, 41, 43), 7),
        ((3, 5, 2011), 4),
        ((211, 13, 199), 2),
        ((61, 1, 67), 100),
    ],
)
def test_products_are_exact_on_at_most_their_cores(shape, cores):
    program = load_program(json.loads(program_bytes(lower_parallel(*shape, cores))))
    assert_multiplies(program, *shape)
    score = score_program(program)
    assert score.status == "exact"
    assert min(2, shape[0] * shape[2]) <= score.cores <= cores


@pytest.mark.parametrize("stored", [False, True])
def test_every_ragged_edge_at_once_and_images_of_several_rows(monkeypatch, stored):
    monkeypatch.setattr(floor, "TILE_CELLS", 4)
    shape = (2 * 6 + 4, 2 * 7 + 5, 2 * 12 + 5)
    program = lower_parallel_with(ParallelBlocking(3, 2, 3, 7, 4, stored), *shape)
    assert next(region for region in program.regions if region.name == "input").tiles.shape[1] > 1
    assert_multiplies(program, *shape)


def test_a_long_move_to_the_store_is_made_in_laps():
    program = lower_parallel_with(ParallelBlocking(2, 1, 3, 7, 4, True), 30, 111, 9)
    assert [loop.length for phase in program.phases for loop in phase.loops if loop.variable == "lap"] == [3]
    assert_multiplies(program, 30, 111, 9)


def test_written_programs_cost_what_a_plain_simulator_says():
    for program in (
        lower_parallel(7, 9, 8, 6),
        build_parallel_mlp(replace(SMALL, epochs=1, train=3, test=1, width=3), 3),
    ):
        document, score = json.loads(program_bytes(program)), score_program(program)
        schemas.validate("program", document, program.name)
        assert (score.energy_fj, score.cycles) == oracle.simulate(document)[:2]


def test_any_product_that_fits_has_a_blocking():
    for shape in [(1, 2**27, 1), (3, 56, 2**20), (10_000, 10_000, 10_000), (2**26, 1, 2)]:
        for cores in (2, 251, 31_250):
            blocking = choose_parallel_blocking(*shape, cores)
            assert blocking.across * blocking.up <= cores
    with pytest.raises(TooLargeError, match="402,653,184 words"):
        lower_parallel(2**14, 2**12, 2**14, 4)


def assert_learns_the_serial_bits(settings, cores):
    random = np.random.default_rng(settings.width)
    train, test = (
        random.random(count * settings.features, np.float32).view(np.uint32)
        for count in (settings.train, settings.test)
    )
    tape = np.concatenate([train, random.integers(0, 10, settings.train, np.uint32), test])
    program = build_parallel_mlp(settings, cores)
    found, expected = (
        execute(each, tape, hot_executions=NEVER_COMPILE) for each in (program, build_mlp(settings))
    )
    np.testing.assert_array_equal(found.output, expected.output)
    for name, bits in gather_parameters(settings, cores, found.regions).items():
        assert np.isfinite(bits.view(np.float32)).all()
        np.testing.assert_array_equal(bits, expected.regions[name])
    score = score_program(program)
    assert min(2, settings.width) <= score.cores <= cores
    return program


@pytest.mark.parametrize(
    ("changes", "cores"),
    [
        ({}, 2),
        ({}, 3),
        ({"optimizer": "sgd"}, 4),
        ({"width": 1}, 5),
        ({"width": 23, "batch": 2, "test": 1}, 1000),
        ({"batch": 12, "test": 24, "features": 1, "stream_queries": False}, 3),
        ({"batch": 1, "optimizer": "sgd"}, 7),
    ],
)
def test_learners_give_the_serial_bits(changes, cores):
    assert_learns_the_serial_bits(replace(SMALL, **changes), cores)


def test_a_share_too_large_for_its_tile_lies_beside_it(monkeypatch):
    monkeypatch.setattr(parallel_mlp_plan, "TILE_CELLS", 70)
    program = assert_learns_the_serial_bits(replace(SMALL, features=20, rate=0.01), 2)
    assert next(region for region in program.regions if region.name == "w1").tiles.shape == (2, 2)


def test_a_learner_that_cannot_fit_is_refused_by_its_plan():
    with pytest.raises(TilewrightError, match="words twice"):
        parallel_mlp_plan.plan_learner(MlpSettings("sgd", features=1000, train=200_000), 8)
    with pytest.raises(TilewrightError, match="do not fit its row"):
        parallel_mlp_plan.plan_learner(MlpSettings("sgd", features=1000, train=4000, batch=4000), 8)


@pytest.mark.parametrize(
    ("build", "energy_fj", "cycles", "cores"),
    [
        (lambda: lower_parallel(512, 512, 512, 256), 7.5e10, 4.0e6, 256),
        (lambda: build_parallel_mlp(MlpSettings(sqrt_steps=8), 8), 1.0e11, 2.1e8, 8),
        pytest.param(
            lambda: build_parallel_mlp(MlpSettings("sgd", 81, 512, 200, 25, 10_000, 10_000, 0.1), 64),
            1.0e14,
            2.9e10,
            64,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_scores_of_the_manual(build, energy_fj, cycles, cores):
    score = score_program(build())
    assert (score.energy_fj < energy_fj, score.cycles < cycles, score.cores) == (True, True, cores)


def test_the_text_of_a_large_ragged_product_stays_small():
    assert len(program_bytes(lower_parallel(1001, 997, 1003, 50))) < 150_000
