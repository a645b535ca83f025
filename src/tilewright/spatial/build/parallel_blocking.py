"""Choosing the team and the blocks of a many-core product, by a model of its energy times its cycles."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.spatial.build.blocking import candidate_sizes
from tilewright.spatial.build.floor import TapeImages, store_tiles
from tilewright.spatial.machine import CHEAPEST_ACCESS_FJ, COLUMNS, HOP_FJ, PORTS, ROWS, TILE_CELLS

_LONGEST_SIDE = 96
_MOST_DEPTH = 512
# A ragged last slice doubles the text, so it has to save this share.
_RAGGED_PENALTY = 0.005


@dataclass(frozen=True)
class ParallelBlocking:
    """A team of `across` by `up` cores, each summing `rows` by `columns` results, `depth` terms at a time.

    With `stored`, an operand that is read more than once is first moved to the store.
    """

    across: int
    up: int
    rows: int
    depth: int
    columns: int
    stored: bool


def choose_parallel_blocking(m: int, k: int, n: int, cores: int) -> ParallelBlocking | None:
    """The blocking with the least energy × cycles that fits the chip, if any does."""
    images = TapeImages(m * k + k * n, m * n)
    width, height = store_tiles(images, [m * k, k * n]).shape
    teams: Any = np.indices((min(COLUMNS, n, cores), min(ROWS, m, cores))).reshape(2, -1) + 1
    across, up = teams
    (strips, columns), (bands, rows) = _cut(n, across), _cut(m, up)
    far = PORTS / 4 + images.rows / 2 + across / 8 + up / 2
    near = (width + across) / 4 + (height + up) / 2
    stored = (bands * strips > 1) & (2 * near < far) & (images.rows + height + up <= ROWS)
    # A team with a row or a column that never works is no better than the one without it.
    busy = ((across - 1) * columns < n) & ((up - 1) * rows < m)
    useful = (across * up <= cores) & (images.rows + up <= ROWS) & busy
    if not useful.any():
        return None
    across, up, strips, columns, bands, rows, far, near, stored = (
        each[useful, None] for each in (across, up, strips, columns, bands, rows, far, near, stored)
    )
    depth = candidate_sizes(k, _MOST_DEPTH)
    passes, slices, panels = bands * strips * 1.0, -(-k // depth), (rows + columns) * depth
    cycles = passes * rows * columns * (6 * k + far)
    # The mean price of the cheapest w cells is about 64 + 2 sqrt(w) / 3, and the next cell's 64 + sqrt(w).
    term_fj = (
        6 * CHEAPEST_ACCESS_FJ + 4 / 3 * np.sqrt(panels) + 2 * np.sqrt(panels + rows * columns / 2) / depth
    )
    energy = float(m * k * n) * term_fj + m * n * HOP_FJ * far
    for words, reads, side, line in ((m * k, strips, rows, across), (k * n, bands, columns, up)):
        moves = stored & (reads > 1)
        links = np.where(moves, near, far)
        # A phase waits for its slowest core, whose few words may all come from far ports.
        unlucky = ~moves * PORTS / 4 * np.maximum(0, 1 - side * depth / PORTS)
        cycles = cycles + passes * slices * -(-side * depth // line) * (2 * (links + unlucky) + 8 * line)
        cycles += moves * words * 2 * far / (across * up)
        energy += float(words) * HOP_FJ * (moves * far + reads * (links + 2 * line))
    cost = cycles * energy * (1 + _RAGGED_PENALTY * (k % depth != 0))
    cost[2 + rows * columns + panels + across + up > TILE_CELLS] = np.inf
    best, deep = np.unravel_index(cost.argmin(), cost.shape)
    team, block = (int(across[best, 0]), int(up[best, 0])), (int(rows[best, 0]), int(columns[best, 0]))
    return ParallelBlocking(*team, block[0], int(depth[deep]), block[1], bool(stored[best, 0]))


def _cut(extent: int, cores: Any) -> tuple[Any, Any]:
    """How many passes a line of cores makes over an extent, and each core's share of a pass."""
    passes = -(-extent // (cores * _LONGEST_SIDE))
    side = -(-extent // (cores * passes))
    return -(-extent // (cores * side)), side
