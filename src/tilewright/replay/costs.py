"""What a check will compute and read, from its subject's shapes and ranges alone."""

from dataclasses import dataclass
from math import prod

from tilewright.replay.areas import Rectangle
from tilewright.replay.overflow import readings_of_search
from tilewright.replay.probabilistic import entry_bits
from tilewright.replay.shares import Checker, product_of
from tilewright.replay.sources import Source, stored
from tilewright.replay.subject import Resources, Subject
from tilewright.replay.sweep import lane_shares
from tilewright.replay.tiles import Budget, choose_tile


@dataclass(frozen=True)
class CheckCost:
    """`readings` says how many times over it reads the left operand, the right one and the sums."""

    multiply_adds: int
    readings: tuple[float, ...]


def cost_of_check(subject: Subject, resources: Resources, shards: int, largest_sum: int) -> CheckCost:
    """The largest segment of the largest share stands for all."""
    budget, product, sums = (
        Budget.of(subject, resources),
        product_of(subject),
        stored(subject.sums, subject.shape),
    )
    checker, depth, (rows, columns) = Checker(subject, budget), product.stacking.depth, subject.shape
    share = max(checker.divide(Rectangle.whole(subject.shape), shards), key=lambda each: each.size)
    segment = max(checker.segments(share), key=lambda each: each.size)
    if checker.is_tested:
        height = len(segment.rows)
        right = 1 if product.right.tile else rows / height / product.paired.count
        readings = _excess(product.left, height, depth), max(1, right), _excess(sums, height, columns)
        elements = rows * (depth + columns) + prod(product.right.shape) * readings[1]
        multiply_adds = round(elements * 64 / entry_bits(checker.tested.system))
    else:
        lanes = lane_shares(product, segment, budget)
        size = choose_tile(product, lanes[0], budget.room(len(lanes)), sums)
        bands = rows / min(size.rows, product.paired.rows) * depth / product.right.shape[0]
        readings = (
            columns / size.columns * _excess(product.left, size.rows, size.left_depth),
            bands * _excess(product.right, size.right_depth, size.columns),
            _excess(sums, size.rows, size.columns),
        )
        multiply_adds = rows * depth * columns
    more = readings_of_search(product, largest_sum)
    return CheckCost(multiply_adds, tuple(map(sum, zip(readings, more, strict=True))))


def _excess(source: Source, rows: int, columns: int) -> float:
    """What is read for a rectangle, over what it holds."""
    return source.cost(rows, columns) / source.cost(*source.shape) * prod(source.shape) / (rows * columns)
