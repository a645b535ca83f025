"""Reading inputs that may be compressed."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import zstandard

from tilewright.errors import TilewrightError
from tilewright.formats.units import GIB, MIB, format_bytes

COMPRESSED_SUFFIXES = (".gz", ".zst", ".zstd")

_GZIP_MAGIC = b"\x1f\x8b\x08"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_SKIPPABLE_MAGIC = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_LARGEST_WINDOW_BYTES = 2 * GIB
# What zstd uses at levels up to 19 without --long, so any budget must allow it.
_USUAL_WINDOW_BYTES = 8 * MIB
_REPEATED_BYTE_BLOCK = 1


class _ZstdReader(io.RawIOBase):
    """Feeds the library one block at a time, which bounds memory and notices a file that ends early."""

    def __init__(self, source: BinaryIO, name: str, memory: int | None) -> None:
        self._source, self._name, self._memory = source, name, memory
        self._decompressor = zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW_BYTES)
        self._pieces = filter(None, self._frames())
        self._pending = memoryview(b"")

    def _frames(self) -> Iterator[bytes]:
        while magic := self._source.read(4):
            if _SKIPPABLE_MAGIC.match(magic):
                size = int.from_bytes(self._take(4), "little")
                for done in range(0, size, MIB):
                    self._take(min(MIB, size - done))
            else:
                header = magic + self._take(1)
                yield from self._blocks(header + self._take(zstandard.frame_header_size(header) - 5))

    def _blocks(self, header: bytes) -> Iterator[bytes]:
        parameters = zstandard.get_frame_parameters(header)
        frame = self._decompressor.decompressobj()
        frame.decompress(header)
        made = fields = 0
        while not fields & 1:
            fields = int.from_bytes(start := self._take(3), "little")
            size = 1 if fields >> 1 & 3 == _REPEATED_BYTE_BLOCK else fields >> 3
            piece = frame.decompress(start + self._take(size))
            made += len(piece)
            self._check_window(parameters.window_size, made)
            yield piece
        if parameters.has_checksum:
            frame.decompress(self._take(4))

    def _check_window(self, window: int, made: int) -> None:
        """A window takes memory only as it fills."""
        if self._memory is not None and min(window, made) > max(self._memory // 2, _USUAL_WINDOW_BYTES):
            raise TilewrightError(
                f"{self._name}: was compressed with a window of {format_bytes(window)}, which does not fit "
                f"in half of the {format_bytes(self._memory)} budget. Raise `memory` to over "
                f"{format_bytes(2 * window)}, or compress it again without --long or --ultra."
            )

    def _take(self, count: int) -> bytes:
        if len(data := self._source.read(count)) < count:
            raise EOFError("the data ends inside a zstd frame")
        return data

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._pending = self._pending or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._pending))
        buffer[:count] = self._pending[:count]
        self._pending = self._pending[count:]
        return count


def open_plain(path: Path) -> io.BufferedReader:
    """Open a user's file as it is."""
    if path.is_dir():
        raise TilewrightError(f"{path}: is a folder. Name a file in it.")
    try:
        return path.open("rb")
    except OSError as error:
        raise TilewrightError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


@contextmanager
def open_input(path: Path, memory: int | None = None) -> Iterator[io.BufferedReader]:
    """Open a user's file, undoing gzip or zstd whatever it is called, in at most half of `memory`."""
    with open_plain(path) as file:
        try:
            magic = file.peek(4)
            if magic.startswith(_GZIP_MAGIC):
                yield io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=file)))
            elif magic.startswith(_ZSTD_MAGIC) or _SKIPPABLE_MAGIC.match(magic):
                yield io.BufferedReader(_ZstdReader(file, str(path), memory))
            else:
                yield file
        except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
            raise TilewrightError(
                f"{path}: the compressed data is damaged or cut short ({error}). Copy or compress it again."
            ) from None


def is_decompressed(stream: io.BufferedReader) -> bool:
    return isinstance(stream.raw, gzip.GzipFile | _ZstdReader)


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
