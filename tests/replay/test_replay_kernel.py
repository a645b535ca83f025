import re
from dataclasses import replace

import numpy as np
import pytest
from support import emulated_arm
from support.checks import elements, integers, reduced
from support.emulated_x86 import spelt_out
from support.products import UNITS, forced_unit, operands, true_product

from tilewright.arithmetic.elements import OBJECT, convert
from tilewright.arithmetic.systems import EXACT, INT32, NumberSystem, shown_modulus
from tilewright.native.llvm import Target
from tilewright.native.vectors import AVX512_VNNI, AVX_VNNI, NEON, PORTABLE, SSE2, VectorUnit
from tilewright.replay import sums
from tilewright.replay.kernel import (
    SLAB_BYTES,
    add_pairs_to_residues,
    add_to_limbs,
    add_to_words,
    take_pairs,
    weigh_residues,
)
from tilewright.replay.norms import NormMeter, Norms, measure_norms
from tilewright.replay.residues import _word_weights, moduli_for, passes_for, weights_for


def summed(a, b, system, limbs, unit=None, cuts=()):
    """In panels that are cut at these values of k."""
    a, b = elements(a, system), elements(b, system)
    layout = sums.Layout(system, limbs, len(b), a.itemsize, b.itemsize)
    tile = sums.Sums(layout, len(a) * b.shape[1], a.size, b.size, unit)
    tile.start(len(a), b.shape[1])
    for left, right in zip(np.split(a, cuts, axis=1), np.split(b, cuts), strict=True):
        tile.add(left[None], right[None])
    parts = np.s_[:, :1], np.s_[:, 1:]
    return np.hstack([convert(tile.values(part), OBJECT) for part in parts if b[part].size]).tolist()


@pytest.fixture
def in_pairs(monkeypatch):
    """However small a product is. Returns the kernels that were used."""
    used, compiled = set(), sums.compiled
    for name in ("effort_in_words", "effort_in_digits"):
        monkeypatch.setattr(sums, name, lambda *_: 2**99)
    monkeypatch.setattr(
        sums, "compiled", lambda write, *rest: used.add(write.__name__) or compiled(write, *rest)
    )
    return used


def limbs_for(depth, greatest):
    return (depth * greatest**2).bit_length() // 32 + 1


@pytest.mark.parametrize(
    "modulus",
    [
        3329,
        4095,
        4096,
        4097,
        2**15,
        65521,
        65534,
        65535,
        2**16,
        65537,
        2**31 - 1,
        2**32,
        2**61 - 1,
        2**64,
        2**127 - 1,
        2**1024,
    ],
    ids=shown_modulus,
)
def test_residues_under_a_modulus(in_pairs, modulus):
    system, half = NumberSystem(modulus), modulus // 2
    a, b = (reduced(integers(shape, 1030), system) for shape in [(7, 1061), (1061, 19)])
    a[:3], b[:, :5] = [[half], [half + 1], [modulus - 1]], [half, half + 1, modulus - 1, 127, 128]
    for cuts in ([], [3, 40, 41, 1058]):  # Thin panels go by words or digits.
        assert summed(a, b, system, limbs_for(1061, modulus), cuts=cuts) == reduced(a @ b, system).tolist()
    assert "add_pairs_to_residues" in in_pairs


@pytest.mark.parametrize("bits", [32, 40, 63, 64, 200, 1024])
def test_residues_of_true_integers_at_the_ends_of_their_range(in_pairs, bits):
    for depth in (16, 63, 1023):
        a, b = integers((5, depth), bits), integers((depth, 17), bits, 1)
        a[:2], b[:, :2] = [[-(2**bits)], [2**bits - 1]], [-(2**bits), 2**bits - 1]
        assert summed(a, b, EXACT, limbs_for(depth, 2**bits)) == (a @ b).tolist()
    assert "weigh_residues" in in_pairs


@pytest.mark.parametrize("system", [EXACT, NumberSystem(2**64 - 59), NumberSystem(2**130)], ids=str)
def test_wider_terms_bring_more_moduli(in_pairs, system):
    widths = [3, 20, 40, 25, 63]
    a = np.hstack([integers((4, 33), bits) for bits in widths])
    b = np.vstack([integers((33, 9), bits) for bits in widths])
    a, b = (abs(a), abs(b)) if system.modulus else (a, b)
    assert summed(a, b, system, 9, cuts=[33, 66, 99, 132]) == reduced(a @ b, system).tolist()
    assert "add_to_limbs" not in in_pairs


def test_int32_goes_in_pairs_only_if_all_values_fit_16_bits(in_pairs):
    a, b = integers((7, 601), 15), integers((601, 19), 15)
    a[0], b[:, 0] = -(2**15), -(2**15)
    assert summed(a, b, INT32, 0) == reduced(a @ b, INT32).tolist()
    assert in_pairs == {"add_pairs_to_words"}
    b[-1, -1] = 2**15
    assert summed(a, b, INT32, 0) == reduced(a @ b, INT32).tolist()


def test_residues_of_a_stack(in_pairs):
    a, b = integers((3, 5, 21), 40), integers((3, 21, 6), 40)
    tile = sums.Sums(sums.Layout(EXACT, 3, 21, 8, 8), 90, a.size, b.size)
    tile.start(15, 6)
    tile.add(a.astype(np.int64), b.astype(np.int64))
    assert convert(tile.values(np.s_[:, :]), OBJECT).tolist() == (a @ b).reshape(15, 6).tolist()
    assert "weigh_residues" in in_pairs


@pytest.mark.slow
@pytest.mark.parametrize("unit", [AVX512_VNNI, AVX_VNNI, SSE2, PORTABLE], ids=lambda unit: unit.name)
def test_residues_on_other_vector_units(in_pairs, monkeypatch, unit):
    if unit.pair_dot:
        monkeypatch.setattr(VectorUnit, "load", lambda unit, code: spelt_out(code, unit))
    unit = replace(unit, name="spelt out") if unit.pair_dot else forced_unit(unit)
    for system, limbs in ((EXACT, 5), (NumberSystem(65521), 2)):
        a, b = (reduced(integers(shape, 33), system) for shape in [(7, 531), (531, 35)])
        assert summed(a, b, system, limbs, unit) == reduced(a @ b, system).tolist()


def true_norms(lines):
    lines = abs(lines.astype(object))
    return Norms(lines.max(), lines.sum(axis=1).max(), min(2**62 - 1, (lines * lines).sum(axis=1).max()))


@pytest.mark.slow
@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_every_vector_width(unit):
    unit = forced_unit(unit)
    for shape, bits in [((1, 1, 1), 31), ((7, 19, 33), 20), ((200, 300, 37), 31)]:
        a, b = operands(shape, bits)
        assert summed(a, b, INT32, 0, unit) == true_product(a, b).tolist()
        rows, columns = NormMeter(len(a), True, unit), NormMeter(b.shape[1], False, unit)
        for part in (slice(None, 5), slice(5, None)):
            rows.add(a[:, part])
            columns.add(b[part])
        assert (rows.norms(), columns.norms()) == (true_norms(a), true_norms(b.T))
    a, b = integers((7, 300), 70), integers((300, 19), 40)
    assert summed(a, b, EXACT, 4, unit) == (a @ b).tolist()


@pytest.mark.parametrize(("system", "bits"), [(INT32, 31), (EXACT, 8)])
def test_a_left_side_that_is_mostly_zeros(monkeypatch, system, bits):
    monkeypatch.setattr(sums, "add_to_words", None)
    a, b = integers((9, 70), bits), integers((70, 67), bits)
    a[np.arange(a.size).reshape(a.shape) % 37 != 0] = 0
    assert summed(a, b, system, 2 * (system == EXACT)) == reduced(a @ b, system).tolist()


def test_limbs_are_carried_before_they_could_overflow(monkeypatch):
    monkeypatch.setattr(sums, "_ADDITIONS_PER_CARRY", 1)
    for system in (EXACT, NumberSystem(2**64 - 59)):
        a, b = reduced(integers((3, 4), 66), system), reduced(integers((4, 5), 66), system)
        assert summed(a, b, system, 5) == reduced(a @ b, system).tolist()


@pytest.mark.slow
@pytest.mark.skipif(not emulated_arm.tools_are_installed(), reason="needs qemu-user and AArch64 binutils")
def test_neon_under_an_emulator(tmp_path):
    a, b = operands((13, 261, 21), bits=25)
    arguments = a, b, np.zeros(SLAB_BYTES, np.uint8), 0, 261, 0, 21, 1, 13, 261, 21
    words, limbs = np.zeros((13, 21), np.int32), np.zeros((3, 13, 21), np.int64)
    emulated_arm.emulate(add_to_words(NEON), tmp_path)(words, *arguments)
    assert np.array_equal(words, true_product(a, b))
    emulated_arm.emulate(add_to_limbs(NEON), tmp_path)(3, words.size, 7, limbs, *arguments)
    total = sum(limb.astype(object) << 32 * index for index, limb in enumerate(limbs))
    assert np.array_equal(total, a.astype(object) @ b << 7)
    for of_rows, lines in ((True, a), (False, a.T)):
        totals = np.zeros((3, len(lines) + NEON.elements), np.int64)
        emulated_arm.emulate(measure_norms(NEON, of_rows), tmp_path)(a, *totals, 13, 261, 261)
        assert tuple(totals.max(axis=1)) == true_norms(lines)


@pytest.mark.slow
@pytest.mark.skipif(not emulated_arm.tools_are_installed(), reason="needs qemu-user and AArch64 binutils")
def test_residues_in_neon_under_an_emulator(tmp_path):
    a, b = operands((7, 530, 21), bits=15)
    functions = take_pairs(NEON), add_pairs_to_residues(NEON, "i16"), weigh_residues(NEON)
    take, add, weigh = (emulated_arm.emulate(function, tmp_path) for function in functions)
    moduli, halves = moduli_for(40), (np.array(np.hsplit(a, 2)), np.array(np.vsplit(b, 2)))
    planes, limbs = np.zeros((len(moduli), 7, 21), np.uint16), np.zeros((2, 7, 21), np.int64)
    for (modulus, factor, _), plane in zip(passes_for(moduli), planes, strict=True):
        left, right = (np.zeros_like(each[0]) for each in halves)
        for pairs, words, times in ((left, halves[0], factor), (right, halves[1], 1)):
            take(pairs, words, _word_weights(modulus, times, 1, True), 1, pairs.size, modulus, 0, 0, 0)
        add(modulus, plane, left, right, np.zeros(SLAB_BYTES, np.uint8), 0, 265, 0, 21, 1, 7, 265, 21)
    weigh(limbs, planes, *weights_for(moduli, 2**64, 2), 2, 147, 21, len(moduli), 147, 21, 7, 21)
    assert np.array_equal(limbs[0] + (limbs[1] << 32), a.astype(np.int64) @ b)


@pytest.mark.slow
def test_residues_compile_to_the_dot_product_of_vnni():
    code = emulated_arm.cross_compile(
        add_pairs_to_residues(AVX512_VNNI, "i16"), Target("x86_64-linux-gnu", "znver4", "")
    )
    assert len(re.findall(rb"\x62[\x02-\xf2].[\x40-\x5f]\x52", code, re.DOTALL)) >= 12  # vpdpwssd on 512 bits
