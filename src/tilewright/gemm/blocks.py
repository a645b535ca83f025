"""How a product is cut into blocks and panels, and what that costs in memory and reading."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd

from tilewright.errors import TilewrightError
from tilewright.formats.units import MIB, format_bytes
from tilewright.store.manifest import ELEMENT_BYTES, TensorManifest

FRAME_ELEMENTS = 1 << 16  # A checkpoint is compressed in frames of at most so many values.
KEY_BYTES = 256  # What is kept in memory about each block.


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def cut(whole: range, size: int) -> Iterator[range]:
    """Consecutive parts of `size`, the last of which may be shorter."""
    return (whole[start : start + size] for start in range(0, len(whole), size))


def frame_rows(product_columns: int) -> int:
    """So many that the frames side by side in a band make up a short run of the whole product."""
    return max(1, FRAME_ELEMENTS // product_columns)


def budget_too_small(memory: int, least: int, alternatives: str = "") -> TilewrightError:
    return TilewrightError(
        f"`memory` is {format_bytes(memory)}, but this product needs at least {least} bytes. "
        f"Set `memory: {ceil_div(least, MIB)}MiB` or more{alternatives}."
    )


@dataclass(frozen=True)
class Block:
    """The unit that is checkpointed: left[rows, depth] · right[depth, columns]."""

    rows: range
    depth: range
    columns: range

    @property
    def volume(self) -> int:
        return len(self.rows) * len(self.depth) * len(self.columns)

    @property
    def output_bytes(self) -> int:
        return ELEMENT_BYTES * len(self.rows) * len(self.columns)


@dataclass(frozen=True)
class Tiling:
    """A block's sums stay in memory while panels of the operands pass by.

    A left panel has all the block's rows. A right panel narrower than the block has one row, so that the
    right matrix is still read in the order in which it is stored.
    """

    shape: tuple[int, int, int]
    block_rows: int
    block_depth: int
    block_columns: int
    left_panel_depth: int
    right_panel_depth: int
    right_panel_columns: int
    row_padding: int = 0  # Unused elements after each row of a block's sums.

    @property
    def counts(self) -> tuple[int, int, int]:
        """Bands of rows, slices of depth and strips of columns."""
        rows, depth, columns = self.shape
        return (
            ceil_div(rows, self.block_rows),
            ceil_div(depth, self.block_depth),
            ceil_div(columns, self.block_columns),
        )

    @property
    def block_count(self) -> int:
        bands, slices, strips = self.counts
        return bands * slices * strips

    def blocks(self) -> Iterator[Block]:
        """By band, then strip, then slice."""
        all_rows, all_depth, all_columns = map(range, self.shape)
        for rows in cut(all_rows, self.block_rows):
            for columns in cut(all_columns, self.block_columns):
                for depth in cut(all_depth, self.block_depth):
                    yield Block(rows, depth, columns)

    @property
    def buffer_elements(self) -> tuple[int, int, int]:
        """The sizes of the left panel, the right panel and the block's sums."""
        return (
            self.block_rows * self.left_panel_depth,
            self.right_panel_depth * self.right_panel_columns,
            self.block_rows * (self.block_columns + self.row_padding),
        )

    @property
    def memory_bytes(self) -> int:
        return ELEMENT_BYTES * sum(self.buffer_elements) + KEY_BYTES * self.block_count

    def _block_reads(self, left: TensorManifest, right: TensorManifest) -> tuple[int, int]:
        """The most bytes of left and of right chunks that one block reads."""
        left_panels = ceil_div(self.block_depth, self.left_panel_depth)
        left_step = gcd(self.left_panel_depth, self.block_depth)
        left_bytes = left_panels * _panel_bytes(left, self.block_rows, self.left_panel_depth, left_step)
        # Right panels follow each other in storage order, and a chunk that two share is kept.
        return left_bytes, _panel_bytes(right, self.block_depth, self.block_columns, self.block_columns)

    def read_bound(self, left: TensorManifest, right: TensorManifest) -> int:
        """The most chunk bytes that one process reads. A panel that is still in memory is not read again."""
        bands, _, _ = self.counts
        _, depth, columns = self.shape
        left_bytes, right_bytes = self._block_reads(left, right)
        left_reads = bands if self.left_panel_depth == depth else self.block_count
        right_is_whole = (self.right_panel_depth, self.right_panel_columns) == (depth, columns)
        return left_bytes * left_reads + right_bytes * (1 if right_is_whole else self.block_count)


def _panel_bytes(matrix: TensorManifest, rows: int, columns: int, column_step: int) -> int:
    """The most chunk bytes under a panel that starts at a multiple of `rows` and of `column_step`."""
    chunk, pitch, width = matrix.chunk_bytes, ELEMENT_BYTES * matrix.shape[1], ELEMENT_BYTES * columns
    step = 0 if width == pitch else ELEMENT_BYTES * column_step

    def chunks_under(length: int, start_multiple: int) -> int:
        return ceil_div(chunk - gcd(chunk, start_multiple) + length, chunk)

    row_by_row = rows * chunks_under(width, gcd(pitch, step))
    end_to_end = chunks_under(rows * pitch, rows * pitch)
    return min(min(row_by_row, end_to_end) * chunk, matrix.byte_length)
