"""The way in: check a product in shards and resumable legs, and say what was found."""

from functools import partial

from tilewright.progress import Progress, no_progress
from tilewright.replay.notes import Notes
from tilewright.replay.outcome import Outcome
from tilewright.replay.subject import Method, Resources, Subject
from tilewright.replay.verdict import Verdict, merge_verdicts
from tilewright.replay.verify import replay
from tilewright.store.tensors import Store

__all__ = ["Method", "Notes", "Outcome", "Resources", "Subject", "check", "check_shard"]

# For each thread: a few seconds' work, and enough rows or columns to be worth reading the other operand.
LEG_MULTIPLY_ADDS = 1 << 36
_LEAST_LEG_LENGTH = 256


def check_shard(
    subject: Subject, resources: Resources, notes: Notes, shard: int, progress: Progress = no_progress
) -> None:
    """Check one shard's share, and leave its verdict for `check` as replay.<shard>.done."""
    verdict = _check_share(subject, resources, notes, shard, progress)
    notes.save(f"replay.{shard}.done", _about(subject), [verdict])


def check(
    subject: Subject,
    resources: Resources,
    notes: Notes | None = None,
    progress: Progress = no_progress,
    difference_store: Store | None = None,
) -> Outcome:
    """Check all that no shard has. A wrong product is an answer, not an error."""
    verdicts = []
    for shard in range(notes.shards if notes else 1):
        noted = notes.load(f"replay.{shard}.done", _about(subject)) if notes else []
        verdicts += noted or [_check_share(subject, resources, notes, shard, progress)]
    return Outcome(subject, merge_verdicts(verdicts))


def _check_share(
    subject: Subject, resources: Resources, notes: Notes | None, shard: int, progress: Progress
) -> Verdict:
    """A leg at a time, so that a kill loses only the leg in hand."""
    shards = notes.shards if notes else 1
    legs = _count_legs(subject, resources.threads * shards) if notes else 1
    name, about = f"replay.{shard}.progress", [*_about(subject), legs]
    verdicts = notes.load(name, about) if notes else []
    remaining = range(len(verdicts), legs)
    for position, leg in enumerate(remaining):
        verdicts.append(
            replay(
                subject.expression.left,
                subject.expression.right,
                subject.result,
                memory=resources.memory,
                threads=resources.threads,
                shard=(shard, shards),
                leg=(leg, legs),
                progress=partial(_advance, progress, position, len(remaining)),
            )
        )
        if notes:
            notes.save(name, about, verdicts)
    if notes:
        notes.remove(name)
    return merge_verdicts(verdicts)


def _count_legs(subject: Subject, workers: int) -> int:
    (rows, columns), depth = subject.shape, subject.expression.stacking.depth
    by_work, by_length = rows * depth * columns // LEG_MULTIPLY_ADDS, max(rows, columns) // _LEAST_LEG_LENGTH
    return max(1, min(by_work, by_length) // workers)


def _advance(progress: Progress, leg: int, legs: int, done: int, total: int) -> None:
    progress(leg * total + done, legs * total)


def _about(subject: Subject) -> list[str]:
    return [subject.method, subject.expression.system.name, *subject.roots]
