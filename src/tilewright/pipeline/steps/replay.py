"""Recompute every element of a product, and only then publish it."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from tilewright.errors import VerificationError
from tilewright.gemm.checkpoints import discard_checkpoints
from tilewright.pipeline.layout import LOGS, receipt_name
from tilewright.pipeline.matrices import open_input, source_of, store_of, with_repairs
from tilewright.pipeline.step import JobStep
from tilewright.pipeline.steps.gemm import compute, giga_operations, plan_of
from tilewright.replay.verify import Verdict, merge_verdicts, replay
from tilewright.tensors.npy import npy_pieces

Result = TypeVar("Result")


def run(step: JobStep) -> None:
    root = _product_root(step)

    def repaired(work: Callable[[], Result]) -> Result:
        return with_repairs(step, work, {root: lambda: compute(step, plan_of(step))})

    if step.shard is not None:
        verdict = repaired(partial(_replay, step, root, step.share))
        step.finish_shard({"subject": _subject(step, root), "verdict": verdict.as_json()})
        return
    shares = [(shard, step.job.shards) for shard in range(step.job.shards)]
    verdict = merge_verdicts(
        [
            _shard_verdict(step, root, share[0]) or repaired(partial(_replay, step, root, share))
            for share in shares
        ]
    )
    if not verdict.verified:
        raise _reject(step, verdict)
    step.write_json("replay.json", verdict.document(root))
    repaired(lambda: _publish(step, root))


def _product_root(step: JobStep) -> str:
    if "claimed" in step.job.inputs:
        return str(step.read_json("manifest.json")["inputs"]["claimed"]["digest"])
    return str(step.read_json("gemm.json")["output_root"])


def _replay(step: JobStep, root: str, share: tuple[int, int]) -> Verdict:
    left, right, product = open_input(step, "left"), open_input(step, "right"), store_of(step).open(root)
    image = step.read_json("manifest.json").get("image")
    memory = image["memory"] if image else step.job.memory
    with step.progress(giga_operations(step), "GOP") as progress:
        return replay(
            left, right, product, memory=memory, threads=step.threads, shard=share, progress=progress
        )


def _subject(step: JobStep, root: str) -> list[Any]:
    return [step.key, root, step.job.shards]


def _shard_verdict(step: JobStep, root: str, shard: int) -> Verdict | None:
    """What a shard found, unless it looked at something else."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads((step.folder / LOGS / f"replay.{shard}.done").read_bytes())
        if record["subject"] == _subject(step, root):
            return Verdict.from_json(record["verdict"])
    return None


def _publish(step: JobStep, root: str) -> None:
    product = store_of(step).open(root)
    step.write_pieces("product.npy", npy_pieces(product.shape, "<i4", product.pieces()))


def _reject(step: JobStep, verdict: Verdict) -> VerificationError:
    rows, _, columns = step.product_shape
    examples = "; ".join(
        f"row {row}, column {column}: expected {expected}, found {found}"
        for row, column, expected, found in verdict.first_mismatches
    )
    count = f"{verdict.mismatch_count:,} of {rows * columns:,} elements are wrong"
    finding = f"{count}. The first, counted from 0: {examples}."
    fields = ("row", "column", "expected", "found")
    details = {
        "verified": False,
        "mismatch_count": verdict.mismatch_count,
        "first_mismatches": [
            dict(zip(fields, mismatch, strict=True)) for mismatch in verdict.first_mismatches
        ],
    }
    if "claimed" in step.job.inputs:
        return VerificationError(
            f"{source_of(step, 'claimed').name} is not the product: {finding}", **details
        )
    keys = step.read_json("gemm.json")["checkpoints"]
    discard_checkpoints(store_of(step), plan_of(step), keys, verdict.wrong_rectangles)
    for name in (receipt_name("gemm"), "gemm.json"):
        (step.folder / name).unlink(missing_ok=True)
    return VerificationError(
        f"Replay disagrees with gemm: {finding} The blocks concerned were discarded, and the same command "
        "computes them again. If it recurs, suspect the machine's memory or processor.",
        **details,
    )
