"""What a many-core program adds to a serial one: grids of tiles, tasks, phases and loops around phases.

Here a *tile* is the number `row * COLUMNS + column`, which is also the order in which cores take their turns.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tilewright.spatial.machine import COLUMNS, ROWS, Integers
from tilewright.spatial.program.nodes import Loop, Node

TILES = COLUMNS * ROWS


class Grid(NamedTuple):
    """Member `(p, r)` has the number `p + r * shape[0]`, and lies `p` and `r` steps from the origin."""

    origin: tuple[int, int]
    shape: tuple[int, int] = (1, 1)
    step: tuple[int, int] = (1, 1)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def corner(self) -> tuple[int, int]:
        """The column and row of the last member."""
        (i, j), (nx, ny), (si, sj) = self
        return i + (nx - 1) * si, j + (ny - 1) * sj

    @property
    def numbering(self) -> tuple[int, int, int, int]:
        """The arguments of `member_tiles`. A step that is never taken may be of any size, so it is 0."""
        (i, j), (nx, ny), (si, sj) = self
        return i + j * COLUMNS, nx, si if nx > 1 else 0, sj * COLUMNS if ny > 1 else 0

    def tiles(self) -> Integers:
        return np.asarray(member_tiles(np.arange(self.size), *self.numbering))


def member_tiles(members: Any, first: Any, width: Any, across: Any, up: Any) -> Any:
    r, p = divmod(members, width)
    return first + p * across + r * up


def show_tile(tile: int) -> str:
    return f"({tile % COLUMNS}, {tile // COLUMNS})"


class DistributedRegion(NamedTuple):
    """A region that is distributed block-cyclically: each member of `tiles` in turn takes `block` words."""

    name: str
    words: int
    tiles: Grid
    block: int

    @property
    def dealing(self) -> tuple[int, int]:
        """The block size and the number of tiles, each reduced to what the region's words can fill."""
        block = min(self.block, self.words)
        return block, min(self.tiles.size, -(-self.words // block))

    @property
    def period(self) -> int:
        """Words that lie this far apart share a tile."""
        block, members = self.dealing
        return block * members

    def owners(self, words: Any) -> Any:
        block, members = self.dealing
        return member_tiles(words // block % members, *self.tiles.numbering)

    def words_by_memory(self) -> tuple[Integers, Integers]:
        """Its tiles, word 0's first, and the words in each. Only the check of a placement may use this."""
        block, size = min(self.block, self.words), self.tiles.size
        last = (self.words - 1) // block
        members = np.arange(min(size, last + 1))
        words = ((last - members) // size + 1) * block
        words[last % size] -= -self.words % block
        return member_tiles(members, *self.tiles.numbering), words


class PhaseTask(NamedTuple):
    cores: Grid
    variables: tuple[str, str]
    body: tuple[Node, ...]


class Phase(NamedTuple):
    tasks: tuple[PhaseTask, ...]


class PhaseLoop(NamedTuple):
    variable: str
    start: int
    rounds: int
    body: tuple["ParallelNode", ...]


ParallelNode = Phase | PhaseLoop


def one_core_at_a_time(body: Iterable[ParallelNode]) -> tuple[Node, ...]:
    """The serial body that runs each phase's cores in turn. Without races it computes the same values."""
    nodes = []
    for node in body:
        if isinstance(node, PhaseLoop):
            nodes.append(Loop(node.variable, node.start, node.rounds, one_core_at_a_time(node.body)))
            continue
        for cores, (p, r), inner in node.tasks:
            nodes.append(Loop(r, 0, cores.shape[1], (Loop(p, 0, cores.shape[0], inner),)))
    return tuple(nodes)
