"""XᵀX with a tall X: right in any cut, and mostly reused after rows are appended."""

import random
from dataclasses import replace

import numpy as np
import pytest
from support.products import random_matrix, stored, true_product, values_of

from tilewright import schemas
from tilewright.arithmetic.systems import EXACT, INT32, NumberSystem
from tilewright.formats.units import GIB, MIB
from tilewright.gemm.checkpoints import checkpoint_keys, discard_checkpoints
from tilewright.gemm.engine import compute_blocks, compute_product
from tilewright.gemm.gram import choose_gram
from tilewright.gemm.plan import make_plan
from tilewright.store.expression import Expression
from tilewright.store.tensors import Store, Tensor


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def plan_for(store, x, system=INT32, chunk_bytes=MIB, gram=True):
    expression = Expression.of(stored(store, x.T, chunk_bytes), stored(store, x, chunk_bytes), system)
    return make_plan(expression, 16 * MIB, gram=gram)


@pytest.mark.parametrize("chunk_bytes", [MIB, 10_000])
@pytest.mark.parametrize(
    ("system", "rows"), [(INT32, 4096), (EXACT, 8150), (NumberSystem(65521), 20_000)], ids=str
)
def test_appending_or_editing_rows_leaves_most_blocks(store, system, rows, chunk_bytes):
    x = abs(random_matrix(0, rows + rows // 100, 7, 15))

    def metrics(x):
        plan = plan_for(store, x, system, chunk_bytes)
        schemas.validate("plan", plan.document(), "plan.json")
        product = compute_product(plan, store, threads=1)
        true = true_product(x.T.astype(np.int64), x.astype(np.int64))
        assert values_of(product.tensor).tolist() == np.frompyfunc(system.reduce, 1, 1)(true).tolist()
        return product.metrics

    assert metrics(x[:rows]).blocks_reused == 0
    appended = metrics(x)
    assert appended.blocks_reused >= 3 * appended.blocks_computed > 0
    x[1000, 3] ^= 1
    assert metrics(x).blocks_computed == 1


def test_the_blocks_stay_where_they_are_at_any_height_and_budget():
    def blocks(rows, columns, memory):
        digests = ["0" * 64] * -(-4 * rows * columns // MIB)
        left, right = (Tensor(shape, MIB, digests, None) for shape in ((columns, rows), (rows, columns)))
        plan = make_plan(Expression.of(left, right), memory, gram=True)
        assert plan.certified_peak_bytes <= memory
        return set(plan.tiling.blocks())

    choose = random.Random(0)
    for _ in range(12):
        columns = int(2 ** choose.uniform(0, 12))
        rows = int(8 * max(512, columns) * 2 ** choose.choice([choose.uniform(0, 6), 0, 0.995, 2.995]))
        memory = choose.choice([16 * MIB, 64 * MIB, 512 * MIB, 8 * GIB])
        before, after = blocks(rows, columns, memory), blocks(rows + rows // 100, columns, memory)
        assert len(before & after) >= 0.75 * len(after)
        assert sum(block.volume for block in before & after) >= 0.78 * rows * columns**2


@pytest.mark.parametrize("block_memory", [4 * 300 * 300, 4 * 300 * 256, 4 * 170 * 170])
def test_bands_and_strips_give_the_product(store, block_memory):
    x = random_matrix(1, 4100, 300, 9)
    x[:600, :150] = 0
    plan = plan_for(store, x)
    tiling = choose_gram(plan.operands, block_memory, MIB)
    product = compute_product(replace(plan, tiling=tiling), store, threads=2)
    assert np.array_equal(values_of(product.tensor), x.T.astype(float) @ x)
    assert product.metrics.bytes_read <= tiling.read_bound


def test_checkpoints_of_the_general_cut_serve_until_they_are_found_wrong(store):
    x = random_matrix(2, 5000, 9)
    general = compute_product(plan_for(store, x, gram=False), store, threads=1)
    plan = plan_for(store, x)
    assert store.blobs.sweep(["checkpoints"], set(checkpoint_keys(plan)), dry_run=False) == (0, 0)
    assert compute_blocks(plan, store, threads=1, shard=(1, 2)).blocks_computed == 0
    reused = compute_product(plan, store, threads=1)
    assert (reused.tensor, reused.metrics.blocks_computed) == (general.tensor, 0)
    assert discard_checkpoints(store, plan, [(0, 1, 0, 1)]) == 1
    fresh = compute_product(plan, store, threads=1)
    assert (fresh.document(), fresh.metrics.blocks_reused) == (reused.document(), 0)


@pytest.mark.slow
def test_a_large_sparse_product_leaves_a_small_store(store):
    generator = np.random.default_rng(3)
    x = np.zeros((50_000, 2000), np.int16)
    x.flat[generator.choice(x.size, 200_000, replace=False)] = generator.integers(1, 10_000, 200_000)
    left, right = (store.put(each.shape, each) for each in (x.T, x))
    product = compute_product(make_plan(Expression.of(left, right), 512 * MIB, gram=True), store, threads=2)
    rows = x[x[:, 7] != 0].astype(np.int32)
    assert np.array_equal(values_of(product.tensor)[7], rows[:, 7] @ rows)
    assert sum(path.stat().st_size for path in store.directory.rglob("*")) < 20_000_000
