"""Generates the code that copies signed sums of an operand's parts into the order in which tiles read.

Depth is padded with zeros to whole groups. Rows and columns beyond an edge hold whatever was there before,
since their sums are never used.

- The left block is cut along k into **slabs**. A slab has, for each tile of rows and each group, a group's
  words of each row.
- A right **panel** is one tile wide. It has a row of column terms, then a row for each word of depth.

The **terms** of a row and a column start their sum off: they undo Winograd's identity, or the offsets that
brought bytes into the range of the instruction.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.gemm.kernel.methods import BYTES, TileLayout
from tilewright.gemm.kernel.reading import Location, RowReader
from tilewright.native.emit import Function, IRValue, Pointer, Variable

MAX_DEPTH_BYTES = 4096  # Of a packed row or column.
_STAGED_BYTES = 2 * MAX_DEPTH_BYTES
_ONE_IN_EACH_BYTE = 0x01010101


class Parts:
    """The signed parts of a matrix that take part in one of Strassen's products."""

    def __init__(self, matrix: Location, table: Pointer, rows: IRValue, row_bytes: IRValue) -> None:
        self._matrix, self._table, self._rows, self._row_bytes = matrix, table, rows, row_bytes
        self.count = table.load()

    def shift(self, index: IRValue) -> IRValue:
        """The bytes from the matrix's corner to a part's."""
        return (
            self._field(index, 0) * self._rows * self._matrix.pitch + self._field(index, 1) * self._row_bytes
        )

    @contextmanager
    def each(self) -> Iterator[tuple[IRValue, IRValue, IRValue]]:
        """A loop over (shift, negate, keep)."""
        with self._matrix.code.loop(0, self.count) as index:
            yield self.shift(index), self._field(index, 2), self._field(index, 3)

    def _field(self, index: IRValue, field: int) -> IRValue:
        return (self._table + (index * 4 + (1 + field))).load()


@dataclass(frozen=True)
class LeftBlock:
    rows: IRValue
    words: Pointer
    terms: Pointer


@dataclass(frozen=True)
class Depth:
    """The stretch of k that is packed."""

    values: IRValue
    groups: IRValue
    slab_groups: IRValue


class Packer:
    def __init__(
        self, layout: TileLayout, left: tuple[RowReader, Parts], right: tuple[RowReader, Parts]
    ) -> None:
        self.layout, self.left, self.right = layout, left, right
        self.code: Function = left[0].code
        self._staged = self.code.allocate(_STAGED_BYTES // layout.word_bytes, layout.word)

    def pack_left(self, corner: Pointer, depth: Depth, block: LeftBlock) -> None:
        code, layout, staged = self.code, self.layout, self._staged
        tile_words = layout.tile_rows * layout.group_words
        tiles = layout.tiles(block.rows)
        padding = staged.of(layout.value) + depth.values
        padding.store(code.zeros(max(layout.elements, layout.group_words), layout.word))
        with code.loop(0, block.rows) as row:
            pitch = self.left[0].pitch
            self._stage(self.left, corner + row * pitch, (1, depth.values), 0, pitch)
            tile = row // layout.tile_rows
            start = block.words + (row - tile * layout.tile_rows) * layout.group_words
            with code.loop(0, depth.groups, depth.slab_groups) as first:
                groups = (depth.groups - first).min(depth.slab_groups)
                slab = start + (first * tiles + tile * groups) * tile_words
                with code.loop(0, groups) as group:
                    words = (staged + (first + group) * layout.group_words).load(layout.group_words)
                    (slab + group * tile_words).store(words)
            if layout.has_terms:
                (block.terms + row).store(self._row_term(depth))

    def pack_right(self, corner: Pointer, columns: IRValue, depth: Depth, panels: Pointer) -> None:
        code, layout, source = self.code, self.layout, self.right[0]
        width, panel_words = layout.tile_columns, layout.panel_words(depth.groups)
        span = _STAGED_BYTES // (layout.word_bytes * layout.group_words) // width * width
        staged = self._staged.of(layout.value)
        with code.loop(0, depth.groups) as group, code.loop(0, columns, span) as first:
            k, count = group * layout.group_depth, (columns - first).min(span)
            rows = (depth.values - k).min(layout.group_depth)
            place = corner + (k * source.pitch + first * source.step)
            self._stage(self.right, place, (rows, count), span, source.pitch * layout.group_depth)
            with code.loop(rows, layout.group_depth) as row, code.loop(0, count, width) as column:
                (staged + (row * span + column)).store(code.zeros(width, layout.value))
            with code.loop(0, count, width) as column:
                panel = panels + (first + column) // width * panel_words
                with code.loop(0, width, layout.elements) as offset:
                    self._pack_right_vectors(staged + (column + offset), span, panel + offset, group)

    def _stage(
        self,
        operand: tuple[RowReader, Parts],
        place: Pointer,
        shape: tuple[IRValue | int, IRValue],
        pitch: int,
        ahead: IRValue,
    ) -> None:
        source, parts = operand
        with parts.each() as (shift, negate, keep):
            source.read(place + shift, shape, self._staged, pitch, ahead=ahead, keep=keep, negate=negate)

    def _row_term(self, depth: Depth) -> IRValue:
        layout = self.layout
        total = Variable(self.code.zeros(layout.elements, layout.word))
        with self.code.loop(0, depth.groups * layout.group_words, layout.elements) as word:
            words = (self._staged + word).load(layout.elements)
            neighbours = words.shuffle([index ^ 1 for index in range(layout.elements)])
            total.value += layout.product(
                words, neighbours if layout.method.winograd else words.like(_ONE_IN_EACH_BYTE)
            )
        if layout.method is BYTES:
            shifted = total.value.reduce("add") + self._word(self.left[0].offset * depth.values)
            return shifted * self._word(self.right[0].offset)
        return total.value.shuffle(range(0, layout.elements, 2)).reduce("add") * -1

    def _pack_right_vectors(self, staged: Pointer, pitch: int, panel: Pointer, group: IRValue) -> None:
        layout, method = self.layout, self.layout.method
        words = []
        for word in range(layout.group_words):
            vector = self.code.zeros(layout.elements, layout.word)
            for index in range(method.values_per_word):
                values = (staged + (word * method.values_per_word + index) * pitch).load(layout.elements)
                vector |= values.convert("zext", layout.word) << index * method.value_bits
            (panel + (group * layout.group_words + (word + 1)) * layout.tile_columns).store(vector)
            words.append(vector)
        if not layout.has_terms:
            return
        term = (group >= 1).select(panel.load(layout.elements), 0)
        if method is BYTES:
            first, *rest = (layout.product(word.like(_ONE_IN_EACH_BYTE), word) for word in words)
            term += sum(rest, first) * self._word(self.left[0].offset).broadcast(layout.elements)
        else:
            for even, odd in zip(words[::2], words[1::2], strict=True):
                term -= layout.product(even, odd)
        panel.store(term)

    def _word(self, scalar: IRValue) -> IRValue:
        return scalar.convert("trunc", self.layout.word)
