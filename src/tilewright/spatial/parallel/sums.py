"""The offsets that loop counters and strides generate, and how often each is reached."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from math import gcd, lcm, prod
from typing import NamedTuple

import numpy as np

from tilewright.spatial.machine import Integers
from tilewright.spatial.program.trace import Axis, Shape, join_progressions

BATCH = 1 << 18
MOST_ROUNDS = 1 << 22
_MOST_SORTED = 1 << 22
_MOST_DENSE = 1 << 25


class WorkLimitError(Exception):
    """A `WorkBudget` has run out."""


class WorkBudget:
    """Work is counted and never timed, so the same program always gets the same answer."""

    def __init__(self, allowed: int) -> None:
        self.left = allowed

    def spend(self, work: int) -> None:
        if work > self.left:
            raise WorkLimitError
        self.left -= work


class Footprint(NamedTuple):
    """The sums of `shape`, moved by `shift`, each reached `repeats` times."""

    shift: int
    span: int
    shape: Shape
    repeats: int

    @property
    def size(self) -> int:
        return prod(length for _, length in self.shape)


def footprint(axes: Iterable[tuple[int, int]]) -> Footprint:
    """The footprint of loops that are given as (stride, length)."""
    shift, span, repeats, moving = 0, 1, 1, []
    for stride, length in axes:
        if stride:
            shift += min(0, stride * (length - 1))
            span += abs(stride) * (length - 1)
            moving.append(Axis(abs(stride), length, 0))
        else:
            repeats *= length
    return Footprint(shift, span, join_progressions(sorted(moving)), repeats)


def count_listed(shape: Shape) -> int:
    """How many sums `list_sums` gives."""
    offsets, _, rest = _merge_overlaps(shape)
    return len(offsets) * prod(length for _, length in rest)


def list_sums(shape: Shape) -> Iterator[tuple[Integers, Integers]]:
    """Batches of sums, each with how often it is reached. A sum may be listed more than once."""
    offsets, weights, rest = _merge_overlaps(shape)
    combs, batch = prod(length for _, length in rest), max(1, BATCH // len(offsets))
    for first in range(0, combs, batch):
        index = np.arange(first, min(first + batch, combs))
        starts = np.zeros_like(index)
        for stride, length in rest:
            index, counter = np.divmod(index, length)
            starts += stride * counter
        for low in range(0, len(offsets), BATCH):
            part = slice(low, low + BATCH)
            yield np.add.outer(starts, offsets[part]).ravel(), np.tile(weights[part], len(starts))


def merge(sums: Integers, weights: Integers) -> tuple[Integers, Integers]:
    """Sorts the sums, and adds up the weights of equal ones."""
    order = np.argsort(sums, kind="stable")
    sums = sums[order]
    firsts = np.flatnonzero(np.diff(sums, prepend=-1))
    return sums[firsts], np.add.reduceat(weights[order], firsts)


@lru_cache(maxsize=4)
def _merge_overlaps(shape: Shape) -> tuple[Integers, Integers, Shape]:
    """The histogram of the progressions that overlap, and the remaining progressions."""
    span, overlapping = 1, 0
    for index, (stride, length) in enumerate(shape):
        overlapping = index + 1 if stride < span else overlapping
        span += stride * (length - 1)
    offsets, weights = np.zeros(1, np.int64), np.ones(1, np.int64)
    rest = list(shape[overlapping:])
    for stride, length in shape[:overlapping]:
        size, span = len(offsets) * length, int(offsets[-1]) + 1 + stride * (length - 1)
        if span <= min(size, _MOST_DENSE):
            table = np.zeros((span // stride + 2, stride), np.int64)
            table.ravel()[offsets] = weights
            table.ravel()[offsets + stride * length] -= weights
            counts = table.cumsum(axis=0, out=table).ravel()
            offsets = np.flatnonzero(counts)
            weights = counts[offsets]
        elif size <= _MOST_SORTED:
            sums = np.add.outer(stride * np.arange(length), offsets).ravel()
            offsets, weights = merge(sums, np.tile(weights, length))
        else:
            rest.append((stride, length))
    return offsets, weights, tuple(rest)


def solve(axes: Sequence[tuple[int, int]], total: int) -> list[int] | None:
    """The earliest counters of loops, given as (stride, length), that make this sum."""
    if not axes:
        return None if total else []
    (stride, length), rest = axes[0], footprint(axes[1:])
    counters = range(1)
    if stride:
        ends = sorted((total - reach) // stride for reach in (rest.shift, rest.shift + rest.span - 1))
        counters = range(max(0, ends[0]), min(length, ends[1] + 1))
    if total % (gcd(*(stride for stride, _ in axes)) or 1) == 0:
        for counter in counters:
            if (others := solve(axes[1:], total - stride * counter)) is not None:
                return [counter, *others]
    return None


class RoundGroups(NamedTuple):
    """Rounds of some loops, in groups: each group's sums, its size, and the index of its first round."""

    sums: Integers
    counts: Integers
    firsts: Integers

    def merged(self) -> "RoundGroups":
        """Joins the groups that have equal sums, and sorts them by their first round."""
        order = np.lexsort((self.firsts, *self.sums.T))
        sums = self.sums[order]
        starts = np.flatnonzero(np.append(True, (sums[1:] != sums[:-1]).any(axis=1)))
        groups = RoundGroups(
            sums[starts], np.add.reduceat(self.counts[order], starts), self.firsts[order][starts]
        )
        return RoundGroups(*(part[np.argsort(groups.firsts)] for part in groups))


def distinct_rounds(
    lengths: Sequence[int], strides: Sequence[Sequence[int]], periods: Sequence[int], effort: WorkBudget
) -> RoundGroups:
    """Group rounds by the sums that each row of `strides` makes, modulo its period."""
    moduli = np.array(periods, np.int64)
    rounds = RoundGroups(np.zeros((1, len(periods)), np.int64), np.ones(1, np.int64), np.zeros(1, np.int64))
    for depth, length in enumerate(lengths):
        column = [row[depth] for row in strides]
        cycle = min(
            length, lcm(*(period // gcd(period, s) for s, period in zip(column, periods, strict=True)))
        )
        if (size := cycle * len(rounds.counts)) * len(periods) > MOST_ROUNDS:
            raise WorkLimitError
        effort.spend(64 * size * len(periods))
        steps = np.arange(cycle)
        sums = (rounds.sums[:, None] + np.outer(steps, np.array(column, np.int64))) % moduli
        counts = np.outer(rounds.counts, length // cycle + (steps < length % cycle))
        firsts = np.add.outer(rounds.firsts * length, steps)
        rounds = RoundGroups(sums.reshape(size, len(periods)), counts.ravel(), firsts.ravel()).merged()
    return rounds


def counters_of(index: int, lengths: Sequence[int]) -> list[int]:
    """The counters in the round with this index."""
    return [index // prod(lengths[depth + 1 :]) % length for depth, length in enumerate(lengths)]
