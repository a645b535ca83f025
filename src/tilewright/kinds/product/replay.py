"""Check a product, and only then publish it."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from tilewright.arithmetic.elements import I32, I64
from tilewright.gemm.checkpoints import discard_checkpoints
from tilewright.kinds.product.exports import Content, files_of
from tilewright.kinds.product.gemm import compute, plan_of
from tilewright.kinds.product.ingest import ProductStep, name_of, store_of
from tilewright.kinds.product.matrices import expression_of, layer_of, with_repairs
from tilewright.kinds.product.record import Record
from tilewright.kinds.product.results import Values
from tilewright.pipeline.layout import LOGS, receipt_name
from tilewright.pipeline.meter import MULTIPLY_ADDS, meter
from tilewright.replay.check import Notes, ReplayOutcome, Resources, Subject, check, check_shard
from tilewright.store.tensors import Tensor

Result = TypeVar("Result")

_INPUT_NAMES = {"left.zero_point": "left_zero", "right.zero_point": "right_zero"}


def run(step: ProductStep) -> None:
    if (shard := step.shard) is not None:
        _run_check(step, partial(check_shard, shard=shard))
        return
    outcome = checked(step)
    step.write_json("replay.json", outcome.document())
    for name, content in files_of(step, results_of(outcome)):
        repaired(step, partial(_publish, step, name, content))
    if not outcome.verified:
        raise outcome.rejection()


def checked(step: ProductStep) -> ReplayOutcome:
    """The outcome, in which a claim may be wrong. If the engine is, its faulty blocks go and this raises."""
    difference_store = store_of(step) if step.settings.diff else None
    outcome = _run_check(step, partial(check, difference_store=difference_store))
    if outcome.verified or outcome.blames_claim:
        return outcome
    discard_checkpoints(store_of(step), plan_of(step), outcome.wrong_rectangles)
    for name in (receipt_name("gemm"), "gemm.json"):
        (step.folder / name).unlink(missing_ok=True)
    raise outcome.rejection()


def results_of(outcome: ReplayOutcome) -> dict[str, Values]:
    """What may be published, by the stem of its file."""
    subject = outcome.subject
    shape, is_exact = subject.expression.stacking.shape, subject.expression.system.modulus is None

    def values(tensor: Tensor) -> Values:
        # True integers are stored as narrow as they are, but published in at least 64 bits.
        return Values(tensor, shape, I64 if is_exact and tensor.dtype == I32 else tensor.dtype)

    results = {"diff": values(outcome.difference)} if outcome.difference else {}
    if outcome.verified:
        results["product"] = values(subject.sums)
    if outcome.verified and subject.requantized and subject.layer.requantize:
        results["requantized"] = Values(subject.requantized, shape, np.dtype(subject.layer.requantize.dtype))
    return results


def repaired(step: ProductStep, work: Callable[[], Result]) -> Result:
    def recompute() -> None:
        compute(step, plan_of(step))

    return with_repairs(step, work, recompute if "gemm" in step.earlier else None)


def _publish(step: ProductStep, name: str, content: Content) -> None:
    step.write_pieces(name, content())


def _run_check(step: ProductStep, check_with: Callable[..., Result]) -> Result:
    def work() -> Result:
        subject = _subject(step)
        notes = Notes(step.folder / LOGS, step.key, step.shards, step.write_note)
        # The stage is called replay whatever its method, but a command's user sees no stages.
        with meter("check", MULTIPLY_ADDS) if step.interactive else step.progress(MULTIPLY_ADDS) as progress:
            return check_with(subject, _resources(step, subject), notes, progress=progress)

    return repaired(step, work)


def _subject(step: ProductStep) -> Subject:
    record = Record.of(step)
    computed = step.read_json("gemm.json") if "gemm" in step.earlier else {}
    sums, *requantized = map(store_of(step).open, record.result_roots(computed))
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
