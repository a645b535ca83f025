"""A wrapping int32 matrix product as a spatial program.

The smaller operand is received first and stays on the chip. When that is the left one, the program computes
the transposed product, so the code below always streams an m×k operand past a resident one, kept as n×k.
"""

from dataclasses import asdict, dataclass

from tilewright.errors import TilewrightError
from tilewright.spatial.build.blocking import Blocking, choose_blocking, region_loads
from tilewright.spatial.build.loops import add_products, block_loops, moved
from tilewright.spatial.build.tape_order import TapeSection, describe_tapes
from tilewright.spatial.machine import CAPACITY_WORDS
from tilewright.spatial.program.model import I32_WRAP, MAX_INSTRUCTIONS, SerialProgram, make_program
from tilewright.spatial.program.nodes import (
    Loop,
    Node,
    Operand,
    Region,
    assign,
    at,
    compute,
    receive,
    repeat,
    send,
)

_TERM, _SUM = at("scratch", 0), at("scratch", 1)
# Two instructions a multiply-add, with its share of clearing, staging and tape, never come to more.
_MOST_INSTRUCTIONS_PER_TERM = 8


class TooLargeError(TilewrightError):
    """The chip cannot hold the product. The message is the reason."""


def lower_product(m: int, k: int, n: int) -> SerialProgram:
    """The blocked program for an m×k by k×n product. Its metadata states the order of its tapes."""
    product = _ProductShape.of(m, k, n)
    if 0 in (m, k, n):
        return naive_product(m, k, n)
    blocking = choose_blocking(product.m, k, product.n)
    if blocking is None:
        raise product.too_large()
    return lower_with(blocking, m, k, n)


def lower_with(blocking: Blocking, m: int, k: int, n: int) -> SerialProgram:
    """As `lower_product`, with a given blocking."""
    product = _ProductShape.of(m, k, n)
    loads = {name: load for name, load in region_loads(product.m, k, product.n, blocking).items() if load[0]}
    hottest_first = sorted(loads, key=lambda name: -loads[name][1] / loads[name][0])
    regions = [Region(name, loads[name][0]) for name in hottest_first]
    body = _SerialProductWriter(product, blocking).body()
    depth = k if blocking.schedule == "band" else blocking.depth
    tapes = product.tapes((blocking.rows, depth), (blocking.rows, blocking.columns))
    metadata = {"algorithm": "blocked matrix product", "blocking": asdict(blocking), "tape": tapes}
    return make_program(I32_WRAP, regions, body, metadata, name=product.name)


def naive_product(m: int, k: int, n: int) -> SerialProgram:
    """The plain triple loop, with the same operand resident and the other streamed a row at a time."""
    product = _ProductShape.of(m, k, n)
    regions = [Region("scratch", 2), Region("streamed", max(k, 1)), Region("resident", max(k * product.n, 1))]
    if sum(region.words for region in regions) > CAPACITY_WORDS:
        raise product.too_large()
    multiply = compute("mul", _TERM, at("streamed", k=1), at("resident", j=k, k=1))
    dot = repeat("k", k, multiply, compute("add", _SUM, _SUM, _TERM))
    row = (
        repeat("k", k, receive(at("streamed", k=1))),
        repeat("j", product.n, assign(_SUM, 0), dot, send(_SUM)),
    )
    body = [product.load_resident(), repeat("i", product.m, *row)]
    metadata = {"algorithm": "plain matrix product", "tape": product.tapes((1, k), (1, product.n))}
    return make_program(I32_WRAP, regions, body, metadata, name=product.name)


@dataclass(frozen=True)
class _ProductShape:
    m: int
    k: int
    n: int
    transposed: bool
    name: str

    @staticmethod
    def of(m: int, k: int, n: int) -> "_ProductShape":
        product = _ProductShape(max(m, n), k, min(m, n), m < n, f"the {m}×{k}×{n} product")
        if min(m, k, n) < 0:
            raise TilewrightError(f"{product.name}: has a negative size. Check the shapes.")
        if product.k * product.n > CAPACITY_WORDS:
            raise product.too_large()
        if _MOST_INSTRUCTIONS_PER_TERM * max(m, 1) * max(k, 1) * max(n, 1) > MAX_INSTRUCTIONS:
            raise TooLargeError("The product has 2^57 multiply-adds or more, too many for one program.")
        return product

    def too_large(self) -> TooLargeError:
        return TooLargeError(
            f"The product needs {self.k * self.n:,} words for its smaller operand and room to work in, "
            f"and the chip has {CAPACITY_WORDS:,}."
        )

    def load_resident(self) -> Loop:
        return repeat("load", self.k * self.n, receive(at("resident", load=1)))

    def tapes(self, streamed_block: tuple[int, int], output_block: tuple[int, int]) -> dict[str, object]:
        def section(
            matrix: str, rows: int, columns: int, transposed: bool, block: tuple[int, int]
        ) -> TapeSection:
            shape = (columns, rows) if transposed else (rows, columns)
            return TapeSection(matrix, shape, transposed, (max(block[0], 1), max(block[1], 1)))

        resident, streamed = ("left", "right") if self.transposed else ("right", "left")
        return describe_tapes(
            section(resident, self.n, self.k, resident == "right", (1, self.k)),
            section(streamed, self.m, self.k, streamed == "right", streamed_block),
            section("product", self.m, self.n, self.transposed, output_block),
        )


def _dot(total: Operand, left: Operand, right: Operand, depth: int) -> list[Node]:
    """Add the dot product of the rows that start at two operands to `total`."""
    multiply = compute("mul", _TERM, moved(left, k=1), moved(right, k=1))
    return add_products("k", depth, multiply, total, _SUM, total)


def _copy_row(destination: Operand, source: Operand, depth: int) -> Loop:
    return repeat("k", depth, compute("copy", moved(destination, k=1), moved(source, k=1)))


class _SerialProductWriter:
    """`band`, `slice` and `strip` count blocks along m, k and n, and `i`, `k` and `j` the words in one."""

    def __init__(self, product: _ProductShape, blocking: Blocking) -> None:
        self._product = product
        self._blocking = blocking
        self._sum = at("sums", i=blocking.columns, j=1) if blocking.rows * blocking.columns > 1 else _SUM

    def body(self) -> list[Node]:
        bands = block_loops(Loop, "band", self._product.m, self._blocking.rows, self._band)
        return [self._product.load_resident(), *bands]

    def _band(self, rows: int) -> list[Node]:
        k, n = self._product.k, self._product.n
        if self._blocking.schedule == "sums":
            return self._strip(rows, n)
        strips = block_loops(
            Loop, "strip", n, self._blocking.columns, lambda columns: self._strip(rows, columns)
        )
        return [repeat("load", rows * k, receive(at("streamed", load=1))), *strips]

    def _strip(self, rows: int, columns: int) -> list[Node]:
        step = self._slice_of_band if self._blocking.schedule == "band" else self._slice_of_tape
        return [
            repeat("i", rows, repeat("j", columns, assign(self._sum, 0))),
            *block_loops(
                Loop, "slice", self._product.k, self._blocking.depth, lambda depth: step(rows, depth, columns)
            ),
            repeat("i", rows, repeat("j", columns, send(self._sum))),
        ]

    def _slice_of_band(self, rows: int, depth: int, columns: int) -> list[Node]:
        k, blocking = self._product.k, self._blocking
        block = at("resident", strip=blocking.columns * k, slice=blocking.depth, j=k)
        staging: list[Node] = []
        if blocking.stage_block:
            source, block = block, at("block", j=blocking.depth)
            staging = [repeat("j", columns, _copy_row(block, source, depth))]
        vector = at("streamed", slice=blocking.depth, i=k)
        return [*staging, repeat("i", rows, *self._vector_by_block(vector, block, "j", columns, depth))]

    def _slice_of_tape(self, rows: int, depth: int, columns: int) -> list[Node]:
        block = at("streamed", i=self._blocking.depth)
        vector = at("resident", slice=self._blocking.depth, j=self._product.k)
        return [
            repeat("i", rows, repeat("k", depth, receive(moved(block, k=1)))),
            repeat("j", columns, *self._vector_by_block(vector, block, "i", rows, depth)),
        ]

    def _vector_by_block(
        self, vector: Operand, block: Operand, row: str, rows: int, depth: int
    ) -> list[Node]:
        staging: list[Node] = []
        if self._blocking.stage_vector:
            staging, vector = [_copy_row(at("vector"), vector, depth)], at("vector")
        return [*staging, repeat(row, rows, *_dot(self._sum, vector, block, depth))]
