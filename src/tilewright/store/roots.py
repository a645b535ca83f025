"""The root of a tiled matrix. It hashes row-major chunks, which cross tiles, so it takes a pass of its own.

The work is cut into sections of whole rows of tiles. A section's note has the digests of the chunks that lie
within it, between the bytes that it has of the chunks that it shares with its neighbours.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from tilewright.formats.units import MIB
from tilewright.store.manifest import chunk_digests, manifest_root, usual_chunk_bytes
from tilewright.store.notes import WHOLE, NoteFolder, Share, key_of
from tilewright.store.tiled import TiledTensor, TileLayout

_LEAST_SECTION_BYTES = 16 * MIB
_MOST_SECTIONS = 512
_DIGEST_BYTES = 32

# Takes elements in row-major order, after the index of the first. Several threads may call it at once.
Copy = Callable[[int, np.ndarray], None]


def sections_of(layout: TileLayout) -> list[range]:
    bands = layout.grid.counts[0]
    step = -(-bands // max(1, min(_MOST_SECTIONS, layout.byte_length // _LEAST_SECTION_BYTES)))
    return [range(bands)[start : start + step] for start in range(0, bands, step)]


def hash_sections(tensor: TiledTensor, memory: int, threads: int, share: Share = WHOLE) -> None:
    _Sections(tensor).complete(memory, threads, share)


def with_root(tensor: TiledTensor, memory: int, threads: int, copy: Copy | None = None) -> TiledTensor:
    """Hashes whatever sections no shard has. With `copy` it hashes all, so that this gets every element."""
    sections = _Sections(tensor, copy)
    sections.complete(memory, threads, WHOLE)
    digests = sections.digests()
    return replace(tensor, root=manifest_root(tensor.shape, tensor.dtype, sections.chunk_bytes, digests))


class _Sections:
    def __init__(self, tensor: TiledTensor, copy: Copy | None = None) -> None:
        self._tensor, self._copy, self._notes = tensor, copy, NoteFolder(tensor.store.blobs)
        self._sections, self.chunk_bytes = sections_of(tensor), usual_chunk_bytes(tensor.dtype)
        grid, strips = tensor.grid, tensor.grid.counts[1]
        layout = "root", tensor.dtype.str, grid.tile, grid.shape[1], tensor.is_transposed
        self._keys = [
            key_of(*layout, self._bytes(bands), tensor.digests[bands.start * strips : bands.stop * strips])
            for bands in self._sections
        ]

    def complete(self, memory: int, threads: int, share: Share) -> None:
        beside = 2 * self._tensor.tile_bytes + 4 * self.chunk_bytes
        lanes = max(1, min(threads, memory // (self._tensor.band_bytes + beside)))
        self._tensor = replace(self._tensor, room=memory // lanes - beside)
        self._notes.complete(self._keys, self._hash, lanes, share, afresh=self._copy is not None)

    def digests(self) -> Iterator[bytes]:
        shared = b""
        for index, key in enumerate(self._keys):
            note = self._notes.get(key, lambda: self._hash(index))  # noqa: B023 (it is called at once)
            head, whole, _ = self._parts(index)
            shared += note[:head]
            if len(shared) == self.chunk_bytes:
                yield from chunk_digests([np.frombuffer(shared, np.uint8)], self.chunk_bytes)
                shared = b""
            yield note[head : head + _DIGEST_BYTES * whole]
            shared += note[head + _DIGEST_BYTES * whole :]
        yield from chunk_digests([np.frombuffer(shared, np.uint8)], self.chunk_bytes)

    def _bytes(self, bands: range) -> tuple[int, int]:
        grid = self._tensor.grid
        pitch = self._tensor.dtype.itemsize * grid.shape[1]
        return pitch * grid.span(0, bands[0]).start, pitch * grid.span(0, bands[-1]).stop

    def _parts(self, index: int) -> tuple[int, int, int]:
        """The bytes before a section's first chunk, its whole chunks, and the bytes after them."""
        start, stop = self._bytes(self._sections[index])
        head = min(-start % self.chunk_bytes, stop - start)
        return head, *divmod(stop - start - head, self.chunk_bytes)

    def _hash(self, index: int) -> bytes:
        head, whole, _ = self._parts(index)
        first, last = bytearray(), bytearray()

        def middle() -> Iterator[np.ndarray]:
            left = whole * self.chunk_bytes
            done = self._bytes(self._sections[index])[0] // self._tensor.dtype.itemsize
            for piece in self._tensor.pieces(self._sections[index]):
                if self._copy:
                    self._copy(done, piece)
                done += len(piece)
                data = piece.view(np.uint8)
                start = head - len(first)
                first.extend(data[:start].data)
                last.extend(data[start + left :].data)
                yield (inner := data[start : start + left])
                left -= len(inner)

        digests = list(chunk_digests(middle(), self.chunk_bytes))
        return b"".join(chain([first], digests, [last]))
