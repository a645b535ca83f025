"""BLAKE3 digests of files, remembered so that an unchanged large file is not read again."""

import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from blake3 import blake3

from tilewright.errors import TilewrightError
from tilewright.files import write_bytes
from tilewright.formats.compression import open_input
from tilewright.formats.units import KIB, MIB

_MEASURED = re.compile(rb"<!--measured-->.*?<!--/measured-->", re.DOTALL)
_SECOND_NS = 10**9
# Smaller files are hashed sooner than their digests are looked up.
_LEAST_REMEMBERED_BYTES = 64 * KIB


def digest_value(value: Any) -> str:
    return blake3(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def digest_content(name: str, data: bytes) -> str:
    """The digest of an artifact that is about to be written. That of a page leaves out what was measured."""
    return blake3(_MEASURED.sub(b"", data) if name.endswith(".html") else data).hexdigest()


def digest_file(path: Path, *, decompress: bool = False, limit: int | None = None) -> str:
    hasher = blake3()
    size = 0
    with open_input(path) if decompress else path.open("rb") as file:
        while piece := file.read(256 * KIB):
            hasher.update(piece)
            size += len(piece)
            if limit is not None and size > limit:
                raise TilewrightError(
                    f"{path}: expands to over {limit // MIB} MiB. Check that it is the right file."
                )
    return hasher.hexdigest()


def signature(path: Path) -> list[list[int]]:
    """What changes with every write to a file, or to the files of a folder. No program can set ctime."""
    try:
        return [_stamp(_fresh_status(file)) for file in (_files_under(path) if path.is_dir() else [path])]
    except OSError:
        return []


class Digests:
    """A digest holds for as long as the file's signature does. Many processes may share one `folder`."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def of_input(self, path: Path) -> str:
        try:
            if not path.is_dir():
                return self._digest(path, decompress=False)
            files = _files_under(path)
            return digest_value({str(file.relative_to(path)): self._digest(file, False) for file in files})
        except OSError as error:
            raise TilewrightError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None

    def of_artifact(self, path: Path) -> str | None:
        """None for a missing or unreadable file. The digest of a .gz file covers its uncompressed bytes."""
        try:
            if path.suffix == ".html":
                return digest_content(path.name, path.read_bytes())
            return self._digest(path, decompress=path.suffix == ".gz") if path.is_file() else None
        except (OSError, TilewrightError):
            return None

    def _digest(self, path: Path, decompress: bool) -> str:
        started = time.time_ns()
        status = _fresh_status(path)
        if self._folder is None or status.st_size < _LEAST_REMEMBERED_BYTES:
            return digest_file(path, decompress=decompress)
        entry = self._folder / digest_value([str(path), decompress])[:32]
        with suppress(OSError, ValueError):
            match json.loads(entry.read_bytes()):
                case [stamp, str(digest)] if stamp == _stamp(status):
                    return digest
        digest = digest_file(path, decompress=decompress)
        # A second write within one tick of the filesystem's clock would leave the times as they are.
        tick = 2 * _SECOND_NS if status.st_ctime_ns % _SECOND_NS == 0 else _SECOND_NS // 20
        if status.st_ctime_ns + tick < started:
            with suppress(OSError):
                write_bytes(entry, json.dumps([_stamp(status), digest]).encode())
        return digest


def _fresh_status(path: Path) -> os.stat_result:
    """A network filesystem caches `stat`. NFS asks again on opening, and FUSE on reading."""
    with path.open("rb", buffering=0) as file:
        file.read(1)
        return os.fstat(file.fileno())


def _stamp(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def _files_under(folder: Path) -> list[Path]:
    walk = os.walk(folder, followlinks=True)
    return sorted(Path(parent, name) for parent, _, names in walk for name in names)
