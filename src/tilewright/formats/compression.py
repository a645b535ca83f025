"""Reading inputs that may be compressed."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import zstandard

from tilewright.errors import TilewrightError
from tilewright.formats.units import MIB, format_bytes

_GZIP_MAGIC = b"\x1f\x8b\x08"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# A few bytes of zstd can stand for 128 KiB, so the size of a feed bounds the memory it takes.
_ZSTD_FEED_BYTES = 128


class _ZstdReader(io.RawIOBase):
    """Unlike the library's own stream reader, notices a file that ends inside a frame."""

    def __init__(self, source: BinaryIO) -> None:
        self._pieces = self._decompress(source)
        self._pending = memoryview(b"")

    @staticmethod
    def _decompress(source: BinaryIO) -> Iterator[bytes]:
        decompressor = zstandard.ZstdDecompressor()
        frame = decompressor.decompressobj()
        while feed := (frame.eof and frame.unused_data) or source.read(_ZSTD_FEED_BYTES):
            if frame.eof:
                frame = decompressor.decompressobj()
            if piece := frame.decompress(feed):
                yield piece
        if not frame.eof:
            raise EOFError("the data ends inside a zstd frame")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._pending = self._pending or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._pending))
        buffer[:count] = self._pending[:count]
        self._pending = self._pending[count:]
        return count


@contextmanager
def open_input(path: Path) -> Iterator[io.BufferedReader]:
    """Open a user's file, undoing gzip or zstd whatever it is called."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise TilewrightError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    with file:
        try:
            magic = file.peek(4)
            if magic.startswith(_GZIP_MAGIC):
                yield io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=file)))
            elif magic.startswith(_ZSTD_MAGIC):
                yield io.BufferedReader(_ZstdReader(file))
            else:
                yield file
        except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
            raise TilewrightError(
                f"{path}: the compressed data is damaged or cut short ({error}). Copy or compress it again."
            ) from None


def read_input(path: Path, limit: int) -> bytes:
    """The uncompressed bytes of a user's file, of which there may be `limit` at most."""
    pieces: list[bytes] = []
    size = 0
    with open_input(path) as stream:
        while piece := stream.read(MIB):
            pieces.append(piece)
            size += len(piece)
            if size > limit:
                raise TilewrightError(
                    f"{path}: holds more than {format_bytes(limit)}, the limit for this kind of file. "
                    "Check that it is the right file."
                )
    return b"".join(pieces)
