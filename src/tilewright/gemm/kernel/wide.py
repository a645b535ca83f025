"""Products whose sums are residues, int64 or wider, put together from int32 planes."""

from functools import lru_cache
from itertools import product

import numpy as np

from tilewright.arithmetic.elements import ElementType
from tilewright.gemm.kernel.combining import COMBINE, Combination
from tilewright.gemm.kernel.kernels import Kernels
from tilewright.gemm.kernel.moduli import moduli_batches
from tilewright.gemm.kernel.operands import Factor, Matrix, stack_shape
from tilewright.gemm.kernel.recipes import Recipe, WideProblem, cheapest_recipe
from tilewright.gemm.kernel.residues import reduce
from tilewright.gemm.kernel.schoolbook import (
    DIGITS,
    DOT_PRODUCTS,
    SCHOOLBOOK,
    schoolbook_planes,
    suits_dot_products,
)
from tilewright.gemm.kernel.stacks import is_stack_of_small
from tilewright.gemm.kernel.workspace import LINE_BYTES, LINE_WORDS, USEFUL_WORKSPACE_BYTES
from tilewright.gemm.kernel.wrapping import add_wrapping

# From these magnitudes on, int64 sums are fastest as they are, so there is no need to scan further.
_INT64_FASTEST_FROM = 1 << 48


class WideProducts:
    """Adds products in one lane's workspace, of which the first part is for packing."""

    def __init__(self, kernels: Kernels, workspace: Matrix, modulus: int | None) -> None:
        self._kernels, self._workspace, self._modulus = kernels, workspace, modulus
        words = min(USEFUL_WORKSPACE_BYTES, workspace.nbytes // 4) // LINE_BYTES * LINE_WORDS
        self._packing, self._room = workspace[:words], workspace[words:]

    def add(self, left: Factor, right: Factor, sums: Matrix, overwrite: bool) -> None:
        count, rows, depth = stack_shape(left.values)
        shape, base = (count, rows, depth, sums.shape[-1]), self._modulus or 1 << 8 * sums.itemsize
        may_wrap_in_int64 = sums.itemsize == 8 and 2**64 % base == 0
        if base == 2**64 and may_wrap_in_int64 and is_stack_of_small(left, right, sums):
            add_wrapping(self._kernels, left, right, sums.view(np.int64), self._workspace, overwrite)
            return
        is_thin = suits_dot_products(depth, shape[3])
        if not self._modulus:
            enough = _INT64_FASTEST_FROM if may_wrap_in_int64 else None
            left, right = left.measured(enough), right.measured(enough)
        elif left.magnitude * right.magnitude * depth >= 2**31:
            # Looking at the values of a thin product would take nearly as long as multiplying them.
            left = left if is_thin and left.values.itemsize <= 8 else left.centred(base)
            right = right.centred(base)
        by_dots = (
            is_thin
            and not left.modulus
            and right.bits <= 64
            and (left.bits <= 64 or left.values.itemsize == 8)
        )
        greatest_term = _rounded_up(left.magnitude * right.magnitude) if 2**32 % base else 0
        bits, words = max(left.bits, right.bits), -(-sums.itemsize // 8)
        recipe = cheapest_recipe(
            WideProblem(shape, greatest_term, bits, words, may_wrap_in_int64, self._room.nbytes, by_dots)
        )
        if recipe is None:
            add_wrapping(self._kernels, left, right, sums.view(np.int64), self._workspace, overwrite)
            if base < 2**64:
                sums &= base - 1
            return
        if overwrite:
            sums.view(np.uint8).fill(0)
        for matrices, band, k, strip in product(*map(_cut, shape, recipe.piece)):
            stack = (matrices,) if sums.ndim == 3 else ()
            self._add_piece(
                recipe,
                by_dots,
                left.part(*stack, band, k),
                right.part(*stack, k, strip),
                sums[*stack, band, strip],
            )

    def _add_piece(self, recipe: Recipe, by_dots: bool, left: Factor, right: Factor, sums: Matrix) -> None:
        kernels, size = self._kernels, sums.size
        # Planes an odd number of cache lines apart do not compete for the same few. Those of a stack must
        # adjoin, to be one longer stack.
        pitch = size if sums.ndim == 3 else (size // LINE_WORDS + 1 | 1) * LINE_WORDS
        planes = self._room[: recipe.planes * pitch].reshape(-1, pitch)[:, :size]
        rest, combine = self._room[recipe.planes * pitch :], kernels.get(COMBINE)
        if recipe.moduli is None:
            schoolbook_planes(
                kernels.get(DOT_PRODUCTS if by_dots else SCHOOLBOOK), left, right, rest[: planes.size], planes
            )
            _digits(sums.dtype, self._modulus).add(combine, planes, sums)
            return
        add_wrapping(kernels, left, right, planes[0].reshape(sums.shape), self._packing, overwrite=True)
        for each in moduli_batches(recipe.moduli, max(1, recipe.planes - 1), sums.dtype, self._modulus):
            if each.left:
                a = reduce(kernels, left, each.left, rest.view(np.int16))
                b = reduce(kernels, right, each.right, rest.view(np.int16)[a.values.size :])
                stack = planes[1 : 1 + len(each.left)].reshape(-1, *sums.shape[-2:])
                add_wrapping(kernels, a, b, stack, self._packing, overwrite=True)
            each.combination.add(combine, planes, sums)


def _cut(size: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, size, step)]


@lru_cache(4)
def _digits(dtype: ElementType, modulus: int | None) -> Combination:
    mix = [1] + [0] * (DIGITS - 1)
    return Combination.of(mix, [1 << 32 * digit for digit in range(DIGITS)], dtype, modulus)


def _rounded_up(bound: int) -> int:
    """Rounds up to four leading bits, so that similar operands share a cached recipe."""
    dropped = max(0, bound.bit_length() - 4)
    return -(-bound >> dropped) << dropped
