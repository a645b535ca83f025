"""A job's matrices in the store: putting them there, and putting them back when they are damaged."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import open_matrix
from tilewright.formats.matrices.source import Matrix, MatrixSource, Pieces
from tilewright.formats.units import MIB
from tilewright.pipeline.layout import STORE
from tilewright.pipeline.meter import ELEMENTS
from tilewright.pipeline.step import JobStep
from tilewright.store.tensors import DamagedTensorError, Store, Tensor

_LEAST_READING_MEMORY = 16 * MIB

Result = TypeVar("Result")


def store_of(step: JobStep) -> Store:
    return Store(step.workspace.results / STORE)


def source_of(step: JobStep, key: str) -> MatrixSource:
    return MatrixSource(**step.job.inputs[key])


def ingest(step: JobStep, key: str) -> tuple[Tensor, Matrix]:
    store = store_of(step)
    source = source_of(step, key)
    with open_matrix(source, store.directory, max(step.job.memory, _LEAST_READING_MEMORY)) as matrix:
        tensor = store.put(matrix.shape, _with_progress(step, matrix))
    if source.path is not None:
        step.confirm_input(key)
    return tensor, matrix


def _with_progress(step: JobStep, matrix: Matrix) -> Pieces:
    done, total = 0, matrix.shape[0] * matrix.shape[1]
    with step.progress(ELEMENTS) as progress:
        for piece in matrix.pieces:
            yield piece
            progress(done := done + len(piece), total)


def copy_foreign(step: JobStep, root: str) -> Tensor:
    tensor = Store(Path(step.job.store or "")).open(root)
    return store_of(step).put(tensor.shape, tensor.pieces(), tensor.chunk_bytes)


def open_input(step: JobStep, key: str) -> Tensor:
    return store_of(step).open(step.read_json("manifest.json")["inputs"][key]["digest"])


def with_repairs(
    step: JobStep, work: Callable[[], Result], rebuilt: dict[str, Callable[[], Any]] | None = None
) -> Result:
    """Do `work`. A matrix found damaged is restored once: from its source, or as `rebuilt` says by root."""
    keys = {entry["digest"]: key for key, entry in step.read_json("manifest.json")["inputs"].items()}
    restored = set()
    while True:
        try:
            return work()
        except DamagedTensorError as damage:
            if damage.root in restored:
                raise
            restored.add(damage.root)
            step.say(f"{step.label}: restoring {damage.path}, which is missing or damaged")
            if damage.root not in keys:
                with_repairs(step, (rebuilt or {})[damage.root])
                continue
            try:
                if step.job.kind == "image":
                    copy_foreign(step, damage.root)
                else:
                    ingest(step, keys[damage.root])
            except TilewrightError as error:
                raise TilewrightError(f"{damage.path}: is damaged and cannot be restored. {error}") from None
