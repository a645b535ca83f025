"""Strassen's seven products as tables. They hold in any ring, so they are exact in sums that wrap."""

from functools import cache, lru_cache
from itertools import chain, product

import numpy as np

MAX_LEVELS = 3
TABLE_ROW = 1 + (4 << MAX_LEVELS)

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
def part_tables(levels: int, overwrite: bool) -> list[bytes]:
    """The 7^levels products of matrices cut into 2^levels parts each way.

    A table is of int64: `levels`, then a row for the left operand, the right and the sums. A row is a count
    and that many of (row, column, negate, keep). The flags are 0 or −1, and `keep` says whether there is
    something to add to: an earlier part of the operand, or sums that are not to be overwritten.
    """
    tables, written = [], set[tuple[int, int]]()
    for choices in product(_PRODUCTS, repeat=levels):
        rows = np.zeros((3, TABLE_ROW), np.int64)
        for matrix, row in enumerate(rows):
            parts = _nested([choice[matrix] for choice in choices])
            keeps = [
                index > 0 if matrix < 2 else not overwrite or part[:2] in written
                for index, part in enumerate(parts)
            ]
            fields = [(*part[:2], -(part[2] < 0), -keep) for part, keep in zip(parts, keeps, strict=True)]
            row[: 1 + 4 * len(parts)] = [len(parts), *chain(*fields)]
        written.update(part[:2] for part in parts)
        tables.append(np.int64(levels).tobytes() + rows.tobytes())
    return tables


def _nested(levels: list[_Parts]) -> _Parts:
    parts = [(0, 0, 1)]
    for level in levels:
        parts = [
            (2 * row + inner_row, 2 * column + inner_column, sign * inner_sign)
            for row, column, sign in parts
            for inner_row, inner_column, inner_sign in level
        ]
    return parts
