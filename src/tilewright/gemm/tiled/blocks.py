"""Computes the sums of one block at a time, and owns all the memory that the plan certifies."""

from collections.abc import Callable

import numpy as np

from tilewright.arithmetic.elements import I32, Elements
from tilewright.gemm.blocks import Block, cut, within
from tilewright.gemm.grid import row_padding
from tilewright.gemm.kernel.multiply import Multiplier
from tilewright.gemm.kernel.operands import Factor
from tilewright.gemm.kernel.workspace import aligned_empty
from tilewright.gemm.panels import shaped
from tilewright.gemm.tiled.plan import TiledPlan
from tilewright.native.threads import Team
from tilewright.store.tiled import TiledTensor
from tilewright.store.tiles import copy_values


class BlockWorker:
    def __init__(self, plan: TiledPlan, left: TiledTensor, right: TiledTensor, team: Team) -> None:
        self._plan = plan
        words = min(plan.lane_workspace_bytes, plan.workspace_bytes // team.size) // I32.itemsize
        self._multiplier = Multiplier(
            team, [aligned_empty(words) for _ in range(team.size)], modulus=plan.system.explicit_modulus
        )
        self._left, self._right = (
            _Panel(*each, team) for each in zip((left, right), plan.panel_bytes, strict=True)
        )
        self._sums = aligned_empty(plan.sum_elements, plan.sums)

    @property
    def bytes_read(self) -> int:
        return self._left.bytes_read + self._right.bytes_read

    def buffer(self, rows: range, columns: range) -> Elements:
        """Room for a block's sums, valid until the next call."""
        pitch = len(columns) + row_padding(self._plan.sums, self._plan.block_columns)
        return self._sums[: len(rows) * pitch].reshape(-1, pitch)[:, : len(columns)]

    def compute(self, block: Block, advance: Callable[[int], None]) -> Elements:
        plan, sums = self._plan, self.buffer(block.rows, block.columns)
        parts, is_empty = list(plan.parts(block.rows, block.columns)), True
        for depth in cut(block.depth, min(plan.left_depth, plan.right_depth)):
            if not (
                self._left.tensor.is_zero(block.rows, depth)
                or self._right.tensor.is_zero(depth, block.columns)
            ):
                left_span, right_span = (
                    block.depth if size >= len(block.depth) else depth
                    for size in (plan.left_depth, plan.right_depth)
                )
                left = self._left.read(block.rows, left_span).part(..., within(depth, left_span))
                right = self._right.read(right_span, block.columns).part(within(depth, right_span))
                for rows, columns in parts:
                    self._multiplier.multiply(
                        left.part(rows), right.part(..., columns), sums[rows, columns], add=not is_empty
                    )
                is_empty = False
            advance(plan.volume(Block(block.rows, depth, block.columns)))
        if is_empty:
            self._multiplier.clear(sums)
        for rows, columns in parts:
            if rows.stop <= columns.start:
                copy_values(sums[columns, rows], sums[rows, columns].T)
        return sums


class _Panel:
    """Holds one rectangle of a matrix, in the narrowest type for all of its values."""

    def __init__(self, tensor: TiledTensor, size: int, team: Team) -> None:
        self.tensor, self.bytes_read = tensor, 0
        self._team, self._buffer = team, aligned_empty(size, np.uint8)
        self._held: tuple[range, range] | None = None

    def read(self, rows: range, columns: range) -> Factor:
        tensor, grid = self.tensor, self.tensor.grid
        panel = shaped(self._buffer, (len(rows), len(columns)), tensor.extent.narrow_type)

        def fetch(_: int, place: tuple[int, int]) -> None:
            tall, wide = grid.span(0, place[0]), grid.span(1, place[1])
            shared = [
                range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in ((rows, tall), (columns, wide))
            ]
            values = tensor.read_tile(*place)[within(shared[0], tall), within(shared[1], wide)]
            copy_values(panel[within(shared[0], rows), within(shared[1], columns)], values)

        if self._held != (rows, columns):
            places = [(band, strip) for band in grid.under(0, rows) for strip in grid.under(1, columns)]
            self._team.run(fetch, places)
            self._held = rows, columns
            self.bytes_read += tensor.dtype.itemsize * sum(
                len(grid.span(0, a)) * len(grid.span(1, b)) for a, b in places
            )
        return Factor(panel, *tensor.extent, is_measured=True)
