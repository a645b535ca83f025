"""What a reader is given and what it gives back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError

MAX_ELEMENTS = 1 << 36
# Twice the rows of a spreadsheet, which may save all its empty ones.
MAX_EMPTY_LINES = 1 << 21
PIECE_ELEMENTS = 1 << 18

Pieces = Iterator[NDArray[np.int32]]


@dataclass(frozen=True)
class MatrixSource:
    """A matrix as the config describes it. None leaves a choice to the reader."""

    path: str | None = None
    fill: str | None = None
    shape: Sequence[int] | None = None
    transpose: bool = False
    array: str | None = None
    dtype: str | None = None
    header: bool | None = None
    index: bool | None = None
    skip_rows: int = 0
    delimiter: str | None = None
    decimal: str | None = None

    @property
    def name(self) -> str:
        return self.path or f"the {self.fill} fill"


@dataclass(frozen=True)
class Matrix:
    """`pieces` are consecutive runs of the elements; each is valid until the next is taken."""

    shape: tuple[int, int]
    pieces: Pieces
    column_major: bool = False
    modulo: bool = False
    notes: tuple[str, ...] = ()


def matrix_shape(shape: Sequence[int], name: str) -> tuple[int, int]:
    if len(shape) != 2:
        raise TilewrightError(
            f"{name}: has shape {tuple(shape)}, but a matrix has two dimensions. Reshape it."
        )
    rows, columns = shape
    if rows < 1 or columns < 1:
        raise TilewrightError(f"{name}: is {rows}×{columns}. Give at least one row and one column.")
    if rows * columns > MAX_ELEMENTS:
        raise TilewrightError(f"{name}: is {rows}×{columns}, over the limit of 2^36 elements. Split it.")
    return rows, columns


def check_empty_lines(count: int, name: str) -> None:
    """A small compressed file can hold billions."""
    if count > MAX_EMPTY_LINES:
        raise TilewrightError(f"{name}: has over {MAX_EMPTY_LINES:,} lines with no values. Remove them.")
