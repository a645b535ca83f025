"""Where compiled code is kept: never beside the source, which may be read-only."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs


@cache
def cache_directory() -> Path:
    """`$TILEWRIGHT_CACHE` or the user's cache folder; a temporary folder where that cannot be written."""
    directory = Path(os.environ.get("TILEWRIGHT_CACHE") or platformdirs.user_cache_path("tilewright"))
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    temporary = tempfile.mkdtemp(prefix="tilewright-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)
