"""Where a store keeps its bytes: named blobs that appear whole or not at all."""

import errno
import os
import re
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from tilewright.errors import TilewrightError, remedy_for
from tilewright.files import atomic_write, is_temporary
from tilewright.formats.units import KIB, format_bytes

_COMPARED_BYTES = 64 * KIB
_STORED_NAME = re.compile(r"[0-9a-f]{64}\.[a-z]+")

Parts = Iterable[bytes | memoryview]


class Blobs(ABC):
    """Names are relative paths. Any number of threads and processes may share the same blobs."""

    @abstractmethod
    def place(self, name: str) -> str:
        """What messages call a blob."""

    @abstractmethod
    def open(self, name: str) -> BufferedIOBase:
        """A seekable reader. It raises OSError if there is no such blob."""

    @abstractmethod
    def create(self, name: str) -> AbstractContextManager[BinaryIO]:
        """A writer, whose blob replaces any other of its name once it is closed without an error."""

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def remove(self, name: str) -> None:
        """Does nothing if there is no such blob."""

    @abstractmethod
    def listing(self, folder: str) -> Iterator[tuple[str, int]]:
        """The name and size of each blob that `digest_name` puts in a folder."""

    def sync(self, name: str) -> None:  # noqa: B027 (only a disk has to be asked)
        """Make a blob outlast a power cut."""

    def require_room(self, needed: int) -> None:  # noqa: B027 (only a disk fills up)
        """Refuse work that would need more bytes than are free."""

    def ensure(self, name: str, parts: Callable[[], Parts]) -> None:
        """Write a blob unless it holds these parts already."""
        with suppress(OSError), self.open(name) as present:
            if holds_exactly(present, parts()):
                return
        # Not synced: a file torn by a power cut fails its digest, and is then stored again.
        with self.create(name) as file:
            file.writelines(parts())

    def sweep(self, folders: Iterable[str], needed: set[str], dry_run: bool) -> tuple[int, int]:
        """Remove our blobs from these folders, but for the `needed` digests. Returns (files, bytes)."""
        count = total = 0
        for folder in folders:
            for name, size in self.listing(folder):
                path = PurePosixPath(name)
                if (_STORED_NAME.fullmatch(path.name) or is_temporary(path.name)) and path.stem not in needed:
                    if not dry_run:
                        self.remove(name)
                    count, total = count + 1, total + size
        return count, total


@dataclass(frozen=True)
class Folder(Blobs):
    path: Path

    def place(self, name: str) -> str:
        return str(self.path / name)

    def open(self, name: str) -> BufferedIOBase:
        """A link, a pipe or a folder in a blob's place raises OSError too."""
        descriptor = os.open(f"{self.path}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "Not a regular file")
        return os.fdopen(descriptor, "rb")

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        with self._explained(name), atomic_write(self.path / name, follow_links=False) as file:
            yield file

    def exists(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def listing(self, folder: str) -> Iterator[tuple[str, int]]:
        for path in (self.path / folder).glob("??/*"):
            with suppress(FileNotFoundError):
                if not stat.S_ISDIR((status := path.lstat()).st_mode):
                    yield str(path.relative_to(self.path)), status.st_size

    def sync(self, name: str) -> None:
        with self._explained(name), self.open(name) as file:
            os.fsync(file.fileno())

    def require_room(self, needed: int) -> None:
        existing = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        if (free := shutil.disk_usage(existing).free) < needed:
            raise TilewrightError(
                f"{self.path}: the product needs up to {format_bytes(needed)} of disk space and "
                f"{format_bytes(free)} is free. Free some (`tilewright gc` may help) and run the same "
                "command again; finished work is kept."
            )

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TilewrightError(
                f"{self.place(name)}: cannot be written ({error.strerror}). {remedy_for(error)}, then run "
                "the same command again; finished work is kept."
            ) from None


def digest_name(folder: str, digest: str, suffix: str) -> str:
    return f"{folder}/{digest[:2]}/{digest}.{suffix}"


def holds_exactly(file: BufferedIOBase, parts: Parts) -> bool:
    """Whether the rest of a file is these parts, and no more."""
    for part in parts:
        for start in range(0, len(part), _COMPARED_BYTES):
            expected = bytes(part[start : start + _COMPARED_BYTES])
            if file.read(len(expected)) != expected:
                return False
    return not file.read(1)
