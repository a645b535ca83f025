"""Progress with a rate and the time left."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import NamedTuple

from tilewright.formats.units import MIB, format_duration
from tilewright.progress import Progress

LINE_SECONDS = 10.0
_REDRAW_SECONDS = 0.5
_CLEAR_LINE = "\r\x1b[K"


class Unit(NamedTuple):
    """How a rate is shown: the unit's name, and how many counted steps make one."""

    name: str
    steps: float


MULTIPLY_ADDS = Unit("GOP", 5e8)
ELEMENTS = Unit("MiB", MIB / 4)
INSTRUCTIONS = Unit("million instructions", 1e6)


@contextmanager
def meter(
    label: str, unit: Unit | None, say: Callable[[str], None] | None = None, seconds: float = LINE_SECONDS
) -> Iterator[Progress]:
    """Show progress as a line every so many `seconds` to `say`, or else on standard error.

    Without a `unit` it is a search, whose progress is the share of its time limit.
    """
    redraw = say is None and sys.stderr.isatty()
    interval = _REDRAW_SECONDS if redraw else seconds
    opened = started = shown = monotonic()
    showing = threading.Lock()

    def advance(done: int, total: int) -> None:
        nonlocal shown, started
        with showing:
            now = monotonic()
            if done == 0:  # What went before does not count toward the rate.
                started = now
            if now - shown < interval or not 0 < done < total:
                return
            shown = now
            line = f"{label}: {_describe(done, total, now - started, unit)}"
            if say is not None:
                say(line)
            else:
                print(_CLEAR_LINE + line if redraw else f"{line}\n", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        if redraw and shown > opened:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


def _describe(done: int, total: int, elapsed: float, unit: Unit | None) -> str:
    left = format_duration(elapsed * (total - done) / done)
    if unit is None:
        return f"{format_duration(elapsed)} gone, at most {left} left"
    return f"{done / total:.0%} at {done / unit.steps / elapsed:,.1f} {unit.name}/s, {left} left"
