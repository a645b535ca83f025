"""A result as a Zarr array. Shards write its chunks out of sight, and they move into place once checked."""

import os
import shutil
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
from blake3 import blake3

from tilewright.arithmetic.elements import Elements, convert
from tilewright.files import write_bytes
from tilewright.formats.units import MIB
from tilewright.formats.zarr_array import (
    CHUNKS,
    METADATA,
    UNFINISHED,
    Place,
    ZarrArray,
    check_replaceable,
    chunk_name,
)
from tilewright.kinds.product.ingest import ProductStep
from tilewright.kinds.product.results import Values
from tilewright.native.threads import Team
from tilewright.pipeline.digests import fresh_status, wait_for_tick
from tilewright.pipeline.layout import LOGS
from tilewright.pipeline.locks import exit_if_disowned
from tilewright.pipeline.ownership import refuse_if_any
from tilewright.store.notes import WHOLE, Share, key_of, share_of
from tilewright.store.tiled import TiledTensor
from tilewright.urls.url import Url, files_under, is_link, overlapped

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
        names = list(map(chunk_name, places))
        digests = dict(
            zip(names, overlapped(self._written, [self._hidden / name for name in names]), strict=True)
        )

        def write(_: int, place: Place) -> None:
            exit_if_disowned(step.workspace.claims)
            digests[chunk_name(place)] = self._write(place)

        lane_bytes = _COPIES_OF_A_CHUNK * prod(self._array.chunk) * self._array.dtype.itemsize
        with Team(max(1, min(step.threads, step.settings.memory // (2 * lane_bytes)))) as team:
            team.run(write, [place for place in places if not digests[chunk_name(place)]])
        return digests

    def publish(self) -> None:
        """In the job's folder, whose files the step vouches for."""
        digests = self.write_chunks() | {METADATA: blake3(self._array.metadata()).hexdigest()}
        files = {f"{self._folder.name}/{name}": digest for name, digest in digests.items()}
        # Ours were removed as the step began, so any file that is left is the user's.
        chunks = self._folder / CHUNKS
        refuse_if_any([chunks] if chunks.is_file() or is_link(chunks) else files_under(chunks))
        self._step.adopt(files, partial(self._move_into_place, digests))

    def replace(self) -> None:
        """Anywhere, in place of an array that may be there."""
        digests = self.write_chunks()
        check_replaceable(self._folder)
        write_bytes(self._folder / UNFINISHED, b"")
        self._move_into_place(digests)
        (self._folder / UNFINISHED).unlink()

    def _move_into_place(self, digests: dict[str, str]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        # No reader opens the array without this file, so it goes first and comes last.
        (self._folder / METADATA).unlink(missing_ok=True)
        if isinstance(self._folder, Url):
            self._copy_chunks(self._folder, digests)
        else:
            wait_for_tick(self._hidden)
            with suppress(FileNotFoundError):
                (self._folder / CHUNKS).rename(self._hidden / f"replaced.{os.urandom(8).hex()}")
            (self._hidden / CHUNKS).rename(self._folder / CHUNKS)
        write_bytes(self._folder / METADATA, self._array.metadata())

    def _copy_chunks(self, folder: Url, digests: dict[str, str]) -> None:
        """A bucket cannot rename."""
        names = {folder / name: name for name in digests if name != METADATA}

        def copy(chunk: Url) -> None:
            chunk.copy_from(self._hidden / names[chunk])
            if self._step.workspace.bucket:
                self._step.workspace.digests.remember(chunk, chunk.version(), digests[names[chunk]])

        overlapped(Url.unlink, (folder / CHUNKS).versions().keys() - names.keys())
        overlapped(copy, names)

    def _written(self, hidden: Path) -> str:
        with suppress(FileNotFoundError):
            published = self._folder / hidden.relative_to(self._hidden)
            return self._step.workspace.digests.recall(published, fresh_status(hidden)) or ""
        return ""

    def _write(self, place: Place) -> str:
        values, path = convert(self._values(place), self._array.dtype), self._hidden / chunk_name(place)
        content = self._array.content(values)
        if isinstance(path, Url):
            write_bytes(path, bytes(content))
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                # Zeros take no room, but still have a file, so that a receipt vouches for them.
                if values.flat[0] or values.any():
                    file.write(content)
                file.truncate(len(content))
        digest = blake3(content).hexdigest()
        self._step.workspace.digests.remember(self._folder / chunk_name(place), fresh_status(path), digest)
        return digest

    def _values(self, place: Place) -> Elements:
        tensor, spans = self._tensor, self._array.spans(place)
        if isinstance(tensor, TiledTensor):
            return tensor.read_tile(*place)
        start = int(np.ravel_multi_index([span.start for span in spans], self._array.shape)) if spans else 0
        run = range(start, start + prod(shape := [len(span) for span in spans]))
        return tensor.reshaped((1, prod(tensor.shape))).area(range(1), run).reshape(shape)


def remove_unpublished(step: ProductStep) -> None:
    exit_if_disowned(step.workspace.claims)
    if isinstance(folder := step.folder / LOGS / _UNPUBLISHED, Url):
        overlapped(Url.unlink, folder.versions())
    else:
        shutil.rmtree(folder, ignore_errors=True)
