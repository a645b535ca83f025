from dataclasses import replace

import numpy as np
import pytest
from support.checks import checked, integers, reduced, subject_of, truth
from support.layers import requantization
from support.products import operands, true_product

from tilewright.arithmetic.systems import EXACT, INT32, INT64, NumberSystem
from tilewright.replay import probabilistic, shares
from tilewright.replay.areas import Rectangle
from tilewright.replay.wording import assurance

ZERO_DIVISORS = [
    (INT32, 2**31),
    (INT64, 2**63),
    (EXACT, 2**64),
    (EXACT, 1),
    (NumberSystem(2), 1),
    (NumberSystem(2**64), 2**63),
    (NumberSystem(3**40), 3**39),
    (NumberSystem(5 * 65537), 65537),
    (NumberSystem(17 * (2**59 - 55)), 2**59 - 55),
    (NumberSystem(65521), 1),
    (NumberSystem(2**64 - 59), 1),
]


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(shares, "saves_work", lambda _: True)


@pytest.mark.usefixtures("at_any_size")
@pytest.mark.parametrize(("system", "error"), ZERO_DIVISORS, ids=lambda each: getattr(each, "name", ""))
def test_it_agrees_with_replay_where_elements_are_off_by_a_zero_divisor(store, notes_for, system, error):
    for seed, stacks in enumerate([((), ()), ((3,), (3,)), ((2, 1), (2,)), ((2,), ())]):
        a, b = (
            reduced(integers((*stack, *shape), 70, seed), system)
            for stack, shape in zip(stacks, [(7, 5), (5, 6)], strict=True)
        )
        offsets = (
            {"left_zero": -3, "right_zero": integers(6, 60), "bias": integers(6, 60)} if seed % 2 else {}
        )
        claim = truth(a, b, system, **offsets)
        subject = subject_of(store, a, b, claim, system, offsets=offsets, method="probabilistic")
        assert checked(subject, notes=notes_for(2)).verified
        claim.flat[[3 + seed, -1, -2]] += [error, error, -error]
        subject = subject_of(store, a, b, claim, system, offsets=offsets, claim_name=None)
        outcome = checked(replace(subject, method="probabilistic"), notes=notes_for(1 + seed))
        assert outcome.verdict.errors.total == 3
        assert outcome.verdict == checked(subject).verdict


@pytest.mark.parametrize(("system", "error"), ZERO_DIVISORS, ids=lambda each: getattr(each, "name", ""))
def test_no_two_entries_of_a_vector_hide_the_same_error(system, error):
    bits = probabilistic.entry_bits(system)
    assert 64 % bits == 0
    assert len({system.reduce(entry * error) for entry in range(1 << bits)}) == 1 << bits


def test_the_vectors_follow_from_every_digest_and_parameter(store):
    def vectors(a=1, b=1, claim=1, **offsets):
        subject = subject_of(store, [[a]], [[b] * 500], [[claim] * 500], offsets=offsets)
        source = probabilistic._vectors(subject.digest, shares.product_of(subject))
        entries = source.read(Rectangle.whole(source.shape))
        assert np.array_equal(entries[100:300, 5:9], source.read(Rectangle(100, 300, 5, 9)))
        assert 0.48 < entries.mean() < 0.52
        assert len(np.unique(entries, axis=1).T) == 64
        return entries.tobytes()

    assert vectors() == vectors()
    assert len({vectors(), vectors(a=2), vectors(b=2), vectors(claim=2), vectors(bias=2)}) == 5


def test_a_large_product_is_not_computed_and_no_message_speaks_of_replay(store):
    a, b = operands((500, 400, 450))
    claim, totals = true_product(a, b), []
    subject = subject_of(store, a, b, claim, method="probabilistic")
    document = checked(subject, threads=2, progress=lambda *call: totals.append(call)).document()
    assert (document["verified"], document["method"], document["error_bound"]) == (
        True,
        "probabilistic",
        2**-64,
    )
    assert totals[-1] == (64 * (a.size + b.size + claim.size),) * 2
    claim[[3, 499], [449, 0]] ^= -(2**31)
    subject = subject_of(store, a, b, claim, method="probabilistic")
    for outcome in (checked(subject), checked(replace(subject, claim_name=None))):
        assert [each[:2] for each in outcome.verdict.errors.first] == [(3, 449), (499, 0)]
        assert "replay" not in f"{outcome.rejection()} {assurance(document)}".lower()


@pytest.mark.usefixtures("at_any_size")
def test_every_requantized_value_is_held_against_the_sums(store):
    a, b = integers((9, 8), 7), integers((8, 7), 7)
    how = requantization([0.004], 3, "int8")
    claim = truth(a, b, how=how)
    assert checked(subject_of(store, a, b, claim, how=how, method="probabilistic")).verified
    claim[5, 6] ^= 1
    outcome = checked(subject_of(store, a, b, claim, how=how, method="probabilistic"))
    assert outcome.verdict.errors.first == ((5, 6, claim[5, 6] ^ 1, claim[5, 6]),)
