"""The order in which a lowered product's matrices lie on its tapes, as its metadata states it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.spatial.program.model import Program
from tilewright.spatial.run.pieces import WordReader, Words

_VERSION = "tilewright.product-tape/1"
_RULE = (
    "Each matrix is transposed if it says so, then cut into blocks of the given rows and columns, smaller at "
    "the far edges. Blocks follow each other row by row, and so do the words of a block."
)
_PIECE_WORDS = 1 << 18


@dataclass(frozen=True)
class TapeSection:
    """One matrix on a tape. `shape` is the matrix's own, and `block` applies after any transposition."""

    matrix: str
    shape: tuple[int, int]
    transposed: bool
    block: tuple[int, int]

    @property
    def words(self) -> int:
        return self.shape[0] * self.shape[1]

    def document(self) -> dict[str, Any]:
        return vars(self) | {"shape": list(self.shape), "block": list(self.block)}

    def views(self, matrix: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """Small views of the matrix, whose elements are this section's words in tape order."""
        if not self.words:
            return
        matrix = matrix.T if self.transposed else matrix
        rows, columns = matrix.shape
        height, width = min(self.block[0], rows), min(self.block[1], columns)
        if height == 1 or width == columns:
            height = width = 1
        # Whole bands at a time where they are short and have no ragged block.
        bands = max(1, _PIECE_WORDS // (height * columns)) if columns % width == 0 else 1
        for top, bottom in _stretches(rows, height, bands):
            tall = min(height, bottom - top)
            for left, right in _stretches(columns, width, max(1, _PIECE_WORDS // (tall * width))):
                shape = ((bottom - top) // tall, tall, -1, min(width, right - left))
                yield matrix[top:bottom, left:right].reshape(shape).swapaxes(1, 2)


def _stretches(extent: int, size: int, blocks: int) -> Iterator[tuple[int, int]]:
    """The (start, end) of each run of up to `blocks` whole blocks, and then of the ragged block."""
    whole = extent - extent % size
    return pairwise(sorted({*range(0, whole, size * blocks), whole, extent}))


def describe_tapes(first: TapeSection, second: TapeSection, output: TapeSection) -> dict[str, Any]:
    """The `tape` member of a lowered product's metadata."""
    return {
        "format": _VERSION,
        "rule": _RULE,
        "input": [first.document(), second.document()],
        "output": output.document(),
    }


def tape_pieces(program: Program, load: Callable[[str], NDArray[np.int32]]) -> Iterator[Words]:
    """The input tape of a lowered product. It holds one operand at a time, as `load` gives it by name."""
    inputs, _ = _read_sections(program)
    for section in inputs:
        yield from _pieces_of(section, load(section.matrix), program.name)


def _pieces_of(section: TapeSection, matrix: NDArray[np.int32], name: str) -> Iterator[Words]:
    if matrix.shape != section.shape:
        raise TilewrightError(
            f"{name}: takes a {section.matrix} matrix of {section.shape[0]}×{section.shape[1]}, "
            f"not {'×'.join(map(str, matrix.shape))}. Give the operands that it was lowered for."
        )
    for view in section.views(matrix):
        # Gathering in the source's own order first keeps a transposition within the cache.
        yield view.astype(np.int32, "K", casting="safe").ravel().view(np.uint32)


def product_tape(program: Program, left: NDArray[np.int32], right: NDArray[np.int32]) -> Words:
    """The whole input tape of a lowered product, given its operands."""
    pieces = tape_pieces(program, {"left": left, "right": right}.__getitem__)
    return WordReader(pieces).take(program.input_words + 1)


def is_product(program: Program, output: Iterable[Words], product: NDArray[np.int32]) -> bool:
    """Whether the output of a lowered product, in pieces, is this matrix."""
    _, section = _read_sections(program)
    sent = WordReader(output)
    return product.shape == section.shape and all(
        np.array_equal(sent.take(view.size).view(np.int32), view.ravel()) for view in section.views(product)
    )


def _read_sections(program: Program) -> tuple[list[TapeSection], TapeSection]:
    unknown = TilewrightError(
        f"{program.name}, metadata.tape: does not state the tape order of a lowered product. "
        "Give the program.json.gz or placed.json.gz of a product job."
    )

    def read(entry: Any) -> TapeSection:
        match entry:
            case {
                "matrix": str(matrix),
                "shape": [int(rows), int(columns)],
                "transposed": bool(transposed),
                "block": [int(height), int(width)],
            } if min(rows, columns, height - 1, width - 1) >= 0:
                return TapeSection(matrix, (int(rows), int(columns)), transposed, (int(height), int(width)))
        raise unknown

    match program.metadata:
        case {"tape": {"format": version, "input": [first, second], "output": result}} if version == _VERSION:
            inputs, output = [read(first), read(second)], read(result)
            sizes = (inputs[0].words + inputs[1].words, output.words)
            named = {section.matrix for section in inputs} == {"left", "right"}
            if named and sizes == (program.input_words, program.output_words):
                return inputs, output
    raise unknown
