"""A large matrix in tiles, and the index that lists them. Every tile is checked as it is read."""

import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from tilewright.formats.units import MIB
from tilewright.store.blobs import digest_name
from tilewright.store.grid import Grid
from tilewright.store.manifest import compact_json, usual_chunk_bytes
from tilewright.store.tensors import DamagedTensorError, Store, Tensor
from tilewright.store.tiles import ZERO_TILE, Range, copy_values, get_tile, tile_name

_FORMAT = "tilewright.tiles/1"


@dataclass(frozen=True)
class TileLayout:
    """All that a plan needs to know of a matrix. If it `is_transposed`, so is each tile in its file."""

    grid: Grid
    dtype: np.dtype[Any]
    extent: Range
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.grid.shape

    @property
    def byte_length(self) -> int:
        return self.dtype.itemsize * self.shape[0] * self.shape[1]

    @property
    def tile_bytes(self) -> int:
        """The most that reading a tile takes: its file, and its values if that is packed."""
        return self.grid.tile_elements * self.dtype.itemsize * 3 // 2

    @property
    def band_bytes(self) -> int:
        """Those of a row of tiles in memory."""
        return self.grid.tile[0] * self.shape[1] * self.extent.narrow_type.itemsize


@dataclass(frozen=True, kw_only=True)
class TiledTensor(TileLayout):
    """`digests` go row by row. `root` is that of the same values in chunks, or empty until it is known.

    `room` is the memory for reading it in row-major order.
    """

    digests: list[str]
    store: Store
    root: str = ""
    room: int = 16 * MIB

    def digest_at(self, band: int, strip: int) -> str:
        return self.digests[band * self.grid.counts[1] + strip]

    def digests_under(self, rows: range, columns: range) -> list[str]:
        strips = self.grid.under(1, columns)
        return [self.digest_at(band, strip) for band in self.grid.under(0, rows) for strip in strips]

    def is_zero(self, rows: range, columns: range) -> bool:
        """Decides from the tiles' digests, without reading them."""
        return set(self.digests_under(rows, columns)) == {ZERO_TILE}

    def transposed(self) -> Self:
        """The same files, read the other way round."""
        strips = self.grid.counts[1]
        digests = [digest for strip in range(strips) for digest in self.digests[strip::strips]]
        grid = self.grid.transposed()
        return replace(self, grid=grid, is_transposed=not self.is_transposed, digests=digests, root="")

    def is_transpose_of(self, other: "TiledTensor") -> bool:
        mirror = other.transposed()
        return (self.grid, self.is_transposed, self.digests) == (
            mirror.grid,
            mirror.is_transposed,
            mirror.digests,
        )

    def read_tile(self, band: int, strip: int) -> NDArray[Any]:
        """Its values, in any type that holds them and with any strides."""
        digest, shape = (
            self.digest_at(band, strip),
            (len(self.grid.span(0, band)), len(self.grid.span(1, strip))),
        )
        try:
            values = get_tile(
                self.store.blobs, digest, shape[::-1] if self.is_transposed else shape, self.dtype.itemsize
            )
            fault = "does not match its digest"
        except OSError as error:
            values, fault = None, f"cannot be read ({error.strerror})"
        if values is None:
            raise DamagedTensorError(self.root, self.store.blobs.place(tile_name(digest)), fault)
        return values.T if self.is_transposed else values

    def pieces(self, bands: range | None = None) -> Iterator[NDArray[Any]]:
        """The elements of some rows of tiles, or of all, in row-major order, as new flat arrays."""
        step = usual_chunk_bytes(self.dtype) // self.dtype.itemsize
        for run in self._runs(range(self.grid.counts[0]) if bands is None else bands):
            for start in range(0, run.size, step):
                narrow = run.reshape(1, -1)[:, start : start + step]
                copy_values(piece := np.empty(narrow.shape, self.dtype), narrow)
                yield piece[0]

    def _runs(self, bands: range) -> Iterator[NDArray[Any]]:
        """Whole rows or parts of one, each valid until the next is taken."""
        narrow, columns = self.extent.narrow_type, self.shape[1]
        spans = [self.grid.span(1, strip) for strip in range(self.grid.counts[1])]
        height = min(self.grid.tile[0], self.room // (columns * narrow.itemsize))
        buffer = np.empty((height, columns), narrow)
        for band in bands:
            rows = len(self.grid.span(0, band))
            if rows <= height:
                for strip, span in enumerate(spans):
                    copy_values(buffer[:rows, span.start : span.stop], self.read_tile(band, strip))
                yield buffer[:rows]
                continue
            # The band goes through a scratch file, so that each tile is still read only once.
            self.store.directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.store.directory) as file:
                for strip, span in enumerate(spans):
                    copy_values(tile := np.empty((rows, len(span)), narrow), self.read_tile(band, strip))
                    file.write(tile.view(np.uint8).data)
                file.flush()
                for top in range(0, rows, max(1, height)):
                    count = min(max(1, height), rows - top)
                    for span in spans:
                        length, start = count * len(span), rows * span.start + top * len(span)
                        data = os.pread(file.fileno(), length * narrow.itemsize, start * narrow.itemsize)
                        part = np.frombuffer(data, narrow).reshape(count, len(span))
                        if height:
                            buffer[:count, span.start : span.stop] = part
                        else:
                            yield part
                    if height:
                        yield buffer[:count]

    def save(self) -> str:
        """Store the index, and return the digest by which `open_tiled` finds it."""
        index = {
            "format": _FORMAT,
            "shape": self.shape,
            "tile": self.grid.tile,
            "dtype": self.dtype.str,
            "extent": self.extent,
            "transposed": self.is_transposed,
            "tiles": self.digests,
        }
        digest = blake3(data := compact_json(index)).hexdigest()
        self.store.blobs.ensure(index_name(digest), lambda: [data])
        return digest


AnyTensor = Tensor | TiledTensor


def index_name(digest: str) -> str:
    return digest_name("indexes", digest, "json")


def open_tiled(store: Store, digest: str, root: str, memory: int) -> TiledTensor:
    place = store.blobs.place(index_name(digest))
    try:
        with store.blobs.open(index_name(digest)) as file:
            data = file.read()
    except OSError as error:
        raise DamagedTensorError(root, place, f"cannot be read ({error.strerror})") from None
    if blake3(data).hexdigest() != digest:
        raise DamagedTensorError(root, place, "does not match its digest")
    index = json.loads(data)
    grid = Grid(tuple(index["shape"]), tuple(index["tile"]))
    layout = grid, np.dtype(index["dtype"]), Range(*index["extent"]), index["transposed"]
    return TiledTensor(*layout, digests=index["tiles"], store=store, root=root, room=memory // 2)
