"""PLINK's `.bed` files: how many copies each sample has of each variant's first allele."""

import io
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.compression import open_plain
from tilewright.formats.matrices.dense import dense_stream, with_areas, with_file_areas
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.source import (
    Areas,
    MatrixStream,
    Pieces,
    Shape,
    checked_shape,
    plink_companions,
)
from tilewright.formats.matrices.validation import Place, Validator
from tilewright.formats.npy import ArrayHeader

_MAGIC = b"\x6c\x1b"
# The byte after the magic. Only PLINK's first releases wrote one sample after another.
_BY_SAMPLE, _BY_VARIANT = b"\0", b"\1"
_MISSING = -1
# The four genotypes of each byte, from its low bits up.
_CODES = np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3
_UNEVEN = "it has genotypes after those of the last sample; check that the .fam file is its own"


def is_bed(reading: Reading) -> bool:
    """So few bytes can start raw values by chance."""
    is_named = reading.suffix in (".bed", ".pgen")
    return reading.start.startswith(_MAGIC) and (is_named or not reading.may_be_raw)


def read_bed(reading: Reading) -> MatrixStream:
    name, missing = reading.name, reading.source.missing
    file = reading.closing.enter_context(open_plain(reading.path))
    start, companions = file.read(3), plink_companions(reading.path)
    if start not in (_MAGIC + _BY_SAMPLE, _MAGIC + _BY_VARIANT) or not companions:
        raise TilewrightError(
            f"{name}: starts like a PLINK file, but only an uncompressed one whose name ends in .bed is "
            "read. Write that with `plink2 --make-bed`."
        )
    shape = checked_shape([_count(name, path) for path in companions], name)
    table = np.array([2, _MISSING if missing is None else missing, 1, 0], np.int32)
    table = table.astype(np.int8 if (table == table.astype(np.int8)).all() else np.int32)[_CODES]
    header = ArrayHeader(shape, start.endswith(_BY_VARIANT), table.dtype)
    lines, length = shape[::-1] if header.column_major else shape
    packed, notes = _bytes_of(reading, file, shape, (lines, -(-length // 4))), list[str]()

    def fetch(rows: range, columns: range) -> NDArray[Any]:
        data = packed.read(rows, range(columns.start // 4, -(-columns.stop // 4)))
        if columns.stop == length and length % 4 and not notes and (data[:, -1] >> 2 * (length % 4)).any():
            notes.append(_UNEVEN)
        values: NDArray[Any] = table.take(data, axis=0).reshape(len(rows), -1)
        return values[:, columns.start % 4 :][:, : len(columns)]

    def pieces() -> Pieces:
        width = min(length, reading.piece_elements)
        for top in range(0, lines, height := reading.piece_elements // width):
            for left in range(0, length, width):
                yield fetch(range(lines)[top : top + height], range(length)[left : left + width]).ravel()

    checking = reading if missing is not None else replace(reading, validator=_Called(reading.validator))
    stream = replace(dense_stream(checking, name, header, pieces()), notes=notes)
    return with_areas(stream, checking, name, header, fetch)


def _count(name: str, path: Path) -> int:
    if not path.is_file():
        raise TilewrightError(f"{name}: needs {path.name} for its shape. Put that file beside it.")
    status = path.stat()
    return _records_in(path, (status.st_size, status.st_mtime, status.st_ctime))


@lru_cache(maxsize=8)
def _records_in(path: Path, _version: tuple[float, ...]) -> int:
    """Remembered, as the file is opened again for each run of tiles, and may have millions of variants."""
    with open_plain(path) as file:
        return sum(line.lstrip()[:1] not in b"#" for line in file)


def _bytes_of(reading: Reading, file: io.BufferedReader, shape: Shape, packed: Shape) -> Areas:
    header, empty = ArrayHeader(packed, False, np.dtype(np.uint8)), MatrixStream(packed, iter(()))
    areas = with_file_areas(empty, replace(reading, validator=_Bytes()), reading.name, header, file).areas
    if areas is None:
        raise TilewrightError(
            f"{reading.name}: has {reading.path.stat().st_size:,} bytes, but the {shape[0]:,} samples and "
            f"{shape[1]:,} variants of its .fam and .bim files take {3 + packed[0] * packed[1]:,}. "
            "Check that the three files are whole, and belong together."
        )
    return areas


class _Bytes:
    dtype = np.dtype(np.uint8)

    def validate(self, values: NDArray[Any], place: Place) -> NDArray[Any]:
        return values


class _Called:
    """A validator that refuses missing genotypes, and hands the others on."""

    def __init__(self, validator: Validator) -> None:
        self._validator, self.dtype = validator, validator.dtype

    def validate(self, values: NDArray[Any], place: Place) -> NDArray[Any]:
        if values.min() == _MISSING:
            raise TilewrightError(
                f"{place(int(values.argmin()))}: the genotype is missing. Set `missing` to the value that "
                "stands for it, as in {path: ..., missing: 0}, or filter or impute first."
            )
        return self._validator.validate(values, place)
