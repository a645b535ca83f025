import json
from random import Random

import pytest
from support.loop_nests import nested_program, tangled_program
from support.spatial_oracle import interpret, upstream_proof_visits
from support.spatial_programs import copy_of, loop, op, program, put, random_word, reference_path, send, word

from tilewright.errors import TilewrightError, VerificationError
from tilewright.kinds.spatial.optimization import describe_checks
from tilewright.schemas import validate
from tilewright.spatial.api import load_program, program_bytes, score
from tilewright.spatial.build.lower import naive_product
from tilewright.spatial.build.mlp import MlpSettings, build_mlp
from tilewright.spatial.optimize import optimizer, search
from tilewright.spatial.optimize.budget import Budget
from tilewright.spatial.optimize.equivalence import proof
from tilewright.spatial.optimize.optimizer import optimize, optimize_program
from tilewright.spatial.optimize.place import place

SEEDS = 6


def as_json(result):
    return json.loads(program_bytes(result.program))


@pytest.mark.parametrize("generate", [tangled_program, nested_program])
def test_random_programs_send_the_same_bits_for_no_more_than_placement(generate):
    for seed in range(SEEDS):
        random = Random(seed)
        original = generate(random)
        result = optimize(original)
        validate("optimization", result.document(), "result")
        optimized = as_json(result)
        tape = [random_word(random) for _ in range(result.program.input_words)]
        assert interpret(optimized, tape)[0] == interpret(original, tape)[0]
        assert (
            score(optimized).energy_fj
            == result.energy_after_fj
            <= place(load_program(original)).energy_after_fj
        )
        assert result.initialization_proof_visits == upstream_proof_visits(optimized)
        assert result.proof.proved


@pytest.mark.slow
def test_a_learner_gains_the_same_under_other_names_and_another_order():
    learner = build_mlp(MlpSettings("sgd", features=49, width=257, epochs=1000, batch=7, train=70, test=5))
    text = program_bytes(learner).decode()
    for old, new in {"w1": "copy0", "x": "0:x", "h": "b_tile", "batch": "word", "s": "constant"}.items():
        text = text.replace(f'"{old}"', f'"{new}"')
    renamed = json.loads(text)
    Random(0).shuffle(renamed["regions"])
    plain, disguised = (
        search.find_cheapest(each, Budget(120), within_limit=True, pin_rounds=True)[0]
        for each in (learner, load_program(renamed))
    )
    energies = [score(json.loads(program_bytes(each))).energy_fj for each in (plain, disguised)]
    assert energies[0] == pytest.approx(energies[1], rel=1e-3)
    assert energies[0] < 0.8 * place(learner).energy_after_fj


def test_a_product_that_sends_each_sum_is_tiled_once_distributed(monkeypatch):
    # Its rounds are gone, so the trials may not shorten them, however long its tapes are.
    monkeypatch.setattr(optimizer, "INSTRUCTIONS_IF_PROVED", 1000)
    result = optimize_program(naive_product(100, 200, 100), 120)
    savings = {each.name: each.saving_fj for each in result.passes}
    assert savings["distribute"] > 0.02 * result.energy_before_fj
    assert (result.proof.proved, result.submittable) == (True, False)


def test_a_round_that_rereads_a_table_is_blocked_and_still_proved():
    row, total = word("table", i=1), word("sum")
    query = [op("recv", word("x")), put(total)]
    query += [loop("i", 30_000, op("mul", word("t"), row, word("x")), op("add", total, total, word("t")))]
    regions = {"x": 1, "t": 1, "sum": 1, "table": 30_000}
    fill = loop("i", 30_000, op("recv", row))
    original = load_program(program(regions, fill, loop("query", 100_003, *query, send(total))))
    shown = [], [], []
    meters = (lambda done, total, shares=shares: shares.append(done / total) for shares in shown)
    result = optimize_program(original, 120, None, *meters)
    assert all(shares == sorted(shares) and 0 == shares[0] < shares[-1] <= 1 for shares in shown)
    assert result.energy_after_fj < 0.7 * place(original).energy_after_fj
    assert (result.evidence, result.proof.method, result.submittable) == ("proved", "induction", True)
    assert [cut.loop for cut in result.execution.shortened] == ["query/64"]


@pytest.mark.parametrize(("terms", "untiled"), [(100, []), (300, [{"loop": "query", "nodes": 604}])])
def test_a_round_too_long_to_block_is_named(terms, untiled, monkeypatch):
    monkeypatch.setattr(optimizer, "INSTRUCTIONS_IF_PROVED", 1 << 22)
    total, product = word("sum"), word("t")
    steps = []
    for term in range(terms):
        steps += [
            op("mul", product, word("table", term, i=terms), word("x")),
            op("add", total, total, product),
        ]
    query = loop("query", 100_003, op("recv", word("x")), put(total), loop("i", 4, *steps), send(total))
    fill = loop("i", 4 * terms, op("recv", word("table", i=1)))
    document = optimize(program({"x": 1, "t": 1, "sum": 1, "table": 4 * terms}, fill, query)).document()
    validate("optimization", document, "result")
    assert document["untiled_loops"] == untiled
    warnings = " ".join(finding.text for finding in describe_checks(document) if finding.is_warning)
    assert ("query (604 nodes)" in warnings) == bool(untiled)


@pytest.mark.parametrize(("nested", "names"), [(True, ["i"]), (False, [])])
def test_a_long_body_is_named_once_and_only_if_it_could_be_tiled(nested, names):
    cell = word("c", i=8, j=1) if nested else word("c", j=1)
    inner = loop("j", 8, *[op("add", cell, cell, word("a", j=1))] * 501)
    start = [loop("n", words, op("recv", word(name, n=1))) for name, words in (("a", 8), ("c", 64))]
    end = loop("n", 64, send(word("c", n=1)))
    result = optimize(program({"a": 8, "c": 64}, *start, loop("i", 8, inner) if nested else inner, end))
    assert [each.loop for each in result.untiled_loops] == names


def test_more_time_never_gives_a_dearer_program_and_a_stop_is_reported():
    learner = build_mlp(MlpSettings("sgd", features=20, width=30, epochs=50, batch=7, train=70, test=5))

    def search_for(seconds):
        budget = Budget(seconds)
        savings = search.find_cheapest(learner, budget, within_limit=True, pin_rounds=False).savings
        return sum(each.saving_fj for each in savings), budget.timed_out

    savings, stops = zip(*map(search_for, (0, 0.1, 0.4, 120)), strict=True)
    assert stops == (True, True, True, False)
    assert 0 == savings[0] < savings[1] <= savings[2] < savings[3]
    assert search_for(0.4) == (savings[2], True)


@pytest.mark.parametrize("time_limit", [-1, float("nan"), float("inf"), "5", True])
def test_a_time_limit_must_be_a_duration(time_limit):
    with pytest.raises(TilewrightError, match="is not a duration"):
        optimize(program({"m": 1}, put(word("m"))), time_limit)


@pytest.mark.parametrize(("epochs", "evidence"), [(10**6, "strong"), (10**13, "partial")])
def test_the_evidence_without_a_proof(epochs, evidence, monkeypatch):
    monkeypatch.setattr(proof, "_MOST_STEPS", 1)
    monkeypatch.setattr(optimizer, "INSTRUCTIONS_IF_UNPROVED", 10**7)
    total = word("m")
    result = optimize(
        program({"m": 1}, op("recv", total), loop("e", epochs, op("add", total, total, total)), send(total))
    )
    assert result.evidence == evidence
    assert any(
        f"The evidence is {evidence}" in finding.text for finding in describe_checks(result.document())
    )


def test_a_program_that_sends_nothing_keeps_only_its_input():
    result = optimize(program({"m": 9}, put(word("m")), loop("i", 9, op("recv", word("m", i=1)))))
    assert (result.program.words, result.program.instruction_count) == (1, 9)
    assert optimize(program({"m": 9}, put(word("m")))).energy_after_fj == 0


def test_a_program_beyond_upstreams_limit_is_brought_within_it():
    busy = loop("i", 400, loop("j", 400, op("add", word("s"), word("s"), word("m", i=1, j=1))))
    original = program(
        {"m": 900, "s": 1}, loop("n", 799, op("recv", word("m", n=1))), put(word("s")), busy, send(word("s"))
    )
    result = optimize(original)
    assert result.submittable
    assert upstream_proof_visits(as_json(result)) <= 2 * result.program.words + 100_000


def test_a_faulty_pass_is_never_published(monkeypatch):
    original = program(
        {"m": 2}, loop("i", 2, op("recv", word("m", i=1))), *(send(word("m", i)) for i in (0, 1))
    )
    wrong = copy_of(original)
    wrong["body"][2] = wrong["body"][1]
    monkeypatch.setattr(search, "draft_of", lambda _, real=search.draft_of: real(load_program(wrong)))
    with pytest.raises(VerificationError, match="fault in Tilewright"):
        optimize(original)


@pytest.mark.parametrize(
    ("name", "target_fj", "method"),
    [
        ("seed-adam-w32-e100-k8", 96.2e9, "induction"),
        pytest.param("qda-small", 871_200_000, "expansion", marks=pytest.mark.slow),
    ],
)
def test_published_programs(shared, name, target_fj, method):
    original = load_program(reference_path(shared, name))
    result = optimize_program(original, 120)
    assert result.energy_after_fj < target_fj
    assert (result.proof.method, result.submittable) == (method, True)
    assert result.program.metadata == original.metadata


@pytest.mark.slow
def test_the_medium_learner(shared):
    """Its check takes as long again, and is left to the benchmark."""
    original = load_program(reference_path(shared, "medium-sgd-w512-e200"))
    savings = search.find_cheapest(original, Budget(120), within_limit=True, pin_rounds=True).savings
    assert 437_180_228_679_904 - sum(each.saving_fj for each in savings) < 1.0e14


@pytest.mark.parametrize(("name", "by_hand_fj"), [("nearest-200", 12.2e9), ("nearest-10000", 5.5e12)])
def test_the_search_comes_near_to_blocking_by_hand(shared, name, by_hand_fj):
    original = load_program(shared / f"spatial/reference/large/{name}.json")
    found = search.find_cheapest(original, Budget(120), within_limit=True, pin_rounds=True).program
    assert score(json.loads(program_bytes(found))).energy_fj < 1.1 * by_hand_fj
