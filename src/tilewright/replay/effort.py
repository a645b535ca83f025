"""What each way to add a product of panels would cost, where a multiply-add in pairs on x86 is 1.

The figures were measured with AVX2. They only choose among ways that give the same sums.
"""

from math import inf

from tilewright.arithmetic.elements import Elements
from tilewright.native.vectors import VectorUnit
from tilewright.replay.digits import digit_widths
from tilewright.replay.residues import LEAST_PAIRED_DEPTH

Bits = tuple[int, int]  # Of the left and the right values, with their signs.

_WORD_TERM, _DIGIT_TERM, _PLAIN_PAIR_TERM = 2, 5, 3
_TAKING_A_VALUE, _TAKING_A_WORD, _KEEPING_A_SUM, _CALL = 30, 7, 60, 1 << 20
_STRIP_COLUMNS = 16


def effort_in_words(left: Elements, right: Elements) -> int:
    return _WORD_TERM * _terms(left, right) + _KEEPING_A_SUM * _sums(left, right) + _CALL


def effort_in_digits(left: Elements, right: Elements, bits: Bits) -> int:
    lefts, rights = (-(-each // width) for each, width in zip(bits, digit_widths(*bits), strict=True))
    each_pair = _DIGIT_TERM * _terms(left, right) + _KEEPING_A_SUM * _sums(left, right) + _CALL
    return lefts * (_TAKING_A_VALUE * left.size + rights * (_TAKING_A_VALUE * right.size + each_pair))


def effort_in_pairs(left: Elements, right: Elements, bits: Bits, passes: int, unit: VectorUnit) -> float:
    if left.shape[2] < LEAST_PAIRED_DEPTH:
        return inf
    words = sum(each.size * -(-width // 32) for each, width in zip((left, right), bits, strict=True))
    taking = _TAKING_A_VALUE * (left.size + right.size) + _TAKING_A_WORD * words + _CALL
    terms = _terms(left, right) * (1 if unit.is_x86 else _PLAIN_PAIR_TERM)
    return (1 + passes) * taking + passes * (terms + _KEEPING_A_SUM * _sums(left, right))


def _terms(left: Elements, right: Elements) -> int:
    """With those that only fill the kernel's vectors."""
    return int(left.size * -(-right.shape[2] // _STRIP_COLUMNS) * _STRIP_COLUMNS)


def _sums(left: Elements, right: Elements) -> int:
    return int(len(left) * left.shape[1] * right.shape[2])
