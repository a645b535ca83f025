"""What one step leaves for others, or for itself after a kill, under a key made of all that decided it."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from blake3 import blake3

from tilewright.native.threads import Team
from tilewright.store.blobs import Blobs, digest_name

# Which share of the work to do, and of how many.
Share = tuple[int, int]
WHOLE: Share = (0, 1)

_SEAL_BYTES = 32


def key_of(*facts: Any) -> str:
    return blake3(json.dumps(facts).encode()).hexdigest()


def share_of(count: int, share: Share) -> range:
    index, shares = share
    return range(count * index // shares, count * (index + 1) // shares)


@dataclass(frozen=True)
class NoteFolder:
    """A note is its data and then a digest of that under its key."""

    blobs: Blobs
    folder: str = "notes"

    def name(self, key: str) -> str:
        return digest_name(self.folder, key, "note")

    def save(self, key: str, data: bytes) -> None:
        with self.blobs.create(self.name(key)) as file:
            file.writelines([data, _seal(key, data)])

    def load(self, key: str) -> bytes | None:
        """None if it is missing or damaged."""
        with suppress(OSError), self.blobs.open(self.name(key)) as file:
            content = file.read()
            if content[-_SEAL_BYTES:] == _seal(key, data := content[:-_SEAL_BYTES]):
                return data
        return None

    def complete(
        self,
        keys: Sequence[str],
        work: Callable[[int], bytes],
        lanes: int,
        share: Share,
        afresh: bool = False,
    ) -> None:
        """Make each missing note of a share, or each one `afresh`, by calling `work` with its index."""

        def make(_: int, index: int) -> None:
            if afresh or self.load(keys[index]) is None:
                self.save(keys[index], work(index))

        with Team(lanes) as team:
            team.run(make, share_of(len(keys), share))

    def get(self, key: str, work: Callable[[], bytes]) -> bytes:
        if (data := self.load(key)) is None:
            self.save(key, data := work())
        return data


def _seal(key: str, data: bytes) -> bytes:
    return blake3(data, key=bytes.fromhex(key)).digest()
