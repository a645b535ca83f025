"""How a product is cut into blocks and panels, the key of each block, and the memory and reads needed."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import gcd
from typing import Any

from blake3 import blake3

from tilewright.arithmetic.elements import Elements, ElementType
from tilewright.arithmetic.systems import INT32
from tilewright.formats.units import KIB
from tilewright.gemm.operands import Operands
from tilewright.gemm.panels import Buffers, chunks_under, is_zero
from tilewright.store.manifest import TensorManifest
from tilewright.store.tensors import Tensor

VERSION_LINE = b"tilewright.checkpoint/1\n"
FRAME_BYTES = 256 * KIB  # A checkpoint is compressed in frames of at most so many.
KEY_BYTES = 256  # What is kept in memory about each block.

# A left panel, a right panel, and the part of a block's sums to which their product is added.
Term = tuple[Elements, Elements, Elements]


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def cut(whole: range, size: int) -> Iterator[range]:
    """Consecutive parts of `size`, the last of which may be shorter."""
    return (whole[start : start + size] for start in range(0, len(whole), size))


def within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


def frame_shape(product_columns: int, sums: ElementType) -> tuple[int, int]:
    """The most rows and columns of a frame. Adjacent frames of a band form a short run of the product."""
    elements = FRAME_BYTES // sums.itemsize
    return max(1, elements // product_columns), elements


@dataclass(frozen=True)
class Block:
    """The unit that is checkpointed. `rows` count through a stack's results, one below another."""

    rows: range
    depth: range
    columns: range

    @property
    def area(self) -> int:
        return len(self.rows) * len(self.columns)

    @property
    def volume(self) -> int:
        return self.area * len(self.depth)


@dataclass(frozen=True)
class Tiling:
    """A block's sums stay in memory while panels of the operands pass by.

    A left panel has all the block's rows. A right panel narrower than the block has one row, so that the
    right matrix is still read in the order in which it is stored.
    """

    operands: Operands
    block_rows: int
    block_depth: int
    block_columns: int
    left_panel_depth: int
    right_panel_depth: int
    right_panel_columns: int
    row_padding: int = 0  # Unused elements after each row of a block's sums.

    @property
    def period(self) -> int:
        """The number of rows after which the cutting into bands restarts."""
        return self.operands.stacking.rows

    @property
    def slice_count(self) -> int:
        return ceil_div(self.operands.stacking.depth, self.block_depth)

    def slices(self) -> Iterator[range]:
        return cut(range(self.operands.stacking.depth), self.block_depth)

    @property
    def counts(self) -> tuple[int, int, int]:
        """Bands of rows, slices of depth and strips of columns."""
        rows, columns = self.operands.stacking.stacked_shape
        bands = rows // self.period * ceil_div(self.period, self.block_rows)
        return bands, self.slice_count, ceil_div(columns, self.block_columns)

    @property
    def block_count(self) -> int:
        bands, slices, strips = self.counts
        return bands * slices * strips

    def blocks(self) -> Iterator[Block]:
        """By band, then strip, then slice."""
        all_rows, all_columns = map(range, self.operands.stacking.stacked_shape)
        for period in cut(all_rows, self.period):
            for rows in cut(period, self.block_rows):
                for columns in cut(all_columns, self.block_columns):
                    for depth in self.slices():
                        yield Block(rows, depth, columns)

    def operand_rows(self, block: Block) -> tuple[range, range]:
        """The rows of the left and of the right tensor that a block reads."""
        stacking = self.operands.stacking
        matrix, row = divmod(block.rows.start, stacking.rows)
        left = stacking.left_index(matrix) * stacking.rows + row
        right = stacking.right_index(matrix) * stacking.depth + block.depth.start
        return range(left, left + len(block.rows)), range(right, right + len(block.depth))

    @cached_property
    def keys(self) -> list[str]:
        """A digest of each block's inputs. int32 keys omit the number system, so older ones stay valid."""
        operands, head = self.operands, VERSION_LINE
        if operands.system != INT32:
            head += f"{operands.system.name} {operands.element_bytes}\n".encode()
        return [blake3(head + origin).hexdigest() for origin in self.origins()]

    def origins(self) -> Iterator[bytes]:
        """For each block, its place in the operands and the chunks there."""

        @lru_cache(maxsize=256)
        def digest(side: int, rows: range, columns: range) -> bytes:
            tensor = self.sources[side]
            place = rows.start, rows.stop, columns.start, columns.stop, tensor.shape[1], tensor.chunk_bytes
            hasher = blake3(struct.pack("<6Q", *place))
            for index in chunks_under(tensor, rows, columns):
                hasher.update(bytes.fromhex(tensor.chunk_digests[index]))
            return hasher.digest()

        for block in self.blocks():
            left_rows, right_rows = self.operand_rows(block)
            yield digest(0, left_rows, block.depth) + digest(1, right_rows, block.columns)

    @property
    def sources(self) -> tuple[Tensor, Tensor]:
        """What the left and the right panels are read from."""
        return self.operands.left, self.operands.right

    def terms(self, block: Block, buffers: Buffers, sums: Elements) -> Iterator[Term]:
        """The panel products of a block, skipping panels of zeros. Each is valid until the next is taken."""
        left_rows, right_rows = self.operand_rows(block)
        for left_depth in cut(block.depth, self.left_panel_depth):
            if (left_panel := buffers.left.read_unless_zero(left_rows, left_depth)) is None:
                continue
            for depth in cut(left_depth, self.right_panel_depth):
                if is_zero(left := left_panel[:, within(depth, left_depth)]):
                    continue
                rows = right_rows[within(depth, block.depth)]
                for columns in cut(block.columns, self.right_panel_columns):
                    if (right := buffers.right.read_unless_zero(rows, columns)) is not None:
                        yield left, right, sums[:, within(columns, block.columns)]

    @property
    def buffer_bytes(self) -> tuple[int, int, int]:
        """The sizes of the left panel, the right panel and the spare buffer."""
        left, right, _ = self.operands.element_bytes
        return (
            left * self.block_rows * self.left_panel_depth,
            right * self.right_panel_depth * self.right_panel_columns,
            0,
        )

    @property
    def sum_elements(self) -> int:
        return self.block_rows * (self.block_columns + self.row_padding)

    @property
    def memory_bytes(self) -> int:
        sum_bytes = self.operands.sums.itemsize * self.sum_elements
        return sum(self.buffer_bytes) + sum_bytes + KEY_BYTES * self.block_count

    @property
    def read_bound(self) -> int:
        """The most chunk bytes that one process reads. A panel that is still in memory is not read again."""
        left, right = self.sources
        (rows, depth, columns), count = self.operands.shape, self.operands.stacking.count
        # A stack's matrices may start anywhere between two multiples of a block's size.
        left_step, right_step = (rows, depth) if count > 1 else (0, 0)
        left_bytes = ceil_div(self.block_depth, self.left_panel_depth) * panel_bytes(
            left,
            (self.block_rows, self.left_panel_depth),
            (gcd(self.block_rows, left_step), gcd(self.left_panel_depth, self.block_depth)),
        )
        # Right panels follow each other in storage order, and a chunk that two share is kept.
        right_bytes = panel_bytes(
            right,
            (self.block_depth, self.block_columns),
            (gcd(self.block_depth, right_step), self.block_columns),
        )
        left_reads = self.counts[0] if self.left_panel_depth == depth else self.block_count
        right_is_whole = (self.right_panel_depth, self.right_panel_columns) == (depth, columns)
        return left_bytes * left_reads + right_bytes * (count if right_is_whole else self.block_count)

    def document(self) -> dict[str, Any]:
        """Its part of plan.json."""
        return {
            "block_rows": self.block_rows,
            "block_depth": self.block_depth,
            "block_columns": self.block_columns,
            "block_count": self.block_count,
            "left_panel": [self.block_rows, self.left_panel_depth],
            "right_panel": [self.right_panel_depth, self.right_panel_columns],
        }


def panel_bytes(matrix: TensorManifest, shape: tuple[int, int], steps: tuple[int, int] = (1, 1)) -> int:
    """The most chunk bytes under a panel whose first row and column are multiples of `steps`."""
    (rows, columns), (row_step, column_step), element = shape, steps, matrix.dtype.itemsize
    chunk, pitch, width = matrix.chunk_bytes, element * matrix.shape[1], element * columns
    step = 0 if width == pitch else element * column_step

    def most_chunks(length: int, start_multiple: int) -> int:
        return ceil_div(chunk - gcd(chunk, start_multiple) + length, chunk)

    row_by_row = rows * most_chunks(width, gcd(pitch, step))
    end_to_end = most_chunks(rows * pitch, row_step * pitch)
    return min(min(row_by_row, end_to_end) * chunk, matrix.byte_length)
