"""How long work tells its caller how far it has come."""

from collections.abc import Callable

# Called with (work done so far, work in all), possibly from several threads.
Progress = Callable[[int, int], None]


def no_progress(done: int, total: int) -> None:
    """The default for callers that show none."""
