"""What a reader is given and what it gives back. Importing this loads no NumPy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.errors import TilewrightError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MAX_ELEMENTS = 1 << 42
# An entry's position is an int64.
MAX_SPARSE_ELEMENTS = 1 << 62
# Twice the rows of a spreadsheet, which may save all its empty ones.
MAX_EMPTY_LINES = 1 << 21

Shape = tuple[int, ...]
# Consecutive runs of elements, each valid until the next is taken.
Pieces = Iterator["NDArray[Any]"]
# Some entries of a sparse matrix: their row-major positions as int64, and their values.
Run = tuple["NDArray[Any]", "NDArray[Any]"]


@dataclass(frozen=True)
class MatrixSource:
    """A matrix as the config describes it. None leaves a choice to the reader.

    One that `stays_sparse` is taken by its entries, so it may have a far larger shape.
    """

    path: str | None = None
    fill: str | None = None
    shape: Sequence[int] | None = None
    transpose: bool = False
    array: str | None = None
    format: str | None = None
    dtype: str | None = None
    header: bool | None = None
    index: bool | None = None
    skip_rows: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    words_per_line: int = 1
    missing: int | None = None
    stays_sparse: bool = False

    @property
    def name(self) -> str:
        return self.path or f"the {self.fill} fill"


@dataclass(frozen=True)
class Expected:
    """The result that a claim stands for. It settles what a file without a header leaves open."""

    shape: Shape
    dtype: "np.dtype[Any]"
    has_residues: bool = False  # Their words are unsigned, which a wide dtype cannot say.


@dataclass(frozen=True)
class Areas:
    """A matrix that can be read a rectangle at a time, in the orientation in which it lies in its file.

    The source's matrix `is_transposed` from that. `read` takes rows and columns, and validates the values.
    `dtype` is the file's, and `chunk` is what the file decodes at a time. Where each row costs a request,
    `hold` fetches a wider rectangle, which serves the reads within it.
    """

    shape: tuple[int, int]
    is_transposed: bool
    dtype: "np.dtype[Any]"
    read: Callable[[range, range], "NDArray[Any]"]
    chunk: tuple[int, int] = (1, 1)
    hold: Callable[[range, range], None] | None = None


@dataclass(frozen=True)
class MatrixStream:
    """A vector, a matrix or a stack of matrices in row-major order.

    `notes` are warnings for the user, complete once the last piece has been taken. Words that do not
    state their type have an `other_dtype`, under which they would have other values. `word` is the file's own
    integer type, such as int8. A claim with `undefined` words has 0 in their places, and these pieces have 1.
    A sparse file's `entries`, validated and in order, may be taken in place of the pieces.
    """

    array_shape: Shape
    pieces: Pieces
    notes: Sequence[str] = ()
    other_dtype: str | None = None
    word: str | None = None
    undefined: Pieces | None = None
    areas: Areas | None = None
    entries: Iterator[Run] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return stored_shape(self.array_shape)


def is_zarr_folder(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def plink_companions(path: Path) -> list[Path]:
    """The files that give a `.bed` file its samples and its variants. They may not exist."""
    return [path.with_suffix(suffix) for suffix in (".fam", ".bim")] if path.suffix.lower() == ".bed" else []


def stored_shape(shape: Sequence[int]) -> tuple[int, int]:
    """A stack is its matrices one below another, and a vector is one row."""
    return prod(shape[:-1]), prod(shape[-1:])


def transposed(shape: Sequence[int]) -> Shape:
    """With the last two axes swapped. A vector stays as it is."""
    return (*shape[:-2], *reversed(shape[-2:]))


def checked_shape(shape: Sequence[int], name: str, sparse: bool = False) -> Shape:
    sides = "×".join(map(str, shape))
    if min(shape, default=1) < 1:
        raise TilewrightError(f"{name}: has the shape {sides}. Give at least one row and one column.")
    if prod(shape) > (most := MAX_SPARSE_ELEMENTS if sparse else MAX_ELEMENTS):
        raise TilewrightError(
            f"{name}: is {sides}, over the limit of 2^{most.bit_length() - 1} elements. Split it."
        )
    return tuple(map(int, shape))


def element_place(*position: int) -> str:
    match position:
        case ():
            return "its only value"
        case (index,):
            return f"element {index} (counted from 0)"
    *stack, row, column = position
    matrix = f"matrix {', '.join(map(str, stack))}, " if stack else ""
    return f"{matrix}row {row}, column {column} (counted from 0)"


def check_empty_lines(count: int, name: str) -> None:
    """A small compressed file can hold billions."""
    if count > MAX_EMPTY_LINES:
        raise TilewrightError(f"{name}: has over {MAX_EMPTY_LINES:,} lines with no values. Remove them.")
