"""BLAKE3 digests of files, remembered so that an unchanged large file is not read again."""

import json
import os
import random
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from blake3 import blake3

from tilewright.errors import TilewrightError, suppress_bad_input
from tilewright.files import write_bytes
from tilewright.formats.compression import open_input
from tilewright.formats.units import KIB, MIB
from tilewright.urls.url import Url, Version, files_under, overlapped

_MEASURED = re.compile(rb"<!--measured-->.*?<!--/measured-->", re.DOTALL)
_SECOND_NS = 10**9
_READ_BYTES = 256 * KIB
# Smaller files are hashed sooner than their digests are looked up.
_LEAST_REMEMBERED_BYTES = 64 * KIB
# A larger input is hashed in pieces, which the shards of a job share out.
_LARGEST_WHOLE_BYTES = 4096 * MIB
_PIECE_BYTES = 256 * MIB
_MOST_HASHED_URL_BYTES = 16 * MIB

Status = os.stat_result | Version
Part = TypeVar("Part")


def digest_value(value: Any) -> str:
    return blake3(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def digest_content(name: str, data: bytes) -> str:
    """The digest of an artifact that is about to be written. That of a page leaves out what was measured."""
    return blake3(_MEASURED.sub(b"", data) if name.endswith(".html") else data).hexdigest()


def digest_file(path: Path, *, decompress: bool = False, limit: int | None = None) -> str:
    hasher = blake3()
    size = 0
    with open_input(path) if decompress else path.open("rb") as file:
        while piece := file.read(_READ_BYTES):
            hasher.update(piece)
            size += len(piece)
            if limit is not None and size > limit:
                raise TilewrightError(
                    f"{path}: expands to over {limit // MIB} MiB. Check that it is the right file."
                )
    return hasher.hexdigest()


def signature(path: Path) -> Sequence[object]:
    """What changes with every write to a file, or to the files of a folder. No program can set ctime."""
    try:
        if isinstance(path, Url):
            return list(_versions(path).items())
        return [_stamp(fresh_status(file)) for file in (files_under(path) if path.is_dir() else [path])]
    except OSError:
        return []


class Digests:
    """A digest holds for as long as the file's signature does. Many processes may share one `folder`.

    Those of URLs go to `shared`, if there is such a folder that other machines see too.
    """

    def __init__(self, folder: Path | None = None, shared: Path | None = None) -> None:
        self._folder, self._shared = folder, shared or folder

    def of_url(self, url: Url) -> str:
        """For a user's input. A large one is known by its server's tag, so that only shards read it."""
        with suppress(FileNotFoundError):
            found = _versions(url)
            is_large = sum(each.size for each in found.values()) > _MOST_HASHED_URL_BYTES
            if is_large and all(each.tag for each in found.values()):
                return digest_value({str(file): _stamp(each) for file, each in found.items()})
        return self.of_input(url)

    def of_input(self, path: Path) -> str:
        try:
            if not path.is_dir():
                return self._of_input_file(path)
            digests = _in_any_order(self._of_input_file, files_under(path))
            return digest_value({str(file.relative_to(path)): digest for file, digest in digests.items()})
        except OSError as error:
            raise TilewrightError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None

    def is_slow(self, path: Path) -> bool:
        """Whether `of_input` would take more than a few seconds, for all that it remembers."""
        unread = 0
        with suppress(OSError):
            for file in files_under(path) if path.is_dir() else [path]:
                size = _size(status := fresh_status(file))
                # A small file is never remembered, so it would count against its folder for ever.
                if size >= _LEAST_REMEMBERED_BYTES and self.recall(file, status, _variant(size)) is None:
                    unread += size
        return unread > _LARGEST_WHOLE_BYTES

    def of_artifact(self, path: Path) -> str | None:
        """None for a missing or unreadable file. The digest of a .gz file covers its uncompressed bytes."""
        with suppress_bad_input(OSError):
            if path.suffix == ".html":
                return digest_content(path.name, path.read_bytes())
            decompress = path.suffix == ".gz"
            read = partial(digest_file, path, decompress=decompress)
            return self._digest(path, decompress, read) if path.is_file() else None
        return None

    def recall(self, path: Path, status: Status, variant: Any = False) -> str | None:
        with suppress(OSError, ValueError):
            match (entry := self._entry(path, status, variant)) and json.loads(entry.read_bytes()):
                case [stamp, str(digest)] if stamp == _stamp(status):
                    return digest
        return None

    def remember(self, path: Path, status: Status, digest: str, variant: Any = False) -> None:
        """Nothing may write to the file until the filesystem's clock has moved on from its times."""
        with suppress(OSError):
            if entry := self._entry(path, status, variant):
                write_bytes(entry, json.dumps([_stamp(status), digest]).encode())

    def remember_copy(self, url: Url, digest: str) -> None:
        """Spare everyone the download of an object that has just been copied from an input."""
        version = url.version()
        self.remember(url, version, digest, _variant(version.size))

    def _entry(self, path: Path, status: Status, variant: Any) -> Path | None:
        folder = self._folder if isinstance(status, os.stat_result) else self._shared if status.tag else None
        return folder and folder / digest_value([str(path), variant])[:32]

    def _of_input_file(self, path: Path) -> str:
        if (size := _size(fresh_status(path))) <= _LARGEST_WHOLE_BYTES:
            return self._digest(path, False, partial(digest_file, path))

        def of_piece(start: int) -> str:
            return self._digest(path, ["piece", start], partial(_digest_piece, path, start))

        def of_pieces() -> str:
            return digest_value(sorted(_in_any_order(of_piece, range(0, size, _PIECE_BYTES)).items()))

        return self._digest(path, _variant(size), of_pieces)

    def _digest(self, path: Path, variant: Any, read: Callable[[], str]) -> str:
        started = time.time_ns()
        status = fresh_status(path)
        if _size(status) < _LEAST_REMEMBERED_BYTES:
            return read()
        if (digest := self.recall(path, status, variant)) is None:
            digest = read()
            if (
                status == fresh_status(path)
                if isinstance(status, Version)
                else status.st_ctime_ns + _tick(status) < started
            ):
                self.remember(path, status, digest, variant)
        return digest


def _variant(size: int) -> Any:
    """How an input file of this size is hashed."""
    return size > _LARGEST_WHOLE_BYTES and ["pieces", size]


def wait_for_tick(path: Path) -> None:
    """Until any write on this filesystem gives a file other times than it has now."""
    time.sleep(_tick(path.stat()) / _SECOND_NS)


def _tick(status: os.stat_result) -> int:
    """A second write within one tick of the filesystem's clock would leave the times as they are."""
    return 2 * _SECOND_NS if status.st_ctime_ns % _SECOND_NS == 0 else _SECOND_NS // 20


def _in_any_order(digest_of: Callable[[Part], str], parts: Iterable[Part]) -> dict[Part, str]:
    """Processes that hash one input at once take its parts in different orders, and so share the work."""
    random.SystemRandom().shuffle(shuffled := list(parts))
    return dict(zip(shuffled, overlapped(digest_of, shuffled), strict=True))


def _digest_piece(path: Path, start: int) -> str:
    hasher = blake3()
    with path.open("rb") as file:
        file.seek(start)
        for _ in range(0, _PIECE_BYTES, _READ_BYTES):
            hasher.update(file.read(_READ_BYTES))
    return hasher.hexdigest()


def fresh_status(path: Path) -> Status:
    """A network filesystem caches `stat`. NFS asks again on opening, and FUSE on reading."""
    if isinstance(path, Url):
        return path.version()
    with path.open("rb", buffering=0) as file:
        file.read(1)
        return os.fstat(file.fileno())


def _size(status: Status) -> int:
    return status.size if isinstance(status, Version) else status.st_size


def _stamp(status: Status) -> list[int | str]:
    if isinstance(status, Version):
        return [status.size, status.tag]
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def _versions(url: Url) -> dict[Url, Version]:
    return url.versions() if url.is_dir() else {url: url.version()}
