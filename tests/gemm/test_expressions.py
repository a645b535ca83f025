"""The engine in every number system and on stacks, against Python's own integers."""

import random
from dataclasses import replace
from math import prod

import numpy as np
import pytest
from support.products import flip_bit, plan_with_blocks

from tilewright import schemas
from tilewright.arithmetic.systems import EXACT, INT32, INT64, NumberSystem
from tilewright.arithmetic.validation import with_validator
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.source import stored_shape
from tilewright.formats.units import MIB
from tilewright.gemm import batches
from tilewright.gemm.checkpoints import checkpoint_name
from tilewright.gemm.engine import compute_blocks, compute_product
from tilewright.gemm.mfenx.plan import striped_plan
from tilewright.gemm.plan import make_plan
from tilewright.store.expression import Expression
from tilewright.store.tensors import Store

SYSTEMS = [
    (INT32, 31),
    (INT64, 63),
    *((NumberSystem(modulus), 70) for modulus in (251, 2**31, 2**32, 2**61 - 1, 2**64 - 59, 2**64)),
    *((EXACT, bits) for bits in (7, 20, 63, 1023)),
]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def random_array(shape, bits):
    choose = random.Random(f"{shape}")
    values = [choose.randrange(-(1 << bits), 1 << bits) for _ in range(prod(shape))]
    return np.array(values, object).reshape(shape)


def validated(store, system, values, chunk_bytes=None, claim=False):
    values = np.array(values, object)

    def put(validator):
        elements = validator.validate(values, str)
        return store.put(stored_shape(values.shape), [elements], chunk_bytes, dtype=validator.dtype)

    return with_validator(system, put, claim=claim)[0]


def true_root(store, system, a, b):
    """A claim of the right values must have the root that the engine gives."""
    return validated(store, system, np.frompyfunc(system.reduce, 1, 1)(a @ b), claim=True).root


@pytest.mark.parametrize(("system", "bits"), SYSTEMS, ids=str)
def test_blocks_shards_edits_and_damage_in_every_system(store, system, bits):
    a, b = random_array((9, 12), bits), random_array((12, 10), bits)

    def plan():
        left, right = (validated(store, system, matrix, 50) for matrix in (a, b))
        return plan_with_blocks(left, right, (5, 7, 6), 4, 3, system=system)

    def blocks_computed():
        product = compute_product(plan(), store, threads=2)
        assert product.tensor.root == true_root(store, system, a, b)
        assert product.metrics.bytes_read <= plan().bytes_read_bound
        return product.metrics.blocks_computed

    schemas.validate("plan", plan().document(), "plan.json")
    assert compute_blocks(plan(), store, threads=1, shard=(1, 4)).blocks_computed == 2
    assert blocks_computed() == 6
    flip_bit(store.directory / checkpoint_name(plan().keys[3]), 70)
    assert blocks_computed() == 1
    a[0, 0] ^= 1
    assert blocks_computed() in (2, 4)  # A chunk may hold both slices of a row.


def test_no_two_systems_share_a_checkpoint(store):
    systems = [INT32, INT64, EXACT, *map(NumberSystem, (7, 11, 2**31, 2**32, 2**64))]
    keys = set()
    for system in systems:
        matrix = validated(store, system, [[1, 2], [3, 4]])
        keys.update(make_plan(Expression.of(matrix, matrix, system), 16 * MIB).keys)
    assert len(keys) == len(systems)


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        ([[2**500, -(2**500), 1]], [[2**500], [2**500], [5]], "<i4"),
        ([[-(2**31)]], [[-1]], "<i8"),
        ([[-(2**31), -(2**31)]], [[-(2**31)], [-(2**31)]], "V16"),
        ([[2**600]], [[0]], "<i4"),
        ([[1], [2**40]], [[1] * 70_000], "<i8"),
    ],
    ids=["cancels", "2^31", "2^63", "zero", "wide late"],
)
def test_an_exact_product_is_stored_as_wide_as_it_is(store, a, b, dtype):
    a, b = np.array(a, object), np.array(b, object)
    expression = Expression.of(validated(store, EXACT, a), validated(store, EXACT, b), EXACT)
    tensor = compute_product(make_plan(expression, 16 * MIB), store, threads=1).tensor
    assert (tensor.dtype, tensor.root) == (dtype, true_root(store, EXACT, a, b))


def test_small_true_integers_are_planned_as_int32_is(store):
    matrix = store.put((1500, 1500), [np.full(1500 * 1500, -128, np.int32)])
    int32, exact = (make_plan(Expression.of(matrix, matrix, each), 16 * MIB) for each in (INT32, EXACT))
    assert exact.operands.sums == np.int32
    assert exact.document() == int32.document() | {"arithmetic": "exact"}


@pytest.mark.parametrize(
    ("left_shape", "right_shape"),
    [
        ((3,), (3,)),
        ((4, 2, 3), (3,)),
        ((3,), (7, 3, 2)),
        ((7, 2, 3), (7, 3, 4)),
        ((5, 1, 2, 3), (7, 3, 2)),
        ((3, 1, 4, 1, 3), (1, 2, 4, 3, 1)),
        ((2, 3, 1, 2, 3), (2, 1, 3, 3, 2)),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("system", "bits"), [(INT32, 31), (NumberSystem(2**61 - 1), 61), (EXACT, 70)], ids=str
)
def test_stacks_are_broadcast_however_they_are_cut(store, monkeypatch, left_shape, right_shape, system, bits):
    a, b = random_array(left_shape, bits), random_array(right_shape, bits)
    left, right = (validated(store, system, array, 100) for array in (a, b))
    options = {"system": system, "left_shape": left_shape, "right_shape": right_shape}
    plans = [plan_with_blocks(left, right, (2, 2, 3), 1, **options)]
    for size in (200, 500, 3000, MIB):
        monkeypatch.setattr(batches, "_USEFUL_BYTES", size)
        plans.append(make_plan(Expression.of(left, right, **options), 16 * MIB))
    assert plans[-1].block_count == 1
    for plan in plans:
        schemas.validate("plan", plan.document(), "plan.json")
        product = compute_product(plan, store, threads=1)
        assert product.tensor.root == true_root(store, system, a, b)
        assert product.metrics.bytes_read <= plan.bytes_read_bound


def test_the_same_matrices_paired_otherwise_share_no_checkpoint(store):
    matrices = validated(store, INT32, random_array((4, 2, 2), 9))
    pairings = [((4,), (4,)), ((4, 1), (1, 4)), ((1, 4), (4, 1)), ((2, 1, 2), (2, 2, 1))]
    expressions = (
        Expression.of(matrices, matrices, left_shape=(*left, 2, 2), right_shape=(*right, 2, 2))
        for left, right in pairings
    )
    assert len({key for each in expressions for key in make_plan(each, 16 * MIB).keys}) == len(pairings)


def test_a_million_small_products_make_few_blocks_and_an_edit_is_in_one(store):
    shape = (1_000_000, 2, 2)
    matrices = store.put(stored_shape(shape), [np.zeros(prod(shape), np.int32)])
    edited = replace(matrices, chunk_digests=["1" * 64, *list(matrices.chunk_digests)[1:]])
    before, after = (
        make_plan(Expression.of(left, matrices, left_shape=shape, right_shape=shape), 16 * MIB).keys
        for left in (matrices, edited)
    )
    assert len(before) <= 8
    assert len(set(after) - set(before)) == 1


@pytest.mark.parametrize(
    "options", [{"system": EXACT}, {"left_shape": (2, 1, 2)}, {"left_shape": (4,), "right_shape": (4,)}]
)
def test_a_striped_job_is_one_int32_product(store, options):
    matrix = validated(store, INT32, [[1, 2], [3, 4]])
    with pytest.raises(TilewrightError, match="Use `schedule: grid`"):
        striped_plan(Expression.of(matrix, matrix, **options), 64 * MIB)
