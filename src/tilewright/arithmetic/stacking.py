"""Which matrices a product pairs, by the rules of NumPy's `matmul` for vectors and stacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import prod
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.source import stored_shape

Index = TypeVar("Index", int, NDArray[np.int64])


@dataclass(frozen=True)
class Stacking:
    """`count` products of a `rows` × `depth` matrix and a `depth` × `columns` one.

    `shape` is the result's NumPy shape. The stacks are the operands' leading axes, padded to one length.
    """

    rows: int
    depth: int
    columns: int
    shape: tuple[int, ...]
    left_stack: tuple[int, ...] = ()
    right_stack: tuple[int, ...] = ()

    @classmethod
    def of(cls, left: Sequence[int], right: Sequence[int]) -> Self:
        """From the operands' NumPy shapes. A vector is a row on the left and a column on the right."""
        shapes = f"The left matrix is {worded_shape(left)} and the right is {worded_shape(right)}"
        if not (left and right):
            raise TilewrightError(f"{shapes}. Give vectors, matrices or stacks of matrices.")
        rows, depth = (1, *left)[-2:]
        right_rows, columns = right[-2:] if len(right) > 1 else (right[0], 1)
        if depth != right_rows:
            raise TilewrightError(f"{shapes}: the inner sizes differ. Transpose one if need be.")
        axes = list(zip_longest(left[:-2][::-1], right[:-2][::-1], fillvalue=1))[::-1]
        if any(first != second and 1 not in (first, second) for first, second in axes):
            raise TilewrightError(f"{shapes}: the stacks differ. Make each leading size the same, or 1.")
        stack = [second if first == 1 else first for first, second in axes]
        shape = (*stack, *left[-2:-1], *right[1:][-1:])
        return cls(rows, depth, columns, shape, tuple(a for a, _ in axes), tuple(b for _, b in axes))

    @property
    def stack(self) -> tuple[int, ...]:
        """The result's leading axes."""
        return self.shape[: len(self.left_stack)]

    @property
    def count(self) -> int:
        return prod(self.stack)

    @property
    def stacked_shape(self) -> tuple[int, int]:
        """The result's matrices one below another. Its elements lie as they do in `stored_shape`."""
        return self.count * self.rows, self.columns

    @property
    def stored_shape(self) -> tuple[int, int]:
        return stored_shape(self.shape)

    def left_index(self, index: Index) -> Index:
        """Which left matrix goes into a result matrix, or into each of an array of them."""
        return self._operand_index(self.left_stack, index)

    def right_index(self, index: Index) -> Index:
        return self._operand_index(self.right_stack, index)

    def _operand_index(self, operand_stack: tuple[int, ...], index: Index) -> Index:
        found, stride = index * 0, 1
        for size, own_size in zip(self.stack[::-1], operand_stack[::-1], strict=True):
            found = found + index % own_size * stride
            index, stride = index // size, stride * own_size
        return found


def worded_shape(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) if len(shape) > 1 else f"a vector of {shape[0]}" if shape else "a number"
