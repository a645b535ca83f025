"""The host's own kernels, in the least workspace, so that every kind of block is cut."""

import random
from itertools import product
from math import gcd, prod

import numpy as np
import pytest
from support.kernels import check, integers, pair

from tilewright.arithmetic.elements import OBJECT, convert, limits
from tilewright.arithmetic.systems import number_system, shown_modulus
from tilewright.gemm.kernel import recipes, wide, wrapping
from tilewright.gemm.kernel.moduli import choose_moduli
from tilewright.gemm.kernel.multiply import Multiplier
from tilewright.gemm.kernel.operands import Factor
from tilewright.gemm.kernel.strassen import MAX_LEVELS
from tilewright.gemm.kernel.workspace import aligned_empty
from tilewright.native.threads import Team
from tilewright.native.vectors import host_unit

MACHINE_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
MODULI = [
    2,
    3,
    251,
    256,
    65521,
    2**16,
    2**31 - 1,
    2**31,
    2**32,
    2**32 + 1,
    2**40,
    2**61 - 1,
    2**63,
    2**64 - 59,
    2**64,
    2**64 + 1,
    2**127 - 1,
    2**127,
    2**128 - 159,
    2**255 - 19,
    3**646,
    2**1024,
]


def signed(bits):
    return -(1 << bits - 1), (1 << bits - 1) - 1


@pytest.fixture
def methods(monkeypatch):
    """The names of the methods of all packed products."""
    used, add_packed = [], wrapping.add_packed
    monkeypatch.setattr(wrapping, "add_packed", lambda *call: (used.append(call[1].name), add_packed(*call)))
    return used


@pytest.fixture(params=["residues", "schoolbook"])
def each_way(request, monkeypatch):
    """Small products go one way, wherever it can take them, whatever would be fastest."""

    def chosen(demand):
        by_schoolbook = request.param == "schoolbook"
        return min(
            recipes._recipes(demand), key=lambda each: ((each.moduli is None) != by_schoolbook, each.cost)
        )

    monkeypatch.setattr(wide, "cheapest_recipe", chosen)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8"])
def test_ragged_shapes(dtype, monkeypatch):
    monkeypatch.setattr(wrapping, "_MIN_NARROW_VOLUME", 0)
    sizes = random.Random(1)
    for _ in range(40):
        shape = [sizes.choice([sizes.randint(1, 10), sizes.randint(5, 130)]) for _ in range(3)]
        check(*pair(shape, dtype), "i8" if dtype == "i8" else "i4")


@pytest.mark.parametrize(("dtype", "sums"), [("i4", "i4"), ("i2", "i4"), ("u1", "i4"), ("i8", "i8")])
def test_shapes_that_take_several_blocks(dtype, sums):
    for shape in [(300, 65, 50), (21, 4301, 401), (50, 3, 2500), (3, 5, 9001), (5, 70_001, 3)]:
        check(*pair(shape, dtype), sums)


def test_operands_of_any_two_types():
    for left, right in zip(MACHINE_TYPES, [*MACHINE_TYPES[3:], "V16", "V24", "i1"], strict=True):
        for sums in ("i4", "i8", "V24"):
            check(integers((55, 57), left), integers((57, 59), right), sums)
            check(integers((5, 7), right), integers((7, 3), left), sums)


@pytest.mark.parametrize("levels", range(1, MAX_LEVELS + 1))
def test_strassen_with_remainders(levels, monkeypatch):
    monkeypatch.setattr(wrapping, "strassen_levels", lambda *shape: levels if min(shape[:3]) >= 16 else 0)
    for shape in [(64, 64, 64), (71, 133, 207), (49, 17, 55)]:
        check(*pair(shape))
        check(*pair(shape, "i4", signed(15 - levels)))
        check(*pair(shape, "i8"), "i8")
        (left, right), stale = pair(shape), integers((shape[0], shape[2]), "i4", seed=2)
        Multiplier(Team(1), [aligned_empty(1 << 18)]).multiply(Factor.of(left), Factor.of(right), stale)
        assert np.array_equal(stale, left @ right)


@pytest.mark.parametrize("bits", range(12, 18))
def test_16_bit_code_is_exact_at_the_ends_of_its_range(bits, monkeypatch):
    """Strassen's and Winograd's sums of such values would leave 16 bits if they were not allowed for."""
    monkeypatch.setattr(wrapping, "strassen_levels", lambda *shape: MAX_LEVELS)
    low, high = signed(bits)
    check(np.full((128, 128), low, np.int32), np.full((128, 128), low, np.int32))
    check(*(np.where(matrix < 0, low, high).astype(np.int32) for matrix in pair((128, 128, 128))))


@pytest.mark.parametrize("outlier", [32768, -32769, -(2**31)])
@pytest.mark.parametrize("side", [0, 1])
def test_one_value_beyond_16_bits_is_noticed(side, outlier):
    operands = pair((131, 601, 135), "i4", signed(16))
    operands[side][-1, -2] = outlier
    check(*operands)


@pytest.mark.skipif(not host_unit().is_x86, reason="16-bit code is for x86")
def test_the_method_follows_the_values_and_not_their_type(methods):
    check(*pair((128, 128, 128), "i8", signed(16)))
    assert methods == ["pairs"]
    methods.clear()
    check(
        *(each % np.uint64(2**61 - 1) for each in pair((128, 128, 128), "u8", (2**61 - 2, 2**61))),
        "i8",
        2**61 - 1,
    )
    assert len(methods) == 1  # Residues of −1, 0 and 1 take a single narrow product.
    assert methods != ["words"]


@pytest.mark.usefixtures("each_way")
@pytest.mark.parametrize("modulus", MODULI, ids=shown_modulus)
def test_any_modulus(modulus):
    dtype = number_system(modulus=modulus).dtype
    for shape in [(1, 1, 1), (19, 70, 23), (3, 5000, 2), (7, 4, 5, 3)]:
        check(*pair(shape, dtype, (0, modulus - 1)), dtype, modulus)
    for value in {modulus // 2, (modulus - 1) // 2, modulus - 1}:  # The sums of greatest magnitude.
        left, right = np.full((2, 2048), value, object), np.full((2048, 3), modulus // 2, object)
        check(convert(left, dtype), convert(right, dtype), dtype, modulus)


@pytest.mark.parametrize("modulus", [251, 65521, 2**31 - 1, 2**40, 2**64 - 59, 2**127 - 1])
def test_a_modular_product_in_many_pieces(modulus):
    dtype = number_system(modulus=modulus).dtype
    check(*pair((290, 300, 330), dtype, (0, modulus - 1)), dtype, modulus, lanes=2)


@pytest.mark.usefixtures("each_way")
@pytest.mark.parametrize(("dtype", "sums"), [("i4", "V16"), ("i8", "V24"), ("V16", "V40"), ("V136", "V272")])
def test_true_integers(dtype, sums):
    least, greatest = signed(min(1025, 8 * np.dtype(dtype).itemsize))
    for shape in [(1, 1, 1), (9, 40, 11), (2, 4500, 1), (3, 2, 3, 4)]:
        check(*pair(shape, dtype, (least, greatest)), sums)
    for value in (least, greatest):
        check(*pair((2, 64, 2), dtype, (value, value)), sums)


def test_wide_integers_in_many_pieces():
    check(*pair((130, 20, 140), "V32"), "V72")


def test_the_residues_of_greatest_magnitude_do_not_overflow(monkeypatch):
    """Left values are made so that, once scaled, they are the greatest residue of every modulus at once."""
    moduli = choose_moduli(2**100, 2048, 2**14)
    whole = prod(moduli)
    left = sum(each // 2 * (whole // each) for each in moduli) % whole
    recipe = recipes.Recipe((1, 9, 2048, 9), 3, moduli, 0)
    monkeypatch.setattr(wide, "cheapest_recipe", lambda demand: recipe)
    right = moduli[0] // 2
    assert left * right < 2**100
    check(pair((9, 2048, 9), "V16", (left, left))[0], np.full((2048, 9), right), "V16")


@pytest.mark.parametrize(("term", "depth"), [(2**60, 2048), (2**126, 1), (2**2048, 512), (2**20, 2048)])
def test_moduli_are_coprime_and_leave_room_in_int32(term, depth):
    moduli = choose_moduli(term, depth, 1926)
    whole, sums = prod(moduli), [depth * (each // 2) ** 2 for each in moduli]
    assert all(gcd(each, 2 * whole // each) == 1 for each in moduli)
    assert max(sums) < 2**31
    assert term * depth + sum(y * (whole // m) for y, m in zip(sums, moduli, strict=True)) < 2**31 * whole


@pytest.mark.parametrize("lanes", [1, 3])
def test_stacks(lanes):
    for shape in [(3000, 4, 4, 4), (500, 33, 31, 35), (2, 200, 190, 180), (13, 190, 3, 190)]:
        check(*pair(shape), lanes=lanes)
    check(*pair((700, 9, 8, 7), "i8", (0, 2**61 - 2)), "i8", 2**61 - 1, lanes=lanes)


@pytest.mark.parametrize(
    ("shape", "left", "right", "sums"),
    [
        ((4, 4, 4), "i4", "i4", "i4"),
        ((1, 70, 1), "i1", "u2", "i4"),
        ((3, 5, 31), "u1", "i8", "i4"),
        ((2, 3, 13), "u8", "i4", "i8"),
    ],
)
def test_stacks_of_small_matrices_are_not_packed(methods, shape, left, right, sums):
    a, b = integers((300, *shape[:2]), left), integers((300, *shape[1:]), right)
    check(a, b, sums)
    stale, shared = integers((300, shape[0], shape[2]), sums), np.broadcast_to(b[0], b.shape)
    Multiplier(Team(1), [aligned_empty(1 << 18)]).multiply(Factor.of(a), Factor.of(shared), stale)
    assert np.array_equal(stale, a.astype(sums) @ b[0].astype(sums))
    assert not methods


@pytest.mark.parametrize("each_way", ["schoolbook"], indirect=True)
@pytest.mark.parametrize("dtype", ["i1", "u4", "i8", "u8"])
def test_dot_products_at_the_ends_of_their_range(each_way, methods, dtype):
    for shape in [(5, 32, 1), (3, 2051, 1), (4, 1030, 3), (2, 301, 8), (3, 2, 37, 2)]:
        check(integers(shape[:-1], dtype), integers((*shape[:-3], *shape[-2:]), "i8"), "V24")
    for left, right in product((*limits(np.dtype(dtype)), 0), signed(64)):
        check(np.full((2, 2500), left, dtype), np.full((2500, 1), right), "V24")
    assert not methods


@pytest.mark.parametrize(
    "span", [(0, 0), (-1, 0), (0, 2**63), (-(2**64) - 1, 5), (0, 2**64 - 1), signed(192)]
)
def test_bounds_of_wide_values_hold_and_are_tight(span):
    values = integers((70, 90), "V24", span)[:, 1:]
    operand, true = Factor.of(values).measured(), convert(values, OBJECT)
    assert operand.least <= true.min() <= true.max() <= operand.greatest
    assert operand.magnitude <= 2 * abs(true).max() + 1
