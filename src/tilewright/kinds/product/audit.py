"""What an audit checks of a product beyond its receipts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.arithmetic.validation import SystemValidator, with_validator
from tilewright.errors import TilewrightError, suppress_bad_input
from tilewright.formats.matrices.matrix import open_matrix
from tilewright.formats.matrices.source import Expected, MatrixSource
from tilewright.formats.matrices.sparse import entries_of
from tilewright.formats.units import MIB
from tilewright.formats.zarr_array import METADATA
from tilewright.kinds.product.ingest import OWN_CSV, claim_shapes
from tilewright.kinds.product.record import Record
from tilewright.store.manifest import chunk_digests, manifest_root, usual_chunk_bytes
from tilewright.store.sparse.tensor import sparse_root
from tilewright.urls.url import as_path

_READING_BYTES = 64 * MIB


def check_product(folder: Path, documents: dict[str, Any]) -> Iterator[str]:
    """The published values must be the very ones that were verified."""
    if not {"manifest.json", "replay.json"} <= documents.keys():
        return
    try:
        record = Record.from_document(documents["manifest.json"])
        shape = record.stacking.shape
    except (TilewrightError, LookupError):
        yield f"{folder / 'manifest.json'}: does not describe a product."
        return
    made = record.result_roots(documents.get("gemm.json", {}))
    sums, requantized = (documents["replay.json"].get(name) for name in ("output_root", "requantized_root"))
    if made and made != [*filter(None, (sums, requantized))]:
        yield f"{folder / 'replay.json'}: verifies another product than the job's."

    product, scaled = (MatrixSource(str(_published(folder, stem))) for stem in ("product", "requantized"))
    if record.system.gives_any_width and not as_path(product.name).exists():
        product = MatrixSource(str(folder / "product.csv"), shape=shape, **OWN_CSV)
    if record.is_sparse:
        product = MatrixSource(str(folder / "product.npz"), stays_sparse=True)
        if not as_path(product.name).exists():
            product = MatrixSource(str(folder / "product.mtx"), stays_sparse=True)
    checker = "the check" if documents["replay.json"].get("method") == "probabilistic" else "replay"
    for source, root in ((product, sums), (scaled, requantized)):
        if root and as_path(source.name).exists() and _root_of(source, record) != root:
            yield f"{source.name}: does not hold the values that {checker} verified."


def _published(folder: Path, stem: str) -> Path:
    is_zarr = (folder / f"{stem}.zarr" / METADATA).exists() and not (folder / f"{stem}.npy").exists()
    return folder / f"{stem}.{'zarr' if is_zarr else 'npy'}"


def _root_of(source: MatrixSource, record: Record) -> str | None:
    """None if the file does not hold a result of the right shape."""
    stacking = record.stacking

    def root(validator: SystemValidator) -> str | None:
        chunk_bytes = record.image["io_bytes"] if record.image else usual_chunk_bytes(validator.dtype)
        expected = Expected(stacking.shape, validator.dtype)
        with open_matrix(source, None, _READING_BYTES, validator, expected) as stream:
            if source.stays_sparse:
                found = sparse_root(stacking.stored_shape, validator.dtype, entries_of(stream))
                return found if stream.array_shape in claim_shapes(stacking) else None
            digests = b"".join(chunk_digests(map(np.ascontiguousarray, stream.pieces), chunk_bytes))
        if stream.array_shape != stacking.shape or validator.reduced:
            return None
        return manifest_root(stacking.stored_shape, validator.dtype, chunk_bytes, [digests])

    with suppress_bad_input():
        return with_validator(record.system, root, claim=True)[0]
    return None
