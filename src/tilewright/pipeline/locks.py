"""Keeping runs apart. The locks are `flock`s, which die with their process and never need clearing."""

import fcntl
import io
import os
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

from tilewright.errors import TilewrightError
from tilewright.files import write_bytes
from tilewright.pipeline.layout import STORE

_WATCH_SECONDS = 0.5
_NOBODY = "nobody"


def share_store(results: Path) -> IO[bytes]:
    """Keep `tilewright gc` out of the store until the returned file is closed, first waiting for it."""
    return _lock(results / STORE / ".lock", fcntl.LOCK_SH)


def take_store(results: Path) -> IO[bytes] | None:
    """Have the store alone until the returned file is closed. None if it is in use."""
    with suppress(BlockingIOError):
        return _lock(results / STORE / ".lock", fcntl.LOCK_EX | fcntl.LOCK_NB)
    return None


def claim_folder(state: Path) -> IO[bytes]:
    """Become the one live run of a folder, which disowns every job of the runs before."""
    try:
        held = _lock(state / "run.lock", fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise TilewrightError(
            f"Another run is at work in {Path.cwd()}. Wait for it to end, or stop it."
        ) from None
    run = os.environ[variable_for("RUN", state)] = os.urandom(16).hex()
    write_bytes(state / "run.id", run.encode())
    return held


def follow_last_claim(state: Path) -> None:
    """Have the next claim disown this run's jobs, even if it never claims the folder itself."""
    os.environ[variable_for("RUN", state)] = _owner(state)


def is_disowned(state: Path) -> bool:
    """A step that is run by hand belongs to no run."""
    run = os.environ.get(variable_for("RUN", state))
    return run is not None and _owner(state) not in (run, _NOBODY)


def exit_if_disowned(state: Path) -> None:
    """End a job that outlived its run, without touching the files of the run that followed."""
    if is_disowned(state):
        os._exit(1)


def watch_for_later_runs(state: Path) -> None:
    def watch() -> None:
        while True:
            exit_if_disowned(state)
            time.sleep(_WATCH_SECONDS)

    threading.Thread(target=watch, daemon=True).start()


def variable_for(subject: str, state: Path) -> str:
    """Jobs learn of their run from the environment: a variable for each folder, as a run may have several."""
    return f"TILEWRIGHT_{subject}_{zlib.crc32(bytes(state)):08X}"


def _owner(state: Path) -> str:
    # A step asks before every write, so this goes without pathlib and buffers.
    with suppress(OSError), io.FileIO(f"{state}/run.id") as file:
        return file.read().decode(errors="replace")
    return _NOBODY


def _lock(path: Path, operation: int) -> IO[bytes]:
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("ab+")
    try:
        fcntl.flock(file, operation)
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError):
            raise
        raise TilewrightError(
            f"{path}: cannot be locked ({error.strerror}). Work on a filesystem that supports flock."
        ) from None
    return file
