"""Choosing how to block a product, by a model of its energy once placed.

An m×k operand streams in from the tape, a band of rows at a time, past a k×n operand that stays on the chip.
Every multiply-add belongs to a dot product of a *vector* and one row of a *block*, whose running sum lives in
scratch next to the core. There are two schedules:

- `band`: the band stays whole. Blocks are cut from the resident operand, and vectors from the band.
- `sums`: the band's results stay whole. Blocks come from the tape, and vectors from the resident operand.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tilewright.spatial.machine import CAPACITY_WORDS, TILE_CELLS, Integers, energy_below

Schedule = Literal["band", "sums"]

# Each ragged edge doubles the text, so it has to save this share of the energy.
_RAGGED_PENALTY = 0.002
_MOST_ROWS = 1 << 13
_MOST_BLOCK_WORDS = 4 * TILE_CELLS


@dataclass(frozen=True)
class Blocking:
    """Block sizes along m, k and n, and whether blocks and vectors are copied near the core before use."""

    schedule: Schedule
    rows: int
    depth: int
    columns: int
    stage_block: bool
    stage_vector: bool


def choose_blocking(m: int, k: int, n: int) -> Blocking | None:
    """The cheapest blocking that fits the chip, if any does."""
    rows, depth, columns = np.meshgrid(
        candidate_sizes(m, _MOST_ROWS), candidate_sizes(k), candidate_sizes(n), indexing="ij"
    )
    small = depth * columns <= _MOST_BLOCK_WORDS
    families: list[tuple[Schedule, bool, Any]] = [
        ("band", False, (depth == k) | (columns == n)),
        ("band", True, small & (rows > 1)),
        ("sums", False, columns == n),
    ]
    best, least = None, np.inf
    for schedule, stage_block, chosen in families:
        sizes = rows[chosen], depth[chosen], columns[chosen]
        ragged = sum(extent % size != 0 for extent, size in zip((m, k, n), sizes, strict=True))
        for stage_vector in (False, True):
            energy = _energy(region_loads(m, k, n, Blocking(schedule, *sizes, stage_block, stage_vector)))
            energy *= 1 + _RAGGED_PENALTY * ragged
            if len(energy) and energy.min() < least:
                index, least = energy.argmin(), energy.min()
                row_count, depth_count, column_count = (int(size[index]) for size in sizes)
                best = Blocking(schedule, row_count, depth_count, column_count, stage_block, stage_vector)
    return best


def region_loads(m: int, k: int, n: int, blocking: Blocking) -> dict[str, tuple[Any, Any]]:
    """The words and the accesses of each region. Given arrays of block sizes, it gives arrays."""
    rows, depth, columns = blocking.rows, blocking.depth, blocking.columns
    bands, slices, strips = -(-m // rows), -(-k // depth), -(-n // columns)
    products = float(m * k * n)
    # A lone sum stays in scratch. Otherwise each is cleared, sent, and fetched and put back once a slice.
    several = rows * columns > 1
    sum_accesses = several * 2.0 * m * n * (slices + 1)
    loads = {
        "scratch": (2, 4 * products + 2.0 * m * n - sum_accesses),
        "sums": (several * rows * columns, sum_accesses),
    }

    def stage(name: str, words: Any, copies: Any) -> Any:
        loads[name] = (words, products + copies)
        return copies

    streamed_reads = resident_reads = products
    if blocking.schedule == "band":
        streamed_words = rows * k
        if blocking.stage_block:
            resident_reads = stage("block", depth * columns, float(k * n) * bands)
        if blocking.stage_vector:
            streamed_reads = stage("vector", depth, float(m * k) * strips)
    else:
        streamed_words = rows * depth
        if blocking.stage_vector:
            resident_reads = stage("vector", depth, float(k * n) * bands)
    loads["streamed"] = (streamed_words, m * k + streamed_reads)
    loads["resident"] = (k * n, k * n + resident_reads)
    return loads


def candidate_sizes(extent: int, most: int = TILE_CELLS) -> Integers:
    """Candidates about a fifth apart: divisors of `extent`, or else sizes that cut it most evenly."""
    sizes = {extent}
    size = 1
    while size < min(extent, most):
        nearby = range(size, size + 1 + size // 5)
        balanced = -(-extent // -(-extent // size))
        sizes.add(next((divisor for divisor in nearby if extent % divisor == 0), balanced))
        size = nearby.stop
    return np.array(sorted(sizes))


def _energy(loads: dict[str, tuple[Any, Any]]) -> Any:
    """The energy with the regions in order of accesses per word, or infinity if they do not fit."""
    words, accesses = (
        np.stack(np.broadcast_arrays(*side), axis=1) for side in zip(*loads.values(), strict=True)
    )
    words = np.minimum(words, CAPACITY_WORDS)
    density = accesses / np.maximum(words, 1)
    order = np.argsort(-density, axis=1, kind="stable")
    ends = np.cumsum(np.take_along_axis(words, order, axis=1), axis=1)
    prices = np.diff(energy_below(np.minimum(ends, CAPACITY_WORDS)), axis=1, prepend=0)
    energy = (np.take_along_axis(density, order, axis=1) * prices).sum(axis=1)
    return np.where(ends[:, -1] <= CAPACITY_WORDS, energy, np.inf)
