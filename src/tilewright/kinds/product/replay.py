"""Check a product, and only then publish it."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from tilewright.kinds.product.engines import engine_of
from tilewright.kinds.product.exports import Content, files_of
from tilewright.kinds.product.ingest import ProductStep, name_of, store_of
from tilewright.kinds.product.matrices import computed_results, expression_of, layer_of, with_repairs
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.results import Values
from tilewright.kinds.product.sparse_check import check_progress, check_sparse_share, sparse_outcome
from tilewright.kinds.product.sparse_results import sparse_results
from tilewright.kinds.product.zarr_result import ZarrResult, remove_unpublished
from tilewright.pipeline.layout import LOGS, receipt_name
from tilewright.replay.check import (
    Notes,
    ReplayOutcome,
    Resources,
    Subject,
    check,
    check_shard,
    prepare_shard,
)
from tilewright.replay.sparse.check import SparseOutcome
from tilewright.store.tiled import AnyTensor

Result = TypeVar("Result")

_INPUT_NAMES = {"left.zero_point": "left_zero", "right.zero_point": "right_zero"}


def run(step: ProductStep) -> None:
    if step.shard is not None and step.settings.result == "sparse":
        repaired(step, partial(check_sparse_share, step))
        return
    if (shard := step.shard) is not None:
        _run_check(step, partial(prepare_shard if step.later else check_shard, shard=shard))
        if not step.later and step.settings.result == "zarr":
            repaired(step, partial(_write_chunks, step))
        return
    outcome = checked(step)
    step.write_json("replay.json", outcome.document())
    publish(step, results_of(outcome))
    if not outcome.verified:
        raise outcome.rejection()


def publish(step: ProductStep, results: dict[str, Values]) -> None:
    arrays = _arrays(step, results)
    for name, content in files_of(step, results):
        if name not in arrays:
            repaired(step, partial(_publish, step, name, content))
    for array in arrays.values():
        repaired(step, array.publish)
    remove_unpublished(step)


def checked(step: ProductStep) -> ReplayOutcome | SparseOutcome:
    """The outcome, in which a claim may be wrong. If the engine is, its faulty blocks go and this raises."""
    difference_store = store_of(step) if step.settings.diff else None
    outcome: ReplayOutcome | SparseOutcome = (
        repaired(step, partial(sparse_outcome, step))
        if step.settings.result == "sparse"
        else _run_check(step, partial(check, difference_store=difference_store))
    )
    if outcome.verified or outcome.blames_claim:
        return outcome
    remove_unpublished(step)
    engine_of(step).discard(outcome.wrong_rectangles)
    for name in (receipt_name("gemm"), "gemm.json"):
        (step.folder / name).unlink(missing_ok=True)
    raise outcome.rejection()


def results_of(outcome: ReplayOutcome | SparseOutcome) -> dict[str, Values]:
    """What may be published, by the stem of its file."""
    if isinstance(outcome, SparseOutcome):
        return sparse_results(outcome)
    results = _values_of(outcome.subject) if outcome.verified else {}
    return results | ({"diff": _values(outcome.difference, outcome.subject)} if outcome.difference else {})


def _values_of(subject: Subject) -> dict[str, Values]:
    results = {"product": _values(subject.sums, subject)}
    if subject.requantized and (how := subject.layer.requantize):
        results["requantized"] = Values(subject.requantized, results["product"].shape, np.dtype(how.dtype))
    return results


def _values(tensor: AnyTensor, subject: Subject) -> Values:
    return Values.of(tensor, subject.expression.stacking.shape, subject.expression.system)


def _arrays(step: ProductStep, results: dict[str, Values]) -> dict[str, ZarrResult]:
    """By the name of the file whose place each takes."""
    return {
        f"{stem}.npy": ZarrResult(step, values, step.folder / f"{stem}.zarr")
        for stem, values in results.items()
        if step.settings.result == "zarr" and values.fits_npy and stem != "diff"
    }


def repaired(step: ProductStep, work: Callable[[], Result]) -> Result:
    def recompute() -> None:
        engine_of(step).mend()

    return with_repairs(step, work, recompute if "gemm" in step.earlier else None)


def _write_chunks(step: ProductStep) -> None:
    for array in _arrays(step, _values_of(_subject(step))).values():
        array.write_chunks(step.share)


def _publish(step: ProductStep, name: str, content: Content) -> None:
    step.write_pieces(name, content())


def _run_check(step: ProductStep, check_with: Callable[..., Result]) -> Result:
    def work() -> Result:
        subject = _subject(step)
        notes = Notes(step.folder / LOGS, step.key, step.shards, step.write_note)
        with check_progress(step) as progress:
            return check_with(subject, _resources(step, subject), notes, progress=progress)

    return repaired(step, work)


def _subject(step: ProductStep) -> Subject:
    record = Record.of(step)
    sums, *requantized = computed_results(step)
    reduced = (key for key, stored in record.inputs.items() if stored.reduced and key != "claimed")
    claim = record.inputs.get("claimed")
    return Subject(
        expression_of(step, layer_of(step)),
        sums,
        requantized[0] if requantized else None,
        method=step.settings.method,
        claim_name=name_of(step, "claimed") if claim else None,
        other_dtype=claim.other_dtype if claim else None,
        undefined=store_of(step).open(claim.undefined) if claim and claim.undefined else None,
        reduced=frozenset(_INPUT_NAMES.get(key, key) for key in reduced),
    )


def _resources(step: ProductStep, subject: Subject) -> Resources:
    memory, threads = step.settings.memory, step.threads
    # An image's certificate covers the check too.
    if "gemm" in step.earlier and (plan := step.read_json("plan.json"))["schedule"] == "striped":
        memory, threads = plan["certified_peak_bytes"], min(threads, plan["max_lanes"])
    return Resources(memory - subject.layer.memory_bytes, threads, store_of(step).directory)
