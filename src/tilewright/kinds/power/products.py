"""One of a power's products, in a product's own engines and checks: the dense ones or the sparse."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.gemm.checkpoints import checkpoint_keys, discard_checkpoints
from tilewright.gemm.engine import Metrics, compute_blocks, compute_product
from tilewright.gemm.plan import LEAST_GRID_MEMORY, budget_too_small, make_plan
from tilewright.gemm.sparse.engine import SparseProduct
from tilewright.kinds.power.settings import PowerJob
from tilewright.kinds.product.ingest import store_of
from tilewright.kinds.product.record import Record
from tilewright.pipeline.step import JobStep
from tilewright.progress import Progress
from tilewright.replay.check import Notes, ReplayOutcome, Resources, Subject, check, check_shard
from tilewright.replay.notes import done_note, progress_note
from tilewright.replay.sparse.check import SparseCheck, SparseOutcome
from tilewright.replay.sparse.subject import SparseSubject
from tilewright.replay.verdict import ReplayVerdict
from tilewright.store.expression import Expression
from tilewright.store.notes import WHOLE, NoteFolder, key_of
from tilewright.store.sparse.factors import Factors
from tilewright.store.sparse.tensor import SparseTensor

PowerStep = JobStep[PowerJob]


@dataclass(frozen=True)
class Link:
    """What one product of the chain is made from. `factors` are roots, or for sparse matrices indexes.

    `key` is that of the check's notes. `reduced` names the sides that were given as unsigned words.
    `mends` says that the store has had damage.
    """

    factors: tuple[str, str]
    magnitudes: tuple[int, int]
    reduced: frozenset[str]
    key: str
    mends: bool


class Dense:
    """`stored` is the product's root, once it is computed."""

    def __init__(self, step: PowerStep, link: Link) -> None:
        self._step, self._link, self._store, self.stored = step, link, store_of(step), ""
        settings, shape = step.settings, Record.of(step).stacking.shape
        left, right = map(self._store.open, link.factors)
        self._expression = Expression.of(left, right, settings.system, left_shape=shape, right_shape=shape)
        self._plan = make_plan(self._expression, settings.memory, magnitudes=link.magnitudes)
        self._resources = Resources(settings.memory, step.threads, self._store.directory)
        self._notes = _Verdicts(Path(), link.key, step.shards, step.write_note, NoteFolder(self._store.blobs))

    def kept_keys(self) -> list[str]:
        names = (name(shard) for shard in range(self._notes.shards) for name in (progress_note, done_note))
        return [*map(self._notes.key_for, names), *checkpoint_keys(self._plan)]

    def compute_share(self, progress: Progress) -> Metrics:
        step = self._step
        return compute_blocks(
            self._plan, self._store, threads=step.threads, shard=step.share, progress=progress
        )

    def compute(self, progress: Progress) -> Metrics:
        product = compute_product(self._plan, self._store, threads=self._step.threads, progress=progress)
        self.stored = product.tensor.root
        return product.metrics

    def check_share(self, progress: Progress) -> None:
        check_shard(self._subject(), self._resources, self._notes, self._step.share[0], progress)

    def check(self, progress: Progress) -> ReplayOutcome:
        outcome = check(self._subject(), self._resources, self._notes, progress)
        if not outcome.verified:
            discard_checkpoints(self._store, self._plan, outcome.wrong_rectangles)
            for shard in range(self._notes.shards):
                self._notes.remove(done_note(shard))
        return outcome

    def _subject(self) -> Subject:
        sums, method = self._store.open(self.stored), self._step.settings.method
        return Subject(self._expression, sums, method=method, reduced=self._link.reduced)


class Sparse:
    """`stored` is the product's index, once it is computed."""

    def __init__(self, step: PowerStep, link: Link) -> None:
        self._step, self._link, self._store, self.stored = step, link, store_of(step), ""
        settings, shape = step.settings, Record.of(step).product_shape
        if settings.memory < LEAST_GRID_MEMORY:
            raise budget_too_small(settings.memory, LEAST_GRID_MEMORY)
        left, right = (SparseTensor.open(self._store, index) for index in link.factors)
        self._factors = Factors(left, right, shape, settings.system, settings.memory, step.threads)
        self._product = SparseProduct(self._factors)
        if link.mends:
            self._product.discard_damaged()

    def kept_keys(self) -> list[str]:
        return self._product.keys

    def compute_share(self, progress: Progress) -> Metrics:
        return self._product.compute_blocks(self._step.share, progress)

    def compute(self, progress: Progress) -> Metrics:
        metrics = self._product.compute_blocks(WHOLE, progress)
        self.stored = self._product.result(self._factors.left.shape).index
        return metrics

    def check_share(self, progress: Progress) -> None:
        self._check().check_share(self._step.share, progress)

    def check(self, progress: Progress) -> SparseOutcome:
        # Each shard of the next pass gathers the same notes.
        outcome = self._check().outcome(progress, keeps_passed=True)
        self._product.discard(outcome.wrong_rectangles)
        return outcome

    def _check(self) -> SparseCheck:
        sums, method = SparseTensor.open(self._store, self.stored), self._step.settings.method
        subject = SparseSubject(self._factors, sums, sums.shape, method, unsigned=self._link.reduced)
        return SparseCheck(subject, self._link.key)


@dataclass(frozen=True)
class _Verdicts(Notes):
    """In the store, as the files that a product's check leaves have no room for several products."""

    notes: NoteFolder

    def key_for(self, name: str) -> str:
        return key_of(self.key, self.shards, name)

    def save(self, name: str, about: list[Any], verdict: ReplayVerdict) -> None:
        self.notes.save(self.key_for(name), json.dumps([about, verdict.as_json()]).encode())

    def load(self, name: str, about: list[Any]) -> ReplayVerdict | None:
        subject, verdict = json.loads(self.notes.load(self.key_for(name)) or "[null, null]")
        return ReplayVerdict.from_json(verdict) if subject == about else None

    def remove(self, name: str) -> None:
        self.notes.blobs.remove(self.notes.name(self.key_for(name)))
