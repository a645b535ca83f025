"""The floor plan that many-core products and learners share, and the phases that move data across it.

From the bottom up: the *images* of the tapes, in which each word lies above its port; a *store* for what is
read again and again; and the *team* of cores. In a team's bodies, `p` and `r` are a core's place in the team.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import lcm

from tilewright.spatial.build.loops import moved, substitute
from tilewright.spatial.machine import COLUMNS, PORTS, TILE_CELLS
from tilewright.spatial.parallel.nodes import (
    DistributedRegion,
    Grid,
    ParallelNode,
    Phase,
    PhaseLoop,
    PhaseTask,
)
from tilewright.spatial.program.nodes import (
    Instruction,
    Node,
    Operand,
    assign,
    at,
    map_operands,
    receive,
    repeat,
    send,
)

INPUT, OUTPUT = "input", "output"
# With fewer turns between barriers, cores wait long for the one with the farthest words.
_LEAST_TURNS = 500


def divide_up(whole: int, parts: int) -> int:
    return -(-whole // parts)


def _tiles_for(sizes: Sequence[int]) -> int:
    """A region that is distributed word by word may put one word more than its even share on a tile."""
    return divide_up(sum(sizes), TILE_CELLS - len(sizes))


@dataclass(frozen=True)
class TapeImages:
    input_words: int
    output_words: int

    @property
    def rows(self) -> int:
        return divide_up(_tiles_for([self.input_words, self.output_words]), PORTS)

    @property
    def middle(self) -> int:
        """The column in the middle of the ports in use."""
        return min(PORTS, max(self.input_words, self.output_words)) // 2

    @property
    def regions(self) -> list[DistributedRegion]:
        tiles = Grid((0, 0), (PORTS, self.rows))
        return [
            DistributedRegion(INPUT, self.input_words, tiles, 1),
            DistributedRegion(OUTPUT, self.output_words, tiles, 1),
        ]

    def period_with(self, store: Grid) -> int:
        """The number of words after which an image and the store both return to the same tile."""
        return lcm(PORTS * self.rows, store.size)

    def receive(self) -> Iterator[ParallelNode]:
        return self._pass_ports(at(INPUT, p=1), self.input_words, receive)

    def send(self) -> Iterator[ParallelNode]:
        return self._pass_ports(at(OUTPUT, p=1), self.output_words, send)

    def _pass_ports(
        self, word: Operand, words: int, move: Callable[[Operand], Instruction]
    ) -> Iterator[ParallelNode]:
        """Each phase moves one word per port. That keeps the tape's order, so an execution can stream it."""

        def phases(first: Operand, count: int) -> tuple[Phase, ...]:
            tasks = (
                PhaseTask(Grid((0, row), (min(PORTS, count - k), 1)), ("p", "r"), (move(moved(first, k)),))
                for row, k in enumerate(range(0, count, PORTS))
            )
            return tuple(Phase((task,)) for task in tasks)

        layers, rest = divmod(words, layer := PORTS * self.rows)
        if layers:
            yield PhaseLoop("layer", 0, layers, phases(moved(word, layer=layer), layer))
        yield from phases(moved(word, layers * layer), rest)


def centred(middle: int, bottom: int, width: int, height: int) -> Grid:
    return Grid((max(0, min(middle - width // 2, COLUMNS - width)), bottom), (width, height))


def store_tiles(images: TapeImages, sizes: Sequence[int]) -> Grid:
    """The store's tiles. The grid is wider than high, so that it is near a core above its middle.

    A width that divides the number of ports makes the routes between the image and the store repeat soon.
    """
    tiles = _tiles_for(sizes)
    widths = (width for width in range(1, PORTS) if PORTS % width == 0 and 2 * width**2 >= 3 * tiles)
    width = min(tiles, next(widths, PORTS))
    return centred(images.middle, images.rows, width, divide_up(tiles, width))


@dataclass(frozen=True)
class CoreTeam:
    """`private` has the words of one core's copy of each region. An operand names the core's own copy."""

    cores: Grid
    private: Mapping[str, int]

    @property
    def columns(self) -> range:
        return range(self.cores.shape[0])

    @property
    def rows(self) -> range:
        return range(self.cores.shape[1])

    def region(self, name: str) -> DistributedRegion:
        return DistributedRegion(name, self.private[name] * self.cores.size, self.cores, self.private[name])

    def of_neighbour(self, operand: Operand, across: int, up: int) -> Operand:
        return moved(operand, self.private[operand.region] * (across + up * len(self.columns)))

    def phase(self, parts: Iterable[tuple[range, range, Sequence[Node]]]) -> Phase:
        """Each part is some of the team's columns, some of its rows, and what the cores there do."""
        return Phase(tuple(self._task(*part) for part in parts if all(part)))

    def all_do(self, *body: Node) -> Phase:
        return self.phase([(self.columns, self.rows, body)])

    def clear(self, names: Iterable[str]) -> list[Node]:
        return [repeat("init", self.private[name], assign(at(name, init=1), 0)) for name in names]

    def share(self, count: int, period: int, *body: Node) -> Iterator[ParallelNode]:
        """A loop over `w` whose iterations are dealt to the cores in turn.

        Its routes repeat after `period` iterations. Laps of whole periods take the same time, so one is
        timed.
        """
        lap = period * divide_up(_LEAST_TURNS * self.cores.size, period)
        laps, rest = divmod(count, lap)
        if laps:
            yield PhaseLoop("lap", 0, laps, tuple(self._deal(lap, substitute(body, "w", 0, lap=lap, w=1))))
        yield from self._deal(rest, substitute(body, "w", laps * lap, w=1))

    def _deal(self, count: int, body: Sequence[Node]) -> Iterator[Phase]:
        width, size = len(self.columns), self.cores.size
        whole, rest = divmod(count, size)
        if whole:
            yield self.all_do(repeat("turn", whole, *substitute(body, "w", 0, turn=size, r=width, p=1)))
        if rest:
            last = substitute(body, "w", whole * size, r=width, p=1)
            rows, columns = divmod(rest, width)
            yield self.phase(
                [(self.columns, range(rows), last), (range(columns), range(rows, rows + 1), last)]
            )

    def _task(self, columns: range, rows: range, body: Sequence[Node]) -> PhaseTask:
        def bind(operand: Operand) -> Operand:
            words = self.private.get(operand.region, 0)
            operand = moved(operand, p=words, r=words * len(self.columns))
            p, r = (dict(operand.coefficients).get(variable, 0) for variable in "pr")
            # The task numbers its cores from 0, and a lone core needs no coefficient.
            first = p * columns.start + r * rows.start
            return moved(operand, first, p=-p if len(columns) == 1 else 0, r=-r if len(rows) == 1 else 0)

        left, bottom = self.cores.origin
        cores = Grid((left + columns.start, bottom + rows.start), (len(columns), len(rows)))
        return PhaseTask(cores, ("p", "r"), map_operands(body, bind))
