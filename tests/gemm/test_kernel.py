"""Each vector unit is forced in turn: on the host, cross-compiled, and for NEON under an emulator."""

import ctypes
import mmap
import random

import numpy as np
import pytest
from support import emulated_arm
from support.products import UNITS, forced_unit, operands, random_matrix, true_product

from tilewright.gemm.kernel import multiply
from tilewright.gemm.kernel.packed import packed_product
from tilewright.gemm.kernel.strassen import MAX_LEVELS, term_tables
from tilewright.gemm.kernel.streaming import few_columns_product, few_rows_product
from tilewright.gemm.kernel.workspace import LEAST_WORKSPACE_BYTES
from tilewright.native.llvm import Target
from tilewright.native.threads import Team
from tilewright.native.vectors import AVX512, NEON

every_unit = pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
under_qemu = pytest.mark.skipif(
    not emulated_arm.tools_are_installed(), reason="needs qemu-user and binutils-aarch64-linux-gnu"
)


def before_guard_page(array):
    """A copy that ends where readable memory does, so that touching one more element is fatal."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def check(unit, left, right):
    """The product is added to a window of a larger matrix, whose other values must stay as they are."""
    start = random_matrix(7, len(left) + 1, right.shape[1] + 3)
    expected, found = start.copy(), before_guard_page(start)
    expected[1:, 3:] += true_product(left, right)
    workspace = before_guard_page(np.full(LEAST_WORKSPACE_BYTES // 4, -12345, np.int32))
    multiplier = multiply.Multiplier(Team(1), [workspace], forced_unit(unit))
    multiplier.add_product(before_guard_page(left), before_guard_page(right), found[1:, 3:])
    assert np.array_equal(found, expected), (left.shape, right.shape)


@every_unit
def test_ragged_shapes(unit):
    sizes = random.Random(1)
    for seed in range(60):
        shape = [sizes.choice([sizes.randint(1, 10), sizes.randint(5, 130)]) for _ in range(3)]
        check(unit, *operands(shape, seed=seed))


@every_unit
@pytest.mark.parametrize("bits", [31, 15])
def test_shapes_that_take_several_cache_blocks(unit, bits):
    for shape in [
        (500, 65, 50),
        (49, 2051, 301),
        (50, 3, 2500),
        (3, 5, 9000),
        (5, 70_000, 3),
        (9, 70_000, 1),
    ]:
        check(unit, *operands(shape, bits))


@every_unit
@pytest.mark.parametrize("levels", range(1, MAX_LEVELS + 1))
def test_strassen_with_remainders(unit, levels, monkeypatch):
    monkeypatch.setattr(multiply, "strassen_levels", lambda *shape: levels if min(shape[:3]) >= 16 else 0)
    for shape in [(64, 64, 64), (71, 133, 207), (49, 17, 55)]:
        for bits in (31, 15 - levels):
            check(unit, *operands(shape, bits))


@every_unit
@pytest.mark.parametrize("bits", [12, 13, 14, 15])
def test_16_bit_code_is_exact_at_the_ends_of_its_range(unit, bits, monkeypatch):
    """Strassen's sums of such values would leave 16 bits if they were not allowed for."""
    monkeypatch.setattr(multiply, "strassen_levels", lambda *shape: MAX_LEVELS)
    low, high = -(1 << bits), (1 << bits) - 1
    check(unit, np.full((64, 64), low, np.int32), np.full((64, 64), low, np.int32))
    check(unit, *(np.where(matrix < 0, low, high).astype(np.int32) for matrix in operands((64, 64, 64))))


@pytest.mark.parametrize("outlier", [32768, -32769, -(2**31)])
@pytest.mark.parametrize("side", [0, 1])
def test_one_value_beyond_16_bits_is_noticed(side, outlier):
    pair = operands((51, 53, 55), bits=15)
    pair[side][-1, -1] = outlier
    check(UNITS[1], *pair)


def test_16_bit_operands_get_the_16_bit_code(monkeypatch):
    chosen, compiled = [], multiply._compiled
    monkeypatch.setattr(multiply, "_compiled", lambda *key: chosen.append(key) or compiled(*key))
    check(UNITS[1], *operands((64, 64, 64), bits=15))
    assert [key[2] for key in chosen if key[0] is packed_product] == [True]


@pytest.mark.parametrize("narrow", [False, True])
def test_avx512_code_compiles_to_512_bit_multiplies(narrow):
    target = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "")
    code = emulated_arm.cross_compile(packed_product(AVX512, narrow), target)
    opcode_map, opcode = (1, 0xF5) if narrow else (2, 0x40)  # vpmaddwd, vpmulld
    wide_multiplies = sum(
        # The EVEX prefix, with a vector length of 512.
        code[at] == 0x62
        and code[at + 1] & 7 == opcode_map
        and code[at + 3] & 0x60 == 0x40
        and code[at + 4] == opcode
        for at in range(len(code) - 4)
    )
    assert wide_multiplies >= 144


@under_qemu
@pytest.mark.parametrize("levels", [0, 1])
def test_neon_packed_product(tmp_path, levels):
    product = emulated_arm.emulate(packed_product(NEON, narrow=False), tmp_path)
    shape = rows, depth, columns = 26, 1030, 58
    left, right = operands(shape)
    output, workspace = np.zeros((rows, columns), np.int32), np.ones(LEAST_WORKSPACE_BYTES // 4, np.int32)
    for left_terms, right_terms, output_terms in term_tables(levels).copy():
        matrices = left, depth, left_terms, right, columns, right_terms, output, columns, output_terms
        product(*(size >> levels for size in shape), *matrices, workspace, workspace.size)
    assert np.array_equal(output, true_product(left, right))


@under_qemu
@pytest.mark.parametrize("few", [1, 3, 6])
def test_neon_skinny_products(tmp_path, few):
    left, right = operands((few, 23, 19))
    output = np.zeros((few, 19), np.int32)
    emulated_arm.emulate(few_rows_product(NEON, few), tmp_path)(23, 19, left, right, output, 23, 19, 19)
    assert np.array_equal(output, true_product(left, right))

    left, right = operands((19, 23, few))
    output = np.zeros((19, few), np.int32)
    product = emulated_arm.emulate(few_columns_product(NEON, few), tmp_path)
    product(19, 23, left, right.T.copy(), output, 23, 23, few)
    assert np.array_equal(output, true_product(left, right))
