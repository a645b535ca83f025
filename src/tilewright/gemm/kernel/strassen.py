"""Strassen's seven products as tables. They hold in any ring, so they are exact modulo 2^32."""

from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

MAX_LEVELS = 3
MAX_TERMS = 1 << MAX_LEVELS

# What moving one element of one term costs, in 32-bit multiply-adds, as measured with AVX2.
_LEFT_COST, _RIGHT_COST, _OUTPUT_COST = 12, 18, 11
_DEEPEST_BLOCK = 1024

# A term is (row, column, sign) of a quadrant. Each product is (Σ left terms)·(Σ right terms), and is added
# to each of its output terms.
_Terms = list[tuple[int, int, int]]
_PRODUCTS: list[tuple[_Terms, _Terms, _Terms]] = [
    ([(0, 0, 1), (1, 1, 1)], [(0, 0, 1), (1, 1, 1)], [(0, 0, 1), (1, 1, 1)]),
    ([(1, 0, 1), (1, 1, 1)], [(0, 0, 1)], [(1, 0, 1), (1, 1, -1)]),
    ([(0, 0, 1)], [(0, 1, 1), (1, 1, -1)], [(0, 1, 1), (1, 1, 1)]),
    ([(1, 1, 1)], [(1, 0, 1), (0, 0, -1)], [(0, 0, 1), (1, 0, 1)]),
    ([(0, 0, 1), (0, 1, 1)], [(1, 1, 1)], [(0, 1, 1), (0, 0, -1)]),
    ([(1, 0, 1), (0, 0, -1)], [(0, 0, 1), (0, 1, 1)], [(1, 1, 1)]),
    ([(0, 1, 1), (1, 1, -1)], [(1, 0, 1), (1, 1, 1)], [(0, 0, 1)]),
]


def strassen_levels(rows: int, depth: int, columns: int, narrow: bool) -> int:
    """A level saves an eighth of the arithmetic, but moves 12/7 as many terms for parts half the size."""

    def cost(levels: int) -> float:
        traffic = (_LEFT_COST / columns + _RIGHT_COST / rows) * 2**levels
        traffic += _OUTPUT_COST / min(depth / 2**levels, _DEEPEST_BLOCK)
        return float((7 / 8) ** levels * (1 + (12 / 7) ** levels * traffic * (2 if narrow else 1)))

    return min(range(MAX_LEVELS + 1), key=cost)


@cache
def term_tables(levels: int) -> NDArray[np.int64]:
    """The 7^levels products of matrices cut into 2^levels parts each way.

    Indexed by product and operand (left, right, output); each row is a count, then that many terms.
    """
    tables = np.zeros((7**levels, 3, 1 + 3 * MAX_TERMS), np.int64)
    for index, choices in enumerate(product(_PRODUCTS, repeat=levels)):
        for operand in range(3):
            terms = [(0, 0, 1)]
            for choice in choices:
                terms = [
                    (2 * row + inner_row, 2 * column + inner_column, sign * inner_sign)
                    for row, column, sign in terms
                    for inner_row, inner_column, inner_sign in choice[operand]
                ]
            tables[index, operand, : 1 + 3 * len(terms)] = [len(terms), *(n for term in terms for n in term)]
    return tables
