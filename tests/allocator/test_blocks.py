"""Joining buffers into blocks, and the other shortcut for tight problems: searching in less room."""

import random

import pytest
from support.buffers import cut_rows

from tilewright import allocate
from tilewright.allocator import solve
from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.proofs.checker import check_addresses
from tilewright.allocator.solvers import turns
from tilewright.allocator.solvers.blocks.reduction import Reducer
from tilewright.allocator.solvers.first_fit import first_fit, orders
from tilewright.allocator.solvers.model import Model
from tilewright.allocator.solvers.quota import SECOND, Clock, Quota


def test_any_placement_of_the_blocks_is_one_of_the_buffers():
    reduced = 0
    for seed in range(30):
        rng, scale = random.Random(seed), (1, 8)[seed % 2]
        rows = cut_rows(seed, 30, aligned=True, steps=40, capacity=256)[: rng.randint(26, 30)]
        rows = [row | {key: row[key] * scale for key in ("size", "alignment")} for row in rows]
        rows[0] |= rng.choice([{}, {"offset": 512}, {"gaps": "0-9"}, {"size": 0}, {"size": 3}])
        problem = read_buffers(rows).problem
        reducer = Reducer(Model(problem))
        for _ in range(7):
            if reduction := reducer.reduce(Quota(Clock(60))):
                smaller = Model(reduction.problem)
                assert (
                    check_addresses(problem, reduction.expanded(first_fit(smaller, next(orders(smaller)))))
                    == []
                )
                reduced += 1
    assert reduced > 100


@pytest.mark.parametrize(
    "rows",
    [cut_rows(1, pinwheels=0), cut_rows(2, aligned=True), cut_rows(3)[:270]],
    ids=["straight", "aligned", "thinned"],
)
def test_a_rectangle_that_was_cut_up_is_put_together_again(rows):
    assert allocate(rows, 4096, time_limit=120).status == "placed"


def test_what_fits_its_peak_fits_a_little_more(monkeypatch):
    monkeypatch.setattr(Reducer, "reduce", lambda self, quota: None)
    rows = cut_rows(3, 200)
    tight, roomy = (allocate(rows, capacity, time_limit=120) for capacity in (4096, 4140))
    assert roomy.addresses == tight.addresses


def test_blocks_get_the_same_attempts_at_the_peak_whatever_the_capacity(monkeypatch):
    problem = read_buffers(cut_rows(3, 80)).problem

    class Luckless:
        exact, finished = True, False

        def __init__(self, model):
            self.problem = model.problem

        def run(self, quota):
            if self.problem.capacity == 4096 and self.problem.buffers != problem.buffers:
                attempts[-1].append((self.problem, quota.left))
            quota.spend(quota.left)

    monkeypatch.setattr(turns, "Search", Luckless)
    attempts = []
    for capacity in (4096, 4098):
        attempts.append([])
        turns.take_turns(Model(problem.with_capacity(capacity)), Quota(Clock(60), 5 * SECOND), 4096)
    tight, roomy = attempts
    assert len(roomy) > 6
    assert roomy[:6] == tight[:6]


def test_a_slow_memory_beside_one_that_is_enough_stays_empty(shared, monkeypatch):
    monkeypatch.setattr(solve, "_WORK_PER_SECOND", SECOND / 60)
    memories = [{"name": "sram", "capacity": 4200}, {"name": "psram", "capacity": "1MiB", "cost": 10}]
    result = allocate(shared / "tile/reference/tight/slack-300-0.4177.csv", memories=memories, time_limit=120)
    assert set(result.memories) == {"sram"}
