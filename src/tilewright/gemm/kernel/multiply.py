"""Adds products to sums in memory, in any number system, and shares the work among threads."""

from itertools import pairwise

import numpy as np

from tilewright.arithmetic.elements import I32
from tilewright.gemm.kernel.kernels import Kernels, host_kernels
from tilewright.gemm.kernel.operands import Factor, Matrix
from tilewright.gemm.kernel.wide import WideProducts
from tilewright.gemm.kernel.workspace import LINE_WORDS
from tilewright.gemm.kernel.wrapping import add_wrapping
from tilewright.native.threads import Team

_MIN_VOLUME_PER_LANE = 1 << 22
_MIN_CLEARED_PER_LANE = 1 << 19
_MAX_VOLUME_PER_TASK = 1 << 37  # Native code cannot be interrupted, so a call lasts seconds at most.
_MAX_STACKED_SIZE = 1 << 15  # Larger matrices of a stack are taken one by one.


class Multiplier:
    """Uses no memory but one int32 workspace for each lane.

    With a `modulus`, operands and sums are its residues. Without one, sums wrap at the width of their type,
    so they are exact in a type that is wide enough.
    """

    def __init__(
        self,
        team: Team,
        workspaces: list[Matrix],
        kernels: Kernels | None = None,
        *,
        modulus: int | None = None,
    ) -> None:
        self._team = team
        self._workspaces = workspaces
        self._kernels = kernels or host_kernels()
        self._modulus = modulus

    def clear(self, sums: Matrix) -> None:
        """Zeroes the sums in parallel, because the first touch of fresh memory is slow."""
        lanes = max(1, min(self._team.size, sums.size // _MIN_CLEARED_PER_LANE))
        self._team.run(lambda _, part: sums[part].view(np.uint8).fill(0), _grid(sums.shape, lanes))

    def add_product(self, left: Matrix, right: Matrix, sums: Matrix) -> None:
        """sums += left·right, for three matrices or three stacks of as many matrices."""
        if left.size and right.size:
            self._share(
                Factor.of(left, self._modulus), Factor.of(right, self._modulus), sums, overwrite=False
            )

    def multiply(self, left: Factor, right: Factor, sums: Matrix, add: bool = False) -> None:
        """Sets sums = left·right, or adds that to them. No matrix may be empty."""
        self._share(left, right, sums, overwrite=not add)

    def _share(self, left: Factor, right: Factor, sums: Matrix, overwrite: bool) -> None:
        depth = left.values.shape[-1]
        lanes = useful_lanes(sums.size * depth, sums.itemsize, self._team.size)
        tasks = lanes * -(-sums.size * depth // (lanes * _MAX_VOLUME_PER_TASK))

        def add_matrices(lane: int, chosen: int | slice) -> None:
            self._add(left.part(chosen), right.part(chosen), sums[chosen], self._workspaces[lane], overwrite)

        def add_block(lane: int, block: tuple[slice, slice]) -> None:
            self._add(
                left.part(block[0]), right.part(..., block[1]), sums[block], self._workspaces[lane], overwrite
            )

        if sums.ndim == 3:
            if max(left.values.size, right.values.size, sums.size) < _MAX_STACKED_SIZE * len(sums):
                self._team.run(add_matrices, _slices(len(sums), tasks, 1))
            elif len(sums) >= 4 * tasks:
                self._team.run(add_matrices, range(len(sums)))
            else:
                for index, matrix in enumerate(sums):
                    self._share(left.part(index), right.part(index), matrix, overwrite)
        elif tasks == 1:
            self._add(left, right, sums, self._workspaces[0], overwrite)
        elif self._wraps(sums) and depth > 8 * max(sums.shape) and 4 * sums.size <= self._workspaces[0].size:
            if overwrite:
                sums.fill(0)
            self._add_in_slices_of_depth(left, right, sums, tasks)
        else:
            self._team.run(add_block, _grid(sums.shape, tasks))

    def _add_in_slices_of_depth(self, left: Factor, right: Factor, sums: Matrix, tasks: int) -> None:
        """Splits K among the lanes, each with its own partial sums, so that no operand is read twice."""
        partial_sums = [workspace[-sums.size :].reshape(sums.shape) for workspace in self._workspaces]
        for partial in partial_sums:
            partial.fill(0)

        def add_slice(lane: int, k: slice) -> None:
            workspace = self._workspaces[lane][: -sums.size]
            self._add(left.part(..., k), right.part(k), partial_sums[lane], workspace, overwrite=False)

        self._team.run(add_slice, _slices(len(right.values), tasks))
        for partial in partial_sums:
            sums += partial

    def _add(self, left: Factor, right: Factor, sums: Matrix, workspace: Matrix, overwrite: bool) -> None:
        if self._wraps(sums):
            add_wrapping(self._kernels, left, right, sums, workspace, overwrite)
        else:
            WideProducts(self._kernels, workspace, self._modulus).add(left, right, sums, overwrite)

    def _wraps(self, sums: Matrix) -> bool:
        return self._modulus is None and sums.dtype == I32


def useful_lanes(volume: int, sum_bytes: int, threads: int) -> int:
    """How many of these threads a product of so many multiply-adds can keep busy."""
    return max(1, min(threads, volume * (sum_bytes // 4) // _MIN_VOLUME_PER_LANE))


def _grid(shape: tuple[int, ...], count: int) -> list[tuple[slice, slice]]:
    """Cuts the shape into `count` parts that are as square as possible, which repeats the least packing."""
    rows, columns = shape[:2]
    grids = [(bands, count // bands) for bands in range(count, 0, -1) if count % bands == 0]
    bands, strips = min(grids, key=lambda grid: grid[0] * columns + grid[1] * rows)
    return [(band, strip) for band in _slices(rows, bands) for strip in _slices(columns, strips)]


def _slices(size: int, count: int, unit: int = LINE_WORDS) -> list[slice]:
    """Nearly equal slices, which start on cache lines unless another `unit` is given."""
    cuts = [size * index // count // unit * unit for index in range(count)]
    return [slice(start, stop) for start, stop in pairwise([*cuts, size]) if start < stop]
