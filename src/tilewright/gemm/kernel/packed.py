"""The packed, register-blocked product, for matrices that are large in every direction and for stacks.

One call adds (Σ ±left parts)·(Σ ±right parts) to several ±parts of the sums. The sums of parts are formed
while packing, so Strassen's method needs no memory of its own.

Right panels fill most of the workspace. A block of left rows stays in the level-2 cache while they pass by.
"""

from collections.abc import Callable

import numpy as np

from tilewright.arithmetic.elements import ElementType, limits
from tilewright.formats.units import KIB
from tilewright.gemm.kernel.kernels import Call, Kernel, scattered
from tilewright.gemm.kernel.methods import BYTES, Method, TileLayout
from tilewright.gemm.kernel.operands import Factor, Matrix, stack_shape
from tilewright.gemm.kernel.packing import MAX_DEPTH_BYTES, Depth, LeftBlock, Packer, Parts
from tilewright.gemm.kernel.reading import READ_TYPES, Location, RowReader, location, reader, reader_arguments
from tilewright.gemm.kernel.strassen import TABLE_ROW, part_tables
from tilewright.gemm.kernel.tiles import multiply_panel
from tilewright.gemm.kernel.workspace import LINE_BYTES
from tilewright.native.emit import I8, I64, Function, IRValue, Pointer, Variable
from tilewright.native.vectors import VectorUnit

_LEFT_BLOCK_BYTES = 256 * KIB  # Half of a small level-2 cache.
_SLAB_BYTES = 12 * KIB  # Under half of a small level-1 cache.
_STRIP_BYTES = 576  # Of a row. Every tile's width divides it, and it is no power of two.
_MAX_BLOCK_TILES = 12
_LEAST_BLOCK_ROWS, _LEAST_BLOCK_COLUMNS = 16, 384  # In a small workspace, depth gives way to keep these.
_PREFETCHED_ROWS = 2


def add_packed(
    call: Call,
    method: Method,
    left: Factor,
    right: Factor,
    sums: Matrix,
    workspace: Matrix,
    tables: list[bytes],
) -> None:
    """Runs the Strassen products in `tables`. The caller handles the edges that halving leaves over."""
    is_shifted = method is BYTES
    arguments = (
        *stack_shape(left.values),
        sums.shape[-1],
        *reader_arguments(left, left.least + 128 if is_shifted else 0),
        *reader_arguments(right, right.least + 128 if is_shifted else 0),
        *location(sums),
    )
    for table in tables:
        call(*arguments, table, workspace, workspace.nbytes)


def _generate(unit: VectorUnit, method: Method) -> Function | None:
    return _PackedProduct(TileLayout(unit, method)).code if method.suits(unit) else None


class _PackedProduct:
    def __init__(self, layout: TileLayout) -> None:
        self.layout = layout
        self.code = code = Function(f"product_of_{layout.method.name}")
        count, *sizes = code.integers("count rows depth columns")
        read = reader(layout.value)
        left, right = RowReader(code, "left", read), RowReader(code, "right", read)
        self.sums = Location(code, "sums")
        [table], [workspace] = code.pointers("table", I64), code.pointers("workspace", I8)
        [workspace_bytes] = code.integers("workspace_bytes")
        rows, depth, columns = (size.binary("lshr", table.load()) for size in sizes)
        if layout.method is BYTES and layout.unit.is_x86:
            left.offset -= 128  # The instruction takes its left bytes as unsigned.
        self.packer = Packer(
            layout,
            (left, Parts(left, table + 1, rows, depth * left.step)),
            (right, Parts(right, table + (1 + TABLE_ROW), depth, columns * right.step)),
        )
        self.sum_parts = Parts(self.sums, table + (1 + 2 * TABLE_ROW), rows, columns * layout.word_bytes)
        self.most_rows = _MAX_BLOCK_TILES * max(4, layout.tile_rows)
        self.strip_columns = _STRIP_BYTES // layout.word_bytes
        self.strip = code.allocate(self.most_rows * self.strip_columns, layout.word)

        block_rows, block_depth, block_columns = self._blocks(rows, depth, columns, workspace_bytes)
        left_words = workspace.of(layout.word)
        panels = _on_line(left_words + block_rows * (block_depth // layout.method.values_per_word))
        with (
            code.loop(0, count) as matrix,
            code.loop(0, columns, block_columns) as first,
            code.loop(0, depth, block_depth) as k,
        ):
            width, packed = (columns - first).min(block_columns), self._depth((depth - k).min(block_depth))
            self.packer.pack_right(right.row(matrix, k) + first * right.step, width, packed, panels)
            with code.loop(0, rows, block_rows) as top:
                block = LeftBlock(
                    (rows - top).min(block_rows), left_words, code.allocate(self.most_rows, layout.word)
                )
                self.packer.pack_left(left.row(matrix, top) + k * left.step, packed, block)
                target = self.sums.row(matrix, top) + first * layout.word_bytes
                self._multiply_block(block, packed, width, panels, target, k >= 1)

    def _multiply_block(
        self,
        block: LeftBlock,
        depth: Depth,
        columns: IRValue,
        panels: Pointer,
        target: Pointer,
        has_sums: IRValue,
    ) -> None:
        """Accumulates a **strip** of several panels, since storing one cache line per row is slow."""
        code, layout = self.code, self.layout
        panel_words = layout.panel_words(depth.groups)
        with code.loop(0, columns, self.strip_columns) as first:
            width, corner = (columns - first).min(self.strip_columns), target + first * layout.word_bytes
            prefetch = self._prefetcher(corner, block.rows)
            with code.loop(0, width, layout.tile_columns) as column:
                panel = panels + (first + column) // layout.tile_columns * panel_words
                multiply_panel(layout, block, panel, depth, self.strip + column, self.strip_columns, prefetch)
            self._add_strip(block.rows, width, corner, has_sums)

    def _prefetcher(self, corner: Pointer, rows: IRValue) -> Callable[[], None]:
        """Each call prefetches one more row of the sums under a strip while the strip is computed."""
        code = self.code
        part, row = (Variable(code.constant(0)) for _ in range(2))

        def prefetch() -> None:
            with code.when(part.value < self.sum_parts.count):
                place = corner + (self.sum_parts.shift(part.value) + row.value * self.sums.pitch)
                for line in range(0, _STRIP_BYTES, LINE_BYTES):
                    (place + line).prefetch(2)
                row.value = (row.value + 1 < rows).select(row.value + 1, 0)
                part.value += (row.value < 1).convert("zext", I64)

        return prefetch

    def _add_strip(self, rows: IRValue, columns: IRValue, target: Pointer, has_sums: IRValue) -> None:
        code, layout, run = self.code, self.layout, LINE_BYTES // self.layout.word_bytes
        with self.sum_parts.each() as (shift, negate, keep), code.loop(0, rows) as row:
            sign = negate.convert("trunc", layout.word).broadcast(run)
            start = (target + (shift + row * self.sums.pitch)).of(layout.word)
            later_row = (start.of(I8) + self.sums.pitch * _PREFETCHED_ROWS).of(layout.word)
            for column, mask in code.spans(columns, run):
                (later_row + column).prefetch()
                total = Variable(((self.strip + (row * self.strip_columns + column)).load(run) ^ sign) - sign)
                with code.when(has_sums | (keep < 0)):
                    total.value += (start + column).load(run, mask)
                (start + column).store(total.value, mask)

    def _blocks(
        self, rows: IRValue, depth: IRValue, columns: IRValue, room: IRValue
    ) -> tuple[IRValue, IRValue, IRValue]:
        """Deep blocks update the sums less often. Wide ones pack the left operand less often."""
        layout = self.layout
        group_bytes = layout.group_words * layout.word_bytes
        left_bytes = (room // 4).min(_LEFT_BLOCK_BYTES)
        right_bytes = room - left_bytes - LINE_BYTES
        # However few the columns, one whole panel must fit, with its row of terms.
        least_columns = columns.min(_LEAST_BLOCK_COLUMNS).max(layout.tile_columns)
        depth_bytes = (right_bytes // least_columns - layout.word_bytes).min(left_bytes // _LEAST_BLOCK_ROWS)
        depth_bytes = depth_bytes.min(MAX_DEPTH_BYTES)
        block_depth = _even_share(depth, depth_bytes // group_bytes, layout.group_depth)
        groups = block_depth // layout.group_depth
        most_rows = (left_bytes // (groups * group_bytes)).min(self.most_rows)
        most_panels = (right_bytes // (layout.panel_words(groups) * layout.word_bytes)).max(1)
        return (
            _even_share(rows, most_rows // layout.tile_rows, layout.tile_rows),
            block_depth,
            _even_share(columns, most_panels, layout.tile_columns),
        )

    def _depth(self, values: IRValue) -> Depth:
        layout = self.layout
        groups = (values + (layout.group_depth - 1)) // layout.group_depth
        most_groups = _SLAB_BYTES // (layout.group_words * layout.tile_columns * layout.word_bytes)
        return Depth(values, groups, _even_share(groups, groups.like(most_groups), 1))


def _on_line(place: Pointer) -> Pointer:
    """Rounds an address up to a cache line."""
    return (place.of(I8) + (place.address.convert("ptrtoint", I64) * -1 & LINE_BYTES - 1)).of(place.element)


def _even_share(size: IRValue, most_units: IRValue, unit: int) -> IRValue:
    """The length of the fewest, nearly equal blocks of at most `most_units` units that cover `size`."""
    units = (size + (unit - 1)) // unit
    blocks = (units + most_units - 1) // most_units
    return (units + blocks - 1) // blocks * unit


def _self_test(call: Call, method: Method) -> bool:
    """Covers every operand type to the ends of the method's range, ragged tiles, and Strassen's sums."""
    workspace = np.zeros(64 * KIB, np.uint8)
    for index in range(len(READ_TYPES)):
        levels, overwrite = 0 if method is BYTES else index % 2, index >= 4
        bits = method.value_bits - (method.winograd + levels) * (method.values_per_word > 1)
        left = _sample((10, 38), READ_TYPES[index], bits)
        right = _sample((38, 50), READ_TYPES[index - 1], bits)
        sums = np.ones((10, 50), f"i{method.sum_bits // 8}")
        expected = left.values.astype(sums.dtype) @ right.values.astype(sums.dtype) + (not overwrite)
        add_packed(call, method, left, right, sums, workspace, part_tables(levels, overwrite))
        if not np.array_equal(sums, expected):
            return False
    return True


def _sample(shape: tuple[int, int], dtype: ElementType, bits: int) -> Factor:
    least, greatest = max(limits(dtype)[0], -(1 << bits - 1)), min(limits(dtype)[1], (1 << bits - 1) - 1)
    return Factor(scattered(shape, least, greatest, dtype), least, greatest)


PACKED = Kernel(_generate, _self_test)
