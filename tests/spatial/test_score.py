import hashlib
import json
import re
import struct
import tracemalloc
from collections import Counter
from random import Random

import numpy as np
import pytest
from support import spatial_oracle as oracle
from support.spatial_programs import (
    FLOAT_SOURCES,
    clear,
    loop,
    op,
    program,
    put,
    random_body,
    reference,
    reference_path,
    send,
    word,
)

import tilewright
from tilewright import schemas
from tilewright.errors import TilewrightError
from tilewright.files import write_bytes
from tilewright.formats.compression import read_input
from tilewright.formats.units import MIB
from tilewright.spatial import machine
from tilewright.spatial.api import load_program, program_bytes, score
from tilewright.spatial.cost import histograms, pricing

STARRED = {
    "histograms_computed",
    "initialization_proof_visits",
    "time_to_score_seconds",
    "software",
    "source_sha256",
}
REFERENCE_PROGRAMS = [
    "adam-w48-e75-k4",
    "echo",
    "fp32-edges",
    "loop-shapes",
    "many-tiles",
    "medium-sgd-w512-e200",
    "no-tape",
    "port-wrap-remote",
    "qda-small",
    "seed-adam-w32-e100-k8",
    "sgd-w32-e300",
    "tiny-adam-k2",
    "tiny-sgd",
    "tiny-sgd-resident-queries",
]


def unstarred(document):
    """As text, so that the order of keys and the types of numbers count too."""
    return json.dumps({key: value for key, value in document.items() if key not in STARRED}, indent=1)


@pytest.mark.parametrize("name", REFERENCE_PROGRAMS)
def test_reference_scores_match(shared, name):
    result = score(reference_path(shared, name))
    assert unstarred(result.document()) == unstarred(reference(shared, f"programs/{name}.score.json"))
    schemas.validate("score", result.document(), name)
    schemas.validate("profile", result.profile.document(), name)
    assert sum(nest.energy_fj for nest in result.profile.nests) == result.energy_fj
    assert sum(nest.cycles for nest in result.profile.nests) == result.cycles


def test_the_published_adam_score_survives_rewriting_the_file(shared, tmp_path):
    original = reference_path(shared, "seed-adam-w32-e100-k8")
    write_bytes(tmp_path / "program.json.gz", program_bytes(load_program(original)))
    assert read_input(tmp_path / "program.json.gz", 8 * MIB) == read_input(original, 8 * MIB)
    result = tilewright.score(str(tmp_path / "program.json.gz"))
    assert unstarred(result.document()) == unstarred(reference(shared, "seed-score.json"))
    assert result.profile.lower_bound_fj == 83_868_253_888


def test_hashes_cover_any_metadata_and_ignore_the_layout(tmp_path):
    document = program({'é"\n': 3}, loop("ü", 3, put(word('é"\n', ü=1))), loop("empty", 2))
    document["metadata"] = {"z": [1e-8, None, {}, []], "a": "line\nbreak ✓", "big": 10**30}
    document |= {"zeta": {"b": 1, "a": [2]}, "alpha": "first when sorted"}
    canonical = json.dumps(document, sort_keys=True, separators=(",", ":"))
    result = score(document)
    assert result.program_sha256 == hashlib.sha256(canonical.encode()).hexdigest()
    assert (
        result.program_file_sha256
        == hashlib.sha256(json.dumps(document, indent=2).encode() + b"\n").hexdigest()
    )
    (tmp_path / "windows.json").write_text(json.dumps(document, ensure_ascii=False), encoding="utf-16")
    assert score(tmp_path / "windows.json").document() == result.document()


def holds(nest_path, instruction_path):
    parent, first, end = re.fullmatch(r"(.*)\[(\d+)(?::(\d+))?\]", nest_path).groups()
    match = re.match(rf"{re.escape(parent)}\[(\d+)\]", instruction_path)
    return bool(match) and int(first) <= int(match[1]) < int(end or int(first) + 1)


def tally(charges, column):
    totals = {}
    for charge in charges:
        count, energy, cycles = totals.get(charge[column], (0, 0, 0))
        totals[charge[column]] = (count + 1, energy + charge[4], cycles + charge[5])
    return totals


def assert_matches_expansion(document):
    result, charges = score(document), list(oracle.charges(document))
    assert (result.energy_fj, result.cycles) == (sum(c[4] for c in charges), sum(c[5] for c in charges))
    components = {
        name: (next(iter(part.values())), part["energy_fj"], part["cycles"])
        for name, part in result.components.items()
    }
    assert {name: part for name, part in components.items() if any(part)} == tally(charges, 1)
    memory = [charge for charge in charges if charge[2] is not None]
    profile = result.profile
    assert {region.name: region[2:] for region in profile.regions if region.accesses} == tally(memory, 2)
    tiles = {tile: total[1] for tile, total in tally(memory, 3).items()}
    assert {tile[:2]: tile.energy_fj for tile in profile.tiles if tile.energy_fj} == tiles
    assert profile.tape_energy_fj == result.energy_fj - sum(tiles.values())
    assert profile.lower_bound_fj == 64 * len(memory) + profile.tape_energy_fj
    by_instruction = tally(charges, 0)
    for nest in profile.nests:
        inside = [total for path, total in by_instruction.items() if holds(nest.path, path)]
        assert nest[2:] == (sum(total[1] for total in inside), sum(total[2] for total in inside))
    assert sum(nest.energy_fj for nest in profile.nests) == result.energy_fj
    executed = Counter(node["op"] for _, node, _, _ in oracle.expand(document["body"]))
    assert +Counter(result.logical_instructions) == executed


@pytest.fixture(params=["runs", "sweep"])
def method(request, monkeypatch):
    """Forces one method, in batches so small that every pattern spans several."""
    monkeypatch.setattr(
        pricing, "effort_of_sweep", lambda *_: 0 if request.param == "sweep" else float("inf")
    )
    monkeypatch.setattr(histograms, "_BATCH_PIECES", 16)
    monkeypatch.setattr(histograms, "_SWEEP_TILES", 1)
    monkeypatch.setattr(histograms, "_LONGEST_SWEPT_STRIDE", 15_000)


@pytest.mark.parametrize("seed", range(25))
def test_scores_match_expansion(method, seed):
    random = Random(seed)
    regions = {"pad": random.choice([1, 12_200, 36_000, 3_000_000]), "a": 40, "b": random.randint(100, 1500)}
    used = {name: regions[name] for name in "ab"}
    body = random_body(random, used, FLOAT_SOURCES, longest=40)
    assert_matches_expansion(program(regions, *(clear(*region) for region in used.items()), *body))


@pytest.mark.parametrize("seed", range(25))
def test_long_strides_match_expansion(method, seed):
    random = Random(seed)
    regions = {"pad": random.randint(1, 100_000), "a": random.choice([13_000, 60_000, 400_000])}
    assert_matches_expansion(program(regions, *random_body(random, regions, ["set", "recv"], longest=60)))


def test_tables_of_literals_match_expansion():
    def table(*offsets):
        return [put(word("x", offset), offset) for offset in offsets]

    repeated = loop("i", 3, *table(7, 8), put(word("x", 9, i=1)), *table(10, 11), send(word("x", 11)))
    broken = (
        *table(0, 1, 2, 4, 5),
        op("recv", word("x", 6)),
        *table(7, 7, 8),
        put(word("pad", 9)),
        *table(3, 2),
    )
    assert_matches_expansion(program({"pad": 12_283, "x": 12}, *broken, repeated, *table(9, 10, 11)))
    with pytest.raises(TilewrightError, match=r"body\[3\]\.dst: reaches word 3 "):
        score(program({"x": 3}, *table(0, 1, 2, 3, 4)))
    with pytest.raises(TilewrightError, match=r"body\[2\]\.src\[0\]: reads word 2 "):
        score(program({"x": 4}, *table(0, 1), send(word("x", 2)), *table(2, 3)))


def test_the_far_end_of_a_full_chip_matches_expansion():
    regions = {"all": machine.CAPACITY_WORDS}
    last = machine.CAPACITY_WORDS - 1
    scattered = loop("i", 40, loop("j", 30, op("recv", word("all", last, i=-9_000_001, j=-777))))
    assert_matches_expansion(program(regions, scattered, send(word("all", last))))


def test_totals_beyond_64_bits_are_exact(method):
    def repeated(times):
        sums = loop("i", 200, loop("j", 150, put(word("x", i=70, j=3))))
        return score(program({"pad": 30_000, "x": 15_000}, loop("again", times, sums)))

    once, often = repeated(1), repeated(2**45)
    assert often.energy_fj == once.energy_fj * 2**45 > 2**64
    assert often.cycles == once.cycles * 2**45
    assert [tile.energy_fj for tile in often.profile.tiles] == [
        t.energy_fj * 2**45 for t in once.profile.tiles
    ]


def test_long_overlapping_loops_are_priced_exactly():
    rows, columns = 300_000, 200_000
    words = rows + columns - 1
    result = score(program({"x": words}, loop("i", rows, loop("j", columns, put(word("x", i=1, j=1))))))
    times = [min(index + 1, columns, words - index) for index in range(words)]
    places = map(oracle.locate.__wrapped__, range(1, words + 1))
    prices = [256 * tile[0] + 2 * cell[0] for tile, cell in places]
    assert result.energy_fj == sum(count * price for count, price in zip(times, prices, strict=True))


def test_a_large_strided_program_takes_little_memory():
    half = 30_000_000
    fill = loop("i", half, put(word("x", i=2)), put(word("x", 1, i=2)))
    tracemalloc.start()
    try:
        result = score(program({"x": 2 * half}, fill, loop("i", half // 2, send(word("x", i=3)))))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 200 * MIB
    assert result.peak_initialized_program_words == 2 * half
    plain = score(program({"x": 2 * half}, clear("x", 2 * half)))
    assert result.components["writes"] == plain.components["writes"]


def test_a_program_beyond_the_limit_on_work_is_refused():
    words, length = 380_000_000, 1_000_000
    nests = [loop("i", length, loop("j", length, put(word("x", i=1, j=stride)))) for stride in range(2, 379)]
    with pytest.raises(TilewrightError, match="overlapping strides"):
        score(program({"x": words}, clear("x", words), *nests * 3))


@pytest.mark.parametrize("words", [1, 12_287, 12_288, 61_437])
def test_the_placement_follows_the_definition(words):
    places = [oracle.locate.__wrapped__(address) for address in range(1, words + 1)]
    pairs = [(-1, -1), *((i, j) for (_, j, i), _ in places), (-1, -1), *((u, v) for _, (_, u, v) in places)]
    result = score(program({"x": words}))
    assert (
        result.placement_sha256 == hashlib.sha256(b"".join(struct.pack("<hh", *p) for p in pairs)).hexdigest()
    )
    held = Counter(tile[1:] for tile, _ in places) + Counter((0, column) for column in range(250))
    assert (result.memory_tiles, result.max_tile_scratch_words) == (len(held), max(held.values()))
    assert machine.energy_below(np.array([words])) == sum(
        256 * tile[0] + 2 * cell[0] for tile, cell in places
    )


@pytest.mark.parametrize(("words", "processors"), [(0, 1), (125, 126), (126, 126), (127, 127), (999, 250)])
def test_issuing_processors_count_the_core_once(words, processors):
    document = program({"x": 1}, loop("i", words, op("recv", word("x"))))
    assert score(document).instruction_issuing_processors == processors


def test_a_long_program_has_a_short_profile(shared):
    profile = score(reference_path(shared, "qda-small")).profile
    assert 10 < len(profile.nests) < 200
    assert max(nest.energy_fj for nest in profile.nests) < profile.energy_fj / 4
