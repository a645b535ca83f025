"""Matrices, stored tensors and plain reference products for the tests of gemm and replay."""

from dataclasses import replace

import numpy as np

from tilewright.formats.units import MIB
from tilewright.gemm.blocks import Tiling
from tilewright.gemm.plan import make_plan
from tilewright.native.llvm import Target
from tilewright.native.vectors import AVX2, AVX512, NEON, PORTABLE, SSE2, host_unit
from tilewright.store.expression import Expression


def random_matrix(seed, rows, columns, bits=31):
    """Values from −2^bits to 2^bits − 1."""
    return np.random.default_rng(seed).integers(-(1 << bits), 1 << bits, (rows, columns), dtype=np.int32)


def operands(shape, bits=31, seed=0):
    rows, depth, columns = shape
    return random_matrix(2 * seed, rows, depth, bits), random_matrix(2 * seed + 1, depth, columns, bits)


def sequence(rows, columns):
    return np.resize(np.arange(-125, 126, dtype=np.int32), (rows, columns))


def true_product(left, right):
    """NumPy's own loop, which wraps. The column-major copy only makes it quicker."""
    return np.ascontiguousarray(left) @ np.asfortranarray(right)


def stored(store, matrix, chunk_bytes=MIB):
    return store.put(matrix.shape, [matrix.ravel()], chunk_bytes)


def values_of(tensor):
    return np.concatenate(list(tensor.pieces())).reshape(tensor.shape)


def plan_with_blocks(left, right, block, left_depth=None, right_depth=None, **options):
    """A grid plan with small blocks of (rows, depth, columns), so that a small product has many."""
    plan = make_plan(Expression.of(left, right, **options), 16 * MIB)
    left_depth = left_depth or block[1]
    tiling = Tiling(plan.operands, *block, left_depth, right_depth or left_depth, block[2])
    return replace(plan, tiling=tiling, workspace_bytes=2 * MIB, bytes_read_bound=tiling.read_bound)


def flip_bit(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1 << position % 8
    path.write_bytes(data)


def forced_unit(unit):
    """`unit` as this host can run it.

    With its own instructions, and none newer, where the host has them. Otherwise the same tiles and
    vector width are built from the host's instructions.
    """
    host = host_unit()
    levels = {SSE2: "x86-64", AVX2: "haswell", AVX512: "skylake-avx512"}
    if unit in levels and host in levels and unit.elements <= host.elements:
        return replace(unit, target=Target(Target.host().triple, levels[unit], ""))
    return unit if unit == host else replace(unit, register_class=None, pair_multiply=None)


UNITS = [AVX512, AVX2, SSE2, NEON, PORTABLE]
