"""Sparse files whose dense size is huge, in a product that has not asked for `result: sparse`."""

from dataclasses import replace
from math import prod

from tilewright.arithmetic.elements import I32
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import peek
from tilewright.formats.matrices.source import Shape
from tilewright.formats.npy import shape_text
from tilewright.kinds.product.ingest import ProductStep, source_of, store_of
from tilewright.kinds.product.sources import OPERAND_KEYS, SPARSE_ADVICE

# Merely storing and hashing this many elements takes most of a minute.
SLOW_ELEMENTS = 1 << 30
HUGE_ELEMENTS = 1 << 33


def sparse_shape(step: ProductStep, key: str) -> Shape | None:
    """That of an input, if it is a sparse file that a sparse product could take."""
    header = peek(replace(source_of(step, key), stays_sparse=True)) if step.job.has_input(key) else None
    return header.array_shape if header and header.entries and len(header.array_shape) <= 2 else None


def check_dense_sizes(step: ProductStep) -> None:
    """Before any matrix is read. It refuses only what would later find the disk too small."""
    settings = step.settings
    if settings.sources.keys() - {*OPERAND_KEYS, "claimed"} or settings.schedule != "grid":
        return
    shapes = {key: shape for key in OPERAND_KEYS if (shape := sparse_shape(step, key))}
    if len(shapes) == len(OPERAND_KEYS) and "gemm" in step.job.stages:
        shapes["the product"] = (*shapes["left"][:-1], *shapes["right"][1:])
        # There are the blocks, and then a file or an array of them all.
        copies = 1 if settings.result == "zarr" else 2
        size = prod(shapes["the product"]) * (settings.system.dtype or I32).itemsize
        try:
            store_of(step).blobs.require_room(copies * size)
        except TilewrightError as error:
            raise TilewrightError(
                f"The operands are sparse, but their product would be dense. {SPARSE_ADVICE}\n{error}"
            ) from None
    name = max(shapes, key=lambda key: prod(shapes[key]), default=None)
    if name and prod(shapes[name]) > SLOW_ELEMENTS and not (step.shard or step.later):
        place = "" if step.interactive else f"{step.label}: "
        step.say(
            f"{place}{name} is sparse, but all its {shape_text(shapes[name])} elements will be worked on, "
            f"which is slow. {SPARSE_ADVICE}"
        )
