"""A result as a Zarr array. Shards write its chunks out of sight, and they move into place once checked."""

import os
import shutil
from contextlib import suppress
from math import prod
from pathlib import Path

import numpy as np
from blake3 import blake3

from tilewright.arithmetic.elements import Elements, convert
from tilewright.files import write_bytes
from tilewright.formats.units import MIB
from tilewright.formats.zarr_array import CHUNKS, METADATA, Place, ZarrArray, check_replaceable, chunk_name
from tilewright.kinds.product.ingest import ProductStep
from tilewright.kinds.product.results import Values
from tilewright.native.threads import Team
from tilewright.pipeline.digests import wait_for_tick
from tilewright.pipeline.layout import LOGS
from tilewright.pipeline.locks import exit_if_disowned
from tilewright.pipeline.ownership import refuse_if_any
from tilewright.store.notes import WHOLE, Share, key_of, share_of
from tilewright.store.tiled import TiledTensor

_UNPUBLISHED = "unpublished.zarr"
_RUN_BYTES = MIB
_COPIES_OF_A_CHUNK = 4


class ZarrResult:
    """A chunk's digest is remembered under the name that it will have, so nobody need read it again."""

    def __init__(self, step: ProductStep, values: Values, folder: Path) -> None:
        self._step, self._tensor, self._folder = step, values.tensor, folder
        if isinstance(self._tensor, TiledTensor):
            self._array = ZarrArray(values.shape, self._tensor.grid.tile, values.dtype)
        else:
            self._array = ZarrArray.in_runs(values.shape, values.dtype, _RUN_BYTES // values.dtype.itemsize)
        content = key_of(self._tensor.root, self._array.metadata().decode(), folder.name)
        self._hidden = step.folder / LOGS / _UNPUBLISHED / content[:32]

    def write_chunks(self, share: Share = WHOLE) -> dict[str, str]:
        """Write those of a share that are missing. Returns the digests of all in it, by name."""
        step, places = self._step, self._array.places()
        places = [places[index] for index in share_of(len(places), share)]
        digests = {chunk_name(place): self._written(chunk_name(place)) for place in places}

        def write(_: int, place: Place) -> None:
            exit_if_disowned(step.workspace.state)
            digests[chunk_name(place)] = self._write(place)

        lane_bytes = _COPIES_OF_A_CHUNK * prod(self._array.chunk) * self._array.dtype.itemsize
        with Team(max(1, min(step.threads, step.settings.memory // (2 * lane_bytes)))) as team:
            team.run(write, [place for place in places if not digests[chunk_name(place)]])
        return digests

    def publish(self) -> None:
        """In the job's folder, whose files the step vouches for."""
        digests = self.write_chunks() | {METADATA: blake3(self._array.metadata()).hexdigest()}
        files = {f"{self._folder.name}/{name}": digest for name, digest in digests.items()}
        # Ours were removed as the step began, so anything that is left is the user's.
        refuse_if_any([*filter(os.path.lexists, [self._folder / CHUNKS])])
        self._step.adopt(files, self._move_into_place)

    def replace(self) -> None:
        """Anywhere, in place of an array that may be there."""
        self.write_chunks()
        check_replaceable(self._folder)
        self._move_into_place()

    def _move_into_place(self) -> None:
        wait_for_tick(self._hidden)
        self._folder.mkdir(parents=True, exist_ok=True)
        # No reader opens the array without this file, so it goes first and comes last.
        (self._folder / METADATA).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            (self._folder / CHUNKS).rename(self._hidden / f"replaced.{os.urandom(8).hex()}")
        (self._hidden / CHUNKS).rename(self._folder / CHUNKS)
        write_bytes(self._folder / METADATA, self._array.metadata())

    def _written(self, name: str) -> str:
        with suppress(FileNotFoundError):
            return (
                self._step.workspace.digests.recall(self._folder / name, (self._hidden / name).stat()) or ""
            )
        return ""

    def _write(self, place: Place) -> str:
        values, path = convert(self._values(place), self._array.dtype), self._hidden / chunk_name(place)
        content = self._array.content(values)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            # Zeros take no room, but still have a file, so that a receipt vouches for them.
            if values.flat[0] or values.any():
                file.write(content)
            file.truncate(len(content))
        digest = blake3(content).hexdigest()
        self._step.workspace.digests.remember(self._folder / chunk_name(place), path.stat(), digest)
        return digest

    def _values(self, place: Place) -> Elements:
        tensor, spans = self._tensor, self._array.spans(place)
        if isinstance(tensor, TiledTensor):
            return tensor.read_tile(*place)
        start = int(np.ravel_multi_index([span.start for span in spans], self._array.shape)) if spans else 0
        run = range(start, start + prod(shape := [len(span) for span in spans]))
        return tensor.reshaped((1, prod(tensor.shape))).area(range(1), run).reshape(shape)


def remove_unpublished(step: ProductStep) -> None:
    exit_if_disowned(step.workspace.state)
    shutil.rmtree(step.folder / LOGS / _UNPUBLISHED, ignore_errors=True)
