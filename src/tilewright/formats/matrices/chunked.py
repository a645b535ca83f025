"""Arrays that a library keeps in compressed chunks, read in row-major order with each chunk decoded once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from itertools import chain, product
from math import prod
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from tilewright.errors import TilewrightError, install_command
from tilewright.formats.matrices.cf import CfDecoder
from tilewright.formats.matrices.dense import validated, with_areas, word_name
from tilewright.formats.matrices.reading import Reading
from tilewright.formats.matrices.scratch import read_at
from tilewright.formats.matrices.source import MatrixStream, Pieces, Shape, checked_shape
from tilewright.formats.npy import ArrayHeader, check_dtype, raw_pieces, shape_text
from tilewright.formats.units import format_bytes
from tilewright.urls.client import request_error

# A chunk is held compressed, decoded and copied out, and zarr's threads keep some memory that they free.
_CHUNK_COPIES = 6

Box = tuple[range, ...]
Fetch = Callable[[Box], Pieces]


def import_extra(module: str, extra: str, reading: Reading) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise TilewrightError(
            f"{reading.name}: reading it needs {module}. Install it with `{install_command(extra)}`."
        ) from None


@contextmanager
def library_errors(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except TilewrightError:
        raise
    except Exception as error:  # Each library and each codec has errors of its own.
        if type(error).__module__.startswith("obstore"):
            raise request_error(name, "read", error) from None
        raise TilewrightError(
            f"{name}: cannot be read as {kind} ({str(error)[:200] or type(error).__name__}). "
            "Check that it is whole, uncompressed and not being written, or save it again."
        ) from None


def chunk_fits(reading: Reading, chunks: Shape, dtype: np.dtype[Any]) -> bool:
    return _CHUNK_COPIES * prod(chunks) * dtype.itemsize <= reading.memory


def check_chunks(reading: Reading, name: str, chunks: Shape, dtype: np.dtype[Any], held: int = 0) -> None:
    """`held` counts other chunks that are in memory while one is decoded."""
    size, copies = prod(chunks) * dtype.itemsize, _CHUNK_COPIES + held
    if copies * size > reading.memory:
        raise TilewrightError(
            f"{name}: has chunks of {shape_text(chunks)} values ({format_bytes(size)}), each decoded whole. "
            f"Raise `memory` to over {format_bytes(copies * size)}, or save it in smaller chunks."
        )


def chunked_stream(
    reading: Reading,
    name: str,
    kind: str,
    array: Any,
    chunks: Shape | None,
    attributes: Mapping[str, Any],
    *,
    column_major: bool = False,
    default_fill: Any = None,
    notes: Iterable[str] = (),
) -> MatrixStream:
    """`array` can be sliced as NumPy's can. If it is `column_major`, its axes are reversed."""
    dtype = np.dtype(array.dtype)
    check_dtype(dtype, name)
    order = -1 if column_major else 1
    shape = checked_shape(array.shape[::order], name)
    room = max(1, reading.room // dtype.itemsize)
    decoded = chunks or (1,) * len(shape)
    chunks = chunks or _grown((1,) * len(shape), array.shape, room)
    check_chunks(reading, name, chunks, dtype)
    axes = reading.oriented(tuple(range(len(shape)))[::order])

    def fetch(box: Box) -> Pieces:
        """Small copies, so that a large chunk is neither copied whole nor held while the next is decoded."""
        with library_errors(name, kind):
            tile = np.transpose(array[_slices(box[axes.index(axis)] for axis in range(len(box)))], axes)
        for run in _runs(tuple(map(range, tile.shape)), room):
            yield tile[_slices(run)].flatten()

    pieces = _pieces(reading, fetch, reading.oriented(shape), reading.oriented(chunks[::order]), dtype, room)
    decoder = CfDecoder(name, reading.validator, dtype, attributes, default_fill)
    decoder.notes += notes
    decoding = replace(reading, validator=decoder)
    stream = MatrixStream(
        reading.oriented(shape),
        validated(decoding, name, shape, pieces),
        decoder.notes,
        word=word_name(dtype),
    )

    def fetch_area(*sides: range) -> Any:
        with library_errors(name, kind):
            return array[_slices(sides)]

    return with_areas(stream, decoding, name, ArrayHeader(shape, column_major, dtype), fetch_area, decoded)


def _pieces(
    reading: Reading, fetch: Fetch, shape: Shape, chunks: Shape, dtype: np.dtype[Any], room: int
) -> Pieces:
    tile = _grown(chunks, shape, room)
    whole = tuple(map(range, shape))
    tall_axis = next((axis for axis, side in enumerate(tile) if side > 1), len(tile))
    if tile[tall_axis + 1 :] == shape[tall_axis + 1 :]:
        yield from chain.from_iterable(map(fetch, _boxes(whole, tile)))
        return
    file = reading.scratch()
    for band in _boxes(whole, tile[: tall_axis + 1] + shape[tall_axis + 1 :]):
        yield from _through(file, fetch, band, tile, dtype, room)


def _through(file: BinaryIO, fetch: Fetch, band: Box, tile: Shape, dtype: np.dtype[Any], room: int) -> Pieces:
    """Store a band tile by tile. A run of consecutive elements then meets each tile in one read."""
    starts, stored = {}, 0
    file.seek(0)
    for box in _boxes(band, tile):
        starts[box] = stored
        file.writelines(raw_pieces(dtype, fetch(box)))
        stored += prod(map(len, box))
    for run in _runs(band, room):
        elements = np.empty(tuple(map(len, run)), dtype)
        aligned = tuple(
            range(side.start - side.start % step, min(side.stop + -side.stop % step, whole.stop))
            for side, step, whole in zip(run, tile, band, strict=True)
        )
        for box in _boxes(aligned, tile):
            share = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, run, strict=True)]
            corner = [part.start - side.start for part, side in zip(share, box, strict=True)]
            first = starts[box] + int(np.ravel_multi_index(corner, tuple(map(len, box))))
            target = elements[
                tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(share, run, strict=True))
            ]
            target[...] = read_at(file, first, target.size, dtype).reshape(target.shape)
        yield elements.reshape(-1)


def _runs(box: Box, room: int) -> Iterator[Box]:
    """A box cut into runs of consecutive elements."""
    return _boxes(box, _grown((1,) * len(box), tuple(map(len, box)), room))


def _slices(sides: Iterable[range]) -> tuple[slice, ...]:
    return tuple(slice(side.start, side.stop) for side in sides)


def _grown(unit: Shape, shape: Shape, room: int) -> Shape:
    """As many units as fit in `room` elements, and at least one, filling the last axes first."""
    sides = list(map(min, unit, shape))
    for axis in reversed(range(len(shape))):
        sides[axis] = min(shape[axis], sides[axis] * max(1, room // prod(sides)))
        if sides[axis] < shape[axis]:
            break
    return tuple(sides)


def _boxes(within: Box, size: Shape) -> Iterator[Box]:
    axes = (
        [range(start, min(start + step, side.stop)) for start in side[::step]]
        for side, step in zip(within, size, strict=True)
    )
    return product(*axes)
