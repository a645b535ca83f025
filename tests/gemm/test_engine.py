import random
from dataclasses import replace

import numpy as np
import pytest
from support.products import operands, plan_with_blocks, stored, true_product, values_of

from tilewright import schemas
from tilewright.formats.units import MIB
from tilewright.gemm.checkpoints import checkpoint_keys
from tilewright.gemm.engine import Metrics, compute_blocks, compute_product
from tilewright.gemm.kernel.multiply import Multiplier
from tilewright.gemm.mfenx.plan import striped_plan
from tilewright.gemm.plan import make_plan
from tilewright.store.expression import Expression
from tilewright.store.tensors import Store, Tensor


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def test_any_blocks_panels_and_chunks_give_the_product_within_the_read_bound(store):
    choose = random.Random(1)
    for seed in range(60):
        shape = [choose.randint(1, 30) for _ in range(3)]
        a, b = operands(shape, seed=seed)
        left, right = (stored(store, matrix, choose.choice([30, 64, 101, 1000, MIB])) for matrix in (a, b))
        block = [choose.choice([size, choose.randint((size + 2) // 3, size)]) for size in shape]
        left_depth = choose.choice([block[1], choose.randint(1, block[1])])
        plan = plan_with_blocks(left, right, block, left_depth, choose.randint(1, left_depth))
        product = compute_product(plan, store, threads=choose.randint(1, 2))
        assert np.array_equal(values_of(product.tensor), true_product(a, b)), plan
        assert 0 < product.metrics.bytes_read <= plan.bytes_read_bound, plan


@pytest.mark.parametrize("block", [(2, 3, 150_001), (3, 2, 70_000), (1, 3, 5000)])
def test_rows_longer_than_a_frame(store, block):
    a, b = operands((3, 3, 150_001))
    left, right = stored(store, a), stored(store, b)
    product = compute_product(plan_with_blocks(left, right, block), store, threads=2)
    assert np.array_equal(values_of(product.tensor), true_product(a, b))


def test_a_striped_job_whose_right_rows_do_not_fit_reads_them_once_for_each_piece(store):
    a, b = operands((2, 3, 900_001))
    left, right = stored(store, a, 100_001), stored(store, b, 100_001)
    plan = striped_plan(Expression.of(left, right), 10 * MIB, io_bytes=100_001)
    assert plan.tiling.right_panel_columns < 900_001
    product = compute_product(plan, store, threads=1)
    assert np.array_equal(values_of(product.tensor), true_product(a, b))
    assert product.metrics.bytes_read == a.nbytes + 2 * b.nbytes


def test_the_bytes_read_are_those_that_the_store_handed_out(store, monkeypatch):
    left, right = (stored(store, matrix, 1000) for matrix in operands((40, 50, 60)))
    sizes, read_chunk = [], Tensor.read_chunk

    def counted(tensor, index, buffer):
        sizes.append(tensor.chunk_length(index))
        return read_chunk(tensor, index, buffer)

    monkeypatch.setattr(Tensor, "read_chunk", counted)
    metrics = compute_blocks(plan_with_blocks(left, right, (15, 50, 25), 20, 7), store, threads=2)
    assert metrics.bytes_read == sum(sizes)


@pytest.mark.parametrize(("shards", "threads"), [(1, 1), (3, 2), (20, 1)])
def test_shards_share_out_the_blocks_and_change_no_byte(tmp_path, store, shards, threads):
    left, right = (stored(store, matrix) for matrix in operands((40, 50, 60)))
    plan = plan_with_blocks(left, right, (15, 25, 30))
    whole = compute_product(plan, store, threads=1)
    schemas.validate("gemm", whole.document(), "gemm.json")

    other = Store(tmp_path / "other")
    done = [compute_blocks(plan, other, threads=threads, shard=(n, shards)) for n in range(shards)]
    assert sum(metrics.blocks_computed for metrics in done) == plan.block_count == 12
    gathered = compute_product(plan, other, threads=threads)
    assert gathered.metrics == Metrics(blocks_computed=0, blocks_reused=12, bytes_read=0)
    assert gathered.document() == whole.document()


def test_progress_rises_to_the_work_that_was_left(store):
    left, right = (stored(store, matrix) for matrix in operands((40, 50, 60)))
    plan = plan_with_blocks(left, right, (20, 50, 60), 10)
    compute_blocks(plan, store, threads=1, shard=(0, 2))
    calls = []
    compute_product(plan, store, threads=1, progress=lambda *call: calls.append(call))
    assert calls == [(12_000 * panel, 60_000) for panel in range(1, 6)]


def test_an_edit_recomputes_only_the_blocks_that_read_it(store):
    a, b = operands((40, 50, 60))

    def blocks_computed():
        left, right = stored(store, a, 200), stored(store, b, 120)
        product = compute_product(plan_with_blocks(left, right, (10, 25, 30)), store, threads=1)
        assert np.array_equal(values_of(product.tensor), true_product(a, b))
        return product.metrics.blocks_computed

    assert blocks_computed() == 16
    a[17] += 1
    assert blocks_computed() == 4
    b[49, 0] += 1
    assert blocks_computed() == 4
    a[17] -= 1
    b[49, 0] -= 1
    assert blocks_computed() == 0


def test_the_same_bytes_in_another_shape_share_no_checkpoint(store):
    a, b = operands((4, 4, 4))
    keys = set()
    for rows in (2, 4, 8):
        left, right = stored(store, a.reshape(rows, -1)), stored(store, b.reshape(-1, rows))
        keys.add(checkpoint_keys(plan_with_blocks(left, right, (2, 2, 2)))[0])
    assert len(keys) == 3


@pytest.mark.parametrize("memory", [16 * MIB, 64 * MIB, 512 * MIB])
def test_one_row_of_a_4096_cube_is_in_a_quarter_of_the_blocks_at_most(store, memory):
    left = right = stored(store, np.zeros((4096, 4096), np.int32))
    digests = list(left.chunk_digests)
    digests[2000 * 4096 * 4 // MIB] = "1" * 64
    before, after = (
        set(make_plan(Expression.of(each, right), memory).keys)
        for each in (left, replace(left, chunk_digests=digests))
    )
    assert 1 <= len(after - before) <= len(before) / 4


def test_panels_of_zeros_are_neither_multiplied_nor_read(store, monkeypatch):
    a, b = operands((40, 40, 40))
    a *= np.kron(np.diag([1, 1, 0, 1]), np.ones((10, 10), int)).astype(np.int32)
    a[0], b[30:] = 0, 0
    left, right = stored(store, a, 1600), stored(store, b, 1600)
    calls, add_product = [], Multiplier.add_product
    monkeypatch.setattr(Multiplier, "add_product", lambda *call: calls.append(add_product(*call)))
    steps = []
    plan = plan_with_blocks(left, right, (10, 40, 40), 40, 10)
    product = compute_product(plan, store, threads=1, progress=lambda done, total: steps.append(done / total))
    assert np.array_equal(values_of(product.tensor), true_product(a, b))
    assert (len(calls), product.metrics.bytes_read, steps[-1]) == (2, (3 + 2) * 1600, 1)


def test_sweeping_keeps_the_named_checkpoints(store):
    left, right = (stored(store, matrix) for matrix in operands((40, 50, 60)))
    plan = plan_with_blocks(left, right, (10, 50, 60))
    keep = set(compute_product(plan, store, threads=1).checkpoints[:3])
    files, size = store.blobs.sweep(["checkpoints"], keep, dry_run=True)
    assert files == 1
    assert size > 4 * 10 * 60
    assert store.blobs.sweep(["checkpoints"], keep, dry_run=False) == (files, size)
    assert compute_blocks(plan, store, threads=1).blocks_reused == 3
