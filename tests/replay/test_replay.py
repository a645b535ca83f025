import ast
import json
import random
from pathlib import Path

import numpy as np
import pytest
from support import emulated_arm
from support.products import UNITS, flip_bit, forced_unit, operands, random_matrix, stored, true_product

import tilewright.replay
from tilewright import schemas
from tilewright.errors import TilewrightError
from tilewright.formats.units import MIB
from tilewright.native.vectors import NEON
from tilewright.replay import verify
from tilewright.replay.kernel import SLAB_BYTES, Subtractor, subtract_product
from tilewright.replay.norms import NormMeter, Norms, measure_norms
from tilewright.replay.tiles import TileSize
from tilewright.replay.verify import Verdict, merge_verdicts, replay
from tilewright.store.tensors import DamagedTensorError, Store

LOW, HIGH = -(2**31), 2**31 - 1


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def replayed(store, a, b, claim=None, chunk_bytes=MIB, threads=1, **options):
    matrices = a, b, true_product(a, b) if claim is None else claim
    tensors = (stored(store, matrix, chunk_bytes) for matrix in matrices)
    return replay(*tensors, memory=16 * MIB, threads=threads, **options)


def test_replay_imports_nothing_from_gemm():
    for path in Path(tilewright.replay.__file__).parent.glob("*.py"):
        imports = [
            node
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        assert not any("gemm" in ast.unparse(node) for node in imports), path


def test_a_flipped_bit_in_any_one_element_is_found(store, monkeypatch):
    monkeypatch.setattr(verify, "choose_tile", lambda *_: TileSize(7, 17, 3, 2))
    a, b = operands((9, 5, 23))
    truth = true_product(a, b)
    for number, (row, column) in enumerate(np.ndindex(truth.shape)):
        claim = truth.copy()
        claim.view(np.uint32)[row, column] ^= 1 << number % 32
        verdict = replayed(store, a, b, claim)
        assert (verdict.verified, verdict.mismatch_count) == (False, 1)
        assert verdict.first_mismatches == ((row, column, truth[row, column], claim[row, column]),)
        assert verdict.wrong_rectangles == ((row, row + 1, column, column + 1),)


def test_the_verdict_does_not_depend_on_tiles_chunks_or_shards(store, monkeypatch):
    choose = random.Random(2)
    for seed in range(25):
        shape = rows, depth, columns = [choose.randint(1, 70) for _ in range(3)]
        a, b = operands(shape, choose.choice([5, 31]), seed)
        is_wrong = random_matrix(seed, rows, columns) % choose.choice([1, 7, 200, HIGH]) == 0
        tensors = [
            stored(store, m, choose.choice([61, 64, 999])) for m in (a, b, true_product(a, b) + is_wrong)
        ]
        whole = replay(*tensors, memory=16 * MIB, threads=1)
        assert whole.complete
        assert whole.mismatch_count == is_wrong.sum()
        assert [list(each[:2]) for each in whole.first_mismatches] == np.argwhere(is_wrong)[:10].tolist()
        for top, bottom, start, stop in whole.wrong_rectangles:
            is_wrong[top:bottom, start:stop] = False
        assert not is_wrong.any()
        schemas.validate("replay", whole.document(tensors[2].root), "replay.json")

        size = TileSize(*(choose.randint((side + 3) // 4, side) for side in (rows, columns, depth, depth)))
        shards = choose.choice([2, 3, 5])
        with monkeypatch.context() as patch:
            patch.setattr(verify, "choose_tile", lambda *_, size=size: size)
            shares = [replay(*tensors, memory=16 * MIB, threads=1, shard=(n, shards)) for n in range(shards)]
        handed_over = [Verdict.from_json(json.loads(json.dumps(share.as_json()))) for share in shares]
        assert merge_verdicts(handed_over[::-1]) == whole


@pytest.mark.parametrize("shape", [(300, 200, 301), (3, 9, 600_001)])
def test_the_verdict_does_not_depend_on_threads(store, shape):
    a, b = operands(shape)
    claim = true_product(a, b)
    claim[::2, ::100] += 1
    calls = []
    assert replayed(store, a, b, claim, threads=2, progress=lambda *call: calls.append(call)) == replayed(
        store, a, b, claim
    )
    assert calls[-1] == (np.prod(shape), np.prod(shape))


def test_only_shares_that_cover_everything_once_are_verified(store):
    a, b = operands((9, 4, 5), bits=3)
    first, second, third = (replayed(store, a, b, shard=(n, 3)) for n in range(3))
    whole = merge_verdicts([first, second, third])
    assert whole.document(whole.product_root)["verified"]
    assert not whole.document("0" * 64)["verified"]
    for shares in ([first], [first, third], [first, first, third], [first, second, second, third]):
        document = merge_verdicts(shares).document(whole.product_root)
        assert (document["verified"], document["overflow"]) == (False, "possible")
    with pytest.raises(TilewrightError, match="not all about one product"):
        merge_verdicts([first, second, replayed(store, a + 1, b, shard=(2, 3))])


def test_a_claim_of_the_wrong_shape_is_refused(store):
    a, b = operands((2, 3, 4))
    with pytest.raises(TilewrightError, match="cannot be 4×2"):
        replayed(store, a, b, true_product(a, b).T)


@pytest.mark.parametrize("damaged", range(3))
def test_a_damaged_chunk_is_named_from_any_thread(store, damaged):
    a, b = operands((300, 200, 301))
    tensors = [stored(store, matrix, 50_000) for matrix in (a, b, true_product(a, b))]
    flip_bit(store.chunk_path(tensors[damaged].chunk_digests[-1]), 0)
    with pytest.raises(DamagedTensorError) as caught:
        replay(*tensors, memory=16 * MIB, threads=2)
    assert caught.value.root == tensors[damaged].root


@pytest.mark.parametrize(
    ("a", "b", "overflow"),
    [
        ([[HIGH]], [[1]], "none"),
        ([[LOW]], [[-1]], "possible"),
        ([[46340]], [[46340]], "none"),
        ([[46341]], [[46341]], "possible"),
        ([[2**30, 2**30]], [[1], [1]], "possible"),
        ([[LOW] * 64], [[LOW]] * 64, "possible"),  # Its squares sum to a multiple of 2^64.
        ([[LOW] * 64], [[0]] * 64, "none"),
        ([[HIGH, -HIGH], [HIGH, HIGH]], [[0, 1], [1, 0]], "none"),
        ([[0, 1], [1, 0]], [[HIGH, -HIGH], [HIGH, HIGH]], "none"),
        ([[40000] + [100] * 999], [[40000]] + [[100]] * 999, "none"),  # Only the 2-norms prove it.
    ],
)
def test_overflow_at_the_edge_of_the_bounds(store, a, b, overflow):
    assert replayed(store, np.array(a, np.int32), np.array(b, np.int32)).overflow == overflow


def test_overflow_is_none_only_when_nothing_wraps(store):
    choose = random.Random(4)
    outcomes = set()
    for seed in range(100):
        a, b = operands([choose.randint(1, 20) for _ in range(3)], choose.randint(13, 16), seed)
        wraps = not np.array_equal(a.astype(object) @ b.astype(object), true_product(a, b))
        outcomes.add((wraps, replayed(store, a, b).overflow))
    assert outcomes == {(True, "possible"), (False, "possible"), (False, "none")}


def true_norms(lines):
    lines = abs(lines.astype(object))
    return Norms(lines.max(), lines.sum(axis=1).max(), min(2**62 - 1, (lines * lines).sum(axis=1).max()))


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_every_vector_width(unit):
    unit = forced_unit(unit)
    for shape, bits in [((1, 1, 1), 31), ((7, 19, 33), 20), ((200, 300, 70), 31)]:
        a, b = operands(shape, bits)
        residue = true_product(a, b) + 1
        Subtractor(unit).subtract(residue, a, b)
        assert (residue == 1).all()
        rows, columns = NormMeter(len(a), True, unit), NormMeter(b.shape[1], False, unit)
        for part in (slice(None, 5), slice(5, None)):
            rows.add(a[:, part])
            columns.add(b[part])
        assert (rows.norms(), columns.norms()) == (true_norms(a), true_norms(b.T))


@pytest.mark.skipif(not emulated_arm.tools_are_installed(), reason="needs qemu-user and AArch64 binutils")
def test_neon_under_an_emulator(tmp_path):
    a, b = operands((13, 261, 21), bits=25)
    residue, slab = true_product(a, b) + 1, np.zeros(SLAB_BYTES, np.uint8)
    emulated_arm.emulate(subtract_product(NEON), tmp_path)(residue, a, b, slab, 21, 261, 21, 13, 261, 21)
    assert (residue == 1).all()
    for of_rows, lines in ((True, a), (False, a.T)):
        totals = np.zeros((3, len(lines) + NEON.lanes), np.int64)
        emulated_arm.emulate(measure_norms(NEON, of_rows), tmp_path)(a, *totals, 13, 261, 261)
        assert tuple(totals.max(axis=1)) == true_norms(lines)
