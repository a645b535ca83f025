"""Progress with a rate and the time left."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from tilewright.progress import Progress

LINE_SECONDS = 10.0
_REDRAW_SECONDS = 0.5
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def meter(
    label: str, amount: float, unit: str | None, say: Callable[[str], None] | None = None
) -> Iterator[Progress]:
    """Show work of `amount` units: as occasional lines to `say`, or else on standard error.

    Without a `unit` it is a search, whose progress is the share of its time limit.
    """
    redraw = say is None and sys.stderr.isatty()
    interval = _REDRAW_SECONDS if redraw else LINE_SECONDS
    started = shown = monotonic()
    showing = threading.Lock()

    def advance(done: int, total: int) -> None:
        nonlocal shown
        with showing:
            now = monotonic()
            if now - shown < interval or not 0 < done < total:
                return
            shown = now
            share, elapsed = done / total, now - started
            left = _duration(elapsed * (1 - share) / share)
            if unit is None:
                line = f"{label}: {_duration(elapsed)} gone, at most {left} left"
            else:
                line = f"{label}: {share:.0%} at {amount * share / elapsed:,.1f} {unit}/s, {left} left"
            if say is not None:
                say(line)
            else:
                print(
                    _CLEAR_LINE + line if redraw else line,
                    end="" if redraw else "\n",
                    file=sys.stderr,
                    flush=True,
                )

    try:
        yield advance
    finally:
        if redraw and shown > started:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
