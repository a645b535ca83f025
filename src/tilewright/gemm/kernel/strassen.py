"""Strassen's seven products as tables. They hold in any ring, so they are exact in sums that wrap."""

from functools import cache, lru_cache
from itertools import product

import numpy as np

MAX_LEVELS = 3
MAX_PARTS = 1 << MAX_LEVELS
TABLE_ROW = 1 + 3 * MAX_PARTS

# What moving one element of one part costs, in 32-bit multiply-adds, as measured with AVX2.
_LEFT_COST, _RIGHT_COST, _SUMS_COST = 12, 18, 11
_DEEPEST_BLOCK = 1024

# A part is (row, column, sign) of a quadrant. Each product is (Σ left parts)·(Σ right parts), and is added
# to each of its parts of the sums.
_Parts = list[tuple[int, int, int]]
_PRODUCTS: list[tuple[_Parts, _Parts, _Parts]] = [
    ([(0, 0, 1), (1, 1, 1)], [(0, 0, 1), (1, 1, 1)], [(0, 0, 1), (1, 1, 1)]),
    ([(1, 0, 1), (1, 1, 1)], [(0, 0, 1)], [(1, 0, 1), (1, 1, -1)]),
    ([(0, 0, 1)], [(0, 1, 1), (1, 1, -1)], [(0, 1, 1), (1, 1, 1)]),
    ([(1, 1, 1)], [(1, 0, 1), (0, 0, -1)], [(0, 0, 1), (1, 0, 1)]),
    ([(0, 0, 1), (0, 1, 1)], [(1, 1, 1)], [(0, 1, 1), (0, 0, -1)]),
    ([(1, 0, 1), (0, 0, -1)], [(0, 0, 1), (0, 1, 1)], [(1, 1, 1)]),
    ([(0, 1, 1), (1, 1, -1)], [(1, 0, 1), (1, 1, 1)], [(0, 0, 1)]),
]


@lru_cache(256)
def strassen_levels(rows: int, depth: int, columns: int, weight: float) -> int:
    """A level saves an eighth of the arithmetic, but moves 12/7 as many parts of half the size."""

    def cost(levels: int) -> float:
        traffic = (_LEFT_COST / columns + _RIGHT_COST / rows) * 2**levels
        traffic += _SUMS_COST / min(depth / 2**levels, _DEEPEST_BLOCK)
        return float((7 / 8) ** levels * (1 + (12 / 7) ** levels * traffic * weight))

    return min(range(MAX_LEVELS + 1), key=cost)


@cache
def part_tables(levels: int) -> list[bytes]:
    """The 7^levels products of matrices cut into 2^levels parts each way.

    A table has a row of int64 for the left operand, the right and the sums: a count, then that many parts.
    """
    tables = np.zeros((7**levels, 3, TABLE_ROW), np.int64)
    for index, choices in enumerate(product(_PRODUCTS, repeat=levels)):
        for operand in range(3):
            parts = [(0, 0, 1)]
            for choice in choices:
                parts = [
                    (2 * row + inner_row, 2 * column + inner_column, sign * inner_sign)
                    for row, column, sign in parts
                    for inner_row, inner_column, inner_sign in choice[operand]
                ]
            tables[index, operand, : 1 + 3 * len(parts)] = [len(parts), *(n for part in parts for n in part)]
    return [table.tobytes() for table in tables]
