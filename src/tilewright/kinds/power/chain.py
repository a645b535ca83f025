"""The products that make a power. Each is checked before the next begins, and then noted in the store."""

import json
from dataclasses import asdict, dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

from tilewright.arithmetic.validation import SystemValidator
from tilewright.errors import VerificationError
from tilewright.formats.matrices.matrix import open_matrix
from tilewright.formats.matrices.source import MatrixSource
from tilewright.gemm.checkpoints import checkpoint_keys, discard_checkpoints
from tilewright.gemm.engine import Metrics, compute_blocks, compute_product
from tilewright.gemm.plan import Plan, make_plan
from tilewright.kinds.power.growth import Growth, TooWideError
from tilewright.kinds.power.settings import KEPT_CHECKPOINTS, PowerJob, passes_of
from tilewright.kinds.product.ingest import store_of
from tilewright.kinds.product.record import Record
from tilewright.native.heap import release_free_memory
from tilewright.pipeline.code import code_digest
from tilewright.pipeline.meter import MULTIPLY_ADDS
from tilewright.pipeline.step import JobStep
from tilewright.progress import Progress
from tilewright.replay.check import Notes, ReplayOutcome, Resources, Subject, check, check_shard
from tilewright.replay.notes import done_note, progress_note
from tilewright.replay.verdict import ReplayVerdict
from tilewright.store.expression import Expression
from tilewright.store.notes import NoteFolder, key_of
from tilewright.store.sweep import sweep

PowerStep = JobStep[PowerJob]


@dataclass(frozen=True)
class Power:
    """A checked power in the store. `products` and `first_wrapped` are as in power.json.

    Only true integers have a `magnitude` and `radius_bits`, which are those of their `Growth`.
    """

    exponent: int
    root: str
    magnitude: int = 0
    radius_bits: float = 0
    products: list[dict[str, Any]] = field(default_factory=list)
    first_wrapped: dict[str, int] | None = None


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


class Chain:
    """A note's key leaves out the power that is wanted, so jobs share the products that they have in common.

    A chain that has the store to itself is `alone`, and frees each product once the next is checked.
    """

    def __init__(self, step: PowerStep, alone: bool = False) -> None:
        self._step, self._settings, self._alone = step, step.settings, alone
        self._store, self._matrix = store_of(step), Record.of(step).inputs["matrix"]
        self._notes, self._system = NoteFolder(self._store.blobs), step.settings.system
        matrix = self._matrix.root, self._matrix.shape, self._matrix.reduced
        self._origin = key_of(code_digest((__name__,), ()), self._system.name, step.settings.method, matrix)
        step.metrics |= asdict(Metrics(0, 0, 0))

    def finish(self) -> Power:
        """The power that is wanted. A shard stops after its own pass, and gives the last one before that."""
        step, powers = self._step, self._settings.powers
        if self._settings.power == 0:
            return self._identity()
        first = self._measured(Power(1, self._matrix.root))
        known = next(filter(None, map(self._noted, reversed(powers))), first)
        passes = [name for index in range(len(powers)) for name in passes_of(index)]
        end = len(powers) if step.shard is None else passes.index(step.later) // 2 + 1
        self._check_width(known)
        with step.progress(MULTIPLY_ADDS) as progress:
            remaining = range(len(known.products), end)
            volume = prod(self._matrix.shape) * self._matrix.shape[-1]
            for done, index in enumerate(remaining):
                shares = _shares(progress, volume, self._settings.method == "replay", done, len(remaining))
                if (power := self._multiply(first, known, index, *shares)) is None:
                    break
                self._notes.save(self._key(power.exponent), json.dumps(asdict(power)).encode())
                self._check_width(known := power)
        return known

    def forget(self) -> None:
        """Start from the matrix again. Checkpoints still serve."""
        for exponent in self._settings.powers:
            self._store.blobs.remove(self._notes.name(self._key(exponent)))

    def _multiply(
        self, first: Power, known: Power, index: int, computing: Progress, checking: Progress
    ) -> Power | None:
        """None if this is the product in which a shard has its share."""
        step, store, shape, memory = self._step, self._store, self._matrix.shape, self._settings.memory
        exponent, (blocks_pass, check_pass) = self._settings.powers[index], passes_of(index)
        factors = {"left": known, "right": first if exponent % 2 else known}
        left, right = (store.open(each.root) for each in factors.values())
        expression = Expression.of(left, right, self._system, left_shape=shape, right_shape=shape)
        plan = make_plan(expression, memory, magnitudes=(known.magnitude, factors["right"].magnitude))
        verdicts = _Verdicts(Path(), self._key(exponent), step.shards, step.write_note, self._notes)
        self._keep(known, plan, verdicts)
        release_free_memory()
        if step.later == blocks_pass:
            self._count(
                compute_blocks(plan, store, threads=step.threads, shard=step.share, progress=computing)
            )
            return None
        product = compute_product(plan, store, threads=step.threads, progress=computing)
        self._count(product.metrics)
        release_free_memory()

        reduced = frozenset(
            key for key, each in factors.items() if each.exponent == 1 and self._matrix.reduced
        )
        subject = Subject(expression, product.tensor, method=self._settings.method, reduced=reduced)
        resources = Resources(memory, step.threads, store.directory)
        if step.later == check_pass:
            check_shard(subject, resources, verdicts, step.share[0], checking)
            return None
        outcome = check(subject, resources, verdicts, checking)
        if not outcome.verified:
            discard_checkpoints(store, plan, outcome.wrong_rectangles)
            for shard in range(verdicts.shards):
                verdicts.remove(done_note(shard))
            raise VerificationError(
                f"In the product that gives the power {exponent:,}: {outcome.rejection()}",
                power=exponent,
                **outcome.document(),
            )
        return self._after(known, exponent, outcome)

    def _after(self, known: Power, exponent: int, outcome: ReplayOutcome) -> Power:
        power = self._measured(Power(exponent, outcome.subject.sums.root))
        checked = outcome.document()
        entry: dict[str, Any] = {
            "power": exponent,
            **{key: checked[key] for key in ("overflow", "wrapped") if key in checked},
        }
        if self._system.modulus is None:
            entry["bits"] = power.magnitude.bit_length()
        wrap = {"power": exponent, **checked["first_wrapped"]} if checked.get("wrapped") else None
        return replace(power, products=[*known.products, entry], first_wrapped=known.first_wrapped or wrap)

    def _measured(self, power: Power) -> Power:
        if self._system.modulus is not None:
            return power
        return replace(power, **asdict(Growth.of(self._store.open(power.root))))

    def _check_width(self, known: Power) -> None:
        try:
            growth = Growth(known.magnitude, known.radius_bits)
            growth.check(known.exponent, self._settings.power, self._matrix.shape[-1])
        except TooWideError:
            (self._step.folder / KEPT_CHECKPOINTS).unlink(missing_ok=True)  # There is nothing to resume.
            raise

    def _identity(self) -> Power:
        source = MatrixSource(fill="identity", shape=self._matrix.shape)
        validator = SystemValidator(self._system)
        with open_matrix(source, self._store.directory, self._settings.memory, validator) as stream:
            return Power(0, self._store.put(stream.shape, stream.pieces, dtype=validator.dtype).root)

    def _key(self, exponent: int) -> str:
        return key_of(self._origin, exponent)

    def _noted(self, exponent: int) -> Power | None:
        note = self._notes.load(self._key(exponent))
        return Power(**json.loads(note)) if note else None

    def _keep(self, known: Power, plan: Plan, verdicts: _Verdicts) -> None:
        """Name all that the next product needs and may leave."""
        names = (name(shard) for shard in range(verdicts.shards) for name in (progress_note, done_note))
        kept = [self._matrix.root, known.root, self._key(known.exponent), verdicts.key]
        kept += [*map(verdicts.key_for, names), *checkpoint_keys(plan)]
        self._step.write_note(self._step.folder / KEPT_CHECKPOINTS, {"checkpoints": kept})
        if self._alone:
            sweep(self._store, set(kept))

    def _count(self, metrics: Metrics) -> None:
        for name, count in asdict(metrics).items():
            self._step.metrics[name] += count


def _shares(progress: Progress, volume: int, is_replayed: bool, done: int, count: int) -> list[Progress]:
    """For a product and for its check, as parts of the progress of `count` of them."""
    whole = volume * (1 + is_replayed)

    def part(start: int, length: int) -> Progress:
        return lambda step, steps: progress(
            done * whole + start + length * step // max(1, steps), count * whole
        )

    return [part(0, volume), part(volume, whole - volume)]
