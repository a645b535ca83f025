"""Chooses how to compute sums that int32 cannot hold: by which method, and in pieces of what size.

Costs are in cycles, as measured with AVX2. They only rank choices; every choice gives the same result.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

from tilewright.gemm.kernel.combining import MAX_PLANES
from tilewright.gemm.kernel.methods import LONG_WORDS, SMALL_PAIRS, WORDS
from tilewright.gemm.kernel.moduli import choose_moduli
from tilewright.gemm.kernel.residues import greatest_modulus
from tilewright.gemm.kernel.schoolbook import DIGITS
from tilewright.gemm.kernel.workspace import LINE_BYTES

_WORD_PRODUCT, _SCHOOLBOOK_PRODUCT, _DOT_PRODUCT = 0.07, 2.2, 1.1
_PACKING, _READING_A_WORD, _REDUCING, _WEIGHING_DIGITS = 0.5, 0.7, 0.6, 0.15  # For each value of an operand.
_PLANE, _WEIGHING_A_PLANE, _ADDING_A_WORD = 1.5, 0.7, 3.0  # For each sum.
_MATRIX, _CALL = 600, 30_000
_DEPTHS = [1 << power for power in range(14, 6, -1)]
_AT_ONCE = [1, 2, 3, 4, 6, 10, MAX_PLANES - 1]  # The numbers of moduli in a batch that are tried.

Shape = tuple[int, int, int, int]  # The matrices in a stack, rows, depth and columns.


class WideProblem(NamedTuple):
    """`greatest_term` bounds the product of two values. It is 0 if the sums modulo 2^32 are sufficient.

    `by_dot_products` says whether the schoolbook method would be its quicker form.
    """

    shape: Shape
    greatest_term: int
    operand_bits: int
    sum_words: int
    may_wrap_in_int64: bool
    room: int
    by_dot_products: bool


@dataclass(frozen=True)
class Recipe:
    """Compute one `piece` at a time, with `planes` of sums. Without `moduli`, use the schoolbook method."""

    piece: Shape
    planes: int
    moduli: tuple[int, ...] | None
    cost: float


@lru_cache(32)
def cheapest_recipe(problem: WideProblem) -> Recipe | None:
    """The cheapest recipe, or None if plain int64 sums are cheaper still."""
    recipe = min(_recipes(problem), key=lambda recipe: recipe.cost)
    count, rows, depth, columns = problem.shape
    wrapping = prod(problem.shape) * _WORD_PRODUCT * LONG_WORDS.cost + _CALL
    wrapping += count * (2 * _PACKING * depth * (rows + columns) + _PLANE * rows * columns)
    return None if problem.may_wrap_in_int64 and wrapping < recipe.cost else recipe


def _recipes(problem: WideProblem) -> Iterator[Recipe]:
    all_depth = problem.shape[2]
    fits = problem.by_dot_products or problem.operand_bits <= 64
    if fits and (piece := _piece(problem, all_depth, 2 * DIGITS, 0)):
        cost = prod(piece) * (_DOT_PRODUCT if problem.by_dot_products else _SCHOOLBOOK_PRODUCT)
        cost += _combining_cost(problem, piece, DIGITS, 1) + 2 * _CALL
        yield Recipe(piece, DIGITS, None, cost * _pieces(problem, piece))
    for depth in dict.fromkeys(_even_share(all_depth, most) for most in [all_depth, *_DEPTHS]):
        moduli = choose_moduli(problem.greatest_term, depth, greatest_modulus(problem.operand_bits))
        if moduli is not None:
            for at_once in {_even_share(len(moduli), most) for most in _AT_ONCE} if moduli else [0]:
                if piece := _piece(problem, depth, 1 + at_once, at_once):
                    cost = _residues_cost(problem, piece, len(moduli), -(-len(moduli) // (at_once or 1)))
                    yield Recipe(piece, 1 + at_once, moduli, cost * _pieces(problem, piece))


def _residues_cost(problem: WideProblem, piece: Shape, moduli: int, batches: int) -> float:
    count, rows, depth, columns = piece
    words = -(-problem.operand_bits // 32)
    preparing = (
        _PACKING
        + batches * words * _READING_A_WORD
        + moduli * (_PACKING + _REDUCING + words * _WEIGHING_DIGITS)
    )
    return (
        prod(piece) * _WORD_PRODUCT * (WORDS.cost + moduli * SMALL_PAIRS.cost)
        + count * (depth * (rows + columns) * preparing + (1 + moduli) * _MATRIX)
        + _combining_cost(problem, piece, 1 + moduli, max(1, batches))
        + (2 + 4 * batches) * _CALL
    )


def _combining_cost(problem: WideProblem, piece: Shape, planes: int, batches: int) -> float:
    each_word = (planes + batches) * _WEIGHING_A_PLANE + batches * _ADDING_A_WORD
    return (planes * _PLANE + problem.sum_words * each_word) * prod(piece) / piece[2]


def _piece(problem: WideProblem, depth: int, planes: int, moduli: int) -> Shape | None:
    """The largest, squarest piece that leaves room for the planes of its sums and for its residues."""
    count, all_rows, _, all_columns = problem.shape
    rows, columns = all_rows, all_columns
    room = problem.room - (planes + 1) * 2 * LINE_BYTES
    while (size := 4 * planes * rows * columns + 2 * moduli * depth * (rows + columns)) > room:
        if rows == columns == 1:
            return None
        if rows > columns:
            rows = _even_share(all_rows, rows * 7 // 8)
        else:
            columns = _even_share(all_columns, columns * 7 // 8)
    return _even_share(count, room // size), rows, depth, columns


def _pieces(problem: WideProblem, piece: Shape) -> int:
    return prod(-(-size // part) for size, part in zip(problem.shape, piece, strict=True))


def _even_share(size: int, most: int) -> int:
    """The length of the fewest nearly equal parts, rounded up to a multiple of 16 if that fits."""
    share = -(-size // -(-size // most))
    return rounded if (rounded := -(-share // 16) * 16) <= min(most, size) else share
