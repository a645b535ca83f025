"""Freeing the blobs that no record leads to."""

import re
from contextlib import suppress

from tilewright.store.notes import NoteFolder
from tilewright.store.tensors import DamagedTensorError, Store
from tilewright.store.tiled import index_name

_DIGEST = re.compile(rb"[0-9a-f]{64}")


def digests_in(record: bytes) -> set[str]:
    """It is not parsed, so that a damaged record still keeps all that it names."""
    return {digest.decode() for digest in _DIGEST.findall(record)}


def sweep(store: Store, kept: set[str], dry_run: bool = False) -> tuple[int, int]:
    """Keep these matrices and checkpoints. Returns the files and bytes freed. Writers must wait."""
    needed = set(kept)
    for digest in kept:
        with suppress(DamagedTensorError):  # Such a tensor must be stored anew in any case.
            needed.update(store.open(digest).chunk_digests)
        for name in (index_name(digest), NoteFolder(store.blobs, "checkpoints").name(digest)):
            with suppress(OSError), store.blobs.open(name) as file:
                needed |= digests_in(file.read())
    # Whatever names a blob goes before it does.
    folders = "notes", "checkpoints", "indexes", "manifests", "tiles", "segments", "chunks"
    return store.blobs.sweep(folders, needed, dry_run)
