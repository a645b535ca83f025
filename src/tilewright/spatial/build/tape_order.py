"""The order in which a lowered product's matrices lie on its tapes, as its metadata states it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.spatial.program.model import Program

_VERSION = "tilewright.product-tape/1"
_RULE = (
    "Each matrix is transposed if it says so, then cut into blocks of the given rows and columns, smaller at "
    "the far edges. Blocks follow each other row by row, and so do the words of a block."
)
_CHUNK_WORDS = 1 << 15


@dataclass(frozen=True)
class Section:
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

    def pair(self, matrix: NDArray[Any], tape: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Views of the same elements in the matrix and on its stretch of tape, a few bands at a time."""
        if not self.words:
            return
        matrix = matrix.T if self.transposed else matrix
        rows, columns = matrix.shape
        height = min(self.block[0], rows)
        width = columns if height == 1 else min(self.block[1], columns)
        whole_rows, whole_columns = rows - rows % height, columns - columns % width
        # A few dozen rows at least, so that a transposition uses whole cache lines.
        step = height * -(-max(32, _CHUNK_WORDS // columns) // height)
        edges = sorted({*range(0, whole_rows, step), whole_rows, rows})
        for top, bottom in pairwise(edges):
            tall = min(height, bottom - top)
            bands = tape[top * columns : bottom * columns].reshape(-1, tall * columns)
            for left, right, wide in ((0, whole_columns, width), (whole_columns, columns, columns % width)):
                if wide:
                    blocks = matrix[top:bottom, left:right].reshape(len(bands), tall, -1, wide).swapaxes(1, 2)
                    yield blocks, bands[:, left * tall : right * tall].reshape(blocks.shape)


def describe_tapes(first: Section, second: Section, output: Section) -> dict[str, Any]:
    """The `tape` member of a lowered product's metadata."""
    return {
        "format": _VERSION,
        "rule": _RULE,
        "input": [first.document(), second.document()],
        "output": output.document(),
    }


def product_tape(program: Program, left: NDArray[np.int32], right: NDArray[np.int32]) -> NDArray[np.uint32]:
    """The input tape of a lowered product, given its operands."""
    inputs, _ = _read_sections(program)
    operands = {"left": left, "right": right}
    for section in inputs:
        if (shape := operands[section.matrix].shape) != section.shape:
            raise TilewrightError(
                f"{program.name}: takes a {section.matrix} matrix of {section.shape[0]}×{section.shape[1]}, "
                f"not {'×'.join(map(str, shape))}. Give the operands that it was lowered for."
            )
    tape = np.empty(program.input_words, np.int32)
    for section, stretch in zip(inputs, np.split(tape, [inputs[0].words]), strict=True):
        for elements, words in section.pair(operands[section.matrix], stretch):
            # Gathering in the source's own order first keeps a transposition within the cache.
            np.copyto(words, elements.copy("K") if section.transposed else elements, casting="safe")
    return tape.view(np.uint32)


def product_from_output(program: Program, words: NDArray[np.uint32]) -> NDArray[np.int32]:
    """The M×N product in the words that a lowered product sent."""
    _, section = _read_sections(program)
    if words.shape != (section.words,):
        raise TilewrightError(
            f"{program.name}: sends {section.words:,} words, not {words.size:,}. Give its whole output."
        )
    product = np.empty(section.shape, np.int32)
    for elements, sent in section.pair(product, words.view(np.int32)):
        elements[...] = sent
    return product


def _read_sections(program: Program) -> tuple[list[Section], Section]:
    unknown = TilewrightError(
        f"{program.name}, metadata.tape: does not state the tape order of a lowered product. "
        "Give the program.json.gz or placed.json.gz of a product job."
    )

    def read(entry: Any) -> Section:
        match entry:
            case {
                "matrix": str(matrix),
                "shape": [int(rows), int(columns)],
                "transposed": bool(transposed),
                "block": [int(height), int(width)],
            } if min(rows, columns, height - 1, width - 1) >= 0:
                return Section(matrix, (int(rows), int(columns)), transposed, (int(height), int(width)))
        raise unknown

    match program.metadata:
        case {"tape": {"format": version, "input": [first, second], "output": result}} if version == _VERSION:
            inputs, output = [read(first), read(second)], read(result)
            sizes = (inputs[0].words + inputs[1].words, output.words)
            named = {section.matrix for section in inputs} == {"left", "right"}
            if named and sizes == (program.input_words, program.output_words):
                return inputs, output
    raise unknown
