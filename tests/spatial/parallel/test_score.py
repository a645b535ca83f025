import hashlib
import json
from collections import Counter
from random import Random

import numpy as np
import pytest
from support import parallel_oracle as oracle
from support.parallel_programs import (
    fill,
    grid,
    parallel_program,
    phase,
    random_legal_program,
    region,
    task,
    translate,
)
from support.spatial_programs import (
    SOURCES,
    clear,
    loop,
    op,
    program,
    put,
    random_body,
    reference,
    send,
    word,
)

import tilewright
from tilewright import schemas
from tilewright.errors import VerificationError
from tilewright.spatial.api import load_program, program_bytes
from tilewright.spatial.parallel import profile, simulation, sums, timing
from tilewright.spatial.parallel.place import place_parallel
from tilewright.spatial.placement_check import check_placement
from tilewright.spatial.run.execute import execute

STEPS = {"east": (1, 0), "west": (-1, 0), "north": (0, 1), "south": (0, -1)}


def assert_matches_plain_simulator(document):
    score = tilewright.score(document)
    energy, cycles, busy, stalled, links = oracle.simulate(document)
    assert (score.status, score.energy_fj, score.cycles) == ("exact", energy, cycles)
    assert (score.busy_cycles, score.stall_cycles) == (busy.total(), stalled.total())
    assert {(i, j): times for i, j, *times in score.profile.cores} == {
        core: [busy[core], stalled[core]] for core in busy
    }
    loads = {
        ((i, j), (i + STEPS[way][0], j + STEPS[way][1])): words for i, j, way, words in score.profile.links
    }
    assert list(loads.values()) == sorted(links.values(), reverse=True)[: profile.MOST_LINKS]
    assert loads.items() <= links.items()
    assert sum(each.energy_fj for each in score.profile.phases) == energy
    assert sum(each.energy_fj for each in score.profile.regions) + score.profile.tape_energy_fj == energy
    return score


def test_the_reference_programs(shared):
    cores = {"1": 1, "2": 2, "3": 3, "product": 64, "qda": 10}
    for name, expected in reference(shared, "parallel/expected.json").items():
        score = tilewright.score(shared / "spatial/reference/parallel" / name)
        assert {"energy_fj": score.energy_fj, "cycles": score.cycles} == expected
        assert score.cores == cores[name.split("-")[0]]
        schemas.validate("score", score.document(), name)
        schemas.validate("profile", score.profile.document(), name)


def test_upstreams_two_core_check():
    # Filling the nearer cells first puts `a` and `b` 64 from their cores.
    nearer = sum(distance < 64 for distance, _, _ in oracle.CELLS)
    both, a, b = grid(0, 0, 1, 2), word("x"), word("x", 1)
    document = parallel_program(
        [region("nearer", 2 * nearer, both), region("x", 2, both)],
        phase(task(grid(0, 0), op("recv", a), op("copy", b, a))),
        phase(task(grid(0, 1), send(b))),
        tape=(1, 1),
    )
    score = tilewright.score(document)
    assert (score.energy_fj, score.cycles) == (1024, 9)


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_match_a_plain_simulator(monkeypatch, seed):
    random = Random(seed)
    if seed % 2:
        monkeypatch.setattr(timing, "LONG_ROUND_ACCESSES", 0)
        monkeypatch.setattr(simulation, "_SLICE_EFFORT", simulation._SETUP_EFFORT + 500)
    document = random_legal_program(random)
    assert_matches_plain_simulator(document)
    tape = [random.getrandbits(32) for _ in range(document["tape"]["input"])]
    if tape:
        output = execute(load_program(document), np.array(tape, np.uint32)).output
        assert output.tolist() == oracle.interpret(document, tape)


@pytest.mark.parametrize("seed", range(6))
def test_translations_score_and_run_as_their_serial_programs(seed):
    random = Random(seed)
    regions = {"unused": random.choice([1, 12_260, 40_000]), "few": 3, "many": 70}
    used = {name: regions[name] for name in ("few", "many")}
    serial = program(
        regions, *(clear(*each) for each in used.items()), *random_body(random, used, SOURCES, budget=60)
    )
    expected, score = tilewright.score(serial), tilewright.score(translate(serial))
    assert (score.energy_fj, score.cycles, score.stall_cycles) == (expected.energy_fj, expected.cycles, 0)
    tape = np.arange(score.input_tape_words, dtype=np.uint32) + 0x3F800000
    outputs = [execute(load_program(each), tape).output.tolist() for each in (serial, translate(serial))]
    assert outputs[0] == outputs[1]


def test_sums_are_listed_as_often_as_they_are_reached(monkeypatch):
    random = Random(0)
    monkeypatch.setattr(sums, "BATCH", 16)
    monkeypatch.setattr(sums, "_MOST_SORTED", 40)
    for _ in range(200):
        axes = [(random.choice([0, 1, -1, 2, 3, -7, 20, 100]), random.randint(1, 6)) for _ in range(4)]
        expected = Counter(
            int(np.dot(each, [s for s, _ in axes])) for each in np.ndindex(*(n for _, n in axes))
        )
        shift, _, shape, repeats = sums.footprint(axes)
        found = Counter()
        for batch, weights in sums.list_sums(shape):
            for total, weight in zip(batch.tolist(), weights.tolist(), strict=True):
                found[shift + total] += weight * repeats
        assert found == expected
        total = random.choice(list(expected))
        assert np.dot(sums.solve(axes, total), [stride for stride, _ in axes]) == total


def contended(rounds, turns):
    """Two cores read the tile between them, in every round a word further on."""
    table = region("table", 1000, grid(5, 5, 1, 2), 500)
    reading = loop("i", turns, op("copy", word("own", p=1), word("table", t=1)))
    return parallel_program(
        [region("own", 2, grid(4, 5, 2, 1, 2)), table],
        fill(table),
        loop("again", rounds, loop("t", 1000, phase(task(grid(4, 5, 2, 1, 2), reading)))),
    )


def test_each_distinct_round_is_simulated_once(monkeypatch):
    once = assert_matches_plain_simulator(contended(1, 2))
    runs, time = [], simulation.Simulation.time
    monkeypatch.setattr(simulation.Simulation, "time", lambda *given: runs.append(1) or time(*given))
    often = tilewright.score(contended(10**14, 2))
    assert len(runs) == 2
    assert often.stall_cycles == 10**14 * once.stall_cycles > 0
    assert often.profile.phases[1].cycles == 10**14 * once.profile.phases[1].cycles
    assert often.profile.phases[1].energy_fj == 10**14 * once.profile.phases[1].energy_fj > 2**63


def test_long_local_runs_and_cores_that_never_meet_need_no_stepping():
    own, far = region("own", 2, grid(0, 0, 2)), region("far", 2, grid(0, 3, 2))
    local = loop("i", 10**15, put(word("own", p=1)))
    apart = loop("i", 10**15, op("copy", word("own", p=1), word("far", p=1)))
    visitor = task(grid(7, 0), loop("i", 3, op("copy", word("far", 1), word("extra"))))
    extra = region("extra", 1, grid(0, 0))
    document = parallel_program(
        [own, far, extra],
        fill(far),
        fill(extra),
        phase(task(own["tiles"], apart)),
        phase(task(own["tiles"], local), visitor),
    )
    times = [(each.cycles, each.stall_cycles) for each in tilewright.score(document).profile.phases]
    assert times[2:] == [(8 * 10**15, 0), (10**15 + 3, 3)]


@pytest.mark.parametrize("turns", [100_000, 10**12])
def test_past_the_budget_time_is_unknown_and_energy_exact(monkeypatch, turns):
    monkeypatch.setattr(timing, "MAX_TIMING_EFFORT", 10**7)
    score, short = tilewright.score(contended(1, turns)), tilewright.score(contended(1, 1))
    assert (score.status, score.cycles, score.stall_cycles, score.time_ms) == ("unknown", None, None, None)
    assert "body[1].body[0].body[0]" in score.reason
    assert score.profile.phases[0] == short.profile.phases[0]
    assert score.profile.phases[1].energy_fj == turns * short.profile.phases[1].energy_fj
    schemas.validate("score", score.document(), "score")
    schemas.validate("profile", score.profile.document(), "profile")


def test_a_written_program_is_the_same_document_and_has_its_digest():
    document = random_legal_program(Random(3)) | {"metadata": {"é": [1e-8]}, "author": "x"}
    text = program_bytes(load_program(document))
    assert text.decode() == json.dumps(document, sort_keys=True, separators=(",", ":"))
    assert tilewright.score(document).program_sha256 == hashlib.sha256(text).hexdigest()
    schemas.validate("program", document, "program")


def test_allocation_gives_hot_regions_the_cheap_cells():
    cores = grid(3, 3, 2)
    cold, hot = region("cold", 9000, cores, 7), region("hot", 2, cores)
    document = parallel_program([cold, hot], phase(task(cores, loop("i", 100, put(word("hot", p=1))))))
    placement = place_parallel(load_program(document))
    assert (placement.addresses, placement.height) == ([2, 1], 4503)
    assert placement.energy_before_fj == oracle.simulate(document)[0]
    assert (
        placement.energy_after_fj
        == 200 * 64
        == oracle.simulate(json.loads(program_bytes(placement.program)))[0]
    )
    schemas.validate("program-allocation", placement.document(), "allocation")
    for fault, complaint in (
        ({"addresses": [3, 1]}, "address of region 'cold'"),
        ({"height": 4502}, "height"),
    ):
        with pytest.raises(VerificationError, match=complaint):
            check_placement(load_program(document), placement.program, placement.document() | fault)


@pytest.mark.parametrize("seed", range(6))
def test_a_profile_has_the_timing_of_the_placed_program(monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr(timing, "MAX_TIMING_EFFORT", 3 * simulation._SETUP_EFFORT)
    document = random_legal_program(Random(seed))
    recorded = tilewright.score(document).profile.document()
    placement = place_parallel(load_program(document), recorded)
    assert placement.score == tilewright.score(json.loads(program_bytes(placement.program)))


@pytest.mark.parametrize("seed", range(3))
def test_long_routes_across_a_crowded_chip_match_a_plain_simulator(seed):
    random = Random(seed)
    corners = grid(0, 0, 2, 2, 249, 124)
    regions = [region("read", 8, corners), region("written", 48, corners, random.choice([1, 7]))]
    regions.append(region("tape", 2, grid(0, 124 * (seed % 2), 2)))
    places = {(random.choice([0, 1, 3, 247, 249]), random.choice([1, 2, 123])) for _ in range(20)}
    tasks = [
        task(
            grid(*place),
            loop("i", 3, op("copy", word("written", 3 * index, i=1), word("read", index % 5, i=1))),
        )
        for index, place in enumerate(sorted(places))
    ]
    cell = word("tape", p=1)
    wait = loop("i", random.randrange(120, 260), put(cell))
    tasks.append(task(regions[-1]["tiles"], wait, op("recv", cell), send(cell)))
    document = parallel_program(regions, fill(regions[0]), phase(*tasks), tape=(2, 2))
    assert assert_matches_plain_simulator(document).stall_cycles > 0
