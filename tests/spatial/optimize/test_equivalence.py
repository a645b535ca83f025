from pathlib import Path
from random import Random

import numpy as np
import pytest
from support.loop_nests import nested_program, tangled_program
from support.spatial_oracle import interpret, upstream_proof_visits
from support.spatial_programs import (
    copy_of,
    loop,
    op,
    program,
    put,
    random_word,
    reference,
    reference_path,
    send,
    word,
)

from tilewright.errors import VerificationError
from tilewright.progress import no_progress
from tilewright.spatial.api import load_program
from tilewright.spatial.optimize.equivalence import proof, rounds
from tilewright.spatial.optimize.equivalence.proof import UnprovedError, prove
from tilewright.spatial.optimize.equivalence.trials import Cut, run_trials
from tilewright.spatial.optimize.equivalence.visits import count_visits

A, B, C = word("a"), word("b"), word("c")
SEEDS = 40


def small(*body, words=1):
    start = [op("recv", A), op("recv", B), op("recv", C), loop("n", words, op("recv", word("m", n=1)))]
    return load_program(program({"a": 1, "b": 1, "c": 1, "m": words}, *start, *body))


def test_the_check_imports_no_pass():
    for path in Path(proof.__file__).parent.glob("*.py"):
        imports = [line for line in path.read_text().splitlines() if "tilewright.spatial.optimize" in line]
        assert all("optimize.equivalence" in line for line in imports), path


def test_expansion_sees_through_copies_but_not_through_a_reordered_sum():
    original = small(op("add", A, A, B), op("add", A, A, C), send(A))
    assert (
        prove(original, small(op("add", B, A, B), op("copy", A, C), op("add", C, B, A), send(C)))
        == "expansion"
    )
    with pytest.raises(VerificationError, match="in another way"):
        prove(original, small(op("add", B, B, C), op("add", A, A, B), send(A)))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (op("select", A, A, B, C), op("select", A, A, C, B)),
        (op("cmp", A, A, B), op("cmp", A, A, B) | {"predicate": "le"}),
        (put(A, 0), put(A, 1 << 31)),
    ],
)
def test_near_misses_are_faults(one, other):
    with pytest.raises(VerificationError):
        prove(small(one, send(A)), small(other, send(A)))


def test_induction_proves_a_loop_that_could_never_run():
    def summing(*step):
        return small(loop("e", 10**12, loop("i", 1000, *step)), send(A), words=1001)

    original = summing(op("add", A, A, word("m", i=1)))
    assert prove(original, summing(op("copy", B, word("m", i=1)), op("add", A, A, B))) == "induction"
    with pytest.raises(UnprovedError):
        prove(original, summing(op("add", A, A, word("m", 1, i=1))))


def test_induction_finds_a_difference_that_takes_many_iterations_to_show():
    def shifting(fed):
        shift = loop("i", 19, op("copy", word("m", i=1), word("m", 1, i=1)))
        return small(loop("e", 10**9, shift, op("copy", word("m", 19), fed)), send(word("m")), words=20)

    assert prove(shifting(A), shifting(A)) == "induction"
    with pytest.raises(UnprovedError):
        prove(shifting(A), shifting(B))


def test_induction_tells_a_word_read_in_the_last_iteration_alone():
    def reading(*before):
        inner = loop("i", 10**6, op("add", A, A, word("m", e=1)))
        return small(*before, loop("e", 500, inner), send(A), words=500)

    with pytest.raises(UnprovedError):
        prove(reading(), reading(put(word("m", 499))))


@pytest.mark.parametrize("generate", [tangled_program, nested_program])
def test_induction_never_proves_a_mutant_that_behaves_differently(generate, monkeypatch):
    monkeypatch.setattr(proof, "_FEWEST_FOR_INDUCTION", 0)
    monkeypatch.setattr(rounds, "_FEWEST_INSTRUCTIONS", 1)

    def steps(body):
        return [step for node in body for step in (steps(node["body"]) if "loop" in node else [node])]

    outcomes = set()
    for seed in range(SEEDS):
        random = Random(seed)
        original = generate(random)
        mutant = copy_of(original)
        if not (binary := [step for step in steps(mutant["body"]) if len(step.get("src", [])) == 2]):
            continue
        step = random.choice(binary)
        step["src"][random.randrange(2)] = step["dst"]
        first = load_program(original)
        try:
            prove(first, load_program(mutant))
        except VerificationError:
            outcomes.add("refused")
        else:
            outcomes.add("proved")
            tape = [random_word(random) for _ in range(first.input_words)]
            assert interpret(original, tape)[0] == interpret(mutant, tape)[0], seed
    assert outcomes == {"proved", "refused"}


def test_trials_name_the_first_word_that_differs():
    with pytest.raises(VerificationError, match="other bits as word 1 in the trial `mixed`"):
        run_trials(small(send(A), send(B)), small(send(A), send(C)), no_progress, 100)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (op("add", A, A, B), op("add", A, B, A)),
        (op("add", A, A, B), op("sub", A, A, B)),
        (op("select", A, A, B, C), op("select", A, A, C, B)),
        (op("cmp", A, A, B), op("cmp", A, A, B) | {"predicate": "le"}),
    ],
)
@pytest.mark.parametrize("steps", [1, 10**6])
def test_fingerprints_show_a_change_that_the_output_hides(one, other, steps):
    def hiding(step):
        fading = loop("i", steps, op("mul", A, A, A), op("add", A, A, B))
        return small(step, fading, op("cmp", A, A, A), send(A))

    with pytest.raises(VerificationError, match="in the trial `fingerprints`"):
        run_trials(hiding(one), hiding(other), no_progress, 10**7)


def test_a_long_round_still_runs_until_what_it_carries_shows():
    def iterating(fed):
        work = loop("i", 2**20, op("add", word("m"), word("m"), word("m", i=1)))
        carry = [op("copy", A, B), op("copy", B, C), op("copy", C, fed)]
        return small(loop("e", 300, work, *carry), send(A), words=2**20)

    with pytest.raises(VerificationError):
        run_trials(iterating(word("m")), iterating(word("m", 1)), no_progress, 100)


def test_a_tape_of_ones_own_runs_the_iterations_that_were_cut():
    def reading(*before):
        inner = loop("i", 4000, op("add", A, A, word("m", e=1)))
        return small(*before, loop("e", 500, inner), send(A), words=500)

    programs, tape = (reading(), reading(put(word("m", 499)))), np.ones(503, np.float32).view(np.uint32)
    assert run_trials(*programs, no_progress, 100).shortened == [Cut("e", 500, 3)]
    with pytest.raises(VerificationError, match="in the trial `own`"):
        run_trials(*programs, no_progress, 100, tape)


@pytest.mark.parametrize(
    ("size", "first_of_edge", "is_right"), [(4, 1000, True), (4, 999, False), (5, 1000, False)]
)
def test_the_name_of_a_block_is_only_a_hint(size, first_of_edge, is_right):
    def sums(variable, count, *place, **strides):
        return loop(variable, count, loop("i", 5000, op("add", A, A, word("m", *place, **strides))))

    original = small(sums("j", 1002, j=1), send(A), words=1002)
    blocks = loop(f"j/{size}", 1002 // size, sums("j", size, **{"j": 1, f"j/{size}": 4}))
    blocked = small(blocks, sums("j", 2, first_of_edge, j=1), send(A), words=1002)
    if is_right:
        assert prove(original, blocked) == "induction"
        assert run_trials(original, blocked, no_progress, 100).shortened == [Cut("j/4", 250, 3)]
    else:
        with pytest.raises(VerificationError):
            prove(original, blocked)
        with pytest.raises(VerificationError):
            run_trials(original, blocked, no_progress, 100)


def test_trials_cut_only_rounds_and_say_so():
    def training(last):
        update = loop("i", 64, op("add", word("m", i=1), word("m", i=1), last))
        return small(loop("epoch", 10**9, update), loop("n", 64, send(word("m", n=1))), words=64)

    result = run_trials(training(A), training(A), no_progress, most_instructions=100)
    assert result.shortened == [Cut("epoch", 10**9, 3)]
    assert result.instructions == 3 + 64 + 3 * 64 + 64
    with pytest.raises(VerificationError):
        run_trials(training(A), training(B), no_progress, most_instructions=100)


def test_trials_leave_a_namesake_of_a_round_whole():
    rounds = loop("i", 1100, loop("j", 1000, op("add", A, A, B)))
    step = op("add", word("m", i=1), word("m", i=1), A)
    out = loop("n", 1100, send(word("m", n=1)))
    original = small(rounds, loop("j", 2, loop("i", 1100, step)), out, words=1100)
    swapped = small(rounds, loop("i", 1100, loop("j", 2, step)), out, words=1100)
    assert run_trials(original, swapped, no_progress, most_instructions=2000).shortened == [Cut("i", 1100, 3)]


@pytest.mark.parametrize("name", ["loop-shapes", "many-tiles", "tiny-sgd", "sgd-w32-e300"])
def test_visits_are_those_that_upstream_published(shared, name):
    published = reference(shared, f"programs/{name}.score.json")["initialization_proof_visits"]
    assert count_visits(load_program(reference_path(shared, name))) == published


def test_visits_stop_at_the_last_new_word_or_give_up():
    fill = loop("i", 50, put(word("m", i=2)), put(word("m", 1, i=2)), send(word("m")))
    document = program({"m": 100}, loop("nothing", 7), fill)
    assert count_visits(load_program(document)) == upstream_proof_visits(document) == 2 + 49 * 3 + 2
    never = program({"m": 1001}, loop("i", 500, loop("j", 500, put(word("m", i=1, j=1)))))
    assert count_visits(load_program(never)) is None
