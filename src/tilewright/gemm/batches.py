"""Blocks of many whole matrices, for stacks whose products are too small to be checkpointed one by one."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tilewright.arithmetic.elements import Elements
from tilewright.formats.units import MIB
from tilewright.gemm import costs
from tilewright.gemm.blocks import Block, Term, Tiling, panel_bytes
from tilewright.gemm.operands import Operands
from tilewright.gemm.panels import Buffers, shaped

_USEFUL_BYTES = 16 * MIB  # A larger batch is no quicker, and an edit would cost more.
_LONGEST_PRODUCT = 10 * costs.BLOCK

_Axes = tuple[int, ...]


@dataclass(frozen=True)
class BatchTiling(Tiling):
    """A block is a run along one axis of the stack, with the whole of every later axis.

    The matrices that it takes from each operand are then consecutive, however the two are broadcast.
    """

    axis: int = 0

    @property
    def period(self) -> int:
        stacking = self.operands.stacking
        return prod(stacking.stack[self.axis :]) * stacking.rows

    def _axes(self, block_rows: int) -> tuple[_Axes, _Axes, _Axes]:
        """How the left matrices, the right matrices and the results of a block are stacked."""
        stacking = self.operands.stacking
        later = stacking.stack[self.axis + 1 :]
        results = (block_rows // stacking.rows // prod(later), *later)
        left, right = (
            tuple(map(min, stack[self.axis :], results))
            for stack in (stacking.left_stack, stacking.right_stack)
        )
        return left, right, results

    def operand_rows(self, block: Block) -> tuple[range, range]:
        rows, depth, _ = self.operands.shape
        left, right = (each.start for each in super().operand_rows(block))
        left_axes, right_axes, _ = self._axes(len(block.rows))
        return range(left, left + prod(left_axes) * rows), range(right, right + prod(right_axes) * depth)

    def origins(self) -> Iterator[bytes]:
        for block, origin in zip(self.blocks(), super().origins(), strict=True):
            yield origin + str(self._axes(len(block.rows))).encode()

    def terms(self, block: Block, buffers: Buffers, sums: Elements) -> Iterator[Term]:
        left_rows, right_rows = self.operand_rows(block)
        left = buffers.left.read_unless_zero(left_rows, block.depth)
        right = None if left is None else buffers.right.read_unless_zero(right_rows, block.columns)
        if left is not None and right is not None:
            left_axes, right_axes, results = self._axes(len(block.rows))
            yield (
                _repeated(left, left_axes, results, buffers.spare),
                _repeated(right, right_axes, results, buffers.spare[self._repeat_bytes[0] :]),
                sums.reshape(prod(results), -1, len(block.columns)),
            )

    @property
    def _matrix_bytes(self) -> tuple[int, int]:
        (rows, depth, columns), (left, right, _) = self.operands.shape, self.operands.element_bytes
        return left * rows * depth, right * depth * columns

    @property
    def _repeat_bytes(self) -> list[int]:
        """For each operand, the room to write out its matrices in the order in which they are used."""
        *sides, results = map(prod, self._axes(self.block_rows))
        sizes = zip(sides, self._matrix_bytes, strict=True)
        return [-(-results * size // 8) * 8 if 1 < count < results else 0 for count, size in sizes]

    @property
    def buffer_bytes(self) -> tuple[int, int, int]:
        left, right, _ = map(prod, self._axes(self.block_rows))
        return left * self._matrix_bytes[0], right * self._matrix_bytes[1], sum(self._repeat_bytes)

    @property
    def _panel_shapes(self) -> list[tuple[int, int]]:
        left, right = self.operand_rows(next(self.blocks()))
        return [(len(left), self.block_depth), (len(right), self.block_columns)]

    @property
    def read_bound(self) -> int:
        return sum(
            tensor.byte_length if shape == tensor.shape else self.block_count * panel_bytes(tensor, shape)
            for tensor, shape in zip(self.sources, self._panel_shapes, strict=True)
        )

    def document(self) -> dict[str, Any]:
        left, right = map(list, self._panel_shapes)
        return super().document() | {"left_panel": left, "right_panel": right}


def choose_batches(operands: Operands, memory: int) -> BatchTiling | None:
    """None unless the products are small, and several fit in `memory` at once."""
    rows, depth, columns = operands.shape
    stacking, stack = operands.stacking, operands.stacking.stack
    cost = costs.MULTIPLY_ADD * operands.effort * rows * depth * columns
    if cost > _LONGEST_PRODUCT:
        return None
    # An operand that all the products share does not grow with the batch.
    growing = [operands.sums.itemsize * rows * columns] + [
        tensor.byte_length // prod(own)
        for tensor, own in ((operands.left, stacking.left_stack), (operands.right, stacking.right_stack))
        if prod(own) > 1
    ]
    most = min(stacking.count, costs.LONGEST_BLOCK // cost, _USEFUL_BYTES // sum(growing))
    while most > 1:
        axis = next(axis for axis in range(len(stack)) if prod(stack[axis + 1 :]) <= most)
        later = prod(stack[axis + 1 :])
        block_rows = min(most // later, stack[axis]) * later * rows
        tiling = BatchTiling(operands, block_rows, depth, columns, depth, depth, columns, axis=axis)
        if tiling.memory_bytes <= memory:
            return tiling
        most = most * 3 // 4
    return None


def _repeated(panel: Elements, axes: _Axes, results: _Axes, spare: Elements) -> Elements:
    """Broadcasts the panel's matrices to one for each result, copying only if a view cannot do that."""
    matrices = panel.reshape(*axes, -1, panel.shape[1])
    shape = (prod(results), *matrices.shape[-2:])
    if prod(axes) in (1, prod(results)):
        return np.broadcast_to(matrices.reshape(-1, *shape[1:]), shape)
    copies = shaped(spare, (*results, *shape[1:]), panel.dtype)
    copies[...] = matrices
    return copies.reshape(shape)
