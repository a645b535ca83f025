"""Finished blocks on disk, under keys made of their position and the chunks that they were computed from.

A file is a version line and then the block's frames in row-major order. A frame is its length (u32), a
digest of the key, the frame's number and its data, and that data: the sums, compressed with zstandard.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from io import BufferedIOBase
from itertools import islice

import numpy as np
import zstandard
from blake3 import blake3

from tilewright.arithmetic.elements import Elements
from tilewright.errors import TilewrightError
from tilewright.gemm.blocks import FRAME_BYTES, VERSION_LINE, Block, Tiling, cut, frame_shape
from tilewright.gemm.operands import Operands
from tilewright.gemm.plan import Plan
from tilewright.native.threads import Team
from tilewright.store.blobs import digest_name
from tilewright.store.tensors import Store

_FRAME_HEAD = struct.Struct("<I32s")
_MAX_FRAME_BYTES = FRAME_BYTES * 5 // 4
_COMPRESSION_LEVEL = 1


def checkpoint_keys(plan: Plan) -> list[str]:
    """The keys of every checkpoint that a plan can use, which garbage collection must keep."""
    return plan.keys + plan.earlier.keys if plan.earlier else plan.keys


def checkpoint_name(key: str) -> str:
    return digest_name("checkpoints", key, "block")


class Checkpoint:
    """One block's file. Reading keeps a position but no open file, as a band may have thousands."""

    __slots__ = ("_frames_read", "_key", "_operands", "_position", "_store", "block")

    def __init__(self, store: Store, operands: Operands, block: Block, key: str) -> None:
        self.block = block
        self._store = store
        self._key = key
        self._operands = operands
        self._frames_read = 0
        self._position = len(VERSION_LINE)

    @property
    def name(self) -> str:
        return checkpoint_name(self._key)

    def write(self, sums: Elements, team: Team) -> None:
        """Writes the file atomically. Each lane compresses one frame at a time."""
        compressors = [zstandard.ZstdCompressor(_COMPRESSION_LEVEL) for _ in range(team.size)]
        packed: dict[int, tuple[bytes, bytes]] = {}

        def compress(lane: int, frame: tuple[int, tuple[range, range]]) -> None:
            number, (rows, columns) = frame
            values = np.ascontiguousarray(sums[rows.start : rows.stop, columns.start : columns.stop])
            data = compressors[lane].compress(values.view(np.uint8).data)
            packed[number] = _FRAME_HEAD.pack(len(data), self._digest(number, data)), data

        frames = enumerate(self._frames())
        with self._store.blobs.create(self.name) as file:
            file.write(VERSION_LINE)
            while batch := list(islice(frames, team.size)):
                team.run(compress, batch)
                for number, _ in batch:
                    file.writelines(packed.pop(number))

    def is_sound(self) -> bool:
        """Whether the file is there, with every byte as it was written for this key."""
        try:
            with self._store.blobs.open(self.name) as file:
                return (
                    file.read(len(VERSION_LINE)) == VERSION_LINE
                    and all(self._read_frame(file, number) for number, _ in enumerate(self._frames()))
                    and not file.read(1)
                )
        except OSError:
            return False

    def next_frame(self, decompressor: zstandard.ZstdDecompressor) -> Elements:
        """The values of the frame after the last one read, flat."""
        try:
            with self._store.blobs.open(self.name) as file:
                file.seek(self._position)
                data = self._read_frame(file, self._frames_read)
        except OSError:
            data = None
        if not data:
            place = self._store.blobs.place(self.name)
            raise TilewrightError(f"{place}: changed while it was in use. Run the same command again.")
        self._frames_read += 1
        self._position += _FRAME_HEAD.size + len(data)
        return np.frombuffer(decompressor.decompress(data), self._operands.sums)

    def _frames(self) -> Iterator[tuple[range, range]]:
        height, width = frame_shape(self._operands.stacking.columns, self._operands.sums)
        for rows in cut(range(len(self.block.rows)), height):
            for columns in cut(range(len(self.block.columns)), width):
                yield rows, columns

    def _read_frame(self, file: BufferedIOBase, number: int) -> bytes | None:
        head = file.read(_FRAME_HEAD.size)
        if len(head) < _FRAME_HEAD.size:
            return None
        length, digest = _FRAME_HEAD.unpack(head)
        data = file.read(min(length, _MAX_FRAME_BYTES))
        return data if len(data) == length and self._digest(number, data) == digest else None

    def _digest(self, number: int, data: bytes) -> bytes:
        return blake3(data, key=bytes.fromhex(self._key)).update(struct.pack("<Q", number)).digest()


def checkpoints_of(tiling: Tiling, store: Store) -> Iterator[Checkpoint]:
    for block, key in zip(tiling.blocks(), tiling.keys, strict=True):
        yield Checkpoint(store, tiling.operands, block, key)


def discard_checkpoints(store: Store, plan: Plan, wrong: Iterable[Sequence[int]]) -> int:
    """Remove the blocks that overlap a (row start, row stop, column start, column stop), and count them.

    Rows count through a stack's results, one below another.
    """
    rectangles = list(wrong)
    discarded = 0
    for tiling in filter(None, (plan.tiling, plan.earlier)):
        for checkpoint in checkpoints_of(tiling, store):
            rows, columns = checkpoint.block.rows, checkpoint.block.columns
            if any(
                top < rows.stop and rows.start < bottom and first < columns.stop and columns.start < last
                for top, bottom, first, last in rectangles
            ):
                discarded += store.blobs.exists(checkpoint.name)
                store.blobs.remove(checkpoint.name)
    return discarded
