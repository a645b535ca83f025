"""Generates the packed, register-blocked product for matrices that are large in every direction.

One call adds (Σ ±left parts)·(Σ ±right parts) to several ±output parts. The sums are formed while packing
and the result is spread from registers, so Strassen's method needs no memory of its own.

Every step of the inner loop covers two values of k, in one of two ways:

- 32-bit operands use Winograd's identity a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) − a₀a₁ − b₀b₁. The last two
  terms belong to a row or a column alone and are summed while packing, which halves the multiplications.
- 16-bit operands are packed two to a word, for the instruction that multiplies and adds pairs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.files import KIB
from tilewright.gemm.kernel.strassen import MAX_TERMS
from tilewright.native.emit import I16, I32, I64, Function, Pointer, Value, Variable, vector_type
from tilewright.native.vectors import VectorUnit

_LINE_WORDS = 16
_RIGHT_BLOCK_BYTES = 256 * KIB  # Half of a small level-2 cache.
_UNROLLED_STEPS = 4
_PREFETCHED_ROWS = 6
_DEPTH = 512

_Tile = list[list[Variable]]


@dataclass(frozen=True)
class Layout:
    """The register tile, and how packed operands lie in the workspace. Sizes are in 32-bit words.

    The workspace holds a block of right panels, then as many left rows as fit. A right panel is a row of
    Winograd's column terms, then `tile_columns` words for each k; a left row ends with its own term.
    """

    unit: VectorUnit
    narrow: bool

    @property
    def tile_vectors(self) -> int:
        return 3 if self.unit.registers >= 32 else 2

    @property
    def tile_rows(self) -> int:
        if self.unit.registers >= 32:
            return 8 if self.narrow else 6
        return 6 if self.narrow else 4

    @property
    def tile_columns(self) -> int:
        return self.tile_vectors * self.unit.lanes

    @property
    def step_words(self) -> int:
        return 1 if self.narrow else 2

    @property
    def depth_words(self) -> int:
        return _DEPTH

    @property
    def left_pitch(self) -> int:
        return self.depth_words + _LINE_WORDS

    @property
    def right_words(self) -> int:
        """Room for the right block, its column terms included."""
        return (_RIGHT_BLOCK_BYTES + 16 * KIB) // 4


class _Operand:
    """The signed parts of one matrix that take part in a product."""

    def __init__(self, code: Function, name: str) -> None:
        self.code = code
        [self.start] = code.pointers(name)
        [self.pitch] = code.integers(f"{name}_pitch")
        [self._table] = code.pointers(f"{name}_terms", I64)
        self.count = self._table.load()
        self._offsets = code.allocate(MAX_TERMS, I64)
        self._signs = code.allocate(MAX_TERMS)

    def locate_parts(self, rows: Value, columns: Value) -> None:
        with self.code.loop(0, self.count) as term:
            row, column, sign = ((self._table + (term * 3 + field)).load() for field in (1, 2, 3))
            (self._offsets + term).store(row * rows * self.pitch + column * columns)
            (self._signs + term).store(sign.convert("trunc", I32))

    def at(self, row: Value, column: Value) -> Pointer:
        return self.start + (row * self.pitch + column)

    def part(self, term: Value, place: Pointer, lanes: int) -> tuple[Pointer, Value]:
        """The same place in another part, and that part's sign."""
        return place + (self._offsets + term).load(), (self._signs + term).load().broadcast(lanes)


class _Generator:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.lanes = layout.unit.lanes
        self.code = code = Function("packed_product")
        self.rows, self.depth, self.columns = code.integers("rows depth columns")
        self.left, self.right, self.output = (_Operand(code, name) for name in ("left", "right", "output"))
        [self.packed_right] = code.pointers("workspace")
        [self.workspace_words] = code.integers("workspace_words")
        self.packed_left = self.packed_right + layout.right_words
        self.edge_tile = code.allocate(layout.tile_rows * layout.tile_columns)

    def generate(self) -> Function:
        code, layout = self.code, self.layout
        self.left.locate_parts(self.rows, self.depth)
        self.right.locate_parts(self.depth, self.columns)
        self.output.locate_parts(self.rows, self.columns)
        left_room = (self.workspace_words - layout.right_words) // layout.left_pitch
        block_rows = _even_share(self.rows, left_room // layout.tile_rows, layout.tile_rows)
        block_depth = _even_share(self.depth, code.constant(layout.depth_words // layout.step_words), 2)
        panels = code.constant(layout.right_words) // self.panel_words(block_depth)
        block_columns = _even_share(
            self.columns, panels.min(1024 // layout.tile_columns), layout.tile_columns
        )
        with code.loop(0, self.rows, block_rows) as row, code.loop(0, self.depth, block_depth) as k:
            rows, depth = (self.rows - row).min(block_rows), (self.depth - k).min(block_depth)
            self.pack_left(self.left.at(row, k), rows, depth)
            with code.loop(0, self.columns, block_columns) as column:
                columns = (self.columns - column).min(block_columns)
                self.pack_right(self.right.at(k, column), depth, columns)
                self.multiply_block(self.output.at(row, column), rows, depth, columns)
        return code

    def panel_words(self, depth: Value) -> Value:
        return ((depth + 1) // 2 * self.layout.step_words + 1) * self.layout.tile_columns

    def summed(
        self, operand: _Operand, place: Pointer, loads: list[tuple[Value | int, Value | None]], ahead: Value
    ) -> list[Value]:
        """The signed sum over all parts of the vector at each (offset, mask) from `place`."""
        sums = [Variable(self.code.zeros(self.lanes)) for _ in loads]
        with self.code.loop(0, operand.count) as term:
            source, sign = operand.part(term, place, self.lanes)
            for index, (total, (offset, mask)) in enumerate(zip(sums, loads, strict=True)):
                total.value += (source + offset).load(self.lanes, mask) * sign
                if index * self.lanes % _LINE_WORDS == 0:
                    (source + offset + ahead).prefetch(2)
        return [total.value for total in sums]

    def pack_left(self, source: Pointer, rows: Value, depth: Value) -> None:
        code, layout, lanes = self.code, self.layout, self.lanes
        span = 64
        whole = depth // span * span
        with code.loop(0, rows) as row:
            values, packed = source + row * self.left.pitch, self.packed_left + row * layout.left_pitch
            pair_products = Variable(code.zeros(lanes))

            def pack(k: Value, loads: list[tuple[Value | int, Value | None]]) -> None:
                sums = self.summed(self.left, values + k, loads, self.left.pitch)
                for vector, (offset, _) in zip(sums, loads, strict=True):
                    if layout.narrow:
                        (packed.of(I16) + k + offset).store(vector.convert("trunc", I16))
                    else:
                        (packed + k + offset).store(vector)
                        pair_products.value += vector * vector.shuffle([lane ^ 1 for lane in range(lanes)])

            with code.loop(0, whole, span) as k:
                pack(k, [(offset, None) for offset in range(0, span, lanes)])
            with code.loop(whole, depth, lanes) as k:
                pack(k, [(0, code.first_lanes(depth - k, lanes))])
            if not layout.narrow:
                (packed + layout.depth_words).store(
                    pair_products.value.shuffle(range(0, lanes, 2)).reduce("add")
                )

    def pack_right(self, source: Pointer, depth: Value, columns: Value) -> None:
        code, layout, lanes = self.code, self.layout, self.lanes
        width, pitch = layout.tile_columns, self.right.pitch
        offsets = range(0, width, lanes)
        panel_words = self.panel_words(depth)
        with code.loop(0, columns, width) as column:
            for offset in offsets:
                (self.packed_right + column // width * panel_words + offset).store(code.zeros(lanes))
        with code.loop(0, depth, 2) as k:
            has_pair = k + 1 < depth
            step = (k // 2 * layout.step_words + 1) * width

            def pack(column: Value, masks: Sequence[Value | None]) -> None:
                places = [*offsets, *(pitch + offset for offset in offsets)]
                loads = list(zip(places, masks, strict=True))
                sums = self.summed(self.right, source + (k * pitch + column), loads, pitch * _PREFETCHED_ROWS)
                panel = self.packed_right + column // width * panel_words
                for offset, even, odd in zip(offsets, sums, sums[len(offsets) :], strict=False):
                    if layout.narrow:
                        (panel + step + offset).store(even & 0xFFFF | odd << 16)
                    else:
                        (panel + step + offset).store(even)
                        (panel + step + (width + offset)).store(odd)
                        (panel + offset).add(even * odd)

            paired = has_pair.convert("zext", I64)
            whole = columns // width * width * paired
            with code.loop(0, whole, width) as column:
                pack(column, [None] * 2 * len(offsets))
            with code.loop(whole, columns, width) as column:
                counts = (columns - column, (columns - column) * paired)
                pack(
                    column,
                    [code.first_lanes(count - offset, lanes) for count in counts for offset in offsets],
                )

    def multiply_block(self, output: Pointer, rows: Value, depth: Value, columns: Value) -> None:
        code, layout = self.code, self.layout
        steps = (depth + 1) // 2
        unrolled = steps // _UNROLLED_STEPS * _UNROLLED_STEPS
        with (
            code.loop(0, rows, layout.tile_rows) as row,
            code.loop(0, columns, layout.tile_columns) as column,
        ):
            left = self.packed_left + row * layout.left_pitch
            panel = self.packed_right + column // layout.tile_columns * self.panel_words(depth)
            corner = output + (row * self.output.pitch + column)
            self.prefetch_output(corner)
            tile = self.start_tile(left, panel)
            with code.loop(0, unrolled, _UNROLLED_STEPS) as step:
                self.advance(tile, left, panel, step, _UNROLLED_STEPS)
            with code.loop(unrolled, steps) as step:
                self.advance(tile, left, panel, step, 1)
            spare = (rows - row - layout.tile_rows).min(columns - column - layout.tile_columns)
            with code.when(spare >= 0):
                self.add_whole_tile(tile, corner)
            with code.when(spare < 0):
                self.add_edge_tile(tile, corner, rows - row, columns - column)

    def prefetch_output(self, corner: Pointer) -> None:
        with self.code.loop(0, self.output.count) as term:
            part, _ = self.output.part(term, corner, self.lanes)
            for row in range(self.layout.tile_rows):
                for offset in range(self.layout.tile_columns - 1, -1, -_LINE_WORDS):
                    (part + (self.output.pitch * row + offset)).prefetch(2)

    def start_tile(self, left: Pointer, panel: Pointer) -> _Tile:
        layout, zeros = self.layout, self.code.zeros(self.lanes)
        if layout.narrow:
            return [[Variable(zeros) for _ in range(layout.tile_vectors)] for _ in range(layout.tile_rows)]
        column_terms = [zeros - vector for vector in self.right_vectors(panel, 0)]
        row_terms = [self.left_word(left, row, layout.depth_words) for row in range(layout.tile_rows)]
        return [[Variable(column - row) for column in column_terms] for row in row_terms]

    def advance(self, tile: _Tile, left: Pointer, panel: Pointer, first_step: Value, steps: int) -> None:
        layout = self.layout
        left += first_step * layout.step_words
        panel += (first_step * layout.step_words + 1) * layout.tile_columns
        for word in range(0, steps * layout.step_words, layout.step_words):
            right = [self.right_vectors(panel, word + half) for half in range(layout.step_words)]
            for row, sums in enumerate(tile):
                a = [self.left_word(left, row, word + half) for half in range(layout.step_words)]
                for total, *b in zip(sums, *right, strict=True):
                    term = self.pair_product(a[0], b[0]) if layout.narrow else (a[0] + b[1]) * (a[1] + b[0])
                    total.value = self.pinned(total.value + term)

    def left_word(self, left: Pointer, row: int, word: int) -> Value:
        return (left + (row * self.layout.left_pitch + word)).load().broadcast(self.lanes)

    def right_vectors(self, panel: Pointer, word: int) -> list[Value]:
        start, width = word * self.layout.tile_columns, self.layout.tile_columns
        return [(panel + offset).load(self.lanes) for offset in range(start, start + width, self.lanes)]

    def pair_product(self, left: Value, right: Value) -> Value:
        if intrinsic := self.layout.unit.pair_multiply:
            halves = vector_type(2 * self.lanes, I16)
            return self.code.call(left.type, intrinsic, left.bitcast(halves), right.bitcast(halves))
        return (left << 16 >> 16) * (right << 16 >> 16) + (left >> 16) * (right >> 16)

    def pinned(self, total: Value) -> Value:
        """Empty assembly, which keeps LLVM from regrouping the unrolled sums and running out of registers."""
        if register := self.layout.unit.register_class:
            return self.code.value(
                total.type, f'call {total.type} asm sideeffect "", "={register},0"({total})'
            )
        return total

    def add_whole_tile(self, tile: _Tile, corner: Pointer) -> None:
        with self.code.loop(0, self.output.count) as term:
            part, sign = self.output.part(term, corner, self.lanes)
            for row, sums in enumerate(tile):
                for vector, total in enumerate(sums):
                    (part + (self.output.pitch * row + vector * self.lanes)).add(total.value * sign)

    def add_edge_tile(self, tile: _Tile, corner: Pointer, rows: Value, columns: Value) -> None:
        code, layout, lanes = self.code, self.layout, self.lanes
        for index, total in enumerate(total for sums in tile for total in sums):
            (self.edge_tile + index * lanes).store(total.value)
        with code.loop(0, self.output.count) as term, code.loop(0, rows.min(layout.tile_rows)) as row:
            part, sign = self.output.part(term, corner + row * self.output.pitch, lanes)
            for offset, mask in code.spans(columns.min(layout.tile_columns), lanes):
                (part + offset).add(
                    (self.edge_tile + row * layout.tile_columns + offset).load(lanes) * sign, mask
                )


def _even_share(size: Value, most_units: Value, unit: int) -> Value:
    """The length of the fewest, nearly equal blocks of at most `most_units` units that cover `size`."""
    units = (size + (unit - 1)) // unit
    blocks = (units + most_units - 1) // most_units
    return (units + blocks - 1) // blocks * unit


def packed_product(unit: VectorUnit, narrow: bool) -> Function:
    """(rows, depth, columns of a part; address, pitch, term table for each operand; workspace, its words)"""
    return _Generator(Layout(unit, narrow)).generate()
