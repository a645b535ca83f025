"""Hash a job's inputs, and put its matrices in the store."""

from functools import partial
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.text import MAX_DOCUMENT_BYTES
from tilewright.formats.units import GIB
from tilewright.pipeline.digests import digest_file, digest_value
from tilewright.pipeline.jobs import FILE_KEYS, MATRIX_KEYS
from tilewright.pipeline.step import JobStep

_MAX_ARRAY_FILE_BYTES = 5 * GIB


def run(step: JobStep) -> None:
    job = step.job
    inputs = {key: {"digest": _hash(step, key)} for key in FILE_KEYS if key in job.inputs}
    manifest = {"format": "tilewright.manifest/1", "kind": job.kind, "inputs": inputs}
    if job.kind == "mlp":
        inputs["mlp"] = {"digest": digest_value(job.mlp)}
    elif job.kind == "product":
        inputs |= _store_matrices(step)
    elif job.kind == "image":
        operands, manifest["image"] = _admit_image(step)
        inputs |= operands
    step.write_json("manifest.json", manifest)


def _hash(step: JobStep, key: str) -> str:
    limit = _MAX_ARRAY_FILE_BYTES if key in ("tape", "labels") else MAX_DOCUMENT_BYTES
    return step.read_input(key, partial(digest_file, decompress=True, limit=limit))


def _store_matrices(step: JobStep) -> dict[str, Any]:
    # Imported here so that hashing a tile dump does not load NumPy.
    from tilewright.pipeline.matrices import ingest, source_of

    entries: dict[str, Any] = {}
    described = {}
    for key in MATRIX_KEYS:
        if key in step.job.inputs:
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


def _admit_image(step: JobStep) -> tuple[dict[str, Any], dict[str, int]]:
    from tilewright.gemm.mfenx.image import admit_image
    from tilewright.pipeline.matrices import copy_foreign
    from tilewright.store.tensors import Store

    image = step.read_input("image", partial(admit_image, foreign=Store(Path(step.job.store or ""))))
    operands = {
        key: {"digest": copy_foreign(step, tensor.root).root, "shape": list(tensor.shape)}
        for key, tensor in (("left", image.left), ("right", image.right))
    }
    return operands, {"memory": image.memory, "io_bytes": image.io_bytes, "lanes": image.lanes}
