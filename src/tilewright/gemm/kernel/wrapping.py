"""Chooses the code for a product whose sums are int32 or int64 and wrap. All others are built on these."""

from tilewright.gemm.kernel.kernels import Call, Kernels
from tilewright.gemm.kernel.methods import BYTES, LONG_WORDS, PAIRS, SMALL_PAIRS, WORDS, Method
from tilewright.gemm.kernel.operands import Factor, Matrix
from tilewright.gemm.kernel.packed import PACKED, add_packed
from tilewright.gemm.kernel.stacks import add_small_matrices, is_stack_of_small
from tilewright.gemm.kernel.strassen import part_tables, strassen_levels
from tilewright.gemm.kernel.streaming import MAX_FEW_COLUMNS, MAX_FEW_ROWS, add_skinny

# Smaller products are not worth compiling another kernel for.
_MIN_SKINNY_SIZE, _MIN_NARROW_VOLUME = 1 << 15, 1 << 17
# Below these, looking at the values costs more than narrow ones would save.
_MIN_SCANNED_SIDE, _MIN_SCANNED_VOLUME = 48, 1 << 21
_MAX_NARROW_MAGNITUDE = 1 << 15


def add_wrapping(
    kernels: Kernels, left: Factor, right: Factor, sums: Matrix, workspace: Matrix, overwrite: bool = False
) -> None:
    """No matrix may be empty. With `overwrite`, the sums count as zero, and need no clearing."""
    if _is_skinny(left, right):
        if overwrite:
            sums.fill(0)
        add_skinny(kernels, left.values, right.values, sums, workspace)
        return
    if is_stack_of_small(left, right, sums):
        add_small_matrices(kernels, left.values, right.values, sums, overwrite)
        return
    shape = *left.values.shape[-2:], sums.shape[-1]
    volume = sums.size * shape[1]
    if sums.itemsize == 8 or volume < _MIN_NARROW_VOLUME:
        method = LONG_WORDS if sums.itemsize == 8 else WORDS
        call = kernels.get(PACKED, method)
    else:
        if volume >= _MIN_SCANNED_VOLUME and min(shape[0], shape[2]) >= _MIN_SCANNED_SIDE:
            left = left.measured(_MAX_NARROW_MAGNITUDE)
            right = right.measured(_MAX_NARROW_MAGNITUDE) if left.bits <= 16 else right
        method, call = _fastest_method(kernels, left, right)
    levels = strassen_levels(*shape, method.strassen_weight)
    if levels:  # Each level adds a bit to the packed values.
        levels = 0 if method is BYTES else min(levels, method.spare_bits(max(left.bits, right.bits)))
    add_packed(call, method, left, right, sums, workspace, part_tables(levels, overwrite))
    if levels:
        # What remains of the sizes that did not divide evenly.
        rows, depth, columns = (size >> levels << levels for size in shape)
        for band, k, strip, is_new in (
            (slice(rows), slice(depth, None), slice(columns), False),
            (slice(rows), slice(None), slice(columns, None), overwrite),
            (slice(rows, None), slice(None), slice(None), overwrite),
        ):
            a, b = left.part(..., band, k), right.part(..., k, strip)
            if a.values.size and b.values.size:
                add_wrapping(kernels, a, b, sums[..., band, strip], workspace, is_new)


def _is_skinny(left: Factor, right: Factor) -> bool:
    """Whether the skinny kernels apply. They take only plain matrices of machine integers."""
    a, b = left.values, right.values
    return (
        a.ndim == 2
        and (b.shape[1] <= MAX_FEW_COLUMNS or len(a) <= MAX_FEW_ROWS)
        and max(a.size, b.size) >= _MIN_SKINNY_SIZE
        and not (left.modulus or right.modulus)
        and max(a.itemsize, b.itemsize) <= 8
    )


def _fastest_method(kernels: Kernels, left: Factor, right: Factor) -> tuple[Method, Call]:
    """The method for int32 sums. Any 256 consecutive values fit bytes, since packing shifts them."""
    if (bits := max(left.bits, right.bits)) <= 16:
        spread = max(left.greatest - left.least, right.greatest - right.least)
        for method in (BYTES, SMALL_PAIRS, PAIRS):
            fits = spread < 256 if method is BYTES else method.spare_bits(bits) >= 0
            if fits and (call := kernels.find(PACKED, method)):
                return method, call
    return WORDS, kernels.get(PACKED, WORDS)
