import ast
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.checks import checked, integers, put, reduced, resources, subject_of, truth
from support.layers import requantization
from support.products import flip_bit, operands, true_product

import tilewright.replay
from tilewright.arithmetic.systems import EXACT, INT32, INT64, NumberSystem
from tilewright.errors import TilewrightError
from tilewright.replay import shares, sweep
from tilewright.replay.areas import Rectangle
from tilewright.replay.check import ReplayOutcome, check, check_shard
from tilewright.replay.tiles import TileSize
from tilewright.replay.verdict import ReplayVerdict, merge_verdicts
from tilewright.store.tensors import DamagedTensorError

MODULI = [2, 251, 2**31, 2**61 - 1, 2**64 - 59, 2**64]
SYSTEMS = [INT32, INT64, EXACT, *map(NumberSystem, MODULI)]


def test_replay_imports_nothing_from_gemm():
    for path in Path(tilewright.replay.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        assert not any("gemm" in ast.unparse(node) for node in imports), path


def test_a_flipped_bit_in_any_one_element_is_found(store, monkeypatch):
    monkeypatch.setattr(sweep, "choose_tile", lambda *_: TileSize(6, 9, 3, 2))
    a, b = operands((7, 5, 10))
    right = true_product(a, b)
    for number, (row, column) in enumerate(np.ndindex(right.shape)):
        claim = right.copy()
        claim.view(np.uint32)[row, column] ^= 1 << number % 32
        outcome = checked(subject_of(store, a, b, claim, claim_name=None))
        assert not outcome.verified
        assert outcome.verdict.errors.first == ((row, column, right[row, column], claim[row, column]),)
        assert outcome.wrong_rectangles == ((row, row + 1, column, column + 1),)


@pytest.mark.parametrize("system", SYSTEMS, ids=lambda system: system.name)
def test_every_system_with_stacks_and_layers_whatever_the_tiles_chunks_and_shards(
    store, notes_for, monkeypatch, system
):
    choose = random.Random(system.name)
    stacks = [((), ()), ((3,), ()), ((), (4,)), ((5,), (5,)), ((2, 1), (3,)), ((3,), (2, 1)), ((), ())]
    for seed, (left_stack, right_stack) in enumerate(stacks):
        rows, depth, columns = (choose.randint(1, 11) for _ in range(3))
        a = reduced(integers((*left_stack, rows, depth), choose.choice([3, 14, 31, 63, 200]), seed), system)
        b = reduced(integers((*right_stack, depth, columns), choose.choice([3, 14, 32, 70]), seed), system)
        shapes = {"left_zero": (*left_stack, rows, 1), "right_zero": columns, "bias": columns}
        offsets = {
            name: integers(shape, choose.choice([4, 63])) for name, shape in shapes.items() if seed % 3
        }
        right = truth(a, b, system, **offsets)
        assert checked(subject_of(store, a, b, right, system, offsets=offsets)).verified

        is_wrong = integers(right.shape, 30, seed) % choose.choice([1, 2, 7]) == 0
        chunk_bytes = choose.choice([333, 999])
        subject = subject_of(store, a, b, right + is_wrong, system, None, offsets, chunk_bytes)
        whole = checked(subject)
        is_wrong, right = is_wrong.reshape(-1, columns), right.reshape(-1, columns)
        assert whole.verdict.errors.total == is_wrong.sum()
        places = np.argwhere(is_wrong)[:10].tolist()
        assert [each[:3] for each in whole.verdict.errors.first] == [(*at, right[*at]) for at in places]
        size = TileSize(*(choose.randint((side + 1) // 2, side) for side in (rows, columns, depth, depth)))
        with monkeypatch.context() as patch:
            patch.setattr(sweep, "choose_tile", lambda *_, size=size: size)
            assert checked(subject, notes=notes_for(choose.choice([2, 3]))).document() == whole.document()


@pytest.mark.parametrize("system", SYSTEMS, ids=lambda system: system.name)
def test_long_sums_of_extreme_values(store, system):
    for bits in (15, 27, 28, 31, 56, 63, 1023 if system == EXACT else 64):
        extremes = reduced([[-(2**bits)], [2**bits - 1], [-1]], system)
        a = extremes.repeat(300, axis=1)
        right = reduced(300 * extremes * extremes.T, system)
        assert checked(subject_of(store, a, a.T, right, system)).verified


@pytest.mark.parametrize("system", [INT64, EXACT, NumberSystem(251)], ids=lambda system: system.name)
def test_small_products_that_outgrow_a_word(store, monkeypatch, system):
    monkeypatch.setattr(sweep, "choose_tile", lambda *_: TileSize(2, 2, 6000, 3000))
    a = np.full((2, 40_000), 250, system.dtype or np.int32)
    assert checked(subject_of(store, a, a.T, [[250 * 250 * 40_000] * 2] * 2, system)).verified


@pytest.mark.parametrize("shapes", [((5,), (5,)), ((5,), (5, 3)), ((4, 5), (5,)), ((2, 4, 5), (5,))])
def test_vectors(store, shapes):
    a, b = (integers(shape, 40) for shape in shapes)
    assert checked(subject_of(store, a, b, system=EXACT)).verified
    assert not checked(subject_of(store, a, b, a @ b + 1, EXACT)).verified


@pytest.mark.parametrize("rounding", ["onnx", "tflite"])
def test_requantization_against_fractions(store, rounding):
    scales = [
        0.5,
        0.25,
        2**-7,
        0.0042,
        1 - 2**-33,
        1.0,
        1.5,
        3e-7,
        2**-31,
        2**-32,
        2**-33,
        1e-40,
        2**29,
        1e38,
    ]
    sums = [*range(-70, 70), *integers(60, 16), *integers(60, 31), -(2**31), 2**31 - 1, 2**24 + 1]
    a, b = np.array(sums, object)[:, None], np.ones((1, len(scales)), object)
    for dtype, zero_point, clamp in (("int16", -3, None), ("uint8", 128, (128, 250))):
        how = requantization(scales, zero_point, dtype, rounding, clamp)
        assert checked(subject_of(store, a, b, how=how)).verified


def test_wrong_sums_under_a_requantized_claim_are_blamed_on_the_engine(store):
    a, b = integers((4, 5), 7), integers((5, 6), 7)
    how = requantization([0.004], 0, "int8")
    subject = subject_of(store, a, b, truth(a, b, how=how) + np.eye(4, 6, dtype=int), how=how)
    assert (checked(subject).blames_claim, checked(subject).verdict.errors.total) == (True, 4)
    outcome = checked(replace(subject, sums=put(store, a @ b + 1)))
    assert (outcome.blames_claim, outcome.verdict.errors.total) == (False, 24)
    assert "disagrees with gemm" in str(outcome.rejection())


@pytest.mark.parametrize("shape", [(300, 200, 301), (3, 6, 600_001)])
def test_the_document_does_not_depend_on_threads(store, shape):
    a, b = operands(shape)
    claim = true_product(a, b)
    claim[::2, ::100] += 1
    subject, calls = subject_of(store, a, b, claim), []
    outcome = checked(subject, threads=2, progress=lambda *call: calls.append(call))
    assert outcome.document() == checked(subject).document()
    assert calls[-1] == (np.prod(shape), np.prod(shape))


def test_only_shares_that_cover_everything_once_are_verified(store):
    subject = subject_of(store, *operands((9, 4, 5)))
    first, second, third = (ReplayVerdict((band,)) for band in Rectangle(0, 9, 0, 5).bands(3))
    assert ReplayOutcome(subject, merge_verdicts([third, first, second], (9, 5))).verified
    for verdicts in ([first], [first, third], [first, first, third], [first, second, second, third]):
        assert not ReplayOutcome(subject, merge_verdicts(verdicts, (9, 5))).verified


def test_a_note_counts_only_if_it_is_whole_and_about_this_very_check(store, notes_for, tmp_path):
    a, b = operands((9, 4, 5))
    right, wrong = (subject_of(store, a, b, true_product(a, b) + error) for error in (0, 1))

    def work_left(subject, notes):
        calls = [(0, 0)]
        assert checked(subject, notes=notes, progress=lambda *call: calls.append(call)).verified == (
            subject is not wrong
        )
        return calls[-1][0]

    check_shard(right, resources(right), notes_for(1), 0)
    assert work_left(right, notes_for(1)) == 0
    assert work_left(wrong, notes_for(1)) == work_left(right, notes_for(1, "another key")) == 180
    assert work_left(replace(right, method="probabilistic"), notes_for(1)) == 180
    check_shard(wrong, resources(wrong), notes_for(1), 0)
    note = tmp_path / "replay.0.done"
    note.write_text(note.read_text().replace('"sums": [45', '"sums": [0'))
    assert work_left(wrong, notes_for(1)) == 180


@pytest.mark.parametrize("shape", [(1024, 4, 3), (2, 2, 1 << 20)])
def test_an_interrupted_check_resumes_and_remembers_what_it_found(store, notes_for, monkeypatch, shape):
    volume = int(np.prod(shape))
    monkeypatch.setattr(shares, "SEGMENT_MULTIPLY_ADDS", volume // 4)
    a, b = operands(shape, bits=5)
    claim = true_product(a, b)
    claim[0, 0] += 1
    subject, notes, totals = subject_of(store, a, b, claim, claim_name=None), notes_for(1), []

    def interrupt(done, total):
        if done > total // 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        checked(subject, notes=notes, progress=interrupt)
    for _ in range(2):
        outcome = checked(subject, notes=notes, progress=lambda done, total: totals.append(total))
        assert outcome.document() == checked(subject).document()
    assert (totals[0], totals[-1]) == (volume // 2, volume)


def test_a_claim_of_the_wrong_shape_or_too_little_memory_is_refused(store):
    a, b = operands((2, 3, 4))
    with pytest.raises(TilewrightError, match=r"claim\.npy: .* cannot be 2×3"):
        subject_of(store, a, b, a)
    with pytest.raises(TilewrightError, match="too little"):
        check(subject := subject_of(store, a, b), resources(subject, memory=1 << 20))


@pytest.mark.parametrize("damaged", range(3))
def test_a_damaged_chunk_is_named_from_any_thread(store, damaged):
    a, b = operands((300, 200, 301))
    subject = subject_of(store, a, b, true_product(a, b), chunk_bytes=50_000)
    flip_bit(store.chunk_path(subject.tensors[damaged].chunk_digests[-1]), 0)
    with pytest.raises(DamagedTensorError) as caught:
        checked(subject, threads=2)
    assert caught.value.root == subject.tensors[damaged].root
