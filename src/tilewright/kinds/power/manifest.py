"""Put a power's matrix in the store, unless it is not square."""

from collections.abc import Sequence
from math import prod

from tilewright.arithmetic.stacking import worded_shape
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import peek_shape
from tilewright.formats.matrices.source import Shape
from tilewright.kinds.manifest import write_manifest
from tilewright.kinds.product.ingest import ProductStep, ingest, name_of, source_of
from tilewright.kinds.product.manifest import store_chunks
from tilewright.kinds.product.record import StoredInput
from tilewright.kinds.product.sources import SPARSE_ADVICE
from tilewright.kinds.product.sparse_sizes import HUGE_ELEMENTS, sparse_shape


def run(step: ProductStep) -> None:
    entries = store_chunks(step, _store_matrix)
    if step.shard is None:
        write_manifest(step, entries, **step.settings.system.settings)


def _store_matrix(step: ProductStep) -> dict[str, StoredInput]:
    if shape := peek_shape(source_of(step, "matrix")):
        _check_square(step, shape)
    if step.settings.result == "npy" and (size := prod(sparse_shape(step, "matrix") or ())) > HUGE_ELEMENTS:
        raise TilewrightError(
            f"{name_of(step, 'matrix')} is sparse, but a dense power of it has {size:,} elements. "
            f"{SPARSE_ADVICE} If you do want them all, set `result: zarr` (--output NAME.zarr)."
        )
    stored = ingest(step, "matrix")
    _check_square(step, stored.shape, stored.notes)
    return {"matrix": stored}


def _check_square(step: ProductStep, shape: Shape, notes: Sequence[str] = ()) -> None:
    if len(shape) < 2 or shape[-2] != shape[-1]:
        skipped = f" ({'; '.join(notes)})" if notes else ""
        raise TilewrightError(
            f"{name_of(step, 'matrix')} is {worded_shape(shape)}{skipped}, and has no powers. "
            "Give a square matrix, or a stack of them."
        )
