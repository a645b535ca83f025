"""How wide a power in true integers must become, judged from an earlier one.

The bound is from below, so no result that fits is refused. With r for the spectral radius of an n×n matrix,
its Nth power has an element of at least r^N / n. And r^k is at least the mean of the kth power's diagonal in
magnitude, or any element of that diagonal if none of that power's elements is negative.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log2
from typing import Self

import numpy as np

from tilewright.arithmetic.elements import Elements, value_range
from tilewright.arithmetic.systems import MAX_EXACT_BITS
from tilewright.errors import TilewrightError
from tilewright.formats.words import to_integers
from tilewright.store.sparse.tensor import SparseTensor
from tilewright.store.tensors import Tensor

# More than the rounding of the logarithms can add.
_MARGIN = 1e-4
_ADVICE = "Lower `power`, or set a `modulus` (--modulus) in place of `arithmetic`."


class TooWideError(TilewrightError):
    """A power does not fit `arithmetic: exact`."""


@dataclass(frozen=True)
class Growth:
    """`radius_bits` is at most log2 of the spectral radius, where that is over 1."""

    magnitude: int
    radius_bits: float

    @classmethod
    def of(cls, tensor: Tensor | SparseTensor) -> Self:
        """A stack counts as one matrix, with its own along the diagonal."""
        rows, least, greatest, trace, peak = tensor.shape[0], 0, 0, 0, 0
        for values, on_diagonal in _with_diagonals(tensor):
            (low, high), diagonal = value_range(values), to_integers(values[on_diagonal])
            least, greatest = min(least, low), max(greatest, high)
            trace, peak = trace + sum(diagonal), max([peak, *diagonal])
        radius_bits = log2(max(1, peak)) if least == 0 else log2(max(rows, abs(trace))) - log2(rows)
        return cls(max(-least, greatest), radius_bits)

    def check(self, known: int, wanted: int, side: int) -> None:
        """Refuse the power `wanted` if this, the power `known`, shows it to be too wide."""
        limit = f"`arithmetic: exact` takes {MAX_EXACT_BITS:,}"
        if (bits := self.magnitude.bit_length()) > MAX_EXACT_BITS:
            way = f", on the way to {wanted:,}," * (known < wanted)
            raise TooWideError(
                f"The power {known:,}{way} has values of {bits:,} bits, and {limit}. {_ADVICE}"
            )
        least_bits = int((1 - _MARGIN) * self.radius_bits * wanted / known - log2(side)) + 1
        if least_bits > MAX_EXACT_BITS:
            shown_by = "the matrix" if known == 1 else f"the power {known:,}"
            raise TooWideError(
                f"The power {wanted:,} would have values of at least {least_bits:,} bits, as the diagonal of "
                f"{shown_by} shows, and {limit}. {_ADVICE}"
            )


def _with_diagonals(tensor: Tensor | SparseTensor) -> Iterator[tuple[Elements, Elements]]:
    """Runs of values, each with the places in it that lie on a diagonal."""
    side, start = tensor.shape[1], 0
    if isinstance(tensor, SparseTensor):
        yield from ((values, positions % (side + 1) == 0) for positions, values in tensor.runs())
        return
    for piece in tensor.pieces():
        rows = np.arange(start // side, -(-(start + len(piece)) // side))
        places = rows * side + rows % side - start
        yield piece, places[(places >= 0) & (places < len(piece))]
        start += len(piece)
