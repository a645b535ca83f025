"""An object as a file: read in ranges, and written in parts."""

import io
from collections.abc import Callable, Sequence
from typing import Any

_LEAST_WINDOW_BYTES = 1 << 16
_MOST_WINDOW_BYTES = 1 << 22
_RUNS_AT_ONCE = 256


class RangeReader(io.RawIOBase):
    """`fetch` takes a start and a stop. While reads follow each other, each request asks further ahead.

    `fetch_runs` takes several starts and a length, and asks for those runs at the same time.
    """

    def __init__(
        self, size: int, fetch: Callable[[int, int], Any], fetch_runs: Callable[[Sequence[int], int], Any]
    ) -> None:
        self.size, self._fetch, self._fetch_runs = size, fetch, fetch_runs
        self._position = self._start = 0
        self._window = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self.size)[whence]) < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self._position >= self.size:
            return 0
        offset = self._position - self._start
        if not 0 <= offset < len(self._window):
            ahead = 2 * len(self._window) if offset == len(self._window) else 0
            length = min(max(len(buffer), ahead, _LEAST_WINDOW_BYTES), _MOST_WINDOW_BYTES)
            self._window = memoryview(self._fetch(self._position, min(self._position + length, self.size)))
            self._start, offset = self._position, 0
        count = min(len(buffer), len(self._window) - offset)
        buffer[:count] = self._window[offset : offset + count]
        self._position += count
        return count

    def read_runs(self, starts: Sequence[int], buffers: Sequence[memoryview]) -> None:
        """Fill byte buffers of one length. Reading them in turn would wait for the server each time."""
        if len(buffers[0]) > _MOST_WINDOW_BYTES:
            for at in range(0, len(buffers[0]), _MOST_WINDOW_BYTES):
                parts = [buffer[at : at + _MOST_WINDOW_BYTES] for buffer in buffers]
                self.read_runs([start + at for start in starts], parts)
            return
        step = min(_RUNS_AT_ONCE, _MOST_WINDOW_BYTES // len(buffers[0]))
        for first in range(0, len(starts), step):
            runs = self._fetch_runs(starts[first : first + step], len(buffers[0]))
            for buffer, run in zip(buffers[first : first + step], runs, strict=True):
                buffer[:] = memoryview(run)


class Writer(io.RawIOBase):
    def __init__(self, send: Callable[[bytes], object]) -> None:
        self._send = send

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        # A copy, as the caller may reuse its buffer while a part is on its way.
        self._send(copy := bytes(data))
        return len(copy)
