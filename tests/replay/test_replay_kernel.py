import numpy as np
import pytest
from support import emulated_arm
from support.checks import elements, integers, reduced
from support.products import UNITS, forced_unit, operands, true_product

from tilewright.arithmetic.elements import OBJECT, convert
from tilewright.arithmetic.systems import EXACT, INT32, NumberSystem
from tilewright.native.vectors import NEON
from tilewright.replay import sums
from tilewright.replay.kernel import SLAB_BYTES, add_to_limbs, add_to_words
from tilewright.replay.norms import NormMeter, Norms, measure_norms


def summed(a, b, system, limbs, unit=None):
    tile = sums.Sums(system, limbs, len(a) * b.shape[1], a.size, b.size, unit)
    tile.start(len(a), b.shape[1])
    tile.add(elements(a, system)[None], elements(b, system)[None])
    return convert(tile.values(np.s_[:, :]), OBJECT).tolist()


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
