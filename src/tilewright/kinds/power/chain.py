"""The products that make a power. Each is checked before the next begins, and then noted in the store."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from math import prod
from typing import Any

from tilewright.arithmetic.validation import SystemValidator
from tilewright.errors import VerificationError
from tilewright.formats.matrices.matrix import open_matrix
from tilewright.formats.matrices.source import MatrixSource
from tilewright.formats.matrices.sparse import entries_of
from tilewright.gemm.engine import Metrics
from tilewright.kinds.power.growth import Growth, TooWideError
from tilewright.kinds.power.products import Dense, Link, PowerStep, Sparse
from tilewright.kinds.power.settings import KEPT_CHECKPOINTS, passes_of
from tilewright.kinds.product.ingest import store_of
from tilewright.kinds.product.record import Record
from tilewright.native.heap import release_free_memory
from tilewright.pipeline.code import code_digest
from tilewright.pipeline.meter import MULTIPLY_ADDS
from tilewright.progress import Progress
from tilewright.store.notes import NoteFolder, key_of
from tilewright.store.sparse.tensor import SparseTensor, put_segments
from tilewright.store.sweep import sweep
from tilewright.store.tensors import Tensor

Meter = AbstractContextManager[Progress]


@dataclass(frozen=True)
class Power:
    """A checked power, `stored` under a root or a sparse matrix's index. The last fields are power.json's.

    Only true integers have a `magnitude` and `radius_bits`, which are those of their `Growth`.
    """

    exponent: int
    stored: str
    magnitude: int = 0
    radius_bits: float = 0
    products: list[dict[str, Any]] = field(default_factory=list)
    first_wrapped: dict[str, int] | None = None


class Chain:
    """A note's key leaves out the power that is wanted, so jobs share the products that they have in common.

    A chain that has the store to itself is `alone`, and frees each product once the next is checked.
    """

    def __init__(self, step: PowerStep, alone: bool = False) -> None:
        self._step, self._settings, self._alone, self._mends = step, step.settings, alone, False
        self._store, self._matrix = store_of(step), Record.of(step).inputs["matrix"]
        self._notes, self._system = NoteFolder(self._store.blobs), step.settings.system
        self._is_sparse, self._first = (
            step.settings.result == "sparse",
            self._matrix.segments or self._matrix.root,
        )
        matrix = self._first, self._matrix.shape, self._matrix.reduced
        self._origin = key_of(code_digest((__name__,), ()), self._system.name, step.settings.method, matrix)
        step.metrics |= asdict(Metrics(0, 0, 0))

    def finish(self) -> Power:
        """The power that is wanted. A shard stops after its own pass, and gives the last one before that."""
        step, powers = self._step, self._settings.powers
        if self._settings.power == 0:
            return Power(0, self._identity())
        first = self._measured(Power(1, self._first))
        known = next(filter(None, map(self._noted, reversed(powers))), first)
        passes = [name for index in range(len(powers)) for name in passes_of(index)]
        end = len(powers) if step.shard is None else passes.index(step.later) // 2 + 1
        self._keep(known)
        self._check_width(known)
        with step.progress(MULTIPLY_ADDS) as progress:
            remaining = range(len(known.products), end)
            meters = self._meters(progress, len(remaining))
            for index in remaining:
                if (power := self._multiply(first, known, index, meters)) is None:
                    break
                self._notes.save(self._key(power.exponent), json.dumps(asdict(power)).encode())
                kept = self._keep(known := power)
                if self._alone:
                    sweep(self._store, kept)
                self._check_width(known)
        return known

    def tensor_of(self, power: Power) -> Tensor | SparseTensor:
        return (
            SparseTensor.open(self._store, power.stored)
            if self._is_sparse
            else self._store.open(power.stored)
        )

    def forget(self) -> None:
        """Start from the matrix again. Sound checkpoints still serve."""
        self._mends = True
        for exponent in self._settings.powers:
            self._store.blobs.remove(self._notes.name(self._key(exponent)))

    def _multiply(self, first: Power, known: Power, index: int, meters: Iterator[Meter]) -> Power | None:
        """None if this is the product in which a shard has its share."""
        step, exponent = self._step, self._settings.powers[index]
        right, is_unsigned = first if exponent % 2 else known, self._matrix.reduced and self._system.wraps
        sides = {"left": known, "right": right}
        reduced = frozenset(side for side, each in sides.items() if each.exponent == 1 and is_unsigned)
        magnitudes = known.magnitude, right.magnitude
        link = Link((known.stored, right.stored), magnitudes, reduced, self._key(exponent), self._mends)
        product = (Sparse if self._is_sparse else Dense)(step, link)
        self._keep(known, *product.kept_keys())

        blocks_pass, check_pass = passes_of(index)
        release_free_memory()
        with next(meters) as progress:
            metrics = (product.compute_share if step.later == blocks_pass else product.compute)(progress)
        for name, count in asdict(metrics).items():
            step.metrics[name] += count
        if step.later == blocks_pass:
            return None
        release_free_memory()
        with next(meters) as progress:
            if step.later == check_pass:
                product.check_share(progress)
                return None
            outcome = product.check(progress)
        if not outcome.verified:
            raise VerificationError(
                f"In the product that gives the power {exponent:,}: {outcome.rejection()}",
                power=exponent,
                **outcome.document(),
            )
        return self._after(known, self._measured(Power(exponent, product.stored)), outcome.document())

    def _after(self, known: Power, power: Power, checked: dict[str, Any]) -> Power:
        entry = {"power": power.exponent}
        entry |= {key: checked[key] for key in ("overflow", "wrapped", "entries") if key in checked}
        if self._system.modulus is None:
            entry["bits"] = power.magnitude.bit_length()
        wrap = {"power": power.exponent, **checked["first_wrapped"]} if checked.get("wrapped") else None
        return replace(power, products=[*known.products, entry], first_wrapped=known.first_wrapped or wrap)

    def _measured(self, power: Power) -> Power:
        if self._system.modulus is not None:
            return power
        return replace(power, **asdict(Growth.of(self.tensor_of(power))))

    def _check_width(self, known: Power) -> None:
        try:
            growth = Growth(known.magnitude, known.radius_bits)
            growth.check(known.exponent, self._settings.power, self._matrix.shape[-1])
        except TooWideError:
            (self._step.folder / KEPT_CHECKPOINTS).unlink(missing_ok=True)  # There is nothing to resume.
            raise

    def _identity(self) -> str:
        source = MatrixSource(fill="identity", shape=self._matrix.shape, stays_sparse=self._is_sparse)
        store, dtype = self._store, (validator := SystemValidator(self._system)).dtype
        with open_matrix(source, store.directory, self._settings.memory, validator) as stream:
            if not self._is_sparse:
                return store.put(stream.shape, stream.pieces, dtype=dtype).root
            return SparseTensor.of(
                store, stream.shape, put_segments(store.blobs, entries_of(stream), dtype), dtype
            ).index

    def _key(self, exponent: int) -> str:
        return key_of(self._origin, exponent)

    def _noted(self, exponent: int) -> Power | None:
        note = self._notes.load(self._key(exponent))
        return Power(**json.loads(note)) if note else None

    def _keep(self, known: Power, *checkpoints: str) -> set[str]:
        """Name all that is needed to go on from here."""
        kept = [self._first, known.stored, self._key(known.exponent), *checkpoints]
        if known.products or checkpoints:
            self._step.write_note(self._step.folder / KEPT_CHECKPOINTS, {"checkpoints": kept})
        return set(kept)

    def _meters(self, progress: Progress, count: int) -> Iterator[Meter]:
        """For each of `count` products and then its check. Only dense ones add up to a known whole."""
        volume = prod(self._matrix.shape) * self._matrix.shape[-1]
        lengths = [volume, volume * (self._settings.method == "replay")] * count

        def part(start: int, length: int) -> Progress:
            return lambda done, total: progress(start + length * done // max(1, total), sum(lengths))

        for index, length in enumerate(lengths):
            own = part(sum(lengths[:index]), length)
            yield self._step.progress(MULTIPLY_ADDS) if self._is_sparse else nullcontext(own)
