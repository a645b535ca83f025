"""A job's matrices in the store: putting them there, and putting them back when they are damaged."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.matrices.matrix import gather, open_matrix
from tilewright.formats.matrices.source import Matrix, MatrixSource, Pieces
from tilewright.formats.units import MIB
from tilewright.kinds.product.settings import ImageJob
from tilewright.pipeline.layout import STORE
from tilewright.pipeline.meter import ELEMENTS
from tilewright.pipeline.step import JobStep
from tilewright.store.tensors import DamagedTensorError, Store, Tensor

_LEAST_READING_MEMORY = 16 * MIB

Result = TypeVar("Result")


def store_of(step: JobStep[Any]) -> Store:
    return Store(step.workspace.results / STORE)


def source_of(step: JobStep[Any], key: str) -> MatrixSource:
    path = str(step.input_path(key)) if step.job.has_input(key) else None
    return MatrixSource(path=path, **step.settings.matrices[key])


def ingest(step: JobStep[Any], key: str) -> tuple[Tensor, Matrix]:
    store, source = store_of(step), source_of(step, key)

    def put(_: Path | None) -> tuple[Tensor, Matrix]:
        with open_matrix(source, store.directory, max(step.settings.memory, _LEAST_READING_MEMORY)) as matrix:
            return store.put(matrix.shape, _with_progress(step, matrix)), matrix

    return step.read_input(key, put) if step.job.has_input(key) else put(None)


def _with_progress(step: JobStep[Any], matrix: Matrix) -> Pieces:
    done, total = 0, matrix.shape[0] * matrix.shape[1]
    with step.progress(ELEMENTS) as progress:
        for piece in matrix.pieces:
            yield piece
            progress(done := done + len(piece), total)


def copy_foreign(step: JobStep[Any], root: str) -> Tensor:
    tensor = Store(step.settings.store).open(root)
    return store_of(step).put(tensor.shape, tensor.pieces(), tensor.chunk_bytes)


def open_input(step: JobStep[Any], key: str) -> Tensor:
    return store_of(step).open(step.read_json("manifest.json")["inputs"][key]["digest"])


def load_operand(step: JobStep[Any], key: str) -> NDArray[np.int32]:
    def load() -> NDArray[np.int32]:
        tensor = open_input(step, key)
        return gather(tensor.shape, tensor.pieces())

    return with_repairs(step, load)


def product_shape(step: JobStep[Any]) -> tuple[int, int, int]:
    inputs = step.read_json("manifest.json")["inputs"]
    (rows, inner), (_, columns) = inputs["left"]["shape"], inputs["right"]["shape"]
    return rows, inner, columns


def with_repairs(
    step: JobStep[Any], work: Callable[[], Result], rebuilt: dict[str, Callable[[], Any]] | None = None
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
                if isinstance(step.settings, ImageJob):
                    copy_foreign(step, damage.root)
                else:
                    ingest(step, keys[damage.root])
            except TilewrightError as error:
                raise TilewrightError(f"{damage.path}: is damaged and cannot be restored. {error}") from None
