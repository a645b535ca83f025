"""The file operations that the store and the checkpoints share."""

import errno
import io
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tilewright.errors import TilewrightError, remedy_for
from tilewright.files import atomic_write, is_temporary
from tilewright.formats.units import KIB, format_bytes

_COMPARED_BYTES = 64 * KIB
_STORED_NAME = re.compile(r"[0-9a-f]{64}\.[a-z]+")


def open_regular(path: Path) -> io.BufferedReader:
    """Open a stored file. A link, a pipe or a folder in its place raises OSError."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file")
    return os.fdopen(descriptor, "rb")


def holds_exactly(file: BinaryIO, parts: Iterable[bytes | memoryview]) -> bool:
    """Whether the rest of a file is these parts, and no more."""
    for part in parts:
        for start in range(0, len(part), _COMPARED_BYTES):
            expected = bytes(part[start : start + _COMPARED_BYTES])
            if file.read(len(expected)) != expected:
                return False
    return not file.read(1)


@contextmanager
def publish(path: Path) -> Iterator[BinaryIO]:
    """`atomic_write`, with a message for the user when the disk refuses."""
    with _explained(path), atomic_write(path, follow_links=False) as file:
        yield file


@contextmanager
def background_sync() -> Iterator[Callable[[Path], None]]:
    """Yields a function that syncs a file in the background. At most one sync is pending at a time."""
    with ThreadPoolExecutor(1) as syncer:
        pending = syncer.submit(lambda: None)

        def sync(path: Path) -> None:
            nonlocal pending
            pending.result()
            pending = syncer.submit(_sync, path)

        yield sync
        pending.result()


def _sync(path: Path) -> None:
    with _explained(path), open_regular(path) as file:
        os.fsync(file.fileno())


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TilewrightError(
            f"{path}: cannot be written ({error.strerror}). {remedy_for(error)}, then run the same command "
            "again; finished work is kept."
        ) from None


def require_free_space(directory: Path, needed: int) -> None:
    existing = next(folder for folder in (directory, *directory.absolute().parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if free < needed:
        raise TilewrightError(
            f"{directory}: the product needs up to {format_bytes(needed)} of disk space and "
            f"{format_bytes(free)} is free. Free some (`tilewright gc` may help) and run the same command "
            "again; finished work is kept."
        )


def sweep_files(folders: Iterable[Path], is_needed: Callable[[Path], bool], dry_run: bool) -> tuple[int, int]:
    """Remove the unneeded files from folders laid out as `<xx>/<name>`. Returns (files, bytes)."""
    count = size = 0
    for folder in folders:
        for path in folder.glob("??/*"):
            with suppress(FileNotFoundError):
                status = path.lstat()
                is_ours = _STORED_NAME.fullmatch(path.name) or is_temporary(path.name)
                if stat.S_ISDIR(status.st_mode) or not is_ours or is_needed(path):
                    continue
                if not dry_run:
                    path.unlink()
                count += 1
                size += status.st_size
    return count, size
