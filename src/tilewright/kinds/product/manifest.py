"""Put a product's inputs in the store, and refuse those whose shapes do not go together."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from tilewright.arithmetic.stacking import Stacking, worded_shape
from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import peek_shape
from tilewright.formats.matrices.source import Shape, checked_shape, transposed
from tilewright.kinds.manifest import file_entry, write_manifest
from tilewright.kinds.product.ingest import (
    ProductStep,
    claim_shapes,
    copy_foreign,
    ingest,
    name_of,
    source_of,
    store_of,
)
from tilewright.kinds.product.record import StoredInput
from tilewright.kinds.product.settings import ImageJob
from tilewright.kinds.product.sources import OPERAND_KEYS, PARAMETER_KEYS
from tilewright.kinds.product.sparse_sizes import check_dense_sizes
from tilewright.kinds.product.tiling import TiledOperand, tiled_operands
from tilewright.pipeline.step import JobStep
from tilewright.store.notes import NoteFolder
from tilewright.store.tensors import Store


def run(step: JobStep[Any]) -> None:
    system = step.settings.system
    if isinstance(step.settings, ImageJob):
        image = file_entry(step, "image")
        inputs, more = _import_image(step)
        write_manifest(step, {"image": image} | _entries(step, inputs), **more)
        return
    if step.settings.result != "sparse":
        check_dense_sizes(step)
    if operands := tiled_operands(step):
        entries = _store_tiles(step, operands)
    elif step.shard or step.later:  # Chunks are stored in order, by one shard.
        return
    else:
        entries = store_chunks(step, _store_inputs)
    if step.shard is None:
        write_manifest(step, entries, **system.settings)


def _entries(step: ProductStep, inputs: dict[str, StoredInput]) -> dict[str, Any]:
    return {key: stored.entry(step.settings.system) for key, stored in inputs.items()}


def _store_tiles(step: ProductStep, operands: dict[str, TiledOperand]) -> dict[str, Any]:
    held = {key: each.held for key, each in operands.items() if each.held}
    left, right = (each.shape for each in operands.values())
    stacking = stacking_of(
        left, right, f"{_described(step, 'left', left, held)} and {_described(step, 'right', right, held)}"
    )
    checked_shape(stacking.shape, "The product")
    if step.shard is None:
        return _entries(step, {key: each.stored() for key, each in operands.items()})
    for each in operands.values():
        (each.hash_sections if step.later else each.put_tiles)(step.share)
    return {}


def store_chunks(step: ProductStep, store: Callable[[ProductStep], dict[str, StoredInput]]) -> dict[str, Any]:
    """On a cluster a shard does this, and leaves a note for the step on the submitting host."""
    notes = NoteFolder(store_of(step).blobs)
    note = notes.load(step.key) if step.shard is None else None
    entries, read = json.loads(note) if note else (_entries(step, store(step)), step.read)
    if step.shard is not None:
        notes.save(step.key, json.dumps([entries, read]).encode())
    elif note:
        notes.blobs.remove(notes.name(step.key))
    step.read |= read
    return dict(entries)


def _store_inputs(step: ProductStep) -> dict[str, StoredInput]:
    """Headers tell most shapes, so most mistakes are found before a matrix is read."""
    inputs: dict[str, StoredInput] = {}
    shapes = []
    for key in OPERAND_KEYS:
        if (shape := peek_shape(source_of(step, key))) is None:
            inputs[key] = ingest(step, key)
        shapes.append(shape or inputs[key].shape)
    left, right = (_described(step, *each, inputs) for each in zip(OPERAND_KEYS, shapes, strict=True))
    operands = f"{left} and {right}"
    stacking = stacking_of(shapes[0], shapes[1], operands)

    if has_claim := "claimed" in step.settings.sources:
        _check_claim(step, peek_shape(source_of(step, "claimed")), stacking, operands, inputs)
    for key in PARAMETER_KEYS:
        if key in step.settings.sources:
            inputs[key] = ingest(step, key, stacking)
    for key in OPERAND_KEYS:
        if key not in inputs:
            is_repeated = key == "right" and _is_square(step)
            inputs[key] = inputs["left"] if is_repeated else ingest(step, key, stacking)
    if has_claim:
        inputs["claimed"] = ingest(step, "claimed", stacking)
        _check_claim(step, inputs["claimed"].shape, stacking, operands, inputs)
    return {key: inputs[key] for key in step.settings.sources}


def _is_square(step: ProductStep) -> bool:
    """Whether both operands are one file, read in one way."""
    left, right = (source_of(step, key) for key in OPERAND_KEYS)
    return left == right and left.path is not None


def _described(step: ProductStep, key: str, shape: Shape, inputs: dict[str, StoredInput]) -> str:
    """With what was skipped in reading, which may be why a shape is wrong."""
    notes = f" ({'; '.join(inputs[key].notes)})" if key in inputs and inputs[key].notes else ""
    return f"{name_of(step, key)} is {worded_shape(shape)}{notes}"


def stacking_of(left: Shape, right: Shape, operands: str) -> Stacking:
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
    """A dense claim of the transposed shape passes here, so that the diagnosis can test it."""
    turned = [] if step.settings.result == "sparse" else [transposed(stacking.shape)]
    if shape is not None and shape not in (*claim_shapes(stacking), *turned):
        raise TilewrightError(
            f"{_described(step, 'claimed', shape, inputs)}, but {operands}, so their product is "
            f"{worded_shape(stacking.shape)}. Check that it is the right file."
        )


def _import_image(step: JobStep[ImageJob]) -> tuple[dict[str, StoredInput], dict[str, Any]]:
    from tilewright.gemm.mfenx.image import import_image

    image = step.read_input("image", partial(import_image, foreign=Store(step.settings.store)))
    operands = {"left": copy_foreign(step, image.left.root), "right": copy_foreign(step, image.right.root)}
    return operands, {"image": {"memory": image.memory, "io_bytes": image.io_bytes, "lanes": image.lanes}}
