"""Keeping runs apart. The locks are `flock`s, which die with their process and never need clearing.

A run leaves its id in a folder of `claims`. In a bucket, that id is part of a `Lease`.
"""

import atexit
import fcntl
import io
import os
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

from blake3 import blake3

from tilewright.errors import RequestError, TilewrightError
from tilewright.files import write_bytes
from tilewright.pipeline.layout import STORE
from tilewright.pipeline.lease import LEASE_SECONDS, Lease
from tilewright.urls.url import Url

_WATCH_SECONDS = 0.5
_BUCKET_WATCH_SECONDS = 5
_NOBODY = "nobody"


def share_store(results: Path) -> IO[bytes]:
    """Keep `tilewright gc` out of the store until the returned file is closed, first waiting for it."""
    if isinstance(results, Url):
        return io.BytesIO()  # The run's lease does that.
    return _lock(results / STORE / ".lock", fcntl.LOCK_SH)


def take_store(results: Path) -> IO[bytes] | Lease | None:
    """Have the store alone until what is returned is closed. None if it is in use."""
    if isinstance(results, Url):
        lease = Lease(results / STORE / "run.id")
        return lease if lease.take() else None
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


def claim_bucket(results: Url) -> Lease:
    """Likewise among machines. Claim the working folder first, which shows that its last run is dead."""
    holder = blake3(os.fsencode(f"{os.uname().nodename} {Path.cwd()}")).hexdigest(16)
    lease = Lease(results / STORE / "run.id", holder)
    if not lease.take():
        raise TilewrightError(
            f"Another run, or `tilewright gc`, is at work in {results}. Wait for it to end. If it was "
            f"killed, wait {LEASE_SECONDS} seconds."
        )
    os.environ[variable_for("RUN", results / STORE)] = lease.id
    atexit.register(lease.close)
    return lease


def follow_last_claim(claims: Path) -> None:
    """Have the next claim disown this run's jobs, even if it never claims the folder itself."""
    os.environ[variable_for("RUN", claims)] = _owner(claims)


def is_disowned(claims: Path) -> bool:
    """A step that is run by hand belongs to no run."""
    run = os.environ.get(variable_for("RUN", claims))
    return run is not None and _owner(claims) not in (run, _NOBODY)


def exit_if_disowned(claims: Path) -> None:
    """End a job that outlived its run, without touching the files of the run that followed."""
    if is_disowned(claims):
        os._exit(1)


def watch_for_later_runs(claims: Path) -> None:
    def watch() -> None:
        while True:
            with suppress(RequestError):
                exit_if_disowned(claims)
            time.sleep(_BUCKET_WATCH_SECONDS if isinstance(claims, Url) else _WATCH_SECONDS)

    threading.Thread(target=watch, daemon=True).start()


def variable_for(subject: str, claims: Path) -> str:
    """Jobs learn of their run from the environment: a variable for each folder, as a run may have several."""
    return f"TILEWRIGHT_{subject}_{zlib.crc32(os.fsencode(str(claims))):08X}"


def _owner(claims: Path) -> str:
    if isinstance(claims, Url):
        with suppress(FileNotFoundError):
            return (claims / "run.id").read_text(errors="replace").partition("\n")[0]
        return _NOBODY
    # A step asks before every write, so this goes without pathlib and buffers.
    with suppress(OSError), io.FileIO(f"{claims}/run.id") as file:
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
