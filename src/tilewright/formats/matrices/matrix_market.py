"""Matrix Market files, dense (`array`) and sparse (`coordinate`)."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.cells import CellParser
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import MatrixStream, check_empty_lines, checked_shape, element_place
from tilewright.formats.matrices.sparse import Entries, sparse_stream

# The standard asks for %%MatrixMarket at the very start. Tools and editors stray from that.
_BANNER = re.compile(
    r"%[ \t]?matrixmarket|^[ \t%#]*matrix.?market(?=\s+matrix\s+(?:array|coordinate))",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_LINE_CHARACTERS = 1 << 16
_BLOCK_CHARACTERS = 1 << 15
_FIELDS = ("integer", "unsigned-integer", "real", "double", "pattern")
_MIRROR_SIGNS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}

Indices = NDArray[np.int64]


def is_matrix_market(reading: Reading) -> bool:
    return bool(_BANNER.search(reading.start_text.replace("\r", "\n")))


def read_matrix_market(reading: Reading) -> MatrixStream:
    reader = _Reader(reading)
    return sparse_stream(reading, reading.name, reader.shape, reader.entries(), reader.cells.notes)


class _Reader:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._name, self._line = reading, reading.name, 0
        self._text = reading.closing.enter_context(reading.open_text())
        self.cells = CellParser(reading, ".", list(reading.decode_sample().warnings))
        match self._banner():
            case ["matrix", "array" | "coordinate" as form, field, symmetry] if (
                field in _FIELDS and symmetry in _MIRROR_SIGNS
            ):
                self._sparse, self._mirror_sign = form == "coordinate", _MIRROR_SIGNS[symmetry]
                self._width = (2 if field == "pattern" else 3) if self._sparse else 1
            case _:
                raise self._error(
                    "the Matrix Market banner must name an integer, real or pattern matrix, as in "
                    "`%%MatrixMarket matrix coordinate integer general`. Export it as one."
                )
        rows, columns, *count = self._sizes()
        self.shape = checked_shape((rows, columns), self._name, sparse=True)
        if self._mirror_sign and rows != columns:
            raise self._error("a symmetric matrix must be square. Correct the banner or the size.")
        dense_count = rows * (rows + self._mirror_sign) // 2 if self._mirror_sign else rows * columns
        self._count = count[0] if self._sparse else dense_count
        self._is_upper: bool | None = None

    def entries(self) -> Iterator[Entries]:
        dense_places = self._dense_places()
        for lines, fields in self._blocks():
            if self._sparse:
                rows, columns = self._sparse_places(lines, fields)
            else:
                rows, columns = np.array(list(islice(dense_places, len(lines)))).T
            cells = ["1"] * len(lines) if self._width == 2 else fields[-1]
            values = self.cells.parse(cells, partial(_place, lines, rows, columns))
            yield (rows, columns), self.cells.array(values)
            if sign := self._mirror_sign:
                mirrored = rows != columns
                signed = self.cells.array([sign * value for value in values])
                yield (columns[mirrored], rows[mirrored]), signed[mirrored]

    def _banner(self) -> list[str]:
        while line := self._read_line():
            if banner := _BANNER.search(line):
                return re.findall(r"[-\w]+", line[banner.end() :].lower())
            if line.strip() and line.lstrip()[0] not in "%#":
                raise self._error("stands above the Matrix Market banner. Remove it.")
        return []

    def _sizes(self) -> list[int]:
        while (line := self._read_line()) and not _is_entry(line.split()):
            check_empty_lines(self._line, self._name)
        if len(fields := line.split()) != (3 if self._sparse else 2):
            wanted = "rows, columns and entries" if self._sparse else "rows and columns"
            raise self._error(f"must give the numbers of {wanted}. Correct it.")
        return self._counts(fields, [self._line] * len(fields)).tolist()  # type: ignore[no-any-return]

    def _blocks(self) -> Iterator[tuple[Sequence[int], list[list[str]]]]:
        """Many entries at once: the number of each one's line, and a list for each of their fields."""
        done = 0
        while block := self._text.read(_BLOCK_CHARACTERS):
            first = self._line + 1
            self._line += block.count("\n")
            entries = [line.split() for line in (block + self._read_line()).removesuffix("\n").split("\n")]
            lines = [line for line, fields in enumerate(entries, first) if _is_entry(fields)]
            entries = [entries[line - first] for line in lines]
            surplus = np.arange(done, done + len(lines)) >= self._count
            self._refuse(surplus, lines, "there are more entries than the size line states. Correct one.")
            done += len(lines)
            check_empty_lines(self._line - 2 * done, self._name)
            is_ragged = np.array([len(fields) != self._width for fields in entries])
            self._refuse(is_ragged, lines, f"does not have {self._width} fields. Correct it.")
            if lines:
                yield lines, list(map(list, zip(*entries, strict=True)))
        if done < self._count:
            raise self._error("the file ends before its last entry. Check that it is whole.")

    def _dense_places(self) -> Iterator[tuple[int, int]]:
        for column in range(self.shape[1]):
            top = column + (self._mirror_sign < 0) if self._mirror_sign else 0
            for row in range(top, self.shape[0]):
                yield row, column

    def _sparse_places(self, lines: Sequence[int], fields: list[list[str]]) -> tuple[Indices, Indices]:
        rows, columns = self._counts(fields[0], lines) - 1, self._counts(fields[1], lines) - 1
        outside = (rows < 0) | (rows >= self.shape[0]) | (columns < 0) | (columns >= self.shape[1])
        self._refuse(outside, lines, "the entry lies outside the matrix. Count rows and columns from 1.")
        if self._mirror_sign and (mirrored := rows != columns).any():
            if self._is_upper is None:
                self._is_upper = bool((rows < columns)[mirrored][0])
            crossing = mirrored & ((rows < columns) != self._is_upper)
            self._refuse(crossing, lines, "a symmetric file lists one triangle only. Call it `general`.")
        return rows, columns

    def _counts(self, fields: list[str], lines: Sequence[int]) -> Indices:
        for line, field in zip(lines, fields, strict=True):
            if not (field.isascii() and field.isdigit() and len(field) < 19):
                raise self._error(f"{field[:40]!r} is not a size or position. Correct it.", line)
        return np.array(list(map(int, fields)), np.int64)

    def _read_line(self) -> str:
        self._line += 1
        line = self._text.readline(_MAX_LINE_CHARACTERS)
        if len(line) == _MAX_LINE_CHARACTERS:
            raise self._error(f"the line is over {_MAX_LINE_CHARACTERS} characters long. Shorten it.")
        return line

    def _refuse(self, is_wrong: NDArray[Any], lines: Sequence[int], problem: str) -> None:
        if is_wrong.any():
            raise self._error(problem, lines[int(is_wrong.argmax())])

    def _error(self, problem: str, line: int | None = None) -> TilewrightError:
        return self._reading.line_error(line or self._line, problem)


def _place(lines: Sequence[int], rows: Indices, columns: Indices, index: int) -> str:
    return f"line {lines[index]}: {element_place(rows[index], columns[index])}"


def _is_entry(fields: list[str]) -> bool:
    return bool(fields) and fields[0][0] != "%"
