"""Recompute every element of a product, and only then publish it."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tilewright.errors import VerificationError
from tilewright.formats.npy import npy_pieces
from tilewright.gemm.checkpoints import discard_checkpoints
from tilewright.kinds.product.gemm import compute, plan_of
from tilewright.kinds.product.matrices import open_input, product_shape, source_of, store_of, with_repairs
from tilewright.pipeline.digests import digest_value
from tilewright.pipeline.layout import LOGS, receipt_name
from tilewright.pipeline.meter import MULTIPLY_ADDS
from tilewright.pipeline.step import JobStep
from tilewright.progress import Progress
from tilewright.replay.verify import Verdict, merge_verdicts, replay

# For each thread: a few seconds' work, and enough rows or columns to be worth reading the other operand.
LEG_MULTIPLY_ADDS = 1 << 36
_LEAST_LEG_LENGTH = 256

Result = TypeVar("Result")


def run(step: JobStep[Any]) -> None:
    root = _product_root(step)
    # Read even when shards have done all the work, so that the receipt is the same.
    memory, threads = _allowance(step)
    check = partial(_replay, step, root, memory, threads)

    def repaired(work: Callable[[], Result]) -> Result:
        return with_repairs(step, work, {root: lambda: compute(step, plan_of(step))})

    if step.shard is not None:
        verdict = repaired(partial(check, step.share))
        step.write_note(step.log_path("done"), _note(_subject(step, root), [verdict]))
        return
    verdicts = []
    for shard in range(step.shards):
        noted = _noted_verdicts(step.folder / LOGS / f"replay.{shard}.done", _subject(step, root))
        verdicts += noted or [repaired(partial(check, (shard, step.shards)))]
    verdict = merge_verdicts(verdicts)
    if not verdict.verified:
        raise _reject(step, verdict)
    step.write_json("replay.json", verdict.document(root))
    repaired(lambda: _publish(step, root))


def _product_root(step: JobStep[Any]) -> str:
    if "gemm" not in step.earlier:
        return str(step.read_json("manifest.json")["inputs"]["claimed"]["digest"])
    return str(step.read_json("gemm.json")["output_root"])


def _replay(step: JobStep[Any], root: str, memory: int, threads: int, share: tuple[int, int]) -> Verdict:
    """Check one share, a leg at a time, so that a kill loses only the leg in hand."""
    left, right, product = open_input(step, "left"), open_input(step, "right"), store_of(step).open(root)
    legs = _count_legs(step, threads)
    note, subject = step.folder / LOGS / f"replay.{share[0]}.progress", [*_subject(step, root), legs]
    verdicts = _noted_verdicts(note, subject)
    with step.progress(MULTIPLY_ADDS) as progress:
        remaining = range(len(verdicts), legs)
        for position, leg in enumerate(remaining):
            within = partial(_advance, progress, position, len(remaining))
            verdicts.append(
                replay(
                    left,
                    right,
                    product,
                    memory=memory,
                    threads=threads,
                    shard=share,
                    leg=(leg, legs),
                    progress=within,
                )
            )
            step.write_note(note, _note(subject, verdicts))
    note.unlink(missing_ok=True)
    return merge_verdicts(verdicts)


def _allowance(step: JobStep[Any]) -> tuple[int, int]:
    """Memory and threads. An image's certificate covers replay too."""
    if "gemm" in step.earlier and (plan := step.read_json("plan.json"))["schedule"] == "striped":
        return plan["certified_peak_bytes"], min(step.threads, plan["max_lanes"])
    return step.settings.memory, step.threads


def _count_legs(step: JobStep[Any], threads: int) -> int:
    rows, inner, columns = product_shape(step)
    by_work, by_length = rows * inner * columns // LEG_MULTIPLY_ADDS, max(rows, columns) // _LEAST_LEG_LENGTH
    return max(1, min(by_work, by_length) // (threads * step.shards))


def _advance(progress: Progress, leg: int, legs: int, done: int, total: int) -> None:
    progress(leg * total + done, legs * total)


def _subject(step: JobStep[Any], root: str) -> list[Any]:
    return [step.key, root, step.shards]


def _note(subject: list[Any], verdicts: list[Verdict]) -> dict[str, Any]:
    content = {"subject": subject, "verdicts": [verdict.as_json() for verdict in verdicts]}
    return content | {"seal": digest_value(content)}


def _noted_verdicts(path: Path, subject: list[Any]) -> list[Verdict]:
    """What an earlier process found, unless its note is damaged or is about something else."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        note = json.loads(path.read_bytes())
        verdicts = [Verdict.from_json(entry) for entry in note["verdicts"]]
        if note == _note(subject, verdicts):
            return verdicts
    return []


def _publish(step: JobStep[Any], root: str) -> None:
    product = store_of(step).open(root)
    step.write_pieces("product.npy", npy_pieces(product.shape, "<i4", product.pieces()))


def _reject(step: JobStep[Any], verdict: Verdict) -> VerificationError:
    rows, _, columns = product_shape(step)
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
    if "gemm" not in step.earlier:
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
