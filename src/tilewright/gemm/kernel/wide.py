"""Products whose sums are residues, int64 or wider, put together from int32 planes."""

from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from tilewright.arithmetic.elements import ElementType
from tilewright.gemm.kernel.combining import COMBINE, Combination
from tilewright.gemm.kernel.kernels import Kernels
from tilewright.gemm.kernel.moduli import rounds
from tilewright.gemm.kernel.operands import Matrix, Operand
from tilewright.gemm.kernel.recipes import Demand, Recipe, cheapest_recipe
from tilewright.gemm.kernel.residues import reduce
from tilewright.gemm.kernel.schoolbook import DIGITS, SCHOOLBOOK, schoolbook_planes
from tilewright.gemm.kernel.workspace import LINE_BYTES, LINE_WORDS, USEFUL_WORKSPACE_BYTES
from tilewright.gemm.kernel.wrapping import add_wrapping

# From these magnitudes on, int64 sums are fastest as they are, so there is no need to scan further.
_WRAPS_ANYWAY = 1 << 48


def add_wide(
    kernels: Kernels,
    left: Operand,
    right: Operand,
    sums: Matrix,
    workspace: Matrix,
    modulus: int | None,
    overwrite: bool,
) -> None:
    shape = (1, *left.values.shape)[-3:]
    base = modulus or 1 << 8 * sums.itemsize
    may_wrap_in_int64 = sums.itemsize == 8 and 2**64 % base == 0
    if modulus and left.magnitude * right.magnitude * shape[2] >= 2**31:
        left, right = left.centred(modulus), right.centred(modulus)
    elif not modulus:
        left, right = (each.measured(_WRAPS_ANYWAY if may_wrap_in_int64 else None) for each in (left, right))
    packing_words = min(USEFUL_WORKSPACE_BYTES, workspace.nbytes // 4) // 4
    demand = Demand(
        (shape[0], shape[1], shape[2], sums.shape[-1]),
        greatest_term=_rounded_up(left.magnitude * right.magnitude) if 2**32 % base else 0,
        operand_bits=max(left.bits, right.bits),
        sum_words=-(-sums.itemsize // 8),
        may_wrap_in_int64=may_wrap_in_int64,
        room=workspace.nbytes - 4 * packing_words,
    )
    if recipe := cheapest_recipe(demand):
        if overwrite:
            sums.view(np.uint8).fill(0)
        _Pieces(kernels, recipe, workspace[packing_words:], workspace[:packing_words], modulus).add(
            left, right, sums, demand
        )
        return
    add_wrapping(kernels, left, right, sums.view(np.int64), workspace, overwrite)
    if base < 2**64:
        sums &= base - 1


class _Pieces:
    """Follows a recipe."""

    def __init__(
        self, kernels: Kernels, recipe: Recipe, room: Matrix, packing: Matrix, modulus: int | None
    ) -> None:
        self._kernels, self._recipe, self._packing, self._modulus = kernels, recipe, packing, modulus
        count, rows, _, columns = recipe.piece
        # An odd number of cache lines apart, so that the planes do not compete for the same few.
        pitch = (count * rows * columns // LINE_WORDS + 2 | 1) * LINE_WORDS
        room = room[-room.ctypes.data % LINE_BYTES // 4 :]
        self._planes = room[: recipe.planes * pitch].reshape(recipe.planes, pitch)
        self._rest = room[self._planes.size :]

    def add(self, left: Operand, right: Operand, sums: Matrix, demand: Demand) -> None:
        add_piece = self._add_by_schoolbook if self._recipe.moduli is None else self._add_by_residues
        cuts = (
            [slice(start, start + step) for start in range(0, size, step)]
            for size, step in zip(demand.shape, self._recipe.piece, strict=True)
        )
        for matrices, rows, k, columns in product(*cuts):
            stack = (matrices,) if sums.ndim == 3 else ()
            add_piece(left.part(*stack, rows, k), right.part(*stack, k, columns), sums[*stack, rows, columns])

    def _add_by_schoolbook(self, left: Operand, right: Operand, sums: Matrix) -> None:
        scratch = self._rest[: DIGITS * sums.size]
        schoolbook_planes(self._kernels.get(SCHOOLBOOK), left, right, scratch, self._planes)
        _digits(sums.dtype, self._modulus).add(self._kernels.get(COMBINE), self._planes, sums)

    def _add_by_residues(self, left: Operand, right: Operand, sums: Matrix) -> None:
        kernels, recipe, halves = self._kernels, self._recipe, self._rest.view(np.int16)
        self._fill_plane(0, left, right, sums.shape)
        for each in rounds(recipe.moduli, max(1, recipe.planes - 1), sums.dtype, self._modulus):
            for plane, (modulus, factor) in enumerate(each.moduli, 1):
                # The left residues come first, since they overrun into the place of the right ones.
                a = reduce(
                    kernels, left, modulus, factor, halves[: left.values.size].reshape(left.values.shape)
                )
                place = halves[left.values.size :][: right.values.size].reshape(right.values.shape)
                self._fill_plane(plane, a, reduce(kernels, right, modulus, 1, place), sums.shape)
            each.combination.add(kernels.get(COMBINE), self._planes, sums)

    def _fill_plane(self, index: int, left: Operand, right: Operand, shape: tuple[int, ...]) -> None:
        plane = self._planes[index, : prod(shape)].reshape(shape)
        add_wrapping(self._kernels, left, right, plane, self._packing, overwrite=True)


@lru_cache(4)
def _digits(dtype: ElementType, modulus: int | None) -> Combination:
    mix = [1] + [0] * (DIGITS - 1)
    return Combination.of(mix, [1 << 32 * digit for digit in range(DIGITS)], dtype, modulus)


def _rounded_up(bound: int) -> int:
    """To four leading bits, so that like operands share a recipe."""
    dropped = max(0, bound.bit_length() - 4)
    return -(-bound >> dropped) << dropped
