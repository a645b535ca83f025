"""Chooses how to compute sums that int32 cannot hold: by which method, and in pieces of what size.

Costs are in cycles, as measured with AVX2. They only rank choices; every choice gives the same result.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import prod

from tilewright.gemm.kernel.combining import MAX_PLANES
from tilewright.gemm.kernel.methods import LONG_WORDS, SMALL_PAIRS, WORDS
from tilewright.gemm.kernel.moduli import choose_moduli
from tilewright.gemm.kernel.residues import greatest_modulus
from tilewright.gemm.kernel.schoolbook import DIGITS
from tilewright.gemm.kernel.workspace import LINE_BYTES

_WORD_PRODUCT, _SCHOOLBOOK_PRODUCT = 0.07, 2.2
_PACKING, _REDUCING_A_WORD = 0.7, 0.7  # For each value of an operand.
_PLANE, _WEIGHING_A_WORD, _ADDING_A_WORD = 2.0, 0.7, 3.0  # For each sum.
_MATRIX, _CALL = 600, 30_000
_DEPTHS = [1 << power for power in range(14, 6, -1)]

Shape = tuple[int, int, int, int]  # The matrices in a stack, rows, depth and columns.


@dataclass(frozen=True)
class Demand:
    """`greatest_term` bounds the product of two values, or is 0 if sums modulo 2^32 tell all."""

    shape: Shape
    greatest_term: int
    operand_bits: int
    sum_words: int
    may_wrap_in_int64: bool
    room: int


@dataclass(frozen=True)
class Recipe:
    """Compute a `piece` at a time, with `planes` of its sums. Without `moduli`, by schoolbook."""

    piece: Shape
    planes: int
    moduli: tuple[int, ...] | None
    cost: float


@lru_cache(32)
def cheapest_recipe(demand: Demand) -> Recipe | None:
    """None if plain int64 sums are cheaper still."""
    recipe = min(_recipes(demand), key=lambda recipe: recipe.cost)
    count, rows, depth, columns = demand.shape
    wrapping = prod(demand.shape) * _WORD_PRODUCT * LONG_WORDS.cost + _CALL
    wrapping += count * (2 * _PACKING * depth * (rows + columns) + _PLANE * rows * columns)
    return None if demand.may_wrap_in_int64 and wrapping < recipe.cost else recipe


def _recipes(demand: Demand) -> Iterator[Recipe]:
    count, rows, all_depth, columns = demand.shape
    if (
        demand.operand_bits <= 64
        and demand.greatest_term
        and (piece := _piece(demand, all_depth, 2 * DIGITS, 0))
    ):
        each = prod(piece) * _SCHOOLBOOK_PRODUCT + _combining(demand, piece, DIGITS, 1) + 2 * _CALL
        yield Recipe(piece, DIGITS, None, each * _pieces(demand, piece))
    for depth in dict.fromkeys(_even_share(all_depth, most) for most in [all_depth, *_DEPTHS]):
        moduli = choose_moduli(demand.greatest_term, depth, greatest_modulus(demand.operand_bits))
        if moduli is None:
            continue
        for planes in {min(most, len(moduli) + 1) for most in (2, 3, 5, 9, MAX_PLANES)}:
            if piece := _piece(demand, depth, planes, 2 * bool(moduli)):
                count, rows, _, columns = piece
                operands, products = count * depth * (rows + columns), len(moduli) + 1
                each = prod(piece) * _WORD_PRODUCT * (WORDS.cost + len(moduli) * SMALL_PAIRS.cost)
                each += operands * (
                    products * _PACKING + len(moduli) * _REDUCING_A_WORD * -(-demand.operand_bits // 32)
                )
                each += _combining(demand, piece, products, -(-len(moduli) // max(1, planes - 1)) or 1)
                each += products * (count * _MATRIX + 3 * _CALL)
                yield Recipe(piece, planes, moduli, each * _pieces(demand, piece))


def _combining(demand: Demand, piece: Shape, planes: int, rounds: int) -> float:
    each = planes * _PLANE + demand.sum_words * (
        (planes + rounds) * _WEIGHING_A_WORD + rounds * _ADDING_A_WORD
    )
    return each * prod(piece) / piece[2]


def _piece(demand: Demand, depth: int, planes: int, residue_bytes: int) -> Shape | None:
    """The largest and squarest whose planes and residues fit."""
    count, all_rows, _, all_columns = demand.shape
    rows, columns = all_rows, all_columns
    room = demand.room - (planes + 2) * 3 * LINE_BYTES
    while (size := 4 * planes * rows * columns + residue_bytes * depth * (rows + columns)) > room:
        if rows == columns == 1:
            return None
        if rows > columns:
            rows = _even_share(all_rows, rows * 7 // 8)
        else:
            columns = _even_share(all_columns, columns * 7 // 8)
    return _even_share(count, room // size), rows, depth, columns


def _pieces(demand: Demand, piece: Shape) -> int:
    return prod(-(-size // part) for size, part in zip(demand.shape, piece, strict=True))


def _even_share(size: int, most: int) -> int:
    """The fewest, nearly equal parts are this long: a multiple of 16 where they can be, which tiles like."""
    share = -(-size // -(-size // most))
    return rounded if (rounded := -(-share // 16) * 16) <= min(most, size) else share
