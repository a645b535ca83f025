"""The packed, register-blocked product, for matrices that are large in every direction and for stacks.

One call adds (Σ ±left parts)·(Σ ±right parts) to several ±parts of the sums. The sums of parts are formed
while packing, so Strassen's method needs no memory of its own.

Right panels fill most of the workspace. A block of left rows stays in the level-2 cache, and one slab of
one right panel in the level-1 cache while all those rows pass by.
"""

import numpy as np

from tilewright.arithmetic.elements import limits
from tilewright.formats.units import KIB
from tilewright.gemm.kernel.kernels import Call, Kernel, scattered
from tilewright.gemm.kernel.methods import BYTES, Layout, Method
from tilewright.gemm.kernel.operands import Matrix, Operand
from tilewright.gemm.kernel.packing import MAX_DEPTH_BYTES, Depth, Packer, Parts
from tilewright.gemm.kernel.reading import READ_TYPES, Location, Source, location, reader, source
from tilewright.gemm.kernel.strassen import TABLE_ROW, part_tables
from tilewright.gemm.kernel.workspace import LINE_BYTES
from tilewright.native.emit import I8, I64, Function, Pointer, Value, Variable
from tilewright.native.vectors import VectorUnit

_LEFT_BLOCK_BYTES = 256 * KIB  # Half of a small level-2 cache.
_SLAB_BYTES = 16 * KIB  # Half of a small level-1 cache.
_STRIP_BYTES = 576  # Of a row. Every tile's width divides it, and it is no power of two.
_MAX_BLOCK_ROWS = 96
_PREFETCHED_ROWS = 6


def add_packed(
    call: Call, method: Method, left: Operand, right: Operand, sums: Matrix, workspace: Matrix, levels: int
) -> None:
    """With so many levels of Strassen's method, which leave out what remains of sizes that they halve."""
    count, rows, depth = (1, *left.values.shape)[-3:]
    sizes = count, rows >> levels, depth >> levels, sums.shape[-1] >> levels
    is_shifted = method is BYTES
    arguments = (
        *source(left, left.least + 128 if is_shifted else 0),
        *source(right, right.least + 128 if is_shifted else 0),
        *location(sums),
    )
    for table in part_tables(levels):
        call(*sizes, *arguments, table, workspace, workspace.nbytes)


def _generate(unit: VectorUnit, method: Method) -> Function | None:
    return _Product(Layout(unit, method)).code if method.suits(unit) else None


class _Product:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.code = code = Function(f"product_of_{layout.method.name}")
        count, rows, depth, columns = code.integers("count rows depth columns")
        read = reader(layout.value)
        self.left, self.right = left, right = Source(code, "left", read), Source(code, "right", read)
        self.sums = Location(code, "sums")
        [table], [workspace] = code.pointers("table", I64), code.pointers("workspace", I8)
        [workspace_bytes] = code.integers("workspace_bytes")
        if layout.method is BYTES and layout.unit.is_x86:
            left.offset -= 128  # The instruction takes its left bytes as unsigned.
        self.packer = Packer(
            layout,
            (left, Parts(left, table, rows, depth * left.step)),
            (right, Parts(right, table + TABLE_ROW, depth, columns * right.step)),
        )
        self.sum_parts = Parts(self.sums, table + 2 * TABLE_ROW, rows, columns * layout.word_bytes)
        self.row_terms = code.allocate(_MAX_BLOCK_ROWS, layout.word)
        self.strip_columns = _STRIP_BYTES // layout.word_bytes
        self.strip = code.allocate(_MAX_BLOCK_ROWS * self.strip_columns, layout.word)

        workspace += (workspace.address.convert("ptrtoint", I64) * -1) & (LINE_BYTES - 1)
        block_rows, block_depth, block_columns = self._blocks(
            rows, depth, columns, workspace_bytes - LINE_BYTES
        )
        self.left_block = workspace.of(layout.word)
        left_words = block_rows * (block_depth // layout.method.values_per_word)
        panels = self.left_block + ((left_words + (LINE_BYTES - 1)) & -LINE_BYTES)
        with (
            code.loop(0, count) as matrix,
            code.loop(0, columns, block_columns) as first,
            code.loop(0, depth, block_depth) as k,
        ):
            width, packed = (columns - first).min(block_columns), self._depth((depth - k).min(block_depth))
            self.packer.pack_right(right.row(matrix, k) + first * right.step, width, packed, panels)
            with code.loop(0, rows, block_rows) as top:
                height = (rows - top).min(block_rows)
                corner = left.row(matrix, top) + k * left.step
                self.packer.pack_left(corner, height, packed, self.left_block, self.row_terms)
                target = self.sums.row(matrix, top) + first * layout.word_bytes
                self._multiply_block(height, packed, width, panels, target)

    def _multiply_block(
        self, rows: Value, depth: Depth, columns: Value, panels: Pointer, target: Pointer
    ) -> None:
        """Sums gather in a **strip** of several panels, since memory is slow to visit a cache line a row."""
        code, layout = self.code, self.layout
        with code.loop(0, columns, self.strip_columns) as first:
            width, corner = (columns - first).min(self.strip_columns), target + first * layout.word_bytes
            with code.loop(0, width, layout.tile_columns) as column:
                panel = panels + (first + column) // layout.tile_columns * self.packer.right_panel_words(
                    depth.groups
                )
                self._start_sums(rows, panel, self.strip + column)
                self._multiply_panel(rows, depth, panel + layout.tile_columns, self.strip + column)
            self._add_strip(rows, width, corner)

    def _blocks(self, rows: Value, depth: Value, columns: Value, room: Value) -> tuple[Value, Value, Value]:
        """Deep blocks update the sums less often. Wide ones pack the left operand less often."""
        layout = self.layout
        group_bytes = layout.group_words * layout.word_bytes
        left_bytes = (room // 4).min(_LEFT_BLOCK_BYTES)
        right_bytes = room - left_bytes - LINE_BYTES * layout.word_bytes
        depth_bytes = (right_bytes // columns.min(384)).min(left_bytes // 16).min(MAX_DEPTH_BYTES)
        block_depth = _even_share(depth, depth_bytes // group_bytes, layout.group_depth)
        groups = block_depth // layout.group_depth
        most_rows = (left_bytes // (groups * group_bytes)).min(_MAX_BLOCK_ROWS)
        most_panels = (right_bytes // (self.packer.right_panel_words(groups) * layout.word_bytes)).max(1)
        return (
            _even_share(rows, most_rows // layout.tile_rows, layout.tile_rows),
            block_depth,
            _even_share(columns, most_panels, layout.tile_columns),
        )

    def _depth(self, values: Value) -> Depth:
        layout = self.layout
        groups = (values + (layout.group_depth - 1)) // layout.group_depth
        most_groups = _SLAB_BYTES // (layout.group_words * layout.tile_columns * layout.word_bytes)
        return Depth(values, groups, _even_share(groups, groups.like(most_groups), 1))

    def _start_sums(self, rows: Value, panel: Pointer, strip: Pointer) -> None:
        layout, width = self.layout, self.layout.tile_columns
        with self.code.loop(0, rows) as row:
            terms = self.code.zeros(width, layout.word)
            if layout.has_terms:
                terms = panel.load(width) + (self.row_terms + row).load().broadcast(width)
            (strip + row * self.strip_columns).store(terms)

    def _multiply_panel(self, rows: Value, depth: Depth, panel: Pointer, strip: Pointer) -> None:
        code, layout = self.code, self.layout
        left_words, right_words = (
            layout.group_words * size for size in (layout.tile_rows, layout.tile_columns)
        )
        tiles = (rows + (layout.tile_rows - 1)) // layout.tile_rows
        slabs = (depth.groups + depth.slab_groups - 1) // depth.slab_groups
        with code.loop(0, slabs) as slab, code.loop(0, tiles) as tile:
            first = slab * depth.slab_groups
            groups = (depth.groups - first).min(depth.slab_groups)
            left, right = (
                self.left_block + (first * tiles + tile * groups) * left_words,
                panel + first * right_words,
            )
            next_slab = (right + groups * right_words).of(I8) + tile * groups * LINE_BYTES
            places = [
                strip + ((tile * layout.tile_rows + row) * self.strip_columns + offset)
                for row in range(layout.tile_rows)
                for offset in range(0, layout.tile_columns, layout.elements)
            ]
            sums = [
                [Variable(each) for each in layout.starting_from(place.load(layout.elements))]
                for place in places
            ]
            with code.loop(0, groups) as group:
                (next_slab + group * LINE_BYTES).prefetch(2)
                self._advance(sums, left + group * left_words, right + group * right_words)
            for place, partial_sums in zip(places, sums, strict=True):
                place.store(layout.total([each.value for each in partial_sums]))

    def _advance(self, sums: list[list[Variable]], left: Pointer, right: Pointer) -> None:
        layout, elements = self.layout, self.layout.elements
        for start in range(0, layout.group_words, layout.step_words):
            words = range(start, start + layout.step_words)
            columns = [
                [(right + (word * layout.tile_columns + offset)).load(elements) for word in words]
                for offset in range(0, layout.tile_columns, elements)
            ]
            for row in range(layout.tile_rows):
                factors = [
                    (left + (row * layout.group_words + word)).load().broadcast(elements) for word in words
                ]
                for column, partial_sums in zip(columns, sums[row * layout.tile_vectors :], strict=False):
                    advanced = layout.advance([each.value for each in partial_sums], factors, column)
                    for variable, value in zip(partial_sums, advanced, strict=True):
                        variable.value = self._pinned(value)

    def _pinned(self, total: Value) -> Value:
        """Empty assembly, which keeps LLVM from regrouping the unrolled sums and running out of registers."""
        if register := self.layout.unit.register_class:
            return self.code.value(
                total.type, f'call {total.type} asm sideeffect "", "={register},0"({total})'
            )
        return total

    def _add_strip(self, rows: Value, columns: Value, target: Pointer) -> None:
        code, layout, run = self.code, self.layout, LINE_BYTES // self.layout.word_bytes
        with self.sum_parts.each() as (_, shift, negate), code.loop(0, rows) as row:
            sign = negate.convert("trunc", layout.word).broadcast(run)
            start = target + (shift + row * self.sums.pitch)
            for column, mask in code.spans(columns, run):
                ((start + self.sums.pitch * _PREFETCHED_ROWS).of(layout.word) + column).prefetch(2)
                values = (self.strip + (row * self.strip_columns + column)).load(run)
                (start.of(layout.word) + column).add((values ^ sign) - sign, mask)


def _even_share(size: Value, most_units: Value, unit: int) -> Value:
    """The length of the fewest, nearly equal blocks of at most `most_units` units that cover `size`."""
    units = (size + (unit - 1)) // unit
    blocks = (units + most_units - 1) // most_units
    return (units + blocks - 1) // blocks * unit


def _passes(call: Call, method: Method) -> bool:
    """Every type of operand to the ends of the method's range, ragged tiles, and Strassen's sums."""
    for index, left_type in enumerate(READ_TYPES):
        levels = index % 2 if method is not BYTES else 0
        top = 1 << method.value_bits - 1 + min(0, method.spare_bits(method.value_bits) - levels)
        operands = []
        for dtype, shape in ((left_type, (10, 38)), (READ_TYPES[index - 1], (38, 50))):
            least, greatest = limits(dtype)
            least, greatest = max(least, -top), min(greatest, top - 1)
            operands.append(Operand(scattered(shape, least, greatest, dtype), least, greatest))
        sums = np.ones((10, 50), f"i{method.sum_bits // 8}")
        expected = sums + np.matmul(*(operand.values.astype(sums.dtype) for operand in operands))
        add_packed(call, method, operands[0], operands[1], sums, np.zeros(64 * KIB, np.uint8), levels)
        if not np.array_equal(sums, expected):
            return False
    return True


PACKED = Kernel(_generate, _passes)
