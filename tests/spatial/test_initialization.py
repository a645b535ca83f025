import re
from random import Random

import pytest
from support import spatial_oracle as oracle
from support.spatial_programs import clear, loop, op, program, put, random_body, random_operand, send, word

from tilewright.errors import TilewrightError
from tilewright.spatial.api import load_program
from tilewright.spatial.program import initialization, touches


def assert_agrees_with_expansion(document):
    """Whether the program is valid. An invalid one must be refused for its very first early read."""
    early, written = oracle.early_reads(document)
    if not early:
        assert load_program(document).initialized_words == written
        return True
    with pytest.raises(TilewrightError) as refusal:
        load_program(document)
    path, index, region = re.match(
        r"program, (\S+): reads word (\d+) of region '(\w+)'", str(refusal.value)
    ).groups()
    assert (path, (region, int(index))) in early
    return False


@pytest.fixture(params=["plain", "cramped"])
def sizes(request, monkeypatch):
    """Cramped sizes make small programs cross the edges of windows and batches."""
    if request.param == "cramped":
        monkeypatch.setattr(initialization, "_WINDOW_WORDS", 7)
        monkeypatch.setattr(touches, "_FOLD_WORDS", 9)
        monkeypatch.setattr(touches, "_BATCH_WORDS", 4)
        monkeypatch.setattr(initialization, "_MOST_INTERVALS", 2)


def bodies(body, loops=()):
    yield body, loops
    for node in body:
        if "loop" in node:
            yield from bodies(node["body"], (*loops, node))


@pytest.mark.parametrize("seed", range(12))
def test_the_verdict_is_exact(sizes, seed):
    """Reads are added one at a time and the valid ones stay, which keeps programs on the edge of validity."""
    random = Random(seed)
    verdicts = []
    for _ in range(6):
        regions = {"a": random.randint(3, 40)}
        document = program(regions, *random_body(random, regions, ["set"], budget=60, longest=8))
        for _ in range(12):
            body, loops = random.choice(list(bodies(document["body"])))
            place = random.randint(len(body) // 2, len(body))
            operands = [random_operand(random, regions, loops) for _ in range(2)]
            body.insert(place, random.choice([op("copy", *operands), send(operands[0])]))
            verdicts.append(assert_agrees_with_expansion(document))
            if not verdicts[-1]:
                del body[place]
    assert set(verdicts) == {True, False}


def interleaved(size, slip):
    fill = [loop("i", size, put(word("x", lane, i=3))) for lane in (2, 0, 1 + slip)]
    return program({"x": 3 * size}, *fill, loop("i", 3 * size, send(word("x", i=1))))


def recurrence(size, slip):
    step = op("add", word("x", 2, i=1), word("x", 1 + slip, i=1), word("x", i=1))
    return program({"x": size + 2}, put(word("x")), put(word("x", 1)), loop("i", size, step))


def heap(size, slip):
    parent = op(
        "add", word("x", size - 1, i=-1), word("x", 2 * size - 2, i=-2), word("x", 2 * size - 1, i=-2)
    )
    leaves = loop("i", size - slip, put(word("x", size + slip, i=1)))
    return program({"x": 2 * size}, leaves, loop("i", size - 1, parent))


def table(size, slip):
    side = round(size**0.5)
    borders = loop("i", side, put(word("x", i=1))), loop("i", side - slip, put(word("x", i=side)))
    cell = op("add", word("x", i=side, j=1), word("x", -1, i=side, j=1), word("x", -side, i=side, j=1))
    return program(
        {"x": side * side}, *borders, loop("i", side - 1, loop("j", side - 1, cell, start=1), start=1)
    )


def sliding_window(size, slip):
    window = loop("j", 5, send(word("x", slip, i=1, j=1)))
    return program({"x": size + 5}, clear("x", 4), loop("i", size, op("recv", word("x", 4, i=1)), window))


PATTERNS = [interleaved, recurrence, heap, table, sliding_window]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_hard_patterns_are_told_from_their_near_misses(sizes, pattern):
    assert assert_agrees_with_expansion(pattern(100, 0))
    assert not assert_agrees_with_expansion(pattern(100, 1))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_hard_patterns_at_a_million_words(pattern):
    valid = load_program(pattern(1_000_000, 0))
    assert valid.words - 1 <= valid.initialized_words <= valid.words
    with pytest.raises(TilewrightError, match="before anything has written it"):
        load_program(pattern(1_000_000, 1))


@pytest.mark.parametrize("seed", range(40))
def test_every_first_touch_is_found(sizes, seed):
    random = Random(seed)
    counts = {name: random.randint(2, 7) for name in "ijkl"[: random.randint(2, 4)]}
    strides = {name: random.choice([-1, 1]) * random.choice([1, 1, 2, 3, 4, 6, 30]) for name in counts}
    node = put(word("x", 1000, **strides))
    for name, count in counts.items():
        node = loop(name, count, *[put(word("other"))] * random.randint(0, 2), node)
    document = program({"x": 2000, "other": 1}, node)
    expected, found = {}, {}
    for time, (_, _, _, (region, index)) in enumerate(oracle.expand(document["body"])):
        if region == "x":
            expected.setdefault(index, time)
    [access] = load_program(document).trace["x"]
    for part in touches.first_touches(access):
        for start in (0, 1000):
            for words, times in part.within(start, start + 1000):
                for index, time in zip(start + words, times, strict=True):
                    found[index] = min(time, found.get(index, time))
    assert found == expected


def test_a_long_window_over_arriving_words_is_not_expanded():
    def streaming(slip):
        window = loop("j", 10**6, send(word("x", slip, i=1, j=1)))
        arrivals = loop("i", 10**6, op("recv", word("x", 10**6 - 1, i=1)), window)
        return program({"x": 2 * 10**6}, clear("x", 10**6 - 1), arrivals)

    assert load_program(streaming(0)).initialized_words == 2 * 10**6 - 1
    with pytest.raises(TilewrightError, match="reads word 1000000 "):
        load_program(streaming(1))


def test_overlapping_writes_are_not_expanded():
    evens = loop("i", 10**6, loop("j", 10**5, put(word("x", i=2, j=4))))
    words = 2 * (10**6 - 1) + 4 * (10**5 - 1) + 1
    assert load_program(program({"x": words}, evens, send(word("x", 10)))).initialized_words == words // 2 + 1
    with pytest.raises(TilewrightError, match="reads word 11 "):
        load_program(program({"x": words}, evens, send(word("x", 11))))


def test_a_proof_beyond_the_limit_is_refused_and_not_guessed(monkeypatch):
    monkeypatch.setattr(initialization, "MAX_WORDS_VISITED", 500)
    with pytest.raises(TilewrightError, match=r"body\[\d\].*the limit. Clear the region first"):
        load_program(recurrence(1000, 0))
    document = recurrence(1000, 0)
    document["body"].insert(0, clear("x", 1002))
    assert load_program(document).initialized_words == 1002
