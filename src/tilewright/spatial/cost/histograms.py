"""How often a pattern of accesses falls in each tile, and what the cells that it touches there cost.

There are two exact methods. *Runs* follows one progression of the pattern through a tile at a time, for each
sum of the others. *Sweeping* streams the count of every word, however often the progressions overlap.
Both work in batches of bounded size.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.spatial.machine import CELL_FJ, FIRST_CELL, TILE_CELLS, TILE_START, Integers, tile_of
from tilewright.spatial.program.trace import Shape

# The position that each tile's cheapest cell has, or would have if it were not a stage.
_CELL_ZERO = TILE_START[:-1] - FIRST_CELL

_BATCH_PIECES = 1 << 14
_SWEEP_TILES = 64
_LONGEST_SWEPT_STRIDE = 1 << 20
_MOST_CORNERS = 1 << 22
# Efforts are in the time that a sweep takes to pass one word once.
_PIECE_EFFORT = 20
_SWEEP_SETUP_EFFORT = 30_000


class TileTotals(NamedTuple):
    """Parallel arrays: the start that each piece belongs to, its tile, its accesses and their cell energy."""

    origin: Integers
    tile: Integers
    accesses: NDArray[Any]
    cell_fj: NDArray[Any]


def effort_of_runs(shape: Shape, starts: int) -> int:
    _, outer, pieces = _choose_run(shape)
    return _PIECE_EFFORT * starts * pieces * prod(length for _, length in outer)


def effort_of_sweep(shape: Shape, starts: int, extent: int) -> float:
    """`extent` is the distance from the lowest start to the highest."""
    span = extent + 1 + sum(stride * (length - 1) for stride, length in shape)
    corners = min(span, starts * prod(len(_corner_steps(*progression)[0]) for progression in shape))
    if corners > _MOST_CORNERS:
        return float("inf")
    return (len(shape) + 2) * (span + _SWEEP_SETUP_EFFORT + _PIECE_EFFORT * corners)


@lru_cache(maxsize=1024)
def _choose_run(shape: Shape) -> tuple[tuple[int, int], Shape, int]:
    """The progression that packs most words into a piece, the others, and its number of pieces."""
    best = ((1, 1), shape, 1)
    for index, (stride, length) in enumerate(shape):
        pieces = 1 + -(-stride * (length - 1) // TILE_CELLS)
        if length * best[2] > best[0][1] * pieces:
            best = ((stride, length), shape[:index] + shape[index + 1 :], pieces)
    return best


@lru_cache(maxsize=64)
def _energy_behind(stride: int) -> Integers:
    """For each cell, also just past the tile, the energy of the cells a multiple of `stride` before it."""
    table = np.zeros((TILE_CELLS // stride + 3) * stride, np.int64)
    table[stride : stride + TILE_CELLS] = CELL_FJ
    return table.reshape(-1, stride).cumsum(axis=0).ravel()


def follow_runs(shape: Shape, starts: Integers, weights: NDArray[Any]) -> Iterator[TileTotals]:
    """Pieces of the pattern that starts `weights[i]` times at position `starts[i]`."""
    (stride, length), outer, pieces = _choose_run(shape)
    behind = _energy_behind(stride)
    runs = len(starts) * prod(count for _, count in outer)
    batch = max(1, _BATCH_PIECES // pieces)
    for first_run in range(0, runs, batch):
        origin = np.arange(first_run, min(first_run + batch, runs))
        start = np.zeros_like(origin)
        for step, count in outer:
            origin, index = np.divmod(origin, count)
            start += step * index
        start += starts[origin]
        if length == 1:
            tile, weight = tile_of(start), weights[origin]
            yield TileTotals(origin, tile, weight, weight * CELL_FJ[start - _CELL_ZERO[tile]])
            continue
        first_tile = tile_of(start)
        tiles = tile_of(start + stride * (length - 1)) - first_tile + 1
        run = np.repeat(np.arange(len(start)), tiles)
        tile = np.arange(len(run)) + (first_tile + tiles - np.cumsum(tiles))[run]
        origin, start = origin[run], start[run]
        entered = np.maximum(-((start - TILE_START[tile]) // stride), 0)
        accesses = np.minimum(-((start - TILE_START[tile + 1]) // stride), length) - entered
        cell = start + stride * entered - _CELL_ZERO[tile]
        cell_fj = behind[cell + stride * accesses] - behind[cell]
        yield TileTotals(origin, tile, weights[origin] * accesses, weights[origin] * cell_fj)


def _corner_steps(stride: int, length: int) -> tuple[Integers, Integers]:
    """A progression is `1 - x^(stride * length)` divided by `1 - x^stride`, unless its terms are few."""
    if stride > _LONGEST_SWEPT_STRIDE:
        return stride * np.arange(length), np.ones(length, np.int64)
    return np.array([0, stride * length]), np.array([1, -1])


def _corners(shape: Shape, starts: Integers, weights: Integers, end: int) -> tuple[Integers, Integers]:
    """The numerator of the histogram's generating function, as sorted positions and their coefficients."""
    for progression in ((_LONGEST_SWEPT_STRIDE + 1, 1), *shape):
        steps, signs = _corner_steps(*progression)
        positions, terms = np.add.outer(steps, starts).ravel(), np.multiply.outer(signs, weights).ravel()
        starts, slots = np.unique(positions[positions < end], return_inverse=True)
        weights = np.zeros_like(starts)
        np.add.at(weights, slots, terms[positions < end])
    return starts, weights


def _accumulate(counts: Integers, carried: Integers) -> tuple[Integers, Integers]:
    """Running sums at the stride `len(carried)`, and what the next batch carries on from."""
    stride, size = len(carried), len(counts)
    table = np.concatenate([carried, counts, np.zeros(-size % stride, np.int64)]).reshape(-1, stride)
    sums = np.cumsum(table, axis=0, out=table).ravel()
    return sums[stride : stride + size], sums[size : size + stride].copy()


def sweep(shape: Shape, starts: Integers, weights: NDArray[Any]) -> Iterator[TileTotals]:
    """As `follow_runs`, with every piece put down to the first start."""
    start = int(starts.min())
    end = int(starts.max()) + 1 + sum(stride * (length - 1) for stride, length in shape)
    # Sums on the way may wrap. The counts that come out fit, so they are exact.
    corners, coefficients = _corners(shape, starts, weights.astype(np.int64), end)
    carries = [np.zeros(stride, np.int64) for stride, _ in shape if stride <= _LONGEST_SWEPT_STRIDE]
    for first_tile in range(tile_of(start), tile_of(end - 1) + 1, _SWEEP_TILES):
        tiles = np.arange(first_tile, min(first_tile + _SWEEP_TILES, tile_of(end - 1) + 1))
        low, high = TILE_START[first_tile], TILE_START[tiles[-1] + 1]
        counts = np.zeros(high - low, np.int64)
        inside = slice(*np.searchsorted(corners, [low, high]))
        counts[corners[inside] - low] = coefficients[inside]
        for index, carried in enumerate(carries):
            counts, carries[index] = _accumulate(counts, carried)
        counts[end - low :] = 0
        stages = TILE_START[tiles[FIRST_CELL[tiles] == 1]] - low
        by_cell = np.insert(counts, stages, 0).reshape(-1, TILE_CELLS)
        accesses = by_cell.sum(axis=1).astype(weights.dtype)
        yield TileTotals(np.zeros_like(tiles), tiles, accesses, _cell_energy(by_cell, weights.dtype))


def _cell_energy(by_cell: Integers, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype == np.int64:
        return by_cell @ CELL_FJ
    high, low = (by_cell >> 32) @ CELL_FJ, (by_cell & 0xFFFFFFFF) @ CELL_FJ
    return np.asarray(high.astype(dtype) * (1 << 32) + low.astype(dtype))
