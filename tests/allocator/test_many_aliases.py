"""Large families, and the two trees that keep them cheap, against brute force."""

import random
from itertools import combinations, product

import pytest
from support.buffers import check

from tilewright import allocate
from tilewright.allocator.solvers.union import union

COUNT = 3000


def row(name, lower, upper, size, host=None, offset=None):
    return {
        "id": name,
        "lower": lower,
        "upper": upper,
        "size": size,
        "alias_of": host,
        "alias_offset": offset,
    }


def cells(rectangles):
    return [cell for a, b, c, d in rectangles for cell in product(range(a, b), range(c, d))]


def test_a_union_covers_each_cell_once_with_maximal_rectangles():
    for seed in range(300):
        rng = random.Random(seed)
        given = [
            (*sorted(rng.sample(range(8), 2)), *sorted(rng.sample(range(12), 2))) for _ in range(seed % 9)
        ]
        result, covered = union(given), set(cells(given))
        assert sorted(cells(result)) == sorted(covered)
        for lower, upper, start, end in result:
            assert not covered & set(product(range(lower, upper), (start - 1, end)))
            assert not any(other[0] == upper and other[2:] == (start, end) for other in result)


def test_slices_that_end_one_by_one_stay_one_rectangle_each():
    slices = [(0, number + 1, 2 * number, 2 * number + 1) for number in range(COUNT)]
    assert union(slices) == slices


def test_the_checker_finds_just_the_overlaps_between_families():
    for seed in range(200):
        rng, rows, addresses, families = random.Random(seed), [], [], []
        for family in range(5):
            base = rng.randrange(30)
            for member in range(rng.choice([1, 1, 5])):
                lower, offset = rng.randrange(6), rng.randrange(6) if member else 0
                inside = (rng.randint(1, 8 - offset), f"{family}/0", offset) if member else (8,)
                rows.append(row(f"{family}/{member}", lower, lower + rng.randint(1, 3), *inside))
                addresses.append(base + offset)
                families.append(family)
        held = [
            set(cells([(each["lower"], each["upper"], at, at + each["size"])]))
            for each, at in zip(rows, addresses, strict=True)
        ]
        pairs = combinations(range(len(rows)), 2)
        expected = [(a, b) for a, b in pairs if families[a] != families[b] and held[a] & held[b]]
        assert sorted(violation.buffers for violation in check(rows, addresses)) == expected


@pytest.mark.parametrize("host_of", [lambda number: 0, lambda number: number - 1], ids=["star", "chain"])
def test_thousands_of_aliases_are_placed_and_explained(host_of):
    aliases = [row(number, 0, number + 1, 64, host_of(number), 0) for number in range(1, COUNT)]
    rows = [row(0, 0, 1, 64), *aliases, row("other", 5, 6, 32)]
    assert allocate(rows).height == 96
    assert allocate(rows, 90).shortfall_bytes == 6
