"""Directed operands, for two faults that real data seldom shows: a narrow accumulator, and another rounding.

Of every four rows of the left matrix, two hold only the least and the greatest value, and meet the same in
the right matrix, so that their sums are as large as can be. The other two take a few terms, whose right
factors are chosen to put each sum on a tie in rounding, or just short of one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from tilewright.arithmetic.elements import I64, Elements
from tilewright.arithmetic.layer import Layer, Parameter
from tilewright.arithmetic.stacking import Stacking
from tilewright.formats.words import Word

_PIECE_ELEMENTS = 1 << 14
_MOST_TIES = 8  # For each column.
_ASSUMED_SHIFTS = 12  # Without a scale, the columns' ties are those of dividing by 2, 4, 8 and so on.


@dataclass(frozen=True)
class Corners:
    stacking: Stacking
    layer: Layer
    left: Word
    right: Word

    def pieces(self, side: str) -> Iterator[Elements]:
        """The elements of the `left` or the `right` operand, in row-major order."""
        stacking = self.stacking
        stack, height, width, at = {
            "left": (stacking.left_stack, stacking.rows, stacking.depth, self._left_at),
            "right": (stacking.right_stack, stacking.depth, stacking.columns, self._right_at),
        }[side]
        size = prod(stack) * height * width
        for start in range(0, size, _PIECE_ELEMENTS):
            yield at(*np.divmod(np.arange(start, min(size, start + _PIECE_ELEMENTS)), width))

    @property
    def _terms(self) -> int:
        """How many go into a tie: one for the units, and the others for multiples of `_step`."""
        return max(2, self.stacking.depth // (4 * _MOST_TIES))

    @property
    def _ties(self) -> int:
        """They take the first terms, and leave at least half to the extremes."""
        return min(_MOST_TIES, self.stacking.depth // (2 * self._terms))

    @property
    def _step(self) -> int:
        """A large left factor that every row can have, whatever its zero point."""
        (least, greatest), zeros = self.left.limits, _clipped(self.layer.left_zero, self.left).values
        step = max(greatest - int(zeros.max()), least - int(zeros.min()), key=abs) or 1
        return int(np.clip(step, 1 - 2**self.right.bits, 2**self.right.bits - 1))

    def _left_at(self, rows: Elements, k: Elements) -> Elements:
        (least, greatest), (group, kind) = self.left.limits, np.divmod(rows % self.stacking.rows, 4)
        # Later rows turn to the other extreme on the way, so that their sums differ and some come back.
        is_turned = 16 * k >= self.stacking.depth * np.array([16, 14, 8, 12, 15, 10, 13, 11])[group % 8]
        extremes = np.where((kind == 0) != is_turned, least, greatest)
        tie, term = np.divmod(k, self._terms)
        factors = np.where(term, self._step, np.sign(self._step)) * (
            tie == (2 * group + kind % 2) % max(1, self._ties)
        )
        zeros = _clipped(self.layer.left_zero, self.left).at(rows)
        return np.where(kind < 2, extremes, (zeros + factors).clip(least, greatest))

    def _right_at(self, rows: Elements, columns: Elements) -> Elements:
        (least, greatest), (matrices, k) = self.right.limits, np.divmod(rows, self.stacking.depth)
        zeros, (tie, term) = (
            _clipped(self.layer.right_zero, self.right).at(columns, matrices),
            np.divmod(k, self._terms),
        )
        wanted = self._tie(tie, columns, matrices) * np.sign(self._step)
        # The units lie in the middle of their range, and the multiples are shared out among the other terms.
        step, shares = abs(self._step), self._terms - 1
        multiples = (wanted + zeros - (least + greatest + 1) // 2 + step // 2) // step
        digits = np.where(term, (multiples + term - 1) // shares, wanted - step * multiples)
        # The first two columns are extremes throughout, if there are others.
        is_extreme = (tie >= self._ties) | ((columns < 2) & (self.stacking.columns > 2))
        return np.where(
            is_extreme, np.where(columns % 2, greatest, least), (zeros + digits).clip(least, greatest)
        )

    def _tie(self, tie: Elements, columns: Elements, matrices: Elements) -> Elements:
        """A sum, less its bias, that scales to a half near the bias and within the clamp."""
        matrices = matrices * (self.stacking.right_stack == self.stacking.stack)
        bias = self.layer.bias.at(columns, matrices).astype(float)
        scale, least, greatest = 0.5 ** (1 + columns % _ASSUMED_SHIFTS), -np.inf, np.inf
        if how := self.layer.requantize:
            scale = how.scale.at(columns, matrices).clip(2.0**-32)
            least, greatest = (limit - how.zero_point.at(columns, matrices) for limit in how.limits)
        centre = np.clip(np.rint(bias * scale), least + _MOST_TIES // 2, greatest - _MOST_TIES // 2)
        # Halves on both sides of it in turn. Every other sum stays short of an exact tie.
        exact = (centre + (tie // 2 + 0.5) * (-1) ** tie) / scale
        sums = np.where((tie // 2 + columns) % 2, np.trunc(exact), np.sign(exact) * (np.ceil(abs(exact)) - 1))
        return np.asarray((sums - bias).clip(-(2.0**53), 2.0**53), I64)


def _clipped(zeros: Parameter, word: Word) -> Parameter:
    return Parameter(zeros.values.astype(I64).clip(*word.limits))
