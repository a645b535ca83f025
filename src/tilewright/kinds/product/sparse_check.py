"""The check of a job's sparse product or claim."""

from contextlib import AbstractContextManager

from tilewright.kinds.product.ingest import ProductStep, name_of, store_of
from tilewright.kinds.product.matrices import sparse_input_of
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.sources import OPERAND_KEYS
from tilewright.kinds.product.sparse_engine import factors_of
from tilewright.pipeline.meter import MULTIPLY_ADDS, meter
from tilewright.progress import Progress
from tilewright.replay.sparse.check import SparseCheck, SparseOutcome
from tilewright.replay.sparse.subject import SparseSubject
from tilewright.store.sparse.tensor import SparseTensor


def check_progress(step: ProductStep) -> AbstractContextManager[Progress]:
    """The stage is called replay whatever its method, but a command's user sees no stages."""
    return meter("check", MULTIPLY_ADDS) if step.interactive else step.progress(MULTIPLY_ADDS)


def check_sparse_share(step: ProductStep) -> None:
    with check_progress(step) as progress:
        _check(step).check_share(step.share, progress)


def sparse_outcome(step: ProductStep) -> SparseOutcome:
    with check_progress(step) as progress:
        return _check(step).outcome(progress, step.settings.diff)


def _check(step: ProductStep) -> SparseCheck:
    record = Record.of(step)
    if has_claim := "claimed" in record.inputs:
        sums = sparse_input_of(step, "claimed")
    else:
        sums = SparseTensor.open(store_of(step), step.read_json("gemm.json")["output_segments"])
    subject = SparseSubject(
        factors_of(step),
        sums,
        record.stacking.shape,
        step.settings.method,
        name_of(step, "claimed") if has_claim else None,
        frozenset(key for key in OPERAND_KEYS if record.system.wraps and record.inputs[key].reduced),
    )
    return SparseCheck(subject, step.key)
