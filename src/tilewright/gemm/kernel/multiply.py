"""Chooses the code for a product in memory, and shares the work among threads."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.formats.words import to_integers
from tilewright.gemm.kernel.packed import packed_product
from tilewright.gemm.kernel.strassen import MAX_LEVELS, strassen_levels, term_tables
from tilewright.gemm.kernel.streaming import (
    MAX_FEW_COLUMNS,
    MAX_FEW_ROWS,
    few_columns_product,
    few_rows_product,
    magnitude_scan,
)
from tilewright.gemm.kernel.workspace import LINE_WORDS
from tilewright.native.emit import Function
from tilewright.native.threads import Team
from tilewright.native.vectors import VectorUnit, host_unit

# An integer matrix whose rows are contiguous. The distance between rows is free.
Matrix = NDArray[Any]

_NARROW_BITS = 15
_MIN_NARROW_SIDE = 48  # Below this, looking at the values costs more than 16-bit code saves.
_MIN_VOLUME_PER_LANE = 1 << 22
_MIN_CLEARED_PER_LANE = 1 << 19
_TRANSPOSED_WORDS = 1 << 16
_MAX_VOLUME_PER_TASK = 1 << 37  # Native code cannot be interrupted, so a call lasts seconds at most.


class Multiplier:
    """Adds products to matrices, using no memory but one workspace for each lane."""

    def __init__(
        self,
        team: Team,
        workspaces: list[Matrix],
        unit: VectorUnit | None = None,
        *,
        modulus: int | None = None,
    ) -> None:
        self._modulus = modulus
        self._team = team
        self._workspaces = workspaces
        self._unit = unit or host_unit()

    def multiply(self, left: Matrix, right: Matrix, output: Matrix) -> None:
        """output = left·right, modulo 2^32."""
        self.clear(output)
        self.add_product(left, right, output)

    def clear(self, output: Matrix) -> None:
        """In parallel, because fresh memory is slow the first time that it is touched."""
        lanes = max(1, min(self._team.size, output.size // _MIN_CLEARED_PER_LANE))
        self._team.run(
            lambda _, part: output[part].view(np.uint8).fill(0),
            _output_parts(len(output), output.shape[1], lanes),
        )

    def add_product(self, left: Matrix, right: Matrix, output: Matrix) -> None:
        """output += left·right, modulo the modulus, or else wrapping at the width of the output."""
        if self._modulus or not left.dtype == right.dtype == output.dtype == np.int32:
            _add_plainly(left, right, output, self._modulus)
            return
        (rows, depth), columns = left.shape, right.shape[1]
        volume = rows * depth * columns
        lanes = useful_lanes(volume, self._team.size)
        tasks = lanes * -(-volume // (lanes * _MAX_VOLUME_PER_TASK))
        if tasks > 1 and depth > 8 * max(rows, columns) and 4 * output.size <= self._workspaces[0].size:
            self._add_in_slices_of_depth(left, right, output, tasks)
        elif tasks:
            self._team.run(
                lambda lane, part: self._add(
                    left[part[0]], right[:, part[1]], output[part], self._workspaces[lane]
                ),
                _output_parts(rows, columns, tasks),
            )

    def _add_in_slices_of_depth(self, left: Matrix, right: Matrix, output: Matrix, tasks: int) -> None:
        """A small output is summed once for each lane, so that no lane reads what another does."""
        sums = [workspace[-output.size :].reshape(output.shape) for workspace in self._workspaces]
        for partial in sums:
            partial.fill(0)
        self._team.run(
            lambda lane, k: self._add(
                left[:, k], right[k], sums[lane], self._workspaces[lane][: -output.size]
            ),
            _slices(len(right), tasks),
        )
        for partial in sums:
            output += partial

    def _add(self, left: Matrix, right: Matrix, output: Matrix, workspace: Matrix) -> None:
        rows, columns = output.shape
        if not (left.size and right.size):
            return
        if columns <= MAX_FEW_COLUMNS:
            self._add_few_columns(left, right, output, workspace)
        elif rows <= MAX_FEW_ROWS:
            _compiled(few_rows_product, self._unit, rows)(*right.shape, *_locations(left, right, output))
        else:
            self._add_packed(left, right, output, workspace)

    def _add_few_columns(self, left: Matrix, right: Matrix, output: Matrix, workspace: Matrix) -> None:
        depth, columns = right.shape
        product = _compiled(few_columns_product, self._unit, columns)
        step = _TRANSPOSED_WORDS // columns
        for k in range(0, depth, step):
            piece = right[k : k + step]
            transposed = piece.T
            if not transposed.flags.c_contiguous:
                transposed = workspace[: piece.size].reshape(columns, -1)
                transposed[...] = piece.T
            product(len(left), len(piece), *_locations(left[:, k:], transposed, output))

    def _add_packed(self, left: Matrix, right: Matrix, output: Matrix, workspace: Matrix) -> None:
        shape = len(left), len(right), right.shape[1]
        may_be_narrow = self._unit.prefers_pairs and min(output.shape) >= _MIN_NARROW_SIDE
        bits = self._magnitude_bits(left, right) if may_be_narrow else 31
        narrow = bits <= _NARROW_BITS
        # Each level of Strassen's method adds a bit to the packed sums.
        levels = min(strassen_levels(*shape, narrow), _NARROW_BITS - bits if narrow else MAX_LEVELS)
        product = _compiled(packed_product, self._unit, narrow)
        part = [size >> levels for size in shape]
        operands = [(matrix.ctypes.data, _pitch(matrix)) for matrix in (left, right, output)]
        tables = term_tables(levels)
        first_table, scratch = tables.ctypes.data, (workspace.ctypes.data, workspace.size)
        for address in range(first_table, first_table + tables.nbytes, tables.strides[0]):
            terms = [
                (*operand, address + index * tables.strides[1]) for index, operand in enumerate(operands)
            ]
            product(*part, *terms[0], *terms[1], *terms[2], *scratch)
        if levels:  # The rows, depth and columns that did not divide evenly.
            rows, depth, columns = (size << levels for size in part)
            self._add(left[:rows, depth:], right[depth:, :columns], output[:rows, :columns], workspace)
            self._add(left[:rows], right[:, columns:], output[:rows, columns:], workspace)
            self._add(left[rows:], right, output[rows:], workspace)

    def _magnitude_bits(self, *matrices: Matrix) -> int:
        """The least b with every value in [−2^b, 2^b), or some number above 15."""
        bits = np.zeros(1, np.int32)
        for matrix in matrices:
            scan = _compiled(magnitude_scan, self._unit)
            scan(*matrix.shape, _pitch(matrix), matrix.ctypes.data, bits.ctypes.data)
        return int(bits[0]).bit_length()


def _add_plainly(left: Matrix, right: Matrix, output: Matrix, modulus: int | None) -> None:
    a, b, c = (np.array(to_integers(m.ravel()), object).reshape(m.shape) for m in (left, right, output))
    size = output.itemsize
    sums = (c + a @ b) % (modulus or 1 << 8 * size)
    data = b"".join(value.to_bytes(size, "little") for value in sums.flat)
    output[...] = np.frombuffer(data, output.dtype).reshape(output.shape)


def useful_lanes(volume: int, threads: int) -> int:
    """How many of these threads a product of so many multiply-adds can keep busy."""
    return max(1, min(threads, volume // _MIN_VOLUME_PER_LANE))


@cache
def _compiled(generate: Callable[..., Function], unit: VectorUnit, *options: Any) -> Callable[..., None]:
    return unit.load(generate(unit, *options))


def _output_parts(rows: int, columns: int, count: int) -> list[tuple[slice, slice]]:
    """A grid of `count` parts, as square as can be: that repeats the least packing."""
    if count == 1:
        return [(slice(None), slice(None))]
    grids = [(bands, count // bands) for bands in range(count, 0, -1) if count % bands == 0]
    bands, strips = min(grids, key=lambda grid: grid[0] * columns + grid[1] * rows)
    return [(band, strip) for band in _slices(rows, bands) for strip in _slices(columns, strips)]


def _slices(size: int, count: int) -> list[slice]:
    """Nearly equal slices that start on cache lines."""
    cuts = [size * index // count // LINE_WORDS * LINE_WORDS for index in range(count)]
    return [slice(start, stop) for start, stop in pairwise([*cuts, size]) if start < stop]


def _pitch(matrix: Matrix) -> int:
    return matrix.strides[0] // 4


def _locations(*matrices: Matrix) -> list[int]:
    return [*(matrix.ctypes.data for matrix in matrices), *map(_pitch, matrices)]
