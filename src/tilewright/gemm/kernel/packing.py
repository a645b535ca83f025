"""Generates the code that copies signed sums of an operand's parts into the order in which a tile reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.gemm.kernel.strassen import MAX_TERMS
from tilewright.gemm.kernel.workspace import LINE_WORDS
from tilewright.native.emit import I16, I32, I64, Function, Pointer, Value, Variable
from tilewright.native.vectors import VectorUnit

_LEFT_SPAN = 64
_PREFETCHED_RIGHT_ROWS = 6

_Loads = Sequence[tuple[Value | int, Value | None]]


@dataclass(frozen=True)
class Layout:
    """The register tile and the packed panels. Sizes are in 32-bit words, which hold one or two values.

    Depth is padded with zeros to whole groups, and a group is one turn of the inner loop. A left panel is a
    cache line of Winograd's row terms, then for each group `group_words` of each row. A right panel is a
    row of column terms, then a row of `tile_columns` for each word of depth.
    """

    unit: VectorUnit
    narrow: bool

    @property
    def tile_rows(self) -> int:
        return (6 if self.unit.registers >= 32 else 4) + 2 * self.narrow

    @property
    def tile_vectors(self) -> int:
        return 3 if self.unit.registers >= 32 else 2

    @property
    def tile_columns(self) -> int:
        return self.tile_vectors * self.unit.elements

    @property
    def step_words(self) -> int:
        """The words that hold two values of k."""
        return 1 if self.narrow else 2

    @property
    def group_depth(self) -> int:
        return max(8, self.unit.elements)

    @property
    def group_words(self) -> int:
        return self.group_depth // 2 * self.step_words

    def groups(self, depth: Value) -> Value:
        return (depth + (self.group_depth - 1)) // self.group_depth

    def left_panel_words(self, depth: Value) -> Value:
        return self.groups(depth) * (self.group_words * self.tile_rows) + LINE_WORDS

    def right_panel_words(self, depth: Value) -> Value:
        return (self.groups(depth) * self.group_words + 1) * self.tile_columns


class Operand:
    """Three parameters that give a matrix, and the signed parts of it that take part in a product."""

    def __init__(self, code: Function, name: str) -> None:
        self.code = code
        [self._start] = code.pointers(name)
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
        return self._start + (row * self.pitch + column)

    def part(self, term: Value, place: Pointer, elements: int) -> tuple[Pointer, Value]:
        """The same place in one of the parts, and that part's sign."""
        return place + (self._offsets + term).load(), (self._signs + term).load().broadcast(elements)

    def summed(self, place: Pointer, loads: _Loads, elements: int, rows_ahead: int) -> list[Value]:
        """The signed sum over the parts of the vector at each (offset, mask) from `place`."""
        sums = [Variable(self.code.zeros(elements)) for _ in loads]
        with self.code.loop(0, self.count) as term:
            source, sign = self.part(term, place, elements)
            for index, (total, (offset, mask)) in enumerate(zip(sums, loads, strict=True)):
                total.value += (source + offset).load(elements, mask) * sign
                if index * elements % LINE_WORDS == 0:
                    (source + offset + self.pitch * rows_ahead).prefetch(2)
        return [total.value for total in sums]


def pack_left(
    layout: Layout, left: Operand, source: Pointer, rows: Value, depth: Value, panels: Pointer
) -> None:
    code, elements, group = left.code, layout.unit.elements, layout.group_depth
    whole = depth // _LEFT_SPAN * _LEFT_SPAN
    with code.loop(0, rows) as row:
        number = row // layout.tile_rows
        panel, row_in_panel = (
            panels + number * layout.left_panel_words(depth),
            row - number * layout.tile_rows,
        )
        packed = (panel + LINE_WORDS).of(I16 if layout.narrow else I32) + row_in_panel * group
        pair_products = Variable(code.zeros(elements))

        def pack(k: Value, masks: Sequence[Value | None]) -> None:
            offsets = range(0, elements * len(masks), elements)
            sums = left.summed(
                source + (row * left.pitch + k), list(zip(offsets, masks, strict=True)), elements, 1
            )
            for offset, vector in zip(offsets, sums, strict=True):
                place = (
                    packed
                    + k * layout.tile_rows
                    + (offset // group * group * layout.tile_rows + offset % group)
                )
                if layout.narrow:
                    place.store(vector.convert("trunc", I16))
                else:
                    place.store(vector)
                    pair_products.value += vector * vector.shuffle([index ^ 1 for index in range(elements)])

        with code.loop(0, whole, _LEFT_SPAN) as k:
            pack(k, [None] * (_LEFT_SPAN // elements))
        with code.loop(whole, depth, group) as k:
            pack(
                k, [code.first_elements(depth - k - offset, elements) for offset in range(0, group, elements)]
            )
        if not layout.narrow:
            (panel + row_in_panel).store(pair_products.value.shuffle(range(0, elements, 2)).reduce("add"))


def pack_right(
    layout: Layout, right: Operand, source: Pointer, depth: Value, columns: Value, panels: Pointer
) -> None:
    code, elements, width = right.code, layout.unit.elements, layout.tile_columns
    offsets = range(0, width, elements)
    places = [*offsets, *(right.pitch + offset for offset in offsets)]
    panel_words = layout.right_panel_words(depth)
    with code.loop(0, columns, width) as column:
        for offset in offsets:
            (panels + column // width * panel_words + offset).store(code.zeros(elements))
    with code.loop(0, layout.groups(depth) * layout.group_depth, 2) as k:
        step = (k // 2 * layout.step_words + 1) * width

        def pack(column: Value, masks: Sequence[Value | None]) -> None:
            loads = list(zip(places, masks, strict=True))
            sums = right.summed(source + (k * right.pitch + column), loads, elements, _PREFETCHED_RIGHT_ROWS)
            panel = panels + column // width * panel_words
            for offset, even, odd in zip(offsets, sums, sums[len(offsets) :], strict=False):
                if layout.narrow:
                    (panel + step + offset).store(even & 0xFFFF | odd << 16)
                else:
                    (panel + step + offset).store(even)
                    (panel + step + (width + offset)).store(odd)
                    (panel + offset).add(even * odd)

        lengths = [columns * (row < depth).convert("zext", I64) for row in (k, k + 1)]
        whole = lengths[1] // width * width
        with code.loop(0, whole, width) as column:
            pack(column, [None] * len(places))
        with code.loop(whole, columns, width) as column:
            pack(
                column,
                [
                    code.first_elements(end - column - offset, elements)
                    for end in lengths
                    for offset in offsets
                ],
            )
