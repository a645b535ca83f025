"""Recomputes every element of a product from freshly authenticated chunks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.units import format_bytes
from tilewright.native.threads import Team
from tilewright.progress import Progress, no_progress
from tilewright.replay.cursor import Cursor
from tilewright.replay.kernel import Subtractor
from tilewright.replay.norms import NormMeter, Norms
from tilewright.replay.tiles import TileSize, choose_tile, divide, extent, lanes_and_room
from tilewright.replay.verdict import (
    LISTED_MISMATCHES,
    Mismatch,
    Rectangle,
    Verdict,
    cell_size,
    merge_verdicts,
)
from tilewright.store.tensors import Tensor

__all__ = ["Verdict", "merge_verdicts", "replay"]

_Matrix = NDArray[np.int32]


def replay(
    left: Tensor,
    right: Tensor,
    product: Tensor,
    *,
    memory: int,
    threads: int,
    shard: tuple[int, int] = (0, 1),
    leg: tuple[int, int] = (0, 1),
    progress: Progress = no_progress,
) -> Verdict:
    """Check the share of shard (index, count) within `memory` bytes. Progress is in multiply-adds.

    A caller that wants to save its progress can take the share one `leg` (index, count) at a time.
    A wrong product is an answer, not an error: see `Verdict.mismatch_count`.
    """
    (rows, depth), (right_rows, columns) = left.shape, right.shape
    if (right_rows, product.shape) != (depth, (rows, columns)):
        raise TilewrightError(
            f"A {rows}×{depth} matrix times a {right_rows}×{columns} matrix cannot be "
            f"{product.shape[0]}×{product.shape[1]}. Check the files' order, and whether one is transposed."
        )
    share = divide(Rectangle(0, rows, 0, columns), shard[1], right)[shard[0]]
    share = divide(share, leg[1], right)[leg[0]]
    height, width = extent(share)
    done, total = 0, height * depth * width
    lanes, room = lanes_and_room((left, right, product), total, memory, threads)
    verdicts = [Verdict(left.root, right.root, product.root, product.shape)]
    lock = Lock()

    def check(lane: int, part: Rectangle) -> None:
        size = choose_tile(left, right, part, room)
        if size is None:
            raise TilewrightError(f"`memory` is {format_bytes(memory)}, too little for replay. Give more.")
        verdicts.append(_Checker(left, right, product, size, advance).check(part, verdicts[0]))

    def advance(volume: int) -> None:
        nonlocal done
        team.stop_if_failed()
        with lock:
            done += volume
            progress(done, total)

    with Team(lanes) as team:
        team.run(check, [part for part in divide(share, lanes, right) if all(extent(part))])
    return merge_verdicts(verdicts)


class _Checker:
    """One thread's work: load a tile of the claim, subtract the true sums, and look for non-zeros."""

    def __init__(
        self, left: Tensor, right: Tensor, product: Tensor, size: TileSize, advance: Callable[[int], None]
    ) -> None:
        self._left, self._right, self._product = Cursor(left), Cursor(right), Cursor(product)
        self._depth = left.shape[1]
        self._size = size
        self._advance = advance
        self._subtractor = Subtractor()
        self._left_buffer = np.empty(size.rows * size.left_depth, np.int32)
        self._right_buffer = np.empty(size.right_depth * size.columns, np.int32)
        self._residue_buffer = np.empty(size.rows * size.columns, np.int32)

    def check(self, part: Rectangle, blank: Verdict) -> Verdict:
        verdict = blank
        for tile in self._size.cover(part):
            residue = _loaded(self._product, self._residue_buffer, tile)
            left_norms, right_norms = self._subtract_true_sums(residue, tile)
            found = replace(blank, checked=(tile,), left_norms=left_norms, right_norms=right_norms)
            if count := int(np.count_nonzero(residue)):
                found = replace(
                    found,
                    mismatch_count=count,
                    first_mismatches=self._first_mismatches(residue, tile),
                    wrong_rectangles=tuple(_wrong_rectangles(residue, tile, blank.shape)),
                )
            verdict = merge_verdicts([verdict, found])
        return verdict

    def _subtract_true_sums(self, residue: _Matrix, tile: Rectangle) -> tuple[Norms, Norms]:
        """Tiles on the product's edges also measure their rows or columns, so each is measured once."""
        top, bottom, start, stop = tile
        row_meter = NormMeter(bottom - top, of_rows=True) if start == 0 else None
        column_meter = NormMeter(stop - start, of_rows=False) if top == 0 else None
        for outer in range(0, self._depth, self._size.left_depth):
            outer_stop = min(outer + self._size.left_depth, self._depth)
            left = _loaded(self._left, self._left_buffer, Rectangle(top, bottom, outer, outer_stop))
            if row_meter:
                row_meter.add(left)
            for inner in range(outer, outer_stop, self._size.right_depth):
                inner_stop = min(inner + self._size.right_depth, outer_stop)
                right = _loaded(self._right, self._right_buffer, Rectangle(inner, inner_stop, start, stop))
                if column_meter:
                    column_meter.add(right)
                self._subtractor.subtract(residue, left[:, inner - outer : inner_stop - outer], right)
                self._advance(residue.size * len(right))
        return row_meter.norms() if row_meter else Norms(), column_meter.norms() if column_meter else Norms()

    def _first_mismatches(self, residue: _Matrix, tile: Rectangle) -> tuple[Mismatch, ...]:
        places = (
            (int(row), int(column))
            for row in np.flatnonzero(residue.any(axis=1))
            for column in np.flatnonzero(residue[row])
        )
        mismatches = []
        found = np.empty((1, 1), np.int32)
        for row, column in islice(places, LISTED_MISMATCHES):
            position = tile.row_start + row, tile.column_start + column
            self._product.load(found, *position)
            mismatches.append(Mismatch(*position, (found - residue[row, column]).item(), found.item()))
        return tuple(mismatches)


def _loaded(cursor: Cursor, buffer: _Matrix, area: Rectangle) -> _Matrix:
    rows, columns = extent(area)
    matrix = buffer[: rows * columns].reshape(rows, columns)
    cursor.load(matrix, area.row_start, area.column_start)
    return matrix


def _wrong_rectangles(residue: _Matrix, tile: Rectangle, shape: tuple[int, int]) -> Iterator[Rectangle]:
    """The box around the non-zeros in each cell that the tile meets."""
    top, bottom, start, stop = tile
    for row, row_stop in _cell_spans(top, bottom, cell_size(shape[0])):
        for column, column_stop in _cell_spans(start, stop, cell_size(shape[1])):
            cell = residue[row - top : row_stop - top, column - start : column_stop - start]
            if cell.any():
                yield Rectangle(*_true_span(cell.any(axis=1), row), *_true_span(cell.any(axis=0), column))


def _cell_spans(start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
    return ((max(start, edge), min(stop, edge + size)) for edge in range(start - start % size, stop, size))


def _true_span(flags: Any, origin: int) -> tuple[int, int]:
    return origin + int(flags.argmax()), origin + len(flags) - int(flags[::-1].argmax())
