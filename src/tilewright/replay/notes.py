"""Saved verdicts: a finished shard's for the stage to merge, and a partial one to resume from."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blake3 import blake3

from tilewright.replay.verdict import ReplayVerdict


def progress_note(shard: int) -> str:
    return f"replay.{shard}.progress"


def done_note(shard: int) -> str:
    return f"replay.{shard}.done"


@dataclass(frozen=True)
class Notes:
    """Where the notes go. `key` changes whenever the settings or the code do, and `write` saves JSON."""

    folder: Path
    key: str
    shards: int
    write: Callable[[Path, dict[str, Any]], None]

    def save(self, name: str, about: list[Any], verdict: ReplayVerdict) -> None:
        self.write(self.folder / name, self._sealed(about, verdict))

    def load(self, name: str, about: list[Any]) -> ReplayVerdict | None:
        """The verdict that an earlier process saved, unless its file is damaged or is for other inputs."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            note = json.loads((self.folder / name).read_bytes())
            verdict = ReplayVerdict.from_json(note["verdict"])
            if note == self._sealed(about, verdict):
                return verdict
        return None

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def _sealed(self, about: list[Any], verdict: ReplayVerdict) -> dict[str, Any]:
        content = {"about": [self.key, self.shards, *about], "verdict": verdict.as_json()}
        return content | {"seal": blake3(json.dumps(content, sort_keys=True).encode()).hexdigest()}
