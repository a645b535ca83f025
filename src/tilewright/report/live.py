"""The progress of a run: one live display on a terminal, and a few plain lines anywhere else."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from time import monotonic

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tilewright.formats.text import printable
from tilewright.formats.units import format_duration, plural
from tilewright.report.terminal import terminal

_MOST_STEPS_SHOWN = 6
_FIRST_PAUSE_SECONDS = 10
_MOST_PLAIN_LINES = 12
_TAIL_BYTES = 400


class Display:
    """What a running step is doing is the last line of its log, which also works for a step on a cluster."""

    def __init__(self) -> None:
        self.console = terminal()
        self.done = self.total = 0
        self.running: dict[int, tuple[str, Path]] = {}
        self._started = monotonic()
        self._stopped = threading.Event()
        self._live: Live | None = None

    def start(self) -> None:
        self._started = monotonic()
        if self.console.is_terminal and not self.console.is_dumb_terminal:
            self._live = Live(
                console=self.console, get_renderable=self._render, transient=True, refresh_per_second=4,
                redirect_stdout=False, redirect_stderr=False,
            )  # fmt: skip
            self._live.start()
            # A kill would leave the cursor hidden.
            self.console.show_cursor()
        else:
            self.console.print(f"Running {plural(self.total, 'step')}.")
            threading.Thread(target=self._print_now_and_then, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._live is not None:
            self._live.stop()

    def _print_now_and_then(self) -> None:
        for line in range(_MOST_PLAIN_LINES):
            if self._stopped.wait(_FIRST_PAUSE_SECONDS * 2**line):
                return
            self.console.print("; ".join([self._count(), *self._activities()[:2]]))

    def _render(self) -> Group:
        head = Table.grid(padding=(0, 2))
        head.add_row(ProgressBar(max(1, self.total), self.done, width=24), self._count())
        lines = self._activities()
        if len(lines) > _MOST_STEPS_SHOWN:
            lines[_MOST_STEPS_SHOWN:] = [f"and {len(lines) - _MOST_STEPS_SHOWN:,} more"]
        return Group(head, *(Text(f"  {line}", no_wrap=True, overflow="ellipsis") for line in lines))

    def _count(self) -> str:
        return f"{self.done:,} of {self.total:,} steps in {format_duration(monotonic() - self._started)}"

    def _activities(self) -> list[str]:
        steps = list(self.running.values())
        return [
            printable(f"{name}: {news}" if index < _MOST_STEPS_SHOWN and (news := _last_news(log)) else name)
            for index, (name, log) in enumerate(steps)
        ]


def _last_news(log: Path) -> str:
    with suppress(OSError, IndexError), log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        line = file.read().decode(errors="replace").splitlines()[-1]
        return "" if "started with key" in line else line.rpartition(": ")[2]
    return ""
