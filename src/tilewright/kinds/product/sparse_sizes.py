"""Sparse files whose dense size is huge, in a product that has not asked for `result: sparse`."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import peek
from tilewright.formats.matrices.source import MatrixSource, Shape
from tilewright.formats.npy import shape_text
from tilewright.formats.units import format_bytes
from tilewright.kinds.product.ingest import ProductStep, source_of, store_of
from tilewright.kinds.product.settings import Multiplying
from tilewright.kinds.product.sources import OPERAND_KEYS, SPARSE_ADVICE
from tilewright.pipeline.jobs import Job

# Merely storing and hashing this many elements takes most of a minute.
SLOW_ELEMENTS = 1 << 30
HUGE_ELEMENTS = 1 << 33


def sparse_shapes(settings: Multiplying, sources: Mapping[str, MatrixSource]) -> dict[str, Shape]:
    """Those of the sparse files among a job's inputs, if it is one that could have a sparse result."""
    if settings.sources.keys() - {*OPERAND_KEYS, "claimed"} or settings.schedule != "grid":
        return {}
    headers = {
        key: header for key, each in sources.items() if (header := peek(replace(each, stays_sparse=True)))
    }
    if any(len(header.array_shape) > 2 for header in headers.values()):
        return {}
    return {
        key: header.array_shape for key, header in headers.items() if header.entries and sources[key].path
    }


def is_better_sparse(job: Job[Multiplying]) -> bool:
    """Whether a command should work on entries, and only write its result dense."""
    settings = job.settings
    keys = job.paths.keys() & {*OPERAND_KEYS, "claimed"} | {*OPERAND_KEYS}
    paths = {key: str(path) for key, path in job.paths.items()}
    shapes = sparse_shapes(
        settings, {key: MatrixSource(paths.get(key), **settings.sources[key]) for key in keys}
    )
    is_slow = any(prod(shape) > SLOW_ELEMENTS for shape in shapes.values())
    return is_slow and ("claimed" in settings.sources or _dense_result_size(shapes) <= HUGE_ELEMENTS)


def _dense_result_size(shapes: Mapping[str, Shape]) -> int:
    """0 unless both operands are sparse."""
    return prod(shapes["left"][:-1]) * prod(shapes["right"][1:]) if {*OPERAND_KEYS} <= shapes.keys() else 0


def check_dense_sizes(step: ProductStep) -> None:
    """Before any matrix is read."""
    settings = step.settings
    shapes = sparse_shapes(settings, {key: source_of(step, key) for key in OPERAND_KEYS})
    size = _dense_result_size(shapes)
    needed = size * (settings.system.dtype.itemsize if settings.system.dtype else 8)
    if size > HUGE_ELEMENTS and settings.result != "zarr":
        raise TilewrightError(
            f"The operands are sparse, but their dense product would take {format_bytes(needed)}. "
            f"{SPARSE_ADVICE} If you do want every element, set `result: zarr` (--output NAME.zarr)."
        )
    if size:
        try:
            store_of(step).blobs.require_room(needed)
        except TilewrightError as error:
            raise TilewrightError(
                f"{error} As the operands are sparse, there is another way. {SPARSE_ADVICE}"
            ) from None
    for key, shape in shapes.items():
        if prod(shape) > SLOW_ELEMENTS and not step.shard:
            size_text = shape_text(shape)
            step.say(f"{step.label}: {key} is sparse, but is read as {size_text} elements. {SPARSE_ADVICE}")
