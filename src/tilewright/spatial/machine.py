"""The chip, its default placement and what an access costs.

A *position* is a word address less one. Tiles and cells are numbered in the order that placement fills them.
"""

import hashlib
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

COLUMNS = 250
ROWS = 125
PORTS = COLUMNS
CORE_COLUMN = 125
HOP_FJ = 256
CHEAPEST_ACCESS_FJ = 64
_PITCH = 128
_STAGE_AND_PORT_FJ = 192


def _order_cells() -> tuple[Integers, Integers]:
    u, v = np.divmod(np.arange(_PITCH * _PITCH), _PITCH)
    distance = abs(u - 64) + abs(v - 63)
    order = np.argsort(distance.astype(np.uint8), kind="stable")
    order = order[((u < 32) | (u > 95) | (v < 32) | (v > 95))[order]]
    return np.stack([u[order], v[order]], axis=1), 2 * distance[order]


def _order_tiles() -> tuple[Integers, Integers, Integers]:
    row, column = np.divmod(np.arange(ROWS * COLUMNS), COLUMNS)
    hops = abs(column - CORE_COLUMN) + row
    order = np.argsort(hops.astype(np.uint8), kind="stable")
    return column[order], row[order], hops[order]


def _running_total(values: Integers) -> Integers:
    return np.concatenate([[0], np.cumsum(values)])


CELL_COORDINATES, CELL_FJ = _order_cells()
TILE_CELLS = len(CELL_FJ)
TILE_COLUMN, TILE_ROW, TILE_HOPS = _order_tiles()
# A bottom tile keeps its cheapest cell as the stage of its port.
FIRST_CELL = (TILE_ROW == 0).astype(np.int64)
TILE_START = _running_total(TILE_CELLS - FIRST_CELL)
CAPACITY_WORDS = int(TILE_START[-1])
READ_CYCLES = 2 * TILE_HOPS + 1
WRITE_CYCLES = np.where(TILE_HOPS == 0, 1, TILE_HOPS + 2)

_PORT_HOPS = abs(np.arange(PORTS) - CORE_COLUMN)
PORT_FJ = HOP_FJ * _PORT_HOPS + _STAGE_AND_PORT_FJ
INPUT_CYCLES = 2 * _PORT_HOPS + 3
OUTPUT_CYCLES = np.where(_PORT_HOPS == 0, 3, _PORT_HOPS + 4)

_FJ_BELOW_CELL = _running_total(CELL_FJ)
_FJ_BELOW_TILE = _running_total(
    HOP_FJ * TILE_HOPS * np.diff(TILE_START) + _FJ_BELOW_CELL[-1] - _FJ_BELOW_CELL[FIRST_CELL]
)


def tile_of(positions: Any) -> Any:
    """The tile of each position. The cells reserved for ports shift a tile's start by less than one tile."""
    tiles = positions // TILE_CELLS
    return tiles + (positions >= TILE_START[tiles + 1])


def energy_below(positions: Integers) -> Integers:
    """The energy of one access to every word below each position."""
    tiles = tile_of(np.minimum(positions, CAPACITY_WORDS - 1))
    words = positions - TILE_START[tiles]
    first = FIRST_CELL[tiles]
    in_tile = HOP_FJ * TILE_HOPS[tiles] * words + _FJ_BELOW_CELL[first + words] - _FJ_BELOW_CELL[first]
    return np.asarray(_FJ_BELOW_TILE[tiles] + in_tile)


def words_per_tile(words: int) -> Integers:
    """How many of a program's `words` each tile holds, up to the last tile that holds any."""
    return np.diff(np.minimum(TILE_START[: tile_of(words - 1) + 2], words))


def words_per_port(words: int) -> Integers:
    """How many of a tape's first `words` pass each port."""
    rounds, rest = divmod(words, PORTS)
    return rounds + (np.arange(PORTS) < rest).astype(np.int64)


def port_total(words: Integers, prices: Integers) -> int:
    """The exact total price, given the number of words and the price of each port."""
    return int(words.astype(object) @ prices.astype(object))


@lru_cache(maxsize=16)
def placement_sha256(words: int) -> str:
    """Upstream's digest of the tile and the cell of every address, taken a tile at a time."""
    counts = words_per_tile(words).tolist()
    no_address = np.full(2, -1, "<i2").tobytes()
    digest = hashlib.sha256(no_address)
    tiles = np.stack([TILE_COLUMN[: len(counts)], TILE_ROW[: len(counts)]], axis=1).astype("<i2")
    for tile, count in zip(tiles, counts, strict=True):
        digest.update(tile.tobytes() * count)
    digest.update(no_address)
    cells = CELL_COORDINATES.astype("<i2")
    for first, count in zip(FIRST_CELL, counts, strict=False):
        digest.update(cells[first : first + count].data)
    return digest.hexdigest()
