"""A job's sparse product as the engine for entries computes it."""

from collections.abc import Iterable, Sequence
from typing import Any

from tilewright.gemm.engine import Metrics
from tilewright.gemm.plan import LEAST_GRID_MEMORY, budget_too_small
from tilewright.gemm.sparse.engine import SparseProduct
from tilewright.kinds.product.ingest import ProductStep
from tilewright.kinds.product.matrices import sparse_input_of
from tilewright.kinds.product.record import Record
from tilewright.pipeline.meter import MULTIPLY_ADDS
from tilewright.store.sparse.factors import Factors


def factors_of(step: ProductStep) -> Factors:
    record, memory = Record.of(step), step.settings.memory
    if memory < LEAST_GRID_MEMORY:
        raise budget_too_small(memory, LEAST_GRID_MEMORY)
    left, right = sparse_input_of(step, "left"), sparse_input_of(step, "right")
    return Factors(left, right, record.product_shape, record.system, memory, step.threads)


class SparseEngine:
    def __init__(self, step: ProductStep) -> None:
        self._step, self._product = step, SparseProduct(factors_of(step))

    def write_plan(self) -> None:
        self._step.write_json("plan.json", self._product.plan())

    def kept_keys(self) -> list[str]:
        return self._product.keys

    def compute_share(self) -> Metrics:
        with self._step.progress(MULTIPLY_ADDS) as progress:
            return self._product.compute_blocks(self._step.share, progress)

    def compute(self) -> tuple[dict[str, Any], Metrics]:
        with self._step.progress(MULTIPLY_ADDS) as progress:
            metrics = self._product.compute_blocks((0, 1), progress)
        result = self._product.result(Record.of(self._step).stacking.stored_shape)
        return {
            "format": "tilewright.gemm/1",
            "output_root": result.root,
            "output_shape": list(result.shape),
            "output_segments": result.index,
            "checkpoints": self._product.keys,
        }, metrics

    def mend(self) -> None:
        self._product.discard_damaged()
        self.compute()

    def discard(self, wrong: Iterable[Sequence[int]]) -> None:
        self._product.discard(wrong)
