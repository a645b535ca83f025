"""The operands of a sparse product as gemm and the check read them: the left in order, the right by rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tilewright.arithmetic.elements import I64, Elements, ElementType, is_wide, narrowest_type
from tilewright.arithmetic.systems import NumberSystem
from tilewright.formats.matrices.sorting import group_starts
from tilewright.formats.matrices.source import Run
from tilewright.formats.matrices.sparse_export import column_indices, row_pointers
from tilewright.formats.units import MIB
from tilewright.store.sparse.lookup import Lookup
from tilewright.store.sparse.tensor import SparseTensor

BLOCK_TERMS = 1 << 20

_USUAL_BLOCKS = 256  # A longer product has longer blocks, up to this many times.
_LANE_BYTES = 32 * MIB
_HELD_SHARE_OF_BUDGET = 5
_SORTING_SHARE_OF_LANE = 16
_CACHED_TERMS = 1 << 16


def terms_at_once(lane_bytes: int, dtype: ElementType) -> int:
    """Whose sums need that type. Wide ones are Python's integers."""
    each = 384 + 6 * dtype.itemsize if is_wide(dtype) else 128
    return max(1, min(_CACHED_TERMS, lane_bytes // (2 * each)))


def sorting_room(lane_bytes: int) -> int:
    return lane_bytes // _SORTING_SHARE_OF_LANE


class RightRows:
    """A matrix's entries by their number in row-major order, and the numbers in each row."""

    def __init__(
        self,
        shape: tuple[int, int],
        dtype: ElementType,
        count: int,
        runs: Callable[[], Iterable[Run]],
        room: int,
        scratch: Path | None,
    ) -> None:
        """Each call of `runs` gives all the entries in order. Beyond the `room`, they go to `scratch`."""
        rows, self._width = self.shape = shape
        index = narrowest_type(0, max(count, *shape))
        # A pointer for each row must not cost far more than the entries.
        self.has_pointers = rows <= 4 * count + 1024
        size = count * (index.itemsize + dtype.itemsize)
        self.is_held = size + (index.itemsize * rows if self.has_pointers else 8 * count) <= room
        folder = None if self.is_held else scratch
        self.values = Lookup((values for _, values in runs()), count, dtype, folder)
        self.columns = Lookup(column_indices(self._width, runs()), count, index, folder)
        if self.has_pointers:
            self.starts = Lookup(row_pointers(shape, runs()), rows + 1, index, folder)
        else:
            self.starts = Lookup((positions for positions, _ in runs()), count, I64, folder)

    def spans(self, rows: Elements) -> tuple[Elements, Elements]:
        """The number of each row's first entry, and how many it has."""
        starts, stops = (
            self.starts.take(each).astype(I64)
            if self.has_pointers
            else self.starts.search(each * self._width)
            for each in (rows, rows + 1)
        )
        return starts, stops - starts


class Survey(NamedTuple):
    """`blocks` are ranges of rows with about equal work. `longest_row` counts entries of the left operand."""

    blocks: list[range]
    terms: int
    longest_row: int


@dataclass(frozen=True)
class Factors:
    """`shape` is M, K and N. A vector's positions are the same as a row and as a column."""

    left: SparseTensor
    right: SparseTensor
    shape: tuple[int, int, int]
    system: NumberSystem
    memory: int
    threads: int

    @property
    def scratch(self) -> Path:
        return self.left.store.directory

    @property
    def max_lanes(self) -> int:
        return max(1, self.memory // _LANE_BYTES)

    @property
    def lanes(self) -> int:
        return min(self.threads, self.max_lanes)

    @property
    def held_bytes(self) -> int:
        """The room for a table that all lanes look things up in. There may be two."""
        return self.memory // _HELD_SHARE_OF_BUDGET

    @property
    def lane_bytes(self) -> int:
        """Half is for the terms in hand, and the rest for segments and sorting."""
        return (self.memory - 2 * self.held_bytes) // self.lanes

    @cached_property
    def right_rows(self) -> RightRows:
        right = self.right
        return RightRows(self.shape[1:], right.dtype, right.count, right.runs, self.held_bytes, self.scratch)

    def left_span(self, rows: range) -> range:
        return range(rows.start * self.shape[1], rows.stop * self.shape[1])

    @cached_property
    def survey(self) -> Survey:
        """It depends on where the entries lie, and on nothing else."""
        cuts, work, longest, last_row, last_length = {0}, 0, 0, -1, 0
        for positions, _ in self.left.runs():
            rows, inner = np.divmod(positions, self.shape[1])
            done = work + np.cumsum(self.right_rows.spans(inner)[1] + 1)
            cuts.update((rows[np.diff(done // BLOCK_TERMS, prepend=work // BLOCK_TERMS) > 0] + 1).tolist())
            lengths = np.diff(group_starts(rows), append=len(rows))
            lengths[0] += last_length * (rows[0] == last_row)
            work, last_row, last_length = int(done[-1]), rows[-1], lengths[-1]
            longest = max(longest, int(lengths.max()))
        starts = sorted(cuts - {self.shape[0]})
        starts = starts[:: max(1, min(_USUAL_BLOCKS, len(starts) // _USUAL_BLOCKS))]
        blocks = [range(*each) for each in pairwise([*starts, self.shape[0]])]
        return Survey(blocks, work - self.left.count, longest)
