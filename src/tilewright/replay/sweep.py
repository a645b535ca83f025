"""Computes an area of a product within a budget, and hands its values over in pieces."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tilewright.arithmetic.elements import I32, Elements
from tilewright.native.threads import Team
from tilewright.replay.areas import Rectangle, Tile, spans
from tilewright.replay.product import Product
from tilewright.replay.sources import ScratchMatrix, Source, scratch_matrix
from tilewright.replay.sums import Sums
from tilewright.replay.tiles import Budget, TileSize, choose_tile, divide

Pieces = Iterator[tuple[Rectangle, Elements]]  # Each piece is valid until the next is taken.
Advance = Callable[[int], None]  # Called by any lane, with the multiply-adds that it has just done.
Result = TypeVar("Result")

_LEAST_LANE_VOLUME = 1 << 22


def unreported(volume: int) -> None:
    """For work that shows no progress."""


def sweep(
    product: Product,
    area: Rectangle,
    budget: Budget,
    consume: Callable[[Pieces], Result],
    advance: Advance = unreported,
    claim: Source | None = None,
) -> list[Result]:
    """Splits the area among threads, and returns the result of `consume` for each share.

    Pieces come in the order in which a `claim` is quickest to read.
    """
    shares = lane_shares(product, area, budget)
    results = []

    def work(lane: int, share: Rectangle) -> None:
        size = choose_tile(product, share, budget.room(len(shares)), claim)
        results.append(consume(_Lane(product, size, report).pieces(share, claim.tile if claim else None)))

    def report(volume: int) -> None:
        team.stop_if_failed()
        advance(volume)

    with Team(len(shares)) as team:
        team.run(work, shares)
    return results


def lane_shares(product: Product, area: Rectangle, budget: Budget) -> list[Rectangle]:
    lanes = max(1, min(budget.most_lanes, area.size * product.stacking.depth // _LEAST_LANE_VOLUME))
    return [share for share in divide(product, area, lanes) if share.size]


def write_out(
    product: Product, area: Rectangle, sheet: ScratchMatrix, budget: Budget, advance: Advance = unreported
) -> None:
    def save(pieces: Pieces) -> None:
        for piece, values in pieces:
            sheet.save(values, piece)

    sweep(product, area, budget, save, advance)


@contextmanager
def computed(
    product: Product, area: Rectangle, budget: Budget, advance: Advance = unreported
) -> Iterator[Source]:
    """The product in a scratch file, with zeros outside the area."""
    with scratch_matrix(budget.scratch, product.shape, product.dtype) as sheet:
        write_out(product, area, sheet, budget, advance)
        yield sheet


class _Lane:
    def __init__(self, product: Product, size: TileSize, advance: Advance) -> None:
        self._product, self._size, self._advance = product, size, advance
        rows, columns = size.matrices * size.rows, size.matrices * size.columns
        self._left_buffer = np.empty(rows * size.left_depth, product.left_factor.dtype)
        self._right_buffer = np.empty(size.right_depth * columns, product.right_factor.dtype)
        most_values = rows * size.columns, rows * size.right_depth, len(self._right_buffer)
        self._sums = Sums(product.layout, *most_values)
        self._has_bias = not product.layer.bias.is_zero

    def pieces(self, share: Rectangle, order: Tile | None) -> Pieces:
        product = self._product
        for tile in self._size.cover(share, product.paired.rows):
            self._sums.start(*tile.shape)
            is_batch = len(tile.rows) > product.paired.rows
            for left, right in self._batch(tile) if is_batch else self._panels(tile):
                self._sums.add(left, right)
                self._advance(tile.size * left.shape[2])
            if self._has_bias:
                self._add_bias(tile)
            for piece in tile.pieces(np.dtype(f"V{8 * max(1, -(-product.limbs // 2))}"), order):
                yield piece, product.finish(self._sums.values(piece.within(tile)), piece)

    def _add_bias(self, tile: Rectangle) -> None:
        """As one more term of each matrix in the tile."""
        bias, height = self._product.layer.bias, min(len(tile.rows), self._product.paired.rows)
        matrices = (
            np.arange(tile.row_start, tile.row_stop, height)[:, None, None] // self._product.paired.rows
        )
        values = np.broadcast_to(bias.at(tile.columns, matrices), (len(matrices), 1, len(tile.columns)))
        self._sums.add(np.ones((len(matrices), height, 1), I32), values.copy())

    def _panels(self, tile: Rectangle) -> Iterator[tuple[Elements, Elements]]:
        product = self._product
        for first, end in spans(0, product.stacking.depth, self._size.left_depth):
            left = _loaded(product.left_factor, product.factor_areas(tile, first, end)[0], self._left_buffer)
            for start, stop in spans(first, end, self._size.right_depth):
                area = product.factor_areas(tile, start, stop)[1]
                right = _loaded(product.right_factor, area, self._right_buffer)
                yield left[None, :, start - first : stop - first], right[None]

    def _batch(self, tile: Rectangle) -> Iterator[tuple[Elements, Elements]]:
        product, stacking = self._product, self._product.paired
        matrices = np.arange(tile.row_start // stacking.rows, tile.row_stop // stacking.rows)
        first_left = Rectangle(0, stacking.rows, 0, stacking.depth)
        first_right = tile.with_rows(0, stacking.depth)
        yield (
            _gathered(product.left_factor, first_left, stacking.left_index(matrices), self._left_buffer),
            _gathered(product.right_factor, first_right, stacking.right_index(matrices), self._right_buffer),
        )


def _loaded(source: Source, area: Rectangle, buffer: Elements) -> Elements:
    panel = buffer[: area.size].reshape(area.shape)
    source.load(panel, area)
    return panel


def _gathered(source: Source, first: Rectangle, indices: NDArray[np.int64], buffer: Elements) -> Elements:
    """The same part of several matrices, given that of the first one. Neighbours are read together."""
    distinct, places = np.unique(indices, return_inverse=True)
    height = len(first.rows)
    edges = [0, *(np.flatnonzero(np.diff(distinct) > 1) + 1).tolist(), len(distinct)]
    for start, stop in pairwise(edges):
        top = int(distinct[start]) * height
        _loaded(source, first.with_rows(top, top + (stop - start) * height), buffer[start * first.size :])
    stack = buffer[: len(indices) * first.size].reshape(-1, *first.shape)
    stack[:] = stack[places]
    return stack
