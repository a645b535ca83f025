"""An instance as arrays, for compiled code."""

from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tilewright.allocator.solvers.instance import Instance

Integers = NDArray[np.int64]
Records = NDArray[Any]
Record = Any


def record(*integers: str, floats: tuple[str, ...] = ()) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in integers] + [(name, np.float64) for name in floats])


# Each buffer's own slices of the other arrays.
BUFFER = record("zone_start", "zone_end", "piece_start", "piece_end", "conflict_start", "conflict_end")
ZONE = record("lowest", "highest", "alignment", "size", "element")
PIECE = record("first", "end", "head", "tail")


class Arrays(NamedTuple):
    """Time is counted in sections, one for each maximal set of pieces that share a step."""

    buffers: Records
    zones: Records
    pieces: Records
    conflicting: Integers
    section_count: int


class Outline(NamedTuple):
    """Each buffer as one box over its sections, and the most bytes alive at any time in its life."""

    first: Integers
    end: Integers
    size: Integers
    peak_load: Integers


_KNOWN: WeakKeyDictionary[Instance, Arrays] = WeakKeyDictionary()


def to_arrays(instance: Instance) -> Arrays:
    if instance not in _KNOWN:
        _KNOWN[instance] = _lay_out(instance)
    return _KNOWN[instance]


def _lay_out(instance: Instance) -> Arrays:
    sizeless = {
        index
        for index in instance.problem.conflicting
        if not any(zone.size for zone in instance.zones[index])
    }
    conflicting = [
        []
        if index in sizeless
        else [other for other in instance.problem.conflicting.get(index, ()) if other not in sizeless]
        for index in range(len(instance))
    ]
    buffers = np.zeros(len(instance), BUFFER)
    for name, lists in (("zone", instance.zones), ("piece", instance.pieces), ("conflict", conflicting)):
        counts = np.fromiter(map(len, lists), np.int64)
        buffers[f"{name}_end"] = counts.cumsum()
        buffers[f"{name}_start"] = counts.cumsum() - counts
    pieces = list(chain.from_iterable(instance.pieces))
    sections, section_count = _sections([piece.lower for piece in pieces], [piece.upper for piece in pieces])
    return Arrays(
        buffers,
        np.array([zone[:5] for zones in instance.zones for zone in zones], ZONE),
        np.array(
            [(sections[lower], sections[upper], head, tail) for lower, upper, head, tail in pieces], PIECE
        ),
        np.fromiter(chain.from_iterable(conflicting), np.int64),
        section_count,
    )


def _sections(lowers: list[int], uppers: list[int]) -> tuple[dict[int, int], int]:
    """For each step at which a piece starts or ends, the number of sections that are over by then."""
    starts, ends = set(lowers), set(uppers)
    sections, count, growing = {}, 0, False
    for step in sorted(starts | ends):
        if growing and step in ends:
            count, growing = count + 1, False
        growing |= step in starts
        sections[step] = count
    return sections, count


def outline(arrays: Arrays) -> Outline:
    buffers = arrays.buffers
    alive = buffers["piece_start"] < buffers["piece_end"]
    first, end = np.zeros((2, len(buffers)), np.int64)
    first[alive] = arrays.pieces["first"][buffers["piece_start"][alive]]
    end[alive] = np.maximum.reduceat(arrays.pieces["end"], buffers["piece_start"][alive])
    size = np.minimum.reduceat(arrays.zones["size"], buffers["zone_start"])
    changes = np.zeros(arrays.section_count + 1, np.int64)
    np.add.at(changes, first, size)
    np.add.at(changes, end, -size)
    return Outline(first, end, size, _range_maxima(changes.cumsum(), first, end))


def _range_maxima(values: Integers, first: Integers, end: Integers) -> Integers:
    maxima = np.zeros(len(first), np.int64)
    width = 1
    while (wide := end - first >= width).any():
        maxima[wide] = np.maximum(values[first[wide]], values[end[wide] - width])
        values = np.maximum(values[:-width], values[width:])
        width *= 2
    return maxima


def ranking(*keys: NDArray[Any]) -> NDArray[np.float64]:
    """A score from 0 to 1 for each buffer that rises with the first key, then with the next, and so on."""
    scores = np.empty(len(keys[0]))
    scores[np.lexsort(keys[::-1])] = np.arange(len(scores)) / len(scores)
    return scores
