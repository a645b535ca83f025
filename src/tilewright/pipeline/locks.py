"""Keeping runs apart. The locks are `flock`s, which die with their process and never need clearing."""

import fcntl
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from tilewright.errors import TilewrightError
from tilewright.files import write_bytes

_RUN_VARIABLE = "TILEWRIGHT_RUN"
_WATCH_SECONDS = 0.5


def lock(path: Path, *, shared: bool) -> IO[bytes] | None:
    """The lock, held until closed. A shared one is waited for; an exclusive one that is taken gives None."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("ab+")
    try:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    except OSError as error:
        file.close()
        raise TilewrightError(
            f"{path}: cannot be locked ({error.strerror}). Work on a filesystem that supports flock."
        ) from None
    return file


def claim_folder(state: Path) -> IO[bytes]:
    """Become the one live run of a folder, which disowns every job of the runs before."""
    held = lock(state / "run.lock", shared=False)
    if held is None:
        raise TilewrightError(f"Another run is at work in {Path.cwd()}. Wait for it to end, or stop it.")
    os.environ[_RUN_VARIABLE] = os.urandom(16).hex()
    write_bytes(state / "run.id", os.environ[_RUN_VARIABLE].encode())
    return held


def exit_if_disowned(state: Path) -> None:
    """End a job that outlived its run, without touching the files of the run that followed."""
    with suppress(OSError, KeyError):
        if (state / "run.id").read_text() != os.environ[_RUN_VARIABLE]:
            os._exit(1)


def watch_for_later_runs(state: Path) -> None:
    def watch() -> None:
        while True:
            exit_if_disowned(state)
            time.sleep(_WATCH_SECONDS)

    threading.Thread(target=watch, daemon=True).start()
