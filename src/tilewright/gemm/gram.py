"""Blocks for XᵀX with a tall X, chosen so that their checkpoints stay valid when rows are appended.

Appending changes every chunk of Xᵀ, and would move every cut that depends on K. So both panels are read
from X, a key names only the rows of X that it covers, and no cut depends on how many rows there are.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt
from typing import Any

from blake3 import blake3

from tilewright.arithmetic.elements import Elements
from tilewright.gemm import costs
from tilewright.gemm.blocks import Block, Term, Tiling, ceil_div, cut, panel_bytes, within
from tilewright.gemm.grid import deepest_useful_panel, row_padding
from tilewright.gemm.operands import Operands
from tilewright.gemm.panels import Buffers, is_zero, shaped
from tilewright.store.tensors import Tensor

_LEAST_SLICES = 8
_LEAST_SLICE_DEPTH = 512
_LEAST_BAND_ROWS = 256
_TRANSPOSED_ROWS = 64
_TRANSPOSED_ELEMENTS = 1 << 14


@dataclass(frozen=True)
class GramTiling(Tiling):
    """Slices start at `first_depth` and double, up to `block_depth`, whenever eight would lie before them.

    So there are few of them, and the last is a fifth of K at most.
    """

    first_depth: int = 1

    def slices(self) -> Iterator[range]:
        rest, size = range(self.operands.stacking.depth), self.first_depth
        while rest:
            if rest.start >= _LEAST_SLICES * size:
                size = min(2 * size, self.block_depth)
            yield rest[:size]
            rest = rest[size:]

    @cached_property
    def slice_count(self) -> int:
        return sum(1 for _ in self.slices())

    @property
    def sources(self) -> tuple[Tensor, Tensor]:
        return self.operands.right, self.operands.right

    def origins(self) -> Iterator[bytes]:
        digests = dict(zip(self.slices(), _row_digests(self.operands.right, self.slices()), strict=True))
        for block in self.blocks():
            place = [(each.start, each.stop) for each in (block.rows, block.depth, block.columns)]
            yield f"gram {self.operands.right.shape[1]} {place}\n".encode() + digests[block.depth]

    @property
    def _is_full_width(self) -> bool:
        """Whether the right panel has all columns, and so holds the left panel's values too."""
        return self.block_columns == self.operands.stacking.columns

    def terms(self, block: Block, buffers: Buffers, sums: Elements) -> Iterator[Term]:
        for depth in cut(block.depth, self.right_panel_depth):
            if (right := buffers.right.read_unless_zero(depth, block.columns)) is None:
                continue
            if self._is_full_width:
                turned = right[:, within(block.rows, block.columns)]
            else:
                turned = buffers.left.read(depth, block.rows)
            if not is_zero(turned):
                yield _transposed(turned, buffers.spare), right, sums

    @property
    def buffer_bytes(self) -> tuple[int, int, int]:
        left, right, _ = super().buffer_bytes
        return 0 if self._is_full_width else left, right, left

    @property
    def read_bound(self) -> int:
        tensor, (bands, slices, strips) = self.operands.right, self.counts
        widths = [self.block_columns] if self._is_full_width else [self.block_columns, self.block_rows]
        one_block = sum(panel_bytes(tensor, (len(rows), width)) for rows in self.slices() for width in widths)
        return bands * strips * one_block + slices * tensor.chunk_bytes  # The keys read a chunk a slice.

    def document(self) -> dict[str, Any]:
        return super().document() | {"first_block_depth": self.first_depth}


def choose_gram(operands: Operands, block_memory: int, memory: int) -> GramTiling | None:
    """None unless X is tall. The sums get at most `block_memory`, which must not depend on K."""
    side, depth, _ = operands.shape
    element, _, sums = operands.element_bytes
    first_depth = max(side, _LEAST_SLICE_DEPTH)
    if depth < _LEAST_SLICES * first_depth:
        return None
    row_cost = costs.MULTIPLY_ADD * operands.effort
    area = max(1, min(block_memory // sums, costs.LONGEST_BLOCK // (row_cost * first_depth)))
    columns = side if side * min(side, _LEAST_BAND_ROWS) <= area else _even_share(side, isqrt(area))
    rows = _even_share(side, area // columns)
    row_cost = row_cost * rows * columns + costs.BYTE_READ * element * side
    block_depth = max(first_depth, min(depth, costs.LONGEST_BLOCK // row_cost))
    padding = row_padding(operands.sums, columns)
    tiling = GramTiling(operands, rows, block_depth, columns, 1, 1, columns, padding, first_depth)
    fitting = 1 + (memory - tiling.memory_bytes) // sum(tiling.buffer_bytes)
    if fitting < 1:
        return None
    block_depth = max(map(len, tiling.slices()))
    panel = min(fitting, deepest_useful_panel(columns), block_depth)
    return replace(tiling, block_depth=block_depth, left_panel_depth=panel, right_panel_depth=panel)


def _even_share(whole: int, most: int) -> int:
    return ceil_div(whole, ceil_div(whole, most))


def _row_digests(tensor: Tensor, slices: Iterator[range]) -> Iterator[bytes]:
    """A digest of each slice. A partly covered chunk is read, so that its other rows do not count."""
    size, pitch = tensor.chunk_bytes, tensor.dtype.itemsize * tensor.shape[1]
    buffer, held = memoryview(bytearray(size)), -1
    for rows in slices:
        start, stop = rows.start * pitch, rows.stop * pitch
        hasher = blake3(str(size).encode())
        for index in range(start // size, ceil_div(stop, size)):
            low, high = max(start - index * size, 0), min(stop - index * size, size)
            if high - low == size:
                hasher.update(bytes.fromhex(tensor.chunk_digests[index]))
                continue
            if held != index:
                tensor.read_chunk(held := index, buffer)
            hasher.update(buffer[low:high])
        yield hasher.digest()


def _transposed(panel: Elements, spare: Elements) -> Elements:
    """Copies a few rows at a time, which stay in cache."""
    copy = shaped(spare, panel.shape[::-1], panel.dtype)
    for rows in cut(range(len(panel)), max(_TRANSPOSED_ROWS, _TRANSPOSED_ELEMENTS // panel.shape[1])):
        copy[:, rows.start : rows.stop] = panel[rows.start : rows.stop].T
    return copy
