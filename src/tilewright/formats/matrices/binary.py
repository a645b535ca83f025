"""Binary arrays: raw, `.npy`, `.npz` and `.safetensors`."""

import io
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from lzma import LZMAError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.source import PIECE_ELEMENTS, Matrix, MatrixSource, Pieces, matrix_shape
from tilewright.formats.matrices.values import element_place, first_unfit, is_taken_modulo, unfit_value
from tilewright.formats.npy import read_npy_header
from tilewright.formats.text import parse_json
from tilewright.formats.units import MIB

MAX_SAFETENSORS_HEADER_BYTES = 16 * MIB

_SAFETENSORS_TYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}

Decoder = Callable[[NDArray[Any]], NDArray[Any]]


def read_raw(stream: io.BufferedIOBase, source: MatrixSource) -> Matrix:
    dtype = np.dtype(source.dtype)
    if not str(source.dtype).startswith(">"):
        dtype = dtype.newbyteorder("<")
    return _read_elements(stream, source.name, dtype, matrix_shape(source.shape or (), source.name))


def read_npy(stream: io.BufferedIOBase, name: str) -> Matrix:
    shape, column_major, dtype = read_npy_header(stream, name)
    return _read_elements(stream, name, dtype, matrix_shape(shape, name), column_major=column_major)


@contextmanager
def open_npz(source: MatrixSource) -> Iterator[Matrix]:
    damaged = f"{source.name}: is not a whole, plain .npz archive. Decompress it, or save it again."
    try:
        archive = zipfile.ZipFile(source.name)
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        raise TilewrightError(damaged) from None
    with archive:
        arrays = [member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")]
        chosen = _choose_array(arrays, source)
        try:
            member = archive.open(f"{chosen}.npy")
        except (zipfile.BadZipFile, RuntimeError, OSError, ValueError):
            raise TilewrightError(damaged) from None
        with member:
            try:
                assert isinstance(member, io.BufferedIOBase)
                yield read_npy(member, f"{source.name}, array {chosen!r}")
            except (zipfile.BadZipFile, LZMAError):
                raise TilewrightError(damaged) from None


def read_safetensors(stream: io.BufferedIOBase, source: MatrixSource) -> Matrix:
    damaged = TilewrightError(
        f"{source.name}: the .safetensors header is damaged or over 16 MiB. Save the array again."
    )
    length = int.from_bytes(stream.read(8), "little")
    if length > MAX_SAFETENSORS_HEADER_BYTES:
        raise damaged
    header = parse_json(stream.read(length).decode(errors="replace"), source.name)
    chosen = _choose_array([key for key in header if key != "__metadata__"], source)
    name = f"{source.name}, array {chosen!r}"
    match header[chosen]:
        case {"dtype": str(kind), "shape": list(sizes), "data_offsets": [int(start), int(end)]} if (
            start >= 0 and all(type(size) is int for size in sizes)
        ):
            shape = matrix_shape(sizes, name)
        case _:
            raise damaged
    if kind not in _SAFETENSORS_TYPES:
        raise TilewrightError(f"{name}: holds values of type {kind}. Give an array of integers.")
    dtype = np.dtype(_SAFETENSORS_TYPES[kind])
    if end - start != shape[0] * shape[1] * dtype.itemsize:
        raise damaged
    _skip(stream, start)
    decode = _widen_bfloat16 if kind == "BF16" else np.asarray
    return _read_elements(stream, name, dtype, shape, decode=decode, ends_file=False)


def _widen_bfloat16(bits: NDArray[Any]) -> NDArray[Any]:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _skip(stream: io.BufferedIOBase, count: int) -> None:
    while count and (piece := stream.read(min(count, MIB))):
        count -= len(piece)


def _choose_array(arrays: Collection[str], source: MatrixSource) -> str:
    if source.array is None and len(arrays) == 1:
        return next(iter(arrays))
    if source.array is not None and source.array in arrays:
        return source.array
    if not arrays:
        raise TilewrightError(f"{source.name}: holds no arrays. If it is a spreadsheet, save it as CSV.")
    listed = ", ".join(map(repr, sorted(arrays)[:20])) + (", ..." if len(arrays) > 20 else "")
    problem = "holds several arrays" if source.array is None else f"has no array {source.array!r}"
    raise TilewrightError(f"{source.name}: {problem}. Set `array` to one of {listed}.")


def _read_elements(
    stream: io.BufferedIOBase,
    name: str,
    dtype: np.dtype[Any],
    shape: tuple[int, int],
    *,
    column_major: bool = False,
    decode: Decoder = np.asarray,
    ends_file: bool = True,
) -> Matrix:
    count = shape[0] * shape[1]
    expected = f"{shape[0]}×{shape[1]} values of type {dtype.name}"

    def pieces() -> Pieces:
        buffer = np.empty(min(count, PIECE_ELEMENTS), dtype)
        for start in range(0, count, PIECE_ELEMENTS):
            piece = buffer[: count - start]
            if stream.readinto(piece.view(np.uint8).data) < piece.nbytes:
                raise TilewrightError(f"{name}: is too short for {expected}. Check that the file is whole.")
            values = decode(piece)
            if (unfit := first_unfit(values)) is not None:
                row, column = np.unravel_index(start + unfit, shape, "F" if column_major else "C")
                raise unfit_value(name, element_place(int(row), int(column)), values[unfit])
            yield values.astype(np.int32, copy=False)
        if ends_file and stream.read(1):
            raise TilewrightError(f"{name}: goes on after its {expected}. Check its type and shape.")

    return Matrix(shape, pieces(), column_major, is_taken_modulo(dtype))
