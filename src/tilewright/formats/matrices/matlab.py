"""MATLAB's files before version 7.3. SciPy loads a variable whole, so that must fit the budget."""

import io
import re
import struct
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from importlib import import_module
from math import prod
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tilewright.errors import TilewrightError
from tilewright.formats.compression import open_plain
from tilewright.formats.matrices.chunked import import_extra, library_errors
from tilewright.formats.matrices.dense import dense_stream
from tilewright.formats.matrices.reading import NoHeaderError, Reading
from tilewright.formats.matrices.scipy_sparse import SparseFile
from tilewright.formats.matrices.source import MatrixStream, Pieces, Shape
from tilewright.formats.matrices.sparse import Entries, sparse_stream
from tilewright.formats.matrices.sparse_groups import SparseArrays
from tilewright.formats.npy import ArrayHeader, check_dtype
from tilewright.formats.units import KIB, MIB, format_bytes
from tilewright.native.child import Child

_MAGIC = b"MATLAB 5.0 MAT-file"
_FILE_HEADER_BYTES = 128
_VARIABLE_HEADER_BYTES = 4 * KIB
_COMPRESSED, _OPAQUE_CLASS, _SPARSE_CLASS = 15, 17, 5
# Version 4 has no mark. Its fourth word says whether the first variable is complex.
_VERSION_4 = re.compile(rb"(?s).{12}(\0\0\0[\0\x01]|\x01\0\0\0)")
_NUMBERS = re.compile(r"double|single|logical|u?int\d+")
# SciPy holds a variable as it is read and as an array, and a sparse one's indices in two types.
_COPIES = 3


@dataclass(frozen=True)
class _Variable:
    """`size` is at least that of its values, uncompressed."""

    name: str
    shape: Shape
    kind: str
    size: int
    is_sparse: bool


def is_matlab(reading: Reading) -> bool:
    is_version_4 = reading.suffix == ".mat" and not reading.may_be_raw and _VERSION_4.match(reading.start)
    return reading.start.startswith(_MAGIC) or bool(is_version_4)


def read_matlab(reading: Reading) -> MatrixStream:
    library = import_extra("scipy.io", "matlab", reading)
    with open_plain(reading.path) as file, library_errors(reading.name, "MATLAB"):
        variables = {each.name: each for each in _variables(library, file) if not each.name.startswith("__")}
    wanted = reading.source.array and reading.source.array.replace(".", "/").strip("/")
    outer = wanted and wanted.partition("/")[0]
    is_field = outer in variables and variables[outer or ""].kind == "struct"
    variable = variables[_choose(reading, outer if is_field else wanted, variables)]
    name = f"{reading.name}, array {variable.name!r}"

    def load() -> Any:
        if _COPIES * variable.size > reading.memory:
            raise TilewrightError(
                f"{name}: takes {format_bytes(variable.size)}, and is loaded whole. Raise `memory` to over "
                f"{format_bytes(_COPIES * variable.size)}, or save it with -v7.3, which is read in parts."
            )
        # Some damage crashes SciPy's reader, so another process tries it first.
        with library_errors(name, "MATLAB"), closing(Child()) as child:
            child.call(_try_loading, reading.path, variable.name, name)
        return _load(reading.path, variable.name, name)

    if variable.kind == "struct":
        if reading.header_only:
            raise NoHeaderError
        if not (fields := dict(_fields(variable.name, load()))):
            raise TilewrightError(
                f"{name}: is not one struct with a matrix in a field. Save a matrix of numbers."
            )
        chosen = _choose(reading, None if wanted == outer else wanted, fields)
        value, name = fields[chosen], f"{reading.name}, array {chosen!r}"
        check_dtype(dtype := _widened(value.dtype), name)
        return _stream(reading, name, value.shape, None if hasattr(value, "nnz") else dtype, lambda: value)
    if not (variable.is_sparse or _NUMBERS.fullmatch(variable.kind)):
        raise TilewrightError(f"{name}: has the MATLAB class {variable.kind!r}. Save a matrix of numbers.")
    stated = (
        None if variable.is_sparse else np.dtype("uint8" if variable.kind == "logical" else variable.kind)
    )
    return _stream(reading, name, variable.shape, stated, load)


def _load(path: Path, variable: str, name: str) -> Any:
    with open_plain(path) as file, library_errors(name, "MATLAB"), warnings.catch_warnings(action="ignore"):
        value = import_module("scipy.io").loadmat(file, variable_names=[variable])[variable]
    if isinstance(value, str):  # That is how SciPy reports an error in one variable.
        raise TilewrightError(f"{name}: is damaged ({value[:200]}). Save it again.")
    return value


def _try_loading(path: Path, variable: str, name: str) -> None:
    _load(path, variable, name)


def _widened(stored: np.dtype[Any]) -> np.dtype[Any]:
    """For values of no stated class. MATLAB stores whole doubles in the narrowest type that holds them."""
    return np.dtype(np.int64) if stored.kind in "iu" and stored.itemsize < 8 else stored


def _choose(reading: Reading, wanted: str | None, names: Collection[str]) -> str:
    return replace(reading, source=replace(reading.source, array=wanted)).choose_array(names)


def _variables(library: ModuleType, file: io.BufferedReader) -> Iterator[_Variable]:
    """SciPy tells no sizes, and cannot list a file that has an object, so it gets one at a time."""
    header, end = file.read(_FILE_HEADER_BYTES), file.seek(0, io.SEEK_END)
    if not header.startswith(_MAGIC):
        for name, shape, kind in library.whosmat(file):
            size = end if kind == "sparse" else min(end, 16 * prod(shape))
            yield _Variable(name, tuple(map(int, shape)), kind, size, kind == "sparse")
        return
    words, position = struct.Struct("<2I" if header.endswith(b"IM") else ">2I"), _FILE_HEADER_BYTES
    while position < end:
        file.seek(position)
        tag, length = words.unpack_from(start := file.read(_VARIABLE_HEADER_BYTES))
        if tag == _COMPRESSED:
            start = zlib.decompressobj().decompress(start[words.size :][:length], _VARIABLE_HEADER_BYTES)
        size, own_class = words.unpack_from(start)[1], words.unpack_from(start, 2 * words.size)[0] & 0xFF
        if own_class == _OPAQUE_CLASS:
            # Its name follows its flags. One of up to four letters lies within its own tag.
            first, second = words.unpack_from(start, 3 * words.size)
            text = start[28:][: first >> 16] if first >> 16 else start[32:][:second]
            yield _Variable(text.decode("latin1"), (), "object", size, False)
        else:
            [(name, shape, kind)] = library.whosmat(io.BytesIO(header + start[: words.size + size]))
            yield _Variable(name, tuple(map(int, shape)), kind, size, own_class == _SPARSE_CLASS)
        position += words.size + length


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The matrices in a struct and in the structs within it. Objects have types of their own."""
    if type(value) is np.ndarray and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}/{field}", value[field].item())
    elif hasattr(value, "nnz") or (type(value) is np.ndarray and value.dtype.kind in "biufc"):
        yield name, value


def _stream(
    reading: Reading, name: str, shape: Shape, dtype: np.dtype[Any] | None, load: Callable[[], Any]
) -> MatrixStream:
    """A sparse matrix has no `dtype`."""

    def entries() -> Iterator[Entries]:
        value = load()
        parts = ("data", "row", "col") if value.format == "coo" else ("data", "indices", "indptr")
        arrays = {part: getattr(value, part) for part in parts}
        file = SparseFile(
            reading, name, SparseArrays.of(reading, name, "MATLAB", value.format, shape, arrays)
        )
        for coordinates, values in file.entries():
            yield coordinates, values.astype(_widened(values.dtype), copy=False)

    def pieces() -> Pieces:
        check_dtype((values := load().ravel("F")).dtype, name)
        for start in range(0, len(values), step := MIB // 8):
            yield values[start : start + step].astype(dtype)

    if dtype is None:
        return sparse_stream(reading, name, shape, entries())
    return dense_stream(reading, name, ArrayHeader(shape, True, dtype), pieces())
