"""Generates the inner loops: the product of the left block and one right panel, a register tile at a time."""

from collections.abc import Callable

from tilewright.gemm.kernel.methods import TileLayout
from tilewright.gemm.kernel.packing import Depth, LeftBlock
from tilewright.gemm.kernel.workspace import LINE_BYTES
from tilewright.native.emit import I8, IRValue, Pointer, Variable

# For each row and vector of a tile, its partial sums.
_Tile = list[list[list[Variable]]]


def multiply_panel(
    layout: TileLayout,
    left: LeftBlock,
    panel: Pointer,
    depth: Depth,
    sums: Pointer,
    pitch: int,
    before_tile: Callable[[], None],
) -> None:
    """One slab of the panel stays in the level-1 cache while all tiles of rows pass by."""
    code, elements = panel.address.function, layout.elements
    left_words, right_words = layout.group_words * layout.tile_rows, layout.group_words * layout.tile_columns
    offsets, tiles = range(0, layout.tile_columns, elements), layout.tiles(left.rows)
    zeros = code.zeros(elements, layout.word)
    tile = [
        [[Variable(zeros) for _ in range(layout.partial_sums)] for _ in offsets]
        for _ in range(layout.tile_rows)
    ]
    with code.loop(0, depth.groups, depth.slab_groups) as first, code.loop(0, tiles) as number:
        top, groups = number * layout.tile_rows, (depth.groups - first).min(depth.slab_groups)
        places = [
            [sums + ((top + row) * pitch + offset) for offset in offsets] for row in range(layout.tile_rows)
        ]
        with code.when(first >= 1):
            _start(layout, tile, [[place.load(elements) for place in row] for row in places])
        with code.when(first < 1):
            terms = [[zeros] * len(offsets)] * layout.tile_rows
            if layout.has_terms:
                rows = [
                    (left.terms + (top + row)).load().broadcast(elements) for row in range(layout.tile_rows)
                ]
                terms = [[row + (panel + offset).load(elements) for offset in offsets] for row in rows]
            _start(layout, tile, terms)

        before_tile()
        slab = panel + (first * right_words + layout.tile_columns)
        slab_bytes, group_bytes = groups * (right_words * layout.word_bytes), right_words * layout.word_bytes
        # Each tile asks for another cache line of each group in the next slab.
        next_slab = slab.of(I8) + (slab_bytes + (number * LINE_BYTES).min(group_bytes - LINE_BYTES))
        words = Variable((left.words + (first * tiles + number * groups) * left_words).address)
        with code.loop(0, slab_bytes, group_bytes) as done:
            (next_slab + done).prefetch(2)
            _advance(layout, tile, Pointer(words.value, layout.word), (slab.of(I8) + done).of(layout.word))
            words.value = (Pointer(words.value, layout.word) + left_words).address
        for row_places, row_sums in zip(places, tile, strict=True):
            for place, partial_sums in zip(row_places, row_sums, strict=True):
                place.store(layout.total([each.value for each in partial_sums]))


def _start(layout: TileLayout, tile: _Tile, totals: list[list[IRValue]]) -> None:
    for row_sums, row_totals in zip(tile, totals, strict=True):
        for partial_sums, total in zip(row_sums, row_totals, strict=True):
            for variable, value in zip(partial_sums, layout.starting_from(total), strict=True):
                variable.value = value


def _advance(layout: TileLayout, tile: _Tile, left: Pointer, right: Pointer) -> None:
    """Adds one group of products to the tile."""
    elements = layout.elements
    for start in range(0, layout.group_words, layout.step_words):
        words = range(start, start + layout.step_words)
        columns = [
            [(right + (word * layout.tile_columns + offset)).load(elements) for word in words]
            for offset in range(0, layout.tile_columns, elements)
        ]
        for row, row_sums in enumerate(tile):
            factors = [
                (left + (row * layout.group_words + word)).load().broadcast(elements) for word in words
            ]
            for column, partial_sums in zip(columns, row_sums, strict=True):
                advanced = layout.advance([each.value for each in partial_sums], factors, column)
                for variable, value in zip(partial_sums, advanced, strict=True):
                    variable.value = _pinned(value, layout.unit.register_class)


def _pinned(total: IRValue, register: str | None) -> IRValue:
    """Empty assembly, which keeps LLVM from regrouping the unrolled sums and running out of registers."""
    assembly = f'call {total.type} asm sideeffect "", "={register},0"({total})'
    return total.function.value(total.type, assembly) if register else total
