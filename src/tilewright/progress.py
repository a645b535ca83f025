"""How long work tells its caller how far it has come."""

from collections.abc import Callable
from threading import Lock

# Called with (work done so far, work in all), possibly from several threads.
Progress = Callable[[int, int], None]


def no_progress(done: int, total: int) -> None:
    """The default for callers that show none."""


def counter(progress: Progress, total: int) -> Callable[[int], None]:
    """A function that any thread calls with the amount that it has just done."""
    done, lock = 0, Lock()

    def advance(amount: int) -> None:
        nonlocal done
        with lock:
            done += amount
            progress(done, total)

    return advance
