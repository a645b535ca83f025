"""A sparse matrix in the store: its entries in row-major order, cut into segments, and an index of those."""

import json
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod
from typing import NamedTuple, Self

import numpy as np
from blake3 import blake3

from tilewright.arithmetic.elements import ElementType, convert, narrowest_type, value_range
from tilewright.formats.matrices.sorting import joined
from tilewright.formats.matrices.source import Pieces, Run
from tilewright.formats.matrices.sparse import dense_pieces
from tilewright.formats.units import KIB
from tilewright.store.blobs import Blobs, digest_name
from tilewright.store.tensors import DamagedTensorError, Store
from tilewright.store.tiled import index_name
from tilewright.store.tiles import Range

SEGMENT_BYTES = 512 * KIB  # Of its values, each counted as 8 bytes or more.

_FORMAT = "tilewright.sparse/1"
_HEADER = struct.Struct("<4s4s8s")  # The magic, and the types of the positions and of the values.
_MAGIC = b"tws1"
_RUNS_OF_A_SEGMENT = 2  # Its readers make several arrays as long as a run.


class Segment(NamedTuple):
    """Its file counts positions from the `first`."""

    digest: str
    first: int
    last: int
    length: int
    least: int
    greatest: int


@dataclass(frozen=True)
class SparseTensor:
    """It holds no zeros. The `root` depends on the shape, the element type and the entries alone."""

    shape: tuple[int, int]
    dtype: ElementType
    segments: Sequence[Segment]
    store: Store
    root: str = ""
    index: str = ""

    @classmethod
    def of(
        cls, store: Store, shape: tuple[int, int], segments: Sequence[Segment], dtype: ElementType | None
    ) -> Self:
        """Reads the segments for the root, and saves the index. True integers take the narrowest type."""
        tensor = cls(shape, dtype or narrowest_type(*_extent(segments)), segments, store)
        root = sparse_root(shape, tensor.dtype, tensor.runs())
        index = {"format": _FORMAT, "root": root, "shape": shape, "dtype": tensor.dtype.str}
        data = json.dumps(index | {"segments": segments}).encode()
        store.blobs.ensure(index_name(digest := blake3(data).hexdigest()), lambda: [data])
        return replace(tensor, root=root, index=digest)

    @classmethod
    def open(cls, store: Store, digest: str) -> Self:
        index = json.loads(_read(store.blobs, index_name(digest), digest, digest))
        segments = list(map(Segment._make, index["segments"]))
        return cls(tuple(index["shape"]), np.dtype(index["dtype"]), segments, store, index["root"], digest)

    @cached_property
    def count(self) -> int:
        return sum(segment.length for segment in self.segments)

    @cached_property
    def extent(self) -> Range:
        return _extent(self.segments)

    def segments_in(self, span: range) -> Sequence[Segment]:
        start = bisect_left(self.segments, span.start, key=lambda segment: segment.last)
        return self.segments[start : bisect_right(self.segments, span.stop - 1, key=lambda each: each.first)]

    def runs(self, span: range | None = None) -> Iterator[Run]:
        """The entries in order: all, or those at some positions. No run is empty."""
        span = range(prod(self.shape)) if span is None else span
        step = -(-_segment_length(self.dtype) // _RUNS_OF_A_SEGMENT)
        for segment in self.segments_in(span):
            positions, values = read_segment(self.store.blobs, segment, self.index)
            start, stop = positions.searchsorted([span.start, span.stop])
            for first in range(start, stop, step):
                some = slice(first, min(stop, first + step))
                yield positions[some], convert(values[some], self.dtype)

    def pieces(self) -> Pieces:
        """All the elements, zeros included."""
        return dense_pieces(self.runs(), prod(self.shape), self.dtype)


def sparse_root(shape: tuple[int, int], dtype: ElementType, runs: Iterable[Run]) -> str:
    hashers = blake3(), blake3()
    for run in runs:
        for hasher, part in zip(hashers, run, strict=True):
            hasher.update(np.ascontiguousarray(part).view(np.uint8).data)
    facts = [_FORMAT, shape, dtype.str, *(hasher.hexdigest() for hasher in hashers)]
    return blake3(json.dumps(facts).encode()).hexdigest()


def without_zeros(run: Run) -> Run:
    positions, values = run
    if np.count_nonzero(values) == len(values):
        return run
    kept = np.flatnonzero(values)
    return positions[kept], values[kept]


def put_segments(blobs: Blobs, runs: Iterable[Run], dtype: ElementType) -> list[Segment]:
    """Store entries that are in order, and that `dtype` holds. Damaged files are replaced."""
    length = _segment_length(dtype)
    segments: list[Segment] = []
    waiting: list[Run] = []
    room = length
    for positions, values in map(without_zeros, runs):
        while len(positions):
            waiting.append((positions[:room], convert(values[:room], dtype)))
            positions, values, room = positions[room:], values[room:], max(0, room - len(positions))
            if not room:
                segments.append(_put(blobs, joined(waiting)))
                waiting, room = [], length
    return [*segments, _put(blobs, joined(waiting))] if waiting else segments


def segment_name(digest: str) -> str:
    return digest_name("segments", digest, "segment")


def read_segment(blobs: Blobs, segment: Segment, index: str = "") -> Run:
    """Its values are in the narrowest type. Damage is laid to the matrix with that `index`."""
    data = _read(blobs, segment_name(segment.digest), segment.digest, index)
    offset_type, value_type = (name.rstrip(b"\0").decode() for name in _HEADER.unpack_from(data)[1:])
    offsets = np.frombuffer(data, offset_type, segment.length, _HEADER.size)
    values = np.frombuffer(data, value_type, segment.length, _HEADER.size + offsets.nbytes)
    return np.add(offsets, segment.first, dtype=np.int64), values


def _segment_length(dtype: ElementType) -> int:
    return max(1, SEGMENT_BYTES // max(8, dtype.itemsize))


def _put(blobs: Blobs, run: Run) -> Segment:
    positions, values = run
    first, last, extent = int(positions[0]), int(positions[-1]), Range().joined(Range(*value_range(values)))
    offsets = (positions - first).astype("<u4" if last - first < 1 << 32 else "<i8", copy=False)
    values = convert(values, extent.narrow_type)
    header = _HEADER.pack(_MAGIC, offsets.dtype.str.encode(), values.dtype.str.encode())
    data = b"".join([header, offsets.view(np.uint8).data, values.view(np.uint8).data])
    blobs.ensure(segment_name(digest := blake3(data).hexdigest()), lambda: [data])
    return Segment(digest, first, last, len(positions), *extent)


def _read(blobs: Blobs, name: str, digest: str, index: str) -> bytes:
    try:
        with blobs.open(name) as file:
            data = file.read()
    except OSError as error:
        raise DamagedTensorError(index, blobs.place(name), f"cannot be read ({error.strerror})") from None
    if blake3(data).hexdigest() != digest:
        raise DamagedTensorError(index, blobs.place(name), "does not match its digest")
    return data


def _extent(segments: Iterable[Segment]) -> Range:
    return reduce(Range.joined, (Range(each.least, each.greatest) for each in segments), Range())
