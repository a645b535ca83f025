"""Keeping runs apart in a bucket, which has no locks that die with their process."""

import os
import sys
import threading
import time
from contextlib import suppress

from tilewright.errors import RequestError
from tilewright.urls.url import Url

LEASE_SECONDS = 60

_RENEWAL_SECONDS = LEASE_SECONDS / 4


class Lease:
    """A claim that lapses unless it is renewed. Its object has three lines: an id, the holder, and its end.

    Every write depends on the version that was read, so of two claimants only one succeeds.
    """

    def __init__(self, url: Url, holder: str = "") -> None:
        """A `holder` that knows its earlier self to be dead need not wait for that lease to lapse."""
        self.id = os.urandom(16).hex()
        self._url, self._holder = url, holder or self.id
        self._renewed = 0.0
        self._turn, self._closed = threading.Lock(), threading.Event()

    def take(self) -> bool:
        _, holder, end, tag = self._read()
        if end > time.time() and holder != self._holder:
            return False
        # A write that succeeded may have been sent twice, and refused the second time.
        if not self._write(tag, LEASE_SECONDS) and self._read()[0] != self.id:
            return False
        threading.Thread(target=self._keep, daemon=True).start()
        return True

    def renew_or_exit(self) -> None:
        """A process that was suspended for too long must not touch the files of the one that took over."""
        with self._turn, suppress(RequestError):
            while not self._closed.is_set() and time.time() > self._renewed + _RENEWAL_SECONDS:
                owner, _, _, tag = self._read()
                if owner != self.id:
                    print(f"Error: Another run has taken over {self._url.parents[1]}.", file=sys.stderr)
                    os._exit(1)
                if not self._write(tag, LEASE_SECONDS):
                    time.sleep(1)

    def close(self) -> None:
        """The id stays, and goes on disowning the jobs of earlier runs."""
        with self._turn, suppress(RequestError):
            self._closed.set()
            owner, _, _, tag = self._read()
            if owner == self.id:
                self._write(tag, -LEASE_SECONDS)

    def _keep(self) -> None:
        while not self._closed.wait(1):
            self.renew_or_exit()

    def _read(self) -> tuple[str, str, float, str | None]:
        tag = None
        with suppress(FileNotFoundError, ValueError):
            data, tag = self._url.read_with_tag()
            owner, holder, end = data.decode().split("\n")
            return owner, holder, float(end), tag
        return "", "", 0, tag

    def _write(self, tag: str | None, seconds: float) -> bool:
        now = time.time()
        if written := self._url.swap(f"{self.id}\n{self._holder}\n{now + seconds}".encode(), tag):
            self._renewed = now
        return written
