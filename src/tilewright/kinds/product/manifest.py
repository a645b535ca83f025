"""Put a product's matrices in the store."""

from functools import partial
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.kinds.manifest import file_entry, write_manifest
from tilewright.kinds.product.matrices import copy_foreign, ingest, source_of
from tilewright.kinds.product.settings import ImageJob, ProductJob
from tilewright.pipeline.step import JobStep
from tilewright.store.tensors import Store


def run(step: JobStep[Any]) -> None:
    if isinstance(step.settings, ImageJob):
        entry = file_entry(step, "image")
        operands, choices = _admit_image(step)
        write_manifest(step, {"image": entry, **operands}, image=choices)
    else:
        write_manifest(step, _store_matrices(step))


def _store_matrices(step: JobStep[ProductJob]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    described = {}
    for key in step.settings.matrices:
        tensor, matrix = ingest(step, key)
        entries[key] = {
            "digest": tensor.root,
            "shape": list(tensor.shape),
            "modulo_2_32": matrix.modulo,
            "notes": list(matrix.notes),
        }
        notes = f" ({'; '.join(matrix.notes)})" if matrix.notes else ""
        described[key] = "{} is {}×{}{}".format(source_of(step, key).name, *tensor.shape, notes)

    (rows, inner), (right_inner, columns) = entries["left"]["shape"], entries["right"]["shape"]
    if inner != right_inner:
        raise TilewrightError(
            f"{described['left']} and {described['right']}, but the left matrix needs as many columns as the "
            "right has rows. Exchange them, or set `transpose: true` on one."
        )
    if "claimed" in entries and entries["claimed"]["shape"] != [rows, columns]:
        raise TilewrightError(
            f"{described['claimed']}, but {described['left']} and {described['right']}, so their product is "
            f"{rows}×{columns}. Check that it is the right file."
        )
    return entries


def _admit_image(step: JobStep[ImageJob]) -> tuple[dict[str, Any], dict[str, int]]:
    from tilewright.gemm.mfenx.image import admit_image

    image = step.read_input("image", partial(admit_image, foreign=Store(step.settings.store)))
    operands = {
        key: {"digest": copy_foreign(step, tensor.root).root, "shape": list(tensor.shape)}
        for key, tensor in (("left", image.left), ("right", image.right))
    }
    return operands, {"memory": image.memory, "io_bytes": image.io_bytes, "lanes": image.lanes}
