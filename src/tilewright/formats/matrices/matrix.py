"""Opening a matrix: choosing a reader by the option `format`, or else by the file's content."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError, suppress_bad_input
from tilewright.formats.foreign import foreign_kind
from tilewright.formats.matrices.fills import generate
from tilewright.formats.matrices.hdf5 import is_hdf5, read_hdf5
from tilewright.formats.matrices.matlab import is_matlab, read_matlab
from tilewright.formats.matrices.matrix_market import is_matrix_market, read_matrix_market
from tilewright.formats.matrices.numpy_files import is_npy, is_npz, read_npy, read_npz
from tilewright.formats.matrices.plink import is_bed, read_bed
from tilewright.formats.matrices.raw import is_raw, read_raw
from tilewright.formats.matrices.reading import NoHeaderError, Reading
from tilewright.formats.matrices.readmemh import is_hex, is_memb, read_words
from tilewright.formats.matrices.safetensors import is_safetensors, read_safetensors
from tilewright.formats.matrices.source import Expected, MatrixSource, MatrixStream, Shape
from tilewright.formats.matrices.table import read_table
from tilewright.formats.matrices.validation import Place, Validator
from tilewright.formats.matrices.zarr_folder import is_zarr, read_zarr
from tilewright.formats.units import MIB

# For a matrix that is read whole, where no budget applies.
AMPLE_MEMORY = 1024 * MIB


class _Format(NamedTuple):
    name: str
    recognises: Callable[[Reading], bool]
    read: Callable[[Reading], MatrixStream]
    names_arrays: bool = False
    is_text: bool = False


# These announce themselves. Their readers read only a header until the first piece is taken.
_ANNOUNCED = (
    _Format("a .npy file", is_npy, read_npy),
    _Format("a .npz file", is_npz, read_npz, names_arrays=True),
    _Format("a .safetensors file", is_safetensors, read_safetensors, names_arrays=True),
    _Format("an HDF5 file", is_hdf5, read_hdf5, names_arrays=True),
    _Format("a MATLAB file", is_matlab, read_matlab, names_arrays=True),
    _Format("a PLINK file", is_bed, read_bed),
    _Format("a zarr folder", is_zarr, read_zarr, names_arrays=True),
    _Format("a Matrix Market file", is_matrix_market, read_matrix_market, is_text=True),
)
# These are told by the option `format`, or else by other options, the file's name and its look.
_BARE = (
    _Format("memb", is_memb, partial(read_words, digit_bits=1), is_text=True),
    _Format("hex", is_hex, partial(read_words, digit_bits=4), is_text=True),
    _Format("raw", is_raw, read_raw),
    _Format("csv", lambda _: True, read_table, is_text=True),
)


@contextmanager
def open_matrix(
    source: MatrixSource,
    scratch_folder: Path | None,
    memory: int,
    validator: Validator,
    expected: Expected | None = None,
) -> Iterator[MatrixStream]:
    """The validated elements, read within `memory` bytes. None is the system's scratch folder."""
    reading = Reading(source, validator, memory, scratch_folder, expected)
    with reading.closing:
        stream = read_stream(reading)
        if not stream.array_shape and expected is None:
            raise TilewrightError(f"{source.name}: holds a single number. Give a vector or a matrix.")
        yield stream


def peek_shape(source: MatrixSource) -> Shape | None:
    """The shape that a header or the options state. None if they state none, or the file is bad."""
    reading = Reading(source, _Unused(), AMPLE_MEMORY, header_only=True)
    with suppress_bad_input(OSError), reading.closing:
        if source.path is not None and (found := _format_of(reading)) in _ANNOUNCED:
            return found.read(reading).array_shape or None
        return None if source.shape is None else reading.oriented(tuple(source.shape))
    return None


def peek(source: MatrixSource) -> MatrixStream | None:
    """What a header or the options tell, with values that cannot be read. None for text or a bad file."""
    with suppress_bad_input(OSError):
        return read_header(source)
    return None


def read_header(source: MatrixSource) -> MatrixStream | None:
    """As `peek`, but a bad header raises."""
    reading = Reading(source, _Unused(), AMPLE_MEMORY, header_only=True)
    with suppress(NoHeaderError), reading.closing:
        if source.path is None:
            return None if source.fill == "corners" else read_stream(reading)
        found = _format_of(reading)
        return read_stream(reading) if found in _ANNOUNCED or found.name == "raw" else None
    return None


def read_stream(reading: Reading) -> MatrixStream:
    if reading.source.path is None:
        return generate(reading)
    found = _format_of(reading)
    stream = found.read(reading)
    shape = stream.array_shape
    if reading.flat and found.is_text and reading.source.shape is None and 1 in shape:
        # Text has no way to write a vector but as one row or one column.
        return replace(stream, array_shape=(prod(shape),))
    return stream


def _format_of(reading: Reading) -> _Format:
    source = reading.source
    if source.format is None:
        found = _detected_format(reading)
    elif source.format in (stated := {each.name: each for each in _BARE}):
        found = stated[source.format]
    else:
        raise TilewrightError(f"{source.name}: `format` is {source.format!r}. Give csv, hex, memb or raw.")
    if source.array is not None and not found.names_arrays:
        raise TilewrightError(f"{source.name}: holds one array, which has no name. Remove `array`.")
    if source.missing is not None and found.read is not read_bed:
        raise TilewrightError(
            f"{source.name}: is not a PLINK .bed file, so it has no genotypes. Remove `missing`."
        )
    return found


def _detected_format(reading: Reading) -> _Format:
    source = reading.source
    if not reading.is_plain and (kind := foreign_kind(reading.start)):
        raise TilewrightError(f"{source.name}: is {kind.name}. {kind.remedy or 'Save it as .npy or CSV'}.")
    if found := next((each for each in _ANNOUNCED if each.recognises(reading)), None):
        if needless := [key for key in ("dtype", "shape") if getattr(source, key) is not None]:
            raise TilewrightError(
                f"{source.name}: is {found.name}, which states its own type and shape. "
                f"Remove `{'` and `'.join(needless)}`, or set `format: raw` if it only starts like one."
            )
        return found
    if reading.path.is_dir():
        raise TilewrightError(
            f"{source.name}: is a folder, and not a zarr array or group. Name a file in it."
        )
    return next(each for each in _BARE if each.recognises(reading))


class _Unused:
    """The validator of a reading that takes no piece."""

    dtype = np.dtype(np.int32)

    def validate(self, values: NDArray[Any], place: Place) -> NDArray[Any]:
        raise AssertionError("only a header is read")
