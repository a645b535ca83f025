"""Errors that are shown to the user as a message, without a traceback."""

import errno
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class TilewrightError(Exception):
    """Something the user can put right. The message names the file, the place and the remedy."""


class VerificationError(TilewrightError):
    """A check ran to its end and found a wrong result. `details` are its findings as JSON values."""

    def __init__(self, message: str, **details: object) -> None:
        super().__init__(message)
        self.details = details


class OutOfMemoryError(TilewrightError, MemoryError):
    """Something that must be held whole does not fit in memory."""


class RequestError(TilewrightError):
    """A server could not be asked, or refused. It is no OSError, which would be taken for a missing file."""


@contextmanager
def suppress_bad_input(*others: type[Exception]) -> Iterator[None]:
    """A failed request says nothing about the file, so it is still raised."""
    try:
        with suppress(*others):
            yield
    except RequestError:
        raise
    except TilewrightError:
        pass


def install_command(extra: str) -> str:
    """It names this Python, since the `pip` on the user's PATH may be another environment's."""
    return shlex.join([sys.executable, "-m", "pip", "install", f"tilewright[{extra}]"])


def remedy_for(error: OSError) -> str:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return "Free some disk space" if full else "Check the path and its permissions"


def describe_os_error(error: OSError, place: object) -> str:
    """A message for a failed read or write. `place` stands in where the error names no file."""
    problem = f"{error.filename or place}: {error.strerror or error}"
    return f"{problem}. {remedy_for(error)}, then run the same command again."
