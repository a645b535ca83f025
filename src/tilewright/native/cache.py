"""Where compiled code is kept: never beside the source, which may be read-only."""

import atexit
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
from blake3 import blake3

from tilewright.files import write_bytes

_DIGEST_BYTES = 32


@cache
def cache_directory() -> Path:
    """`$TILEWRIGHT_CACHE` or the user's cache folder; a temporary folder where that cannot be written."""
    for make_directory in (_usual_directory, _private_directory, _temporary_directory):
        with suppress(OSError, RuntimeError):
            if os.access(directory := make_directory(), os.W_OK | os.X_OK):
                return directory
    return Path(os.devnull)  # Every read and write fails, so each process compiles for itself.


def read_entry(key: str) -> bytes | None:
    """The object code under a key, unless it is missing, damaged or another key's."""
    with suppress(OSError):
        entry = (cache_directory() / "llvm" / key).read_bytes()
        if entry == _with_checksum(key, entry[_DIGEST_BYTES:]):
            return entry[_DIGEST_BYTES:]
    return None


def write_entry(key: str, object_code: bytes) -> None:
    with suppress(OSError):  # A full cache disk costs time, not the result.
        write_bytes(cache_directory() / "llvm" / key, _with_checksum(key, object_code))


def _with_checksum(key: str, object_code: bytes) -> bytes:
    return blake3(key.encode() + object_code).digest() + object_code


def _usual_directory() -> Path:
    # `expanduser` fails for a user without a home, who would otherwise get a folder named "~".
    directory = Path(os.environ.get("TILEWRIGHT_CACHE") or platformdirs.user_cache_path("tilewright"))
    directory = directory.expanduser().absolute()
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _private_directory() -> Path:
    """A folder that outlives the process. Its code will be run, so only this user may write to it."""
    directory = Path(tempfile.gettempdir(), f"tilewright-cache-{os.getuid()}")
    directory.mkdir(0o700, exist_ok=True)
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(directory)
    return directory


def _temporary_directory() -> Path:
    directory = tempfile.mkdtemp(prefix="tilewright-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
