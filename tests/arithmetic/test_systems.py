import random
from fractions import Fraction

import numpy as np
import pytest

from tilewright.arithmetic.elements import convert, narrowest_type, value_range
from tilewright.arithmetic.stacking import Stacking
from tilewright.arithmetic.systems import EXACT, INT32, INT64, NumberSystem, number_system
from tilewright.arithmetic.validation import with_validator
from tilewright.errors import TilewrightError
from tilewright.formats.words import to_integers


def validated(system, values, dtype=object, claim=False):
    values = np.array(values, dtype)
    return with_validator(system, lambda each: each.validate(values, "at {}".format), claim=claim)


@pytest.mark.parametrize(
    ("written", "modulus"),
    [
        (251, 251),
        (np.uint64(7), 7),
        ("2^61-1", 2**61 - 1),
        (" 2**64 - 2**32 + 1", 2**64 - 2**32 + 1),
        ("15*2^27+1", 2013265921),
        ("18446744073709551616", 2**64),
        ("2^256-2^224+2^192+2^96-1", 2**256 - 2**224 + 2**192 + 2**96 - 1),
        ("2^1024", 2**1024),
    ],
)
def test_a_modulus_is_a_number_or_a_formula(written, modulus):
    system = number_system(modulus=written)
    assert system == NumberSystem(modulus) == number_system(**system.settings)


@pytest.mark.parametrize(
    "modulus", [0, 1, -7, True, 7.0, "2^1024+1", "2^2^2", "1 2", "", "9^9999", "9^99999", "9" * 5000, [7]]
)
def test_other_moduli_are_refused(modulus):
    with pytest.raises(TilewrightError, match="from 2 to 2\\^1024"):
        number_system(modulus=modulus)


def test_one_setting_chooses_the_system():
    assert [number_system(name) for name in (None, "int32", "int64", "exact")] == [INT32, INT32, INT64, EXACT]
    assert len({each.name for each in (INT32, INT64, EXACT, NumberSystem(2**32), NumberSystem(2**64))}) == 5
    with pytest.raises(TilewrightError, match="only one"):
        number_system("exact", 7)
    with pytest.raises(TilewrightError, match="int32, int64 or exact"):
        number_system("int16")


@pytest.mark.parametrize("modulus", [2, 251, 2**31, 2**31 + 1, 2**63 - 1, 2**63, 2**64 - 59, 2**64])
@pytest.mark.parametrize("dtype", ["i1", ">i4", "u4", "i8", "u8", object])
def test_any_integer_becomes_its_residue(modulus, dtype):
    least, greatest = (-(3**200), 3**200) if dtype is object else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = [least, least + 1, 0, 1, greatest - 1, greatest]
    elements, validator = validated(NumberSystem(modulus), values, dtype)
    assert elements.tolist() == [value % modulus for value in values]
    assert elements.dtype == validator.dtype
    assert validator.reduced == (elements.tolist() != values)
    assert validator.greatest == max(elements.tolist())


def test_unsigned_words_keep_their_bits():
    for system, dtype, bits in ((INT32, "u4", 32), (INT64, "u8", 64)):
        for elements, validator in (
            validated(system, [2**bits - 1, 5], dtype),
            validated(system, [2**bits - 1, 5], claim=True),
        ):
            assert (elements.tolist(), validator.reduced, validator.magnitude) == ([-1, 5], True, 5)
        assert not validated(system, [5], dtype)[1].reduced


@pytest.mark.parametrize(
    ("value", "width"),
    [(2**31 - 1, 4), (-(2**31), 4), (2**31, 8), (-(2**63), 8), (2**63, 16), (1 - 2**1024, 136)],
    ids=lambda value: str(value)[:22],
)
def test_true_integers_get_the_narrowest_elements(value, width):
    elements, _ = validated(EXACT, [-1, value])
    assert (elements.itemsize, to_integers(elements)) == (width, [-1, value])
    again, _ = validated(EXACT, convert(elements, np.dtype("V160")), "V160")
    assert again.tobytes() == elements.tobytes()


@pytest.mark.parametrize(
    ("system", "value", "dtype", "advice"),
    [
        (INT32, 2**31, "i8", "`arithmetic: int64`, `arithmetic: exact` or a `modulus`"),
        (INT32, 1e30, "f8", "`arithmetic: exact`"),
        (INT32, 2**31, "f4", "`arithmetic: exact`"),
        (INT64, 2**63, object, "set `arithmetic: exact` or a `modulus`"),
        (EXACT, 2**1024, object, "a number of 1,025 bits is over the 1,024 bits"),
        (EXACT, 2.0**60, "f8", "may have been rounded"),
        (EXACT, 0.5, "f2", "Round or rescale"),
        (INT64, np.nan, "f8", "nan is not a whole number"),
        (NumberSystem(7), Fraction(1, 2), object, "1/2 is not a whole number"),
        (NumberSystem(7), "3", object, "not a whole number"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_unfit_value_is_placed_and_gets_advice(system, value, dtype, advice):
    with pytest.raises(TilewrightError, match=f"at 3: .*{advice}"):
        validated(system, [[0, 1], [2, value]], dtype)


def test_a_claim_is_not_reduced_for_its_maker():
    elements, validator = validated(NumberSystem(7), [6, 7, -1], claim=True)
    assert (elements.tolist(), validator.reduced) == ([6, 7, -1], False)
    with pytest.raises(TilewrightError, match="at 1: 2147483648 is not a residue from 0 to 6"):
        validated(NumberSystem(7), [6, 2**31], claim=True)


def test_wide_elements_know_their_range():
    generator = random.Random(1)
    for _ in range(50):
        base = generator.choice([0, -(2**64), 2**128, -(2**130)])
        values = [base + generator.randint(-(2**65), 2**65) for _ in range(6)]
        elements = convert(np.array(values, object), narrowest_type(-(2**131), 0))
        assert value_range(elements.reshape(2, 3)) == (min(values), max(values))


@pytest.mark.parametrize("left", [(3,), (2, 3), (4, 2, 3), (5, 1, 2, 3), (1, 1, 3)])
@pytest.mark.parametrize("right", [(3,), (3, 2), (4, 3, 1), (5, 1, 3, 2), (2, 1, 4, 3, 2)])
def test_stacks_pair_as_in_numpy(left, right):
    generator = np.random.default_rng(0)
    a, b = generator.integers(-9, 9, left), generator.integers(-9, 9, right)
    stacking = Stacking.of(left, right)
    results = np.arange(stacking.count)
    lefts = a.reshape(-1, stacking.rows, 3)[stacking.left_index(results)]
    rights = b.reshape(-1, 3, stacking.columns)[stacking.right_index(results)]
    assert np.array_equal((lefts @ rights).reshape(stacking.shape), a @ b)


@pytest.mark.parametrize(("left", "right"), [((2, 3), (2, 3)), ((2, 2, 3), (3, 3, 2)), ((), (1,))])
def test_shapes_with_no_product_are_refused(left, right):
    with pytest.raises(TilewrightError, match="The left matrix is"):
        Stacking.of(left, right)


@pytest.mark.parametrize("modulus", [2, 251, 2**31, 2**32, 2**63, 2**64 - 59, 2**64])
def test_residues_add(modulus):
    system = NumberSystem(modulus)
    values = np.array([0, 1, modulus // 2, modulus - 2, modulus - 1], object)
    elements = convert(values, system.dtype)
    assert system.add(elements[:, None], elements).tolist() == ((values[:, None] + values) % modulus).tolist()


def test_carries_run_through_wide_elements():
    values = np.array([0, 1, -1, 2**64 - 1, 2**128 - 1, -(2**128), 3**100, -(3**100)], object)
    elements = convert(values, np.dtype("V24"))
    assert to_integers(EXACT.add(elements[:, None], elements)) == (values[:, None] + values).ravel().tolist()
