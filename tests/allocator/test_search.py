"""Problems too large for brute force, on which the search restarts and forgets rules."""

import random
from collections import Counter

import pytest
from support.buffers import cut_rows, lanes_dump, planted_rows

from tilewright import allocate
from tilewright.allocator.formats.sources import read_buffers
from tilewright.allocator.proofs.checker import check_addresses
from tilewright.allocator.solvers.compiled import search
from tilewright.allocator.solvers.compiled.search import Search
from tilewright.allocator.solvers.counting import lower_bound
from tilewright.allocator.solvers.cpsat import solve_with_cpsat
from tilewright.allocator.solvers.decision import Impossible
from tilewright.allocator.solvers.instance import Instance
from tilewright.allocator.solvers.limits import MILLISECOND, SECOND, Clock, WorkLimit


def work(amount):
    return WorkLimit(Clock(600), amount)


def awkward_problem(seed):
    """Mixed alignments, at a capacity just above what counting asks for."""
    rng = random.Random(seed)
    rows = []
    for number in range(16):
        lower, alignment = rng.randint(0, 8), rng.choice([1, 2, 4, 8])
        life = {"lower": lower, "upper": lower + rng.randint(1, 4)}
        rows.append({"id": number, **life, "size": rng.randint(1, 12), "alignment": alignment})
    problem = read_buffers(rows).problem
    return problem.with_capacity(lower_bound(Instance(problem)) + rng.randint(0, 2))


@pytest.mark.parametrize("rules", [40, 4000])
def test_verdicts_agree_with_cpsat(monkeypatch, rules):
    monkeypatch.setattr(search, "_MAX_CLAUSES", rules)
    seen = Counter()
    for seed in range(60):
        problem = awkward_problem(seed)
        verdict = Search(Instance(problem)).run(work(50 * MILLISECOND))
        seen[type(verdict)] += 1
        if isinstance(verdict, Impossible):
            guilty = Instance(problem.subset(verdict.buffers))
            assert isinstance(solve_with_cpsat(guilty, work(100 * SECOND)), Impossible)
        elif verdict is not None:
            assert check_addresses(problem, verdict) == []
    assert min(seen[list], seen[Impossible]) >= 10


def test_a_planted_placement_is_never_refuted(monkeypatch):
    monkeypatch.setattr(search, "_MAX_CLAUSES", 100)
    problems = [read_buffers(planted_rows(seed, 24, 64, holes=0), 64).problem for seed in range(60)]
    problems += [read_buffers(lanes_dump(seed, elements=4)).problem for seed in range(30)]
    verdicts = Counter(type(Search(Instance(problem)).run(work(20 * MILLISECOND))) for problem in problems)
    assert verdicts[Impossible] == 0
    assert verdicts[list] > len(problems) // 2


def test_what_fits_its_peak_fits_a_little_more():
    rows = cut_rows(3, 200)
    exact, roomy = (allocate(rows, capacity, time_limit=120) for capacity in (4096, 4140))
    assert roomy.addresses == exact.addresses


def test_pausing_does_not_change_the_answer():
    instance = Instance(read_buffers(lanes_dump(6)).problem)
    paused, pauses = Search(instance), 0
    while (verdict := paused.run(work(10_000))) is None:
        pauses += 1
    assert pauses > 10
    assert verdict == Search(instance).run(work(100 * SECOND))
