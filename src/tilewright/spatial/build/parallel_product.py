"""A wrapping int32 matrix product on many cores.

Each core of a rectangular team sums one block of the result, a slice of `k` at a time. The cores of a row
need the same panel of the left operand, and those of a column the same panel of the right. Each fetches only
its own piece of a panel. The pieces then pass from neighbour to neighbour, so each further copy crosses one
link.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict, astuple, dataclass
from typing import NamedTuple

from tilewright.spatial.build.floor import (
    INPUT,
    OUTPUT,
    CoreTeam,
    TapeImages,
    centred,
    divide_up,
    store_tiles,
)
from tilewright.spatial.build.loops import add_products, block_loops, moved
from tilewright.spatial.build.lower import TooLargeError
from tilewright.spatial.build.parallel_blocking import ParallelBlocking, choose_parallel_blocking
from tilewright.spatial.build.tape_order import TapeSection, describe_tapes
from tilewright.spatial.machine import CAPACITY_WORDS
from tilewright.spatial.parallel.model import ParallelProgram, make_parallel_program
from tilewright.spatial.parallel.nodes import DistributedRegion, ParallelNode, Phase, PhaseLoop
from tilewright.spatial.parallel.place import hottest_first
from tilewright.spatial.program.model import I32_WRAP
from tilewright.spatial.program.nodes import Node, Operand, assign, at, compute, repeat

_TERM, _SUM = at("scratch", 0), at("scratch", 1)


class _Group(NamedTuple):
    """Rows or columns of the team whose blocks have this size."""

    cores: range
    size: int


def lower_parallel(m: int, k: int, n: int, cores: int) -> ParallelProgram:
    """An m×k by k×n product on at most so many cores. Its metadata states the tape order."""
    words = m * k + k * n + m * n
    if not min(m, k, n):
        raise TooLargeError("The product is empty, so there is no work to share between cores.")
    if words > CAPACITY_WORDS or (blocking := choose_parallel_blocking(m, k, n, cores)) is None:
        raise TooLargeError(
            f"On many cores the product needs {words:,} words for its operands and its result, and a row of "
            f"tiles to work in. The chip has {CAPACITY_WORDS:,}."
        )
    return lower_parallel_with(blocking, m, k, n)


def lower_parallel_with(blocking: ParallelBlocking, m: int, k: int, n: int) -> ParallelProgram:
    """As `lower_parallel`, with a given blocking."""
    schedule = _ParallelProductWriter(blocking, m, k, n)
    tapes = describe_tapes(
        TapeSection("left", (m, k), False, (blocking.rows, blocking.depth)),
        TapeSection("right", (k, n), True, (blocking.columns, blocking.depth)),
        TapeSection("product", (m, n), False, (blocking.rows, blocking.columns)),
    )
    metadata = {"algorithm": "many-core matrix product", "blocking": asdict(blocking), "tape": tapes}
    tape, name = (m * k + k * n, m * n), f"the {m}×{k}×{n} product"
    return hottest_first(
        make_parallel_program(I32_WRAP, schedule.regions, schedule.body(), metadata, tape=tape, name=name)
    )


@dataclass(frozen=True)
class _BlockedMatrix:
    """The left operand, or the right one transposed: `extent` rows, in blocks of `side`.

    Its blocks are dealt to `lines` rows or columns of the team, and the `sharers` of a line need the same
    one.
    """

    name: str
    start: Operand
    extent: int
    side: int
    lines: int
    sharers: int

    @property
    def is_left(self) -> bool:
        return self.name == "left"

    @property
    def variables(self) -> tuple[str, str, str]:
        """The variables of its passes, of a core's line, and of a core's place in that line."""
        return ("band", "r", "p") if self.is_left else ("strip", "p", "r")

    def first_row(self, words: int) -> dict[str, int]:
        """The coefficients that reach a core's block, in rows of so many words."""
        passes, line, _ = self.variables
        return {passes: self.lines * self.side * words, line: self.side * words}

    def part(self, lines: range, places: range, *body: Node) -> tuple[range, range, tuple[Node, ...]]:
        return (places, lines, body) if self.is_left else (lines, places, body)

    def passes(self, body: Callable[[list[_Group]], Iterator[ParallelNode]]) -> Iterator[ParallelNode]:
        def groups(rows: int) -> list[_Group]:
            whole, rest = divmod(rows, self.side)
            found = _Group(range(whole), self.side), _Group(range(whole, whole + 1), rest)
            return [group for group in found if group.cores and group.size]

        return block_loops(
            PhaseLoop, self.variables[0], self.extent, self.lines * self.side, lambda rows: body(groups(rows))
        )


class _ParallelProductWriter:
    """`band`, `strip` and `slice` count the team's passes along m, n and k."""

    def __init__(self, blocking: ParallelBlocking, m: int, k: int, n: int) -> None:
        across, up, rows, depth, columns, _ = astuple(blocking)
        self._k, self._depth = k, depth
        self._images = images = TapeImages(m * k + k * n, m * n)
        # By its name in the store: an operand's place in the input, and its words.
        reread = {"stored_left": (0, m * k)} if n > across * columns else {}
        reread |= {"stored_right": (m * k, k * n)} if m > up * rows else {}
        self._stored = reread if blocking.stored else {}
        left, right = (
            at(name) if name in self._stored else at(INPUT, start)
            for name, start in (("stored_left", 0), ("stored_right", m * k))
        )
        self._left = _BlockedMatrix("left", left, m, rows, up, across)
        self._right = _BlockedMatrix("right", right, n, columns, across, up)
        private = {"scratch": 2, "sums": rows * columns}
        for operand in (self._left, self._right):
            private[operand.name] = divide_up(operand.side * depth, operand.sharers) * operand.sharers
        self.regions, bottom = images.regions, images.rows
        if self._stored:
            self._store = store = store_tiles(images, [words for _, words in self._stored.values()])
            self.regions += [
                DistributedRegion(name, words, store, 1) for name, (_, words) in self._stored.items()
            ]
            bottom += store.shape[1]
        self._team = CoreTeam(centred(images.middle, bottom, across, up), private)
        self.regions += map(self._team.region, private)

    def body(self) -> Iterator[ParallelNode]:
        yield from self._images.receive()
        yield self._team.all_do(*self._team.clear(["scratch", "left", "right"]))
        for name, (start, words) in self._stored.items():
            move = compute("copy", at(name, w=1), at(INPUT, start, w=1))
            yield from self._team.share(words, self._images.period_with(self._store), move)
        yield from self._left.passes(
            lambda rows: self._right.passes(lambda columns: self._pass(rows, columns))
        )
        yield from self._images.send()

    def _pass(self, rows: list[_Group], columns: list[_Group]) -> Iterator[ParallelNode]:
        def on_blocks(body: Callable[[int, int], Node]) -> Phase:
            return self._team.phase(
                (across, up, [body(tall, wide)]) for up, tall in rows for across, wide in columns
            )

        def add_slice(depth: int) -> Iterator[ParallelNode]:
            yield from self._distribute(self._left, rows, depth)
            yield from self._distribute(self._right, columns, depth)
            yield on_blocks(lambda tall, wide: _multiply(tall, depth, wide))

        def deliver(tall: int, wide: int) -> Node:
            block = at(OUTPUT, w=1, **self._left.first_row(self._right.extent), **self._right.first_row(tall))
            return repeat("w", tall * wide, compute("copy", block, at("sums", w=1)))

        yield on_blocks(lambda tall, wide: repeat("w", tall * wide, assign(at("sums", w=1), 0)))
        yield from block_loops(PhaseLoop, "slice", self._k, self._depth, add_slice)
        yield on_blocks(deliver)

    def _distribute(self, operand: _BlockedMatrix, groups: list[_Group], depth: int) -> Iterator[Phase]:
        """A core's piece is every `sharers`-th word, so that all fetch from near and far ports alike."""
        sharers, place = operand.sharers, operand.variables[2]
        piece = at(operand.name, w=sharers, **{place: 1})
        fetches = []
        for lines, size in groups:
            panel = moved(operand.start, slice=size * self._depth, **operand.first_row(self._k))
            fetch = compute("copy", piece, moved(panel, **dict(piece.coefficients)))
            whole, rest = divmod(size * depth, sharers)
            shares = ((range(rest), whole + 1), (range(rest, sharers), whole))
            fetches += [
                operand.part(lines, places, repeat("w", count, fetch)) for places, count in shares if count
            ]
        yield self._team.phase(fetches)
        lines, words = range(groups[-1].cores.stop), divide_up(groups[0].size * depth, sharers)
        for distance in range(1, sharers):
            for toward, places in ((-1, range(distance, sharers)), (1, range(sharers - distance))):
                passed = moved(piece, toward * distance)
                source = self._team.of_neighbour(passed, *((toward, 0) if operand.is_left else (0, toward)))
                yield self._team.phase(
                    [operand.part(lines, places, repeat("w", words, compute("copy", passed, source)))]
                )


def _multiply(rows: int, depth: int, columns: int) -> Node:
    total = at("sums", i=columns, j=1)
    multiply = compute("mul", _TERM, at("left", i=depth, k=1), at("right", j=depth, k=1))
    return repeat("i", rows, repeat("j", columns, *add_products("k", depth, multiply, total, _SUM, total)))
