"""BLAKE3 digests of files, remembered so that an unchanged file is not read again."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from blake3 import blake3

from tilewright.errors import TilewrightError
from tilewright.files import write_bytes
from tilewright.formats.compression import open_input
from tilewright.formats.units import MIB

_SECOND_NS = 10**9


def digest_value(value: Any) -> str:
    return blake3(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def digest_file(path: Path, *, decompress: bool = False, limit: int | None = None) -> str:
    hasher = blake3()
    buffer = memoryview(bytearray(MIB))
    size = 0
    with open_input(path) if decompress else path.open("rb") as file:
        while count := file.readinto(buffer):
            hasher.update(buffer[:count])
            size += count
            if limit is not None and size > limit:
                raise TilewrightError(
                    f"{path}: expands to over {limit // MIB} MiB. Check that it is the right file."
                )
    return hasher.hexdigest()


class Digests:
    """A digest holds for as long as the file's size, inode, mtime and ctime do. No program can set ctime."""

    def __init__(self, memory_file: Path | None = None) -> None:
        self._file = memory_file
        self._entries: dict[str, Any] = {}
        self._changed = False
        if memory_file is not None:
            with suppress(OSError, ValueError, TypeError):
                self._entries = dict(json.loads(memory_file.read_bytes()))

    def of_input(self, path: Path) -> str:
        try:
            return self._digest(path, decompress=False)
        except OSError as error:
            raise TilewrightError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None

    def of_artifact(self, path: Path) -> str | None:
        """None for a missing or unreadable file. The digest of a .gz file covers its uncompressed bytes."""
        try:
            return self._digest(path, decompress=path.suffix == ".gz") if path.is_file() else None
        except (OSError, TilewrightError):
            return None

    def save(self) -> None:
        if self._file is not None and self._changed:
            with suppress(OSError):
                write_bytes(self._file, json.dumps(self._entries).encode())
            self._changed = False

    def _digest(self, path: Path, decompress: bool) -> str:
        name = f"{'gz' if decompress else 'raw'}:{path}"
        started = time.time_ns()
        status = path.stat()
        match self._entries.get(name):
            case [signature, str(digest)] if signature == _signature(status):
                return digest
        digest = digest_file(path, decompress=decompress)
        # A second write within one tick of the filesystem's clock would leave the times as they are.
        tick = 2 * _SECOND_NS if status.st_ctime_ns % _SECOND_NS == 0 else _SECOND_NS // 20
        if status.st_ctime_ns + tick < started:
            self._entries[name] = [_signature(status), digest]
            self._changed = True
        return digest


def _signature(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
