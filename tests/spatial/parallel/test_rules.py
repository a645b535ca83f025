import re
from random import Random

import numpy as np
import pytest
from support import parallel_oracle as oracle
from support.parallel_programs import (
    fill,
    grid,
    parallel_program,
    phase,
    random_careless_program,
    random_legal_program,
    region,
    task,
)
from support.spatial_programs import loop, op, put, reference, send, word

import tilewright
from tilewright.errors import TilewrightError
from tilewright.spatial.api import load_program
from tilewright.spatial.parallel import model
from tilewright.spatial.run.execute import execute

PAIR = grid(0, 0, 2)
X = region("x", 8, PAIR, 4)
OWN = word("x", p=4)
SET = phase(task(PAIR, put(OWN)))


def refusal(document):
    try:
        tilewright.score(document)
    except TilewrightError as error:
        return str(error)
    return None


def test_races_and_early_reads_are_found_exactly():
    verdicts = []
    for seed in range(250):
        document = random_careless_program(Random(seed))
        faults, message = oracle.faults(document), refusal(document)
        verdicts.append(verdict := max(faults, default=None))
        assert (message is None) == (verdict is None), seed
        assert (
            verdict is None
            or {"race": ": a race.", "early read": "before anything has written it"}[verdict] in message
        )
    assert min(map(verdicts.count, (None, "race", "early read"))) >= 10


def test_reject_refuses_exactly_the_programs_that_would_stall():
    for seed in range(100, 125):
        document = random_legal_program(Random(seed))
        message = refusal(document | {"contention": "reject"})
        assert (message is None) == (tilewright.score(document).stall_cycles == 0)
        if message:
            one, other = re.findall(r"core (\(\d+, \d+\))", message)
            assert one != other


def with_rival(first, second, *, owner=(1, 0)):
    """Core (0, 0) does one thing to word 0 of a region and core `second[0]` another to word 1."""
    target = region("x", 2, grid(*owner), 2)
    cores = [grid(0, 0), grid(*second[0])]
    own = [region(f"own{index}", 1, each) for index, each in enumerate(cores)]
    access = {
        "read": lambda i: op("copy", word(f"own{i}"), word("x", i)),
        "write": lambda i: put(word("x", i)),
    }
    wait = loop("i", second[2], put(word("own1")))
    tasks = (
        task(cores[0], access[first](0)),
        task(cores[1], wait, loop("j", 9, access[second[1]](1), start=5)),
    )
    return parallel_program([target, *own], fill(target), phase(*tasks), contention="reject")


REFUSALS = {
    "body[0].phase[0].body[2].dst: a race. In one phase, core (0, 0) at p=0, r=0 writes word 5 of region "
    "'x', and core (1, 0) at p=1, r=0 writes it in body[0].phase[0].body[1].dst": [
        phase(task(PAIR, *(put(word("x", offset, p=2)) for offset in (0, 3, 5))))
    ],
    "body[0].phase[0].cores: reaches tile (250, 0), off the chip": [phase(task(grid(248, 0, 2, 1, 2)))],
    "body[0].phase[0].cores.origin[1]: is -1": [phase(task(grid(0, -1)))],
    "body[0].phase[0].cores.step[0]: is 0": [phase(task(grid(0, 0, si=0)))],
    "body[0].phase[0].cores.shape[0]: is 1.0": [phase(task(grid(0, 0, 1.0)))],
    "body[0].body[0]: is an instruction outside a task": [loop("t", 0, put(word("x")))],
    "body[0].phase[0].body[0].body[0]: is a phase": [phase(task(PAIR, loop("i", 1, SET)))],
    "body[0]: has the key 'name'": [SET | {"name": "set"}],
    "body[0].phase[0].vars: is ['p']": [phase(task(PAIR) | {"vars": ["p"]})],
    "body[0].phase[0].vars[1]: an enclosing loop already uses 'p'": [
        phase(task(PAIR) | {"vars": ["p", "p"]})
    ],
    "body[0].body[0].phase[0].vars[1]: an enclosing loop already uses 'r'": [loop("r", 1, SET)],
    "body[0].phase[0].body[0].loop: an enclosing loop already uses 'p'": [phase(task(PAIR, loop("p", 1)))],
    "body[0].phase[1].cores: core (1, 0) is in body[0].phase[0] too": [phase(task(PAIR), task(grid(1, 0)))],
    "body[0].body[0].phase[0].body[0].dst: core (1, 0) at t=4, p=1, r=0 reaches word 8 of region 'x'": [
        loop("t", 3, phase(task(PAIR, put(word("x", p=4, t=1)))), start=2)
    ],
    "body[1].phase[0].body[0].body[0].src[0]: core (0, 0) at p=0, r=0, i=1 reads word 1 of region 'x'": [
        SET,
        phase(task(PAIR, loop("i", 2, op("copy", OWN, word("x", p=4, i=1))))),
    ],
    "body[1].body[0].phase[0].body[0].dst: a race. In one phase, core (0, 0) at t=2, p=0, r=0 writes word 2 "
    "of region 'x', and core (1, 0) at t=2, p=0, r=0, i=1 reads it in "
    "body[1].body[0].phase[1].body[0].body[0].src[0]": [
        fill(X),
        loop(
            "t",
            3,
            phase(
                task(grid(0, 0), put(word("x", t=1))),
                task(grid(1, 0), loop("i", 2, op("copy", word("x", 7), word("x", 5, t=-1, i=-1)))),
            ),
        ),
    ],
    "body[0].phase[0].body[0].dst: core (1, 0) at p=1, r=0 has a recv of word 1 of region 'x', which lies on "
    "tile (0, 0)": [phase(task(PAIR, op("recv", word("x", p=1))))],
    "tape.output: of 0 words, port 0 must move 0, but the cores of column 0 send 1": [
        SET,
        phase(task(PAIR, send(OWN))),
    ],
    "body: the program executes 2^60 instructions or more": [loop("t", 2**59, SET)],
}
OTHER_REFUSALS = {
    "regions[1]: with 'y', tile (1, 0) holds 12,289 words": parallel_program(
        [X, region("y", 12_285, grid(1, 0))]
    ),
    "regions[0].block: is 0": parallel_program([X | {"block": 0}]),
    "regions[0].tiles: reaches tile (0, 125)": parallel_program([region("x", 1, grid(0, 124, 1, 2))]),
    "contention: is 'wait'": parallel_program([X], contention="wait"),
    "tape.input: is true": parallel_program([X], tape=(True, 0)),
    "tape.input: of 252 words, port 0 must move 2, but the cores of column 0 receive 1": parallel_program(
        [X], phase(task(PAIR, op("recv", OWN))), tape=(252, 0)
    ),
    "body[0].phase[0]: core (0, 1) and core (0, 0) of body[0].phase[0] both receive": parallel_program(
        [region("x", 2, grid(0, 0, 1, 2))],
        phase(task(grid(0, 0, 1, 2), op("recv", word("x", r=1)))),
        tape=(2, 0),
    ),
}
CONFLICTS = [
    (with_rival("read", ((2, 0), "read", 0)), "(2, 0)", "j=5", "the memory of tile (1, 0) in cycle 1"),
    (
        with_rival("write", ((2, 0), "write", 1)),
        "(2, 0)",
        "j=5",
        "the pending slot of tile (1, 0) in cycle 2",
    ),
    (with_rival("write", ((1, 0), "write", 0)), "(1, 0)", "j=7", "the memory of tile (1, 0) in cycle 2"),
    (
        with_rival("read", ((5, 0), "write", 0), owner=(5, 0)),
        "(5, 0)",
        "j=10",
        "memory of tile (5, 0) in cycle 5",
    ),
]


@pytest.mark.parametrize("message", [*REFUSALS, *OTHER_REFUSALS])
def test_a_broken_rule_is_refused_with_its_place(message):
    document = OTHER_REFUSALS.get(message) or parallel_program([X], *REFUSALS[message])
    assert refusal(document).startswith(f"program, {message}")


@pytest.mark.parametrize(("document", "core", "value", "slot"), CONFLICTS)
def test_a_conflict_names_both_accesses_and_the_slot(document, core, value, slot):
    message = refusal(document)
    for part in ("body[1].phase[0].body[0].", "body[1].phase[1].body[1].body[0].", "core (0, 0) at", slot):
        assert part in message
    assert f"core {core} at p=0, r=0, {value}" in message
    with pytest.raises(TilewrightError, match="a conflict"):
        execute(load_program(document), np.empty(0, np.uint32))


def test_conflicts_on_links_name_the_link():
    def both_read(one, other, wait):
        regions = [
            region("x", 1, grid(*one[1])),
            region("y", 1, grid(*other[1])),
            region("own", 1, grid(*other[0])),
        ]
        regions.append(region("first", 1, grid(*one[0])))
        late = loop("i", wait, put(word("own"))), op("copy", word("own"), word("y"))
        tasks = task(grid(*one[0]), op("copy", word("first"), word("x"))), task(grid(*other[0]), *late)
        return refusal(parallel_program(regions, *map(fill, regions), phase(*tasks), contention="reject"))

    assert "link from tile (7, 3) to tile (6, 3) in cycle 2" in both_read(
        [(9, 3), (0, 3)], [(7, 3), (5, 3)], 2
    )
    assert "link from tile (4, 6) to tile (4, 7) in cycle 5" in both_read(
        [(2, 3), (4, 20)], [(4, 6), (4, 8)], 5
    )


def test_example_3_is_a_conflict_under_reject_and_a_race_in_one_phase(shared):
    document = reference(shared, "parallel/3-contention.json")
    assert tilewright.score(document).stall_cycles == 1
    assert "memory of tile (1, 0) in cycle 1 of the phase" in refusal(document | {"contention": "reject"})
    merged = phase(*(each for node in document["body"] for each in node["phase"]))
    assert "a race" in refusal(document | {"body": [merged]})


def test_what_never_executes_breaks_no_rule_of_execution():
    never = phase(task(grid(0, 0, 1, 2), op("recv", word("x", 99, p=10**30))))
    huge_step = phase(task(grid(0, 0, 1, 1, 10**30, 10**30), put(word("x", p=10**30))))
    score = tilewright.score(
        parallel_program([X], loop("t", 0, never), phase(), phase(task(PAIR)), huge_step)
    )
    assert (score.energy_fj, score.cycles, score.cores) == (64, 1, 1)
    assert tilewright.score(parallel_program([X])).cycles == 0


@pytest.mark.parametrize(
    ("limit", "problem"),
    [("MAX_RACE_EFFORT", "has a race is unknown"), ("MAX_PRICING_EFFORT", "energy is unknown")],
)
def test_a_check_that_runs_out_of_work_accepts_nothing(monkeypatch, limit, problem):
    document = parallel_program([X], fill(X), phase(task(PAIR, op("copy", OWN, word("x", 1)))))
    assert refusal(document) is None
    monkeypatch.setattr(model, limit, 1)
    assert problem in refusal(document)


def test_only_serial_programs_are_loaded_for_optimizing():
    with pytest.raises(TilewrightError, match="is a many-core program"):
        tilewright.optimize(parallel_program([X]))


@pytest.mark.parametrize(("start", "racing"), [(99_999, True), (100_000, False)])
def test_a_race_in_one_round_of_very_many_is_found(start, racing):
    x = region("x", 200_000, grid(0, 0, 250), 64)
    writer = task(grid(0, 0), put(word("x", t=2)))
    reader = task(grid(1, 0), op("copy", word("own"), word("x", start, t=1)))
    regions = [x, region("own", 1, grid(1, 0))]
    document = parallel_program(regions, fill(x), loop("t", 100_000, phase(writer, reader)))
    if racing:
        assert "core (0, 0) at t=99999, p=0, r=0 writes word 199998" in refusal(document)
    else:
        assert load_program(document).instruction_count == 400_000
