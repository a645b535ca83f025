"""Put a product's inputs in the store, and refuse those whose shapes do not go together."""

from functools import partial
from typing import Any

from tilewright.arithmetic.stacking import Stacking, worded_shape
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import peek_shape
from tilewright.formats.matrices.source import Shape, transposed
from tilewright.kinds.manifest import file_entry, write_manifest
from tilewright.kinds.product.ingest import (
    ProductStep,
    claim_shapes,
    copy_foreign,
    ingest,
    name_of,
    source_of,
)
from tilewright.kinds.product.record import StoredInput
from tilewright.kinds.product.settings import ImageJob
from tilewright.kinds.product.sources import PARAMETER_KEYS
from tilewright.pipeline.step import JobStep
from tilewright.store.tensors import Store

_OPERANDS = ("left", "right")


def run(step: JobStep[Any]) -> None:
    system = step.settings.system
    if isinstance(step.settings, ImageJob):
        entries = {"image": file_entry(step, "image")}
        inputs, more = _import_image(step)
    else:
        entries, inputs, more = {}, _store_inputs(step), system.settings
    write_manifest(step, entries | {key: stored.entry(system) for key, stored in inputs.items()}, **more)


def _store_inputs(step: ProductStep) -> dict[str, StoredInput]:
    """Headers tell most shapes, so most mistakes are found before a matrix is read."""
    inputs: dict[str, StoredInput] = {}
    shapes = []
    for key in _OPERANDS:
        if (shape := peek_shape(source_of(step, key))) is None:
            inputs[key] = ingest(step, key)
        shapes.append(shape or inputs[key].shape)
    left, right = (_described(step, *each, inputs) for each in zip(_OPERANDS, shapes, strict=True))
    operands = f"{left} and {right}"
    stacking = _stacking(shapes[0], shapes[1], operands)

    if has_claim := "claimed" in step.settings.sources:
        _check_claim(step, peek_shape(source_of(step, "claimed")), stacking, operands, inputs)
    for key in PARAMETER_KEYS:
        if key in step.settings.sources:
            inputs[key] = ingest(step, key, stacking)
    inputs |= {key: ingest(step, key, stacking) for key in _OPERANDS if key not in inputs}
    if has_claim:
        inputs["claimed"] = ingest(step, "claimed", stacking)
        _check_claim(step, inputs["claimed"].shape, stacking, operands, inputs)
    return {key: inputs[key] for key in step.settings.sources}


def _described(step: ProductStep, key: str, shape: Shape, inputs: dict[str, StoredInput]) -> str:
    """With what was skipped in reading, which may be why a shape is wrong."""
    notes = f" ({'; '.join(inputs[key].notes)})" if key in inputs and inputs[key].notes else ""
    return f"{name_of(step, key)} is {worded_shape(shape)}{notes}"


def _stacking(left: Shape, right: Shape, operands: str) -> Stacking:
    if left[-1] != right[-2:][0]:
        raise TilewrightError(
            f"{operands}, but the left matrix needs as many columns as the right has rows. "
            "Exchange them, or set `transpose: true` on one."
        )
    try:
        return Stacking.of(left, right)
    except TilewrightError:
        raise TilewrightError(
            f"{operands}, but stacks pair up only where their leading sizes are equal or 1. Reshape one."
        ) from None


def _check_claim(
    step: ProductStep, shape: Shape | None, stacking: Stacking, operands: str, inputs: dict[str, StoredInput]
) -> None:
    """A claim of the transposed shape passes here, so that the diagnosis can test it."""
    if shape is not None and shape not in (*claim_shapes(stacking), transposed(stacking.shape)):
        raise TilewrightError(
            f"{_described(step, 'claimed', shape, inputs)}, but {operands}, so their product is "
            f"{worded_shape(stacking.shape)}. Check that it is the right file."
        )


def _import_image(step: JobStep[ImageJob]) -> tuple[dict[str, StoredInput], dict[str, Any]]:
    from tilewright.gemm.mfenx.image import import_image

    image = step.read_input("image", partial(import_image, foreign=Store(step.settings.store)))
    operands = {"left": copy_foreign(step, image.left.root), "right": copy_foreign(step, image.right.root)}
    return operands, {"image": {"memory": image.memory, "io_bytes": image.io_bytes, "lanes": image.lanes}}
