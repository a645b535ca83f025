"""Generates the packed, register-blocked product for matrices that are large in every direction.

One call adds (Σ ±left parts)·(Σ ±right parts) to several ±output parts. The sums are formed while packing
and the result is spread from registers, so Strassen's method needs no memory of its own.

Every step of the inner loop covers two values of k, in one of two ways:

- 32-bit operands use Winograd's identity a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) − a₀a₁ − b₀b₁. The last two
  terms belong to a row or a column alone and are summed while packing, which halves the multiplications.
- 16-bit operands are packed two to a word, for the instruction that multiplies and adds pairs.
"""

from tilewright.formats.units import KIB
from tilewright.gemm.kernel.packing import Layout, Operand, pack_left, pack_right
from tilewright.gemm.kernel.workspace import LINE_WORDS
from tilewright.native.emit import I16, Function, Pointer, Value, Variable, vector_type
from tilewright.native.vectors import VectorUnit

_RIGHT_BLOCK_WORDS = 272 * KIB // 4  # About half of a small level-2 cache.
_MAX_BLOCK_COLUMNS = 1024
_DEPTH_WORDS = 512

_Tile = list[list[Variable]]


def packed_product(unit: VectorUnit, narrow: bool) -> Function:
    """(rows, depth, columns of a part; address, pitch, term table for each operand; workspace, its words)

    The workspace holds a block of right panels, which stays in the level-2 cache, and then as many left
    panels as fit.
    """
    code, layout = Function("packed_product"), Layout(unit, narrow)
    all_rows, all_depth, all_columns = code.integers("rows depth columns")
    left, right, output = (Operand(code, name) for name in ("left", "right", "output"))
    [right_panels] = code.pointers("workspace")
    [workspace_words] = code.integers("workspace_words")
    left.locate_parts(all_rows, all_depth)
    right.locate_parts(all_depth, all_columns)
    output.locate_parts(all_rows, all_columns)

    left_panels, left_room = right_panels + _RIGHT_BLOCK_WORDS, workspace_words - _RIGHT_BLOCK_WORDS
    # Deeper blocks update the output less often, but are worth it only while all the rows still fit.
    depth_words = left_room // (all_rows + layout.tile_rows) - LINE_WORDS
    depth_words = depth_words.max(_DEPTH_WORDS).min(2 * _DEPTH_WORDS)
    block_depth = _even_share(all_depth, depth_words // layout.group_words, layout.group_depth)
    block_rows = _even_share(all_rows, left_room // layout.left_panel_words(block_depth), layout.tile_rows)
    most_panels = code.constant(_RIGHT_BLOCK_WORDS) // layout.right_panel_words(block_depth)
    most_panels = most_panels.min(_MAX_BLOCK_COLUMNS // layout.tile_columns)
    block_columns = _even_share(all_columns, most_panels, layout.tile_columns)

    tiles = _TileCode(layout, output)
    with code.loop(0, all_rows, block_rows) as top, code.loop(0, all_depth, block_depth) as k:
        rows, depth = (all_rows - top).min(block_rows), (all_depth - k).min(block_depth)
        pack_left(layout, left, left.at(top, k), rows, depth, left_panels)
        with code.loop(0, all_columns, block_columns) as first:
            columns = (all_columns - first).min(block_columns)
            pack_right(layout, right, right.at(k, first), depth, columns, right_panels)
            with (
                code.loop(0, rows, layout.tile_rows) as row,
                code.loop(0, columns, layout.tile_columns) as column,
            ):
                corner = output.at(top + row, first + column)
                tile = tiles.multiply(
                    left_panels + row // layout.tile_rows * layout.left_panel_words(depth),
                    right_panels + column // layout.tile_columns * layout.right_panel_words(depth),
                    layout.groups(depth),
                    corner,
                )
                tiles.add_to_output(tile, corner, rows - row, columns - column)
    return code


class _TileCode:
    """The product of one left and one right panel, in registers."""

    def __init__(self, layout: Layout, output: Operand) -> None:
        self.code = output.code
        self.layout = layout
        self.elements = layout.unit.elements
        self.output = output

    def multiply(self, left: Pointer, right: Pointer, groups: Value, corner: Pointer) -> _Tile:
        layout = self.layout
        tile = self._start(left, right)
        with self.code.loop(0, groups) as group:
            self._prefetch_output_row(corner, group)
            self._advance(
                tile,
                left + (group * (layout.group_words * layout.tile_rows) + LINE_WORDS),
                right + (group * layout.group_words + 1) * layout.tile_columns,
            )
        return tile

    def add_to_output(self, tile: _Tile, corner: Pointer, rows: Value, columns: Value) -> None:
        """`rows` and `columns` are what the output has from `corner` on, which may be less than a tile."""
        spare = (rows - self.layout.tile_rows).min(columns - self.layout.tile_columns)
        with self.code.when(spare >= 0):
            self._add_whole(tile, corner)
        with self.code.when(spare < 0):
            self._add_edge(
                tile, corner, rows.min(self.layout.tile_rows), columns.min(self.layout.tile_columns)
            )

    def _start(self, left: Pointer, right: Pointer) -> _Tile:
        layout, zeros = self.layout, self.code.zeros(self.elements)
        if layout.narrow:
            return [[Variable(zeros) for _ in range(layout.tile_vectors)] for _ in range(layout.tile_rows)]
        column_terms = [zeros - vector for vector in self._right_vectors(right, 0)]
        row_terms = [self._left_word(left, row) for row in range(layout.tile_rows)]
        return [[Variable(column - row) for column in column_terms] for row in row_terms]

    def _prefetch_output_row(self, corner: Pointer, number: Value) -> None:
        """One row of one part at a time: asking for all at once would hold up the panels' own loads."""
        rows = self.layout.tile_rows
        with self.code.when(number < self.output.count * rows):
            term = number // rows
            part, _ = self.output.part(
                term, corner + (number - term * rows) * self.output.pitch, self.elements
            )
            for offset in range(self.layout.tile_columns - 1, -1, -LINE_WORDS):
                (part + offset).prefetch(2)

    def _advance(self, tile: _Tile, left: Pointer, right: Pointer) -> None:
        layout = self.layout
        for start in range(0, layout.group_words, layout.step_words):
            words = range(start, start + layout.step_words)
            right_rows = [self._right_vectors(right, word) for word in words]
            for row, sums in enumerate(tile):
                a = [self._left_word(left, row * layout.group_words + word) for word in words]
                for total, *b in zip(sums, *right_rows, strict=True):
                    term = self._pair_product(a[0], b[0]) if layout.narrow else (a[0] + b[1]) * (a[1] + b[0])
                    total.value = self._pinned(total.value + term)

    def _left_word(self, left: Pointer, word: int) -> Value:
        return (left + word).load().broadcast(self.elements)

    def _right_vectors(self, right: Pointer, word: int) -> list[Value]:
        start, width = word * self.layout.tile_columns, self.layout.tile_columns
        return [(right + offset).load(self.elements) for offset in range(start, start + width, self.elements)]

    def _pair_product(self, left: Value, right: Value) -> Value:
        if intrinsic := self.layout.unit.pair_multiply:
            halves = vector_type(2 * self.elements, I16)
            return self.code.call(left.type, intrinsic, left.bitcast(halves), right.bitcast(halves))
        return (left << 16 >> 16) * (right << 16 >> 16) + (left >> 16) * (right >> 16)

    def _pinned(self, total: Value) -> Value:
        """Empty assembly, which keeps LLVM from regrouping the unrolled sums and running out of registers."""
        if register := self.layout.unit.register_class:
            return self.code.value(
                total.type, f'call {total.type} asm sideeffect "", "={register},0"({total})'
            )
        return total

    def _add_whole(self, tile: _Tile, corner: Pointer) -> None:
        with self.code.loop(0, self.output.count) as term:
            part, sign = self.output.part(term, corner, self.elements)
            # All loads come first: rows a power of two apart look to the processor like the same address.
            updates = []
            for row, sums in enumerate(tile):
                for vector, total in enumerate(sums):
                    place = part + (self.output.pitch * row + vector * self.elements)
                    updates.append((place, place.load(self.elements) + total.value * sign))
            for place, value in updates:
                place.store(value)

    def _add_edge(self, tile: _Tile, corner: Pointer, rows: Value, columns: Value) -> None:
        code, elements, width = self.code, self.elements, self.layout.tile_columns
        spilled = code.allocate(self.layout.tile_rows * width)
        for index, total in enumerate(total for sums in tile for total in sums):
            (spilled + index * elements).store(total.value)
        with code.loop(0, self.output.count) as term, code.loop(0, rows) as row:
            part, sign = self.output.part(term, corner + row * self.output.pitch, elements)
            for offset, mask in code.spans(columns, elements):
                (part + offset).add((spilled + (row * width + offset)).load(elements) * sign, mask)


def _even_share(size: Value, most_units: Value, unit: int) -> Value:
    """The length of the fewest, nearly equal blocks of at most `most_units` units that cover `size`."""
    units = (size + (unit - 1)) // unit
    blocks = (units + most_units - 1) // most_units
    return (units + blocks - 1) // blocks * unit
